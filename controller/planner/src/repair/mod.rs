//! Mends a node whose Node has not been Ready for long, in a pool that asks for that. One node is repaired at a time.

mod guards;
mod power;
mod replacement;
mod steps;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use slipway_messages::values::{NodeName, first_line, shorten};
use slipway_model::records::{Cluster, Member, Repair, RepairStep, Work};

use self::steps::Repairing;
use crate::{Action, Change, Observed, Presence, rollout::turns::is_ready, words::some_of};

const MAX_IN_AN_HOUR: usize = 5;
const MAX_EVIDENCE: usize = 1000;

pub fn next(cluster: &Cluster, observed: &Observed) -> Vec<Action> {
    let is_over = |name: &&NodeName| {
        is_ready(cluster, name, observed)
            || !(cluster.members.contains_key(*name) || cluster.provisioned.machines.contains_key(*name))
    };
    if let Some(name) = cluster.left_alone.keys().find(is_over) {
        return vec![Action::Record(Change::MayRepair(name.clone()))];
    } else if let Some(repair) = &cluster.repair {
        return Repairing { cluster, observed, repair }.next();
    }
    // A hold is the same for a whole pool, and takes a look at every member. In an outage thousands may be due.
    let mut is_held = BTreeMap::new();
    let may_begin = |(name, member): &(&NodeName, &Member)| {
        let is_held = is_held
            .entry(member.pool.clone())
            .or_insert_with(|| guards::hold(cluster, name, member, observed).is_some());
        !*is_held && delay(cluster, name, observed).is_none()
    };
    let Some((name, member)) = due(cluster, observed).find(may_begin) else {
        return Vec::new();
    };
    let (node, pool, evidence) = (name.clone(), member.pool.clone(), evidence(cluster, name, observed));
    vec![Action::Record(Change::Repair(Repair {
        node,
        pool,
        evidence,
        step: RepairStep::Waiting,
        since: observed.now,
    }))]
}

/// For `status`: what is being done, or why nothing is.
pub fn describe(cluster: &Cluster, observed: &Observed) -> Option<String> {
    if let Some(repair) = cluster.repair.as_ref().filter(|_| !cluster.deleting) {
        let trouble = Repairing { cluster, observed, repair }.trouble().map(|why| format!("; it waits, since {why}"));
        return Some(format!("{}: {}{}", repair.node, repair.step, trouble.unwrap_or_default()));
    } else if !is_asked_for(cluster) {
        return None;
    } else if observed.apis.get(&cluster.uid).is_some_and(|api| api.error.is_some()) {
        return Some(format!("nothing is done, since {}", guards::NO_API));
    }
    let due: Vec<_> = due(cluster, observed).collect();
    let (name, member) = due.first()?;
    let why = guards::hold(cluster, name, member, observed).or_else(|| delay(cluster, name, observed))?;
    Some(format!("nothing is done to {}, since {why}", some_of(due.iter().map(|(name, _)| name))))
}

fn is_asked_for(cluster: &Cluster) -> bool {
    // Until it has worked once, what is wrong is more likely the manifest.
    cluster.last_ready.is_some() && !cluster.deleting && cluster.spec.all_pools().any(|(_, pool)| pool.repair.is_some())
}

/// The members that have been unhealthy for long enough, control planes first.
fn due<'a>(cluster: &'a Cluster, observed: &'a Observed) -> impl Iterator<Item = (&'a NodeName, &'a Member)> {
    let pools = cluster.spec.all_pools().filter(move |_| is_asked_for(cluster));
    pools.filter_map(|(_, pool)| Some((pool.name(), pool.repair?.after))).flat_map(move |(pool, after)| {
        cluster.staying(pool).filter(move |(name, _)| {
            unhealthy_since(cluster, name, observed).is_some_and(|since| since + after.duration() <= observed.now)
        })
    })
}

/// Only Kubernetes's own verdict counts. A node whose agent is silent may run its pods as well as ever.
fn unhealthy_since(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Option<Timestamp> {
    let node = observed.nodes.get(name).filter(|node| node.has_joined(cluster) && node.stale_reason(name).is_none())?;
    let since = match observed.api(cluster)?.nodes.get(name.as_str()) {
        Some(_) if is_ready(cluster, name, observed) => return None,
        Some(found) => found.since,
        // A cloud's controller deletes the Node of a VM that is gone. That of a node which is there is made again.
        None if node.presence == Presence::Offline => node.last_heard.unwrap_or_default(),
        None => return None,
    };
    // A controller that has just started has not watched it, and a node that has just been changed needs its time.
    let since = since.max(observed.drivers.since).max(node.reported.as_ref()?.progressed_at);
    let vm = cluster.provisioned.machines.get(name);
    let is_on_purpose = cluster.rollout.turns.contains_key(name) || cluster.provisioned.is_stopped(name);
    (!is_on_purpose).then(|| since.max(vm.and_then(|vm| vm.switched_at).unwrap_or(since)))
}

/// Why earlier repairs keep one of this node from beginning now.
fn delay(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Option<String> {
    let repairs = cluster.operations.iter().filter(|operation| matches!(operation.work, Work::Repair { .. }));
    let recent = repairs.filter(|operation| operation.began + SignedDuration::from_hours(1) > observed.now).count();
    match cluster.left_alone.get(name) {
        Some(Some(retry_at)) if *retry_at > observed.now => {
            Some(format!("the repair of {name} has failed, and is tried again at {retry_at:.0}"))
        }
        Some(None) => Some(format!("{name} has not been Ready since its last repair; see `slipway operation list`")),
        _ => (recent >= MAX_IN_AN_HOUR).then(|| format!("the limit is {MAX_IN_AN_HOUR} repairs in an hour")),
    }
}

/// It has only first lines, so that a viewer may read it.
fn evidence(cluster: &Cluster, name: &NodeName, observed: &Observed) -> String {
    let node = &observed.nodes[name];
    let of_node = observed.kube_node(cluster, name).map_or("its Node is gone".into(), |found| {
        format!("its Node has not been Ready since {:.0}: {}", found.since, first_line(&found.reason))
    });
    let of_agent = match node.presence {
        Presence::Offline => vec![node.silence()],
        _ => {
            let faults = node.reported.iter().flat_map(|reported| &reported.health).flat_map(|health| &health.faults);
            faults.map(|fault| format!("[{:?}] {}", fault.kind, first_line(&fault.cause))).collect()
        }
    };
    shorten(&Vec::from_iter([of_node].into_iter().chain(of_agent)).join("; "), MAX_EVIDENCE)
}
