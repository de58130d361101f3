//! Slipway's part of a node's network: its routes, its rules, and forwarding. Firewalls and network managers take them
//! away as they reload, so unlike all else on a node they are put back with nobody asking.

use std::{collections::HashSet, net::IpAddr};

use anyhow::{Context as _, Result};
use ipnet::IpNet;
use slipway_messages::{
    cluster_network::{ClusterNetwork, gateway_of, probe_address},
    paths,
    routes::Routes,
    values::Mode,
};
use tracing::{info, warn};

use crate::{
    commands::Context,
    host::{Host, PROBE_LINK, PodRoute, Program, TUNNEL, route_batch},
    network_policy,
};

const BRIDGE: &str = paths::POD_NETWORK_NAME;
const LEASES: &str = "/var/lib/cni/networks/slipway0";
const NETWORKD_CONFIG: &str = "/etc/systemd/networkd.conf.d/50-slipway.conf";
/// It opens the firewalls at boot, so that the cluster does not depend on the agent for that.
const FIREWALL_DROPIN: &str = "/etc/systemd/system/slipway-pod-network.service.d/50-firewalls.conf";

/// What is remembered from one look to the next.
#[derive(Default)]
pub struct Keeper {
    /// What was last loaded, and how nft listed Slipway's table just after.
    loaded: Option<(String, String)>,
}

impl Keeper {
    /// Whether all is done. With no `routes`, as after a restart with the controller away, those in the file for the
    /// next boot hold.
    pub fn converge(&mut self, context: &Context, network: &ClusterNetwork, routes: Option<&Routes>) -> Result<bool> {
        let host = &context.host;
        let _alone = context.lock_changes()?;
        if !host.is_live() {
            return Ok(true);
        }
        let kept = match () {
            () if network.is_ended => hand_over(host).context("cannot take the pod network away"),
            // A reset has taken it away.
            () if !host.exists(paths::CNI_CONFIG) || network.pod_ranges.is_empty() => Ok(()),
            () => self.keep(host, network, routes),
        };
        let is_done = match network.enforces_policy {
            true => network_policy::let_other_rules_apply(host).map(|()| true),
            false => network_policy::remove_rules(host),
        };
        kept.and(is_done.context("cannot change kube-router's rules"))
    }

    fn keep(&mut self, host: &Host, network: &ClusterNetwork, routes: Option<&Routes>) -> Result<()> {
        // Each is tried, whatever comes of the others.
        let results = [
            forward(host, network).context("cannot turn forwarding on"),
            route(host, network, routes).context("cannot set the routes to other nodes' pods"),
            route_to_bridge(host, network).context("cannot set the route to this node's pods"),
            self.load_rules(network).with_context(|| format!("cannot load {}", paths::POD_NETWORK_RULES)),
            open_firewalls(host, network).context("cannot let pods' traffic through the firewall"),
        ];
        results.into_iter().collect()
    }

    fn load_rules(&mut self, network: &ClusterNetwork) -> Result<()> {
        let mut rules = format!("include \"{}\"\n", paths::POD_NETWORK_RULES);
        // This node's pods take the probe for a neighbour on their bridge, where it would not hear them ask for it.
        for probe in network.pod_ranges.iter().copied().filter_map(probe_address) {
            let ip = if probe.is_ipv4() { "ip" } else { "ip6" };
            rules += &format!("add rule inet {BRIDGE} postrouting {ip} saddr {probe} oifname {BRIDGE} masquerade\n");
        }
        let list = || Program::new("nft", ["list", "table", "inet", BRIDGE]).run();
        match &self.loaded {
            Some((loaded, table)) if *loaded == rules && list().is_ok_and(|now| now == *table) => return Ok(()),
            Some(_) => info!("putting back the table inet {BRIDGE}"),
            None => {}
        }
        Program::new("nft", ["--file", "-"]).input(rules.clone()).run()?;
        self.loaded = Some((rules, list()?));
        Ok(())
    }
}

/// Whether it had to.
fn write_if_changed(host: &Host, path: &str, text: &str) -> Result<bool> {
    let has_changed = host.read(path)?.as_deref() != Some(text.as_bytes());
    if has_changed {
        host.write(path, text.as_bytes(), Mode::PUBLIC)?;
    }
    Ok(has_changed)
}

fn forward(host: &Host, network: &ClusterNetwork) -> Result<()> {
    for range in &network.pod_ranges {
        let setting = if range.addr().is_ipv4() { "ipv4/ip_forward" } else { "ipv6/conf/all/forwarding" };
        let path = format!("/proc/sys/net/{setting}");
        if host.text(&path).as_deref() == Some("0") {
            info!("putting back net/{setting}");
            host.write_in_place(&path, b"1")?;
        }
    }
    Ok(())
}

fn route(host: &Host, network: &ClusterNetwork, routes: Option<&Routes>) -> Result<()> {
    write_if_changed(
        host,
        NETWORKD_CONFIG,
        "# Keeps the routes to pods when networkd restarts.\n[Network]\nManageForeignRoutes=no\n",
    )?;
    let mut is_new = false;
    if let Some(Routes { routes, zoned, .. }) = routes {
        // By its range, not by its address, which the node may have lost.
        let mut routes: Vec<_> =
            routes.iter().filter(|route| !network.pod_ranges.contains(&route.to)).cloned().collect();
        if *zoned && !network.vxlan {
            let own: Vec<IpNet> = host.nics().into_iter().flat_map(|nic| nic.addresses).collect();
            routes.retain(|route| own.iter().any(|subnet| subnet.contains(&route.via)));
        }
        is_new = write_if_changed(host, paths::POD_NETWORK_ROUTES, &route_batch(network, &routes))?;
    }
    let batch = host.text(paths::POD_NETWORK_ROUTES).unwrap_or_default();
    let wanted: HashSet<PodRoute> = batch.lines().filter_map(PodRoute::parse).collect();
    let (kept, stale): (Vec<_>, Vec<_>) = host.pod_routes()?.into_iter().partition(|route| wanted.contains(route));
    host.remove_pod_routes(&stale)?;
    if is_new || kept.len() < wanted.len() {
        let has_tunnel = host.has_link(TUNNEL);
        let lines = batch.lines().filter(|line| !(has_tunnel && line.starts_with("link add ")));
        host.run_ip_batch(lines.map(|line| format!("{line}\n")).collect::<String>())?;
    }
    if batch.contains(TUNNEL) { Ok(()) } else { host.remove_link(TUNNEL) }
}

/// The kernel adds it with the bridge's address, and never again.
fn route_to_bridge(host: &Host, network: &ClusterNetwork) -> Result<()> {
    if !host.has_link(BRIDGE) {
        return Ok(());
    }
    let present = host.route_lines(&["dev", BRIDGE])?;
    for range in &network.pod_ranges {
        let has_address = || {
            host.nics().iter().any(|nic| nic.name == BRIDGE && nic.addresses.iter().any(|own| own.trunc() == *range))
        };
        if !present.lines().any(|line| line.starts_with(&format!("{range} "))) && has_address() {
            info!("putting back the route to {range}");
            host.run_ip_batch(format!("route replace {range} dev {BRIDGE} proto kernel src {}\n", gateway_of(*range)))?;
        }
    }
    Ok(())
}

fn open_firewalls(host: &Host, network: &ClusterNetwork) -> Result<()> {
    let commands = host.admit_pod_traffic(&network.pod_cidrs)?;
    // A firewall that is down just now will be back at the next boot.
    if commands.is_empty() {
        return Ok(());
    }
    let lines: String = commands.iter().map(|command| format!("ExecStart=-{}\n", command.join(" "))).collect();
    let text = format!("[Unit]\nAfter=ufw.service netfilter-persistent.service\n\n[Service]\n{lines}");
    if write_if_changed(host, FIREWALL_DROPIN, &text)? { host.reload_systemd() } else { Ok(()) }
}

/// Leaves the node to another pod network. A pod gets its network as its sandbox starts, so those on the bridge end.
fn hand_over(host: &Host) -> Result<()> {
    if !is_installed(host) {
        return Ok(());
    }
    info!("taking the pod network away");
    host.remove(paths::CNI_CONFIG)?;
    // `host-local` has a file for each address, whose first line is the sandbox's id.
    for address in host.list(LEASES)?.iter().filter(|name| name.parse::<IpAddr>().is_ok()) {
        let lease = host.text(format!("{LEASES}/{address}")).unwrap_or_default();
        lease.lines().take(1).for_each(|id| host.end_sandbox(id.trim()));
    }
    close_host_ports()?;
    remove(host)
}

/// The plugin `portmap` would do this as each pod ends, were the network still there. Its rules name that.
fn close_host_ports() -> Result<()> {
    for program in ["iptables", "ip6tables"] {
        let list = Program::new(program, ["--wait", "--table", "nat", "--list-rules", "CNI-HOSTPORT-DNAT"]);
        // There is no such chain unless a pod has had a host port.
        let Ok(listing) = list.run() else { continue };
        let own = listing.lines().filter_map(|line| line.strip_prefix("-A ")).filter(|rule| rule.contains(BRIDGE));
        let removal = format!("*nat\n{}COMMIT\n", own.map(|rule| format!("-D {rule}\n")).collect::<String>());
        Program::new(format!("{program}-restore"), ["--wait", "--noflush"]).input(removal).run()?;
    }
    Ok(())
}

fn is_installed(host: &Host) -> bool {
    host.exists(format!("{}/{}", paths::UNIT_DIR, paths::POD_NETWORK_UNIT))
}

/// The unit goes last, so that a removal that was cut short is taken up again.
pub fn remove(host: &Host) -> Result<()> {
    if !is_installed(host) {
        return Ok(());
    }
    let files =
        [paths::CNI_CONFIG, paths::POD_NETWORK_ROUTES, paths::POD_NETWORK_RULES, NETWORKD_CONFIG, FIREWALL_DROPIN];
    files.iter().try_for_each(|path| host.remove(path))?;
    host.remove_pod_routes(&host.pod_routes()?)?;
    [BRIDGE, TUNNEL].iter().try_for_each(|name| host.remove_link(name))?;
    // The agent may be letting go of it at this moment.
    host.remove_link(PROBE_LINK).ok();
    // Adding it first makes the removal succeed when there is none.
    Program::new("nft", [format!("add table inet {BRIDGE}; delete table inet {BRIDGE}")]).run()?;
    // A rule that is left admits addresses that nothing has any more, which is no reason to keep a node from leaving.
    host.stop_admitting_pod_traffic().unwrap_or_else(|error| warn!("cannot take Slipway's rules out: {error:#}"));
    host.remove_tree(LEASES)?;
    host.remove_unit(paths::POD_NETWORK_UNIT)
}
