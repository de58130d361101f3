//! Data volumes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{MountOption, volume_options};
use crate::{
    document::Fault,
    facts::Disk,
    values::{AbsolutePath, CommandId, Contents, MountPath, NodeName, Size},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Xfs,
    Ext4,
}

impl Format {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Xfs => "xfs",
            Self::Ext4 => "ext4",
        }
    }

    /// The smallest device to format. For xfs the limit is that of `mkfs.xfs`.
    pub fn smallest(self) -> Size {
        Size(if self == Self::Xfs { 300 << 20 } else { 8 << 20 })
    }
}

/// Which disk a volume goes on. Give exactly one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "lowercase")]
pub enum DiskSelector {
    /// The blank disk closest to this size, within 10%.
    Size(Size),
    Serial(String),
    Wwn(String),
    /// A whole disk's device node, or a link to it under /dev/disk.
    Path(AbsolutePath),
}

impl fmt::Display for DiskSelector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Size(size) => write!(f, "size {size}"),
            Self::Serial(serial) => write!(f, "serial {serial}"),
            Self::Wwn(wwn) => write!(f, "wwn {wwn}"),
            Self::Path(path) => write!(f, "path {path}"),
        }
    }
}

/// Tells one disk of a node from the others, later. A kernel name is no such thing, since it can pass to another
/// disk at a reboot or a hot-plug.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum DiskIdentity {
    Wwn(String),
    Serial(String),
    /// For a disk with neither: good until the disk is detached or the machine reboots.
    Attachment {
        boot_id: String,
        device: String,
        sequence: Option<u64>,
        bytes: u64,
    },
}

impl DiskIdentity {
    /// The most lasting identity that `disk` shares with none of `disks`.
    pub fn of(disk: &Disk, disks: &[Disk], boot_id: &str) -> Self {
        let lasting = [disk.wwn.clone().map(Self::Wwn), disk.serial.clone().map(Self::Serial)];
        let is_unique = |identity: &Self| disks.iter().filter(|other| identity.is(other, boot_id)).count() == 1;
        lasting.into_iter().flatten().find(is_unique).unwrap_or_else(|| Self::attachment(disk, boot_id))
    }

    pub fn is(&self, disk: &Disk, boot_id: &str) -> bool {
        match self {
            Self::Wwn(wwn) => disk.wwn.as_ref() == Some(wwn),
            Self::Serial(serial) => disk.serial.as_ref() == Some(serial),
            Self::Attachment { .. } => *self == Self::attachment(disk, boot_id),
        }
    }

    fn attachment(disk: &Disk, boot_id: &str) -> Self {
        let (device, sequence, bytes) = (disk.device.clone(), disk.sequence, disk.size_bytes);
        Self::Attachment { boot_id: boot_id.into(), device, sequence, bytes }
    }
}

/// A filesystem on a disk of its own, mounted now and at each boot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Volume {
    pub mount_path: MountPath,
    pub format: Format,
    pub disk: DiskSelector,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mkfs_options: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mount_options: Vec<MountOption>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub luks: Option<Luks>,
    /// The UUID of the filesystem, or of the LUKS header. If unset, the agent derives one from the machine id and the mount path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Uuid>,
    /// The disk that the plan showed. If set, no other is formatted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned: Option<DiskIdentity>,
    /// Whether it has been mounted before. If so, nothing is formatted, even by an agent that has lost its journal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bound: bool,
}

/// Puts a volume inside LUKS2.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Luks {
    pub key: Contents,
}

impl Luks {
    const HEADER: u64 = 16 << 20;

    /// The name under /dev/mapper of the volume whose header has this UUID.
    pub fn mapping(uuid: &str) -> String {
        format!("slipway-{uuid}")
    }
}

/// Erases the signatures on a disk, so that it is blank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Wipe {
    pub id: CommandId,
    pub disk: DiskIdentity,
    /// The [`Disk::fingerprint`] that the operator saw. A disk that has another by now is left alone.
    pub seen: String,
}

impl fmt::Display for Wipe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("wipe")
    }
}

impl Volume {
    pub fn new(mount_path: MountPath, format: Format, disk: DiskSelector) -> Self {
        let (mkfs_options, mount_options) = (Vec::new(), Vec::new());
        Self {
            mount_path,
            format,
            disk,
            mkfs_options,
            mount_options,
            luks: None,
            uuid: None,
            planned: None,
            bound: false,
        }
    }

    /// What blkid calls the contents of this volume's disk.
    pub fn signature(&self) -> &'static str {
        if self.luks.is_some() { "crypto_LUKS" } else { self.format.as_str() }
    }

    /// The smallest disk to format.
    pub fn smallest(&self) -> Size {
        Size(self.format.smallest().0 + self.luks.as_ref().map_or(0, |_| Luks::HEADER))
    }

    /// `mkfsOptions` as an argument vector.
    pub fn mkfs_arguments(&self) -> Result<Vec<String>, Fault> {
        volume_options::mkfs_arguments(self.format, &self.mkfs_options)
    }

    /// What would fail on any machine.
    pub fn faults(&self) -> Vec<Fault> {
        let too_small = matches!(self.disk, DiskSelector::Size(size) if size < self.smallest())
            .then(|| Fault::new("disk.size", format!("{} needs at least {}", self.format.as_str(), self.smallest())));
        let bad_key = self.luks.as_ref().filter(|luks| !(8..=8192).contains(&luks.key.bytes().len()));
        let bad_key = bad_key.map(|_| Fault::new("luks", "a key has 8 to 8192 bytes"));
        [too_small, bad_key, self.mkfs_arguments().err()].into_iter().flatten().collect()
    }

    /// A replacement VM of the same name arrives at the same UUID and so finds its reattached disk, and a
    /// clone under another name does not. Disks carry the result: this derivation must never change.
    pub fn derive_uuid(cluster: Uuid, node: &NodeName, mount_path: &MountPath) -> Uuid {
        Uuid::new_v5(&cluster, format!("volume {node} {mount_path}").as_bytes())
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "volume {}", self.mount_path)
    }
}
