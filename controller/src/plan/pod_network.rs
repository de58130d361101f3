//! The default pod network: a bridge on each node, and a route to each other node's range.

use std::collections::HashSet;

use ipnet::IpNet;
use serde_json::json;
use slipway_messages::{
    command::{Command, File},
    link::{Route, Routes},
    paths,
    values::{AbsolutePath, Mode},
};

use super::commands::unit;
use crate::{
    manifest::Plugin,
    store::records::{Cluster, Member},
};

/// The ranges that no member has, in order. There are none if Slipway provides no pod network.
pub fn free_ranges(cluster: &Cluster) -> impl Iterator<Item = IpNet> + use<> {
    let network = &cluster.spec.network;
    let used: HashSet<IpNet> = cluster.members.values().filter_map(|member| member.pod_range).collect();
    let all = network.pod_cidr.0.subnets(network.node_mask_size).ok().filter(|_| network.plugin == Plugin::Bridge);
    all.into_iter().flatten().filter(move |range| !used.contains(range))
}

pub fn routes(cluster: &Cluster) -> Option<Routes> {
    let routes =
        cluster.members.values().filter_map(|member| Some(Route { to: member.pod_range?, via: member.address.addr() }));
    Some(Routes { cluster: cluster.uid, routes: routes.collect() })
        .filter(|routes| !routes.routes.is_empty() && !cluster.deleting)
}

pub fn commands(cluster: &Cluster, member: &Member) -> Vec<Command> {
    let Some(range) = member.pod_range else { return Vec::new() };
    let (name, pods) = (paths::POD_NETWORK_NAME, cluster.spec.network.pod_cidr);
    let addresses = json!({"type": "host-local", "ranges": [[{"subnet": range}]], "routes": [{"dst": "0.0.0.0/0"}]});
    let mut bridge =
        json!({"type": "bridge", "bridge": name, "isGateway": true, "hairpinMode": true, "ipam": addresses});
    bridge["mtu"] = member.mtu.into();
    let config = json!({"cniVersion": "1.0.0", "name": name, "plugins": [bridge, {"type": "portmap", "capabilities": {"portMappings": true}}]});

    // The plugin's own `ipMasq` would also hide a pod's address from the pods of other nodes.
    let rules = format!(
        "add table inet {name}\n\
         flush table inet {name}\n\
         add chain inet {name} postrouting {{ type nat hook postrouting priority 100; }}\n\
         add rule inet {name} postrouting ip saddr {range} ip daddr != {{ {pods}, 224.0.0.0/4 }} masquerade\n"
    );
    vec![
        File::new(AbsolutePath::known(paths::POD_NETWORK_RULES), rules, Mode::PUBLIC).into(),
        unit(paths::POD_NETWORK_UNIT, include_str!("../../../systemd/slipway-pod-network.service")).into(),
        File::new(AbsolutePath::known(paths::CNI_CONFIG), format!("{config:#}\n"), Mode::PUBLIC).into(),
    ]
}
