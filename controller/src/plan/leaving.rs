//! Taking a member out: drain it, remove its member of etcd, reset it, and delete its Node. Its volumes stay.
//!
//! One step is recorded: that the member is cleared to go. Until then it can be held, or called back. The others are
//! seen to be done, so the work goes on from wherever a crash left it.

use slipway_messages::values::NodeName;

use super::{
    Change, EtcdView, Observed, ObservedNode, Presence, VolumeLoss, departures, etcd,
    lapses::{Order, call_off},
    machines,
    propose::halted_commands,
};
use crate::store::{
    made::VmPhase,
    records::{Cluster, Leaving, Member, Origin},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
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
) -> Step {
    if node.assigned_in(cluster).is_none() {
        return Step::Drop;
    }
    let (is_alive, is_resetting) = (how != Leaving::Dead, node.is_resetting());
    let api = observed.api(cluster);
    let (is_api_away, is_registered) =
        (cluster.live && api.is_none(), api.is_some_and(|api| api.nodes.contains_key(name.as_str())));

    let is_cleared = is_cleared(cluster, name, observed);
    if is_alive && !is_cleared {
        let must_drain = is_registered && !observed.is_drained(cluster, name);
        return if node.runs_kubeadm() {
            Step::AwaitKubeadm
        } else if cluster.rollout.paused && !cluster.made.is_canary(name) {
            Step::Paused
        } else if is_queued(cluster, name, member, observed) {
            Step::Queued
        } else if is_api_away {
            Step::AwaitApi
        } else if must_drain && observed.drains.contains_key(name) {
            Step::Drain
        } else {
            held_by_volumes(cluster, name, observed)
                .unwrap_or_else(|| if must_drain { Step::Drain } else { clearance(cluster, member, node, observed) })
        };
    }
    if !is_resetting && member.is_control_plane() && cluster.live && !etcd::is_out(cluster, name, member, observed) {
        Step::LeaveEtcd
    } else if matches!(how, Leaving::ScaledDown | Leaving::Removed) && !node.is_reset() {
        Step::Reset
    } else if is_api_away {
        Step::AwaitApi
    } else if !is_cleared {
        // A dead member of etcd does not wait for this, since the cluster needs it gone.
        held_by_volumes(cluster, name, observed).unwrap_or(Step::Clear)
    } else if is_registered {
        Step::DeleteNode
    } else if is_alive {
        Step::Release
    } else {
        Step::Drop
    }
}

fn clearance(cluster: &Cluster, member: &Member, node: &ObservedNode, observed: &Observed) -> Step {
    let is_spare = || etcd::view(cluster, observed).is_some_and(|view| view.refuses_removal(member).is_none());
    if node.presence != Presence::Online && member.leaving != Some(Leaving::Retained) {
        Step::AwaitAgent
    } else if member.is_control_plane() && cluster.live && !is_spare() {
        Step::AwaitEtcd
    } else {
        Step::Clear
    }
}

/// Whether its drain, which can be undone, is all that has been done to it, and all that can be.
pub fn is_blocked(cluster: &Cluster, name: &NodeName, observed: &Observed) -> bool {
    let member = &cluster.members[name];
    let next = member
        .leaving
        .zip(observed.nodes.get(name))
        .map(|(how, node)| step(cluster, name, member, how, node, observed));
    matches!(next, Some(Step::AwaitAgent | Step::AwaitEtcd))
}

pub fn is_cleared(cluster: &Cluster, name: &NodeName, observed: &Observed) -> bool {
    cluster.rollout.cleared.contains(name) || observed.nodes.get(name).is_some_and(ObservedNode::is_resetting)
}

/// A volume may have been made since the order, and until the last pod has gone.
fn held_by_volumes(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Option<Step> {
    if !cluster.live {
        return None;
    }
    let Some(storage) = departures::storage(cluster, observed) else { return Some(Step::ListVolumes) };
    let mut losses = departures::losses(cluster, &[name].into(), storage, observed);
    losses.retain(|loss| !loss.given_up);
    if !losses.is_empty() {
        return Some(Step::HoldsVolumes(losses));
    }
    let drained_at = observed.drains.get(name).map(|drain| drain.at);
    departures::fresh_storage(cluster, observed, drained_at).is_none().then_some(Step::ListVolumes)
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
    let has_begun = |name: &NodeName| observed.drains.contains_key(name) || cluster.rollout.cleared.contains(name);
    let first = leavers.min_by_key(|(name, member)| (!is_draining(name), !is_down(member), !has_begun(name)));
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
        Leaving::Removed | Leaving::Retained if cluster.rollout.paused && member.leaving.is_none() => {
            Err("the rollout is paused, so no node leaves\nhelp: `slipway rollout resume` first".into())
        }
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
    next.rollout.called_off = None;
    next.retry.extend(halted_commands(std::iter::once(name), observed));
    next
}

/// Calls a leaver back. It is uncordoned, and stays.
pub fn cancel(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Result<Change, String> {
    match cluster.members[name].leaving {
        _ if cluster.deleting => Err(format!("cluster {} is being deleted", cluster.name)),
        _ if let Some(why) = observed.frozen(&cluster.name) => Err(why),
        None => Err(format!("{name} is not leaving")),
        Some(Leaving::Dead) => Err(format!("{name} has been declared dead")),
        _ if is_cleared(cluster, name, observed) => Err(format!("{name} is drained, and past recall")),
        _ if machines::is_outdated(cluster, name) || cluster.made.is_canary(name) => Err(format!(
            "the manifest has no place for the machine of {name}\nhelp: edit the manifest back; or `slipway rollout pause`"
        )),
        _ => Ok(call_off(cluster, Order::Removal(vec![name.clone()]), "an operator said so")),
    }
}

/// Refuses a deletion that could touch nothing now, and would reset a running cluster whenever its agents came back.
pub fn may_delete(deleted: &Cluster, observed: &Observed) -> Result<(), String> {
    let is_offline = |name| observed.nodes.get(name).is_some_and(|node| node.presence == Presence::Offline);
    let deletes_vms = deleted.made.machines.values().any(|vm| vm.phase == VmPhase::Ending);
    match deleted.live && !deletes_vms && !deleted.members.is_empty() && deleted.members.keys().all(is_offline) {
        true => Err(format!(
            "every agent of {} is offline, so nothing was done\nhelp: bring them back; or, if the machines are gone for good, pass --dead",
            deleted.name
        )),
        false => Ok(()),
    }
}
