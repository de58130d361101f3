//! The part of a manifest that has machines made. Its comments are also the descriptions in the JSON Schema.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::DiskSelector,
    values::{NodeName, Url},
};

use super::{ImageName, Spec, spec::Volume};
use crate::infrastructure::{Disk, Slot, Template};

/// On a Node, or among a pool's annotations, it keeps the VM from being stopped and deleted.
pub const RETAIN_ANNOTATION: &str = "cpaas.io/retain-vm";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// Also the key of a canary's taint.
pub const CANARY_LABEL: &str = "slipway.dev/canary";

/// The machines of a pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Machines {
    /// When it changes, the machines are replaced.
    #[serde(default)]
    pub template: Template,
    /// Reserved names and addresses. One that an enrolled node has binds to that node. A pool with zones needs none.
    #[serde(default)]
    pub slots: Vec<Slot>,
    /// How many more than replicas there may be while they are replaced. With 0, one is deleted before the next is made.
    #[serde(default)]
    pub max_surge: u16,
}

impl Machines {
    pub fn slot(&self, name: &NodeName) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.hostname == *name)
    }
}

impl Spec {
    pub fn has_slot(&self, name: &NodeName) -> bool {
        self.all_pools().flat_map(|(_, pool)| &pool.machines).any(|machines| machines.slot(name).is_some())
    }
}

/// The one that Kubernetes uses.
pub fn address_of(slot: &Slot) -> Option<IpAddr> {
    slot.nics.first()?.address
}

/// How a new zone is proven.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Canary {
    /// Answers a GET with the address that it came from, as plain text.
    #[serde(rename = "echoURL")]
    pub echo_url: Url,
    /// The addresses that it may answer. By default, those that the driver names.
    #[serde(default)]
    pub egress: Vec<IpAddr>,
    /// A busybox.
    pub image: Option<ImageName>,
}

impl Volume {
    /// On the disk that the driver has named, or else on one of that size.
    pub fn on(disk: &Disk, named: Option<&DiskSelector>) -> Self {
        Self {
            mount_path: disk.mount_path.clone(),
            format: disk.format,
            disk: named.cloned().unwrap_or(DiskSelector::Size(disk.size)),
            mkfs_options: disk.mkfs_options.clone(),
            mount_options: disk.mount_options.clone(),
            luks: None,
        }
    }
}
