//! The routes that are Slipway's, and the tunnel that some of them go through.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use slipway_messages::{
    cluster_network::{ClusterNetwork, VXLAN_PORT, gateway_of},
    routes::Route,
};

use super::{Host, Program};

/// Marks our routes in the kernel's table, so that no other is ever removed. The number has no name in iproute2. It is
/// also the tunnel's VNI.
const PROTOCOL: &str = "83";
pub const TUNNEL: &str = "slipway-vxlan";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodRoute {
    pub to: IpNet,
    /// The other node.
    pub via: IpAddr,
    pub is_tunnelled: bool,
}

impl PodRoute {
    /// From the line that `ip route show` has for it, or a batch. The JSON of a tunnel's route differs between releases.
    pub fn parse(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.trim_start_matches("route replace ").split_whitespace().collect();
        let after = |key: &str| words.windows(2).find(|pair| pair[0] == key)?[1].parse().ok();
        let far_end = after("dst");
        Some(Self { to: words.first()?.parse().ok()?, via: far_end.or(after("via"))?, is_tunnelled: far_end.is_some() })
    }
}

/// The text for `ip -batch` that puts `routes` in place, at boot too.
pub fn route_batch(network: &ClusterNetwork, routes: &[Route]) -> String {
    if !network.vxlan {
        return routes
            .iter()
            .map(|Route { to, via }| format!("route replace {to} via {via} proto {PROTOCOL}\n"))
            .collect();
    }
    // Each route names the tunnel's far end itself, so there is no forwarding table to keep beside them.
    // udev would give a link that is made without an address one of its own, and might do so last.
    let mac = tunnel_mac(network.pod_ranges[0]);
    let mut batch = format!("link add {TUNNEL} address {mac} type vxlan external dstport {VXLAN_PORT} nolearning\n");
    batch += &format!("link set {TUNNEL} address {mac} mtu {} up\n", network.mtu);
    for range in &network.pod_ranges {
        // What the node itself sends must come from its pods' range, or the answer would not take the tunnel.
        let (own, no_wait) = (IpNet::from(gateway_of(*range)), if range.addr().is_ipv6() { " nodad" } else { "" });
        batch += &format!("address replace {own} dev {TUNNEL}{no_wait}\n");
    }
    // A node's routes follow each other, in the order of the families. All go over the first family.
    for of_node in routes.chunks(network.pod_ranges.len()) {
        let (far_end, mac) = (of_node[0].via, tunnel_mac(of_node[0].to));
        let family = if far_end.is_ipv4() { "ip" } else { "ip6" };
        let tunnel = format!("encap {family} id {PROTOCOL} dst {far_end} src {}", network.addresses[0]);
        for (Route { to, .. }, own) in of_node.iter().zip(&network.pod_ranges) {
            let (gateway, source) = (gateway_of(*to), gateway_of(*own));
            batch += &format!("neighbour replace {gateway} lladdr {mac} dev {TUNNEL} nud permanent\n");
            batch += &format!(
                "route replace {to} {tunnel} via {gateway} dev {TUNNEL} onlink src {source} proto {PROTOCOL}\n"
            );
        }
    }
    batch
}

/// Each node works out the others' from their ranges. A cluster has at most 65,536 of those, so the last bits of the
/// prefix tell them apart.
fn tunnel_mac(range: IpNet) -> String {
    let bits = match range.network() {
        IpAddr::V4(first) => first.to_bits().into(),
        IpAddr::V6(first) => first.to_bits(),
    };
    let [.., a, b, c, d] = (bits >> (range.max_prefix_len() - range.prefix_len())).to_be_bytes();
    format!("02:53:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

impl Host {
    pub fn has_link(&self, name: &str) -> bool {
        self.exists(format!("/sys/class/net/{name}"))
    }

    pub fn remove_link(&self, name: &str) -> Result<()> {
        if self.has_link(name) { Program::new("ip", ["link", "delete", name]).run().map(drop) } else { Ok(()) }
    }

    /// The lines that `ip route show` prints for this selector, of both families.
    pub fn route_lines(&self, selector: &[&str]) -> Result<String> {
        let families = ["-4", "-6"].into_iter().filter(|family| *family == "-4" || self.exists("/proc/net/ipv6_route"));
        families.map(|family| Program::new("ip", [&[family, "route", "show"], selector].concat()).run()).collect()
    }

    pub fn pod_routes(&self) -> Result<Vec<PodRoute>> {
        Ok(self.route_lines(&["proto", PROTOCOL])?.lines().filter_map(PodRoute::parse).collect())
    }

    /// The IPv4 routes of the main table that are neither ours, nor the default, nor those of an interface's own subnet.
    pub fn foreign_routes(&self) -> Result<Vec<IpNet>> {
        let lines = Program::new("ip", ["-4", "-N", "route", "show"]).run()?;
        let is_foreign =
            |line: &&str| ![" proto 2 ", &format!(" proto {PROTOCOL} ")].iter().any(|own| line.contains(own));
        // A type, such as `blackhole`, comes before the range.
        let range = |line: &str| line.split_whitespace().take(2).find_map(|word| word.parse().ok());
        Ok(lines.lines().filter(is_foreign).filter_map(range).collect())
    }

    pub fn run_ip_batch(&self, batch: impl Into<Vec<u8>>) -> Result<()> {
        Program::new("ip", ["-force", "-batch", "-"]).input(batch).run().map(drop)
    }

    pub fn remove_pod_routes<'a>(&self, routes: impl IntoIterator<Item = &'a PodRoute>) -> Result<()> {
        let batch: String =
            routes.into_iter().map(|route| format!("route delete {} proto {PROTOCOL}\n", route.to)).collect();
        if batch.is_empty() { Ok(()) } else { self.run_ip_batch(batch) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_reads_the_same_from_a_batch_and_from_the_kernel() {
        let network = ClusterNetwork {
            addresses: vec!["10.0.0.1".parse().unwrap()],
            pod_ranges: vec!["10.244.0.0/24".parse().unwrap()],
            vxlan: true,
            ..ClusterNetwork::default()
        };
        let routes = [Route { to: "10.244.1.0/24".parse().unwrap(), via: "10.0.0.2".parse().unwrap() }];
        let read = |text: &str| text.lines().filter_map(PodRoute::parse).collect::<Vec<_>>();
        // As iproute2 6.15 prints them.
        let tunnelled = "10.244.1.0/24  encap ip id 83 src 10.0.0.1 dst 10.0.0.2 ttl 0 tos 0 via 10.244.1.1 dev slipway-vxlan src 10.244.0.1 onlink";
        let direct = "10.244.1.0/24 via 10.0.0.2 dev eth0";
        assert_eq!(read(&route_batch(&network, &routes)), read(tunnelled));
        assert_eq!(read(&route_batch(&ClusterNetwork { vxlan: false, ..network }, &routes)), read(direct));
        assert!(read(direct).len() == 1 && read(direct) != read(tunnelled));
    }

    #[test]
    fn neighbouring_ranges_have_different_macs() {
        let macs =
            ["10.244.1.0/24", "10.244.1.128/25", "fd00:0:0:102::/64"].map(|range| tunnel_mac(range.parse().unwrap()));
        assert_eq!(macs, ["02:53:00:0a:f4:01", "02:53:00:15:e8:03", "02:53:00:00:01:02"]);
    }
}
