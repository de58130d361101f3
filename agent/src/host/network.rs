//! Network interfaces, and the routes that are Slipway's.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::Deserialize;
use slipway_messages::{facts::Nic, routes::Route};

use super::{Host, Program};

/// Marks our routes in the kernel's table, so that no other is ever removed. The number has no name in iproute2.
const ROUTE_PROTOCOL: &str = "83";
/// Interfaces that come and go with pods.
const POD_INTERFACES: [&str; 3] = ["veth", "lxc", "cali"];

impl Host {
    /// Addresses are known only on the running machine.
    pub fn nics(&self) -> Vec<Nic> {
        let networks = self.is_live().then(sysinfo::Networks::new_with_refreshed_list).and_then(Result::ok);
        let names = self.list("/sys/class/net").unwrap_or_default();
        let with_default_route = self.nics_with_default_route();
        let is_nic = |name: &String| name != "lo" && !POD_INTERFACES.iter().any(|prefix| name.starts_with(prefix));
        let nics = names.into_iter().filter(is_nic).filter_map(|name| {
            let read = |file: &str| self.text(format!("/sys/class/net/{name}/{file}"));
            let known = networks
                .as_ref()
                .and_then(|networks| networks.get(std::ffi::OsStr::new(&name)))
                .map_or(&[][..], |nic| nic.ip_networks());
            let mut addresses: Vec<IpNet> = known
                .iter()
                .filter(|net| !is_link_local(net.addr))
                .filter_map(|net| IpNet::new(net.addr, net.prefix).ok())
                .collect();
            addresses.sort();
            let (mtu, up) =
                (read("mtu")?.parse().ok()?, matches!(read("operstate").as_deref(), Some("up" | "unknown")));
            Some(Nic {
                mac: read("address").unwrap_or_default(),
                mtu,
                up,
                default_route: with_default_route.contains(&name),
                addresses,
                name,
            })
        });
        nics.collect()
    }

    /// From /proc, so that `ip` need not be installed yet.
    fn nics_with_default_route(&self) -> Vec<String> {
        let [v4, v6] = ["/proc/net/route", "/proc/net/ipv6_route"].map(|table| self.text(table).unwrap_or_default());
        let nics =
            v4.lines().chain(v6.lines()).filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [nic, "00000000", _, _, _, _, _, "00000000", _, _, _] | [_, "00", _, _, _, _, _, _, _, nic] => {
                    Some(nic.to_owned())
                }
                _ => None,
            });
        nics.collect()
    }

    pub fn remove_address(&self, nic: &str, address: IpNet) -> Result<()> {
        Program::new("ip", ["address", "delete", &address.to_string(), "dev", nic]).run().map(drop)
    }

    pub fn set_mtu(&self, nic: &str, mtu: u32) -> Result<()> {
        Program::new("ip", ["link", "set", "dev", nic, "mtu", &mtu.to_string()]).run().map(drop)
    }

    pub fn pod_routes(&self) -> Result<Vec<Route>> {
        #[derive(Deserialize)]
        struct Listed {
            dst: IpNet,
            gateway: IpAddr,
        }
        let mut routes = Vec::new();
        for family in ["-4", "-6"].into_iter().filter(|family| *family == "-4" || self.exists("/proc/net/ipv6_route")) {
            let json = Program::new("ip", ["-json", family, "route", "show", "proto", ROUTE_PROTOCOL]).run()?;
            let listed: Vec<Listed> = serde_json::from_str(&json).context("cannot read the routes that ip lists")?;
            routes.extend(listed.into_iter().map(|route| Route { to: route.dst, via: route.gateway }));
        }
        Ok(routes)
    }

    /// The text for `ip -batch` that puts `routes` in place.
    pub fn route_batch(routes: &[Route]) -> String {
        routes
            .iter()
            .map(|Route { to, via }| format!("route replace {to} via {via} proto {ROUTE_PROTOCOL}\n"))
            .collect()
    }

    pub fn run_route_batch(&self, path: &str) -> Result<()> {
        Program::new("ip", ["-force", "-batch", path]).run().map(drop)
    }

    pub fn remove_pod_route(&self, route: &Route) -> Result<()> {
        Program::new("ip", ["route", "delete", &route.to.to_string(), "proto", ROUTE_PROTOCOL]).run().map(drop)
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
