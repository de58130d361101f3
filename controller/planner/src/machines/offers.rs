//! Whether the platform has what a plan's new machines are to be made of.

use std::collections::BTreeSet;

use slipway_messages::document::Fault;
use slipway_model::{
    infrastructure::{Disk, Infrastructure, Inventory, Offer, Slot, Template},
    manifest::{Pool, Spec},
    plan::{MachineAction, PlannedMachine},
    records::Cluster,
};

use super::{is_outdated, makes_machines};

/// Whether this edit may have a machine made, so that it is worth asking the platform.
pub fn needs_inventory(old: Option<&Spec>, new: &Spec) -> bool {
    let is_as_before = |pool: &Pool| {
        let before = old.and_then(|old| old.pool(pool.name()).filter(|before| makes_machines(old, before)));
        before.is_some_and(|before| {
            (&before.machines, &before.zones) == (&pool.machines, &pool.zones) && before.replicas() >= pool.replicas()
        })
    };
    new.all_pools().any(|(_, pool)| makes_machines(new, pool) && pool.replicas() > 0 && !is_as_before(pool))
}

/// Only of what would be made. What runs already does not need its image any more.
pub fn unknown_names(
    cluster: &Cluster,
    old: Option<&Cluster>,
    planned: &[PlannedMachine],
    inventory: &Inventory,
) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (field, pool) in cluster.spec.all_pools() {
        let Some(machines) = &pool.machines else { continue };
        let own = || planned.iter().filter(|vm| vm.pool == pool.name());
        let replaces = own().any(|vm| {
            let stays = cluster.members.get(&vm.name).is_some_and(|member| member.leaving.is_none());
            vm.action == MachineAction::Replace || (vm.action == MachineAction::Retain && stays)
        });
        if !replaces && own().all(|vm| vm.action != MachineAction::Create) {
            continue;
        }
        let before = old.and_then(|old| old.spec.pool(pool.name())?.machines.as_ref());
        let zone_of = |vm: &PlannedMachine| zone_of(&cluster.spec, &machines.template, vm);
        let zones = own().filter(|vm| vm.action != MachineAction::Delete).filter_map(zone_of).collect();
        let platform = Platform { inventory, zones };
        let of_template = of_template(&machines.template, before.map(|before| &before.template), &platform);
        faults.extend(of_template.into_iter().map(|fault| fault.under(&format!("{field}.machines.template"))));
        for (index, slot) in machines.slots.iter().enumerate() {
            let name = &slot.hostname;
            // A successor may go in any slot that is free by then.
            let is_held = cluster.members.contains_key(name) || cluster.provisioned.machines.contains_key(name);
            let is_filled = own().any(|vm| vm.action == MachineAction::Create && vm.name == *name)
                || (replaces && (!is_held || is_outdated(cluster, name)));
            if !is_filled {
                continue;
            }
            let platform =
                Platform { inventory, zones: own().filter(|vm| vm.name == *name).filter_map(zone_of).collect() };
            let of_slot = of_slot(cluster, slot, &platform);
            faults.extend(of_slot.into_iter().map(|fault| fault.under(&format!("{field}.machines.slots[{index}]"))));
        }
    }
    faults
}

fn zone_of(spec: &Spec, template: &Template, vm: &PlannedMachine) -> Option<String> {
    let named = template.zone.clone().or(vm.zone.clone());
    match &spec.infrastructure {
        Some(Infrastructure::Libvirt(libvirt)) => libvirt.host(named.as_deref()).ok().map(|host| host.name.to_string()),
        _ => named,
    }
}

fn of_template(template: &Template, before: Option<&Template>, platform: &Platform) -> Vec<Fault> {
    let flavors = template.flavors.iter().enumerate().filter_map(|(index, name)| {
        Some((name, platform.lacks(&platform.inventory.flavors, "flavour", name, format!("flavors[{index}]"))?))
    });
    let mut flavors = Vec::from_iter(flavors);
    // One that has been retired does no harm while another is left.
    if flavors.len() < template.flavors.len() {
        flavors.retain(|(name, _)| before.is_none_or(|before| !before.flavors.contains(name)));
    }
    let image = template
        .image
        .as_ref()
        .and_then(|name| platform.lacks(&platform.inventory.images, "image", name, "image".into()));
    let system = template.system_disk.as_ref().and_then(|disk| disk.storage.as_ref());
    let system = system
        .and_then(|name| platform.lacks(&platform.inventory.storage, "storage", name, "systemDisk.storage".into()));
    let iso = template
        .iso_storage
        .as_ref()
        .and_then(|name| platform.lacks(&platform.inventory.storage, "storage", name, "isoStorage".into()));
    let disks = template.disks.iter().enumerate().filter_map(|(index, disk)| of_disk(disk, "disks", index, platform));
    image.into_iter().chain(flavors.into_iter().map(|(_, fault)| fault)).chain(system).chain(iso).chain(disks).collect()
}

fn of_slot(cluster: &Cluster, slot: &Slot, platform: &Platform) -> Vec<Fault> {
    let nics = slot.nics.iter().enumerate().filter_map(|(index, nic)| {
        let has_ids = platform.inventory.networks.iter().flatten().all(|network| network.id.is_some());
        let (field, name) = match (&nic.network, &nic.network_id) {
            (Some(name), _) => ("network", name),
            (None, Some(id)) if has_ids => ("networkID", id),
            _ => return None,
        };
        platform.lacks(&platform.inventory.networks, "network", name, format!("nics[{index}].{field}"))
    });
    let known = cluster.provisioned.disks.get(&slot.hostname);
    let is_new =
        |disk: &Disk| known.into_iter().flat_map(|disks| disks.made()).all(|known| known.mount_path != disk.mount_path);
    let disks = slot.persistent_disks.iter().enumerate().filter(|(_, disk)| is_new(disk));
    nics.chain(disks.filter_map(|(index, disk)| of_disk(disk, "persistentDisks", index, platform))).collect()
}

fn of_disk(disk: &Disk, list: &str, index: usize, platform: &Platform) -> Option<Fault> {
    platform.lacks(&platform.inventory.storage, "storage", disk.storage.as_ref()?, format!("{list}[{index}].storage"))
}

struct Platform<'a> {
    inventory: &'a Inventory,
    /// Those that the machines go in, as far as they are known.
    zones: BTreeSet<String>,
}

impl Platform<'_> {
    fn lacks(&self, offers: &Option<Vec<Offer>>, kind: &str, given: &str, field: String) -> Option<Fault> {
        fn names(offer: &Offer) -> impl Iterator<Item = &str> {
            [&offer.name].into_iter().chain(&offer.id).map(String::as_str)
        }
        let offers = offers.as_ref()?;
        let matching = Vec::from_iter(offers.iter().filter(|offer| names(offer).any(|name| name == given)));
        if matching.is_empty() {
            let nearest = Offer::nearest(offers.iter().flat_map(names), given);
            let nearest = nearest.map(|name| format!("; the nearest is {name:?}")).unwrap_or_default();
            return Some(Fault::new(field, format!("the platform has no {kind} {given:?}{nearest}")));
        }
        let has = |zone| matching.iter().any(|offer| offer.zones.as_ref().is_none_or(|zones| zones.contains(zone)));
        let zone = self.zones.iter().find(|zone| !has(zone))?;
        let others = Vec::from_iter(matching.iter().flat_map(|offer| offer.zones.iter().flatten().cloned())).join(", ");
        Some(Fault::new(field, format!("zone {zone} has no {kind} {given:?}; it is only in {others}")))
    }
}
