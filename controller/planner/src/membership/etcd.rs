//! etcd's membership. It changes for one node at a time, under a claim in the cluster's record, and never at the cost
//! of its quorum.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use slipway_messages::{assignment::StepState, etcd, values::NodeName};
use slipway_model::records::{Assigned, Cluster, Leaving, Member, Roll};

use super::leaving::{self, LeaveStep};
use crate::{Action, Change, Observed, ObservedNode, Presence, render::commands::KUBEADM_STEP};

/// What the control planes' agents have just said of etcd.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EtcdView {
    /// The cluster's `etcd_epoch` from before they were asked.
    pub epoch: u64,
    /// Since when the same members have been healthy.
    pub since: jiff::Timestamp,
    /// Empty if no member answered.
    pub members: Vec<etcd::Member>,
    /// The nodes whose member answered, and so has a quorum.
    pub healthy: BTreeMap<IpAddr, NodeName>,
    /// Why each of the others did not.
    pub failures: BTreeMap<NodeName, String>,
    /// The members that are on none of the cluster's nodes. They count as unhealthy, and are never removed.
    pub strangers: Vec<u64>,
}

impl EtcdView {
    /// Lists a control plane that etcd still knows by a former address under its present one.
    pub fn follow_moves(&mut self, cluster: &Cluster) {
        let is_in_use = |address: &IpAddr| cluster.control_planes().any(|(_, other)| other.address() == *address);
        for (_, node) in cluster.control_planes() {
            let was_its = |address: IpAddr| node.former_addresses.contains(&address) && !is_in_use(&address);
            if self.member_of(node).is_none()
                && let Some(member) = self.members.iter_mut().find(|member| member.address.is_some_and(was_its))
            {
                member.address = Some(node.address());
            }
        }
    }

    fn member_of(&self, node: &Member) -> Option<&etcd::Member> {
        self.members.iter().find(|member| member.address == Some(node.address()))
    }

    fn is_healthy(&self, member: &etcd::Member) -> bool {
        member.address.is_some_and(|address| self.healthy.contains_key(&address))
    }

    fn has_healthy_voter(&self, node: &Member) -> bool {
        self.member_of(node).is_some_and(|member| !member.is_learner && self.is_healthy(member))
    }

    fn refusal(&self, what: String) -> String {
        let text = self.failures.iter().fold(what, |text, (node, why)| format!("{text}\n  {node}: {why}"));
        self.strangers.iter().fold(text, |text, id| {
            format!(
                "{text}\n  the member {id:x} is on no node of this cluster; `etcdctl member remove {id:x}` removes it"
            )
        })
    }

    /// Why this node's member may not be removed now, if it may not.
    pub fn refuses_removal(&self, node: &Member) -> Option<String> {
        if self.members.is_empty() {
            return Some(self.refusal("no member of etcd answers with a quorum".into()));
        }
        let leaver = self.member_of(node).filter(|member| !member.is_learner)?;
        let rest: Vec<_> = self.members.iter().filter(|member| !member.is_learner && member.id != leaver.id).collect();
        let healthy = rest.iter().filter(|member| self.is_healthy(member)).count();
        (healthy <= rest.len() / 2).then(|| {
            self.refusal(format!(
                "without it etcd would have {healthy} healthy of {} members, which is no majority",
                rest.len()
            ))
        })
    }

    /// Why this node's member may not be stopped for a while, if it may not.
    pub fn refuses_restart(&self, node: &Member) -> Option<String> {
        let voters: Vec<_> = self.members.iter().filter(|member| !member.is_learner).collect();
        let others = voters.iter().filter(|member| member.address != Some(node.address()));
        let healthy = others.filter(|member| self.is_healthy(member)).count();
        (healthy <= voters.len() / 2).then(|| match voters.len() {
            0 => self.refusal("no member of etcd answers with a quorum".into()),
            all => self.refusal(format!("while it restarts, etcd would have {healthy} healthy of {all} members")),
        })
    }

    /// Why no member may be added now, if none may. A new one votes before it has shown that it will stay up, so all
    /// the others must be there.
    pub fn refuses_addition(&self) -> Option<String> {
        let is_whole =
            !self.members.is_empty() && self.members.iter().all(|member| !member.is_learner && self.is_healthy(member));
        (!is_whole).then(|| self.refusal("no member is added to etcd until all that it has are healthy".into()))
    }
}

/// None until etcd has been looked at since the last claim or release.
pub fn view<'a>(cluster: &Cluster, observed: &'a Observed) -> Option<&'a EtcdView> {
    observed.etcds.get(&cluster.uid).map(|view| &**view).filter(|view| view.epoch == cluster.etcd_epoch)
}

/// Whether this node is known to have no member, and can get none. Until then, its etcd must not be stopped.
pub fn is_out(cluster: &Cluster, name: &NodeName, member: &Member, observed: &Observed) -> bool {
    cluster.etcd_claim.as_ref() != Some(name)
        && view(cluster, observed).is_some_and(|view| !view.members.is_empty() && view.member_of(member).is_none())
}

/// Whether it is leaving and has come this far, or its join has ended without success.
fn should_go(cluster: &Cluster, name: &NodeName, member: &Member, node: &ObservedNode, observed: &Observed) -> bool {
    match member.leaving {
        Some(how) => leaving::step(cluster, name, member, how, node, observed) == LeaveStep::LeaveEtcd,
        None => !node.has_joined(cluster) && node.kubeadm_state().is_some_and(StepState::halts),
    }
}

/// Whether it has done all that comes before its join.
fn awaits_turn(cluster: &Cluster, member: &Member, node: &ObservedNode) -> bool {
    let is_waiting = node
        .assigned_in(cluster)
        .is_some_and(|assigned| !assigned.stage.may_start && assigned.revision == member.revision);
    is_waiting
        && member.leaving.is_none()
        && node.presence == Presence::Online
        && node.progress().is_some_and(|progress| progress.is_complete())
}

/// Whether a control plane is to come, go, restart or be defragmented, so that the planner needs a fresh look at etcd.
pub fn needs_view(cluster: &Cluster, assigned: impl Fn(&NodeName) -> Option<Arc<Assigned>>) -> bool {
    let is_settled = |name| assigned(name).is_some_and(|assigned| assigned.stage.roll == Roll::Settled);
    cluster.live
        && !cluster.deleting
        && (cluster.defragmentation.is_some()
            || cluster.repair_of_control_plane().is_some()
            || cluster.control_planes().any(|(name, member)| member.leaving.is_some() || !is_settled(name)))
}

/// Whether a member comes or goes. A joiner's claim ends once its member votes, so that the next can begin. The rest of
/// its kubeadm still needs the other control planes, so until that is over none is restarted or removed.
pub fn is_changing(cluster: &Cluster, observed: &Observed) -> bool {
    let is_joining = |(name, member): (&NodeName, &Member)| {
        member.leaving != Some(Leaving::Dead)
            && observed.nodes.get(name).is_some_and(|node| node.runs_kubeadm() && !node.has_joined(cluster))
    };
    cluster.etcd_claim.is_some() || cluster.control_planes().any(is_joining)
}

/// Such a member may stop at any moment, whatever it looks like now. One that not even a rollback has mended will not.
pub fn is_member_being_changed(cluster: &Cluster, observed: &Observed) -> bool {
    let in_turn = cluster.control_planes().filter(|(name, _)| cluster.rollout.turns.contains_key(*name));
    in_turn.filter_map(|(name, _)| observed.nodes.get(name)).filter(|node| !node.duplicated).any(|node| {
        let is_rolled_back = node.assigned.as_ref().is_some_and(|assigned| assigned.stage.roll == Roll::RollingBack);
        let is_broken =
            is_rolled_back && !node.is_back() && node.progress().is_some_and(|progress| progress.halted_at().is_some());
        !is_broken
    })
}

pub fn next(cluster: &Cluster, observed: &Observed) -> Option<Action> {
    let nodes = cluster.control_planes().filter_map(|(name, member)| Some((name, member, observed.nodes.get(name)?)));
    let mut nodes: Vec<_> = nodes.filter(|(.., node)| !node.duplicated).collect();
    let view = view(cluster, observed).filter(|view| cluster.live && !view.members.is_empty());
    let release = Some(Action::Record(Change::ClaimEtcd(None)));

    if let Some(claimant) = &cluster.etcd_claim {
        let Some(&(name, member, node)) = nodes.iter().find(|(name, ..)| *name == claimant) else {
            return if !cluster.members.contains_key(claimant) { release } else { None };
        };
        if !should_go(cluster, name, member, node, observed) {
            // One that is leaving may have to be drained first, and claims again then.
            let is_over = member.leaving.map_or(node.has_joined(cluster), |_| !node.runs_kubeadm());
            let is_promoted = node.runs_kubeadm() && view.is_some_and(|view| view.has_healthy_voter(member));
            return if is_over || is_promoted { release } else { None };
        }
        let view = view?;
        let through = view.healthy.values().find(|other| *other != name);
        return match (view.member_of(member), view.refuses_removal(member), through) {
            (Some(own), None, Some(through)) => Some(Action::RemoveEtcdMember { id: own.id, through: through.clone() }),
            // If it may not go now, another that is dead may have to go first.
            _ => release,
        };
    }

    if is_member_being_changed(cluster, observed) || cluster.may_stop_a_member() {
        return None;
    }
    let view = view?;
    nodes.sort_by_key(|(_, member, _)| member.leaving != Some(Leaving::Dead));
    let removal = nodes.iter().find(|(name, member, node)| {
        view.member_of(member).is_some()
            && should_go(cluster, name, member, node, observed)
            && view.refuses_removal(member).is_none()
    });
    if removal.is_some() && is_changing(cluster, observed) {
        return None;
    }
    let addition = nodes.iter().find(|(name, member, node)| {
        // kubeadm refuses to join while the Node of an earlier try is Ready, as it is for a minute after its kubelet has stopped.
        let has_tried =
            node.assigned_in(cluster).is_some_and(|assigned| assigned.stage.tries.contains_key(KUBEADM_STEP));
        let is_in_the_way = has_tried && observed.kube_node(cluster, name).is_some_and(|found| found.ready);
        awaits_turn(cluster, member, node) && !is_in_the_way
    });
    let next = removal.or(if view.refuses_addition().is_none() { addition } else { None });
    next.map(|(name, ..)| Action::Record(Change::ClaimEtcd(Some((*name).clone()))))
}
