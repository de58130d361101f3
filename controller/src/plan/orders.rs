//! What an operator can tell a running cluster to do, apart from its manifest.

use super::{Observed, propose::halted_commands};
use crate::store::{
    records::Cluster,
    upkeep::{Maintenance, Rollout},
};

/// Refuses any order while the cluster is in no state to take one.
pub fn may_order(cluster: &Cluster, observed: &Observed) -> Result<(), String> {
    match observed.frozen(&cluster.name) {
        Some(why) => Err(why),
        None if cluster.deleting => Err(format!("cluster {} is being deleted", cluster.name)),
        None if !cluster.live => {
            Err(format!("the control plane of {} is not up\nhelp: see `slipway status`", cluster.name))
        }
        None => Ok(()),
    }
}

pub(super) fn unstopped(old: &Rollout) -> Rollout {
    let mut rollout = Rollout { stopped: None, ..old.clone() };
    rollout.called_off = None;
    rollout.turns.values_mut().for_each(|turn| turn.has_failed = false);
    rollout
}

pub fn paused(old: &Cluster, paused: bool) -> Cluster {
    Cluster { rollout: Rollout { paused, ..old.rollout.clone() }, ..old.clone() }
}

/// Lets a rollout that has stopped go on, and has each step that halted tried again.
pub fn retry(old: &Cluster, observed: &Observed) -> Cluster {
    let retry = halted_commands(old.members.keys(), observed);
    let mut cluster = Cluster { rollout: unstopped(&old.rollout), retry, ..old.clone() };
    cluster.revise(|name, _| observed.nodes.get(name).and_then(|node| node.progress()?.halted_at()).is_some());
    cluster
}

pub fn maintain(old: &Cluster, maintenance: Maintenance, observed: &Observed) -> Result<Cluster, String> {
    if old.rollout.maintenance.is_some() {
        return Err(
            "nodes are being maintained already\nhelp: wait for that, or `slipway node maintain --cancel`".into()
        );
    } else if old.rollout.stopped.is_some() || old.restore.is_some() {
        return Err("a rollout has stopped, or a snapshot is being restored\nhelp: see `slipway status`".into());
    }
    let is_in_service = |name| {
        old.members.get(name).is_some_and(|member| member.leaving.is_none())
            && observed.nodes.get(name).is_some_and(|node| node.has_joined(old))
    };
    if let Some(name) = maintenance.nodes.iter().find(|name| !is_in_service(*name)) {
        return Err(format!(
            "{name} has not joined {}, or is leaving it\nhelp: `slipway run` reaches any node",
            old.name
        ));
    }
    let mut cluster = old.clone();
    cluster.revise(|name, _| maintenance.nodes.contains(name));
    (cluster.rollout.maintenance, cluster.rollout.called_off) = (Some(maintenance), None);
    Ok(cluster)
}

/// A node whose turn has begun finishes it. If the rollout has stopped, it goes on without the maintenance.
pub fn cancel_maintenance(old: &Cluster) -> Result<Cluster, String> {
    old.rollout.maintenance.as_ref().ok_or("no node is to be maintained")?;
    Ok(Cluster { rollout: Rollout { maintenance: None, ..unstopped(&old.rollout) }, ..without_maintenance(old) })
}

pub fn without_maintenance(old: &Cluster) -> Cluster {
    let mut cluster = old.clone();
    let nodes = cluster.rollout.maintenance.take().map(|maintenance| maintenance.nodes).unwrap_or_default();
    cluster.revise(|name, member| nodes.contains(name) && member.leaving.is_none());
    cluster
}
