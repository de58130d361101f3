//! What a cluster's record holds of the machines, disks and zones that its driver makes.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{HostName, MountPath, NodeName};

use super::Cluster;
use crate::{
    infrastructure::{Disk, Found, Machine, Resource, Slot, Zone, ZoneNetwork},
    manifest::{CANARY_LABEL, Effect, Pool, Taint, Volume, ZONE_LABEL},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provisioned {
    /// How many machines have been ordered. Their ids come from it.
    pub serial: u64,
    /// By host name. A VM is in here from before it is asked for until it is seen to be gone.
    pub machines: BTreeMap<NodeName, Vm>,
    /// By the host name of their slot.
    pub disks: BTreeMap<NodeName, PersistentDisks>,
    pub zones: BTreeMap<HostName, ZoneRecord>,
    /// The backends that the load balancer was last given.
    pub balanced: Option<Vec<IpAddr>>,
    /// The tombstone of the persistent disks, which only the cluster's deletion can set.
    pub deletes_disks: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vm {
    pub order: Machine,
    /// As the manifest had it, before a zone filled anything in.
    pub slot: Option<Slot>,
    pub is_canary: bool,
    /// Whether it is to be retained, as that was last seen. It holds while its Node cannot be seen, and once it leaves.
    pub is_to_stay: bool,
    pub phase: VmPhase,
    /// When it was ordered, and later when it was made.
    pub since: Timestamp,
    /// What the driver said once it had made it.
    pub found: Option<Found>,
    /// The driver has not been asked to make it, since its platform has yet to answer. A slip in the settings can still be put right.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_untouched: bool,
    /// An operator has stopped it, and nothing but an operator starts it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stopped: bool,
    /// When an operator last had it started, stopped or rebooted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switched_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VmPhase {
    Ordered,
    /// It is a member, or is to be one when it has enrolled. It is never made a second time.
    Made,
    /// Its tombstone. Nothing else has a VM deleted.
    Ending,
    /// It has left the cluster, and holds its slot until an operator has it deleted.
    Retained,
}

impl Vm {
    pub fn is_wanted(&self) -> bool {
        matches!(self.phase, VmPhase::Ordered | VmPhase::Made)
    }

    /// Whether it may be on its way down, however well it looks.
    pub fn was_just_switched(&self, now: Timestamp) -> bool {
        self.switched_at.is_some_and(|at| now.duration_since(at) < SignedDuration::from_mins(2))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PersistentDisks {
    /// The slot's last machine, with every persistent disk that the slot has had.
    pub holder: Machine,
    /// Those that have held a volume. A blank disk in the place of one is not formatted.
    pub used: BTreeSet<MountPath>,
    /// Those that no VM has been made with. They hold nothing, and may not exist.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unmade: BTreeSet<MountPath>,
}

impl PersistentDisks {
    /// What the slot has once the driver is asked to make this machine.
    pub fn with(old: Option<Self>, order: &Machine) -> Self {
        let (mut holder, wanted) = (order.clone(), &order.slot.persistent_disks);
        let (earlier, used, mut unmade) =
            old.map(|old| (old.holder.slot.persistent_disks, old.used, old.unmade)).unwrap_or_default();
        let paths = wanted.iter().map(|disk| disk.mount_path.clone());
        unmade.extend(paths.filter(|path| earlier.iter().all(|disk| disk.mount_path != *path)));
        // One that was tried on other storage may be there, and is to be deleted with the rest.
        let is_wanted =
            |old: &Disk| wanted.iter().any(|disk| (&disk.mount_path, &disk.storage) == (&old.mount_path, &old.storage));
        holder.slot.persistent_disks.extend(earlier.into_iter().filter(|disk| !is_wanted(disk)));
        Self { holder, used, unmade }
    }

    pub fn made(&self) -> impl Iterator<Item = &Disk> {
        self.holder.slot.persistent_disks.iter().filter(|disk| !self.unmade.contains(&disk.mount_path))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ZoneRecord {
    pub zone: Zone,
    pub phase: ZonePhase,
    /// Tells this order's results from those of an earlier one.
    pub order: u64,
    /// A new cluster has nothing to try its first zones from.
    pub needs_canary: bool,
    pub network: ZoneNetwork,
    /// What the canary has shown.
    pub proofs: Vec<String>,
    pub failure: Option<String>,
    /// What was still in use when the zone was removed.
    pub kept: Vec<Resource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ZonePhase {
    /// Its network is being made.
    Opening,
    /// A canary is being started and tried.
    Proving,
    /// The canary is being removed.
    Clearing,
    /// Pools may use it.
    Open,
    Failed,
    /// Its tombstone: its nodes go, and then its network.
    Closing,
    /// It is listed for as long as something of it is kept.
    Closed,
}

impl ZonePhase {
    pub fn is_changing(self) -> bool {
        !matches!(self, Self::Open | Self::Failed | Self::Closed)
    }
}

impl ZoneRecord {
    pub fn new(zone: Zone, order: u64, needs_canary: bool) -> Self {
        let (network, proofs, kept) = Default::default();
        Self { zone, phase: ZonePhase::Opening, order, needs_canary, network, proofs, failure: None, kept }
    }

    pub fn is_changing(&self) -> bool {
        self.phase.is_changing()
    }
}

impl Provisioned {
    /// By an operator. Its agent and its Node may look well for a minute more.
    pub fn is_stopped(&self, name: &NodeName) -> bool {
        self.machines.get(name).is_some_and(|vm| vm.is_stopped)
    }

    /// The zone whose node range has this address.
    pub fn zone_at(&self, address: IpAddr) -> Option<&Zone> {
        let known = self.zones.values().filter(|zone| zone.phase != ZonePhase::Closed);
        known.map(|record| &record.zone).find(|zone| zone.node_cidr.contains(&address))
    }

    pub fn is_canary(&self, name: &NodeName) -> bool {
        self.machines.get(name).is_some_and(|vm| vm.is_canary)
    }
}

impl Cluster {
    /// The pool as it holds for one node: with its machine's disks and identity, its zone, and its own settings.
    pub fn pool_for<'a>(&self, name: &NodeName, pool: &'a Pool, address: Option<IpAddr>) -> Cow<'a, Pool> {
        let (vm, zone) =
            (self.provisioned.machines.get(name), address.and_then(|address| self.provisioned.zone_at(address)));
        if pool.machines.is_none() && zone.is_none() {
            return self.spec.pool_for(name, pool);
        }
        let (mut own, found) = (pool.clone(), vm.and_then(|vm| vm.found.as_ref()));
        let described = match vm {
            Some(vm) => Some((&vm.order.template, Some(&vm.order.slot))),
            None => pool.machines.as_ref().map(|machines| (&machines.template, machines.slot(name))),
        };
        if let Some((template, slot)) = described {
            let disks = template.disks.iter().chain(slot.into_iter().flat_map(|slot| &slot.persistent_disks));
            for disk in disks {
                own.volumes.retain(|volume| volume.mount_path != disk.mount_path);
                own.volumes.push(Volume::on(disk, found.and_then(|found| found.disks.get(&disk.mount_path))));
            }
        }
        let key = |text: &str| text.parse().expect("a valid key");
        let zone = found.and_then(|found| found.zone.as_deref()).or(zone.map(|zone| zone.name.as_str()));
        own.labels.extend(zone.and_then(|zone| Some((key(ZONE_LABEL), zone.parse().ok()?))));
        if let Some(found) = found {
            own.kubelet_extra_args = own.kubelet_extra_args.or("provider-id", &found.provider_id);
        }
        if vm.is_some_and(|vm| vm.is_canary) {
            own.labels.extend("true".parse().map(|value| (key(CANARY_LABEL), value)));
            own.taints = Some(vec![Taint { key: key(CANARY_LABEL), value: None, effect: Effect::NoSchedule }]);
        }
        Cow::Owned(self.spec.pool_for(name, &own).into_owned())
    }

    /// The address that the manifest or the driver has for a node.
    pub fn address_for(&self, name: &NodeName, pool: &Pool) -> Option<IpAddr> {
        let of_machine = match self.provisioned.machines.get(name) {
            Some(vm) => {
                vm.found.as_ref().and_then(|found| found.address).or(crate::manifest::address_of(&vm.order.slot))
            }
            None => pool.machines.as_ref().and_then(|machines| crate::manifest::address_of(machines.slot(name)?)),
        };
        self.spec.node(name).and_then(|(_, settings)| settings.address).or(of_machine)
    }
}
