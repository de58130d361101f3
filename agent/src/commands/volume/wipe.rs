//! Erases a disk that an operator has named, and has seen the contents of.

use anyhow::{Context as _, Result, bail, ensure};
use slipway_messages::{
    command::{Command, Luks, Wipe},
    facts::DiskContent,
    paths,
};

use super::{Phase, Record, boot, encryption};
use crate::{
    commands::Context,
    facts,
    host::{Fstab, FstabLine, Host},
};

pub fn wipe(context: &Context, wipe: &Wipe) -> Result<()> {
    let (host, journal) = (&context.host, &context.journal);
    let _alone = context.lock_changes()?;
    let disks = host.disks()?;
    let disk = disks.iter().find(|disk| wipe.disk.is(disk, &host.boot_id()) && disk.fingerprint() == wipe.seen);
    let disk = disk.context(
        "that disk is gone, or is not as it was seen, so nothing was erased\nhelp: look again with `slipway disk list`",
    )?;

    // A volume that was taken out of the manifest stays mounted until now.
    let records: Vec<Record> =
        Record::all(journal)?.into_iter().filter(|record| disk.uuid() == Some(&record.uuid_on_disk)).collect();
    let is_copy = disks.iter().filter(|other| other.uuid() == disk.uuid()).count() > 1;
    let retired = if !is_copy { records.first() } else { None };
    let is_ours = |user: &&String| {
        retired
            .is_some_and(|record| **user == record.mount_path.as_str() || **user == Luks::mapping(&record.uuid_on_disk))
    };
    if let Some(user) = disk.used_by.iter().find(|user| !is_ours(user)) {
        bail!("{} is in use by {user}, so nothing was erased\nhelp: unmount or stop that", disk.device);
    }
    if let Some(record) = retired {
        refuse_if_needed(context, record)?;
        release(host, record, &disk.device, disk.used_by.iter().any(|user| user == record.mount_path.as_str()))?;
    } else if let Some(line) = Fstab::read(host)?.entries().find(|line| !is_copy && disk.is_called(&line.source)) {
        bail!("/etc/fstab mounts {} at {}, so nothing was erased\nhelp: remove that line", disk.device, line.path);
    }
    host.wipe(disk)?;
    if let Some(record) = retired {
        encryption::forget(host, &record.uuid_on_disk)?;
        records.iter().try_for_each(|record| record.remove(journal))?;
    }
    let found = host.probe(disk.device.trim_start_matches("/dev/"))?;
    ensure!(found == DiskContent::Blank, "after the wipe, {} still {found}", disk.device);
    Ok(())
}

/// The controller cannot tell how far a volume that failed had come.
fn refuse_if_needed(context: &Context, record: &Record) -> Result<()> {
    let path = &record.mount_path;
    ensure!(
        record.phase != Phase::Copied,
        "part of {path} has moved onto that disk and is nowhere else, so nothing was erased"
    );
    let is_it = |command: &Command| matches!(command, Command::Volume(volume) if volume.uuid == Some(record.volume));
    let is_assigned = crate::runner::assigned_commands(&context.journal)?.iter().any(is_it);
    ensure!(record.is_unused() || !is_assigned, "that disk is the volume {path}, so nothing was erased");
    let is_kubernetes = [paths::ETCD_DIR, paths::KUBELET_DIR, paths::CONTAINERD_DIR]
        .iter()
        .any(|directory| path.overlaps(directory) || context.host.resolve(directory).starts_with(path.as_path()));
    ensure!(
        record.is_unused() || !is_kubernetes || !facts::traces(&context.host).configured,
        "this node's Kubernetes runs from {path}, so nothing was erased"
    );
    Ok(())
}

/// Either the volume is gone from the machine, or it is as it was.
fn release(host: &Host, record: &Record, disk: &str, is_mounted: bool) -> Result<()> {
    let (path, mapping) = (&record.mount_path, Luks::mapping(&record.uuid_on_disk));
    let mapped = format!("/dev/mapper/{mapping}");
    let device = if host.device_number(&mapped).is_some() { &mapped } else { disk };
    let mut running = Vec::new();
    for service in boot::writers(path) {
        running.extend((is_mounted && host.is_running(service)?).then_some(service));
    }
    running.iter().try_for_each(|service| host.systemctl("stop", service))?;
    let released = (|| {
        let mut fstab = Fstab::read(host)?;
        let is_own = |line: &FstabLine| line.source.ends_with(&record.uuid_on_disk);
        // First, or systemd would stop the kubelet with the mount that it requires.
        if fstab.entries().any(|line| is_own(&line)) {
            boot::remove_gates(host, path)?;
        }
        // A container's own mount of it outlives this one, and shows only as a disk that cannot be held.
        let let_go = || host.unmount(path.as_path()).and_then(|()| host.hold_disk(device));
        if let Some(Err(error)) = is_mounted.then(let_go) {
            boot::add_gates(host, path)?;
            host.mount_as_listed(path.as_path())?;
            return Err(error.context("nothing was erased"));
        }
        fstab.disable(is_own);
        fstab.write(host)?;
        host.luks_close(&mapping)
    })();
    running.iter().rev().try_for_each(|service| host.systemctl("start", service)).and(released)
}
