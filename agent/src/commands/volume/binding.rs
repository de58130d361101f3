//! Which disk a volume has, by the journal first; and whether anything is in the way of its mount point.

use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};
use slipway_messages::{
    command::{Luks, Volume},
    disk_choice::{self, Choice},
    facts::{Disk, DiskContent},
};

use super::{Phase, Record};
use crate::host::{Fstab, Host, Kind, MountInfo};

pub fn choose<'a>(
    volume: &Volume,
    known: Option<&Record>,
    disks: &'a [Disk],
    boot_id: &str,
    taken: &[String],
) -> Result<Choice<'a>> {
    if let Some(record) = known {
        let own = disk_choice::find(volume, &record.uuid_on_disk, disks).map_err(Error::msg)?;
        let is_wanted = |disk: &Disk| disk_choice::selects(volume, disk, boot_id);
        if let Some(disk) = own.filter(|disk| record.is_unused() && !is_wanted(disk)) {
            let help = "detach that disk, or erase it with `slipway disk wipe`";
            bail!(
                "{} was begun on {}, which is no longer the disk asked for\nhelp: {help}",
                volume.mount_path,
                disk.title()
            );
        }
        if record.phase > Phase::Formatting {
            return own.map(Choice::Own).with_context(|| {
                let help = "attach it again; no other disk is formatted in its place";
                format!("the disk of {} (UUID {}) is missing\nhelp: {help}", volume.mount_path, record.uuid_on_disk)
            });
        }
        // An mkfs that was cut short leaves either its own signature or unexplained bytes.
        let begun: Vec<&Disk> = disks.iter().filter(|disk| record.disk.is(disk, boot_id) && is_wanted(disk)).collect();
        let half_made = Some(&begun[..]).filter(|begun| begun.len() == 1 && begun[0].content == DiskContent::Data);
        let is_idle = |disk: &Disk| disk.used_by.iter().all(|user| *user == Luks::mapping(&record.uuid_on_disk));
        match own.or(half_made.map(|begun| begun[0])) {
            Some(disk) if is_idle(disk) => return Ok(Choice::Format(disk)),
            // Somebody has put it to use since.
            Some(disk) if own.is_some() => return Ok(Choice::Own(disk)),
            _ => {}
        }
    }
    let taken: Vec<&str> = taken.iter().map(String::as_str).collect();
    disk_choice::choose(volume, disks, boot_id, &taken).map_err(Error::msg)
}

/// Whether `device` is mounted there. Anything that would get in the way is refused now, before a format.
pub fn inspect_mount_point(host: &Host, path: &Path, disk: &Disk, device: &str) -> Result<bool> {
    for part in path.ancestors().filter(|part| part.parent().is_some()) {
        ensure!(
            host.entry(part)?.is_none_or(|entry| entry.kind == Kind::Directory),
            "{} is not a plain directory",
            part.display()
        );
    }
    let mounts = host.mounts()?;
    match mounts.iter().rfind(|mount| mount.path == path) {
        Some(mount) if mount.is_whole(host.device_number(device).as_deref()) => return Ok(true),
        Some(mount) => {
            bail!("{} is already mounted at {}\nhelp: unmount it, or name that disk", mount.source, path.display())
        }
        None => {}
    }
    // Those of pods go when the pods are stopped for the move.
    let of_pods = host.pod_mounts()?;
    refuse_to_hide(path, mounts.iter().filter(|mount| !of_pods.contains(mount)))?;
    let is_own = |source: &str| source == device || disk.is_called(source);
    if let Some(line) = Fstab::read(host)?.at(path).iter().find(|line| disk.is_blank() || !is_own(&line.source)) {
        bail!("/etc/fstab mounts {} at {}\nhelp: remove that line, or name that disk", line.source, path.display());
    }
    Ok(false)
}

pub fn refuse_to_hide<'a>(path: &Path, mut mounts: impl Iterator<Item = &'a MountInfo>) -> Result<()> {
    let Some(mount) = mounts.find(|mount| mount.path.starts_with(path)) else { return Ok(()) };
    bail!("a volume at {} would hide the mount at {}\nhelp: unmount that first", path.display(), mount.path.display())
}
