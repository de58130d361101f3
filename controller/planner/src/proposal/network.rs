//! Whether the network between the nodes will carry a cluster, and how pods' traffic is to cross it.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use slipway_messages::{
    Problem,
    cluster_network::{Datagrams, Lost, Trial, TrialPods, TrialResult, VXLAN_PORT, probe_address},
    preflight,
    query::Finding,
    values::NodeName,
};
use slipway_model::{
    manifest::{API_PORT, Routing},
    plan::PolicyChange,
    records::{Cluster, Member},
};
use uuid::Uuid;

use crate::{Observed, Presence};

/// Of the new members. Machines that are made alike have the same firewall.
const MAX_TRIED: usize = 20;
const KUBELET_PORT: u16 = 10250;
const ETCD_PORTS: [u16; 2] = [2379, 2380];

/// What came of [`trials`], by the node that made each.
pub type Trials = BTreeMap<NodeName, TrialResult>;

/// What the nodes are to try before this record is stored. There is nothing unless it has new members, or a new tunnel.
pub fn trials(cluster: &Cluster, observed: &Observed, token: Uuid) -> BTreeMap<NodeName, Trial> {
    let old = observed.clusters.get(&cluster.name);
    let is_new = |name: &NodeName| old.is_none_or(|old| !old.members.contains_key(name));
    // An address that the manifest gives it is not there yet.
    let is_there = |(name, member): &(&NodeName, &Member)| {
        let node = observed.nodes.get(*name).filter(|node| node.presence == Presence::Online);
        let mut nics = node.and_then(|node| node.facts()).into_iter().flat_map(|facts| &facts.nics);
        member.leaving.is_none() && nics.any(|nic| nic.up && nic.addresses.contains(&member.addresses[0]))
    };
    let is_tunnel_new = cluster.vxlan && old.is_some_and(|old| !old.vxlan);
    let is_untried = |name: &NodeName| is_tunnel_new || (is_new(name) && cluster.members[name].found_with.is_none());
    let workers = cluster.members.iter().filter(|(name, member)| is_untried(name) && !member.is_control_plane());
    let nodes: Vec<_> =
        cluster.control_planes().filter(is_there).chain(workers.filter(is_there).take(MAX_TRIED)).collect();
    if nodes.len() < 2 || !nodes.iter().any(|(name, _)| is_untried(name)) {
        return BTreeMap::new();
    }
    let trials = nodes.iter().enumerate().map(|(place, &(name, member))| {
        let [(_, previous), (next_name, next)] = [nodes.len() - 1, 1].map(|step| nodes[(place + step) % nodes.len()]);
        let others = nodes.iter().filter(|(other, _)| *other != name && (is_new(name) || is_new(other)));
        let connect_to = others.flat_map(|(other_name, other)| {
            let mut ports = Vec::from_iter(other.is_control_plane().then_some(API_PORT));
            // metrics-server asks each kubelet from whichever node it runs on.
            ports.extend((member.is_control_plane() || *other_name == next_name).then_some(KUBELET_PORT));
            ports.extend(if member.is_control_plane() && other.is_control_plane() { &ETCD_PORTS[..] } else { &[] });
            ports.into_iter().map(|port| SocketAddr::new(other.address(), port))
        });
        // Between zones the infrastructure routes a range, and only once its machine is a member.
        let is_direct = !cluster.vxlan && cluster.provisioned.zones.is_empty();
        let pod_of = |member: &Member| probe_address(*member.pod_ranges.first()?);
        let pods = if is_direct { pod_of(member).zip(pod_of(previous)) } else { None };
        let pods = pods.map(|(own, previous)| TrialPods { own, previous });
        let datagrams = (cluster.vxlan || pods.is_some()).then(|| Datagrams {
            token,
            own: member.address(),
            next: next.address(),
            pods,
        });
        (name.clone(), Trial { connect_to: connect_to.collect(), datagrams })
    });
    trials.collect()
}

/// A node at which packets from pods' addresses do not arrive.
pub fn filtered(trials: &Trials) -> Option<&NodeName> {
    trials.iter().find(|(_, result)| result.lost == Some(Lost::FromPod)).map(|(name, _)| name)
}

pub fn has_one_subnet(cluster: &Cluster) -> bool {
    let is_unzoned = |member: &&Member| cluster.provisioned.zone_at(member.address()).is_none();
    let mut subnets = cluster.members.values().filter(is_unzoned).map(|member| member.addresses[0].trunc());
    subnets.next().is_none_or(|first| subnets.all(|subnet| subnet == first))
}

/// Refuses a network that would not carry the cluster, and says how pods' traffic goes if that is news.
pub fn check(
    cluster: &Cluster,
    old: Option<&Cluster>,
    trials: &Trials,
    observed: &Observed,
) -> Result<Option<String>, Problem> {
    let name_of = |address: IpAddr| {
        let member = cluster.members.iter().find(|(_, member)| member.address() == address);
        member.map_or(address.to_string(), |(name, _)| name.to_string())
    };
    let mut faults = Vec::new();
    for (from, to) in trials.iter().flat_map(|(from, result)| result.blocked.iter().map(move |to| (from, to))) {
        let message = format!("{from} cannot reach port {}/tcp of {}", to.port(), name_of(to.ip()));
        faults.push(Finding::new("Firewall", message, "open it there, and in any firewall between them"));
    }
    if let Some(name) = filtered(trials).filter(|_| !cluster.vxlan) {
        let message = format!("packets from a pod's address do not reach {name}");
        faults.push(Finding::new(
            "PodTraffic",
            message,
            "turn off the filter of source addresses, or set network.routing: vxlan",
        ));
    }
    for (name, _) in trials.iter().filter(|(_, result)| cluster.vxlan && result.lost == Some(Lost::All)) {
        let message = format!("nothing reaches port {VXLAN_PORT}/udp of {name}, which VXLAN needs");
        faults.push(Finding::new("Firewall", message, "open it there, and in any firewall between the nodes"));
    }
    let had = |old: &Cluster| [old.spec.vip(), old.endpoint_move.as_ref().and_then(|moving| moving.from.as_ref()?.vip)];
    if old.is_none_or(|old| !had(old).contains(&cluster.spec.vip())) {
        faults.extend(taken_vip(cluster, observed));
    }
    let faults = preflight::unless_ignored(&cluster.spec.kubeadm.ignore_preflight_errors, faults);
    if !faults.is_empty() {
        let lines: String = faults.iter().take(MAX_TRIED).map(|fault| format!("\n  {fault}")).collect();
        return Err(format!("the network would not carry this cluster:{lines}").into());
    }
    if cluster.ended_pod_network || old.map_or(!cluster.vxlan, |old| old.vxlan == cluster.vxlan) {
        return Ok(None);
    }
    if cluster.vxlan
        && let Some(name) = with_released_agent(cluster, observed)
    {
        return Err(
            Problem::new(format!("the agent of {name} knows no VXLAN")).help("run `slipway agent upgrade` first")
        );
    }
    if !cluster.vxlan && !has_one_subnet(cluster) {
        return Err("direct routes need one subnet, and the nodes are on several".into());
    }
    let way = if cluster.vxlan { "through VXLAN" } else { "by direct routes" };
    Ok(Some(match (old, cluster.spec.network.routing, filtered(trials)) {
        (Some(_), ..) => format!(
            "Pods' traffic will go {way}, and pauses for some seconds. A running pod keeps its MTU until it is replaced."
        ),
        (None, Some(Routing::Direct | Routing::Vxlan), _) => format!("Pods' traffic will go {way}."),
        (None, None, Some(name)) => {
            format!("Pods' traffic will go {way}, since packets from a pod's address do not reach {name}.")
        }
        (None, None, None) => format!("Pods' traffic will go {way}, since the nodes are on several subnets."),
    }))
}

fn with_released_agent<'a>(cluster: &'a Cluster, observed: &Observed) -> Option<&'a NodeName> {
    cluster.members.keys().find(|name| observed.nodes.get(*name).is_some_and(crate::ObservedNode::has_outdated_agent))
}

/// Says so if that is a change to a cluster that exists. The planner does not know the policies.
pub fn set_policy(cluster: &mut Cluster, observed: &Observed) -> Result<Option<PolicyChange>, Problem> {
    let enforces = cluster.spec.enforces_policy();
    let has_changed = std::mem::replace(&mut cluster.enforces_policy, enforces) != enforces;
    if has_changed
        && !enforces
        && cluster.live
        && let Some(name) = with_released_agent(cluster, observed)
    {
        let cause = format!("the agent of {name} would leave the rules of NetworkPolicies in force");
        return Err(Problem::new(cause).help("run `slipway agent upgrade` first"));
    }
    let is_news = has_changed && observed.clusters.contains_key(&cluster.name);
    Ok(is_news.then_some(PolicyChange { enforces, policies: None }))
}

/// Gives up the default pod network. Each Node keeps its range, for the next one to use.
pub fn end(cluster: &mut Cluster, observed: &Observed) -> Result<(), Problem> {
    if let Some(name) = with_released_agent(cluster, observed) {
        let cause = format!("the agent of {name} cannot take the pod network away");
        return Err(Problem::new(cause).help("run `slipway agent upgrade` first"));
    }
    cluster.members.values_mut().for_each(|member| member.pod_ranges.clear());
    cluster.provisioned.machines.values_mut().for_each(|vm| vm.order.pod_ranges.clear());
    // A control plane that joins reads there whether it is to give out ranges.
    cluster.rollout.must_upload = true;
    // It has yet to be seen to work on the next one.
    (cluster.ended_pod_network, cluster.last_ready) = (true, None);
    Ok(())
}

/// keepalived would take it from its owner.
fn taken_vip(cluster: &Cluster, observed: &Observed) -> Option<Finding> {
    let vip = cluster.spec.vip()?;
    let has_it = |node: &crate::ObservedNode| {
        let mut addresses = node.facts().into_iter().flat_map(|facts| &facts.nics).flat_map(|nic| &nic.addresses);
        // A control plane that is offline has let go of it.
        node.presence == Presence::Online && addresses.any(|address| address.addr() == vip)
    };
    let owner = (observed.own_addresses.contains(&vip).then(|| "the controller".to_owned()))
        .or_else(|| observed.nodes.iter().find(|(_, node)| has_it(node)).map(|(name, _)| name.to_string()))
        .or_else(|| {
            observed
                .clusters
                .values()
                .find(|other| other.spec.vip() == Some(vip))
                .map(|other| format!("cluster {}", other.name))
        })?;
    Some(Finding::new("VIP", format!("endpoint.vip {vip} is an address of {owner}"), "give one that nothing else has"))
}
