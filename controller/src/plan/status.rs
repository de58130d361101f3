//! How far a cluster has come, and what is stuck.

use std::net::IpAddr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    assignment::Step,
    facts::CertificateOwner,
    query::Finding,
    values::{Name, NodeName, Version},
};

use super::{
    Action, MachineStatus, Observed, ObservedNode, Presence, ZoneStatus, advance::next_actions, judge::Judge, machines,
    pod_network, turns::Turns,
};
use crate::{
    manifest::ZONE_LABEL,
    store::{made::VmPhase, records::Cluster, upkeep::Rotation},
};

const MAX_MACHINES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClusterPhase {
    Working,
    Ready,
    /// No node can go on without help.
    Stuck,
    /// A rollout waits for `rollout resume`.
    Paused,
    Frozen,
    Deleting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
    /// What is being done to the cluster as a whole.
    pub activity: Option<String>,
    /// What became of the last order, if it was called off.
    pub called_off: Option<String>,
    pub paused: bool,
    pub ca_expires: Option<Timestamp>,
    pub last_snapshot: Option<Timestamp>,
    /// Why the last try to take one failed, if it did.
    pub snapshot_error: Option<String>,
    /// The one that makes its machines.
    pub driver: Option<String>,
    /// Those that are not nodes of the cluster yet, or no longer: at most 200, and first those with a problem.
    pub machines: Vec<MachineStatus>,
    pub zones: Vec<ZoneStatus>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: NodeName,
    pub pool: String,
    pub address: IpAddr,
    pub zone: Option<String>,
    pub online: bool,
    pub leaving: bool,
    pub phase: NodePhase,
    /// What it is doing, or why it is stuck and what to try.
    pub message: String,
    pub kubernetes_version: Option<Version>,
    /// When the first of its certificates does.
    pub certificates_expire: Option<Timestamp>,
    pub generation: u64,
    pub steps: Vec<Step>,
    /// What was changed on it by hand, if that was asked for.
    pub drift: Vec<Finding>,
}

pub(super) fn as_it_stands(cluster: &Cluster, observed: &Observed) -> ClusterStatus {
    let routes = pod_network::routes(cluster).map(|routes| routes.digest());
    let actions = next_actions(cluster, observed);
    let about_to_change: std::collections::HashSet<&NodeName> = actions
        .iter()
        .filter_map(|action| if let Action::Assign(name, _) = action { Some(name) } else { None })
        .collect();

    let turns = Turns::new(cluster, observed, false);
    let expiry = |node: &ObservedNode, of_ca: bool| {
        let all = node.facts().into_iter().flat_map(|facts| &facts.certificates);
        all.filter(|found| (found.owner == CertificateOwner::Authority) == of_ca).map(|found| found.not_after).min()
    };

    let nodes = cluster.members.iter().filter_map(|(name, member)| {
        let is_ending = cluster.made.machines.get(name).is_some_and(|vm| vm.phase == VmPhase::Ending);
        let node = observed.nodes.get(name).filter(|_| !is_ending)?;
        let is_outdated = node.assigned_in(cluster).is_none_or(|assigned| assigned.revision < member.revision);
        let progress = node.progress().filter(|_| !is_outdated);
        let (phase, message) = match about_to_change.contains(name) {
            true => (NodePhase::Working, "being assigned".into()),
            false => Judge { cluster, name, member, node, observed, turns: &turns, routes: routes.as_deref() }.phase(),
        };
        Some(NodeStatus {
            name: name.clone(),
            pool: member.pool.clone(),
            address: member.address(),
            zone: observed.kube_node(cluster, name).and_then(|found| found.labels.get(ZONE_LABEL).cloned()),
            online: node.presence == Presence::Online,
            leaving: member.leaving.is_some(),
            phase,
            message,
            kubernetes_version: node.assigned_in(cluster).and_then(|assigned| assigned.kubernetes_version().cloned()),
            certificates_expire: expiry(node, false),
            drift: progress.iter().filter(|progress| progress.is_complete()).flat_map(|_| node.drift.clone()).collect(),
            generation: progress.map_or(0, |progress| progress.generation),
            steps: progress.map(|progress| progress.steps.clone()).unwrap_or_default(),
        })
    });
    let nodes: Vec<NodeStatus> = nodes.collect();

    let any = |phase| nodes.iter().any(|node| node.phase == phase);
    let wanted_nodes = cluster.spec.all_pools().map(|(_, pool)| usize::from(pool.replicas())).sum();
    let rewrite_error = observed.rewrites.get(&cluster.uid).and_then(|rewrite| rewrite.as_ref().err());
    let rewrite_error = rewrite_error.filter(|_| actions.contains(&Action::RewriteSecrets));
    let is_moving = actions.iter().any(|action| match action {
        Action::RewriteSecrets => rewrite_error.is_none(),
        other => matches!(other, Action::Record(_) | Action::DeleteNode(_)),
    });
    let mut made = machines::progress(cluster, observed, &actions);
    made.machines.sort_by_key(|own| own.problem.is_none());
    made.machines.truncate(MAX_MACHINES);
    let zones: Vec<ZoneStatus> = cluster.made.zones.values().map(Into::into).collect();
    made.problems.extend(zones.iter().filter(|_| !cluster.deleting).filter_map(ZoneStatus::problem));
    let is_working = any(NodePhase::Working) || is_moving || made.is_working;
    let is_stuck = any(NodePhase::Stuck) || made.machines.iter().any(|own| own.problem.is_some());
    let is_waiting =
        any(NodePhase::Waiting) || made.outdated > 0 || cluster.made.zones.values().any(|own| own.is_changing());
    let stopped =
        cluster.rollout.stopped.as_ref().filter(|_| !cluster.deleting && cluster.restore.is_none()).map(|why| {
            format!(
                "the rollout has stopped at {why}\nhelp: mend the manifest and apply it; or `slipway rollout retry`"
            )
        });
    let problem = stopped
        .or(rewrite_error.map(|why| format!("cannot rewrite the Secrets: {why}\nhelp: it is tried again by itself")))
        .or(made.problems.into_iter().reduce(|all, next| format!("{all}\nerror: {next}")));
    let (phase, problem) = match observed.frozen(&cluster.name) {
        Some(why) => (ClusterPhase::Frozen, Some(why)),
        None if (is_stuck || problem.is_some()) && !is_working => (ClusterPhase::Stuck, problem),
        None if cluster.deleting => (ClusterPhase::Deleting, None),
        None if is_waiting && !is_working && cluster.rollout.paused => (ClusterPhase::Paused, None),
        None if is_working || is_waiting => (ClusterPhase::Working, problem),
        None if nodes.len() < wanted_nodes => {
            (ClusterPhase::Stuck, Some("a node was removed\nhelp: `slipway apply` chooses another".into()))
        }
        None => (ClusterPhase::Ready, None),
    };
    let is_ready = |node: &&NodeStatus| {
        let is_in_service = || observed.kube_node(cluster, &node.name).is_some_and(|found| found.ready);
        node.phase == NodePhase::Ready || (node.phase == NodePhase::Waiting && is_in_service())
    };
    ClusterStatus {
        name: cluster.name.clone(),
        phase,
        deleting: cluster.deleting,
        kubernetes_version: cluster.spec.kubernetes_version.to_string(),
        endpoint: cluster.endpoint(),
        revision: cluster.revision,
        ready_nodes: nodes.iter().filter(is_ready).count(),
        wanted_nodes,
        problem,
        activity: activity(cluster, made.outdated),
        called_off: cluster.rollout.called_off.clone(),
        paused: cluster.rollout.paused,
        ca_expires: cluster.control_planes().find_map(|(name, _)| expiry(observed.nodes.get(name)?, true)),
        last_snapshot: observed
            .snapshots
            .values()
            .filter(|own| own.cluster_uid == cluster.uid)
            .map(|own| own.taken_at)
            .max(),
        snapshot_error: observed.snapshot_errors.get(&cluster.uid).cloned(),
        driver: cluster.spec.infrastructure.as_ref().map(|own| own.name().into()),
        machines: made.machines,
        zones,
        nodes,
    }
}

fn activity(cluster: &Cluster, outdated: usize) -> Option<String> {
    let rotation = cluster.rotation.map(|phase| match phase {
        Rotation::Adding => "adding the new encryption key",
        Rotation::Switching => "switching to the new encryption key",
        Rotation::Rewriting => "rewriting the Secrets",
        Rotation::Retiring => "retiring the old encryption key",
    });
    let from = &cluster.uploaded.kubernetes_version;
    let all = [
        cluster.restore.as_ref().map(|restore| format!("restoring {}", restore.snapshot)),
        (*from != cluster.spec.kubernetes_version).then(|| format!("upgrading the control plane from {from}")),
        rotation.map(Into::into),
        (outdated > 0).then(|| format!("replacing {outdated} more machine(s)")),
        cluster.rollout.maintenance.as_ref().map(|own| format!("maintaining {} more node(s)", own.nodes.len())),
    ];
    all.into_iter().flatten().reduce(|all, next| format!("{all}; {next}"))
}
