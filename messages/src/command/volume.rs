//! Data volumes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    facts::Disk,
    values::{AbsolutePath, MountPath, NodeName, Size},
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

    /// The smallest disk to format. For xfs the limit is that of `mkfs.xfs`.
    pub fn smallest(self) -> Size {
        match self {
            Self::Xfs => Size(300 << 20),
            Self::Ext4 => Size(8 << 20),
        }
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
    /// The filesystem's UUID. If unset, the agent derives one from the machine id and the mount path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Uuid>,
    /// The disk that the plan showed. If set, no other is formatted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned: Option<DiskIdentity>,
}

impl Volume {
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
