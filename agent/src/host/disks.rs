//! Listing, probing and formatting disks.

use std::{
    collections::HashMap,
    fs::File,
    io::{Seek, SeekFrom},
    os::{fd::AsRawFd, unix::fs::FileExt},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::{errno::Errno, fcntl::OFlag};
use serde::Deserialize;
use slipway_messages::{
    command::Format,
    facts::{Disk, DiskContent},
    paths,
};
use uuid::Uuid;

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

/// A disk that udev, and any tool that follows its convention, leaves alone until this is dropped.
pub struct HeldDisk {
    lock: File,
    device: String,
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

    fn users(&self, name: &str, mounts: &[MountInfo]) -> Vec<String> {
        let number = self.device_number(&format!("/dev/{name}"));
        let is_mount = |mount: &&MountInfo| {
            mount.is_whole(number.as_deref()) && !mount.path.starts_with(Path::new(paths::KUBELET_DIR).join("pods"))
        };
        let mut users: Vec<String> =
            mounts.iter().filter(is_mount).map(|mount| mount.path.display().to_string()).collect();
        users.dedup();
        users.extend(self.list(format!("/sys/block/{name}/holders")).unwrap_or_default());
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
        let has_partitions = self.list(format!("/sys/block/{name}"))?.iter().any(|entry| entry.starts_with(name));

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

    pub fn hold_disk(&self, device: &str) -> Result<HeldDisk> {
        assert!(self.is_live(), "nothing is formatted under a root directory");
        let lock = self.open(device, OFlag::O_RDONLY).with_context(|| format!("cannot open {device}"))?;
        // udev holds the lock for a moment whenever it probes.
        for _ in 0..100 {
            if lock.try_lock().is_ok() {
                // This also sees mounts in other namespaces. mkfs needs the same claim, so it cannot be kept.
                return match self.open(device, OFlag::O_RDONLY | OFlag::O_EXCL) {
                    Ok(_) => Ok(HeldDisk { lock, device: device.into() }),
                    Err(Errno::EBUSY) => bail!("{device} is in use"),
                    Err(error) => Err(error).with_context(|| format!("cannot open {device}")),
                };
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        bail!("another program holds a lock on {device}")
    }
}

impl HeldDisk {
    /// Unless `force` is set, mkfs.xfs makes its own check for a signature too.
    pub fn format(self, format: Format, uuid: Uuid, force: bool) -> Result<()> {
        let mut arguments = match format {
            Format::Xfs => vec!["-q".into(), "-m".into(), format!("uuid={uuid}")],
            Format::Ext4 => vec!["-q".into(), "-U".into(), uuid.to_string()],
        };
        arguments.extend(force.then(|| if format == Format::Xfs { "-f".into() } else { "-F".into() }));
        arguments.push(self.device.clone());
        self.write_with(Program::new(format!("mkfs.{}", format.as_str()), arguments))
    }

    /// Runs a program that writes to the disk, and lets go of it.
    pub fn write_with(self, program: Program) -> Result<()> {
        program.timeout(Duration::from_secs(1800)).run()?;
        self.lock.sync_all()?;
        drop(self.lock);
        // udev passed over the disk while it was locked, and systemd knows its UUID only through udev.
        if Path::new("/run/udev/control").exists() {
            Program::new("udevadm", ["trigger", "--settle", &self.device]).run()?;
        }
        Ok(())
    }
}
