//! Moves what is at a mount point onto its volume, so that the mount hides nothing.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use slipway_messages::{paths, values::Mode};

use super::{Bound, Phase, binding, boot};
use crate::facts;

/// Holds what an unfinished copy has and the original has lost since. It must neither come back nor be thrown away.
const ORPHANS: &str = ".slipway-unfinished-copy";

fn stage_of(bound: &Bound) -> PathBuf {
    format!("/run/slipway-agent/{}", bound.record.volume).into()
}

/// What an mkfs leaves when it is cut short either does not mount, or is empty.
pub fn holds_files(bound: &Bound) -> Result<bool> {
    let (host, stage) = (bound.host, stage_of(bound));
    if let Some(luks) = bound.volume.luks.as_ref()
        && bound.disk.uuid().is_some()
    {
        let help = "give the key that it was begun with, or erase it with `slipway disk wipe`";
        host.luks_open(&bound.disk.device, &bound.mapping(), luks.key.bytes())
            .map_err(|error| anyhow!("{error:#}\nhelp: {help}"))?;
    }
    let mounted = host.mount(&bound.device, bound.volume.format, &stage, "ro");
    let found =
        mounted.map_or(Ok(false), |()| host.holds_data(&stage).and_then(|found| host.unmount(&stage).map(|()| found)));
    host.luks_close(&bound.mapping()).and(found)
}

pub fn move_in_and_mount(bound: &mut Bound) -> Result<()> {
    let (host, volume) = (bound.host, bound.volume);
    let stage = stage_of(bound);
    let is_staged = || Ok::<_, anyhow::Error>(host.mounts()?.iter().any(|mount| mount.path == stage));
    if !is_staged()? {
        // With its options, so that a wrong one is found before anything is moved.
        host.mount(&bound.device, volume.format, &stage, &bound.mount_options())?;
    }
    let had_gates = bound.record.was_mounted;
    let moved = move_in(bound, &stage);
    let unmounted = host.unmount(&stage).and_then(|()| host.remove(&stage));
    if moved.is_err() && bound.record.phase == Phase::Formatted && !had_gates {
        // The mount point is as it was, so its services can go on using it.
        boot::remove_gates(host, &volume.mount_path)?;
        bound.restart_services()?;
    }
    moved.and(unmounted)?;
    host.mount(&bound.device, volume.format, volume.mount_path.as_path(), &bound.mount_options())
}

fn move_in(bound: &mut Bound, stage: &Path) -> Result<()> {
    let (host, path) = (bound.host, bound.volume.mount_path.as_path());
    if bound.record.phase == Phase::Mounted && host.holds_data(path)? {
        if !host.holds_data(stage)? {
            bound.advance(Phase::Formatted)?;
        } else if is_taking_over_images(bound) {
            return set_aside(bound);
        } else {
            let help = format!("move what is in {} away; it is not on the volume", path.display());
            bail!("both {} and its volume on {} hold data\nhelp: {help}", path.display(), bound.device);
        }
    }
    stop_writers(bound)?;
    binding::refuse_to_hide(path, host.mounts()?.iter())?;
    if bound.record.phase == Phase::Mounted {
        return Ok(());
    }
    ensure_unused(bound)?;
    if bound.record.phase == Phase::Formatted {
        // ext4's empty one would fail kubeadm's check that etcd's directory is empty.
        if host.list(stage.join("lost+found"))?.is_empty() {
            host.remove(stage.join("lost+found"))?;
        }
        if host.holds_data(stage)? && host.exists(path) {
            host.set_aside_orphans(stage, path, &stage.join(ORPHANS))?;
        }
        let was_empty = host.list(stage)?.is_empty();
        if let Some(Err(error)) = host.exists(path).then(|| host.copy_tree(path, stage)) {
            // The services go on with the original, so this part of a copy would be out of date at the next try.
            if was_empty {
                host.remove_contents(stage)?;
            }
            return Err(error);
        }
        nix::unistd::syncfs(std::fs::File::open(stage)?)?;
        bound.advance(Phase::Copied)?;
    }
    if host.exists(path) { host.remove_copied(path, stage) } else { Ok(()) }
}

/// Whether a new machine has been given the containerd volume of the node that it replaces. Its own containerd has
/// written at the mount point by then, simply by starting.
fn is_taking_over_images(bound: &Bound) -> bool {
    bound.volume.mount_path.as_str() == paths::CONTAINERD_DIR
        && bound.record.uuid_on_disk == bound.record.volume.to_string()
        && !facts::traces(bound.host).configured
}

fn set_aside(bound: &mut Bound) -> Result<()> {
    let (host, path) = (bound.host, bound.volume.mount_path.as_path());
    stop_writers(bound)?;
    ensure_unused(bound)?;
    let aside = bound.journal.directory().join(format!("containerd-before-{}", bound.record.volume));
    let directory = host.make_directory(&aside, Mode::from_bits(0o700))?;
    host.copy_tree(path, &aside.join("data"))?;
    nix::unistd::syncfs(directory)?;
    host.remove_copied(path, &aside.join("data"))
}

fn ensure_unused(bound: &Bound) -> Result<()> {
    let path = &bound.volume.mount_path;
    match bound.host.process_using(path.as_path())? {
        Some(process) => bail!("{process} is using {path}\nhelp: stop it"),
        None => Ok(()),
    }
}

fn stop_writers(bound: &mut Bound) -> Result<()> {
    let writers = boot::writers(&bound.volume.mount_path);
    for service in &writers {
        if bound.host.is_running(service)? && !bound.record.stopped.iter().any(|stopped| stopped == service) {
            bound.record.stopped.push(service.to_string());
            bound.advance(bound.record.phase)?;
        }
    }
    if !writers.is_empty() {
        boot::add_gates(bound.host, &bound.volume.mount_path)?;
    }
    for service in &bound.record.stopped {
        bound.host.systemctl("stop", service)?;
        if service == "kubelet.service" && bound.record.phase != Phase::Mounted {
            bound.host.stop_pods()?;
        }
    }
    Ok(())
}
