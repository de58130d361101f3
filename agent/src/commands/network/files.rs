//! The files that hold a node's network settings.

use std::collections::BTreeMap;

use slipway_messages::command::{Dns, Interface, Network};

use crate::host::{Host, Kind};

pub const RESOLV_CONF: &str = "/etc/resolv.conf";
pub const RESOLVED_DROPIN: &str = "/etc/systemd/resolved.conf.d/50-slipway.conf";
pub const NETWORK_MANAGER_DROPIN: &str = "/etc/NetworkManager/conf.d/50-slipway-dns.conf";
pub const NETWORKD_DIR: &str = "/etc/systemd/network";

/// Contents by path.
pub fn files(host: &Host, network: &Network) -> BTreeMap<String, String> {
    let dns = network.dns.iter().flat_map(|dns| resolver(host, dns)).map(|(path, text)| (path.into(), text));
    network.interfaces.iter().map(interface).chain(dns).collect()
}

/// systemd-networkd leaves alone the NICs that no file matches, so this works beside ifupdown. The first file that
/// matches wins, and netplan's begin with 10.
fn interface(Interface { nic, addresses, mtu }: &Interface) -> (String, String) {
    // VLANs, bonds and bridges share their port's address, and have other types.
    let matches = if nic.is_mac() { format!("MACAddress={nic}\nType=ether") } else { format!("Name={nic}") };
    let mtu = mtu.map(|mtu| format!("MTUBytes={mtu}\n")).unwrap_or_default();
    let addresses: String = addresses.iter().map(|address| format!("Address={address}\n")).collect();
    // Without KeepConfiguration, networkd would drop the pod routes through this NIC.
    let text = format!(
        "[Match]\n{matches}\n\n[Link]\n{mtu}\n[Network]\n{addresses}KeepConfiguration=static\nIPv6AcceptRA=no\n"
    );
    (format!("{NETWORKD_DIR}/05-slipway-{}.network", nic.as_str().replace(':', "")), text)
}

fn resolver(host: &Host, Dns { servers, search }: &Dns) -> Vec<(&'static str, String)> {
    let domains = search.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
    let is_resolved =
        |kind: Kind| matches!(kind, Kind::Symlink(target) if target.to_string_lossy().contains("systemd/resolv"));
    if host.entry(RESOLV_CONF).ok().flatten().is_some_and(|entry| is_resolved(entry.kind)) {
        let servers = servers.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        // `~.` sends every query to these servers, rather than to those from DHCP.
        return vec![(RESOLVED_DROPIN, format!("[Resolve]\nDNS={servers}\nDomains={domains} ~.\n"))];
    }
    let mut text: String = servers.iter().map(|server| format!("nameserver {server}\n")).collect();
    text.extend((!domains.is_empty()).then(|| format!("search {domains}\n")));
    // Each of these would write the file anew with its next lease.
    let keepers = [
        ("dhclient", "/etc/dhcp/dhclient-enter-hooks.d/zz-slipway", "make_resolv_conf() { :; }\n"),
        ("dhcpcd", "/etc/dhcpcd.enter-hook", "skip_hooks=\"$skip_hooks resolv.conf\"\n"),
        ("NetworkManager", NETWORK_MANAGER_DROPIN, "[main]\ndns=none\n"),
    ];
    let keepers = keepers
        .into_iter()
        .filter(|(program, ..)| host.has_program(program))
        .map(|(_, path, text)| (path, text.into()));
    keepers.chain([(RESOLV_CONF, text)]).collect()
}
