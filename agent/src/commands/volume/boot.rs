//! What mounts a volume at boot without Slipway, and holds back the services that need it.

use anyhow::Result;
use slipway_messages::{
    command::{Format, Volume},
    paths,
    values::{Mode, digest},
};

use super::Record;
use crate::{
    commands::Pass,
    host::{Fstab, Host},
};

/// The services that keep files at this mount point, in the order to stop them.
pub fn writers(volume: &Volume) -> Vec<&'static str> {
    match [paths::KUBELET_DIR, paths::CONTAINERD_DIR].map(|directory| volume.mount_path.overlaps(directory)) {
        [_, true] => vec!["kubelet.service", "containerd.service"],
        [true, false] => vec!["kubelet.service"],
        [false, false] => vec![],
    }
}

/// Drop-ins, by path. The kubelet waits for every volume, or pods would write beneath a missing one.
fn gates(volume: &Volume) -> Vec<(String, String)> {
    let path = &volume.mount_path;
    // The assertion also holds while a move is half done, and if the fstab line is lost.
    let text = format!("[Unit]\nRequiresMountsFor={path}\nAssertPathIsMountPoint={path}\n");
    let services = Some(writers(volume)).filter(|writers| !writers.is_empty()).unwrap_or(vec!["kubelet.service"]);
    let name = format!("20-slipway-volume-{}.conf", &digest(path)[..8]);
    services.iter().map(|service| (format!("{}/{service}.d/{name}", paths::UNIT_DIR), text.clone())).collect()
}

pub fn add_gates(host: &Host, volume: &Volume) -> Result<()> {
    gates(volume).iter().try_for_each(|(path, text)| host.write(path, text.as_bytes(), Mode::PUBLIC))?;
    host.reload_systemd()
}

pub fn remove_gates(host: &Host, volume: &Volume) -> Result<()> {
    gates(volume).iter().try_for_each(|(path, _)| host.remove(path))?;
    host.reload_systemd()
}

/// With `nofail`, a missing disk does not send the boot to emergency mode.
const BOOT_OPTIONS: [&str; 2] = ["nofail", "x-systemd.device-timeout=30s"];

/// What an operator's own line for this mount point asks for, but for what decides whether it is mounted at boot.
pub fn options_in_fstab(host: &Host, volume: &Volume) -> Result<Vec<String>> {
    let lines = Fstab::read(host)?.at(volume.mount_path.as_path());
    let is_ours = |option: &&str| {
        ["", "defaults", "auto", "noauto", "nofail"].contains(option) || option.starts_with("x-systemd.device-timeout")
    };
    Ok(lines
        .last()
        .iter()
        .flat_map(|line| line.options.split(','))
        .filter(|option| !is_ours(option))
        .map(Into::into)
        .collect())
}

pub fn converge(pass: &mut Pass, volume: &Volume, record: &Record) -> Result<()> {
    let (host, path) = (pass.host, &volume.mount_path);
    let check_order = if volume.format == Format::Ext4 { 2 } else { 0 };
    let options: Vec<&str> = ["defaults"]
        .into_iter()
        .chain(record.inherited_options.iter().map(String::as_str))
        .chain(BOOT_OPTIONS)
        .collect();
    let line =
        format!("UUID={} {path} {} {} 0 {check_order}", record.filesystem, volume.format.as_str(), options.join(","));
    let mut fstab = Fstab::read(host)?;
    if !fstab.at(path.as_path()).iter().map(|entry| &entry.text).eq([&line]) {
        fstab.disable(|entry| std::path::Path::new(&entry.path) == path.as_path());
        fstab.add(line);
        pass.mend(format!("add {path} to /etc/fstab"), || fstab.write(host))?;
    }
    if gates(volume).iter().any(|(file, text)| host.text(file).as_deref() != Some(text.trim())) {
        pass.mend(format!("make services wait for {path}"), || add_gates(host, volume))?;
    }
    Ok(())
}
