//! What a node is told of its cluster's network, and the trial of a network that has no cluster yet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// IANA's.
pub const VXLAN_PORT: u16 = 4789;

/// What a node needs to keep its part of the network in place, and to probe it. It travels apart from the assignment,
/// since a released agent refuses a command that it does not know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterNetwork {
    pub cluster: Uuid,
    /// Of all the rest. The agent gives it back as it is, so a field that it does not know changes nothing.
    pub digest: String,
    /// The node's own, one for each family.
    pub addresses: Vec<IpAddr>,
    /// The node's own, in the same order. There are none unless Slipway provides the pod network.
    pub pod_ranges: Vec<IpNet>,
    /// Those of the whole cluster, in the same order.
    pub pod_cidrs: Vec<IpNet>,
    /// Of a pod's interface.
    pub mtu: u32,
    pub vxlan: bool,
    pub enforces_policy: bool,
    /// The order to take Slipway's pod network away. That there are no ranges is none.
    pub is_ended: bool,
    /// Unset if the manifest leaves out CoreDNS, or all that would make a Service work.
    pub dns: Option<ClusterDns>,
    /// `HOST:PORT` of the API server, if that has ever changed. It takes no turn, since a kubelet that has the old one
    /// may be cut off, and its pods evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_server: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterDns {
    pub server: IpAddr,
    /// The name and the address of the API's Service, which every cluster has.
    pub name: String,
    pub api_service: IpAddr,
}

/// The address that the CNI's `host-local` gives a node's bridge.
pub fn gateway_of(range: IpNet) -> IpAddr {
    nth_address(range, 1)
}

pub fn nth_address(range: IpNet, number: u8) -> IpAddr {
    match range.network() {
        IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits() + u32::from(number)).into(),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits() + u128::from(number)).into(),
    }
}

/// An address in a node's range that no pod is given, from which the agent probes. `host-local` skips the first of a
/// range. In IPv6 that one belongs to the router, so there it is the last, unless the pods could count that far.
pub fn probe_address(range: IpNet) -> Option<IpAddr> {
    match range {
        IpNet::V4(_) => Some(range.network()),
        IpNet::V6(_) => (range.prefix_len() <= 96).then(|| range.broadcast()),
    }
}

/// One node's part in finding out, before anything changes, what the network between nodes lets through.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    /// Nothing need listen there: a refusal shows that the way is open.
    pub connect_to: Vec<SocketAddr>,
    pub datagrams: Option<Datagrams>,
}

/// It sends to the tunnel's port of the next node, and listens for the same from the one before.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Datagrams {
    pub token: Uuid,
    pub own: IpAddr,
    pub next: IpAddr,
    /// With these it sends from a pod's address too.
    pub pods: Option<TrialPods>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TrialPods {
    pub own: IpAddr,
    pub previous: IpAddr,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TrialResult {
    pub blocked: Vec<SocketAddr>,
    pub lost: Option<Lost>,
}

/// Which datagrams did not arrive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lost {
    FromPod,
    All,
}
