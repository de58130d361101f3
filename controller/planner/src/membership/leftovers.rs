//! What a machine has that would break this cluster, though it might not another.

use slipway_messages::{facts::Facts, paths, preflight, query::Finding};
use slipway_model::manifest::{Minor, Plugin, Pool, Spec};

/// Those of an earlier pod network. Another of the same kind takes them over.
const POD_NETWORK_INTERFACES: [&str; 4] = ["cni", "flannel", "cilium", "kube-"];

pub fn faults(spec: &Spec, pool: &Pool, facts: &Facts) -> Vec<Finding> {
    let (network, mut faults) = (&spec.network, Vec::new());
    let is_bridge = network.plugin == Plugin::Bridge;

    let is_exempt = |nic: &str| {
        // kube-proxy tidies up its own.
        nic.starts_with("slipway")
            || nic == "kube-ipvs0"
            || (!is_bridge && POD_NETWORK_INTERFACES.iter().any(|start| nic.starts_with(start)))
    };
    // One that is down keeps its route, as Docker's bridge does while no container runs.
    for nic in facts.nics.iter().filter(|nic| super::addresses::is_private(&nic.name) && !is_exempt(&nic.name)) {
        let mut overlaps =
            network.virtual_ranges().filter(|(_, range)| nic.addresses.iter().any(|address| range.overlaps(*address)));
        if let Some((field, range)) = overlaps.next() {
            let remedy = format!("if nothing uses it, `ip link delete {}`; or give another {field}", nic.name);
            faults.push(Finding::new(
                "Interface",
                format!("its interface {} has an address in {field} {range}", nic.name),
                remedy,
            ));
        }
    }
    // The infrastructure may give a zone's machines routes to other zones' pods.
    let is_in_the_way = |route: &&ipnet::IpNet| {
        is_bridge
            && spec.zones.is_empty()
            && network.pod_cidr.iter().any(|pods| pods.0.contains(*route) && pods.0 != **route)
    };
    if let Some(route) = facts.leftovers.routes.iter().find(is_in_the_way) {
        let remedy = format!(
            "if it is left from an earlier cluster, `ip route delete {route}` or reboot; or give another podCIDR"
        );
        faults.push(Finding::new("Route", format!("it has a route to {route}, which is in podCIDR"), remedy));
    }
    // With the default network, preflight has a stricter rule.
    for config in facts.leftovers.cni_configs.iter().filter(|_| !is_bridge) {
        let is_ours = |subnet: &ipnet::IpNet| network.pod_cidr.iter().any(|pods| pods.overlaps(*subnet));
        if let Some(subnet) = config.subnets.first().filter(|_| !config.subnets.iter().any(is_ours)) {
            let message = format!("{} would give pods addresses in {subnet}", config.path);
            faults.push(Finding::new("CNIConfig", message, format!("move that file out of {}", paths::CNI_DIR)));
        }
    }
    if facts.leftovers.resolver_is_local
        && network.dns.is_none()
        && kubelet_setting(spec, pool, "resolvConf").is_none()
        && pool.kubelet_extra_args.position("resolv-conf").is_none()
    {
        let message =
            "/etc/resolv.conf names a server on the loopback address, so CoreDNS would forward to itself and end";
        faults.push(Finding::new("Resolver", message, "set network.dns, or the kubelet's resolvConf"));
    }
    if let Some(trusted) = facts.leftovers.firewalld_trusts.as_ref().filter(|_| is_bridge) {
        for pods in network.pod_cidr.iter().filter(|pods| !trusted.iter().any(|source| source.contains(&pods.0))) {
            let remedy =
                format!("`firewall-cmd --permanent --zone=trusted --add-source={pods}; firewall-cmd --reload`");
            faults.push(Finding::new("Firewalld", format!("firewalld would refuse the traffic of {pods}"), remedy));
        }
    }
    faults.extend(cgroup_v1(spec, pool, facts));
    preflight::unless_ignored(&spec.kubeadm.ignore_preflight_errors, faults)
}

pub fn kubelet_setting<'a>(spec: &'a Spec, pool: &'a Pool, name: &str) -> Option<&'a serde_json::Value> {
    pool.kubelet_configuration.get(name).or(spec.kubeadm.kubelet_configuration.get(name))
}

/// A newer kubelet does not start on it unless it is told to.
pub fn cgroup_v1(spec: &Spec, pool: &Pool, facts: &Facts) -> Option<Finding> {
    let is_allowed =
        kubelet_setting(spec, pool, "failCgroupV1").and_then(serde_json::Value::as_bool).map(|fails| !fails);
    (facts.cgroup_version == Some(1) && !is_allowed.unwrap_or(Minor::of(&spec.kubernetes_version).starts_on_cgroup_v1))
        .then(|| {
            let remedy =
                "boot it with cgroup v2; or set the kubelet's failCgroupV1: false, and ignore SystemVerification";
            Finding::new(
                "CgroupV1",
                format!("it has cgroup v1, on which the kubelet of {} does not start", spec.kubernetes_version),
                remedy,
            )
        })
}
