//! When etcd's snapshots are taken and dropped, and how one is restored.

use std::collections::BTreeSet;

use slipway_messages::{
    assignment::StepState,
    command::{Command, EtcdRestore, EtcdUnpack},
    values::{Name, NodeName},
};
use uuid::Uuid;

use super::{
    Action, Change, Observed, ObservedNode, Presence,
    advance::{AUTOMATIC_RETRIES, assign_list},
    commands::{Rendered, Subject},
    fallback::Fallback,
    kubeadm,
    marks::POOL_LABEL,
    rotation,
};
use crate::store::{
    records::{Assigned, Cluster, Leaving, Stage},
    upkeep::{Reason, Restore, Roll, Rotation, Snapshot},
};

/// What etcd's guide to recovery uses: more than a week's revisions at 1500 a second.
const REVISION_BUMP: u64 = 1_000_000_000;

pub fn scheduled(cluster: &Cluster, observed: &Observed) -> Option<Action> {
    let schedule = cluster.spec.etcd_snapshots.as_ref()?;
    let is_own = |snapshot: &Snapshot| snapshot.cluster_uid == cluster.uid && snapshot.reason == Reason::Scheduled;
    let mut own: Vec<_> = observed.snapshots.iter().filter(|(_, snapshot)| is_own(snapshot)).collect();
    own.sort_by_key(|(_, snapshot)| snapshot.taken_at);
    match own.last() {
        _ if own.len() > schedule.keep.get().into() => Some(Action::DropSnapshot(own[0].0.clone())),
        Some((_, last)) if observed.now < last.taken_at + schedule.every.duration() => None,
        _ => Some(Action::Snapshot(Reason::Scheduled)),
    }
}

/// The record with which a restore begins. `dead` are the control planes that the operator says are gone for good.
pub fn restore(
    old: &Cluster,
    (id, snapshot): (&Name, &Snapshot),
    dead: &BTreeSet<NodeName>,
    token: Uuid,
    observed: &Observed,
) -> Result<Cluster, String> {
    if let Some(name) = dead.iter().find(|name| old.control_planes().all(|(other, _)| other != *name)) {
        return Err(format!("{name} is not a control plane of {}", old.name));
    }
    let (mut cluster, mut members) = (old.clone(), BTreeSet::new());
    for (name, _) in old.control_planes().filter(|(_, member)| member.leaving != Some(Leaving::Dead)) {
        let Some(node) = observed.nodes.get(name) else { continue };
        match (dead.contains(name), node.presence) {
            (true, Presence::Offline) => cluster = cluster.with_leaving(name, Leaving::Dead),
            (true, _) => return Err(format!("{name} does not look dead: its agent is not known to be offline")),
            _ if node.is_resetting() || !node.has_begun(old) => {}
            (_, Presence::Online) if node.has_joined(old) && !node.twinned => drop(members.insert(name.clone())),
            (_, Presence::Online) => {
                return Err(format!("{name} is joining, or has a twin\nhelp: see `slipway status`"));
            }
            _ => {
                let help = format!("bring it back; or, if the machine is gone for good, pass --dead {name}");
                return Err(format!("the agent of {name} is offline, and its etcd may still run\nhelp: {help}"));
            }
        }
    }
    if members.is_empty() {
        return Err("no control plane is left to restore it on".into());
    }
    // All API servers stop together, so the newest key can write at once.
    let keys = &mut cluster.keys.encryption_keys;
    keys.extend(snapshot.encryption_keys.iter().filter(|key| !old.keys.encryption_keys.contains(key)).cloned());
    keys.sort_by_key(|key| std::cmp::Reverse(key.number));
    cluster.rotation = (keys.len() > 1).then_some(Rotation::Rewriting);

    // Each restore since the snapshot may have raised the revision by as much.
    cluster.restores = old.restores.max(snapshot.restores) + 1;
    let revision_bump = (cluster.restores - snapshot.restores) * REVISION_BUMP;
    cluster.rollout.turns.retain(|name, _| !old.members[name].is_control_plane());
    cluster.revise(|name, _| members.contains(name));
    let restore = Restore { token, snapshot: id.clone(), sha256: snapshot.sha256.clone(), revision_bump, members };
    Ok(Cluster { restore: Some(restore), etcd_claim: None, ..cluster })
}

/// Nothing else is done to a cluster meanwhile.
pub fn advance_restore(cluster: &Cluster, restore: &Restore, observed: &Observed) -> Vec<Action> {
    let nodes: Vec<_> = restore.members.iter().filter_map(|name| Some((name, observed.nodes.get(name)?))).collect();
    let lists = nodes
        .iter()
        .filter_map(|(name, node)| Some(Action::Assign((*name).clone(), list(cluster, restore, name, node)?)));
    let actions: Vec<_> = lists.collect();
    let is_done = nodes.iter().all(|(_, node)| node.is_back());
    let Some(api) = observed.api(cluster).filter(|_| is_done && actions.is_empty()) else { return actions };
    // The snapshot may have Nodes that have left since, with pod ranges that others have now.
    let ours = api.nodes.iter().filter(|(_, found)| found.labels.contains_key(POOL_LABEL));
    let gone = ours.filter_map(|(name, _)| name.parse().ok()).filter(|name| !cluster.members.contains_key(name));
    Some(gone.map(Action::DeleteNode).collect::<Vec<_>>())
        .filter(|actions| !actions.is_empty())
        .unwrap_or(vec![Action::Record(Change::Restored)])
}

/// Whether every member has the snapshot ready. Until then none may stop, or the old etcd could lose its quorum with
/// no new one to come.
pub fn is_unpacked(restore: &Restore, observed: &Observed) -> bool {
    restore.members.iter().filter_map(|name| observed.nodes.get(name)).all(|node| {
        let first = node.assigned.as_ref().and_then(|assigned| assigned.assignment.commands.first());
        matches!(first, Some(Command::EtcdUnpack(unpack)) if unpack.token == restore.token)
            && node.progress().and_then(|progress| progress.steps.first()).is_some_and(|step| step.state.succeeded())
    })
}

/// None while the member has its list. That is the last one that worked: a restore is no time to try an edit.
fn list(cluster: &Cluster, restore: &Restore, name: &NodeName, node: &ObservedNode) -> Option<Assigned> {
    let (member, old) = (cluster.members.get(name)?, node.assigned_in(cluster)?);
    let (step, mut stage) =
        (format!("restore {}", restore.token), Stage { roll: Roll::PuttingBack, ..old.stage.clone() });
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
    let members = restore.members.iter().filter_map(|name| Some((name.clone(), cluster.members.get(name)?.address())));
    let (id, Restore { token, sha256, revision_bump, .. }) =
        (subject.mint(&mut Rendered::default(), "restore", step), restore.clone());
    let unpack = EtcdUnpack { token, sha256, revision_bump, name: name.clone(), members: members.collect() };
    let Fallback { mut undoing, mut proving, mut rest } = Fallback::of(old);
    for list in [&mut undoing, &mut rest] {
        list.retain(|command| !matches!(command, Command::File(file) if rotation::keys_in(file).is_some()));
    }
    // The snapshot holds the settings of its own day, and control planes are about to join.
    if restore.members.first() == Some(name) {
        proving.push(kubeadm::upload(Subject { cluster: &cluster.as_uploaded(), ..subject }).into());
    }
    let restoring = vec![rotation::config_file(cluster).into(), EtcdRestore { id, token }.into()];
    let commands = [vec![unpack.into()], undoing, restoring, proving, rest].concat();
    Some(assign_list(subject, node, commands))
}
