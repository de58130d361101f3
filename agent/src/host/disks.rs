//! Listing and probing disks.

use std::{
    collections::HashMap,
    io::{Seek, SeekFrom},
    os::{fd::AsRawFd, unix::fs::FileExt},
    path::Path,
};

use anyhow::{Context, Result, bail};
use nix::fcntl::OFlag;
use serde::Deserialize;
use slipway_messages::{
    facts::{Disk, DiskContent},
    paths,
};

use super::{Host, Kind, MountInfo, Program};

const EDGE: u64 = 1 << 20;

#[derive(Deserialize)]
struct Listing {
    #[serde(default)]
    blockdevices: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    kname: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    size: Option<u64>,
    serial: Option<String>,
    wwn: Option<String>,
    ro: bool,
}

impl Host {
    /// The whole disks that have a device node. /sys can list more, as it does in a container.
    pub fn disks(&self) -> Result<Vec<Disk>> {
        if self.list("/sys/block")?.is_empty() {
            return Ok(Vec::new());
        }
        let mut arguments =
            ["--json", "--bytes", "--nodeps", "--output=KNAME,TYPE,SIZE,SERIAL,WWN,RO"].map(Path::new).to_vec();
        arguments.extend(self.prefix.iter().flat_map(|prefix| [Path::new("--sysroot"), prefix]));
        let listing: Listing =
            serde_json::from_str(&Program::new("lsblk", arguments).run()?).context("cannot read lsblk's output")?;

        let (mounts, mut links) = (self.mounts()?, self.disk_links());
        let is_disk = |listed: &Listed| {
            matches!(listed.kind.as_deref(), Some("disk" | "loop"))
                && listed.size > Some(0)
                && !listed.kname.starts_with("zram")
                && self.exists(format!("/dev/{}", listed.kname))
        };
        let tidy = |text: Option<String>| text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let disks = listing.blockdevices.into_iter().filter(is_disk).map(|listed| {
            let (name, device) = (&listed.kname, format!("/dev/{}", listed.kname));
            Disk {
                links: links.remove(name).unwrap_or_default(),
                size_bytes: listed.size.unwrap_or_default(),
                // Without udev, older versions of lsblk miss a virtio disk's serial.
                serial: tidy(listed.serial).or_else(|| self.text(format!("/sys/block/{name}/serial"))),
                wwn: tidy(listed.wwn),
                sequence: self.text(format!("/sys/block/{name}/diskseq")).and_then(|text| text.parse().ok()),
                read_only: listed.ro,
                content: self
                    .probe(name)
                    .unwrap_or_else(|error| DiskContent::Unreadable { error: format!("{error:#}") }),
                used_by: self.users(name, &mounts),
                device,
            }
        });
        Ok(disks.collect())
    }

    fn disk_links(&self) -> HashMap<String, Vec<String>> {
        let mut links = HashMap::<String, Vec<String>>::new();
        for kind in self.list("/dev/disk").unwrap_or_default() {
            for name in self.list(format!("/dev/disk/{kind}")).unwrap_or_default() {
                let path = format!("/dev/disk/{kind}/{name}");
                if let Some(Kind::Symlink(target)) = self.entry(&path).ok().flatten().map(|entry| entry.kind) {
                    links
                        .entry(target.file_name().unwrap_or_default().to_string_lossy().into())
                        .or_default()
                        .push(path);
                }
            }
        }
        links
    }

    /// The kernel's names of a disk's partitions.
    pub fn partitions(&self, name: &str) -> Vec<String> {
        self.list(format!("/sys/block/{name}"))
            .unwrap_or_default()
            .into_iter()
            .filter(|entry| entry.starts_with(name))
            .collect()
    }

    /// The mounts of a device, of its partitions, and of whatever is built on either.
    fn users(&self, name: &str, mounts: &[MountInfo]) -> Vec<String> {
        let number =
            self.text(format!("/sys/class/block/{name}/dev")).or_else(|| self.text(format!("/sys/block/{name}/dev")));
        let is_mount = |mount: &&MountInfo| {
            mount.is_whole(number.as_deref()) && !mount.path.starts_with(Path::new(paths::KUBELET_DIR).join("pods"))
        };
        let mut users: Vec<String> =
            mounts.iter().filter(is_mount).map(|mount| mount.path.display().to_string()).collect();
        let swaps = self.text("/proc/swaps").unwrap_or_default();
        users.extend(swaps.split_whitespace().any(|word| word == format!("/dev/{name}")).then(|| "swap".into()));
        for holder in self.list(format!("/sys/class/block/{name}/holders")).unwrap_or_default() {
            users.push(self.text(format!("/sys/block/{holder}/dm/name")).unwrap_or(holder.clone()));
            users.extend(self.users(&holder, mounts));
        }
        users.extend(self.partitions(name).iter().flat_map(|partition| self.users(partition, mounts)));
        users.dedup();
        users
    }

    /// blkid exits with 2 both for a blank device and for one that it cannot open, so the device is opened and
    /// read here before "blank" is believed.
    pub fn probe(&self, name: &str) -> Result<DiskContent> {
        let mut file = self.open(format!("/dev/{name}"), OFlag::O_RDONLY).map_err(std::io::Error::from)?;
        let size = file.seek(SeekFrom::End(0))?;
        if size == 0 {
            bail!("it has no size");
        }
        // Under a root directory, only the open file is sure to be inside it.
        let opened = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        let path = if self.is_live() { format!("/dev/{name}") } else { opened };
        let output = Program::new("blkid", ["--probe", "--output=export", &path]).output()?;
        let tags: HashMap<&str, &str> = output.stdout.lines().filter_map(|line| line.split_once('=')).collect();
        let tag = |name: &str| tags.get(name).map(|value| value.replace("\\ ", " "));
        let has_partitions = !self.partitions(name).is_empty();

        match (output.exit_code, tag("PTTYPE"), tag("TYPE")) {
            (Some(0), Some(table), _) => Ok(DiskContent::Partitions { table }),
            (Some(0 | 2), ..) if has_partitions => Ok(DiskContent::Partitions { table: "known to the kernel".into() }),
            (Some(0), None, Some(format)) => {
                Ok(DiskContent::Signature { format, uuid: tag("UUID"), label: tag("LABEL") })
            }
            (Some(0 | 2), ..) if output.stderr.trim().is_empty() => {
                let mut edge = vec![0; EDGE.min(size) as usize];
                for offset in [0, size - edge.len() as u64] {
                    file.read_exact_at(&mut edge, offset)?;
                    if edge.iter().any(|byte| *byte != 0) {
                        return Ok(DiskContent::Data);
                    }
                }
                Ok(DiskContent::Blank)
            }
            _ => bail!("blkid {}: {}", output.failure.unwrap_or("complained".into()), output.stderr.trim()),
        }
    }
}
