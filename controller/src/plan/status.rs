//! How far a cluster has come, and what is stuck.

use std::net::IpAddr;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    assignment::{Step, StepState},
    query::Finding,
    values::{Name, NodeName},
};

use super::{Action, MarkError, Observed, ObservedNode, Presence, advance, marks, pod_network};
use crate::{
    manifest::Plugin,
    store::records::{Cluster, Member},
};

/// How long after its last command a node may take to become Ready.
const PATIENCE: SignedDuration = SignedDuration::from_mins(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClusterPhase {
    Working,
    Ready,
    /// No node can go on without help.
    Stuck,
    Frozen,
    Deleting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodePhase {
    Working,
    /// Prepared, and waiting for the control plane.
    Waiting,
    /// Registered, and not Ready until the operator installs a pod network.
    Joined,
    Ready,
    Stuck,
    /// Reset, as its cluster is deleted.
    Released,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    pub name: Name,
    pub phase: ClusterPhase,
    /// Set also while the deletion is stuck.
    pub deleting: bool,
    pub kubernetes_version: String,
    pub endpoint: String,
    pub revision: u64,
    pub ready_nodes: usize,
    pub wanted_nodes: usize,
    pub problem: Option<String>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: NodeName,
    pub pool: String,
    pub address: IpAddr,
    pub online: bool,
    pub phase: NodePhase,
    /// What it is doing, or why it is stuck and what to try.
    pub message: String,
    pub generation: u64,
    pub steps: Vec<Step>,
    /// What was changed on it by hand, if that was asked for.
    pub drift: Vec<Finding>,
}

pub fn status(cluster: &Cluster, observed: &Observed) -> ClusterStatus {
    let routes = pod_network::routes(cluster).map(|routes| routes.digest());
    let actions = advance(cluster, observed);
    let about_to_change: std::collections::HashSet<&NodeName> = actions
        .iter()
        .filter_map(|action| if let Action::Assign(name, _) = action { Some(name) } else { None })
        .collect();

    let nodes = cluster.members.iter().filter_map(|(name, member)| {
        let node = observed.nodes.get(name)?;
        let is_outdated = node.assigned_in(cluster).is_none_or(|assigned| assigned.revision < member.revision);
        let progress = node.progress().filter(|_| !is_outdated);
        let (phase, message) = match about_to_change.contains(name) {
            true => (NodePhase::Working, "being assigned".into()),
            false => Judge { cluster, name, member, node, observed, routes: routes.as_deref() }.phase(),
        };
        Some(NodeStatus {
            name: name.clone(),
            pool: member.pool.clone(),
            address: member.address(),
            online: node.presence == Presence::Online,
            phase,
            message,
            drift: progress.iter().filter(|progress| progress.is_complete()).flat_map(|_| node.drift.clone()).collect(),
            generation: progress.map_or(0, |progress| progress.generation),
            steps: progress.map(|progress| progress.steps.clone()).unwrap_or_default(),
        })
    });
    let nodes: Vec<NodeStatus> = nodes.collect();

    let any = |phase| nodes.iter().any(|node| node.phase == phase);
    let wanted_nodes = cluster.spec.all_pools().map(|(_, pool)| usize::from(pool.replicas)).sum();
    let (phase, problem) = match observed.frozen(&cluster.name).filter(|_| !cluster.deleting) {
        Some(why) => (ClusterPhase::Frozen, Some(why)),
        None if any(NodePhase::Stuck) && !any(NodePhase::Working) => (ClusterPhase::Stuck, None),
        None if cluster.deleting => (ClusterPhase::Deleting, None),
        None if any(NodePhase::Working) || any(NodePhase::Waiting) => (ClusterPhase::Working, None),
        None if nodes.len() < wanted_nodes => {
            (ClusterPhase::Stuck, Some("a node was removed\nhelp: `slipway apply` chooses another".into()))
        }
        None => (ClusterPhase::Ready, None),
    };
    ClusterStatus {
        name: cluster.name.clone(),
        phase,
        deleting: cluster.deleting,
        kubernetes_version: cluster.spec.kubernetes_version.to_string(),
        endpoint: cluster.endpoint(),
        revision: cluster.revision,
        ready_nodes: nodes.iter().filter(|node| node.phase == NodePhase::Ready).count(),
        wanted_nodes,
        problem,
        nodes,
    }
}

struct Judge<'a> {
    cluster: &'a Cluster,
    name: &'a NodeName,
    member: &'a Member,
    node: &'a ObservedNode,
    observed: &'a Observed,
    routes: Option<&'a str>,
}

impl Judge<'_> {
    fn phase(&self) -> (NodePhase, String) {
        if let Some(why) = self.node.hindrance(self.name) {
            return (NodePhase::Stuck, why);
        }
        let Some(assigned) = self.node.assigned_in(self.cluster) else {
            return match self.cluster.deleting {
                true => (NodePhase::Released, String::new()),
                false => (NodePhase::Stuck, "the store has no assignment for it, and nothing is run on a guess".into()),
            };
        };
        let Some(progress) = self.node.progress() else { return self.needs_agent("receiving its assignment") };
        if let Some(step) = progress.halted_at() {
            return (NodePhase::Stuck, self.halted(step));
        }
        match progress.steps.iter().find(|step| !step.state.succeeded()) {
            Some(step) => self.needs_agent(&step.name),
            None if !assigned.stage.joined => (NodePhase::Waiting, "waiting for the control plane".into()),
            None => self.after_kubeadm(),
        }
    }

    fn needs_agent(&self, doing: &str) -> (NodePhase, String) {
        let help = match self.cluster.deleting {
            true => format!("it is reset when it returns; if it is gone for good, `slipway node remove {}`", self.name),
            false => {
                "it goes on by itself when it returns; look at the machine, and at `systemctl status slipway-agent`"
                    .into()
            }
        };
        match self.node.presence {
            Presence::Offline => (NodePhase::Stuck, format!("its agent is offline\nhelp: {help}")),
            _ => (NodePhase::Working, doing.into()),
        }
    }

    fn halted(&self, step: &Step) -> String {
        let again = if self.cluster.deleting { "slipway delete" } else { "slipway apply" };
        let help = match (&step.id, step.state) {
            _ if step.detail.contains("\nhelp: ") => String::new(),
            (Some(_), StepState::Interrupted) => format!("\nhelp: see what it left behind; `{again}` runs it again"),
            (Some(_), _) if step.name.starts_with("kubeadm") => {
                format!(
                    "\nhelp: see `slipway logs {} --unit kubelet.service`; mend the cause, and `{again}` tries again",
                    self.name
                )
            }
            (Some(_), _) => format!("\nhelp: mend the cause; `{again}` runs it again"),
            (None, _) => "\nhelp: mend the cause; the agent tries again by itself".into(),
        };
        format!("{} {}: {}{help}", step.name, step.state.as_str(), step.detail)
    }

    fn after_kubeadm(&self) -> (NodePhase, String) {
        let Some(reported) = &self.node.reported else { return self.needs_agent("reporting") };
        let waiting =
            |what: String, help: String| match self.observed.now.duration_since(reported.progressed_at) > PATIENCE {
                true => (NodePhase::Stuck, format!("{what}\nhelp: {help}")),
                false => (NodePhase::Working, what),
            };
        let kubelet_log = || format!("see `slipway logs {} --unit kubelet.service`", self.name);

        let Some(api) = self.observed.apis.get(&self.cluster.uid) else {
            return (NodePhase::Working, "reaching the API server".into());
        };
        if let Some(error) = &api.error {
            let endpoint = self.cluster.endpoint();
            return waiting(
                format!("the controller cannot reach the API server: {error}"),
                format!("check that it runs, and that {endpoint} is open to the controller"),
            );
        }
        let Some(found) = self.observed.kube_node(self.cluster, self.name) else {
            return waiting("no Node is registered".into(), kubelet_log());
        };
        if marks::mend(self.cluster, self.name, self.member, found).is_some() {
            return match self.observed.mark_errors.get(self.name) {
                Some(MarkError { refused: true, message }) => {
                    (NodePhase::Stuck, format!("the API server refuses its labels or taints: {message}"))
                }
                Some(MarkError { message, .. }) => waiting(
                    format!("its labels and taints are not set yet: {message}"),
                    "look at the API server and its admission webhooks".into(),
                ),
                None => (NodePhase::Working, "setting labels and taints".into()),
            };
        }
        match (self.routes, &reported.routes.error) {
            (Some(digest), _) if reported.routes.digest != digest => return self.needs_agent("receiving pod routes"),
            (Some(_), Some(error)) => return (NodePhase::Stuck, format!("pod routes failed: {error}")),
            _ => {}
        }
        match self.cluster.spec.network.plugin {
            _ if found.ready => (NodePhase::Ready, String::new()),
            Plugin::None if found.reason.contains("NetworkReady=false") => {
                (NodePhase::Joined, "not Ready until you install a pod network".into())
            }
            // A kubelet that is starting gives alarming reasons, and none is worth reading unless it lasts.
            _ => match waiting(format!("not Ready: {}", found.reason), kubelet_log()) {
                (NodePhase::Working, _) => (NodePhase::Working, "waiting for the Node to be Ready".into()),
                stuck => stuck,
            },
        }
    }
}
