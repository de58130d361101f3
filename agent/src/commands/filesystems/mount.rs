//! A mount: now, and at each boot by a line in /etc/fstab.

use std::{path::Path, time::Duration};

use anyhow::{Result, bail, ensure};
use slipway_messages::{
    command::Mount,
    paths,
    values::{Mode, digest},
};

use super::{
    devices::{self, Block},
    format,
};
use crate::{
    commands::{Pass, files, volume::BOOT_OPTIONS},
    host::{Fstab, Host, Kind, Program},
};

/// What blkid finds that is not for mounting, beside members of RAID and LVM.
const NOT_FILESYSTEMS: [&str; 2] = ["swap", "crypto_LUKS"];

pub fn mount(pass: &mut Pass, wanted: &Mount) -> Result<()> {
    let (host, device, path) = (pass.host, &wanted.device, wanted.path.as_path());
    if !host.is_live() {
        return super::under_root(pass, format!("mount {device} at {}", wanted.path));
    }
    let mut binding = format::binding(pass, device)?;
    let is_promised =
        |name: String| ["device", "filesystem"].iter().any(|kind| pass.promised.contains(&format!("{kind} {name}")));
    let block = match binding.find(format::with_uuid)? {
        None if is_promised(device.to_string()) => None,
        None => Some(devices::require(device)?).filter(|block| !is_promised(block.path())),
        bound => bound,
    };
    let Some(block) = block else {
        inspect(host, wanted, None)?;
        return pass.fix(format!("mount {device} at {}", wanted.path), || bail!("{device} has not appeared"));
    };

    let disk = block.probe(host)?;
    let is_wanted = |format: &&str| match wanted.format {
        _ if NOT_FILESYSTEMS.contains(format) || format.ends_with("_member") => false,
        wanted => wanted.is_none_or(|wanted| wanted.as_str() == *format),
    };
    let Some((format, uuid)) = disk.format().filter(is_wanted).zip(disk.uuid()) else {
        bail!("the device does not hold the filesystem that is to be mounted\n  {disk}");
    };
    let is_mounted = inspect(host, wanted, Some((&block, uuid)))?;
    if pass.applying {
        binding.store(binding.found(uuid))?;
    }
    let options = options(wanted);
    if !is_mounted && !options.split(',').any(|option| option == "noauto") {
        pass.fix(format!("mount {block} at {}", wanted.path), || {
            host.make_directory(path, Mode::PUBLIC_DIRECTORY)?;
            let program = Program::new("mount", ["-t", format, "-o", &options, &disk.device, wanted.path.as_str()]);
            program.timeout(Duration::from_secs(600)).run()?;
            // kubeadm refuses an etcd directory with anything in it.
            let lost = Path::new(paths::ETCD_DIR).join("lost+found");
            if lost.parent() == Some(path) && host.list(&lost)?.is_empty() { host.remove(lost) } else { Ok(()) }
        })?;
    }

    // After the mount, so that options which it refuses never reach the boot.
    let line =
        format!("UUID={uuid} {} {format} {options} 0 {}", wanted.path, if format.starts_with("ext") { 2 } else { 0 });
    let mut fstab = Fstab::read(host)?;
    if !fstab.at(path).iter().map(|entry| &entry.text).eq([&line]) {
        fstab.disable(|entry| Path::new(&entry.path) == path);
        fstab.add(line);
        pass.fix(format!("add {} to /etc/fstab", wanted.path), || fstab.write(host))?;
    }
    hold_back_services(pass, wanted)
}

/// With `nofail`, a missing disk does not send the boot to emergency mode.
fn options(wanted: &Mount) -> String {
    let given = wanted.options.iter().flat_map(|option| option.as_str().split(','));
    let own = given.filter(|option| !["", "defaults", "nofail", "nobootwait"].contains(option));
    ["defaults", BOOT_OPTIONS].into_iter().chain(own).collect::<Vec<_>>().join(",")
}

/// Without their disk, these would start afresh on the root filesystem.
fn hold_back_services(pass: &mut Pass, wanted: &Mount) -> Result<()> {
    let (path, before) = (&wanted.path, pass.differences.len());
    let writers = [("kubelet", &[paths::ETCD_DIR, paths::KUBELET_DIR][..]), ("containerd", &[paths::CONTAINERD_DIR])];
    for (service, _) in writers.iter().filter(|(_, directories)| directories.iter().any(|known| path.overlaps(known))) {
        let dropin = format!("{}/{service}.service.d/20-slipway-mount-{}.conf", paths::UNIT_DIR, &digest(path)[..8]);
        files::own_file(pass, dropin, format!("[Unit]\nRequiresMountsFor={path}\n"))?;
    }
    if pass.applying && pass.differences.len() > before { pass.host.reload_systemd() } else { Ok(()) }
}

/// Whether the filesystem, which has this UUID, is mounted there. Anything else in the way is refused.
fn inspect(host: &Host, wanted: &Mount, filesystem: Option<(&Block, &str)>) -> Result<bool> {
    let path = wanted.path.as_path();
    // btrfs has device numbers of its own, so the source is what tells.
    let is_own = |source: &str| {
        let found = source.parse().ok().and_then(|device| devices::find(&device).ok().flatten());
        filesystem.is_some_and(|(block, uuid)| found.as_ref() == Some(block) || source == format!("UUID={uuid}"))
    };
    let help = "help: name that device, or choose another path";
    if let Some(line) = Fstab::read(host)?.at(path).iter().find(|line| !is_own(&line.source)) {
        bail!("/etc/fstab mounts {} at {}\n{help}", line.source, wanted.path);
    }
    if let Some(mount) = host.mounts()?.iter().rfind(|mount| mount.path == path) {
        let number = filesystem.and_then(|(block, _)| block.number(host));
        let is_it = mount.is_whole(number.as_deref()) || (mount.format == "btrfs" && is_own(&mount.source));
        ensure!(is_it, "{} is already mounted at {}\n{help}", mount.source, wanted.path);
        return Ok(true);
    }
    for part in path.ancestors().filter(|part| part.parent().is_some()) {
        let is_plain = host.entry(part)?.is_none_or(|entry| entry.kind == Kind::Directory);
        ensure!(is_plain, "{} is not a plain directory", part.display());
    }
    refuse_to_hide(host, path).map(|()| false)
}

/// Passes if something is mounted at `path` already.
pub fn refuse_to_hide(host: &Host, path: &Path) -> Result<()> {
    let (mounts, shown) = (host.mounts()?, path.display());
    if mounts.iter().any(|mount| mount.path == path) {
        return Ok(());
    } else if let Some(below) = mounts.iter().find(|mount| mount.path.starts_with(path)) {
        bail!("a mount at {shown} would hide the mount at {}\nhelp: unmount that first", below.path.display());
    }
    let help = "help: move them away; or declare a volume, which moves them onto the disk";
    ensure!(!host.holds_data(path)?, "a mount at {shown} would hide the files there\n{help}");
    Ok(())
}
