//! Adds a slot's addresses and resolvers to the machine's Ignition config, since DCS gives a guest neither.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use ipnet::IpNet;
use serde_json::{Value, json};
use slipway_messages::values::Secret;
use slipway_model::infrastructure::{Machine, Nic};

use super::vm::Vm;

/// A NIC is matched by its MAC address, since its name depends on the image.
struct Link<'a> {
    nic: &'a Nic,
    name: String,
    mac: &'a str,
    address: Option<IpNet>,
    /// Of several gateways, that of the first NIC is used.
    metric: usize,
}

pub fn config(machine: &Machine, join: &Secret, vm: &Vm) -> Result<Value> {
    let (mut files, mut resolvers, ports) = (Vec::new(), Vec::new(), vm.ports());
    for (index, nic) in machine.slot.nics.iter().enumerate() {
        let mac = ports.get(index).map(|port| port.mac.as_str()).unwrap_or_default();
        let is_mac = mac.len() == 17 && mac.bytes().all(|b| b.is_ascii_hexdigit() || b == b':');
        ensure!(is_mac, "nics[{index}]: DCS gives no MAC address for it");
        let address = nic.address.map(|address| {
            let net = nic.prefix_length.and_then(|length| IpNet::new(address, length).ok());
            net.with_context(|| format!("nics[{index}].prefixLength: dcs needs one that fits the address"))
        });
        let link =
            Link { nic, name: format!("slipway-{index}"), mac, address: address.transpose()?, metric: 100 + index };
        // An image runs one of the two, and ignores the other's file.
        files.push(file(
            &format!("/etc/NetworkManager/system-connections/{}.nmconnection", link.name),
            0o600,
            &link.keyfile(),
        ));
        files.push(file(&format!("/etc/systemd/network/00-{}.network", link.name), 0o644, &link.networkd()));
        for line in nic.dns.iter().map(|server| format!("nameserver {server}\n")) {
            if !resolvers.contains(&line) {
                resolvers.push(line);
            }
        }
    }
    if !resolvers.is_empty() {
        files.push(file("/etc/resolv.conf", 0o644, &resolvers.concat()));
    }
    let mut config = machine.ignition(join);
    config["storage"]["files"].as_array_mut().expect("it has the script").extend(files);
    Ok(config)
}

fn file(path: &str, mode: u32, text: &str) -> Value {
    let source = format!("data:;base64,{}", BASE64_STANDARD.encode(text));
    json!({"path": path, "mode": mode, "overwrite": true, "contents": {"source": source}})
}

impl Link<'_> {
    fn keyfile(&self) -> String {
        let Self { nic, name, mac, address, metric } = self;
        let mut text = format!("[connection]\nid={name}\ntype=ethernet\nautoconnect-priority=100\n");
        text += &format!("\n[ethernet]\nmac-address={mac}\n");
        for (section, is_v4) in [("ipv4", true), ("ipv6", false)] {
            let is_own = |address: &IpAddr| address.is_ipv4() == is_v4;
            text += &format!("\n[{section}]\n");
            match address {
                Some(address) if is_own(&address.addr()) => {
                    text += &format!("method=manual\naddress1={address}\n");
                    text.extend(nic.gateway.map(|gateway| format!("gateway={gateway}\n")));
                }
                // NetworkManager rejects a profile with resolvers in a section that is disabled.
                Some(_) if is_v4 => {
                    text += "method=disabled\n";
                    continue;
                }
                _ => text += "method=auto\n",
            }
            text += &format!("route-metric={metric}\n");
            let servers: String = nic.dns.iter().filter(|server| is_own(server)).map(|dns| format!("{dns};")).collect();
            if !servers.is_empty() {
                text += &format!("dns={servers}\n");
            }
        }
        text
    }

    fn networkd(&self) -> String {
        let Self { nic, mac, address, metric, .. } = self;
        // A VLAN or bridge that is made later may have the same address, but is of another type.
        let mut text = format!("[Match]\nMACAddress={mac}\nType=ether\n\n[Network]\n");
        text.extend(nic.dns.iter().map(|server| format!("DNS={server}\n")));
        match address {
            Some(address) => {
                text += &format!("Address={address}\n");
                text.extend(nic.gateway.map(|gateway| format!("\n[Route]\nGateway={gateway}\nMetric={metric}\n")));
            }
            None => text += &format!("DHCP=yes\n\n[DHCPv4]\nRouteMetric={metric}\n"),
        }
        text
    }
}
