//! Takes a member from its first assignment until kubeadm has succeeded on it.

use slipway_messages::{assignment::StepState, command::Command, values::NodeName};
use slipway_model::records::{Assigned, Cluster, Member, Origin, Stage};

use super::etcd;
use crate::{
    Action, Observed, ObservedNode,
    advance::Next,
    render::{
        assignment::{AUTOMATIC_RETRIES, assign, assign_list, mounted, with_retries},
        commands::{KUBEADM_STEP, Subject},
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// kubeadm has not been granted, so an edit can still change its list.
    Preparing,
    /// A new list would begin with a preflight that the running kubeadm has made untrue.
    Running,
    Joined,
    /// It failed at the very end, with the kubelet running. Dropping the command lets the rest go on.
    JoinedAllTheSame,
    /// It is reset, and tries again.
    Retrying,
    /// An edit waits for the retry too: without a reset, preflight would refuse.
    Halted,
}

pub struct Joining<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a NodeName,
    pub member: &'a Member,
    pub node: &'a ObservedNode,
    pub observed: &'a Observed,
}

impl<'a> Joining<'a> {
    fn joins_etcd(&self) -> bool {
        self.member.is_control_plane()
            && self.member.origin != Origin::Founder
            && self.cluster.founded_by(self.name).is_none()
    }

    fn phase(&self, old: &Assigned) -> Phase {
        let Self { cluster, name, member, node, observed } = *self;
        let state = match node.kubeadm_state() {
            Some(StepState::Done) => return Phase::Joined,
            Some(state) if state.halts() => state,
            _ if node.has_begun(cluster) => return Phase::Running,
            _ => return Phase::Preparing,
        };
        let (tries, is_worker) = (old.stage.tries.get(KUBEADM_STEP).copied().unwrap_or(0), !member.is_control_plane());
        let is_retried = old.kubeadm_id().is_some_and(|id| cluster.retry.contains(id));
        if self.joins_etcd() && !etcd::is_out(cluster, name, member, observed) {
            // What is left of the attempt may be a voting member, and stopping that could cost the quorum.
            Phase::Halted
        } else if is_worker && observed.api(cluster).is_none() {
            // Only the API server can tell whether the join went through all the same.
            Phase::Halted
        } else if is_worker && tries == 0 && observed.kube_node(cluster, name).is_some_and(|found| found.ready) {
            // Only on the first try: after a reset, a Node that is Ready may be left from the earlier one.
            Phase::JoinedAllTheSame
        } else if is_retried || (state == StepState::Interrupted && tries < AUTOMATIC_RETRIES) {
            Phase::Retrying
        } else {
            Phase::Halted
        }
    }

    pub fn next(self) -> Option<Next<'a>> {
        let Self { cluster, name, member, node, .. } = self;
        let is_founder = member.origin == Origin::Founder && cluster.founded_by(name).is_none();
        let may_start =
            is_founder || if self.joins_etcd() { cluster.etcd_claim.as_ref() == Some(name) } else { cluster.live };
        let phase = node.assigned_in(cluster).map(|old| (old, self.phase(old)));
        // Whatever has become of its record or its kubeadm, the founder of a live cluster is never reset, and never runs init again.
        if is_founder && cluster.live && phase.is_none_or(|(_, phase)| phase != Phase::Joined) {
            return None;
        }
        let Some((old, phase)) = phase else {
            let stage = Stage { may_start, ..Stage::default() };
            return Some(Next::render(name, move || assign(Subject { cluster, name, member, stage: &stage }, node)));
        };

        // One whose removal was cancelled has lost its claim meanwhile, and another may be joining etcd by now.
        let keeps_its_start = old.stage.may_start && !(self.joins_etcd() && phase == Phase::Preparing);
        let (may_start, mounted) = (keeps_its_start || may_start, mounted(cluster, name, member, node, old));
        let mut stage = Stage { may_start, mounted, ..old.stage.clone() };
        let needs_new_list = match phase {
            Phase::Preparing => old.revision < member.revision || stage.may_start != old.stage.may_start,
            Phase::Running | Phase::Halted => false,
            // An edit that came meanwhile is for the rollout.
            Phase::Joined => {
                stage.joined = true;
                false
            }
            Phase::JoinedAllTheSame => {
                let (stage, mut rest) = (Stage { joined: true, ..stage }, old.assignment.commands.clone());
                rest.retain(|command| !matches!(command, Command::Kubeadm(_) | Command::Preflight(_)));
                let next = assign_list(Subject { cluster, name, member, stage: &stage }, node, rest);
                return Some(Action::Assign(name.clone(), Assigned { revision: old.revision, ..next }).into());
            }
            Phase::Retrying => {
                *stage.tries.entry(KUBEADM_STEP.into()).or_default() += 1;
                // It waits for its turn anew.
                stage.may_start &= !self.joins_etcd();
                true
            }
        };
        if needs_new_list {
            return Some(Next::render(name, move || {
                let subject = Subject { cluster, name, member, stage: &stage };
                assign(Subject { stage: &with_retries(subject), ..subject }, node)
            }));
        }
        (stage != old.stage).then(|| Next::render(name, move || Assigned { stage, ..old.clone() }))
    }
}
