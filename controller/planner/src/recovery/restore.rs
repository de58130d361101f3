//! How a snapshot of etcd is restored. Until a member is granted leave to stop its etcd, any failure cancels it.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use slipway_messages::{
    Problem,
    assignment::StepState,
    command::{Command, EtcdRestore, EtcdUnpack, TakeoverStage},
    values::{Name, NodeName},
};
use slipway_model::records::{
    Assigned, Cluster, Leaving, OperationOutcome, Restore, Roll, Rotation, Snapshot, Stage, Undo, Work, takeover_in,
};
use uuid::Uuid;

use super::{founding, rotation};
use crate::{
    Action, Change, KubeNode, Observed, ObservedNode, Presence,
    membership::marks::{CONTROL_PLANE_LABEL, POOL_LABEL},
    operations,
    render::{
        assignment::{AUTOMATIC_RETRIES, assign_list},
        commands::{Rendered, Subject},
        kubeadm,
    },
    rollout::fallback::Fallback,
};

/// What etcd's guide to recovery uses: more than a week's revisions at 1500 a second.
const REVISION_BUMP: u64 = 1_000_000_000;
/// For every member to fetch and unpack the snapshot.
const PATIENCE: SignedDuration = SignedDuration::from_hours(1);

/// The record with which a restore begins, but for the new control planes if it needs any. `dead` are the control planes that the operator says are gone for good.
pub fn restore(
    old: &Cluster,
    (id, snapshot): (&Name, &Snapshot),
    dead: &BTreeSet<NodeName>,
    token: Uuid,
    observed: &Observed,
) -> Result<Cluster, Problem> {
    if old.uid != snapshot.source.cluster_uid {
        return Err(format!("{id} is of an earlier cluster named {}, with other keys", old.name).into());
    }
    let old = &undone(old);
    if let Some(name) = dead.iter().find(|name| old.control_planes().all(|(other, _)| other != *name)) {
        return Err(format!("{name} is not a control plane of {}", old.name).into());
    }
    let listed = observed.apis.get(&old.uid).into_iter().flat_map(|api| &api.nodes);
    let mut control_planes = listed.filter(|(_, found)| found.labels.contains_key(CONTROL_PLANE_LABEL));
    if old.takeover.is_some()
        && let Some((name, _)) =
            control_planes.find(|(name, _)| old.members.keys().all(|member| member.as_str() != *name))
    {
        let cause = format!("{name} has been joined by hand, and its etcd would go on with the old data");
        return Err(Problem::new(cause).help("enrol it, and apply what `slipway import` prints"));
    }
    let (mut cluster, mut members) = (old.clone(), BTreeSet::new());
    for (name, _) in old.control_planes().filter(|(_, member)| member.leaving != Some(Leaving::Dead)) {
        let Some(node) = observed.nodes.get(name) else { continue };
        match (dead.contains(name), node.presence) {
            (true, Presence::Offline) => cluster = cluster.with_leaving(name, Leaving::Dead),
            (true, _) => return Err(format!("{name} does not look dead: its agent is not known to be offline").into()),
            _ if node.is_resetting() || !node.has_begun(old) => {}
            (_, Presence::Online) if node.has_joined(old) && !node.duplicated => drop(members.insert(name.clone())),
            (_, Presence::Online) => {
                return Err(Problem::new(format!("{name} is joining, or has a duplicate")).help("see `slipway status`"));
            }
            _ => {
                let help = format!("bring it back; or, if the machine is gone for good, pass --dead {name}");
                return Err(
                    Problem::new(format!("the agent of {name} is offline, and its etcd may still run")).help(help)
                );
            }
        }
    }
    if members.is_empty() && !old.is_being_founded_anew() && observed.api(old).is_some() {
        let help = "start the agents of the control planes, or power those machines off";
        return Err(Problem::new("the API server still answers, so a second one would split the cluster").help(help));
    }
    let dead = cluster.control_planes().filter(|(_, member)| member.leaving == Some(Leaving::Dead));
    let keys: Vec<_> = dead.filter_map(|(name, _)| Some(observed.nodes.get(name)?.record.public_key.clone())).collect();
    keys.iter().for_each(|key| cluster.note_lost(key));
    // The key that writes stays first, so the new list of keys does no harm if the restore is cancelled. During a
    // takeover, no Secret has yet been under any other than the cluster's own.
    if old.takeover.is_none() {
        let keys = &mut cluster.keys.encryption_keys;
        keys.extend(
            snapshot.source.encryption_keys.iter().filter(|key| !old.keys.encryption_keys.contains(key)).cloned(),
        );
        let is_newest_first = keys.iter().all(|key| key.number <= keys[0].number);
        cluster.rotation =
            (keys.len() > 1).then_some(if is_newest_first { Rotation::Rewriting } else { Rotation::Adding });
    } else if members.is_empty()
        && let Some(found) = snapshot.source.encryption_keys.iter().find(|key| key.is_found())
    {
        // Its owner may have changed that since it was imported.
        cluster.keys.encryption_keys[0] = found.clone();
    }

    // Each restore since the snapshot may have raised the revision by as much.
    cluster.restores = old.restores.max(snapshot.source.restores) + 1;
    let undo = Undo {
        ordered_at: observed.now,
        encryption_keys: old.keys.encryption_keys.clone(),
        rotation: old.rotation,
        restores: old.restores,
        restore: old.restore.clone(),
    };
    cluster.revise(|name, _| members.contains(name));
    cluster.rollout.cancelled = None;
    cluster.restore = Some(Restore {
        token,
        snapshot: id.clone(),
        sha256: snapshot.database_sha256().clone(),
        revision_bump: (cluster.restores - snapshot.source.restores) * REVISION_BUMP,
        restores_before: old.finished_restores(),
        founds: members.is_empty(),
        // With no etcd left to spare, there is nothing to go back to.
        undo: (!members.is_empty()).then(|| undo.into()),
        members,
    });
    Ok(cluster)
}

/// The record without a restore that has not begun. Those that were declared dead stay so.
pub(crate) fn undone(old: &Cluster) -> Cluster {
    let mut cluster = old.clone();
    if let Some(Restore { members, undo: Some(undo), .. }) = old.restore.clone() {
        (cluster.keys.encryption_keys, cluster.rotation) = (undo.encryption_keys, undo.rotation);
        (cluster.restores, cluster.restore) = (undo.restores, undo.restore);
        cluster.revise(|name, _| members.contains(name));
    }
    cluster
}

/// Why a restore that has not begun is over. The agent would try again for ever, and an operator be long gone.
fn failure(restore: &Restore, observed: &Observed) -> Option<String> {
    let ordered_at = restore.undo.as_ref()?.ordered_at;
    if ordered_at < observed.drivers.since {
        return Some("the controller has restarted".into());
    } else if ordered_at + PATIENCE < observed.now {
        return Some("the control planes were not ready for it within an hour".into());
    }
    restore.members.iter().find_map(|name| {
        let Some(node) = observed.nodes.get(name) else { return Some(format!("{name} was removed")) };
        let halted = if place(restore, node).is_some() {
            node.progress().and_then(|progress| progress.halted_at())
        } else {
            None
        };
        match halted {
            Some(step) => Some(format!("{name}: {}", step.problem())),
            None if node.presence == Presence::Offline => Some(format!("{name}: its agent is offline")),
            None => node.blocked_reason(name).map(|why| format!("{name}: {why}")),
        }
    })
}

/// Where in the node's list this restore stops etcd.
fn place(restore: &Restore, node: &ObservedNode) -> Option<usize> {
    let mut commands = node.assigned.as_ref()?.assignment.commands.iter();
    commands.position(|command| matches!(command, Command::EtcdRestore(own) if own.token == restore.token))
}

/// Nothing else is done to a cluster meanwhile.
pub fn advance(cluster: &Cluster, restore: &Restore, observed: &Observed) -> Vec<Action> {
    if let Some(why) = failure(restore, observed) {
        return vec![Action::Record(operations::cancel(
            cluster,
            Work::Restore { token: restore.token },
            OperationOutcome::Failed,
            &why,
        ))];
    }
    if restore.founds {
        return founding::advance(cluster, restore, observed);
    }
    let nodes: Vec<_> = restore.members.iter().filter_map(|name| Some((name, observed.nodes.get(name)?))).collect();
    let lists = nodes
        .iter()
        .filter_map(|(name, node)| Some(Action::Assign((*name).clone(), list(cluster, restore, name, node)?)));
    let actions: Vec<_> = lists.collect();
    let is_done = nodes.iter().all(|(_, node)| node.is_back());
    if !is_done || !actions.is_empty() {
        return actions;
    }
    finish(cluster, observed)
}

/// Once the API server has the snapshot's data.
pub(super) fn finish(cluster: &Cluster, observed: &Observed) -> Vec<Action> {
    let Some(api) = observed.api(cluster) else { return Vec::new() };
    // The snapshot may have Nodes that have left since, with pod ranges that others have now.
    let is_gone = |name: &NodeName, found: &KubeNode| {
        let Some((member, node)) = cluster.members.get(name).zip(observed.nodes.get(name)) else { return true };
        !node.has_begun(cluster)
            || (cluster.founded_by(name).is_some() && founding::is_predecessors(cluster, name, member, found))
    };
    let ours = api
        .nodes
        .iter()
        .filter(|(name, found)| found.labels.contains_key(POOL_LABEL) || cluster.departed.contains(*name));
    let gone = ours.filter_map(|(name, found)| name.parse().ok().filter(|name| is_gone(name, found)));
    Some(gone.map(Action::DeleteNode).collect::<Vec<_>>())
        .filter(|actions| !actions.is_empty())
        .unwrap_or(vec![Action::Record(Change::Restored)])
}

pub fn unpack(subject: Subject, restore: &Restore) -> EtcdUnpack {
    let (Restore { token, sha256, revision_bump, .. }, name) = (restore.clone(), subject.name.clone());
    let members =
        restore.members.iter().filter_map(|name| Some((name.clone(), subject.cluster.members.get(name)?.address())));
    EtcdUnpack { token, sha256, revision_bump, name, members: members.collect(), etcdutl: None }
}

/// Whether every member has the snapshot ready, and nothing left to do before it stops etcd. Until then none may stop,
/// or the old etcd could lose its quorum with no new one to come.
pub fn is_unpacked(restore: &Restore, observed: &Observed) -> bool {
    let is_ready = |node: &ObservedNode| {
        let before = place(restore, node).and_then(|place| node.progress()?.steps.get(..place));
        before.is_some_and(|steps| steps.iter().all(|step| step.state.succeeded()))
    };
    failure(restore, observed).is_none()
        && restore.members.iter().filter_map(|name| observed.nodes.get(name)).all(is_ready)
}

/// None while the member has its list. That is the last one that worked: a restore is no time to try an edit.
fn list(cluster: &Cluster, restore: &Restore, name: &NodeName, node: &ObservedNode) -> Option<Assigned> {
    let (member, old) = (cluster.members.get(name)?, node.assigned_in(cluster)?);
    let roll = if matches!(old.stage.roll, Roll::Changing { .. }) { Roll::RollingBack } else { old.stage.roll.clone() };
    let (step, mut stage) = (format!("restore {}", restore.token), Stage { roll, ..old.stage.clone() });
    let halted = node.progress().and_then(|progress| progress.halted_at()).filter(|step| step.id.is_some());
    let tries = stage.tries.entry(step.clone()).or_default();
    let is_retried = halted.is_some_and(|step| {
        step.id.as_ref().is_some_and(|id| cluster.retry.contains(id))
            || (step.state == StepState::Interrupted && *tries < AUTOMATIC_RETRIES)
    });
    *tries += u32::from(is_retried);
    if !is_retried && old.revision == member.revision {
        return None;
    }

    let subject = Subject { cluster, name, member, stage: &stage };
    let (id, token) = (subject.mint(&mut Rendered::default(), "restore", step), restore.token);
    // The agent of the first release knows no such field.
    let etcdutl = if node.has_outdated_agent() {
        None
    } else {
        kubeadm::etcdutl(Subject { cluster: &cluster.as_uploaded(), ..subject })
    };
    let unpack = EtcdUnpack { etcdutl, ..unpack(subject, restore) };
    let Fallback { mut undoing, mut proving, mut rest } = Fallback::of(old);
    for list in [&mut undoing, &mut rest] {
        list.retain(|command| !matches!(command, Command::File(file) if rotation::keys_in(file).is_some()));
    }
    // The snapshot holds the settings of its own day, and control planes are about to join.
    if restore.members.first() == Some(name) && cluster.takeover.is_none() {
        proving.push(kubeadm::upload(Subject { cluster: &cluster.as_uploaded(), ..subject }).into());
    }
    let has_own_keys = takeover_in(&old.proven()) == Some(TakeoverStage::AsFound);
    let keys = (!has_own_keys).then(|| rotation::config_file(cluster).into());
    let restoring = keys.into_iter().chain([EtcdRestore { id, token }.into()]).collect();
    let commands = [vec![unpack.into()], undoing, restoring, proving, rest].concat();
    Some(assign_list(subject, node, commands))
}
