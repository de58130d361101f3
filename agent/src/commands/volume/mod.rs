//! A data volume: find or choose its disk, format it if it is blank, move in what was at the mount point, mount.

mod binding;
mod boot;
mod encryption;
mod record;
mod transfer;
mod wipe;

use anyhow::{Context, Result, ensure};
pub use boot::BOOT_OPTIONS;
use slipway_messages::{
    command::{DiskIdentity, Luks, Volume},
    disk_choice::Choice,
    facts::Disk,
    values::Size,
};
use uuid::Uuid;
pub use wipe::wipe;

use self::record::{Phase, Record};
use super::Pass;
use crate::{host::Host, journal::Journal};

/// A volume that has its disk.
struct Bound<'a> {
    host: &'a Host,
    journal: &'a Journal,
    volume: &'a Volume,
    disk: &'a Disk,
    /// What holds the filesystem: the disk, or its LUKS mapping.
    device: String,
    record: Record,
}

pub fn converge(pass: &mut Pass, volume: &Volume) -> Result<()> {
    let (host, journal, path) = (pass.host, pass.journal, &volume.mount_path);
    let uuid = volume.uuid.map_or_else(|| local_uuid(host, volume), Ok)?;
    let volume = &Volume { uuid: Some(uuid), ..volume.clone() };
    let disks = host.disks()?;
    let stored = Record::load(journal, uuid)?;
    let is_gone = |record: &Record| !disks.iter().any(|disk| disk.uuid() == Some(&record.uuid_on_disk));
    let is_void = |record: &&Record| match record.phase {
        // The root disk has gone back to an old snapshot.
        Phase::Formatting => volume.bound,
        _ => record.is_unused() && is_gone(record),
    };
    let known = stored.as_ref().filter(|record| !is_void(record));

    let choice = binding::choose(volume, known, &disks, &host.boot_id(), &pass.taken)?;
    let disk = choice.disk();
    pass.taken.push(disk.device.clone());
    let record = match known.filter(|known| known.phase > Phase::Formatting) {
        Some(known) => known.clone(),
        None => Record {
            stopped: stored.iter().flat_map(|old| old.stopped.clone()).collect(),
            ..begin(host, volume, uuid, choice, &disks)?
        },
    };
    let device = match volume.luks {
        Some(_) => format!("/dev/mapper/{}", Luks::mapping(&record.uuid_on_disk)),
        None => disk.device.clone(),
    };
    let is_mounted = binding::inspect_mount_point(host, path.as_path(), disk, &device)?;
    let mut bound = Bound { host, journal, volume, disk, device, record };

    if volume.luks.is_some() && host.is_live() {
        host.ensure_luks()?;
    }
    if bound.record.phase == Phase::Formatting {
        let format = volume.format.as_str();
        ensure!(host.has_program(&format!("mkfs.{format}")), "mkfs.{format} is not installed");
        let inside = if volume.luks.is_some() { " inside LUKS2" } else { "" };
        pass.fix(format!("format {} as {format}{inside}", disk.title()), || bound.format())?;
    }
    encryption::unlock(pass, &bound)?;
    if !is_mounted {
        pass.fix(format!("mount {} at {path}", disk.device), || transfer::move_in_and_mount(&mut bound))?;
    }
    encryption::unlock_at_boot(pass, &bound)?;
    boot::converge(pass, &bound, is_mounted)?;
    if pass.applying
        && (stored.as_ref() != Some(&bound.record)
            || bound.record.phase != Phase::Mounted
            || !bound.record.stopped.is_empty())
    {
        bound.advance(Phase::Mounted)?;
        bound.restart_services()?;
    }
    if bound.record.bytes < disk.size_bytes {
        pass.fix(format!("let {path} fill its disk of {}", Size(disk.size_bytes).rounded()), || bound.grow())?;
    }
    Ok(())
}

/// Outside a cluster, the machine id stands for the cluster and the node.
fn local_uuid(host: &Host, volume: &Volume) -> Result<Uuid> {
    let machine = host.text("/etc/machine-id").unwrap_or_else(|| crate::facts::hostname(host));
    ensure!(!machine.is_empty(), "this machine has neither a machine id nor a name; give the volume a `uuid`");
    Ok(Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("slipway volume {machine} {}", volume.mount_path).as_bytes()))
}

fn begin(host: &Host, volume: &Volume, uuid: Uuid, choice: Choice, disks: &[Disk]) -> Result<Record> {
    let disk = choice.disk();
    let (phase, uuid_on_disk) = match choice {
        Choice::Format(_) => (Phase::Formatting, uuid.to_string()),
        _ => (
            Phase::Mounted,
            disk.uuid().with_context(|| format!("the filesystem on {} has no UUID", disk.device))?.into(),
        ),
    };
    // It goes into fstab, crypttab and a file's name.
    ensure!(Uuid::parse_str(&uuid_on_disk).is_ok(), "the UUID on {} is malformed", disk.device);
    let is_reattached = matches!(choice, Choice::Own(_));
    Ok(Record {
        volume: uuid,
        mount_path: volume.mount_path.clone(),
        phase,
        disk: DiskIdentity::of(disk, disks, &host.boot_id()),
        uuid_on_disk,
        // Its disk may have grown while it was away.
        bytes: if is_reattached { 0 } else { disk.size_bytes },
        was_mounted: phase == Phase::Mounted,
        inherited_options: if is_reattached { Vec::new() } else { boot::options_in_fstab(host, &volume.mount_path)? },
        stopped: Vec::new(),
    })
}

impl Bound<'_> {
    fn advance(&mut self, phase: Phase) -> Result<()> {
        self.record.phase = phase;
        self.record.was_mounted |= phase == Phase::Mounted;
        self.record.store(self.journal)
    }

    fn mapping(&self) -> String {
        Luks::mapping(&self.record.uuid_on_disk)
    }

    fn format(&mut self) -> Result<()> {
        let (host, disk, uuid) = (self.host, self.disk, self.record.volume);
        let (format, options) = (self.volume.format, self.volume.mkfs_arguments()?);
        host.luks_close(&self.mapping())?;
        // A root disk that went back to an old snapshot has the journal of that day.
        if !disk.is_blank() && transfer::holds_files(self)? {
            return self.advance(Phase::Mounted);
        }
        let held = host.hold_unchanged(disk)?;
        self.advance(Phase::Formatting)?;
        if let Some(Luks { key }) = &self.volume.luks {
            held.write_with(Host::luks_format(&disk.device, uuid, key.bytes()))?;
            host.luks_open(&disk.device, &self.mapping(), key.bytes())?;
            host.hold_disk(&self.device)?.format(format, Uuid::new_v5(&uuid, b"filesystem"), options, true)?;
        } else {
            held.format(format, uuid, options, !disk.is_blank())?;
        }
        self.advance(Phase::Formatted)
    }

    fn grow(&mut self) -> Result<()> {
        if let Some(Luks { key }) = &self.volume.luks {
            self.host.luks_grow(&self.mapping(), key.bytes())?;
        }
        self.host.grow_filesystem(self.volume.format, &self.device, self.volume.mount_path.as_str())?;
        self.record.bytes = self.disk.size_bytes;
        self.record.store(self.journal)
    }

    /// The manifest's, or else those that the operator's own fstab line had.
    fn mount_options(&self) -> String {
        let given: Vec<String> = self.volume.mount_options.iter().map(ToString::to_string).collect();
        let options = if given.is_empty() { &self.record.inherited_options } else { &given };
        options.iter().fold("defaults".into(), |all, option| format!("{all},{option}"))
    }

    fn restart_services(&mut self) -> Result<()> {
        self.record.stopped.iter().rev().try_for_each(|service| self.host.systemctl("start", service))?;
        self.record.stopped.clear();
        self.record.store(self.journal)
    }
}
