//! What a plan destroys. Such a plan needs an operator's consent, and each volume in it must be given up by name.

use std::collections::BTreeSet;

use super::{Observed, Plan, Refused, ZoneAction, departures, machines::MachineAction, snapshots, volumes::MAX_NAMED};
use crate::{manifest::Spec, store::records::Cluster};

/// A missing `replicas` is no order to shrink a pool, not even one whose scale-down was called off.
pub fn keep_sizes(spec: &mut Spec, old: Option<&Cluster>) {
    spec.keep_sizes(|name| {
        let Some((old, pool)) = old.and_then(|old| Some((old, old.spec.pool(name)?))) else { return 0 };
        let members = old.staying(name).count() - super::machines::surge_in_use(old, pool);
        let size = pool.replicas().max(members.try_into().unwrap_or(u16::MAX));
        if pool.is_control_plane() && size.is_multiple_of(2) { size + 1 } else { size }
    });
}

/// Completes what `propose` gave. `named` are the PersistentVolumes that the operator gives up.
pub fn weigh(
    cluster: &mut Cluster,
    plan: &mut Plan,
    named: &BTreeSet<String>,
    observed: &Observed,
) -> Result<(), Refused> {
    let Some(old) = observed.clusters.get(&cluster.name).filter(|old| !old.deleting) else { return Ok(()) };
    note_volumes(cluster, plan, named, observed).map_err(Refused::State)?;
    plan.empty &= cluster.rollout.forfeited.iter().all(|(node, uids)| old.rollout.forfeited.get(node) == Some(uids));
    plan.shortens_retention = snapshots::shortens_retention(old, cluster, observed);
    plan.erases_snapshots = if plan.shortens_retention { snapshots::excess(cluster, observed) } else { 0 };
    let maintenance = cluster.rollout.maintenance.iter().filter(|_| plan.resumes);
    plan.maintains = maintenance.flat_map(|maintenance| maintenance.nodes.clone()).collect();
    plan.destroys = plan.nodes.iter().any(|node| node.leaves)
        || plan.machines.iter().any(|machine| machine.action != MachineAction::Create)
        || plan.zones.iter().any(|zone| zone.action == ZoneAction::Remove)
        || plan.shortens_retention
        || !(plan.maintains.is_empty() && plan.volumes.is_empty());
    Ok(())
}

/// A node that was going already holds up no other edit. It waits for its volumes to be given up, which this may do.
fn note_volumes(
    cluster: &mut Cluster,
    plan: &mut Plan,
    named: &BTreeSet<String>,
    observed: &Observed,
) -> Result<(), String> {
    let going: Vec<_> = departures::going(cluster).into_iter().cloned().collect();
    cluster
        .rollout
        .forfeited
        .retain(|node, _| going.contains(node) || cluster.made.machines.get(node).is_some_and(|vm| !vm.is_wanted()));
    let leavers = plan.nodes.iter().filter(|node| node.leaves && node.retries.is_none()).map(|node| &node.name);
    let planned: BTreeSet<_> = leavers.chain(plan.machines.iter().map(|machine| &machine.name)).collect();
    let has_joined = |name: &&_| observed.nodes.get(*name).is_some_and(|node| node.has_joined(cluster));
    let names = going.iter().filter(|name| planned.contains(name) || !named.is_empty()).filter(has_joined).collect();
    let mut losses = departures::give_up(cluster, &names, named, observed)?;
    losses.retain(|loss| planned.contains(&loss.node) || named.contains(&loss.volume));
    losses.sort_by_key(|loss| loss.given_up);
    losses.truncate(MAX_NAMED);
    plan.volumes = losses;
    Ok(())
}
