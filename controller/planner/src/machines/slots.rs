//! Where a new machine goes: its slot, its zone, its address and its pod range.

use std::{collections::HashSet, net::IpAddr};

use slipway_messages::values::NodeName;
use slipway_model::{
    infrastructure::{Machine, Nic, Owner, Slot, Zone},
    manifest::{Pool, address_of},
    records::{Cluster, Vm, VmPhase, ZonePhase},
};
use uuid::Uuid;

use crate::{Observed, render::pod_network};

/// The first addresses of a zone's range are left to gateways and the like.
const SPARED_ADDRESSES: usize = 10;

/// Why no machine can be given this name, if none can.
fn holder(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Option<String> {
    let other = observed
        .clusters
        .values()
        .find(|other| other.uid != cluster.uid && other.provisioned.machines.contains_key(name));
    Some(match (cluster.provisioned.machines.get(name), other) {
        (Some(vm), _) if vm.phase == VmPhase::Retained => {
            format!("its retained VM {} holds it; `slipway machine delete {name}` deletes that", vm.order.name())
        }
        (Some(vm), _) if vm.phase == VmPhase::Ending => {
            format!("its VM {} is being deleted; apply again when that is gone", vm.order.name())
        }
        (None, Some(other)) => format!("cluster {} has a machine of that name", other.name),
        (None, _) if !observed.nodes.contains_key(name) && !cluster.members.contains_key(name) => return None,
        (None, _) if !cluster.members.contains_key(name) => {
            format!("a node of that name is enrolled; `slipway node remove {name}` frees it")
        }
        _ => String::new(),
    })
}

fn spare_name(cluster: &Cluster, middle: &str, observed: &Observed) -> NodeName {
    let stem = format!("{:.25}-{middle:.25}", cluster.name);
    let names = (1..).map(|number| format!("{stem}-{number}").parse().expect("names and a number"));
    let mut free = names.filter(|name| !cluster.spec.has_slot(name) && holder(cluster, name, observed).is_none());
    free.next().expect("there is no last number")
}

/// Adds a machine to the record, or says why there is no place for one.
pub fn order(cluster: &mut Cluster, pool: &Pool, observed: &Observed) -> Result<NodeName, String> {
    let slots = pool.machines.as_ref().map_or(&[][..], |machines| &machines.slots);
    let (mut places, mut reasons) = (Vec::new(), String::new());
    let spare = slots.is_empty().then(|| bare(spare_name(cluster, pool.name(), observed)));
    for slot in slots.iter().chain(&spare) {
        let place = holder(cluster, &slot.hostname, observed).map_or_else(|| zone_for(cluster, pool, slot), Err);
        match place {
            Ok(zone) => places.push((slot, zone.cloned())),
            Err(why) if why.is_empty() => {}
            Err(why) => reasons += &format!("\n  {}: {why}", slot.hostname),
        }
    }
    // A slot whose disks hold something comes first, and then one in the emptiest zone.
    let best = places.into_iter().min_by_key(|(slot, zone)| {
        (
            !cluster.provisioned.disks.contains_key(&slot.hostname),
            zone.as_ref().map(|zone| population(cluster, pool, zone)),
        )
    });
    let (slot, zone) = best.ok_or_else(|| format!("{} has no free slot{reasons}", pool.name()))?;
    place(cluster, pool, slot, zone.as_ref(), spare.is_none(), observed)
}

/// In this zone alone, and like the machines of this pool.
pub fn order_canary(cluster: &mut Cluster, pool: &Pool, zone: &Zone, observed: &Observed) -> Result<NodeName, String> {
    let slot = bare(spare_name(cluster, "canary", observed));
    let name = place(cluster, pool, &slot, Some(zone), false, observed)?;
    cluster.provisioned.machines.entry(name.clone()).and_modify(|vm| vm.is_canary = true);
    Ok(name)
}

fn bare(hostname: NodeName) -> Slot {
    Slot { hostname, nics: Vec::new(), persistent_disks: Vec::new() }
}

/// Machines that are to be replaced do not count, so that their successors are balanced among themselves.
fn population(cluster: &Cluster, pool: &Pool, zone: &Zone) -> usize {
    let members = cluster.staying(pool.name()).map(|(name, member)| (name, zone.node_cidr.contains(&member.address())));
    let members = members.filter(|(name, is_here)| *is_here && !super::is_outdated(cluster, name)).count();
    let is_here = |name: &&NodeName| cluster.provisioned.machines[*name].order.subnet == Some(zone.node_cidr);
    members + super::pools::coming(cluster, pool.name()).iter().filter(is_here).count()
}

fn zone_for<'a>(cluster: &'a Cluster, pool: &Pool, slot: &Slot) -> Result<Option<&'a Zone>, String> {
    if pool.zones.is_empty() {
        return Ok(None);
    }
    let known = pool.zones.iter().filter_map(|name| cluster.provisioned.zones.get(name));
    let open = known.filter(|record| {
        record.phase == ZonePhase::Open || (record.phase == ZonePhase::Opening && !record.needs_canary)
    });
    let of_disks = cluster.provisioned.disks.get(&slot.hostname).and_then(|disks| disks.holder.zone.as_deref());
    let fitting = open.map(|record| &record.zone).filter(|zone| {
        address_of(slot).is_none_or(|address| zone.node_cidr.contains(&address))
            && of_disks.is_none_or(|name| name == zone.name.as_str())
    });
    fitting.min_by_key(|zone| population(cluster, pool, zone)).map(Some).ok_or_else(|| match of_disks {
        Some(zone) => format!("its persistent disks are in zone {zone}, which the pool cannot use"),
        None => "no zone that it could go in is open".into(),
    })
}

fn place(
    cluster: &mut Cluster,
    pool: &Pool,
    given: &Slot,
    zone: Option<&Zone>,
    is_listed: bool,
    observed: &Observed,
) -> Result<NodeName, String> {
    let (name, mut slot) = (given.hostname.clone(), given.clone());
    if let Some(zone) = zone {
        slot.nics.resize_with(slot.nics.len().max(1), Nic::default);
        complete(&mut slot.nics[0], cluster, zone, observed)?;
    }
    let template = pool.machines.as_ref().map(|machines| machines.template.clone()).unwrap_or_default();
    let order = Machine {
        id: Uuid::new_v5(&cluster.uid, format!("machine {} {name}", cluster.provisioned.serial).as_bytes()),
        owner: Owner::new(&cluster.name, cluster.uid),
        pool: pool.name().into(),
        zone: zone.map(|zone| zone.name.to_string()).or(template.zone.clone()),
        subnet: zone.map(|zone| zone.node_cidr),
        pod_ranges: pod_network::FreeRanges::of(cluster).take(cluster, zone)?,
        template,
        slot,
    };
    let made = &mut cluster.provisioned;
    let (slot, phase) = (is_listed.then(|| given.clone()), VmPhase::Ordered);
    let vm = Vm {
        order,
        slot,
        is_canary: false,
        is_to_stay: false,
        phase,
        since: observed.now,
        found: None,
        is_untouched: true,
        is_stopped: false,
        switched_at: None,
    };
    made.machines.insert(name.clone(), vm);
    made.serial += 1;
    Ok(name)
}

/// Gives the first NIC of a machine in a zone what its slot does not say, unless the cloud does that.
fn complete(nic: &mut Nic, cluster: &Cluster, zone: &Zone, observed: &Observed) -> Result<(), String> {
    if cluster.spec.infrastructure.as_ref().is_some_and(|infrastructure| infrastructure.provider().assigns_addresses())
    {
        return Ok(());
    }
    let range = zone.node_cidr;
    nic.prefix_length = nic.prefix_length.or(Some(range.prefix_len()));
    nic.gateway = nic.gateway.or(range.hosts().next());
    if nic.dns.is_empty() {
        nic.dns = cluster.spec.network.dns.iter().flat_map(|dns| dns.servers.clone()).collect();
    }
    if nic.address.is_none() {
        let taken = taken_addresses(cluster, observed);
        let free =
            range.hosts().skip(SPARED_ADDRESSES).find(|host| !taken.contains(host) && Some(*host) != nic.gateway);
        nic.address = Some(free.ok_or_else(|| format!("{range} of zone {} has no free address", zone.name))?);
    }
    Ok(())
}

fn taken_addresses(cluster: &Cluster, observed: &Observed) -> HashSet<IpAddr> {
    let others = observed.clusters.values().map(|other| &**other).filter(|other| other.uid != cluster.uid);
    let of_clusters = others.chain([cluster]).flat_map(|other| {
        let listed = other.spec.all_pools().flat_map(|(_, pool)| pool.machines.iter().flat_map(|all| &all.slots));
        let slots = listed.chain(other.provisioned.machines.values().map(|vm| &vm.order.slot));
        let endpoint = other.spec.endpoint_name().and_then(|name| name.address());
        slots.flat_map(|slot| &slot.nics).filter_map(|nic| nic.address).chain(endpoint)
    });
    let nics = observed.nodes.values().filter_map(|node| node.facts()).flat_map(|facts| &facts.nics);
    of_clusters.chain(nics.flat_map(|nic| &nic.addresses).map(|address| address.addr())).collect()
}
