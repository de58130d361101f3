//! The next actions for a stored cluster. With none left to take, it has converged or is waiting for a node.

use std::collections::BTreeSet;

use slipway_messages::{
    assignment::{Assignment, StepState},
    command::Command,
    values::{MountPath, Name, NodeName},
};

use super::{
    Change, Marks, Observed, ObservedNode,
    commands::{KUBEADM_STEP, Subject},
    etcd,
    leaving::{self, Step},
    machines::{self, Job},
    marks, recovery,
    rollout::{self, Rolling},
    rotation, snapshots,
    turns::Turns,
};
use crate::store::{
    made::VmPhase,
    records::{Assigned, Cluster, Leaving, Member, Origin, Stage, Trust},
    upkeep::Reason,
};

/// How often an interrupted kubeadm is undone and run again with no operator. A failed one never is.
pub(super) const AUTOMATIC_RETRIES: u32 = 2;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Store this, and then publish it.
    Assign(NodeName, Assigned),
    Record(Change),
    MarkNode(NodeName, Marks),
    /// Cordon the Node, and evict its pods.
    Drain(NodeName),
    Uncordon(NodeName),
    DeleteNode(NodeName),
    /// Ask the API server for the PersistentVolumes, and for what is attached.
    ListVolumes,
    Snapshot(Reason),
    DropSnapshot(Name),
    /// Write every Secret again as it is, so that it is under the first key.
    RewriteSecrets,
    RemoveEtcdMember {
        id: u64,
        through: NodeName,
    },
    Drive(Job),
    /// Shut out the key of a machine that is being deleted.
    Revoke(NodeName),
    /// Every member has been released: drop the cluster's record.
    Forget,
}

pub(super) fn next_actions(cluster: &Cluster, observed: &Observed) -> Vec<Action> {
    if cluster.trust == Trust::FromBackup && recovery::doubts(cluster, observed).is_empty() {
        return vec![Action::Record(Change::Confirm)];
    } else if observed.frozen(&cluster.name).is_some() {
        return Vec::new();
    }
    let members = cluster.members.iter().filter_map(|(name, member)| Some((name, member, observed.nodes.get(name)?)));
    if cluster.deleting {
        // A VM that is deleted needs no reset.
        let is_ending = |name| cluster.made.machines.get(name).is_some_and(|vm| vm.phase == VmPhase::Ending);
        let held: Vec<_> =
            members.filter(|(name, _, node)| node.assigned_in(cluster).is_some() && !is_ending(*name)).collect();
        let of_machines = machines::advance(cluster, observed);
        let actions = held.iter().filter(|(.., node)| !node.twinned).filter_map(|&(name, member, node)| {
            let is_spared = member.leaving == Some(Leaving::Retained) || node.is_reset();
            let next = if is_spared { Some(release(node)) } else { reset(cluster, name, member, node) };
            Some(Action::Assign(name.clone(), next?))
        });
        let is_over = held.is_empty() && machines::is_taken_down(cluster, &of_machines);
        return if is_over { vec![Action::Forget] } else { actions.chain(of_machines).collect() };
    } else if let Some(restore) = &cluster.restore {
        return super::restore::advance(cluster, restore, observed);
    }

    let membership = etcd::next(cluster, observed);
    let turns = Turns::new(cluster, observed, membership.is_some());
    // Nothing that twins report can be believed of either.
    let members = members.filter(|(.., node)| !node.twinned);
    let mut actions: Vec<_> = members.flat_map(|(name, member, node)| for_member(&turns, name, member, node)).collect();
    // What follows rests on where each control plane stands, and on who has a turn.
    let is_moving = actions.iter().any(|action| match action {
        Action::Assign(name, _) => cluster.members[name].is_control_plane(),
        other => matches!(other, Action::Record(_)),
    });
    if cluster.live && !is_moving {
        let begun = Some(turns.next()).filter(|begun| !begun.is_empty()).map(Change::BeginTurns).map(Action::Record);
        actions.extend(begun.or_else(|| rollout::choose_uploader(&turns)).or_else(|| rotation::next(&turns)));
    }
    actions.extend(snapshots::scheduled(cluster, observed).filter(|_| cluster.live));
    actions.extend(membership);
    if !actions.iter().any(|action| matches!(action, Action::Record(_))) {
        actions.extend(machines::advance(cluster, observed));
    }
    actions
}

fn for_member(turns: &Turns, name: &NodeName, member: &Member, node: &ObservedNode) -> Vec<Action> {
    let (cluster, observed) = (turns.cluster, turns.observed);
    let assign = |next: Option<Assigned>| next.map(|next| Action::Assign(name.clone(), next));
    if let Some(how) = member.leaving {
        if let Some(turn) = cluster.rollout.turns.get(name) {
            return Vec::from_iter(rollout::end_leavers_turn(cluster, name, member, node, turn));
        }
        return Vec::from_iter(match leaving::step(cluster, name, member, how, node, observed) {
            Step::AwaitKubeadm
            | Step::AwaitAgent
            | Step::AwaitEtcd
            | Step::Paused
            | Step::Queued
            | Step::AwaitApi
            | Step::LeaveEtcd => None,
            Step::Drain => Some(Action::Drain(name.clone())),
            Step::ListVolumes | Step::HoldsVolumes(_) => Some(Action::ListVolumes),
            Step::Clear => Some(Action::Record(Change::Clear(name.clone()))),
            Step::Reset => assign(reset(cluster, name, member, node)),
            Step::DeleteNode => Some(Action::DeleteNode(name.clone())),
            Step::Release => assign(Some(release(node))),
            Step::Drop => Some(Action::Record(Change::Drop(name.clone()))),
        });
    }
    let Some(assigned) = node.assigned_in(cluster).filter(|assigned| assigned.stage.joined) else {
        return Vec::from_iter(assign(towards_joining(cluster, name, member, node, observed)));
    };
    let mounted = mounted(cluster, name, member, node, assigned);
    let mut actions = match mounted == assigned.stage.mounted {
        true => Rolling { turns, name, member, node, assigned }.actions(),
        false => Vec::from_iter(assign(Some(Assigned {
            stage: Stage { mounted, ..assigned.stage.clone() },
            ..assigned.clone()
        }))),
    };
    actions.extend((!cluster.live && member.origin == Origin::Founder).then_some(Action::Record(Change::Live)));
    let marks = observed.kube_node(cluster, name).and_then(|found| marks::mend(cluster, name, member, found));
    actions.extend(marks.map(|marks| Action::MarkNode(name.clone(), marks)));
    actions
}

fn mounted(
    cluster: &Cluster,
    name: &NodeName,
    member: &Member,
    node: &ObservedNode,
    old: &Assigned,
) -> BTreeSet<MountPath> {
    let (mut mounted, steps) =
        (old.stage.mounted.clone(), node.progress().into_iter().flat_map(|progress| &progress.steps));
    for (command, _) in old.assignment.commands.iter().zip(steps).filter(|(_, step)| step.state.succeeded()) {
        if let Command::Volume(volume) = command {
            mounted.insert(volume.mount_path.clone());
        }
    }
    // A volume that comes back into the manifest is planned afresh.
    let volumes = &cluster.settings_of(name, member).volumes;
    mounted.retain(|path| volumes.iter().any(|volume| volume.mount_path == *path));
    mounted
}

/// The stage with one more try for each command that an operator said to retry.
pub(super) fn with_retries(subject: Subject) -> Stage {
    let mut stage = subject.stage.clone();
    if !subject.cluster.retry.is_empty() {
        for (_, step) in subject.render().steps.into_iter().filter(|(id, _)| subject.cluster.retry.contains(id)) {
            *stage.tries.entry(step).or_default() += 1;
        }
    }
    stage
}

fn towards_joining(
    cluster: &Cluster,
    name: &NodeName,
    member: &Member,
    node: &ObservedNode,
    observed: &Observed,
) -> Option<Assigned> {
    let (is_control_plane, is_founder) = (member.is_control_plane(), member.origin == Origin::Founder);
    let joins_etcd = is_control_plane && !is_founder;
    let may_start = is_founder || if joins_etcd { cluster.etcd_claim.as_ref() == Some(name) } else { cluster.live };
    let Some(old) = node.assigned_in(cluster) else {
        // A live cluster whose founder has no assignment has lost a record. That is no order to init again.
        let stage = Stage { may_start, ..Stage::default() };
        return (!(is_founder && cluster.live)).then(|| assign(Subject { cluster, name, member, stage: &stage }, node));
    };

    let (may_start, mounted) = (old.stage.may_start || may_start, mounted(cluster, name, member, node, old));
    let mut stage = Stage { may_start, mounted, ..old.stage.clone() };
    let mut is_stale = old.revision < member.revision || stage.may_start != old.stage.may_start;
    let tries = stage.tries.get(KUBEADM_STEP).copied().unwrap_or(0);
    let is_halted = node.kubeadm_state().is_some_and(StepState::halts);
    let is_retried = old.kubeadm_id().is_some_and(|id| cluster.retry.contains(id));
    let api = observed.api(cluster);
    match node.kubeadm_state() {
        // An edit that came meanwhile is for the rollout.
        Some(StepState::Done) => (stage.joined, is_stale) = (true, false),
        // The founder of a live cluster is never reset for another try.
        _ if is_founder && cluster.live => return None,
        // What is left of the attempt may be a voting member, and stopping that could cost the quorum.
        _ if is_halted && joins_etcd && !etcd::is_out(cluster, name, member, observed) => is_stale = false,
        // Only the API server can tell whether the join went through all the same.
        _ if is_halted && !is_control_plane && api.is_none() => is_stale = false,
        // It failed at the very end, if the kubelet runs. Dropping the command lets the rest go on. After a reset, a
        // Node that is Ready may be left from the earlier try.
        _ if is_halted
            && !is_control_plane
            && tries == 0
            && observed.kube_node(cluster, name).is_some_and(|found| found.ready) =>
        {
            let stage = Stage { joined: true, ..stage };
            let rest = old
                .assignment
                .commands
                .iter()
                .filter(|command| !matches!(command, Command::Kubeadm(_) | Command::Preflight(_)));
            let next = assign_list(Subject { cluster, name, member, stage: &stage }, node, rest.cloned().collect());
            return Some(Assigned { revision: old.revision, ..next });
        }
        Some(state) if is_halted && (is_retried || (state == StepState::Interrupted && tries < AUTOMATIC_RETRIES)) => {
            stage.tries.insert(KUBEADM_STEP.into(), tries + 1);
            // It waits for its turn anew.
            stage.may_start &= !joins_etcd;
            is_stale = true;
        }
        // An edit that came while it ran waits for the operator's retry: without a reset, preflight would refuse.
        _ if is_halted => is_stale = false,
        // A new list would begin with a preflight that the running kubeadm has made untrue.
        _ if node.has_begun(cluster) => is_stale = false,
        _ => {}
    }

    if is_stale {
        let subject = Subject { cluster, name, member, stage: &stage };
        return Some(assign(Subject { stage: &with_retries(subject), ..subject }, node));
    }
    (stage != old.stage).then(|| Assigned { stage, ..old.clone() })
}

/// None while it has its reset already.
fn reset(cluster: &Cluster, name: &NodeName, member: &Member, node: &ObservedNode) -> Option<Assigned> {
    let old = node.assigned_in(cluster)?;
    let subject = Subject { cluster, name, member, stage: &old.stage };
    (old.revision < member.revision || node.is_ahead())
        .then(|| assign(Subject { stage: &with_retries(subject), ..subject }, node))
}

fn release(node: &ObservedNode) -> Assigned {
    Assigned {
        assignment: Assignment::new(next_generation(node), None, Vec::new()),
        revision: 0,
        stage: Stage::default(),
    }
}

fn assign(subject: Subject, node: &ObservedNode) -> Assigned {
    assign_list(subject, node, subject.render().commands)
}

pub(super) fn assign_list(subject: Subject, node: &ObservedNode, commands: Vec<Command>) -> Assigned {
    let assignment = Assignment::new(next_generation(node), Some(subject.cluster.reference()), commands);
    let has_network_settings = subject.stage.has_network_settings
        || assignment.commands.iter().any(|command| matches!(command, Command::Network(_)));
    Assigned {
        assignment,
        revision: subject.member.revision,
        stage: Stage { has_network_settings, ..subject.stage.clone() },
    }
}

fn next_generation(node: &ObservedNode) -> u64 {
    let stored = node.assigned.as_ref().map_or(0, |assigned| assigned.assignment.generation);
    stored.max(node.reported.as_ref().map_or(0, |reported| reported.progress.generation)).saturating_add(1)
}
