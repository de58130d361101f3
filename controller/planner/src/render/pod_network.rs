//! The default pod network: a bridge on each node, and a route to each other node's range.

use std::collections::{HashMap, HashSet};

use ipnet::{IpNet, IpSubnets};
use serde_json::json;
use slipway_messages::{
    cluster_network::{ClusterDns, ClusterNetwork, nth_address},
    command::{Command, File},
    paths,
    routes::{Route, Routes},
    values::{AbsolutePath, Mode, digest},
};
use slipway_model::{
    infrastructure::Zone,
    manifest::Plugin,
    records::{Cluster, Member},
};

use super::commands::unit;

/// Hands out the pod ranges that no node has.
pub struct FreeRanges {
    used: HashSet<IpNet>,
    /// How far the search has come in each network, so that choosing many nodes walks it once.
    rest: HashMap<IpNet, IpSubnets>,
}

impl FreeRanges {
    pub fn of(cluster: &Cluster) -> Self {
        let of_machines = cluster.provisioned.machines.values().flat_map(|vm| &vm.order.pod_ranges);
        let used = cluster.members.values().flat_map(|member| &member.pod_ranges).chain(of_machines);
        Self { used: used.copied().collect(), rest: HashMap::new() }
    }

    /// The first of each family: of the zone's, or else of those that are in no zone. There are none if Slipway provides
    /// no pod network.
    pub fn take(&mut self, cluster: &Cluster, zone: Option<&Zone>) -> Result<Vec<IpNet>, String> {
        let network = &cluster.spec.network;
        if network.plugin != Plugin::Bridge {
            return Ok(Vec::new());
        }
        let is_zoned =
            |range: &IpNet| cluster.provisioned.zones.values().any(|record| record.zone.pod_cidr.contains(range));
        let mut ranges = Vec::new();
        for pods in network.pod_cidr.iter() {
            let within = zone.map_or(pods.0, |zone| zone.pod_cidr);
            let none_left = || format!("{within} has no pod range left");
            let all = within.subnets(network.mask_for(pods)).map_err(|_| none_left())?;
            let is_free = |range: &IpNet| !self.used.contains(range) && (zone.is_some() || !is_zoned(range));
            let range = self.rest.entry(within).or_insert(all).find(is_free).ok_or_else(none_left)?;
            self.used.insert(range);
            ranges.push(range);
        }
        Ok(ranges)
    }
}

pub fn routes(cluster: &Cluster) -> Option<Routes> {
    let pairs = cluster.members.values().flat_map(|member| member.pod_ranges.iter().zip(member.plain_addresses()));
    let routes = pairs.map(|(to, via)| Route { to: *to, via });
    Some(Routes { cluster: cluster.uid, routes: routes.collect(), zoned: !cluster.provisioned.zones.is_empty() })
        .filter(|routes| !routes.routes.is_empty() && !cluster.deleting)
}

/// What is left of the node's MTU for a pod.
fn pod_mtu(cluster: &Cluster, member: &Member) -> u32 {
    // The headers of IP, UDP, VXLAN and the inner Ethernet.
    let tunnel = if member.address().is_ipv4() { 20 } else { 40 } + 8 + 8 + 14;
    if cluster.vxlan { member.mtu.saturating_sub(tunnel) } else { member.mtu }
}

pub fn cluster_network(cluster: &Cluster, member: &Member) -> ClusterNetwork {
    let (network, given) = (&cluster.spec.network, &cluster.spec.kubeadm.cluster_configuration);
    // Another pod network may take kube-proxy's place.
    let has_services = !given.proxy.disabled || network.plugin != Plugin::Bridge;
    // kubeadm's choice of addresses.
    let [api_service, server] = [1, 10].map(|number| nth_address(network.service_cidr.first().0, number));
    let dns = ClusterDns { server, api_service, name: format!("kubernetes.default.svc.{}", network.dns_domain) };
    let settings = ClusterNetwork {
        cluster: cluster.uid,
        digest: String::new(),
        addresses: member.plain_addresses().collect(),
        pod_ranges: member.pod_ranges.clone(),
        pod_cidrs: network.pod_cidr.iter().map(|pods| pods.0).collect(),
        mtu: pod_mtu(cluster, member),
        vxlan: cluster.vxlan,
        enforces_policy: cluster.enforces_policy,
        is_ended: cluster.ended_pod_network,
        dns: (has_services && !given.dns.disabled).then_some(dns),
        api_server: cluster.announced_endpoint.clone(),
    };
    ClusterNetwork { digest: digest(&settings)[..16].into(), ..settings }
}

pub fn commands(cluster: &Cluster, member: &Member) -> Vec<Command> {
    if member.pod_ranges.is_empty() {
        return Vec::new();
    }
    let name = paths::POD_NETWORK_NAME;
    let ranges: Vec<_> = member.pod_ranges.iter().map(|range| json!([{"subnet": range}])).collect();
    let everywhere = |range: &IpNet| json!({"dst": if range.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
    let addresses = json!({"type": "host-local", "ranges": ranges, "routes": member.pod_ranges.iter().map(everywhere).collect::<Vec<_>>()});
    let mut bridge =
        json!({"type": "bridge", "bridge": name, "isGateway": true, "hairpinMode": true, "ipam": addresses});
    bridge["mtu"] = pod_mtu(cluster, member).into();
    let config = json!({"cniVersion": "1.0.0", "name": name, "plugins": [bridge, {"type": "portmap", "capabilities": {"portMappings": true}}]});

    // The plugin's own `ipMasq` would also hide a pod's address from the pods of other nodes.
    let mut rules = format!(
        "add table inet {name}\n\
         flush table inet {name}\n\
         add chain inet {name} postrouting {{ type nat hook postrouting priority 100; }}\n"
    );
    for (range, pods) in member.pod_ranges.iter().zip(cluster.spec.network.pod_cidr.iter()) {
        let (ip, multicast) = if range.addr().is_ipv4() { ("ip", "224.0.0.0/4") } else { ("ip6", "ff00::/8") };
        rules += &format!(
            "add rule inet {name} postrouting {ip} saddr {range} {ip} daddr != {{ {pods}, {multicast} }} masquerade\n"
        );
    }
    vec![
        File::new(AbsolutePath::known(paths::POD_NETWORK_RULES), rules, Mode::PUBLIC).into(),
        unit(paths::POD_NETWORK_UNIT, include_str!("../../../../systemd/slipway-pod-network.service")).into(),
        File::new(AbsolutePath::known(paths::CNI_CONFIG), format!("{config:#}\n"), Mode::PUBLIC).into(),
    ]
}
