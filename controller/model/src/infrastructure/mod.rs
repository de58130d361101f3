//! A manifest's choice of driver, and what can be checked of it without the cloud.

pub mod alibaba;
pub mod dcs;
pub mod exec;
pub mod hcs;
mod inventory;
pub mod libvirt;
mod machine;
pub mod proxmox;
mod zone;

pub use inventory::{Inventory, Offer};
pub use machine::{Balancer, Disk, Found, Machine, Nic, Owner, Power, Slot, Spread, SystemDisk, Template};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{document::Fault, values::Source};
pub use zone::{Resource, Stock, Subnet, Vpc, Zone, ZoneNetwork};

/// What makes the cluster's machines. Give exactly one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "lowercase")]
pub enum Infrastructure {
    Exec(Box<exec::Exec>),
    Hcs(Box<hcs::Hcs>),
    Dcs(Box<dcs::Dcs>),
    Libvirt(Box<libvirt::Libvirt>),
    Alibaba(Box<alibaba::Alibaba>),
    Proxmox(Box<proxmox::Proxmox>),
}

/// One driver's settings. The field of a fault is relative to what was checked.
pub trait Provider {
    fn faults(&self) -> Vec<Fault>;

    /// What the template lacks, and each field of it that this driver cannot honour.
    fn template_faults(&self, template: &Template) -> Vec<Fault>;

    fn slot_faults(&self, slot: &Slot) -> Vec<Fault>;

    /// Its secrets and CAs, with their fields.
    fn sources(&mut self) -> Vec<(String, &mut Source)>;

    /// Tells one cloud, account or network from another. It holds no secret, and stays the same when one is changed.
    fn place(&self) -> String;

    /// The same for the machines of one zone, or of none, where the settings give each zone a place of its own.
    fn place_of(&self, _zone: Option<&str>) -> Option<String> {
        None
    }

    /// Whether a NIC with no address is given one.
    fn assigns_addresses(&self) -> bool;

    /// Those that the settings give to a load balancer, and that no slot may have.
    fn addresses(&self) -> Vec<std::net::IpAddr> {
        Vec::new()
    }

    /// Whether it routes [`self::Machine::pod_ranges`].
    fn routes_pods(&self) -> bool {
        false
    }
}

impl Infrastructure {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exec(_) => "exec",
            Self::Hcs(_) => "hcs",
            Self::Dcs(_) => "dcs",
            Self::Libvirt(_) => "libvirt",
            Self::Alibaba(_) => "alibaba",
            Self::Proxmox(_) => "proxmox",
        }
    }

    pub fn provider(&self) -> &dyn Provider {
        match self {
            Self::Exec(settings) => &**settings,
            Self::Hcs(settings) => &**settings,
            Self::Dcs(settings) => &**settings,
            Self::Libvirt(settings) => &**settings,
            Self::Alibaba(settings) => &**settings,
            Self::Proxmox(settings) => &**settings,
        }
    }

    pub fn sources(&mut self) -> Vec<(String, &mut Source)> {
        match self {
            Self::Exec(settings) => settings.sources(),
            Self::Hcs(settings) => settings.sources(),
            Self::Dcs(settings) => settings.sources(),
            Self::Libvirt(settings) => settings.sources(),
            Self::Alibaba(settings) => settings.sources(),
            Self::Proxmox(settings) => settings.sources(),
        }
    }
}

/// A fault for each rule that is broken.
fn broken<const N: usize>(rules: [(bool, &str, &str); N]) -> Vec<Fault> {
    rules.into_iter().filter(|rule| rule.0).map(|(_, field, cause)| Fault::new(field, cause)).collect()
}

/// The faults of each item of a list.
fn each<T>(field: &str, items: &[T], faults: fn(&T) -> Vec<Fault>) -> Vec<Fault> {
    let placed = |(index, item)| faults(item).into_iter().map(move |fault| fault.under(&format!("{field}[{index}]")));
    items.iter().enumerate().flat_map(placed).collect()
}
