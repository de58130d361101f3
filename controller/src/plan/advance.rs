//! The next actions for a stored cluster. With none left to take, it has converged or is waiting for a node.

use slipway_messages::{
    assignment::{Assignment, StepState},
    command::Command,
    values::NodeName,
};

use super::{
    Marks, Observed, ObservedNode,
    commands::{KUBEADM_STEP, Subject},
    etcd,
    leaving::{self, Step},
    marks,
};
use crate::store::records::{Assigned, Cluster, Leaving, Member, Origin, Stage};

/// How often an interrupted kubeadm is undone and run again with no operator. A failed one never is.
const AUTOMATIC_RETRIES: u32 = 2;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Store this, and then publish it.
    Assign(NodeName, Assigned),
    Record(Change),
    MarkNode(NodeName, Marks),
    /// Cordon the Node, and evict its pods.
    Drain(NodeName),
    DeleteNode(NodeName),
    RemoveEtcdMember {
        id: u64,
        through: NodeName,
    },
    /// Every member has been released: drop the cluster's record.
    Forget,
}

/// A change to the cluster's own record.
#[derive(Debug, PartialEq)]
pub enum Change {
    Live,
    ClaimEtcd(Option<NodeName>),
    Drop(NodeName),
}

impl Change {
    pub fn apply(&self, old: &Cluster) -> Cluster {
        let mut cluster = old.clone();
        match self {
            Self::Live => cluster.live = true,
            Self::ClaimEtcd(node) => (cluster.etcd_claim, cluster.etcd_epoch) = (node.clone(), old.etcd_epoch + 1),
            Self::Drop(node) => {
                cluster.members.remove(node);
                cluster.revision += 1;
            }
        }
        cluster
    }
}

pub fn advance(cluster: &Cluster, observed: &Observed) -> Vec<Action> {
    let members = cluster.members.iter().filter_map(|(name, member)| Some((name, member, observed.nodes.get(name)?)));
    if cluster.deleting {
        let held: Vec<_> = members.filter(|(.., node)| node.assigned_in(cluster).is_some()).collect();
        let actions = held.iter().filter(|(.., node)| !node.twinned).filter_map(|&(name, member, node)| {
            let is_spared = member.leaving == Some(Leaving::Retained) || node.is_reset();
            let next = if is_spared { Some(release(node)) } else { reset(cluster, name, member, node) };
            Some(Action::Assign(name.clone(), next?))
        });
        return if held.is_empty() { vec![Action::Forget] } else { actions.collect() };
    }
    if observed.frozen(&cluster.name).is_some() {
        return Vec::new();
    }

    let mut actions = Vec::new();
    // Nothing that twins report can be believed of either.
    for (name, member, node) in members.filter(|(.., node)| !node.twinned) {
        let assign = |next: Option<Assigned>| next.map(|next| Action::Assign(name.clone(), next));
        if let Some(how) = member.leaving {
            actions.extend(match leaving::step(cluster, name, member, how, node, observed) {
                Step::AwaitKubeadm | Step::Queued | Step::AwaitApi | Step::LeaveEtcd => None,
                Step::Drain => Some(Action::Drain(name.clone())),
                Step::Reset => assign(reset(cluster, name, member, node)),
                Step::DeleteNode => Some(Action::DeleteNode(name.clone())),
                Step::Release => assign(Some(release(node))),
                Step::Drop => Some(Action::Record(Change::Drop(name.clone()))),
            });
            continue;
        }
        actions.extend(assign(next_assignment(cluster, name, member, node, observed)));
        if node.has_joined(cluster) {
            actions.extend((!cluster.live && member.origin == Origin::Founder).then_some(Action::Record(Change::Live)));
            let marks = observed.kube_node(cluster, name).and_then(|found| marks::mend(cluster, name, member, found));
            actions.extend(marks.map(|marks| Action::MarkNode(name.clone(), marks)));
        }
    }
    actions.extend(etcd::next(cluster, observed));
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
    let (is_control_plane, is_founder) = (member.is_control_plane(), member.origin == Origin::Founder);
    let joins_etcd = is_control_plane && !is_founder;
    let may_start = is_founder || if joins_etcd { cluster.etcd_claim.as_ref() == Some(name) } else { cluster.live };
    let Some(old) = node.assigned_in(cluster) else {
        // A live cluster whose founder has no assignment has lost a record. That is no order to init again.
        let stage = Stage { may_start, ..Stage::default() };
        return (!(is_founder && cluster.live)).then(|| assign(Subject { cluster, name, member, stage: &stage }, node));
    };

    let mut stage = Stage { may_start: old.stage.may_start || may_start, ..old.stage.clone() };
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
            (stage.joined, is_stale) = (true, true);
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
