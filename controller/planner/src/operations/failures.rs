//! An order that destroys, and is stuck before it has touched a node, is over. Its command has failed by then, and
//! nobody expects the order to be carried out when the cause goes away.

use std::collections::BTreeSet;

use slipway_messages::{
    command::Command,
    values::{NodeName, first_line},
};
use slipway_model::{
    records::{Cluster, Leaving, OperationOutcome, Roll, Work},
    status::{ClusterPhase, ClusterStatus, NodePhase},
};

use super::Mode;
use crate::{Change, Observed, ObservedNode, machines, membership::leaving, status::as_it_stands};

pub fn failed_order(cluster: &Cluster, observed: &Observed) -> Option<Change> {
    let work = untouched(cluster, observed)?;
    let status = as_it_stands(cluster, observed);
    (status.phase == ClusterPhase::Stuck)
        .then(|| super::cancel(cluster, work, OperationOutcome::Failed, &cause(&status)))
}

/// An order that would go on by itself, and has no node in hand. One that is paused or stopped waits for an operator,
/// and nothing that is stuck before its maintenance window opens is a failure of it.
pub fn untouched(cluster: &Cluster, observed: &Observed) -> Option<Work> {
    let rollout = &cluster.rollout;
    if !Mode::of(cluster).is_ordinary() || rollout.paused {
        return None;
    }
    if let Some(maintenance) = &rollout.maintenance
        && rollout.stopped.is_none()
        && cluster.window_opens(observed.now).is_none()
        && rollout.turns.keys().all(|name| !maintenance.nodes.contains(name))
    {
        return Some(Work::Maintenance { id: maintenance.id });
    }
    let leavers = cluster.members.iter().filter(|(_, member)| member.leaving.is_some_and(|how| how != Leaving::Dead));
    let mut nodes: BTreeSet<NodeName> = leavers.map(|(name, _)| name.clone()).collect();
    let is_in_hand = |name: &NodeName| {
        leaving::is_cleared(cluster, name, observed)
            || observed.drains.contains_key(name)
            || observed.kube_node(cluster, name).is_some_and(|found| found.cordoned)
    };
    if nodes.iter().any(|name| is_in_hand(name) && !leaving::is_blocked(cluster, name, observed)) {
        return None;
    }
    // The manifest itself asks for a replacement, so that would only be ordered again.
    nodes.retain(|name| !machines::is_outdated(cluster, name) && !cluster.provisioned.is_canary(name));
    (!nodes.is_empty()).then_some(Work::Removal { nodes, scales_down: false })
}

/// Without the advice, which was for an order that goes on.
fn cause(status: &ClusterStatus) -> String {
    let mut stuck: Vec<_> = status.nodes.iter().filter(|node| node.phase == NodePhase::Stuck).collect();
    stuck.sort_by_key(|node| !node.leaving);
    let of_nodes = stuck.iter().map(|node| format!("{}: {}", node.name, node.message.cause));
    let of_machines = status
        .machines
        .iter()
        .filter_map(|machine| Some(format!("{}: {}", machine.name, first_line(&machine.problem.as_ref()?.cause))));
    let of_cluster = status.problem.iter().map(|problem| problem.cause.clone());
    let of_cluster = of_cluster.chain(status.conditions.iter().map(|condition| condition.cause.clone()));
    Vec::from_iter(of_nodes.chain(of_machines).chain(of_cluster).take(5)).join("\n")
}

impl ObservedNode {
    /// Whether its list has yet to carry out a restore or a maintenance that the record no longer asks for, since
    /// that was cancelled, or was dropped as the cluster was adopted.
    pub fn holds_void_order(&self, cluster: &Cluster) -> bool {
        let Some(assigned) = self.assigned_in(cluster) else { return false };
        let is_done = |index: usize| {
            self.progress().and_then(|progress| progress.steps.get(index)).is_some_and(|step| step.state.succeeded())
        };
        let is_void = |command: &Command| match command {
            Command::EtcdRestore(own) => cluster.restore.as_ref().is_none_or(|restore| restore.token != own.token),
            _ if matches!(assigned.stage.roll, Roll::Changing { .. }) => false,
            Command::Shell(shell) => shell.name == crate::render::commands::MAINTENANCE,
            other => matches!(other, Command::Reboot(_)),
        };
        assigned.assignment.commands.iter().enumerate().any(|(index, command)| is_void(command) && !is_done(index))
    }
}
