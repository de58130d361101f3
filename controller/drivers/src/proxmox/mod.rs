//! Proxmox VE. Its "nodes" are called hosts here, since a node is Kubernetes's.

mod api;
mod cloning;
mod config;
mod disks;
mod driver;
mod hardware;
mod inventory;
mod overview;
mod placement;
mod seed;
mod storage;
mod vm;

use anyhow::Result;
use slipway_model::infrastructure::proxmox::Proxmox;

use crate::Driver;

pub fn connect(settings: &Proxmox) -> Result<Box<dyn Driver>> {
    Ok(Box::new(driver::Datacenter { api: api::Api::new(settings)?, pool: settings.pool.clone() }))
}
