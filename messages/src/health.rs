//! What a node that has joined finds when it probes itself and its cluster.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How the cause of a fault of pod traffic begins, if only large packets are lost.
pub const SMALL_PACKETS_PASS: &str = "small packets get through";

/// What can be wrong with a running cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ConditionKind {
    AddressLost,
    ApiUnreachable,
    NodeNotReady,
    EtcdMember,
    EtcdAlarm,
    /// The API server, the controller manager or the scheduler of one node.
    ControlPlane,
    /// A node's own routes, rules or CNI configuration.
    PodNetwork,
    PodTraffic,
    Services,
    Dns,
    /// The engine that enforces it does not run on one node.
    NetworkPolicy,
    AgentSilent,
    EtcdSize,
    DiskSpace,
    Clock,
    Certificate,
    /// The controller cannot copy itself and the snapshots off the site.
    Offsite,
}

impl ConditionKind {
    /// Whether something fails now. The other kinds say that something will, or that a node cannot be managed.
    pub fn is_outage(self) -> bool {
        match self {
            Self::AddressLost
            | Self::ApiUnreachable
            | Self::NodeNotReady
            | Self::EtcdMember
            | Self::EtcdAlarm
            | Self::ControlPlane
            | Self::PodNetwork
            | Self::PodTraffic
            | Self::Services
            | Self::Dns
            | Self::NetworkPolicy => true,
            Self::AgentSilent | Self::EtcdSize | Self::DiskSpace | Self::Clock | Self::Certificate | Self::Offsite => {
                false
            }
        }
    }
}

/// It holds no figure that moves, since each change of it is a report and a write.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    /// That of the assignment which was complete when the probes began.
    pub generation: u64,
    /// The digest of the [`ClusterNetwork`](crate::cluster_network::ClusterNetwork) that they went by.
    pub network: String,
    /// The address of each node whose pods were tried.
    pub peers: Vec<IpAddr>,
    /// Those of etcd's members, as a control plane's own member lists them.
    pub etcd_members: Vec<IpAddr>,
    /// Whether its member of etcd has used half of its quota, and would give much of that back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_etcd_fragmented: bool,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: ConditionKind,
    /// For pod traffic, the node that was not reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<IpAddr>,
    pub cause: String,
}

impl Fault {
    pub fn new(kind: ConditionKind, cause: impl Into<String>) -> Self {
        Self { kind, peer: None, cause: cause.into() }
    }
}

impl Health {
    pub fn has(&self, kind: ConditionKind) -> bool {
        self.faults.iter().any(|fault| fault.kind == kind)
    }
}
