//! Partitions, filesystems and mounts, on devices that are named outright.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    checked_string,
    values::{AbsolutePath, MountPath, Size},
};

/// What blkid calls each tag, and where udev links it.
const TAGS: [(&str, &str); 4] = [
    ("LABEL", "/dev/disk/by-label/"),
    ("UUID", "/dev/disk/by-uuid/"),
    ("PARTLABEL", "/dev/disk/by-partlabel/"),
    ("PARTUUID", "/dev/disk/by-partuuid/"),
];

checked_string!(
    /// A block device: a path under /dev, or `LABEL=`, `UUID=`, `PARTLABEL=` or `PARTUUID=` and a value.
    Device,
    |text| {
        let tagged = TAGS.iter().find_map(|(tag, directory)| {
            Some((*tag, text.strip_prefix(&format!("{tag}=")).or(text.strip_prefix(directory))?.trim_matches('"')))
        });
        // One spelling for both, which is looked up by probing: not every machine has udev.
        match (tagged, text.parse::<AbsolutePath>()) {
            (Some((tag, value)), _) if (1..=256).contains(&value.len()) && !value.contains(char::is_control) => {
                let value = if tag == "PARTUUID" { value.to_lowercase() } else { value.replace("\\x20", " ") };
                Ok(format!("{tag}={value}"))
            }
            (None, Ok(path)) if path.as_str().starts_with("/dev/") => Ok(path.to_string()),
            _ => Err("expected a block device: a path under /dev, or LABEL=, UUID=, PARTLABEL= or PARTUUID=".into()),
        }
    }
);

impl Device {
    pub fn is_path(&self) -> bool {
        self.0.starts_with('/')
    }
}

checked_string!(
    /// A partition's name in a GPT.
    PartitionLabel,
    |text| match text.len() <= 36 && !text.contains(|c: char| ":\"\\".contains(c) || c.is_control()) {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not a partition label: use at most 36 bytes, and none of : \" \\")),
    }
);

checked_string!(
    /// A GUID in a GPT, or two hex digits in an MBR.
    PartitionType,
    |text| match Uuid::parse_str(text) {
        Ok(guid) => Ok(guid.to_string()),
        Err(_) => u8::from_str_radix(text, 16)
            .map(|code| format!("{code:x}"))
            .map_err(|_| format!("{text:?} is not a partition type: give a GUID, or for an MBR two hex digits")),
    }
);

checked_string!(
    /// One option of `mount`, or several with commas between them.
    MountOption,
    |text| match !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\\') {
        true => Ok(text.into()),
        false => Err("a mount option is not empty, and has no space or backslash in it".into()),
    }
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Table {
    #[default]
    Gpt,
    Mbr,
}

/// The partition table of a blank disk. No table that is already there is ever changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Partitions {
    pub device: Device,
    #[serde(default)]
    pub table: Table,
    /// They are placed in this order. With none, no table is written.
    #[serde(default)]
    pub partitions: Vec<Partition>,
    /// Whether a table that Slipway did not write is refused, even if it matches.
    #[serde(default)]
    pub wipe: bool,
    /// The disk that the plan showed. If set, no other is written to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned: Option<super::DiskIdentity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Partition {
    /// If unset, the lowest that is free.
    pub number: Option<u8>,
    pub label: Option<PartitionLabel>,
    /// If unset, where there is room first.
    pub start: Option<Size>,
    /// If this and `percent` are unset, as large as it can be.
    pub size: Option<Size>,
    /// Of the whole disk.
    pub percent: Option<u8>,
    #[serde(rename = "type")]
    pub kind: Option<PartitionType>,
    pub guid: Option<Uuid>,
}

impl Partitions {
    /// Each partition with its number, or why there can be no such table.
    pub fn numbered(&self) -> Result<Vec<(u8, &Partition)>, String> {
        let most = if self.table == Table::Gpt { 128 } else { 4 };
        let (mut free, mut labels): (BTreeSet<u8>, _) = ((1..=most).collect(), BTreeSet::new());
        for partition in &self.partitions {
            if let Some(number) = partition.number.filter(|number| !free.remove(number)) {
                return Err(format!("partition {number} is given twice, or is not from 1 to {most}"));
            }
            if let Some(label) = partition.label.as_ref().filter(|label| !labels.insert(*label)) {
                return Err(format!("the label {label} is given twice"));
            }
            let is_for_gpt = partition.kind.as_ref().map(|kind| kind.as_str().len() > 2);
            if is_for_gpt.is_some_and(|is_for_gpt| is_for_gpt != (self.table == Table::Gpt)) {
                return Err("a partition's type is a GUID in a GPT, and two hex digits in an MBR".into());
            }
        }
        let numbered =
            self.partitions.iter().map(|partition| Some((partition.number.or_else(|| free.pop_first())?, partition)));
        numbered.collect::<Option<_>>().ok_or(format!("this table has room for {most} partitions"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FilesystemFormat {
    Ext3,
    Ext4,
    Xfs,
    Btrfs,
    Vfat,
    Swap,
}

impl FilesystemFormat {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ext3 => "ext3",
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
            Self::Btrfs => "btrfs",
            Self::Vfat => "vfat",
            Self::Swap => "swap",
        }
    }

    fn longest_label(self) -> usize {
        match self {
            Self::Ext3 | Self::Ext4 => 16,
            Self::Xfs => 12,
            Self::Btrfs => 255,
            Self::Vfat => 11,
            Self::Swap => 15,
        }
    }
}

/// Which part of a disk a filesystem is on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhichPartition {
    /// The first that matches, else the first that is blank; or the whole disk, if it has no partitions.
    Auto,
    Number(u8),
}

/// A filesystem, made on a blank device or found there already. Nothing is ever formatted over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filesystem {
    pub device: Device,
    pub partition: Option<WhichPartition>,
    pub format: FilesystemFormat,
    pub label: Option<String>,
    pub uuid: Option<String>,
    /// More arguments for mkfs.
    #[serde(default)]
    pub options: Vec<String>,
    /// Whether a filesystem that Slipway did not make is refused, even if it matches.
    #[serde(default)]
    pub wipe: bool,
    /// The disk that the plan showed. If set, no other is written to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned: Option<super::DiskIdentity>,
}

impl Filesystem {
    /// Refuses what mkfs would refuse, or would cut short.
    pub fn check(&self) -> Result<(), String> {
        let (format, longest) = (self.format.as_str(), self.format.longest_label());
        if self.label.as_ref().is_some_and(|label| label.len() > longest || label.contains(char::is_control)) {
            return Err(format!("the label of {format} is at most {longest} bytes, with no control characters"));
        }
        // mkfs would write to a log device, or to more members of a btrfs, and nobody has probed those.
        if self.options.iter().any(|option| option.contains("/dev/") || option.contains("device=")) {
            return Err("an option of mkfs must not name another device".into());
        }
        let digits = if self.format == FilesystemFormat::Vfat { 8 } else { 32 };
        match self.uuid.as_ref().map(|uuid| uuid.replace('-', "")) {
            Some(hex) if hex.len() != digits || !hex.bytes().all(|b| b.is_ascii_hexdigit()) => {
                Err(format!("the uuid of {format} has {digits} hex digits"))
            }
            _ => Ok(()),
        }
    }
}

/// A filesystem that is mounted now and at each boot. It never hides a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub device: Device,
    pub path: MountPath,
    /// If unset, whichever the device holds.
    pub format: Option<FilesystemFormat>,
    #[serde(default)]
    pub options: Vec<MountOption>,
}

impl fmt::Display for Partitions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "partitions {}", self.device)
    }
}

impl fmt::Display for Filesystem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "filesystem {}", self.device)?;
        match (self.partition, &self.label) {
            (Some(WhichPartition::Number(number)), _) => write!(f, " partition {number}"),
            (Some(WhichPartition::Auto), Some(label)) => write!(f, " label {label}"),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "mount {}", self.path)
    }
}
