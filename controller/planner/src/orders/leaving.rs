//! Orders that take out a node, a machine or the whole cluster.

use std::collections::BTreeSet;

use slipway_messages::{
    Problem,
    values::{Name, NodeName},
};
use slipway_model::{
    plan::volume_refusal,
    records::{Cluster, Leaving, Member, Origin, Trust, VmPhase},
};

use super::{Decision, ordered};
use crate::{
    Action, Change, EtcdView, Observed, Presence, machines,
    membership::departures,
    operations::{Intent, admit},
    proposal::halted_commands,
};

pub fn remove(
    old: &Cluster,
    name: &NodeName,
    how: Leaving,
    given_up: &BTreeSet<String>,
    etcd: &EtcdView,
    author: Option<&Name>,
    observed: &Observed,
) -> Result<Vec<Action>, Problem> {
    let Some((member, node)) = old.members.get(name).zip(observed.nodes.get(name)) else {
        return Err(format!("{name} is not in cluster {}", old.name).into());
    };
    if how == Leaving::Dead && is_only_hope_a_snapshot(old, name, observed) {
        admit(old, Intent::RemoveControlPlane, observed)?;
        let mut next = old.with_leaving(name, how);
        next.note_lost(&node.record.public_key);
        let record = ordered(next, author, "its nodes were removed");
        return Ok(vec![Action::Revoke(name.clone()), record, Action::Record(Change::Drop(name.clone()))]);
    }
    let must_leave = how == Leaving::Retained || !node.can_be_dropped(old, member);
    if must_leave {
        admit(
            old,
            if member.is_control_plane() { Intent::RemoveControlPlane } else { Intent::RemoveWorker },
            observed,
        )?;
        may_leave(old, name, how, observed, etcd)?;
    }
    // A VM that was to be retained still is, if the node is simply dropped.
    let how = if !must_leave && member.leaving == Some(Leaving::Retained) { Leaving::Retained } else { how };
    let (is_drained, mut next) = (must_leave && how != Leaving::Dead, with_tombstone(old, name, how, observed));
    match departures::give_up(&mut next, &[name].into(), given_up, observed) {
        Ok(losses) => volume_refusal(&losses).map_or(Ok(()), Err)?,
        // A key can be revoked with no API server. A dead node then waits for its volumes to be listed.
        Err(_) if !is_drained => {}
        Err(why) => return Err(why),
    }
    let (revoke, record) = (Action::Revoke(name.clone()), ordered(next, author, "its nodes were removed"));
    Ok(match (is_drained, must_leave) {
        (true, _) => vec![record],
        (false, true) => vec![revoke, record],
        (false, false) => vec![revoke, record, Action::Record(Change::Drop(name.clone()))],
    })
}

/// Whether it is the only control plane, is gone, and has left a snapshot. Its name is then free for the next.
fn is_only_hope_a_snapshot(cluster: &Cluster, name: &NodeName, observed: &Observed) -> bool {
    cluster.is_only_control_plane(name)
        && observed.nodes[name].presence == Presence::Offline
        && observed.apis.get(&cluster.uid).is_some_and(|api| api.error.is_some())
        && crate::recovery::snapshots::of(cluster, observed).iter().any(|(_, snapshot)| snapshot.proven)
}

pub fn delete_machine(
    old: &Cluster,
    name: &NodeName,
    given_up: &BTreeSet<String>,
    observed: &Observed,
) -> Result<Cluster, Problem> {
    if old.members.contains_key(name) {
        return Err(
            Problem::new(format!("{name} is a node of {}", old.name)).help(format!("`slipway node remove {name}`"))
        );
    }
    let vm = old.provisioned.machines.get(name).ok_or_else(|| format!("Slipway has made no machine {name}"))?;
    let mut cluster = old.clone();
    machines::end(&mut cluster, name);
    if vm.phase == VmPhase::Retained {
        // No more are made on it, so nothing need be kept of what is given up.
        let losses = departures::give_up(&mut cluster.clone(), &[name].into(), given_up, observed)?;
        volume_refusal(&losses).map_or(Ok(()), Err)?;
    }
    Ok(cluster)
}

pub fn delete(
    old: &Cluster,
    deletes_disks: bool,
    dead: bool,
    given_up: &BTreeSet<String>,
    author: Option<&Name>,
    observed: &Observed,
) -> Result<Decision, Problem> {
    // Only the API server knows which Nodes say that their VMs are to be retained.
    let is_unasked = old.live && !old.deleting && !observed.apis.contains_key(&old.uid);
    if is_unasked && !old.provisioned.machines.is_empty() {
        return Err(Problem::new("the controller has only just started").help("try again in a moment"));
    }
    let is_unheard =
        |name: &&NodeName| observed.nodes.get(*name).is_some_and(|node| node.presence == Presence::Unknown);
    if dead && let Some(name) = old.members.keys().find(is_unheard) {
        return Err(Problem::new(format!(
            "the controller has only just started, and does not know whether {name} is offline"
        ))
        .help("try again in a minute"));
    }
    let cluster = propose_deletion(old, deletes_disks, observed);
    if !dead && !old.deleting {
        may_delete(&cluster, observed)?;
    }
    let volumes = departures::of_deletion(&cluster, given_up, observed);
    volume_refusal(&volumes).map_or(Ok(()), Err)?;
    let is_gone = |name: &&NodeName| {
        let is_offline = observed.nodes.get(*name).is_some_and(|node| node.presence == Presence::Offline);
        dead && is_offline && !old.provisioned.machines.contains_key(*name)
    };
    let mut actions: Vec<_> = old.members.keys().filter(is_gone).cloned().map(Action::Revoke).collect();
    actions.push(ordered(cluster, author, "the cluster was deleted"));
    Ok(Decision { volumes, ..actions.into() })
}

/// Refuses an operator's order to take this member out, if it could not be carried out or looks like a slip.
/// `etcd` is a fresh look, for a control plane.
pub(crate) fn may_leave(
    cluster: &Cluster,
    name: &NodeName,
    how: Leaving,
    observed: &Observed,
    etcd: &EtcdView,
) -> Result<(), Problem> {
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
        _ if is_last => Err(Problem::new(format!("{name} is the only control plane of {0}", cluster.name))
            .help(format!("`slipway delete {0}` releases all its nodes", cluster.name))),
        Leaving::Removed if cluster.is_at_endpoint(member) && has_joined(name) => {
            Err(Problem::new(format!("the cluster's endpoint is the address of {name}"))
                .help("first give it another, such as an endpoint.vip"))
        }
        Leaving::Dead if is_online || is_ready => Err(Problem::new(format!(
            "{name} does not look dead: its {}",
            if is_online { "agent is not known to be offline" } else { "Node is Ready" }
        ))
        .help("leave out --dead; or power it off, and try again in a minute")),
        Leaving::Removed | Leaving::Retained if cluster.rollout.paused && member.leaving.is_none() => {
            Err(Problem::new("the rollout is paused, so no node leaves").help("`slipway rollout resume` first"))
        }
        Leaving::Removed if !is_online => Err(Problem::new(format!("the agent of {name} is offline"))
            .help("if the machine is gone for good, pass --dead")),
        Leaving::Removed | Leaving::Retained if member.leaving == Some(Leaving::Dead) => {
            Err(format!("{name} has been declared dead").into())
        }
        Leaving::Retained if member.leaving.is_some_and(|known| known != how) => {
            Err(format!("{name} is already being taken out, and reset").into())
        }
        _ if member.is_control_plane() && cluster.live => {
            etcd.refuses_removal(member).map_or(Ok(()), |why| Err(why.into()))
        }
        _ => Ok(()),
    }
}

/// Storing it again tries again a reset that failed.
pub(crate) fn with_tombstone(cluster: &Cluster, name: &NodeName, how: Leaving, observed: &Observed) -> Cluster {
    let mut next = cluster.with_leaving(name, how);
    next.rollout.cancelled = None;
    next.retry.extend(halted_commands(std::iter::once(name), observed));
    next
}

/// Refuses a deletion that could touch nothing now, and would reset a running cluster whenever its agents came back.
pub(crate) fn may_delete(deleted: &Cluster, observed: &Observed) -> Result<(), Problem> {
    let is_offline = |name| observed.nodes.get(name).is_some_and(|node| node.presence == Presence::Offline);
    let deletes_vms = deleted.provisioned.machines.values().any(|vm| vm.phase == VmPhase::Ending);
    match deleted.live && !deletes_vms && !deleted.members.is_empty() && deleted.members.keys().all(is_offline) {
        true => Err(Problem::new(format!("every agent of {} is offline, so nothing was done", deleted.name))
            .help("bring them back; or, if the machines are gone for good, pass --dead")),
        false => Ok(()),
    }
}

/// The tombstone, also of every machine that is not retained. Storing it again tries again the resets that failed.
pub(crate) fn propose_deletion(old: &Cluster, deletes_disks: bool, observed: &Observed) -> Cluster {
    let mut cluster = Cluster {
        deleting: true,
        trust: Trust::Sound,
        revision: old.revision + 1,
        retry: halted_commands(old.members.keys(), observed),
        ..old.clone()
    };
    cluster.members.values_mut().for_each(|member| member.revision = old.revision + 1);
    (cluster.provisioned.deletes_disks, cluster.rollout.cancelled) = (deletes_disks, None);
    for (name, vm) in cluster.provisioned.machines.iter_mut().filter(|(_, vm)| vm.is_wanted()) {
        let is_retained = machines::is_retained(old, name, observed);
        vm.phase = if is_retained { VmPhase::Retained } else { VmPhase::Ending };
        if let Some(member) = cluster.members.get_mut(name)
            && is_retained
        {
            member.leaving = Some(Leaving::Retained);
        }
    }
    cluster
}
