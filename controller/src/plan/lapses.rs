//! An order that destroys, and is stuck before it has touched a node, is over. Its command has failed by then, and
//! nobody expects the order to be carried out when the cause goes away.

use slipway_messages::{
    command::Command,
    values::{NodeName, first_line},
};

use super::{
    Action, Change, ClusterPhase, ClusterStatus, NodePhase, Observed, ObservedNode, advance::next_actions, leaving,
    machines, status::as_it_stands,
};
use crate::store::{
    records::{Cluster, Leaving},
    upkeep::{Maintenance, Roll},
};

/// Of the reason that the record keeps.
const MAX_REASON: usize = 2000;

#[derive(Debug, PartialEq)]
pub enum Order {
    Restore,
    Maintenance,
    Removal(Vec<NodeName>),
}

pub fn advance(cluster: &Cluster, observed: &Observed) -> Vec<Action> {
    let lapsed = untouched(cluster, observed).and_then(|order| {
        let status = Some(as_it_stands(cluster, observed)).filter(|status| status.phase == ClusterPhase::Stuck)?;
        Some(call_off(cluster, order, &cause(&status)))
    });
    lapsed.map_or_else(|| next_actions(cluster, observed), |change| vec![Action::Record(change)])
}

/// No command learns that its order is stuck before that order has been called off.
pub fn status(cluster: &Cluster, observed: &Observed) -> ClusterStatus {
    let mut status = as_it_stands(cluster, observed);
    if status.phase == ClusterPhase::Stuck && untouched(cluster, observed).is_some() {
        status.phase = ClusterPhase::Working;
    }
    status
}

pub fn call_off(cluster: &Cluster, order: Order, why: &str) -> Change {
    let spell = |names: Vec<&NodeName>| {
        let more = if names.len() > 10 { format!(" and {} more", names.len() - 10) } else { String::new() };
        Vec::from_iter(names.iter().take(10).map(|name| name.as_str())).join(", ") + &more
    };
    let what = match &order {
        Order::Restore => {
            let snapshot = cluster.restore.as_ref().map_or("", |restore| restore.snapshot.as_str());
            format!("the restore of {snapshot} was called off before it touched etcd")
        }
        Order::Maintenance => {
            let nodes = cluster.rollout.maintenance.iter().flat_map(|maintenance| &maintenance.nodes);
            format!("the maintenance of {} was called off before it began there", spell(nodes.collect()))
        }
        Order::Removal(nodes) => format!("the removal of {} was called off", spell(nodes.iter().collect())),
    };
    // The first line has no output of a program in it, so that viewers and events may have it.
    Change::CallOff(order, format!("{what}\n{why:.MAX_REASON$}"))
}

/// An order that would go on by itself, and has no node in hand. One that is paused or stopped waits for an operator.
fn untouched(cluster: &Cluster, observed: &Observed) -> Option<Order> {
    let rollout = &cluster.rollout;
    if cluster.deleting || cluster.restore.is_some() || rollout.paused {
        return None;
    }
    let is_waiting = |maintenance: &Maintenance| rollout.turns.keys().all(|name| !maintenance.nodes.contains(name));
    if rollout.stopped.is_none() && rollout.maintenance.as_ref().is_some_and(is_waiting) {
        return Some(Order::Maintenance);
    }
    let leavers = cluster.members.iter().filter(|(_, member)| member.leaving.is_some_and(|how| how != Leaving::Dead));
    let mut leavers: Vec<NodeName> = leavers.map(|(name, _)| name.clone()).collect();
    let is_in_hand = |name: &NodeName| {
        leaving::is_cleared(cluster, name, observed)
            || observed.drains.contains_key(name)
            || observed.kube_node(cluster, name).is_some_and(|found| found.cordoned)
    };
    if leavers.iter().any(|name| is_in_hand(name) && !leaving::is_blocked(cluster, name, observed)) {
        return None;
    }
    // The manifest itself asks for a replacement, so that would only be ordered again.
    leavers.retain(|name| !machines::is_outdated(cluster, name) && !cluster.made.is_canary(name));
    (!leavers.is_empty()).then_some(Order::Removal(leavers))
}

/// Without the advice, which was for an order that goes on.
fn cause(status: &ClusterStatus) -> String {
    let without_help = |text: &str| text.split("\nhelp: ").next().unwrap_or(text).to_owned();
    let mut stuck: Vec<_> = status.nodes.iter().filter(|node| node.phase == NodePhase::Stuck).collect();
    stuck.sort_by_key(|node| !node.leaving);
    let of_nodes = stuck.iter().map(|node| format!("{}: {}", node.name, without_help(&node.message)));
    let of_machines =
        status.machines.iter().filter_map(|own| Some(format!("{}: {}", own.name, first_line(own.problem.as_ref()?))));
    Vec::from_iter(of_nodes.chain(of_machines).chain(status.problem.as_deref().map(without_help)).take(5)).join("\n")
}

impl ObservedNode {
    /// Whether its list has yet to carry out a restore or a maintenance that the record no longer asks for, since
    /// that was called off, or was dropped as the cluster was adopted.
    pub fn holds_void_order(&self, cluster: &Cluster) -> bool {
        let Some(assigned) = self.assigned_in(cluster) else { return false };
        let is_done = |index: usize| {
            self.progress().and_then(|progress| progress.steps.get(index)).is_some_and(|step| step.state.succeeded())
        };
        let is_void = |command: &Command| match command {
            Command::EtcdRestore(own) => cluster.restore.as_ref().is_none_or(|restore| restore.token != own.token),
            _ if matches!(assigned.stage.roll, Roll::Changing { .. }) => false,
            Command::Shell(shell) => shell.name == super::commands::MAINTENANCE,
            other => matches!(other, Command::Reboot(_)),
        };
        assigned.assignment.commands.iter().enumerate().any(|(index, command)| is_void(command) && !is_done(index))
    }
}
