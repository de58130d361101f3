//! A disk, and what is on it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::{Size, digest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    /// The kernel's name for it in this boot, such as /dev/vdb.
    pub device: String,
    /// Its names under /dev/disk.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<String>,
    pub size_bytes: u64,
    pub serial: Option<String>,
    pub wwn: Option<String>,
    /// The kernel's `diskseq`, which is not reused within a boot.
    pub sequence: Option<u64>,
    pub read_only: bool,
    pub content: DiskContent,
    /// Where it is mounted, and which devices are built on it.
    #[serde(default)]
    pub used_by: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum DiskContent {
    /// No signature and no partition, and the first and last MiB are zero.
    Blank,
    /// A filesystem, or a member of LVM, RAID, LUKS or swap. `format` is what blkid calls it.
    Signature {
        format: String,
        uuid: Option<String>,
        label: Option<String>,
    },
    Partitions {
        table: String,
    },
    /// Bytes that no signature explains.
    Data,
    /// The probe failed, which says nothing of what is there.
    Unreadable {
        error: String,
    },
}

impl Disk {
    pub fn is_blank(&self) -> bool {
        self.content == DiskContent::Blank && self.used_by.is_empty() && !self.read_only
    }

    pub fn format(&self) -> Option<&str> {
        match &self.content {
            DiskContent::Signature { format, .. } => Some(format),
            _ => None,
        }
    }

    pub fn uuid(&self) -> Option<&str> {
        match &self.content {
            DiskContent::Signature { uuid, .. } => uuid.as_deref(),
            _ => None,
        }
    }

    /// Whether this is the disk that /etc/fstab means by `source`.
    pub fn is_called(&self, source: &str) -> bool {
        let label = match &self.content {
            DiskContent::Signature { label, .. } => label.as_deref(),
            _ => None,
        };
        let is_tag = |tag: &str, value: Option<&str>| {
            source.strip_prefix(tag).is_some_and(|given| Some(given.trim_matches('"')) == value)
        };
        source == self.device
            || self.links.iter().any(|link| link == source)
            || is_tag("UUID=", self.uuid())
            || is_tag("LABEL=", label)
    }

    /// Changes if it is another disk, or if other things are found on it.
    pub fn fingerprint(&self) -> String {
        digest(&(&self.serial, &self.wwn, &self.device, self.sequence, self.size_bytes, &self.content))[..16].into()
    }

    /// Its name, size and serial, without what is on it.
    pub fn title(&self) -> String {
        let serial = self.serial.as_ref().map(|serial| format!("  serial {serial}")).unwrap_or_default();
        format!("{}  {}{serial}", self.device, Size(self.size_bytes).rounded())
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}  {}", self.title(), self.content)?;
        if !self.used_by.is_empty() {
            write!(f, ", in use by {}", self.used_by.join(" and "))?;
        }
        f.write_str(if self.read_only { ", read-only" } else { "" })
    }
}

impl fmt::Display for DiskContent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            DiskContent::Blank => write!(f, "blank"),
            DiskContent::Signature { format, label: Some(label), .. } => write!(f, "holds {format}, label {label:?}"),
            DiskContent::Signature { format, .. } => write!(f, "holds {format}"),
            DiskContent::Partitions { table } => write!(f, "holds a partition table ({table})"),
            DiskContent::Data => write!(f, "holds data of an unknown kind"),
            DiskContent::Unreadable { error } => write!(f, "cannot be read ({error})"),
        }
    }
}
