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
    pass.mend(format!("{what}, if the device allows"), || bail!("nothing is formatted or mounted under --root"))
}

/// Keeps two entries, or an entry and a volume, from both counting on one blank device.
fn take(pass: &mut Pass, device: &devices::Block) -> Result<()> {
    if pass.taken.contains(&device.path()) {
        bail!("{device} is already given to an earlier entry");
    }
    pass.taken.push(device.path());
    Ok(())
}
