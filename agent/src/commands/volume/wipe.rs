//! Erases a disk that an operator has named, and has seen the contents of.

use anyhow::{Context as _, Result, bail, ensure};
use slipway_messages::command::{Luks, Wipe};

use super::{Record, boot, encryption};
use crate::{
    commands::Context,
    facts,
    host::{Fstab, Host},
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
    let retired = records.first().filter(|_| !is_copy);
    let is_ours = |user: &&String| {
        retired
            .is_some_and(|record| **user == record.mount_path.as_str() || **user == Luks::mapping(&record.uuid_on_disk))
    };
    if let Some(user) = disk.used_by.iter().find(|user| !is_ours(user)) {
        bail!("{} is in use by {user}, so nothing was erased\nhelp: unmount or stop that", disk.device);
    }
    if let Some(record) = retired {
        release(host, record, disk.used_by.iter().any(|user| user == record.mount_path.as_str()))?;
    } else if let Some(line) = Fstab::read(host)?.entries().find(|line| !is_copy && disk.is_called(&line.source)) {
        bail!("/etc/fstab mounts {} at {}, so nothing was erased\nhelp: remove that line", disk.device, line.path);
    }
    host.wipe(disk)?;
    if let Some(record) = retired {
        encryption::forget(host, &record.uuid_on_disk)?;
        records.iter().try_for_each(|record| record.remove(journal))?;
    }
    let found = host.probe(disk.device.trim_start_matches("/dev/"))?;
    ensure!(found == slipway_messages::facts::DiskContent::Blank, "after the wipe, {} still {found}", disk.device);
    Ok(())
}

fn release(host: &Host, record: &Record, is_mounted: bool) -> Result<()> {
    let (path, mapping) = (&record.mount_path, Luks::mapping(&record.uuid_on_disk));
    let mut running = Vec::new();
    for service in boot::writers(path) {
        running.extend((is_mounted && host.is_running(service)?).then_some(service));
    }
    ensure!(
        running.is_empty() || !facts::traces(host).configured,
        "this node's pods are running from {path}, so nothing was erased"
    );
    running.iter().try_for_each(|service| host.systemctl("stop", service))?;
    let released = (|| {
        // First, or systemd would stop the kubelet with the mount that it requires.
        let mut fstab = Fstab::read(host)?;
        let is_own = |line: &crate::host::FstabLine| line.source.ends_with(&record.uuid_on_disk);
        let had_line = fstab.entries().any(|line| is_own(&line));
        if had_line {
            boot::remove_gates(host, path)?;
        }
        if let Some(Err(error)) = is_mounted.then(|| host.unmount(path.as_path())) {
            boot::add_gates(host, path)?;
            return Err(error.context("nothing was erased"));
        }
        fstab.disable(is_own);
        fstab.write(host)?;
        host.luks_close(&mapping)
    })();
    running.iter().rev().try_for_each(|service| host.systemctl("start", service)).and(released)
}
