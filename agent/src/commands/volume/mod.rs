//! A data volume: find or choose its disk, format it if it is blank, move in what was at the mount point, mount.

mod boot;
mod transfer;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{DiskIdentity, Volume},
    disk_choice::{self, Choice},
    facts::{Disk, DiskContent},
};
use uuid::Uuid;

use super::Pass;
use crate::{
    host::{Fstab, Host, Kind},
    journal::Journal,
};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Phase {
    /// mkfs may have begun. This is the only phase from which it is run again.
    Formatting,
    /// The filesystem holds nothing, or only part of a copy of the mount point.
    Formatted,
    /// What is left at the mount point is also on the volume.
    Copied,
    /// The filesystem's contents are its own.
    Mounted,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    mount_path: String,
    phase: Phase,
    disk: DiskIdentity,
    /// Differs from the volume's own UUID if the filesystem was adopted.
    filesystem: String,
    /// Whether it has ever been in place, and so may have been trusted with data.
    was_mounted: bool,
    /// The options with which /etc/fstab mounted it before it was adopted.
    inherited_options: Vec<String>,
    /// Services that were stopped for the move, and are owed a start.
    stopped: Vec<String>,
}

/// A volume that has its disk.
struct Bound<'a> {
    host: &'a Host,
    journal: &'a Journal,
    volume: &'a Volume,
    uuid: Uuid,
    device: String,
    record: Record,
}

pub fn converge(pass: &mut Pass, volume: &Volume) -> Result<()> {
    let (host, journal, path) = (pass.host, pass.journal, &volume.mount_path);
    let uuid = volume.uuid.map_or_else(|| local_uuid(host, volume), Ok)?;
    let volume = &Volume { uuid: Some(uuid), ..volume.clone() };
    let (disks, boot_id) = (host.disks()?, host.boot_id());
    // A filesystem that never held anything of its own is no loss, so another disk may take its place.
    let is_forgettable = |record: &Record| {
        record.phase == Phase::Formatted
            && !record.was_mounted
            && !disks.iter().any(|disk| disk.uuid() == Some(&record.filesystem))
    };
    let known: Option<Record> = journal.get(&key(uuid))?.filter(|record| !is_forgettable(record));

    let choice = choose(volume, known.as_ref(), &disks, &boot_id, &pass.taken)?;
    let disk = choice.disk();
    pass.taken.push(disk.device.clone());
    let is_mounted = inspect_mount_point(host, volume, disk)?;

    let (phase, filesystem) = match choice {
        Choice::Format(_) => (Phase::Formatting, uuid.to_string()),
        _ => (
            Phase::Mounted,
            disk.uuid().with_context(|| format!("the filesystem on {} has no UUID", disk.device))?.into(),
        ),
    };
    let fresh = Record {
        mount_path: path.to_string(),
        phase,
        disk: DiskIdentity::of(disk, &disks, &boot_id),
        filesystem,
        was_mounted: phase == Phase::Mounted,
        inherited_options: boot::options_in_fstab(host, volume)?,
        stopped: known.iter().flat_map(|known| known.stopped.clone()).collect(),
    };
    let was_bound = known.as_ref().is_some_and(|known| known.phase > Phase::Formatting);
    let record = known.filter(|_| was_bound).unwrap_or(fresh);
    let mut bound = Bound { host, journal, volume, uuid, device: disk.device.clone(), record };

    if bound.record.phase == Phase::Formatting {
        ensure!(
            host.has_program(&format!("mkfs.{}", volume.format.as_str())),
            "mkfs.{} is not installed",
            volume.format.as_str()
        );
        pass.mend(format!("format {} as {}", disk.title(), volume.format.as_str()), || bound.format(disk))?;
    }
    if !is_mounted {
        pass.mend(format!("mount {} at {path}", disk.device), || transfer::move_in_and_mount(&mut bound))?;
    }
    boot::converge(pass, volume, &bound.record)?;
    if pass.applying && (!was_bound || bound.record.phase != Phase::Mounted || !bound.record.stopped.is_empty()) {
        bound.advance(Phase::Mounted)?;
        bound.restart_services()?;
    }
    Ok(())
}

fn key(uuid: Uuid) -> String {
    format!("volumes/{uuid}")
}

/// Outside a cluster, the machine id stands for the cluster and the node.
fn local_uuid(host: &Host, volume: &Volume) -> Result<Uuid> {
    let machine = host.text("/etc/machine-id").unwrap_or_else(|| crate::facts::hostname(host));
    ensure!(!machine.is_empty(), "this machine has neither a machine id nor a name; give the volume a `uuid`");
    Ok(Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("slipway volume {machine} {}", volume.mount_path).as_bytes()))
}

fn choose<'a>(
    volume: &Volume,
    known: Option<&Record>,
    disks: &'a [Disk],
    boot_id: &str,
    taken: &[String],
) -> Result<Choice<'a>> {
    if let Some(record) = known {
        let own = disk_choice::find(volume, &record.filesystem, disks).map_err(Error::msg)?;
        let is_unused = record.phase <= Phase::Formatted && !record.was_mounted;
        if let Some(disk) = own.filter(|disk| is_unused && !disk_choice::selects(volume, disk, boot_id)) {
            bail!(
                "{} was begun on {}, which is no longer the disk asked for\nhelp: detach that disk, or erase it",
                volume.mount_path,
                disk.title()
            );
        }
        if record.phase > Phase::Formatting {
            return own.map(Choice::Own).with_context(|| {
                let help = "attach it again; no other disk is formatted in its place";
                format!("the disk of {} (filesystem {}) is missing\nhelp: {help}", volume.mount_path, record.filesystem)
            });
        }
        // An mkfs that was cut short leaves either its own signature or unexplained bytes.
        let begun: Vec<&Disk> = disks
            .iter()
            .filter(|disk| record.disk.is(disk, boot_id) && disk_choice::selects(volume, disk, boot_id))
            .collect();
        let half_made = Some(&begun[..]).filter(|begun| begun.len() == 1 && begun[0].content == DiskContent::Data);
        match own.or(half_made.map(|begun| begun[0])) {
            // Somebody has put it to use since.
            Some(disk) if !disk.used_by.is_empty() && own.is_some() => return Ok(Choice::Own(disk)),
            Some(disk) if disk.used_by.is_empty() => return Ok(Choice::Format(disk)),
            _ => {}
        }
    }
    let taken: Vec<&str> = taken.iter().map(String::as_str).collect();
    disk_choice::choose(volume, disks, boot_id, &taken).map_err(Error::msg)
}

/// Whether `disk` is mounted there. Anything that would get in the way is refused now, before a format.
fn inspect_mount_point(host: &Host, volume: &Volume, disk: &Disk) -> Result<bool> {
    let path = volume.mount_path.as_path();
    for part in path.ancestors().filter(|part| part.parent().is_some()) {
        ensure!(
            host.entry(part)?.is_none_or(|entry| entry.kind == Kind::Directory),
            "{} is not a plain directory",
            part.display()
        );
    }
    let mounts = host.mounts()?;
    match mounts.iter().rfind(|mount| mount.path == path) {
        Some(mount) if mount.is_whole(host.device_number(&disk.device).as_deref()) => {
            return Ok(true);
        }
        Some(mount) => {
            bail!("{} is already mounted at {}\nhelp: unmount it, or name that disk", mount.source, path.display())
        }
        None => {}
    }
    if let Some(mount) = mounts.iter().find(|mount| mount.path.starts_with(path)) {
        bail!(
            "a volume at {} would hide the mount at {}\nhelp: unmount that first",
            path.display(),
            mount.path.display()
        );
    }
    let own = disk.uuid().map(|uuid| format!("UUID={uuid}"));
    if let Some(line) = Fstab::read(host)?.at(path).iter().find(|line| Some(&line.source) != own.as_ref()) {
        bail!("/etc/fstab mounts {} at {}\nhelp: remove that line, or name that disk", line.source, path.display());
    }
    Ok(false)
}

impl Bound<'_> {
    fn advance(&mut self, phase: Phase) -> Result<()> {
        self.record.phase = phase;
        self.record.was_mounted |= phase == Phase::Mounted;
        self.journal.put(&key(self.uuid), &self.record)
    }

    fn format(&mut self, chosen: &Disk) -> Result<()> {
        let held = self.host.hold_disk(&chosen.device)?;
        // The name may have passed to another disk, or the disk been written to, since it was chosen.
        let is_same = |disk: &Disk| Disk { links: chosen.links.clone(), ..disk.clone() } == *chosen;
        ensure!(self.host.disks()?.iter().any(is_same), "{} changed just before it was to be formatted", chosen.device);
        self.advance(Phase::Formatting)?;
        held.format(self.volume.format, self.uuid, !chosen.is_blank())?;
        self.advance(Phase::Formatted)
    }

    fn restart_services(&mut self) -> Result<()> {
        self.record.stopped.iter().rev().try_for_each(|service| self.host.systemctl("start", service))?;
        self.record.stopped.clear();
        self.advance(self.record.phase)
    }
}
