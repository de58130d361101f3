//! The rules for the networks of pods, Services and nodes.

use slipway_messages::command;

use super::{Findings, Spec};

/// Kubernetes's own limit.
const MAX_NODES: u32 = 5000;

pub fn check(spec: &Spec, findings: &mut Findings) {
    let network = &spec.network;
    for (name, range) in network.virtual_ranges() {
        for (index, nodes) in network.node_cidrs.iter().enumerate().filter(|(_, nodes)| range.overlaps(nodes.0)) {
            findings.fault(format!("network.nodeCIDRs[{index}]"), format!("{nodes} overlaps {name} {range}"));
        }
        if spec
            .endpoint
            .as_ref()
            .and_then(|endpoint| endpoint.host.address())
            .is_some_and(|address| range.0.contains(&address))
        {
            findings.fault("endpoint.host", format!("this address lies in {name} {range}"));
        }
    }
    for (index, nodes) in
        network.node_cidrs.iter().enumerate().filter(|(_, nodes)| network.pod_cidr.of_family(nodes.0).is_none())
    {
        findings
            .fault(format!("network.nodeCIDRs[{index}]"), format!("podCIDR has no network of the family of {nodes}"));
    }
    if spec.endpoint.as_ref().is_some_and(|endpoint| endpoint.port == 0) {
        findings.fault("endpoint.port", "expected a port from 1 to 65535");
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
    let nodes: u32 = spec.all_pools().map(|(_, pool)| u32::from(pool.replicas)).sum();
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
