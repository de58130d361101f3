//! How far a cluster has come, as operators and programs see it.

use std::net::IpAddr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    Problem,
    assignment::Step,
    health::ConditionKind,
    query::Finding,
    values::{Name, NodeName, Version},
};

use crate::{
    infrastructure::{Resource, Zone},
    records::{ZonePhase, ZoneRecord},
};

/// Why it cannot be said that nothing was changed by hand.
pub fn unknown_drift(uncompared: &[NodeName]) -> Option<String> {
    let (first, others) = uncompared.split_first()?;
    let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    Some(format!("what was changed by hand on {first}{others} is not known, for want of an answer from the agent"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClusterPhase {
    Working,
    Ready,
    /// It has nothing left to do, and has a condition.
    Degraded,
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
    /// It has nothing left to do, and has a condition.
    Degraded,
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
    /// The manifest's.
    pub kubernetes_version: String,
    /// Those that its kubelets run, oldest first.
    #[serde(default)]
    pub running_versions: Vec<String>,
    pub endpoint: String,
    pub revision: u64,
    pub ready_nodes: usize,
    pub wanted_nodes: usize,
    pub problem: Option<Problem>,
    /// Those of the cluster as a whole. Each node has its own.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// What is being done to the cluster as a whole.
    pub activity: Option<String>,
    /// What became of the last order, if it was cancelled.
    #[serde(rename = "calledOff")]
    pub cancelled: Option<String>,
    pub paused: bool,
    /// Set while something waits for the maintenance window.
    #[serde(default)]
    pub window_opens: Option<Timestamp>,
    /// The repair that is under way, or why a node that is due for one gets none.
    #[serde(default)]
    pub repair: Option<String>,
    /// The maintenance that recurs, in words.
    #[serde(default)]
    pub recurring_maintenance: Option<String>,
    /// When that is due. Unset if it has come back with a backup, and must be ordered again.
    #[serde(default)]
    pub next_maintenance: Option<Timestamp>,
    pub ca_expires: Option<Timestamp>,
    pub last_snapshot: Option<Timestamp>,
    /// When the newest was taken that has been unpacked on trial.
    #[serde(default)]
    pub last_proven_snapshot: Option<Timestamp>,
    /// Why the last try to take or prove one failed, if it did.
    pub snapshot_error: Option<String>,
    /// The one that makes its machines.
    pub driver: Option<String>,
    /// Set while the driver is not called, since its platform has refused the credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver_error: Option<Problem>,
    /// The nodes that were asked what was changed on them by hand, and did not say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncompared: Vec<NodeName>,
    /// Those that `machine stop` has stopped, whether they are nodes or not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stopped_machines: Vec<NodeName>,
    /// Those that are not nodes of the cluster yet, or no longer: at most 200, and first those with a problem.
    pub machines: Vec<MachineStatus>,
    pub zones: Vec<ZoneStatus>,
    pub nodes: Vec<NodeStatus>,
}

impl ClusterStatus {
    pub fn all_conditions(&self) -> impl Iterator<Item = &Condition> {
        self.conditions.iter().chain(self.nodes.iter().flat_map(|node| &node.conditions))
    }

    /// While a pool shrinks or its machines are replaced, more may be Ready than are wanted.
    pub fn spell_ready(&self) -> String {
        match (self.ready_nodes, self.wanted_nodes) {
            (ready, wanted) if ready > wanted => format!("{ready} nodes Ready, {wanted} wanted"),
            (ready, wanted) => format!("{ready}/{wanted} nodes Ready"),
        }
    }

    /// Whether all is done and nothing fails, whatever may fail later.
    pub fn works(&self) -> bool {
        matches!(self.phase, ClusterPhase::Ready | ClusterPhase::Degraded)
            && self.all_conditions().all(|condition| !condition.kind.is_outage())
    }
}

/// Something that is wrong with a running cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: ConditionKind,
    pub node: Option<NodeName>,
    pub cause: String,
    pub remedy: String,
    /// Unset if that is not known. It may have begun earlier.
    pub since: Option<Timestamp>,
}

impl Condition {
    pub fn problem(&self) -> Problem {
        Problem::new(format!("[{:?}] {}", self.kind, self.cause)).help(&self.remedy)
    }
}

impl std::fmt::Display for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.node.iter().try_for_each(|node| write!(f, "{node}: "))?;
        self.problem().fmt(f)
    }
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
    /// Whether kubeadm has made it a node.
    #[serde(default)]
    pub joined: bool,
    pub phase: NodePhase,
    /// What it is doing, or why it is stuck and what to try.
    pub message: Problem,
    #[serde(default)]
    pub conditions: Vec<Condition>,
    pub kubernetes_version: Option<Version>,
    /// When the first of its certificates does.
    pub certificates_expire: Option<Timestamp>,
    pub generation: u64,
    pub steps: Vec<Step>,
    /// What was changed on it by hand, if that was asked for.
    pub drift: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineStatus {
    pub name: NodeName,
    pub pool: String,
    /// What the infrastructure calls it.
    pub vm: String,
    pub zone: Option<String>,
    pub phase: MachinePhase,
    /// Why it cannot go on, and what to try.
    pub problem: Option<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum MachinePhase {
    Creating,
    Enrolling,
    #[serde(rename = "VMStopPending")]
    VmStopPending,
    Deleting,
    Retained,
}

impl std::fmt::Display for MachinePhase {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ZoneStatus {
    #[serde(flatten)]
    pub zone: Zone,
    pub phase: ZonePhase,
    pub resources: Vec<Resource>,
    /// What its canary has shown.
    pub proofs: Vec<String>,
    pub failure: Option<String>,
    /// What was still in use when it was removed.
    pub kept: Vec<Resource>,
}

impl From<&ZoneRecord> for ZoneStatus {
    fn from(own: &ZoneRecord) -> Self {
        let ZoneRecord { zone, phase, network, proofs, failure, kept, .. } = own.clone();
        Self { zone, phase, resources: network.resources, proofs, failure, kept }
    }
}

impl ZoneStatus {
    pub fn problem(&self) -> Option<Problem> {
        if self.phase != ZonePhase::Failed {
            return None;
        }
        let (name, why) = (&self.zone.name, self.failure.as_ref()?);
        let help = format!("fix that, and `slipway zone add {name}` tries again; or `slipway zone remove {name}`");
        Some(Problem::new(format!("zone {name} has failed, and no pool uses it: {why}")).help(help))
    }
}
