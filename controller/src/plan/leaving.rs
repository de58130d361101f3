//! Taking a member out: drain it, remove its member of etcd, reset it, and delete its Node. Its volumes stay.
//!
//! No step is recorded. Each is seen to be done, so the work goes on from wherever a crash left it.

use slipway_messages::values::NodeName;

use super::{EtcdView, Observed, ObservedNode, Presence, etcd, propose::halted_commands};
use crate::store::records::{Cluster, Leaving, Member, Origin};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    AwaitKubeadm,
    /// Another node of its pool goes first.
    Queued,
    AwaitApi,
    Drain,
    LeaveEtcd,
    Reset,
    DeleteNode,
    /// It is given an empty assignment.
    Release,
    /// It is dropped from the cluster's record.
    Drop,
}

pub fn step(
    cluster: &Cluster,
    name: &NodeName,
    member: &Member,
    how: Leaving,
    node: &ObservedNode,
    observed: &Observed,
) -> Step {
    if node.assigned_in(cluster).is_none() {
        return Step::Drop;
    }
    let (is_alive, is_resetting) = (how != Leaving::Dead, node.is_resetting());
    let api = observed.api(cluster);
    let (is_api_away, is_registered) =
        (cluster.live && api.is_none(), api.is_some_and(|api| api.nodes.contains_key(name.as_str())));

    if is_alive && !is_resetting {
        let is_drained = observed.is_drained(cluster, name);
        if node.runs_kubeadm() {
            return Step::AwaitKubeadm;
        } else if is_queued(cluster, name, member, observed) {
            return Step::Queued;
        } else if !is_drained && is_api_away {
            return Step::AwaitApi;
        } else if !is_drained && is_registered {
            return Step::Drain;
        }
    }
    if !is_resetting && member.is_control_plane() && cluster.live && !etcd::is_out(cluster, name, member, observed) {
        Step::LeaveEtcd
    } else if matches!(how, Leaving::ScaledDown | Leaving::Removed) && !node.is_reset() {
        Step::Reset
    } else if is_api_away {
        Step::AwaitApi
    } else if is_registered {
        Step::DeleteNode
    } else if is_alive {
        Step::Release
    } else {
        Step::Drop
    }
}

/// A turn of a rollout ends first. One that has begun goes on. Next is a control plane whose etcd is down, since the others may not go before it.
fn is_queued(cluster: &Cluster, name: &NodeName, member: &Member, observed: &Observed) -> bool {
    let is_down = |member: &Member| {
        member.is_control_plane()
            && etcd::view(cluster, observed)
                .is_some_and(|view| !view.members.is_empty() && !view.healthy.contains_key(&member.address()))
    };
    let leavers = cluster
        .members
        .iter()
        .filter(|(_, other)| other.pool == member.pool && other.leaving.is_some_and(|how| how != Leaving::Dead));
    let is_draining = |name: &NodeName| observed.drains.get(name).is_some_and(|drain| drain.waiting_for.is_some());
    let first = leavers
        .min_by_key(|(name, member)| (!is_draining(name), !is_down(member), !observed.drains.contains_key(*name)));
    let is_rolling = cluster.rollout.turns.keys().any(|other| cluster.members[other].pool == member.pool);
    is_rolling || (!observed.drains.contains_key(name) && first.is_some_and(|(first, _)| first != name))
}

/// Refuses an operator's order to take this member out, if it could not be carried out or looks like a slip.
/// `etcd` is a fresh look, for a control plane.
pub fn may_leave(
    cluster: &Cluster,
    name: &NodeName,
    how: Leaving,
    observed: &Observed,
    etcd: &EtcdView,
) -> Result<(), String> {
    let (member, is_online) =
        (&cluster.members[name], observed.nodes.get(name).is_some_and(|node| node.presence != Presence::Offline));
    let is_ready =
        observed.api(cluster).is_some() && observed.kube_node(cluster, name).is_some_and(|found| found.ready);
    let has_joined = |other: &NodeName| observed.nodes.get(other).is_some_and(|node| node.has_joined(cluster));
    // One that is leaving can outlive the last that was to stay. It then waits for a new one to join.
    let outlives = |other: &Member| other.leaving.is_none() || (how == Leaving::Dead && other.leaving != Some(how));
    let is_last = member.is_control_plane()
        && (has_joined(name) || member.origin == Origin::Founder)
        && !cluster.control_planes().any(|(other, member)| other != name && has_joined(other) && outlives(member));
    match how {
        _ if cluster.deleting => Err(format!("cluster {} is being deleted", cluster.name)),
        _ if cluster.restore.is_some() && member.is_control_plane() => {
            Err("a snapshot is being restored\nhelp: if a machine is gone, restore it again with --dead".into())
        }
        _ if is_last => Err(format!(
            "{name} is the only control plane of {0}\nhelp: `slipway delete {0}` releases all its nodes",
            cluster.name
        )),
        Leaving::Dead if is_online || is_ready => Err(format!(
            "{name} does not look dead: its {}\nhelp: leave out --dead; or power it off, and try again in a minute",
            if is_online { "agent is not known to be offline" } else { "Node is Ready" }
        )),
        Leaving::Removed if !is_online => {
            Err(format!("the agent of {name} is offline\nhelp: if the machine is gone for good, pass --dead"))
        }
        Leaving::Removed | Leaving::Retained if member.leaving == Some(Leaving::Dead) => {
            Err(format!("{name} has been declared dead"))
        }
        Leaving::Retained if member.leaving.is_some_and(|known| known != how) => {
            Err(format!("{name} is already being taken out, and reset"))
        }
        _ => observed
            .frozen(&cluster.name)
            .or(etcd.refuses_removal(member).filter(|_| member.is_control_plane() && cluster.live))
            .map_or(Ok(()), Err),
    }
}

/// Storing it again tries again a reset that failed.
pub fn with_tombstone(cluster: &Cluster, name: &NodeName, how: Leaving, observed: &Observed) -> Cluster {
    let mut next = cluster.with_leaving(name, how);
    next.retry.extend(halted_commands(std::iter::once(name), observed));
    next
}
