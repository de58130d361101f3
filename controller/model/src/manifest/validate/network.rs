//! The rules for the networks of pods, Services and nodes.

use slipway_messages::command;

use super::Findings;
use crate::{
    addons::catalogue,
    manifest::{API_PORT, Plugin, Spec},
};

/// Kubernetes's own limit.
const MAX_NODES: u32 = 5000;

pub fn check(spec: &Spec, findings: &mut Findings) {
    let network = &spec.network;
    for (name, range) in network.virtual_ranges() {
        for (index, nodes) in network.node_cidrs.iter().enumerate().filter(|(_, nodes)| range.overlaps(nodes.0)) {
            findings.fault(format!("network.nodeCIDRs[{index}]"), format!("{nodes} overlaps {name} {range}"));
        }
        if spec.endpoint_name().and_then(|name| name.address()).is_some_and(|address| range.0.contains(&address)) {
            findings.fault(
                if spec.vip().is_some() { "endpoint.vip" } else { "endpoint.host" },
                format!("this address lies in {name} {range}"),
            );
        }
    }
    for (index, nodes) in
        network.node_cidrs.iter().enumerate().filter(|(_, nodes)| network.pod_cidr.of_family(nodes.0).is_none())
    {
        findings
            .fault(format!("network.nodeCIDRs[{index}]"), format!("podCIDR has no network of the family of {nodes}"));
    }
    endpoint(spec, findings);
    if network.routing.is_some() && network.plugin != Plugin::Bridge {
        findings.fault("network.routing", "this is for the default pod network, and plugin is none");
    }
    if network.policy == Some(true) && network.plugin != Plugin::Bridge {
        findings.fault("network.policy", "this is for the default pod network, and plugin is none");
    }
    let engine = spec.addons.iter().position(|listed| listed.name == Some(catalogue::network_policy()));
    if let Some(index) = engine.filter(|_| !spec.enforces_policy()) {
        findings
            .fault(format!("addons[{index}]"), "this is for the default pod network, with network.policy not false");
    }
    if network.dns_domain.address().is_some() {
        findings.fault("network.dnsDomain", "expected a DNS name, such as cluster.local");
    }
    findings.under("network", |findings| {
        findings.faults.extend(command::Network { dns: network.dns.clone(), interfaces: Vec::new() }.faults());
    });
    services(spec, findings);
    pods(spec, findings);
}

fn endpoint(spec: &Spec, findings: &mut Findings) {
    let Some(endpoint) = &spec.endpoint else {
        if spec.control_plane.replicas() > 1 {
            findings
                .fault("endpoint", "several control planes need one address in front of them: give a vip, or a host");
        }
        return;
    };
    let is_for_vip = endpoint.interface.is_some() || endpoint.router_id.is_some();
    let (field, cause) = match (&endpoint.host, endpoint.vip) {
        (Some(_), Some(_)) | (None, None) => ("endpoint", "give one of host and vip"),
        (Some(_), None) if is_for_vip => ("endpoint", "interface and routerId are for a vip"),
        _ if endpoint.port == 0 => ("endpoint.port", "expected a port from 1 to 65535"),
        (_, Some(_)) if endpoint.port != API_PORT => {
            ("endpoint.port", "a vip leads straight to the API server, on 6443")
        }
        (_, Some(vip)) if spec.network.pod_cidr.of_family(vip.into()) != Some(spec.network.pod_cidr.first()) => {
            ("endpoint.vip", "expected an address of the family that podCIDR begins with")
        }
        _ if endpoint.interface.as_ref().is_some_and(|nic| nic.is_mac()) => {
            ("endpoint.interface", "expected a NIC's name")
        }
        _ => return,
    };
    findings.fault(field, cause);
}

fn services(spec: &Spec, findings: &mut Findings) {
    let (pods, services) = (&spec.network.pod_cidr, &spec.network.service_cidr);
    let is_matched = services.iter().all(|range| pods.of_family(range.0).is_some());
    if !is_matched || pods.of_family(services.first().0) != Some(pods.first()) {
        let cause =
            format!("{services} must begin with the same family as podCIDR {pods}, and have no other than it has");
        findings.fault("network.serviceCIDR", cause);
    }
    for range in services.iter() {
        if let Some(pods) = pods.iter().find(|pods| pods.overlaps(range.0)) {
            findings.fault("network.podCIDR", format!("{pods} overlaps serviceCIDR {range}"));
        }
        let (shortest, longest) = (range.0.max_prefix_len() - 20, range.0.max_prefix_len() - 4);
        if !(shortest..=longest).contains(&range.0.prefix_len()) {
            findings.fault(
                "network.serviceCIDR",
                format!("{range} must have a prefix length from {shortest} to {longest}"),
            );
        }
    }
}

fn pods(spec: &Spec, findings: &mut Findings) {
    let nodes: u32 = spec.all_pools().map(|(_, pool)| u32::from(pool.replicas())).sum();
    if nodes > MAX_NODES {
        return findings.fault("pools", format!("{nodes} nodes pass Kubernetes's limit of {MAX_NODES}"));
    }
    for pods in spec.network.pod_cidr.iter() {
        let (mask, longest) = (spec.network.mask_for(pods), pods.0.max_prefix_len() - 4);
        let field = if pods.0.addr().is_ipv4() { "network.nodeMaskSize" } else { "network.nodeMaskSizeIPv6" };
        match mask.checked_sub(pods.0.prefix_len()) {
            _ if mask > longest => findings.fault(field, format!("expected at most {longest}")),
            Some(bits @ 0..=16) if nodes <= 1 << bits => {}
            Some(17..) => findings
                .fault("network.podCIDR", format!("{pods} has more than 65536 ranges of /{mask}, Kubernetes's limit")),
            _ => findings.fault("network.podCIDR", format!("{pods} is too small to give {nodes} nodes a /{mask} each")),
        }
    }
}
