//! The next actions for a stored cluster. With none left to take, it has converged or is waiting for a node.

use slipway_messages::{
    assignment::{Assignment, StepState},
    command::Command,
    values::NodeName,
};

use super::{
    Marks, Observed, ObservedNode,
    commands::{KUBEADM_STEP, Subject},
    marks,
};
use crate::store::records::{Assigned, Cluster, Member, Stage};

/// How often an interrupted kubeadm is undone and run again with no operator. A failed one never is.
const AUTOMATIC_RETRIES: u32 = 2;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Store this, and then publish it.
    Assign(NodeName, Assigned),
    MarkLive,
    MarkNode(NodeName, Marks),
    /// Every member has been released: drop the cluster's record.
    Forget,
}

pub fn advance(cluster: &Cluster, observed: &Observed) -> Vec<Action> {
    let members = cluster.members.iter().filter_map(|(name, member)| Some((name, member, observed.nodes.get(name)?)));
    if cluster.deleting {
        let held: Vec<_> = members.filter(|(.., node)| node.assigned_in(cluster).is_some()).collect();
        let actions = held.iter().filter(|(.., node)| !node.twinned).filter_map(|&(name, member, node)| {
            Some(Action::Assign(name.clone(), leave(cluster, name, member, node)?))
        });
        return if held.is_empty() { vec![Action::Forget] } else { actions.collect() };
    }
    if observed.frozen(&cluster.name).is_some() {
        return Vec::new();
    }

    let mut actions = Vec::new();
    // Nothing that twins report can be believed of either.
    for (name, member, node) in members.filter(|(.., node)| !node.twinned) {
        actions.extend(
            next_assignment(cluster, name, member, node, observed).map(|next| Action::Assign(name.clone(), next)),
        );
        if node.assigned_in(cluster).is_some_and(|assigned| assigned.stage.joined) {
            actions.extend((!cluster.live && cluster.pool_of(member).is_control_plane()).then_some(Action::MarkLive));
            let marks = observed.kube_node(cluster, name).and_then(|found| marks::mend(cluster, name, member, found));
            actions.extend(marks.map(|marks| Action::MarkNode(name.clone(), marks)));
        }
    }
    actions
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

fn next_assignment(
    cluster: &Cluster,
    name: &NodeName,
    member: &Member,
    node: &ObservedNode,
    observed: &Observed,
) -> Option<Assigned> {
    let is_control_plane = cluster.pool_of(member).is_control_plane();
    let Some(old) = node.assigned_in(cluster) else {
        // A live cluster whose control plane has no assignment has lost a record. That is no order to init again.
        let stage = Stage { may_start: is_control_plane || cluster.live, ..Stage::default() };
        return (!(is_control_plane && cluster.live))
            .then(|| assign(Subject { cluster, name, member, stage: &stage }, node));
    };

    let mut stage = Stage { may_start: old.stage.may_start || cluster.live, ..old.stage.clone() };
    let steps = node.progress().into_iter().flat_map(|progress| &progress.steps);
    for (command, _) in old.assignment.commands.iter().zip(steps).filter(|(_, step)| step.state.succeeded()) {
        if let Command::Volume(volume) = command {
            stage.mounted.insert(volume.mount_path.clone());
        }
    }
    // A volume that comes back into the manifest is planned afresh.
    let volumes = &cluster.settings_of(name, member).volumes;
    stage.mounted.retain(|path| volumes.iter().any(|volume| volume.mount_path == *path));
    let mut is_stale = old.revision < member.revision || stage.may_start != old.stage.may_start;
    let tries = stage.tries.get(KUBEADM_STEP).copied().unwrap_or(0);
    let is_halted = node.kubeadm_state().is_some_and(StepState::halts);
    let is_retried = old.kubeadm_id().is_some_and(|id| cluster.retry.contains(id));
    let api = observed.apis.get(&cluster.uid).filter(|api| api.error.is_none());
    match node.kubeadm_state() {
        _ if stage.joined => {}
        Some(StepState::Done) => stage.joined = true,
        // A live cluster's control plane is never reset.
        _ if is_control_plane && cluster.live => return None,
        // Only the API server can tell whether the join went through all the same.
        _ if is_halted && !is_control_plane && api.is_none() => is_stale = false,
        // It failed at the very end, if the kubelet runs. Dropping the command lets the rest go on. After a reset, a
        // Node that is Ready may be left from the earlier try.
        _ if is_halted
            && !is_control_plane
            && tries == 0
            && observed.kube_node(cluster, name).is_some_and(|found| found.ready) =>
        {
            (stage.joined, is_stale) = (true, true);
        }
        _ if is_halted && is_retried => {}
        Some(StepState::Interrupted) if tries < AUTOMATIC_RETRIES => {
            stage.tries.insert(KUBEADM_STEP.into(), tries + 1);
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

fn leave(cluster: &Cluster, name: &NodeName, member: &Member, node: &ObservedNode) -> Option<Assigned> {
    let old = node.assigned_in(cluster)?;
    let is_reset = matches!(old.assignment.commands[..], [Command::KubeadmReset(_)]);
    if is_reset && node.progress().is_some_and(|progress| progress.is_complete()) {
        return Some(Assigned {
            assignment: Assignment::new(next_generation(node), None, Vec::new()),
            revision: 0,
            stage: Stage::default(),
        });
    }
    let subject = Subject { cluster, name, member, stage: &old.stage };
    (old.revision < member.revision || node.is_ahead())
        .then(|| assign(Subject { stage: &with_retries(subject), ..subject }, node))
}

fn assign(subject: Subject, node: &ObservedNode) -> Assigned {
    let assignment =
        Assignment::new(next_generation(node), Some(subject.cluster.reference()), subject.render().commands);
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
