//! Taking a member out: drain it, remove its member of etcd, reset it, and delete its Node. Its volumes stay.
//!
//! One step is recorded: that the member is cleared to go. Until then it can be held, or called back. The others are
//! seen to be done, so the work goes on from wherever a crash left it.

use slipway_messages::{Problem, values::NodeName};
use slipway_model::{
    plan::VolumeLoss,
    records::{Cluster, Leaving, Member},
};

use super::{departures, etcd};
use crate::{Observed, ObservedNode, Presence, machines};

#[derive(Clone, Debug, PartialEq)]
pub enum LeaveStep {
    AwaitKubeadm,
    Paused,
    /// Another node of its pool goes first.
    Queued,
    AwaitApi,
    ListVolumes,
    /// These have not been given up.
    HoldsVolumes(Vec<VolumeLoss>),
    Drain,
    /// It is not cleared for a reset that cannot be carried out now.
    AwaitAgent,
    /// Nor while etcd cannot spare it.
    AwaitEtcd,
    Clear,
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
) -> LeaveStep {
    if node.assigned_in(cluster).is_none() {
        return LeaveStep::Drop;
    }
    let (is_alive, is_resetting) = (how != Leaving::Dead, node.is_resetting());
    let api = observed.api(cluster);
    let (is_api_away, is_registered) =
        (cluster.live && api.is_none(), api.is_some_and(|api| api.nodes.contains_key(name.as_str())));

    let is_cleared = is_cleared(cluster, name, observed);
    if is_alive && !is_cleared {
        // The watch may not show yet the Node of one that has just joined.
        let may_have_pods = is_registered || (cluster.live && node.has_joined(cluster));
        let must_drain = may_have_pods && !observed.is_drained(cluster, name);
        return if node.runs_kubeadm() {
            LeaveStep::AwaitKubeadm
        } else if cluster.rollout.paused && !cluster.provisioned.is_canary(name) {
            LeaveStep::Paused
        } else if is_queued(cluster, name, member, observed) {
            LeaveStep::Queued
        } else if is_api_away {
            LeaveStep::AwaitApi
        } else if must_drain && observed.drains.contains_key(name) {
            LeaveStep::Drain
        } else {
            held_by_volumes(cluster, name, observed).unwrap_or_else(|| {
                if must_drain { LeaveStep::Drain } else { clearance(cluster, member, node, observed) }
            })
        };
    }
    if !is_resetting && member.is_control_plane() && cluster.live && !etcd::is_out(cluster, name, member, observed) {
        LeaveStep::LeaveEtcd
    } else if matches!(how, Leaving::ScaledDown | Leaving::Removed) && !node.is_reset() {
        LeaveStep::Reset
    } else if is_api_away {
        LeaveStep::AwaitApi
    } else if !is_cleared {
        // A dead member of etcd does not wait for this, since the cluster needs it gone.
        held_by_volumes(cluster, name, observed).unwrap_or(LeaveStep::Clear)
    } else if is_registered {
        LeaveStep::DeleteNode
    } else if is_alive {
        LeaveStep::Release
    } else {
        LeaveStep::Drop
    }
}

fn clearance(cluster: &Cluster, member: &Member, node: &ObservedNode, observed: &Observed) -> LeaveStep {
    let is_spare = || etcd::view(cluster, observed).is_some_and(|view| view.refuses_removal(member).is_none());
    if node.presence != Presence::Online && member.leaving != Some(Leaving::Retained) {
        LeaveStep::AwaitAgent
    } else if member.is_control_plane() && cluster.live && !is_spare() {
        LeaveStep::AwaitEtcd
    } else {
        LeaveStep::Clear
    }
}

/// Whether its drain, which can be undone, is all that has been done to it, and all that can be.
pub fn is_blocked(cluster: &Cluster, name: &NodeName, observed: &Observed) -> bool {
    let member = &cluster.members[name];
    let next = member
        .leaving
        .zip(observed.nodes.get(name))
        .map(|(how, node)| step(cluster, name, member, how, node, observed));
    matches!(next, Some(LeaveStep::AwaitAgent | LeaveStep::AwaitEtcd))
}

pub fn is_cleared(cluster: &Cluster, name: &NodeName, observed: &Observed) -> bool {
    cluster.rollout.cleared.contains(name) || observed.nodes.get(name).is_some_and(ObservedNode::is_resetting)
}

/// A volume may have been made since the order, and until the last pod has gone.
fn held_by_volumes(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Option<LeaveStep> {
    if !cluster.live {
        return None;
    }
    let Some(storage) = departures::storage(cluster, observed) else { return Some(LeaveStep::ListVolumes) };
    let mut losses = departures::losses(cluster, &[name].into(), storage, observed);
    losses.retain(|loss| !loss.given_up);
    if !losses.is_empty() {
        return Some(LeaveStep::HoldsVolumes(losses));
    }
    let drained_at = observed.drains.get(name).map(|drain| drain.at);
    departures::fresh_storage(cluster, observed, drained_at).is_none().then_some(LeaveStep::ListVolumes)
}

/// A turn of a rollout ends first. One that has begun goes on. Next is a control plane whose etcd is down, since the others may not go before it.
fn is_queued(cluster: &Cluster, name: &NodeName, member: &Member, observed: &Observed) -> bool {
    let is_down = |member: &Member| {
        member.is_control_plane()
            && etcd::view(cluster, observed)
                .is_some_and(|view| !view.members.is_empty() && !view.healthy.contains_key(&member.address()))
    };
    let mut leavers = cluster
        .members
        .iter()
        .filter(|(_, other)| other.pool == member.pool && other.leaving.is_some_and(|how| how != Leaving::Dead));
    let is_draining = |name: &NodeName| observed.drains.get(name).is_some_and(|drain| drain.waiting_for.is_some());
    let has_begun = |name: &NodeName| observed.drains.contains_key(name) || cluster.rollout.cleared.contains(name);
    let place = |name, member| (!is_draining(name), !is_down(member), !has_begun(name), name);
    let own_place = place(name, member);
    let is_rolling = cluster.rollout.turns.keys().any(|other| cluster.members[other].pool == member.pool);
    is_rolling
        || (!observed.drains.contains_key(name) && leavers.any(|(other, member)| place(other, member) < own_place))
}

/// Why it is too late to keep this node, if it is.
pub fn refuses_recall(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Option<Problem> {
    Some(match cluster.members.get(name).and_then(|member| member.leaving) {
        None => format!("{name} is not leaving").into(),
        Some(Leaving::Dead) => format!("{name} has been declared dead").into(),
        _ if is_cleared(cluster, name, observed) => format!("{name} is drained, and past recall").into(),
        _ if machines::is_outdated(cluster, name) || cluster.provisioned.is_canary(name) => {
            Problem::new(format!("the manifest has no place for the machine of {name}"))
                .help("edit the manifest back; or `slipway rollout pause`")
        }
        _ => return None,
    })
}

/// It is then uncordoned, like any member with a cordon of Slipway's and no turn.
pub fn recall(cluster: &mut Cluster, name: &NodeName) {
    cluster.members.entry(name.clone()).and_modify(|member| member.leaving = None);
    cluster.rollout.forfeited.remove(name);
}
