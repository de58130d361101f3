//! The rules for zones that need no look at the infrastructure.

use ipnet::IpNet;
use slipway_messages::document::Fault;

use super::Findings;
use crate::{
    infrastructure::Zone,
    manifest::{Plugin, Spec, values::Cidr},
};

const MAX_ZONES: usize = 32;

/// Of `spec.zones`, among themselves and against the ranges of Services.
pub fn zone_faults(zones: &[Zone], services: &[IpNet]) -> Vec<Fault> {
    if zones.len() > MAX_ZONES {
        return vec![Fault::new("spec.zones", format!("they pass the limit of {MAX_ZONES}"))];
    }
    let mut faults = Vec::new();
    let mut taken: Vec<_> = services.iter().map(|range| (*range, "the Service range".to_owned())).collect();
    for (index, zone) in zones.iter().enumerate() {
        let mut fault = |field, cause| faults.push(Fault::new(format!("spec.zones[{index}].{field}"), cause));
        if zones[..index].iter().any(|earlier| earlier.name == zone.name) {
            fault("name", format!("there is already a zone {}", zone.name));
        } else if zone.name.as_str().parse::<crate::manifest::LabelValue>().is_err() {
            fault("name", "it must do as a label's value: at most 63 letters, digits, '-' and '.'".into());
        }
        for (field, range) in zone.ranges() {
            if range != range.trunc() {
                fault(field, format!("{range} has host bits set; the network is {}", range.trunc()));
            } else if !range.addr().is_ipv4() || !(8..=28).contains(&range.prefix_len()) {
                fault(field, "expected an IPv4 network from /8 to /28".into());
            } else if let Some((other, whose)) = taken.iter().find(|(other, _)| Cidr(range).overlaps(*other)) {
                fault(field, format!("{range} overlaps {other}, {whose}"));
            }
            taken.push((range, format!("the {field} of {}", zone.name)));
        }
    }
    faults
}

pub fn check(spec: &Spec, findings: &mut Findings) {
    let (network, pods) = (&spec.network, spec.network.pod_cidr.first());
    findings.faults.extend(zone_faults(&spec.zones, &Vec::from_iter(network.service_cidr.iter().map(|cidr| cidr.0))));
    let is_bridge = network.plugin == Plugin::Bridge;
    let needs_routes = is_bridge && network.routing != Some(crate::manifest::Routing::Vxlan);
    match &spec.infrastructure {
        _ if spec.zones.is_empty() => {}
        None => findings.fault("spec.zones", "zones need an `infrastructure`"),
        Some(own) if needs_routes && spec.zones.len() > 1 && !own.provider().routes_pods() => findings.fault(
            "spec.zones",
            format!("{} does not route the bridge's pods between zones; set network.plugin: none, or network.routing: vxlan", own.name()),
        ),
        Some(_) if is_bridge && network.pod_cidr.iter().count() > 1 => {
            findings.fault("spec.zones", "zones are IPv4 only, and podCIDR has two families")
        }
        Some(_) => {}
    }
    for (index, zone) in spec.zones.iter().enumerate() {
        if pods.overlaps(zone.node_cidr) {
            findings.fault(format!("spec.zones[{index}].nodeCIDR"), format!("it overlaps podCIDR {pods}"));
        }
        if is_bridge && !(pods.0.contains(&zone.pod_cidr) && zone.pod_cidr.prefix_len() <= network.node_mask_size) {
            let cause = format!("it must lie in podCIDR {pods}, and hold a node's /{}", network.node_mask_size);
            findings.fault(format!("spec.zones[{index}].podCIDR"), cause);
        }
    }
    for (field, pool) in spec.all_pools().filter(|(_, pool)| !pool.zones.is_empty()) {
        for (index, name) in pool.zones.iter().enumerate() {
            if spec.zones.iter().all(|zone| zone.name != *name) {
                findings.fault(format!("{field}.zones[{index}]"), format!("{name} is not in spec.zones"));
            }
        }
        let cause = match &pool.machines {
            None => "zones are for a pool with `machines`",
            Some(machines) if machines.template.zone.is_some() => "give either these or machines.template.zone",
            _ if pool.is_control_plane() && pool.zones.len() > 1 && spec.vip().is_some() => {
                "a vip stays on one subnet; control planes in several zones need a load balancer"
            }
            _ => continue,
        };
        findings.fault(format!("{field}.zones"), cause);
    }
}
