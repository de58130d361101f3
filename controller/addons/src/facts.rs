//! What an add-on's expressions know of a cluster, as `cluster`.

use std::{net::IpAddr, sync::Arc};

use serde::Serialize;
use slipway_messages::values::{HostName, Name, NodeName};
use slipway_model::{
    manifest::{Cidrs, Network, Plugin, Spec},
    records::{Cluster, Reported, addons::Registered},
};

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    name: String,
    /// That of the kubeconfig it was registered with, or empty.
    context: String,
    /// `slipway`, `k3s` or `other`.
    distribution: &'static str,
    /// Whether Slipway provides its pod network.
    has_bridge: bool,
    /// Whether its manifest has Slipway enforce NetworkPolicy.
    wants_policy: bool,
    #[serde(rename = "podCIDR")]
    pod_cidr: String,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Families,
    #[serde(rename = "serviceCIDRs")]
    service_cidrs: Families,
    dns_domain: HostName,
    /// The virtual address of its API, or empty.
    vip: String,
    nodes: Vec<Node>,
}

#[derive(Clone, Serialize)]
struct Families {
    v4: Option<String>,
    v6: Option<String>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    name: String,
    address: String,
    control_plane: bool,
    /// Why it cannot run virtual machines. Empty if it can, or if no agent has said.
    kvm_fault: String,
}

impl Node {
    pub fn new(
        name: &str,
        address: String,
        control_plane: bool,
        reported: Option<&slipway_messages::facts::Facts>,
    ) -> Self {
        // A node of a registered cluster may have an agent too. Its address tells it from a namesake.
        let facts = reported.filter(|facts| {
            let mut own = facts.nics.iter().flat_map(|nic| &nic.addresses);
            own.any(|known| address.parse::<IpAddr>() == Ok(known.addr()))
        });
        let kvm_fault = facts.and_then(|facts| facts.virtualization.fault()).map(|fault| fault.message);
        Self { name: name.into(), address, control_plane, kvm_fault: kvm_fault.unwrap_or_default() }
    }
}

fn families(ranges: &Cidrs) -> Families {
    let of = |is_v4| ranges.iter().find(|range| range.0.addr().is_ipv4() == is_v4).map(|range| range.to_string());
    Families { v4: of(true), v6: of(false) }
}

impl Facts {
    fn new(name: &str, network: &Network) -> Self {
        let node = |number: u8| Node {
            name: format!("node-{number}"),
            address: format!("192.0.2.{number}"),
            control_plane: number <= 3,
            kvm_fault: String::new(),
        };
        Self {
            name: name.into(),
            context: String::new(),
            distribution: "slipway",
            has_bridge: network.plugin == Plugin::Bridge,
            wants_policy: false,
            pod_cidr: network.pod_cidr.first().to_string(),
            pod_cidrs: families(&network.pod_cidr),
            service_cidrs: families(&network.service_cidr),
            dns_domain: network.dns_domain.clone(),
            vip: String::new(),
            nodes: (1..=6).map(node).collect(),
        }
    }

    /// To try an add-on's expressions with.
    pub fn example() -> Self {
        Self::new("example", &Network::default())
    }

    /// With six nodes that stand for those to come.
    pub fn of_manifest(name: &Name, spec: &Spec) -> Self {
        let vip = spec.vip().map(|vip| vip.to_string()).unwrap_or_default();
        Self { wants_policy: spec.enforces_policy(), vip, ..Self::new(name.as_str(), &spec.network) }
    }

    pub fn of_own(cluster: &Cluster, reported: impl Fn(&NodeName) -> Option<Arc<Reported>>) -> Self {
        let staying = cluster.members.iter().filter(|(_, member)| member.leaving.is_none());
        let nodes = staying.map(|(name, member)| {
            Node::new(
                name.as_str(),
                member.address().to_string(),
                member.is_control_plane(),
                reported(name).as_ref().map(|reported| &reported.facts),
            )
        });
        Self { nodes: nodes.collect(), ..Self::of_manifest(&cluster.name, &cluster.spec) }
    }

    pub fn of_registered(name: &Name, cluster: &Registered, nodes: Vec<Node>) -> Self {
        let network = Network {
            pod_cidr: cluster.pod_cidr.clone(),
            service_cidr: cluster.service_cidr.clone(),
            dns_domain: cluster.dns_domain.clone(),
            plugin: Plugin::None,
            ..Network::default()
        };
        let distribution = if cluster.is_k3s { "k3s" } else { "other" };
        Self { context: cluster.access.context.clone(), distribution, nodes, ..Self::new(name.as_str(), &network) }
    }
}
