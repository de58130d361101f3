//! Keeps each pool at its `replicas`, and replaces the machines that the manifest no longer describes.

use slipway_messages::values::NodeName;
use slipway_model::{
    manifest::{CONTROL_PLANE, Pool, Spec},
    records::{Cluster, Leaving, VmPhase, ZonePhase},
};

use super::{Pass, life, slots};
use crate::{Observed, rollout::turns::is_ready};

pub fn makes_machines(spec: &Spec, pool: &Pool) -> bool {
    spec.infrastructure.is_some() && pool.machines.is_some()
}

pub fn is_outdated(cluster: &Cluster, name: &NodeName) -> bool {
    let Some(vm) = cluster.provisioned.machines.get(name).filter(|vm| vm.is_wanted() && !vm.is_canary) else {
        return false;
    };
    let is_evicted = |zone: &String| {
        cluster.provisioned.zones.iter().any(|(name, other)| name.as_str() == zone && other.phase == ZonePhase::Closing)
    };
    cluster.spec.pool(&vm.order.pool).and_then(|pool| pool.machines.as_ref()).is_none_or(|machines| {
        let is_moved = machines.slot(name) != vm.slot.as_ref() || (vm.slot.is_none() && !machines.slots.is_empty());
        machines.template != vm.order.template || is_moved || vm.order.zone.as_ref().is_some_and(is_evicted)
    })
}

/// How many more than its replicas the pool may have now.
pub fn surge_in_use(cluster: &Cluster, pool: &Pool) -> usize {
    let outdated = cluster.staying(pool.name()).filter(|(name, _)| is_outdated(cluster, name)).count();
    pool.machines.as_ref().map_or(0, |machines| outdated.min(machines.max_surge.into()))
}

/// The pool's machines that are to be members, and are not yet.
pub fn coming(cluster: &Cluster, pool: &str) -> Vec<NodeName> {
    let own =
        cluster.provisioned.machines.iter().filter(|(_, vm)| vm.order.pool == pool && vm.is_wanted() && !vm.is_canary);
    own.map(|(name, _)| name).filter(|name| !cluster.members.contains_key(*name)).cloned().collect()
}

/// Those of them that the pool no longer has room for.
pub fn surplus(cluster: &Cluster, pool: &Pool) -> Vec<NodeName> {
    let room = usize::from(pool.replicas()) + surge_in_use(cluster, pool);
    coming(cluster, pool.name()).into_iter().skip(room.saturating_sub(cluster.staying(pool.name()).count())).collect()
}

/// Those that are leaving, or whose VM is still to be deleted.
fn going(cluster: &Cluster, pool: &str) -> usize {
    let leavers = cluster.members.iter().filter(|(_, member)| member.pool == pool && member.leaving.is_some());
    let ending =
        cluster.provisioned.machines.iter().filter(|(_, vm)| vm.order.pool == pool && vm.phase == VmPhase::Ending);
    let names = leavers.map(|(name, _)| name).chain(ending.map(|(name, _)| name));
    names.filter(|name| !cluster.provisioned.is_canary(name)).count()
}

pub fn is_in_service(cluster: &Cluster, name: &NodeName, observed: &Observed) -> bool {
    let node = observed.nodes.get(name).filter(|node| node.has_joined(cluster));
    is_ready(cluster, name, observed)
        && node.and_then(|node| node.progress()).is_some_and(|progress| progress.is_complete())
}

/// Whether a pool's outdated machines must wait. An upgrade in place comes first, and then the control plane.
fn is_held(cluster: &Cluster, pool: &Pool, observed: &Observed) -> bool {
    let is_control_plane_busy = || {
        !coming(cluster, CONTROL_PLANE).is_empty()
            || cluster.control_planes().any(|(name, member)| member.leaving.is_some() || is_outdated(cluster, name))
    };
    let rollout = &cluster.rollout;
    (rollout.paused || rollout.stopped.is_some() || !rollout.turns.is_empty())
        || (cluster.rotation.is_some() || cluster.ca_rotation.is_some())
        || (cluster.restore.is_some() || cluster.window_opens(observed.now).is_some())
        || !(cluster.live && cluster.is_uploaded() && observed.api(cluster).is_some())
        || (!pool.is_control_plane() && is_control_plane_busy())
}

/// How many machines the pool is to be given now.
pub fn lacks(cluster: &Cluster, pool: &Pool, observed: &Observed) -> usize {
    let (replicas, name) = (usize::from(pool.replicas()), pool.name());
    let is_awaited =
        |zone| cluster.provisioned.zones.get(zone).is_some_and(|zone| zone.needs_canary && zone.is_changing());
    if pool.zones.iter().any(is_awaited) {
        return 0;
    }
    let present = cluster.staying(name).count() + coming(cluster, name).len();
    let wanted = replicas + if is_held(cluster, pool, observed) { 0 } else { surge_in_use(cluster, pool) };
    let most = replicas + pool.machines.as_ref().map_or(0, |machines| usize::from(machines.max_surge));
    wanted.saturating_sub(present).min(most.saturating_sub(present + going(cluster, name)))
}

pub fn advance(pass: &mut Pass) {
    let spec = pass.cluster.spec.clone();
    let outdated = pass.cluster.provisioned.machines.keys().filter(|name| is_outdated(&pass.cluster, name));
    let is_paused = pass.cluster.rollout.paused;
    for name in
        outdated.filter(|name| !is_paused && !pass.cluster.members.contains_key(*name)).cloned().collect::<Vec<_>>()
    {
        cancel(pass, &name);
    }
    for (_, pool) in spec.all_pools().filter(|(_, pool)| makes_machines(&spec, pool)) {
        if !is_paused {
            surplus(&pass.cluster, pool).iter().for_each(|name| cancel(pass, name));
        }
        if let Some(name) = next_to_go(&pass.cluster, pool, pass.observed) {
            let is_retained = life::is_retained(&pass.cluster, &name, pass.observed);
            pass.cluster =
                pass.cluster.with_leaving(&name, if is_retained { Leaving::Retained } else { Leaving::Removed });
            pass.note(Some(&name), "it leaves, to be replaced");
        }
        for _ in 0..lacks(&pass.cluster, pool, pass.observed) {
            let Ok(name) = slots::order(&mut pass.cluster, pool, pass.observed) else { break };
            pass.note(Some(&name), format!("a VM is ordered for {}", pool.name()));
        }
    }
}

fn cancel(pass: &mut Pass, name: &NodeName) {
    life::end(&mut pass.cluster, name);
    pass.note(Some(name), "its VM is no longer wanted");
}

/// An outdated member that the pool can spare now. One that is down costs nothing, so it goes first.
fn next_to_go(cluster: &Cluster, pool: &Pool, observed: &Observed) -> Option<NodeName> {
    let staying: Vec<_> = cluster.staying(pool.name()).map(|(name, _)| name).collect();
    let is_up = |name: &NodeName| is_in_service(cluster, name, observed);
    let name = *staying.iter().filter(|name| is_outdated(cluster, name)).min_by_key(|name| is_up(name))?;
    let others_up = staying.iter().filter(|other| **other != name && is_up(other)).count();
    let may_lack = match pool.machines.as_ref()?.max_surge {
        0 => pool.max_unavailable.of(pool.replicas()),
        _ => 0,
    };
    let is_spare = others_up + may_lack >= usize::from(pool.replicas());
    let is_allowed = match pool.is_control_plane() {
        true => is_spare && others_up > 0 && going(cluster, CONTROL_PLANE) == 0,
        false => is_spare || !is_ready(cluster, name, observed),
    };
    // After an outage of the API server or the network, all may look down at once.
    let is_paced = going(cluster, pool.name()) < may_lack.max(pool.machines.as_ref()?.max_surge.into());
    (is_allowed && is_paced && !is_held(cluster, pool, observed)).then(|| name.clone())
}
