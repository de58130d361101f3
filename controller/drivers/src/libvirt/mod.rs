//! libvirt with QEMU, through its own client. Nothing is read or written by a path, so a host may be anywhere.

mod definition;
mod domain;
mod inventory;
mod lifecycle;
mod storage;
mod virsh;
mod volumes;

use anyhow::Result;
use slipway_model::infrastructure::libvirt::Libvirt;

use crate::Driver;

pub fn connect(settings: &Libvirt) -> Result<Box<dyn Driver>> {
    Ok(Box::new(lifecycle::Hosts(settings.clone())))
}
