//! Writing to disks: making and growing filesystems, and wiping.

use std::{fs::File, os::unix::fs::FileExt, path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use nix::{errno::Errno, fcntl::OFlag};
use slipway_messages::{command::Format, facts::Disk};
use uuid::Uuid;

use super::{Host, Program};

const PATIENCE: Duration = Duration::from_secs(1800);
/// At each end of a disk, a wipe zeroes this much: all of a LUKS2 header, with its keys.
const WIPED_EDGE: u64 = 16 << 20;

/// A disk that udev, and any tool that follows its convention, leaves alone until this is dropped.
pub struct HeldDisk {
    lock: File,
    device: String,
}

impl Host {
    /// Holds `chosen`, and makes sure that it is still as it was seen: its name may have passed to another disk, or
    /// the disk been written to.
    pub fn hold_unchanged(&self, chosen: &Disk) -> Result<HeldDisk> {
        let held = self.hold_disk(&chosen.device)?;
        if !self.disks()?.iter().any(|disk| disk.fingerprint() == chosen.fingerprint() && disk.used_by.is_empty()) {
            bail!("{} changed just before it was to be written to, so it is left alone", chosen.device);
        }
        Ok(held)
    }

    /// Makes a mounted filesystem fill its device.
    pub fn grow_filesystem(&self, format: Format, device: &str, mount_path: &str) -> Result<()> {
        let program = match format {
            Format::Xfs => Program::new("xfs_growfs", ["-d", mount_path]),
            Format::Ext4 => Program::new("resize2fs", [device]),
        };
        program.timeout(PATIENCE).run().map(drop)
    }

    /// Leaves the disk blank. What lay between its signatures is not overwritten.
    pub fn wipe(&self, disk: &Disk) -> Result<()> {
        let held = self.hold_unchanged(disk)?;
        // Or they would come back, if the disk were ever partitioned in the same way.
        for partition in
            self.partitions(disk.device.trim_start_matches("/dev/")).iter().map(|name| format!("/dev/{name}"))
        {
            if self.exists(&partition) {
                Program::new("wipefs", ["--all", "--force", &partition]).run()?;
            }
        }
        Program::new("wipefs", ["--all", &disk.device]).run()?;
        let (file, zeros) = (
            self.open(&disk.device, OFlag::O_WRONLY | OFlag::O_EXCL)?,
            vec![0; WIPED_EDGE.min(disk.size_bytes) as usize],
        );
        for offset in [0, disk.size_bytes - zeros.len() as u64] {
            file.write_all_at(&zeros, offset).with_context(|| format!("cannot write to {}", disk.device))?;
        }
        file.sync_all()?;
        drop(file);
        if !self.partitions(disk.device.trim_start_matches("/dev/")).is_empty() {
            Program::new("partx", ["--delete", &disk.device]).run()?;
        }
        held.release()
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
    pub fn format(self, format: Format, uuid: Uuid, options: Vec<String>, force: bool) -> Result<()> {
        let mut arguments = match format {
            Format::Xfs => vec!["-q".into(), "-m".into(), format!("uuid={uuid}")],
            Format::Ext4 => vec!["-q".into(), "-U".into(), uuid.to_string()],
        };
        arguments.extend(force.then(|| if format == Format::Xfs { "-f".into() } else { "-F".into() }));
        arguments.extend(options.into_iter().chain([self.device.clone()]));
        self.write_with(Program::new(format!("mkfs.{}", format.as_str()), arguments))
    }

    /// Runs a program that writes to the disk, and lets go of it.
    pub fn write_with(self, program: Program) -> Result<()> {
        program.timeout(PATIENCE).run()?;
        self.release()
    }

    fn release(self) -> Result<()> {
        self.lock.sync_all()?;
        drop(self.lock);
        // udev passed over the disk while it was locked, and systemd knows its UUID only through udev.
        if Path::new("/run/udev/control").exists() {
            Program::new("udevadm", ["trigger", "--settle", &self.device]).run()?;
        }
        Ok(())
    }
}
