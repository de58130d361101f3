//! What the nodes that leave a cluster take with them, and which of that an operator has given up.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use slipway_messages::{Problem, values::NodeName};
use slipway_model::{
    manifest::Pool,
    plan::{MAX_VOLUMES, VolumeLoss},
    records::{Cluster, Vm, VmPhase, VolumeFate, ZonePhase},
};

use super::volumes::{self, Departure, DiskFate, Storage};
use crate::{
    Observed,
    machines::{is_outdated, is_retained},
};

/// How old a list of volumes may be when a node is drained, or a VM deleted, on its word.
const MAX_AGE: SignedDuration = SignedDuration::from_secs(30);

/// The members that are leaving, or are to be replaced.
pub fn going(cluster: &Cluster) -> BTreeSet<&NodeName> {
    let members =
        cluster.members.iter().filter(|(name, member)| member.leaving.is_some() || is_outdated(cluster, name));
    members.map(|(name, _)| name).collect()
}

/// The last list, however old.
pub fn storage<'a>(cluster: &Cluster, observed: &'a Observed) -> Option<&'a Storage> {
    observed.api(cluster)?.storage.as_deref()
}

/// Only if it is fresh, and from `since` or later.
pub fn fresh_storage<'a>(cluster: &Cluster, observed: &'a Observed, since: Option<Timestamp>) -> Option<&'a Storage> {
    storage(cluster, observed).filter(|storage| Some(storage.at) >= since && observed.now <= storage.at + MAX_AGE)
}

/// What is lost with these nodes, given that the cluster's other leavers go too.
pub fn losses(
    cluster: &Cluster,
    names: &BTreeSet<&NodeName>,
    storage: &Storage,
    observed: &Observed,
) -> Vec<VolumeLoss> {
    if storage.volumes.is_empty() {
        return Vec::new();
    }
    let Some(api) = observed.apis.get(&cluster.uid) else { return Vec::new() };
    let departures: Vec<_> = going(cluster).union(names).map(|name| departure(cluster, name, observed)).collect();
    let mut losses = volumes::losses(storage, &api.nodes, &departures);
    // A slot's new machine has nothing of its own before it has joined.
    let has_run_pods = |name: &NodeName| {
        let has_begun = observed.nodes.get(name).is_some_and(|node| node.has_begun(cluster));
        has_begun || api.nodes.contains_key(name.as_str()) || !cluster.members.contains_key(name)
    };
    losses.retain(|loss| {
        names.contains(&loss.node) && has_run_pods(&loss.node) && !cluster.provisioned.is_canary(&loss.node)
    });
    for loss in &mut losses {
        // Consent to strand a volume is no consent to lose it.
        let agreed = cluster.rollout.forfeited.get(&loss.node).and_then(|volumes| volumes.get(&loss.uid));
        loss.given_up = agreed.is_some_and(|fate| [loss.fate, VolumeFate::Lost].contains(fate));
    }
    losses
}

/// The same, with those that are `named` given up in the record. Without a list, it says why there is none.
pub fn give_up(
    cluster: &mut Cluster,
    names: &BTreeSet<&NodeName>,
    named: &BTreeSet<String>,
    observed: &Observed,
) -> Result<Vec<VolumeLoss>, Problem> {
    if names.is_empty() || !cluster.live || cluster.deleting {
        return Ok(Vec::new());
    }
    let Some(storage) = storage(cluster, observed) else {
        let api = observed.apis.get(&cluster.uid);
        let why = api.and_then(|api| api.error.as_deref().or(api.storage_error.as_ref().map(|(_, why)| why.as_str())));
        return Err(Problem::new(format!(
            "cannot list the PersistentVolumes, so nothing was done: {}",
            why.unwrap_or("the controller has not reached the API server yet")
        ))
        .help("try again when the API server answers"));
    };
    let mut losses = losses(cluster, names, storage, observed);
    for loss in losses.iter_mut().filter(|loss| named.contains(&loss.volume)) {
        cluster.rollout.forfeited.entry(loss.node.clone()).or_default().insert(loss.uid.clone(), loss.fate);
        loss.given_up = true;
    }
    Ok(losses)
}

/// What goes with the VMs of a cluster that is being deleted. The deletion gives up what is on their own disks. What is
/// attached to them may be meant to outlive the cluster, and must be `named`.
pub fn of_deletion(deleted: &Cluster, named: &BTreeSet<String>, observed: &Observed) -> Vec<VolumeLoss> {
    let Some((api, storage)) = observed.api(deleted).zip(storage(deleted, observed)) else { return Vec::new() };
    let ending = deleted.provisioned.machines.iter().filter(|(_, vm)| vm.phase == VmPhase::Ending);
    let mut departures: Vec<_> = ending.map(|(name, _)| departure(deleted, name, observed)).collect();
    let mut attached = Vec::new();
    for departure in &mut departures {
        departure.disks.retain(|_| !deleted.provisioned.deletes_disks);
        attached.extend(
            storage.volumes.iter().filter(|volume| volume.attached_to.contains(departure.node.as_str())).map(
                |volume| VolumeLoss {
                    volume: volume.name.clone(),
                    uid: volume.uid.clone(),
                    claim: volume.claim.clone(),
                    node: departure.node.clone(),
                    fate: VolumeFate::Attached,
                    given_up: named.contains(&volume.name),
                },
            ),
        );
    }
    attached.sort_by_key(|loss| loss.given_up);
    let lost =
        volumes::losses(storage, &api.nodes, &departures).into_iter().filter(|loss| loss.fate == VolumeFate::Lost);
    attached.into_iter().chain(lost.map(|loss| VolumeLoss { given_up: true, ..loss })).take(MAX_VOLUMES).collect()
}

fn departure(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Departure {
    let known = cluster.rollout.forfeited.get(name).into_iter().flat_map(BTreeMap::keys).cloned().collect();
    let vm = cluster
        .provisioned
        .machines
        .get(name)
        .filter(|vm| vm.phase == VmPhase::Ending || !is_retained(cluster, name, observed));
    let Some(vm) = vm else {
        return Departure { node: name.clone(), deletes_vm: false, known, disks: Vec::new(), successor: None };
    };
    let is_short = |pool: &&Pool| {
        cluster.staying(pool.name()).filter(|(other, _)| !is_outdated(cluster, other)).count() < pool.replicas().into()
    };
    let refilled = if !vm.is_canary { cluster.spec.pool(&vm.order.pool).filter(is_short) } else { None };
    let slot = refilled.filter(|pool| refills_every_used_slot(cluster, pool) && keeps_zone(cluster, pool, vm));
    let slot = slot.and_then(|pool| pool.machines.as_ref()?.slot(name));
    let persistent = vm.order.slot.persistent_disks.iter().map(|disk| {
        let is_passed_on =
            slot.is_some_and(|slot| slot.persistent_disks.iter().any(|next| next.mount_path == disk.mount_path));
        (disk.mount_path.clone(), if is_passed_on { DiskFate::PassedOn } else { DiskFate::Kept })
    });
    let own = vm.order.template.disks.iter().map(|disk| (disk.mount_path.clone(), DiskFate::Deleted));
    let successor = refilled.zip(observed.kube_node(cluster, name)).map(|(pool, found)| {
        let zone = vm.found.as_ref().and_then(|found| found.zone.as_ref()).or(vm.order.zone.as_ref());
        let is_in_same_zone = keeps_zone(cluster, pool, vm) && pool.zones.len() <= pool.replicas().into();
        // A driver of storage has keys of its own for a node and a zone, so they are known by their values.
        let lasts = |value: &String| value != name.as_str() && (is_in_same_zone || Some(value) != zone);
        BTreeMap::from_iter(found.labels.clone().into_iter().filter(|(_, value)| lasts(value)))
    });
    Departure { node: name.clone(), deletes_vm: true, known, disks: persistent.chain(own).collect(), successor }
}

/// Slots whose disks hold something are filled first, so all of them are if the pool is large enough.
fn refills_every_used_slot(cluster: &Cluster, pool: &Pool) -> bool {
    let slots = pool.machines.iter().flat_map(|machines| &machines.slots);
    let is_used = |name| cluster.provisioned.disks.contains_key(name);
    let others =
        cluster.staying(pool.name()).filter(|(name, _)| !is_used(*name) && !is_outdated(cluster, name)).count();
    slots.filter(|slot| is_used(&slot.hostname)).count() + others <= pool.replicas().into()
}

/// Whether the pool still makes machines where this one is.
fn keeps_zone(cluster: &Cluster, pool: &Pool, vm: &Vm) -> bool {
    if pool.zones.is_empty() {
        return pool.machines.as_ref().is_some_and(|machines| machines.template.zone == vm.order.zone);
    }
    let is_open = |zone| cluster.provisioned.zones.get(zone).is_some_and(|zone| zone.phase == ZonePhase::Open);
    pool.zones.iter().any(|zone| Some(zone.as_str()) == vm.order.zone.as_deref() && is_open(zone))
}
