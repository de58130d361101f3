//! How far a cluster has come, and what is stuck.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use slipway_messages::{
    assignment::Step,
    query::Finding,
    values::{Name, NodeName},
};

use super::{Action, Observed, Presence, advance, judge::Judge, pod_network};
use crate::store::records::Cluster;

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
    /// Waiting for the control plane, or for another node to go first.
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
    pub leaving: bool,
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
            leaving: member.leaving.is_some(),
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
