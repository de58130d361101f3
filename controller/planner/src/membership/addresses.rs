//! Which of a node's addresses Kubernetes uses.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use slipway_messages::{
    command::NicName,
    facts::{Facts, Nic},
    values::NodeName,
};
use slipway_model::{
    manifest::{Plugin, Pool, Spec},
    records::{Cluster, Member},
};

use super::fitness;
use crate::{Observed, ObservedNode};

const MAX_OTHERS: usize = 8;

/// Interfaces that container and VM software makes for itself.
const PRIVATE_INTERFACES: [&str; 8] = ["docker", "br-", "virbr", "cni", "flannel", "cilium", "kube-", "slipway"];

pub fn is_private(nic: &str) -> bool {
    PRIVATE_INTERFACES.iter().any(|prefix| nic.starts_with(prefix))
}

/// The node's NICs, as they will be once its static addresses are set.
pub fn nics(spec: &Spec, name: &NodeName, facts: &Facts) -> Result<Vec<Nic>, String> {
    let mut nics = facts.nics.clone();
    for interface in spec.node(name).iter().flat_map(|(_, node)| &node.interfaces) {
        let found = interface.nic.among(&facts.nics)?;
        if found.default_route {
            return Err(format!("{} carries the default route, and Slipway sets up only extra NICs", found.name));
        }
        for nic in nics.iter_mut().filter(|nic| nic.name == found.name) {
            (nic.up, nic.mtu) = (true, interface.mtu.map_or(nic.mtu, u32::from));
            nic.addresses = interface.addresses.iter().map(|address| address.0).collect();
        }
    }
    nics.retain(|nic| nic.up && !is_private(&nic.name));
    Ok(nics)
}

/// One address for each network of podCIDR, and the NIC that has the first.
pub fn choose(
    cluster: &Cluster,
    name: &NodeName,
    given: Option<IpAddr>,
    facts: &Facts,
) -> Result<(Vec<IpNet>, Nic), String> {
    let (network, nics) = (&cluster.spec.network, nics(&cluster.spec, name, facts)?);
    let all: Vec<IpNet> = nics
        .iter()
        .flat_map(|nic| nic.addresses.clone())
        .filter(|net| {
            !net.addr().is_loopback() && !net.addr().is_unspecified() && net.addr() == net.addr().to_canonical()
        })
        .collect();
    for (field, range) in network.virtual_ranges() {
        if let Some(own) = all.iter().find(|address| range.overlaps(**address)) {
            return Err(format!("its network {} overlaps {field} {range}", own.trunc()));
        }
    }
    let chosen = network.pod_cidr.iter().map(|pods| of_family(&cluster.spec, given, &all, pods.0.addr().is_ipv4()));
    let chosen = chosen.collect::<Result<Vec<IpNet>, String>>()?;

    // The infrastructure routes between zones.
    let needs_one_subnet =
        network.plugin == Plugin::Bridge && !cluster.vxlan && cluster.provisioned.zone_at(chosen[0].addr()).is_none();
    if needs_one_subnet {
        let others = cluster.members.iter().filter(|_| cluster.live);
        for (first, member) in cluster.control_planes().chain(others).filter(|(other, _)| *other != name).take(1) {
            if let Some((own, theirs)) =
                chosen.iter().zip(&member.addresses).find(|(ours, theirs)| ours.trunc() != theirs.trunc())
            {
                return Err(format!(
                    "direct routes between pods need one subnet, and {own} is not on {first}'s {}; set network.routing: vxlan",
                    theirs.trunc()
                ));
            }
        }
    }
    let nic = nics.into_iter().find(|nic| nic.addresses.contains(&chosen[0])).unwrap_or_default();
    Ok((chosen, nic))
}

/// The first address of each family on each of its NICs, if a cloud's controller decides by which its kubelet is
/// reached: Hetzner's prefers that of the private network. The node says what they are, so none is taken with which it
/// could pose as anything else of the cluster.
pub fn others(
    cluster: &Cluster,
    pool: &Pool,
    member: &Member,
    facts: &Facts,
    is_taken: impl Fn(IpAddr) -> bool,
) -> Vec<IpAddr> {
    if pool.kubelet_extra_args.position("cloud-provider").is_none() {
        return Vec::new();
    }
    let nics = facts.nics.iter().filter(|nic| nic.up && !is_private(&nic.name));
    let firsts = nics.flat_map(|nic| {
        [true, false].map(|is_ipv4| nic.addresses.iter().map(IpNet::addr).find(|address| address.is_ipv4() == is_ipv4))
    });
    let is_free = |address: &IpAddr| {
        // Go takes an IPv4 address that is mapped into IPv6 for the same.
        *address == address.to_canonical()
            && !(address.is_loopback() || address.is_unspecified() || is_taken(*address))
            && member.plain_addresses().all(|own| own != *address)
            && cluster.spec.vip() != Some(*address)
            && !fitness::names_api_server(cluster, &address.to_string())
            && cluster.spec.network.virtual_ranges().all(|(_, range)| !range.0.contains(address))
    };
    firsts.flatten().filter(is_free).take(MAX_OTHERS).collect()
}

/// Brings those of every member up to date. An address that several report stays with the one that has it, or with none.
pub fn note_others(cluster: &mut Cluster, observed: &Observed) {
    let taken: BTreeSet<IpAddr> = cluster.members.values().flat_map(Member::plain_addresses).collect();
    let found =
        cluster.members.iter().map(|(name, member)| match observed.nodes.get(name).and_then(ObservedNode::facts) {
            Some(facts) => others(cluster, cluster.pool_of(member), member, facts, |address| taken.contains(&address)),
            None => member.other_addresses.clone(),
        });
    let found: Vec<Vec<IpAddr>> = found.collect();
    let mut claims = BTreeMap::<IpAddr, usize>::new();
    let held = cluster
        .members
        .values()
        .zip(&found)
        .flat_map(|(member, found)| BTreeSet::from_iter(member.other_addresses.iter().chain(found).copied()));
    held.for_each(|address| *claims.entry(address).or_default() += 1);
    for (member, mut found) in cluster.members.values_mut().zip(found) {
        found.retain(|address| member.other_addresses.contains(address) || claims[address] == 1);
        member.other_addresses = found;
    }
}

/// Why this control plane could not hold the cluster's virtual address, if there is one and it could not.
pub fn refuses_vip(spec: &Spec, name: &NodeName, facts: &Facts, own: &Nic) -> Option<String> {
    let (vip, nics) = (spec.vip()?, nics(spec, name, facts).ok()?);
    let nic = match spec.endpoint.as_ref()?.interface.as_ref().map_or(Ok(own), |given| given.among(&nics)) {
        Ok(nic) => nic,
        Err(why) => return Some(why),
    };
    // The name goes into keepalived's configuration, and it comes from the node.
    if nic.name.parse::<NicName>().is_err() {
        Some(format!("keepalived cannot be given the NIC {:?}", nic.name))
    } else if nic.addresses.iter().any(|address| address.addr() == vip) {
        Some(format!("the vip {vip} is its own address"))
    } else {
        (!nic.addresses.iter().any(|address| address.contains(&vip)))
            .then(|| format!("the vip {vip} is not on a subnet of its {}", nic.name))
    }
}

fn of_family(spec: &Spec, given: Option<IpAddr>, all: &[IpNet], is_ipv4: bool) -> Result<IpNet, String> {
    let own: Vec<IpNet> = all.iter().copied().filter(|net| net.addr().is_ipv4() == is_ipv4).collect();
    let spell = |addresses: &[IpNet]| addresses.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ");
    if let Some(given) = given.filter(|given| given.is_ipv4() == is_ipv4) {
        let found = own.iter().copied().find(|net| net.addr() == given);
        return found.ok_or_else(|| format!("{given} is not among its addresses ({})", spell(all)));
    }
    let ranges: Vec<_> = spec.network.node_cidrs.iter().filter(|range| range.0.addr().is_ipv4() == is_ipv4).collect();
    let is_wanted = |net: &IpNet| ranges.is_empty() || ranges.iter().any(|range| range.0.contains(&net.addr()));
    match &own.iter().copied().filter(is_wanted).collect::<Vec<_>>()[..] {
        [one] => Ok(*one),
        [] if own.is_empty() => Err(format!("it has no IPv{} address", if is_ipv4 { 4 } else { 6 })),
        [] => Err(format!("none of its addresses ({}) is in network.nodeCIDRs", spell(&own))),
        several => Err(format!(
            "it has several addresses ({}); pick one with network.nodeCIDRs or nodes[].address",
            spell(several)
        )),
    }
}
