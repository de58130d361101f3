//! Orders that steer the rollout, or add to it.

use slipway_messages::{Problem, values::NodeName};
use slipway_model::records::{Cluster, Maintenance, Recurrence, Rollout};

use crate::{
    Observed,
    proposal::{halted_commands, node_plan},
};

pub fn unstopped(old: &Rollout) -> Rollout {
    let mut rollout = Rollout { stopped: None, cancelled: None, ignores_window: false, ..old.clone() };
    rollout.turns.values_mut().for_each(|turn| turn.has_failed = false);
    rollout
}

pub fn paused(old: &Cluster, paused: bool) -> Cluster {
    Cluster { rollout: Rollout { paused, ..old.rollout.clone() }, ..old.clone() }
}

pub fn retry(old: &Cluster, observed: &Observed) -> Cluster {
    let retry = halted_commands(old.members.keys(), observed);
    let mut cluster = Cluster { rollout: unstopped(&old.rollout), retry, ..old.clone() };
    cluster.revise(|name, _| observed.nodes.get(name).is_some_and(|node| node.halted().is_some()));
    cluster
}

pub fn maintain(old: &Cluster, maintenance: Maintenance, observed: &Observed) -> Result<Cluster, Problem> {
    if old.rollout.stopped.is_some() {
        return Err(Problem::new("a rollout has stopped").help("see `slipway status`"));
    }
    let is_in_service = |name| {
        old.members.get(name).is_some_and(|member| member.leaving.is_none())
            && observed.nodes.get(name).is_some_and(|node| node.has_joined(old))
    };
    if let Some(name) = maintenance.nodes.iter().find(|name| !is_in_service(*name)) {
        let is_leaving = old.members.get(name).is_some_and(|member| member.leaving.is_some());
        let cause = format!("{name} {} {}", if is_leaving { "is leaving" } else { "has not joined" }, old.name);
        return Err(Problem::new(cause).help("`slipway run` reaches any node"));
    }
    let script = maintenance.script.as_ref().map_or(0, |script| serde_json::json!(script).to_string().len());
    let is_too_long = |name: &&NodeName| {
        observed.nodes[*name].assigned.iter().any(|assigned| !node_plan::fits(&assigned.assignment.commands, script))
    };
    if let Some(name) = maintenance.nodes.iter().find(is_too_long) {
        return Err(format!("with this script, the commands of {name} pass the limit of 1000 KiB").into());
    }
    let mut cluster = old.clone();
    cluster.revise(|name, _| maintenance.nodes.contains(name));
    cluster.rollout.maintenance = Some(maintenance);
    Ok(cluster)
}

pub fn schedule(old: &Cluster, recurrence: Recurrence, observed: &Observed) -> Result<Cluster, Problem> {
    maintain(old, recurrence.work.clone(), observed)?;
    Ok(Cluster { rollout: Rollout { recurrence: Some(recurrence), ..old.rollout.clone() }, ..old.clone() })
}
