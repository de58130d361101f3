//! A member whose address changes: the manifest gives it another, or it has lost the one that it had.

use std::{collections::BTreeMap, net::IpAddr};

use slipway_messages::{document::Fault, facts::Facts, values::NodeName};
use slipway_model::records::{Cluster, Member};

use super::{addresses, endpoint, fitness};
use crate::{Observed, ObservedNode, Presence, Refused};

/// Gives each such member its new address, and says so. Routes follow at once, so the node must have it already.
pub fn follow(cluster: &mut Cluster, observed: &Observed) -> Result<Vec<String>, Refused> {
    let (mut moved, mut faults) = (Vec::<(NodeName, Member, Option<String>)>::new(), Vec::new());
    for (name, member) in cluster.members.iter().filter(|(_, member)| member.leaving.is_none()) {
        let Some((node, facts)) = observed.nodes.get(name).and_then(|node| Some((node, node.facts()?))) else {
            continue;
        };
        let given = cluster.address_for(name, cluster.pool_of(member));
        let is_ordered = given.is_some_and(|given| member.plain_addresses().all(|address| address != given));
        let has = |address: IpAddr| facts.nics.iter().any(|nic| nic.addresses.iter().any(|own| own.addr() == address));
        let has_moved =
            node.has_joined(cluster) && node.presence == Presence::Online && !member.plain_addresses().all(has);
        if !is_ordered && !has_moved {
            continue;
        }
        let field =
            cluster.spec.node(name).map_or("spec.nodes".into(), |(index, _)| format!("spec.nodes[{index}].address"));
        let next = readdressed(cluster, name, node, facts, given).and_then(|next| {
            if node.has_joined(cluster) && !next.plain_addresses().all(has) {
                Err("it does not have that address yet; apply its `interfaces` first".into())
            } else if next.is_control_plane() && moved.iter().any(|(_, other, _)| other.is_control_plane()) {
                Err("one control plane changes its address in one apply, so that etcd keeps its quorum".into())
            } else {
                Ok(next)
            }
        });
        match next {
            Ok(next) => moved.push((name.clone(), next, is_ordered.then_some(field))),
            Err(why) if is_ordered => faults.push(Fault::new(field, format!("{name}: {why}"))),
            // It may get its own back, and `status` names it meanwhile.
            Err(_) => {}
        }
    }
    // One that is dropped keeps an address to which another may have been about to move.
    while let Some((index, other)) = collision(cluster, &moved) {
        let (name, next, field) = moved.remove(index);
        faults.extend(
            field.map(|field| {
                Fault::new(field, format!("{name} would share the address {} with {other}", next.address()))
            }),
        );
    }
    if !faults.is_empty() {
        return Err(Refused::Edit(faults));
    }
    let (before, mut notes) = (cluster.wanted_endpoint(), Vec::new());
    for (name, next, _) in moved {
        notes.push(format!("{name} MOVES from {} to {}.", cluster.members[&name].address(), next.address()));
        cluster.members.insert(name, next);
    }
    if cluster.live && cluster.wanted_endpoint() != before {
        endpoint::refuse_outdated_agents(cluster, observed)?;
        endpoint::retire(cluster, &before);
        (cluster.has_moved, cluster.rollout.must_upload) = (true, true);
        notes.push(
            "So does the endpoint, for which each kubelet and kube-proxy restarts. Then fetch new kubeconfigs.".into(),
        );
    }
    Ok(notes)
}

/// The first move that would end on another member's address, and that member. Two may swap theirs.
fn collision(cluster: &Cluster, moved: &[(NodeName, Member, Option<String>)]) -> Option<(usize, NodeName)> {
    let mut after: BTreeMap<_, _> = cluster.members.iter().collect();
    after.extend(moved.iter().map(|(name, next, _)| (name, next)));
    moved.iter().enumerate().find_map(|(index, (name, next, _))| {
        let shares =
            |other: &Member| other.serving_addresses().any(|address| next.plain_addresses().any(|own| own == address));
        after
            .iter()
            .find(|(other, member)| **other != name && shares(member))
            .map(|(other, _)| (index, (*other).clone()))
    })
}

fn readdressed(
    cluster: &Cluster,
    name: &NodeName,
    node: &ObservedNode,
    facts: &Facts,
    given: Option<IpAddr>,
) -> Result<Member, String> {
    if node.has_begun(cluster) && !node.has_joined(cluster) {
        return Err("it is joining with the address that it was given; change it once it has".into());
    } else if node.has_joined(cluster) && node.has_outdated_agent() {
        return Err("its agent is too old for that; run `slipway agent upgrade`".into());
    }
    let (member, mut facts) = (&cluster.members[name], facts.clone());
    let virtual_addresses =
        [cluster.spec.vip(), cluster.endpoint_move.as_ref().and_then(|moving| moving.from.as_ref()?.vip)];
    facts.nics.iter_mut().for_each(|nic| nic.addresses.retain(|own| !virtual_addresses.contains(&Some(own.addr()))));
    let (addresses, nic) = addresses::choose(cluster, name, given, &facts)?;
    // Its certificate would let it pose as the API server.
    if !member.is_control_plane()
        && addresses.iter().any(|own| fitness::names_api_server(cluster, &own.addr().to_string()))
    {
        return Err("that address is the API server's".into());
    }
    let former_addresses =
        [member.address()].into_iter().chain(member.former_addresses.clone()).take(endpoint::MAX_FORMER).collect();
    Ok(Member { addresses, mtu: nic.mtu, nic: nic.name, former_addresses, ..member.clone() })
}
