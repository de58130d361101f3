//! A store that comes from a backup. Nothing is done on its word until the nodes agree with it, or an operator has
//! it take them as they are.

use std::collections::BTreeMap;

use slipway_messages::{Problem, assignment::Assignment, command::Command, values::NodeName};
use slipway_model::records::{
    Assigned, Cluster, Leaving, Roll, Rollout, Rotation, Stage, Trust, VmPhase, Work, ZonePhase, settings_in,
};

use super::{authorities, rotation};
use crate::{
    Change, Observed, ObservedNode, Presence,
    operations::{self, AfterBackup},
    render::keys,
};

/// How many nodes a list of reasons names.
const MAX_NAMED: usize = 20;

/// What an operator must decide. With none of these, the backup was as new as the cluster.
pub fn stale_reasons(cluster: &Cluster, observed: &Observed) -> Vec<String> {
    let mut reasons = differences(cluster, observed);
    if cluster.live && !cluster.deleting && observed.api(cluster).is_none() {
        reasons.push("the API server has not answered yet".into());
    }
    reasons
}

/// The same, of a record from which a restore has dropped the dead, and in which that is all that is new.
pub fn stale_reasons_without_control_plane(cluster: &Cluster, observed: &Observed) -> Vec<String> {
    let mut cluster = Cluster { restore: None, ..cluster.clone() };
    let was_member = |name: &NodeName| observed.cluster_of(name).is_some();
    cluster.provisioned.machines.retain(|name, _| cluster.members.contains_key(name) || !was_member(name));
    differences(&cluster, observed)
}

fn differences(cluster: &Cluster, observed: &Observed) -> Vec<String> {
    let of_members = cluster.members.keys().filter_map(|name| {
        let why = match observed.nodes.get(name)? {
            node if node.is_ahead() => "has been given commands since the backup",
            node if node.reported.is_none() => "has not reported yet",
            node if !node.has_joined(cluster) => "had not joined, and kubeadm would be run on it",
            _ => return None,
        };
        Some(format!("{name} {why}"))
    });
    let mut stale_reasons: Vec<String> = of_members.chain(strangers(cluster, observed)).take(MAX_NAMED).collect();
    stale_reasons.extend(operations::under_way(cluster).iter().filter_map(|work| {
        match operations::after_backup(work, cluster) {
            AfterBackup::GoesOn => None,
            AfterBackup::Dropped(why) => Some(why),
        }
    }));
    let is_outside = |name: &NodeName| {
        !cluster.members.contains_key(name) && cluster.provisioned.machines[name].phase != VmPhase::Retained
    };
    let unfinished = [
        // Its nodes agree with its assignments then, but those may not be what its manifest says.
        (cluster.rollout.was_adopted, "it had been adopted, and no manifest had been applied since"),
        (cluster.provisioned.machines.keys().any(is_outside), "machines were being made or deleted"),
        (cluster.provisioned.zones.values().any(|zone| zone.is_changing()), "a zone was being added or removed"),
        (
            cluster.members.keys().any(|name| crate::machines::is_outdated(cluster, name)),
            "machines were being replaced",
        ),
    ];
    stale_reasons.extend(unfinished.into_iter().filter(|(is_so, _)| *is_so).map(|(_, why)| why.to_owned()));
    stale_reasons
}

/// Their pod ranges would be given out again, and the routes to them removed.
pub fn strangers<'a>(cluster: &'a Cluster, observed: &'a Observed) -> impl Iterator<Item = String> + 'a {
    let nodes = observed.api(cluster).into_iter().flat_map(|api| &api.nodes);
    let ours = nodes.filter(|(_, found)| found.labels.contains_key(crate::membership::marks::POOL_LABEL));
    ours.filter_map(|(name, found)| {
        let name: NodeName = name.parse().ok()?;
        let known = cluster.provisioned.machines.get(&name).and_then(|vm| Some(&vm.found.as_ref()?.provider_id));
        let is_successor = known.zip(found.provider_id.as_ref()).is_some_and(|(known, now)| known != now);
        let fate = if cluster.spec.infrastructure.is_some() { "delete its VM" } else { "power it off" };
        (is_successor || !cluster.members.contains_key(&name))
            .then(|| format!("{name} has joined since the backup: drain it, {fate} and delete its Node with kubectl"))
    })
}

pub struct Adoption {
    pub cluster: Cluster,
    pub assignments: BTreeMap<NodeName, Assigned>,
}

/// Makes the record agree with the nodes, and changes none of them. `held` has the assignment of each that is ahead.
pub fn adopt(old: &Cluster, held: BTreeMap<NodeName, Assignment>, observed: &Observed) -> Result<Adoption, Problem> {
    if !observed.is_frozen(old) {
        return Err(format!("cluster {} is not frozen", old.name).into());
    }
    if let Some(why) = strangers(old, observed).next() {
        return Err(why.into());
    }
    let was_let_go = |name: &NodeName| observed.nodes.get(name).is_some_and(ObservedNode::was_let_go);
    if old.is_as_found() && old.members.keys().all(was_let_go) {
        let cause = format!("every node has left {} since the backup, so there is nothing to adopt", old.name);
        return Err(Problem::new(cause).help(format!("`slipway release {} --as-is` drops the record", old.name)));
    }
    let rollout = Rollout { must_upload: true, snapshot_from: old.revision + 1, ..Rollout::default() };
    let mut cluster = Cluster { trust: Trust::Adopted, rollout, ..old.clone() };
    // What a deletion has overtaken goes with it.
    cluster.deleting = false;
    for work in operations::under_way(&cluster) {
        match (operations::after_backup(&work, &cluster), work) {
            (AfterBackup::GoesOn, _) => {}
            (AfterBackup::Dropped(_), Work::Restore { .. }) => cluster.restore = None,
            (AfterBackup::Dropped(_), Work::CaRotation) => {
                (cluster.ca_rotation, cluster.keys.also_trusted) = (None, None)
            }
            (AfterBackup::Dropped(_), Work::Release) => cluster.release = None,
            (AfterBackup::Dropped(_), Work::Repair { .. }) => cluster.repair = None,
            // The nodes say how far it has come, and the next manifest whether it goes on.
            (AfterBackup::Dropped(_), Work::Conversion) => {}
            // A dead node's key is revoked, and that stands.
            (AfterBackup::Dropped(_), Work::Removal { .. }) => {
                for member in cluster.members.values_mut() {
                    member.leaving.take_if(|how| *how != Leaving::Dead);
                }
            }
            // These have gone with the old rollout, or above, or are never dropped.
            (
                AfterBackup::Dropped(_),
                Work::Maintenance { .. }
                | Work::Deletion
                | Work::Rotation
                | Work::Move
                | Work::Defragmentation
                | Work::Takeover,
            ) => {}
        }
    }
    (cluster.etcd_claim, cluster.revision) = (None, old.revision + 1);
    cluster.retry.clear();
    cluster.provisioned.deletes_disks = false;
    for own in cluster.provisioned.zones.values_mut().filter(|zone| zone.phase == ZonePhase::Closing) {
        (own.phase, own.failure) = (ZonePhase::Failed, Some("it was being removed when the backup was taken".into()));
    }

    let mut assignments = BTreeMap::new();
    for (name, member) in &old.members {
        let Some(node) = observed.nodes.get(name) else { continue };
        let assignment = match (held.get(name), &node.assigned) {
            (Some(held), _) => held.clone(),
            (None, _) if node.is_ahead() || (node.reported.is_none() && node.presence != Presence::Offline) => {
                return Err(
                    Problem::new(format!("{name} has not reported its assignment")).help("try again in a minute")
                );
            }
            (None, Some(assigned)) => assigned.assignment.clone(),
            (None, None) => continue,
        };
        let is_in_cluster = assignment.cluster.as_ref().is_some_and(|owner| owner.uid == old.uid)
            && !matches!(assignment.commands[..], [Command::KubeadmReset(_)]);
        let stage = adopted_stage(node, &assignment);
        // One that has left since may have been retained.
        let phase = if is_in_cluster { VmPhase::Made } else { VmPhase::Retained };
        cluster.provisioned.machines.entry(name.clone()).and_modify(|vm| vm.phase = phase);
        if is_in_cluster {
            cluster.live |= stage.joined;
        } else {
            cluster = Change::Drop(name.clone()).apply(&cluster);
        }
        assignments.insert(name.clone(), Assigned { assignment, revision: member.revision, stage });
    }
    take_keys_and_version(&mut cluster, &assignments);
    crate::takeover::follow_nodes(&mut cluster, &assignments);

    // One that was removed after the backup is no longer approved.
    let is_believed = |name: &NodeName| {
        cluster.members.get(name).is_some_and(|member| member.is_control_plane())
            && observed.nodes[name].record.approved
    };
    let believed = held.iter().filter(|(name, _)| is_believed(name));
    let of_control_planes = believed.filter_map(|(_, assignment)| keys::held_in(&assignment.commands)).collect();
    authorities::adopt(&mut cluster, of_control_planes)?;
    cluster.has_lost_cas |= has_lost_cas(&cluster, held.values());
    Ok(Adoption { cluster, assignments })
}

/// Whether these nodes are on CAs from after the backup, whose keys no control plane has handed in.
pub fn has_lost_cas<'a>(cluster: &Cluster, mut held: impl Iterator<Item = &'a Assignment>) -> bool {
    held.any(|assignment| keys::has_unknown_ca(&assignment.commands, cluster))
}

fn adopted_stage(node: &ObservedNode, assignment: &Assignment) -> Stage {
    let mut stage = node.assigned.as_ref().map(|assigned| assigned.stage.clone()).unwrap_or_default();
    let steps =
        node.reported.iter().filter(|reported| reported.progress.is_of(assignment)).flat_map(|r| &r.progress.steps);
    for (command, step) in assignment.commands.iter().zip(steps) {
        match command {
            Command::Volume(volume) if volume.bound || step.state.succeeded() => {
                stage.mounted.insert(volume.mount_path.clone());
            }
            Command::KubeadmSettings(_) if step.state.succeeded() => (stage.joined, stage.may_start) = (true, true),
            _ => {}
        }
    }
    Stage { roll: if stage.joined { Roll::Settled } else { Roll::Unjudged }, ..stage }
}

/// The Secrets may be under a key that was made after the backup. Only control planes are believed.
fn take_keys_and_version(cluster: &mut Cluster, assignments: &BTreeMap<NodeName, Assigned>) {
    let lists =
        cluster.control_planes().filter_map(|(name, _)| assignments.get(name)).filter(|assigned| assigned.stage.joined);
    let lists: Vec<&[Command]> = lists.map(|assigned| &assigned.assignment.commands[..]).collect();
    let files = lists.iter().flat_map(|list| list.iter());
    let held: Vec<_> =
        files.filter_map(|c| if let Command::File(file) = c { rotation::keys_in(file) } else { None }).collect();
    // First come those that every API server can read, and among them the newest that one writes with.
    let mut keys: Vec<_> = held.iter().flatten().cloned().collect();
    keys.sort_by_key(|key| {
        let (is_known, writes) =
            (held.iter().all(|list| list.contains(key)), held.iter().any(|list| list.first() == Some(key)));
        std::cmp::Reverse((is_known, writes, key.number))
    });
    keys.dedup();
    if !keys.is_empty() {
        (cluster.rotation, cluster.keys.encryption_keys) = ((keys.len() > 1).then_some(Rotation::Adding), keys);
    }
    let versions = lists.iter().filter_map(|list| Some(&settings_in(list)?.kubernetes_version));
    if let Some(oldest) = versions.min_by_key(|version| version.numbers()) {
        cluster.uploaded.kubernetes_version = oldest.clone();
    }
}
