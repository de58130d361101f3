//! Turns swap off, for good.

use std::time::Duration;

use anyhow::Result;
use slipway_messages::{paths, values::AbsolutePath};

use super::{Pass, files};
use crate::host::{Fstab, Program};

pub fn converge(pass: &mut Pass) -> Result<()> {
    let host = pass.host;
    // fstab is not the only source: systemd also finds swap partitions by type, and zram has its own generator.
    // All of them are started through this target.
    files::mask(pass, AbsolutePath::known(format!("{}/swap.target", paths::UNIT_DIR)))?;

    let mut fstab = Fstab::read(host)?;
    if fstab.entries().any(|line| line.format == "swap") {
        fstab.disable(|line| line.format == "swap");
        pass.fix("disable swap in /etc/fstab", || fstab.write(host))?;
    }
    if host.is_live() && host.text("/proc/swaps").is_some_and(|table| table.lines().count() > 1) {
        pass.fix("turn swap off", || {
            Program::new("swapoff", ["--all"]).timeout(Duration::from_secs(1800)).run().map(drop)
        })?;
    }
    Ok(())
}
