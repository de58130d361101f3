//! Network interfaces.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use slipway_messages::facts::Nic;

use super::{Host, Program};

/// Interfaces that come and go with pods.
const POD_INTERFACES: [&str; 4] = ["veth", "lxc", "cali", super::probe_pod::LINK];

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

    /// Whether an interface of the running machine has it.
    pub fn has_address(&self, address: IpAddr) -> bool {
        // To bind would tell as much, unless `ip_nonlocal_bind` is set, as it is beside many a load balancer.
        let all = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| interface.address);
        all.into_iter().any(|found| match address {
            IpAddr::V4(address) => found.as_sockaddr_in().is_some_and(|found| found.ip() == address),
            IpAddr::V6(address) => found.as_sockaddr_in6().is_some_and(|found| found.ip() == address),
        })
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
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
