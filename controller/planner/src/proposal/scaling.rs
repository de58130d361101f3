//! Which members a change of `replicas` sends away, or keeps after all.

use slipway_messages::values::NodeName;
use slipway_model::{
    manifest::{Pool, Spec},
    records::{self, Cluster, Leaving, Work},
};

use super::differences;
use crate::{Observed, Presence, Refused, machines, membership::leaving};

/// A pool that is short again keeps the nodes that a lower `replicas` sent away, unless their reset has begun.
pub fn scale_back_up(cluster: &mut Cluster, is_scaled: impl Fn(&Pool) -> bool, observed: &Observed) -> Vec<NodeName> {
    let mut leavers = Vec::new();
    for operation in cluster.operations.iter().filter(|operation| operation.end.is_none()) {
        if let Work::Removal { nodes, scales_down: true } = &operation.work {
            leavers.extend(
                nodes.iter().filter(|name| leaving::refuses_recall(cluster, name, observed).is_none()).cloned(),
            );
        }
    }
    // An enrolled node that an operator has removed by name since is no longer only scaled down. A VM leaves alike
    // in both cases, and stays.
    leavers.retain(|name| cluster.members[name].leaving == Some(how_to_scale_down(cluster, name, observed)));
    // One that still has its pods is the most worth keeping.
    leavers.sort_by_key(|name| observed.drains.contains_key(name));
    let mut all_kept = Vec::new();
    for (_, pool) in cluster.spec.clone().all_pools().filter(|(_, pool)| is_scaled(pool)) {
        let present = cluster.staying(pool.name()).count() + machines::coming(cluster, pool.name()).len();
        let fitting = leavers
            .iter()
            .filter(|name| cluster.members[*name].pool == pool.name() && !is_unslotted(cluster, pool, name));
        let kept: Vec<_> = fitting.take(usize::from(pool.replicas()).saturating_sub(present)).collect();
        kept.iter().for_each(|name| leaving::recall(cluster, name));
        all_kept.extend(kept.into_iter().cloned());
    }
    all_kept
}

/// No edit is refused for a leaver's sake. One that is kept may have missed an upgrade, or have a volume that was edited.
pub fn refuse_changes_to_kept(
    old: &Cluster,
    new: &Spec,
    kept: &[NodeName],
    observed: &Observed,
) -> Result<(), Refused> {
    if kept.is_empty() {
        return Ok(());
    }
    let mut with_kept = old.clone();
    kept.iter().for_each(|name| leaving::recall(&mut with_kept, name));
    let faults = differences::refused_changes(&with_kept, new, observed);
    if faults.is_empty() { Ok(()) } else { Err(Refused::Edit(faults)) }
}

fn how_to_scale_down(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Leaving {
    match cluster.provisioned.machines.contains_key(name) {
        true if machines::is_retained(cluster, name, observed) => Leaving::Retained,
        true => Leaving::Removed,
        false => Leaving::ScaledDown,
    }
}

/// Gives a tombstone to each member beyond its pool's `replicas`: first to those that would be missed least.
pub fn scale_down(
    cluster: &mut Cluster,
    old: Option<&Cluster>,
    is_scaled: impl Fn(&Pool) -> bool,
    observed: &Observed,
) {
    let mut leavers = Vec::new();
    for (_, pool) in cluster.spec.all_pools().filter(|(_, pool)| is_scaled(pool)) {
        let mut members: Vec<_> = cluster.staying(pool.name()).collect();
        members.sort_by_key(|(name, member)| {
            let node = observed.nodes.get(*name);
            let is_needed =
                (member.origin == records::Origin::Founder && !cluster.live) || cluster.is_at_endpoint(member);
            let is_sound = node.is_some_and(|node| node.has_joined(cluster) && node.presence != Presence::Offline)
                && !cluster.provisioned.is_stopped(name);
            let is_ready = observed.kube_node(cluster, name).is_some_and(|found| found.ready);
            let is_outdated = machines::is_outdated(cluster, name) || is_unslotted(cluster, pool, name);
            (!is_needed, cluster.spec.node(name).is_none(), !is_sound, !is_ready, is_outdated, member.since)
        });
        // A replacement that is under way goes on.
        let is_shrinking =
            old.and_then(|old| old.spec.pool(pool.name())).is_some_and(|old| old.replicas() > pool.replicas());
        let room = usize::from(pool.replicas()) + if is_shrinking { 0 } else { machines::surge_in_use(cluster, pool) };
        leavers.extend(members.into_iter().skip(room).map(|(name, _)| name.clone()));
    }
    for name in leavers {
        let how = how_to_scale_down(cluster, &name, observed);
        cluster.members.entry(name).and_modify(|member| member.leaving = Some(how));
    }
}

/// Whether the pool takes enrolled nodes only into its slots, and has none for this one.
pub fn is_unslotted(cluster: &Cluster, pool: &Pool, name: &NodeName) -> bool {
    !cluster.provisioned.machines.contains_key(name) && pool.machines.as_ref().is_some_and(|vm| vm.slot(name).is_none())
}
