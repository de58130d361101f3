//! Partitions, filesystems and mounts, on devices that are named outright. Only a blank device is ever written to.
//!
//! A kernel name can pass to another disk at a reboot. So a name is used once, and from then on what it led to is
//! found by its UUID.

mod binding;
mod devices;
mod format;
mod mount;
mod table;

use anyhow::{Result, bail};
pub use format::filesystem;
pub use mount::{mount, refuse_to_hide};
pub use table::partitions;

use super::Pass;

/// Under a root directory the machine's own devices are not looked at, so a dry run can only say what is asked for.
fn under_root(pass: &mut Pass, what: String) -> Result<()> {
    pass.fix(format!("{what}, if the device allows"), || bail!("nothing is formatted or mounted under --root"))
}

/// Keeps two entries, or an entry and a volume, from both counting on one blank device.
fn take(pass: &mut Pass, device: &devices::Block) -> Result<()> {
    if pass.taken.contains(&device.path()) {
        bail!("{device} is already given to an earlier entry");
    }
    pass.taken.push(device.path());
    Ok(())
}

/// A name such as /dev/vdb may have passed to another disk since the plan was made.
fn require_planned(
    host: &crate::host::Host,
    device: &str,
    planned: Option<&slipway_messages::command::DiskIdentity>,
) -> Result<()> {
    let Some(planned) = planned else { return Ok(()) };
    let is_on = |disk: &str| {
        device == disk
            || host.partitions(disk.trim_start_matches("/dev/")).iter().any(|name| device == format!("/dev/{name}"))
    };
    let is_planned = host.disks()?.iter().any(|disk| planned.is(disk, &host.boot_id()) && is_on(&disk.device));
    anyhow::ensure!(
        is_planned,
        "{device} is not the disk that the plan showed\nhelp: run `slipway apply` to choose again"
    );
    Ok(())
}
