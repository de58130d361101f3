//! Makes and removes machines and zones. A driver makes no choices and keeps no state: the planner says what is next,
//! and whatever a driver made is found again by its name.

pub mod alibaba;
pub mod dcs;
mod driver;
mod exec;
pub mod hcs;
pub mod http;
mod iso;
mod libvirt;
mod nocloud;
mod process;
pub mod proxmox;

use std::path::Path;

use anyhow::Result;
pub use driver::{Denied, Driver, Unsupported};
use slipway_model::infrastructure::Infrastructure;

/// Sends nothing yet. `programs` is the directory of the `exec` drivers.
pub fn connect(infrastructure: &Infrastructure, programs: &Path) -> Result<Box<dyn Driver>> {
    match infrastructure {
        Infrastructure::Exec(settings) => exec::connect(settings, programs),
        Infrastructure::Hcs(settings) => hcs::connect(settings),
        Infrastructure::Dcs(settings) => dcs::connect(settings),
        Infrastructure::Libvirt(settings) => libvirt::connect(settings),
        Infrastructure::Alibaba(settings) => alibaba::connect(settings),
        Infrastructure::Proxmox(settings) => proxmox::connect(settings),
    }
}
