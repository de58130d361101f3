//! What an edit does to machines, for the plan; and the edits of them that are refused.

use std::{fmt, net::IpAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_machines::{Disk, Machine};
use slipway_messages::{
    command::Format,
    document::Fault,
    values::{MountPath, NodeName},
};

use super::{is_outdated, is_retained, makes_machines, pools, slots};
use crate::{
    manifest::Spec,
    plan::{Observed, Refused},
    store::{
        made::ZonePhase,
        records::{Cluster, Trust},
    },
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedMachine {
    pub name: NodeName,
    pub pool: String,
    pub action: MachineAction,
    pub zone: Option<String>,
    /// Unset if the cloud chooses it.
    pub address: Option<IpAddr>,
    pub disks: Vec<MachineDisk>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum MachineAction {
    Create,
    /// It is drained and deleted in its turn, and another is made.
    Replace,
    Delete,
    /// It leaves the cluster, and its VM runs on.
    Retain,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineDisk {
    pub mount_path: MountPath,
    pub format: Format,
    pub size_bytes: u64,
    pub persistent: bool,
}

impl PlannedMachine {
    fn of(order: &Machine, action: MachineAction) -> Self {
        let disk = |disk: &Disk, persistent| MachineDisk {
            mount_path: disk.mount_path.clone(),
            format: disk.format,
            size_bytes: disk.size.0,
            persistent,
        };
        let own = order.template.disks.iter().map(|own| disk(own, false));
        Self {
            name: order.slot.hostname.clone(),
            pool: order.pool.clone(),
            action,
            zone: order.zone.clone(),
            address: crate::manifest::address_of(&order.slot),
            disks: own.chain(order.slot.persistent_disks.iter().map(|own| disk(own, true))).collect(),
        }
    }
}

impl fmt::Display for PlannedMachine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verb = match self.action {
            MachineAction::Create => "create ",
            MachineAction::Replace => "REPLACE",
            MachineAction::Delete => "DELETE ",
            MachineAction::Retain => "retain ",
        };
        let place = [Some(self.pool.clone()), self.zone.clone(), self.address.map(|own| own.to_string())];
        writeln!(f, "  {verb} {} ({})", self.name, Vec::from_iter(place.into_iter().flatten()).join(", "))?;
        for disk in self.disks.iter().filter(|_| self.action != MachineAction::Retain) {
            let fate = match (self.action, disk.persistent) {
                (MachineAction::Create, true) => "persistent, and formatted if it is new",
                (MachineAction::Create, false) => "new, and formatted",
                (_, true) => "persistent, and kept",
                (_, false) => "DELETED with the VM",
            };
            let size = slipway_messages::values::Size(disk.size_bytes).rounded();
            writeln!(f, "            {} ({size}, {}): {fate}", disk.mount_path, disk.format.as_str())?;
        }
        Ok(())
    }
}

/// What the new record has done to machines that the old one had not. The same rules then order them for real.
pub fn preview(cluster: &Cluster, old: Option<&Cluster>, observed: &Observed) -> Result<Vec<PlannedMachine>, Refused> {
    let mut planned = Vec::new();
    // What a backup had under way was dropped, and is ordered anew by this plan.
    let standing = old.filter(|old| old.trust != Trust::Adopted);
    let surplus = |own: &Cluster| Vec::from_iter(own.spec.all_pools().flat_map(|(_, pool)| pools::surplus(own, pool)));
    let (unwanted, were_unwanted) = (surplus(cluster), standing.map(surplus).unwrap_or_default());
    for (name, vm) in cluster.made.machines.iter().filter(|(_, vm)| vm.is_wanted()) {
        let is_leaving = |own: &Cluster| own.members.get(name).is_some_and(|member| member.leaving.is_some());
        let is_new = |is_so: &dyn Fn(&Cluster) -> bool| is_so(cluster) && !standing.is_some_and(is_so);
        let action = match (is_new(&is_leaving), is_new(&|own| is_outdated(own, name)) && !is_leaving(cluster)) {
            _ if unwanted.contains(name) && !were_unwanted.contains(name) => MachineAction::Delete,
            (false, false) => continue,
            _ if is_retained(cluster, name, observed) => MachineAction::Retain,
            (true, _) => MachineAction::Delete,
            (false, true) => MachineAction::Replace,
        };
        planned.push(PlannedMachine::of(&vm.order, action));
    }

    let mut later = cluster.clone();
    let coming = later.made.zones.values_mut().filter(|own| own.is_changing() && own.phase != ZonePhase::Closing);
    coming.for_each(|own| own.phase = ZonePhase::Open);
    for (_, pool) in cluster.spec.all_pools().filter(|(_, pool)| makes_machines(&cluster.spec, pool)) {
        // What the pool lacked before is not this edit's doing.
        let had = old.and_then(|old| old.spec.pool(pool.name()).filter(|own| makes_machines(&old.spec, own)));
        let present = later.staying(pool.name()).count() + pools::coming(&later, pool.name()).len();
        for _ in present.max(had.map_or(0, |own| own.replicas().into()))..pool.replicas().into() {
            let name = slots::order(&mut later, pool, observed).map_err(Refused::State)?;
            planned.push(PlannedMachine::of(&later.made.machines[&name].order, MachineAction::Create));
        }
    }
    let is_replaced = |own: &&PlannedMachine| {
        own.action != MachineAction::Create
            && cluster
                .members
                .get(&own.name)
                .is_some_and(|member| member.is_control_plane() && member.leaving.is_none())
    };
    let control_plane = &cluster.spec.control_plane;
    let has_no_help =
        cluster.spec.endpoint.is_none() || control_plane.machines.as_ref().is_none_or(|own| own.max_surge == 0);
    let staying_on = planned.iter().filter(is_replaced).filter(|own| own.action == MachineAction::Retain).count();
    let slots = control_plane.machines.as_ref().map_or(&[][..], |own| &own.slots);
    let is_taken = |name| cluster.members.contains_key(name) || cluster.made.machines.contains_key(name);
    let free = slots.iter().filter(|slot| !is_taken(&slot.hostname)).count();
    if !slots.is_empty() && free < staying_on {
        let cause = format!(
            "{staying_on} control plane(s) are to be retained, and {free} slot(s) are free for their successors"
        );
        return Err(Refused::Edit(vec![Fault::new("spec.controlPlane.machines.slots", cause)]));
    }
    match planned.iter().find(is_replaced).filter(|_| control_plane.replicas() == 1 && has_no_help) {
        Some(only) => Err(Refused::Edit(vec![Fault::new(
            "spec.controlPlane.machines",
            format!("this replaces {}, the only control plane, which takes an endpoint and maxSurge: 1", only.name),
        )])),
        None => Ok(planned),
    }
}

pub fn refused_changes(old: &Cluster, new: &Spec) -> Vec<Fault> {
    let (made, mut faults) = (&old.made, Vec::new());
    let place = |spec: &Spec| spec.infrastructure.as_ref().map(|own| (own.name(), own.provider().place()));
    let has_things = !(made.machines.is_empty() && made.disks.is_empty() && made.zones.is_empty());
    if let Some((_, known)) = place(&old.spec).filter(|_| has_things && place(&old.spec) != place(new)) {
        faults.push(Fault::new("spec.infrastructure", format!("the cluster has machines, disks or zones in {known}")));
    }
    for pool in old.spec.all_pools().map(|(_, pool)| pool.name()) {
        let is_used = made.machines.values().any(|vm| vm.order.pool == pool && vm.is_wanted());
        if is_used && new.pool(pool).is_none_or(|own| own.machines.is_none()) {
            let field =
                new.all_pools().find(|(_, own)| own.name() == pool).map_or("spec.pools".into(), |(field, _)| field);
            faults.push(Fault::new(field, format!("{pool} has machines; apply `replicas: 0` for it first")));
        }
    }
    for (field, pool) in new.all_pools() {
        let Some(machines) = &pool.machines else { continue };
        // A machine that Slipway did not make is not replaced, so its disks stay.
        for (name, member) in old.staying(pool.name()).filter(|(name, _)| !made.machines.contains_key(*name)) {
            let (before, slot) = (old.settings_of(name, member), machines.slot(name));
            let mut disks = machines.template.disks.iter().chain(slot.iter().flat_map(|slot| &slot.persistent_disks));
            let is_reformatted = |disk: &&Disk| {
                before.volumes.iter().any(|own| own.mount_path == disk.mount_path && own.format != disk.format)
            };
            if let Some(disk) = disks.find(is_reformatted) {
                let cause = format!("{name} has a volume at {}, and a volume is never reformatted", disk.mount_path);
                faults.push(Fault::new(format!("{field}.machines"), cause));
            }
        }
        for (index, slot) in machines.slots.iter().enumerate() {
            let Some(holder) = made.disks.get(&slot.hostname).map(|own| &own.holder) else { continue };
            let field = format!("{field}.machines.slots[{index}]");
            let is_in_reach = match (&holder.zone, pool.zones.is_empty()) {
                (zone, true) => *zone == machines.template.zone,
                (zone, false) => pool.zones.iter().any(|own| Some(own.as_str()) == zone.as_deref()),
            };
            if !is_in_reach && !slot.persistent_disks.is_empty() {
                let zone = holder.zone.as_ref().map_or("no named zone".into(), |zone| format!("zone {zone}"));
                faults.push(Fault::new(&field, format!("its persistent disks are in {zone}, and it stays there")));
            }
            for (index, disk) in slot.persistent_disks.iter().enumerate() {
                let fixed = |own: &Disk| (own.size, own.format, own.storage.clone(), own.storage_cluster.clone());
                let known = holder.slot.persistent_disks.iter().find(|own| own.mount_path == disk.mount_path);
                if known.is_some_and(|known| fixed(known) != fixed(disk)) {
                    let cause = "the size, format and storage of a persistent disk are fixed once it is made";
                    faults.push(Fault::new(format!("{field}.persistentDisks[{index}]"), cause));
                }
            }
        }
    }
    faults
}
