//! What mounts a volume at boot without Slipway, and holds back the services that need it.

use anyhow::Result;
use slipway_messages::{
    command::Format,
    paths,
    values::{Mode, MountPath, digest},
};

use super::Bound;
use crate::{
    commands::Pass,
    host::{Fstab, Host},
};

/// The services that keep files at this mount point, in the order to stop them.
pub fn writers(path: &MountPath) -> Vec<&'static str> {
    match [paths::KUBELET_DIR, paths::ETCD_DIR, paths::CONTAINERD_DIR].map(|directory| path.overlaps(directory)) {
        [.., true] => vec!["kubelet.service", "containerd.service"],
        [false, false, false] => vec![],
        _ => vec!["kubelet.service"],
    }
}

/// Drop-ins, by path. The kubelet waits for every volume, or pods would write beneath a missing one.
fn gates(path: &MountPath) -> Vec<(String, String)> {
    // The assertion also holds while a move is half done, and if the fstab line is lost.
    let text = format!("[Unit]\nRequiresMountsFor={path}\nAssertPathIsMountPoint={path}\n");
    let services = Some(writers(path)).filter(|writers| !writers.is_empty()).unwrap_or(vec!["kubelet.service"]);
    let name = format!("20-slipway-volume-{}.conf", &digest(path)[..8]);
    services.iter().map(|service| (format!("{}/{service}.d/{name}", paths::UNIT_DIR), text.clone())).collect()
}

pub fn add_gates(host: &Host, path: &MountPath) -> Result<()> {
    gates(path).iter().try_for_each(|(path, text)| host.write(path, text.as_bytes(), Mode::PUBLIC))?;
    host.reload_systemd()
}

pub fn remove_gates(host: &Host, path: &MountPath) -> Result<()> {
    gates(path).iter().try_for_each(|(path, _)| host.remove(path))?;
    host.reload_systemd()
}

/// With `nofail`, a missing disk does not send the boot to emergency mode.
/// On a busy hypervisor, udev can take more than half a minute to find a disk that is there.
pub const BOOT_OPTIONS: &str = "nofail,x-systemd.device-timeout=90s";

/// What an operator's own line for this mount point asks for, but for what decides whether it is mounted at boot.
pub fn options_in_fstab(host: &Host, path: &MountPath) -> Result<Vec<String>> {
    let lines = Fstab::read(host)?.at(path.as_path());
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

/// `was_mounted` says whether it was in place before this pass, and so perhaps with other options.
pub fn converge(pass: &mut Pass, bound: &Bound, was_mounted: bool) -> Result<()> {
    let (host, path, format) = (pass.host, &bound.volume.mount_path, bound.volume.format);
    let source =
        if bound.volume.luks.is_some() { bound.device.clone() } else { format!("UUID={}", bound.record.uuid_on_disk) };
    let (options, check_order) = (bound.mount_options(), if format == Format::Ext4 { 2 } else { 0 });
    let line = format!("{source} {path} {} {options},{BOOT_OPTIONS} 0 {check_order}", format.as_str());
    let mut fstab = Fstab::read(host)?;
    if !fstab.at(path.as_path()).iter().map(|entry| &entry.text).eq([&line]) {
        let has_other_options = options_in_fstab(host, path)?.iter().ne(options.split(',').skip(1));
        // First, so that an option which the kernel refuses never reaches the next boot.
        if was_mounted && has_other_options {
            pass.fix(format!("remount {path} with {options}"), || {
                host.mount(&bound.device, format, path.as_path(), &format!("remount,{options}"))
            })?;
        }
        fstab.disable(|entry| std::path::Path::new(&entry.path) == path.as_path());
        fstab.add(line);
        pass.fix(format!("add {path} to /etc/fstab"), || fstab.write(host))?;
    }
    if gates(path).iter().any(|(file, text)| host.text(file).as_deref() != Some(text.trim())) {
        pass.fix(format!("make services wait for {path}"), || add_gates(host, path))?;
    }
    Ok(())
}
