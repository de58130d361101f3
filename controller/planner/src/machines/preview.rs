//! What an edit does to machines, for the plan; and the edits of them that are refused.

use slipway_messages::{Problem, document::Fault};
use slipway_model::{
    infrastructure::{Disk, Machine},
    manifest::Spec,
    plan::{DiskChange, MachineAction, MachineDisk, PlannedMachine},
    records::{Cluster, PersistentDisks, Trust, VmPhase, ZonePhase},
};

use super::{is_outdated, is_retained, makes_machines, pools, slots};
use crate::{Observed, Refused};

/// What the new record has done to machines that the old one had not. The same rules then order them for real.
pub fn preview(cluster: &Cluster, old: Option<&Cluster>, observed: &Observed) -> Result<Vec<PlannedMachine>, Refused> {
    let mut planned = Vec::new();
    // What a backup had under way was dropped, and is ordered anew by this plan.
    let standing = old.filter(|old| old.trust != Trust::Adopted);
    let surplus = |own: &Cluster| Vec::from_iter(own.spec.all_pools().flat_map(|(_, pool)| pools::surplus(own, pool)));
    let (unwanted, were_unwanted) = (surplus(cluster), standing.map(surplus).unwrap_or_default());
    for (name, vm) in cluster.provisioned.machines.iter().filter(|(_, vm)| vm.is_wanted()) {
        let is_leaving = |own: &Cluster| own.members.get(name).is_some_and(|member| member.leaving.is_some());
        let is_new = |is_so: &dyn Fn(&Cluster) -> bool| is_so(cluster) && !standing.is_some_and(is_so);
        let action = match (is_new(&is_leaving), is_new(&|version| is_outdated(version, name)) && !is_leaving(cluster))
        {
            _ if unwanted.contains(name) && !were_unwanted.contains(name) => MachineAction::Delete,
            (false, false) => continue,
            _ if is_retained(cluster, name, observed) => MachineAction::Retain,
            (true, _) => MachineAction::Delete,
            (false, true) => MachineAction::Replace,
        };
        let mut machine = planned_machine(&vm.order, action);
        if action == MachineAction::Replace {
            note_disk_changes(&mut machine, cluster);
        }
        planned.push(machine);
    }

    let mut later = cluster.clone();
    // Nothing is deleted before this plan is applied, so it cannot wait for those slots.
    if old.is_some() && standing.is_none() {
        later.provisioned.machines.retain(|_, vm| vm.phase != VmPhase::Ending);
    }
    let coming =
        later.provisioned.zones.values_mut().filter(|zone| zone.is_changing() && zone.phase != ZonePhase::Closing);
    coming.for_each(|zone| zone.phase = ZonePhase::Open);
    for (_, pool) in cluster.spec.all_pools().filter(|(_, pool)| makes_machines(&cluster.spec, pool)) {
        // What the pool lacked before is not this edit's doing.
        let had = old.and_then(|old| old.spec.pool(pool.name()).filter(|other| makes_machines(&old.spec, other)));
        let present = later.staying(pool.name()).count() + pools::coming(&later, pool.name()).len();
        for _ in present.max(had.map_or(0, |other| other.replicas().into()))..pool.replicas().into() {
            let name = slots::order(&mut later, pool, observed).map_err(Problem::from)?;
            planned.push(planned_machine(&later.provisioned.machines[&name].order, MachineAction::Create));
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
        cluster.spec.endpoint.is_none() || control_plane.machines.as_ref().is_none_or(|vm| vm.max_surge == 0);
    let staying_on = planned.iter().filter(is_replaced).filter(|vm| vm.action == MachineAction::Retain).count();
    let slots = control_plane.machines.as_ref().map_or(&[][..], |machines| &machines.slots);
    let is_taken = |name| cluster.members.contains_key(name) || cluster.provisioned.machines.contains_key(name);
    let free = slots.iter().filter(|slot| !is_taken(&slot.hostname)).count();
    if !slots.is_empty() && free < staying_on {
        let cause = format!(
            "{staying_on} control plane(s) are to be retained, and {free} slot(s) are free for their successors"
        );
        return Err(Refused::Edit(vec![Fault::new("spec.controlPlane.machines.slots", cause)]));
    }
    match planned.iter().find(is_replaced) {
        Some(only) if control_plane.replicas() == 1 && has_no_help => Err(Refused::Edit(vec![Fault::new(
            "spec.controlPlane.machines",
            format!("this replaces {}, the only control plane, which takes an endpoint and maxSurge: 1", only.name),
        )])),
        _ => Ok(planned),
    }
}

/// Looked for in another place, a VM that runs would seem gone. One that the driver was never asked for does not count, so
/// that a slip in a new host's address can be put right.
fn moved_zone(old: &Cluster, new: &Spec) -> Option<Fault> {
    let (before, after) = (old.spec.infrastructure.as_ref()?.provider(), new.infrastructure.as_ref()?.provider());
    let machines = old.provisioned.machines.values().filter(|vm| !vm.is_untouched).map(|vm| &vm.order);
    let disks = old.provisioned.disks.values().filter(|disks| disks.made().next().is_some()).map(|disks| &disks.holder);
    machines.chain(disks).find_map(|order| {
        let (zone, name) = (order.zone.as_deref(), &order.slot.hostname);
        let known = before.place_of(zone).filter(|known| after.place_of(zone).as_ref() != Some(known))?;
        let which = zone.map_or("the first host".into(), |zone| format!("the host {zone}"));
        let cause = format!("{name} has its VM or disks on {known}, which must stay {which}");
        Some(Fault::new("spec.infrastructure", cause))
    })
}

pub fn refused_changes(old: &Cluster, new: &Spec) -> Vec<Fault> {
    let (made, mut faults) = (&old.provisioned, Vec::new());
    let place = |spec: &Spec| {
        spec.infrastructure.as_ref().map(|infrastructure| (infrastructure.name(), infrastructure.provider().place()))
    };
    let has_things =
        !(made.machines.values().all(|vm| vm.is_untouched) && made.disks.is_empty() && made.zones.is_empty());
    if let Some((_, known)) = place(&old.spec)
        && has_things
        && place(&old.spec) != place(new)
    {
        faults.push(Fault::new("spec.infrastructure", format!("the cluster has machines, disks or zones in {known}")));
    }
    if faults.is_empty() {
        faults.extend(moved_zone(old, new));
    }
    for pool in old.spec.all_pools().map(|(_, pool)| pool.name()) {
        let is_used = made.machines.values().any(|vm| vm.order.pool == pool && vm.is_wanted());
        if is_used && new.pool(pool).is_none_or(|other| other.machines.is_none()) {
            let field =
                new.all_pools().find(|(_, other)| other.name() == pool).map_or("spec.pools".into(), |(field, _)| field);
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
                before.volumes.iter().any(|volume| volume.mount_path == disk.mount_path && volume.format != disk.format)
            };
            if let Some(disk) = disks.find(is_reformatted) {
                let cause = format!("{name} has a volume at {}, and a volume is never reformatted", disk.mount_path);
                faults.push(Fault::new(format!("{field}.machines"), cause));
            }
        }
        for (index, slot) in machines.slots.iter().enumerate() {
            let Some(disks @ PersistentDisks { holder, .. }) = made.disks.get(&slot.hostname) else { continue };
            let field = format!("{field}.machines.slots[{index}]");
            let is_in_reach = match (&holder.zone, pool.zones.is_empty()) {
                (zone, true) => *zone == machines.template.zone,
                (zone, false) => pool.zones.iter().any(|other| Some(other.as_str()) == zone.as_deref()),
            };
            if !is_in_reach && !slot.persistent_disks.is_empty() {
                let zone = holder.zone.as_ref().map_or("no named zone".into(), |zone| format!("zone {zone}"));
                faults.push(Fault::new(&field, format!("its persistent disks are in {zone}, and it stays there")));
            }
            for (index, disk) in slot.persistent_disks.iter().enumerate() {
                let fixed = |own: &Disk| (own.size, own.format, own.storage.clone(), own.storage_cluster.clone());
                let known = disks.made().find(|other| other.mount_path == disk.mount_path);
                if known.is_some_and(|known| fixed(known) != fixed(disk)) {
                    let cause = "the size, format and storage of a persistent disk are fixed once it is made";
                    faults.push(Fault::new(format!("{field}.persistentDisks[{index}]"), cause));
                }
            }
        }
    }
    faults
}

/// A slip in a mount path or a host name gives the successor a blank disk in the place of the one with the data.
fn note_disk_changes(machine: &mut PlannedMachine, cluster: &Cluster) {
    let slot = cluster.spec.pool(&machine.pool).and_then(|pool| pool.machines.as_ref()?.slot(&machine.name));
    let wanted = slot.map_or(&[][..], |slot| &slot.persistent_disks);
    for disk in machine.disks.iter_mut().filter(|disk| disk.persistent) {
        disk.change = wanted.iter().all(|other| other.mount_path != disk.mount_path).then_some(DiskChange::Detached);
    }
    let is_new = |disk: &&Disk| !machine.disks.iter().any(|old| old.persistent && old.mount_path == disk.mount_path);
    let added = wanted
        .iter()
        .filter(is_new)
        .map(|disk| MachineDisk { change: Some(DiskChange::Attached), ..planned_disk(disk, true) });
    let added = Vec::from_iter(added);
    machine.disks.extend(added);
}

fn planned_disk(disk: &Disk, persistent: bool) -> MachineDisk {
    MachineDisk {
        mount_path: disk.mount_path.clone(),
        format: disk.format,
        size_bytes: disk.size.0,
        persistent,
        change: None,
    }
}

fn planned_machine(order: &Machine, action: MachineAction) -> PlannedMachine {
    let own = order.template.disks.iter().map(|other| planned_disk(other, false));
    PlannedMachine {
        name: order.slot.hostname.clone(),
        pool: order.pool.clone(),
        action,
        zone: order.zone.clone(),
        address: slipway_model::manifest::address_of(&order.slot),
        disks: own.chain(order.slot.persistent_disks.iter().map(|other| planned_disk(other, true))).collect(),
    }
}
