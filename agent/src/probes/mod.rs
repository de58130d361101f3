//! Finds out whether a node that has joined works: its pods' traffic, the cluster's DNS, its part of the control plane,
//! its disks and its clock.

mod control_plane;
mod machine;
mod packets;
pub mod trial;

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use slipway_messages::{
    cluster_network::{ClusterNetwork, probe_address},
    health::{ConditionKind, Fault, Health},
    paths,
    routes::{Route, Routes},
};

use crate::{
    commands::Context,
    host::{Host, Kubeconfig, PROBE_LINK, ProbePod},
};

/// Each node probes so many that follow it in the list of routes, and so is probed by as many.
const PEERS: usize = 3;
/// Each look at the control plane is several TLS handshakes, which an idle agent can afford only so often.
const CONTROL_PLANE_INTERVAL: Duration = Duration::from_secs(25);
const REATTACH_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Prober {
    /// With the digest of the network that it was made for.
    pod: Option<(String, ProbePod)>,
    attached_at: Option<Instant>,
    /// The last look at the control plane, unless that found a fault.
    control_plane: Option<(Instant, control_plane::Found)>,
    clocks: Option<(Instant, SystemTime)>,
}

/// The routes to the nodes that this one probes, in each family.
pub fn peers<'a>(network: &ClusterNetwork, Routes { routes, .. }: &'a Routes) -> Vec<&'a Route> {
    let own = routes.iter().position(|route| network.pod_ranges.contains(&route.to)).unwrap_or_default();
    let others = routes[own..].iter().chain(&routes[..own]).filter(|route| !network.pod_ranges.contains(&route.to));
    others.take(PEERS * network.pod_ranges.len()).collect()
}

impl Prober {
    /// None unless the node is a member that has all that it needs for this, and is not being changed.
    pub fn probe(
        &mut self,
        context: &Context,
        network: Option<&ClusterNetwork>,
        routes: Option<&Routes>,
        is_at_rest: bool,
    ) -> Option<Health> {
        let host = &context.host;
        // One that is managed as it was found has no certificate of Slipway's.
        let is_member = host.exists(paths::KUBELET_CERTIFICATE) || host.exists(Kubeconfig::KUBELET.path());
        let Some(network) = network.filter(|_| host.is_live() && is_member) else {
            *self = Self::default();
            return None;
        };
        // Other nodes probe it, whether or not this one can.
        let placed = self.place_pod(host, network);
        if !is_at_rest || (routes.is_none() && !network.pod_ranges.is_empty()) {
            self.control_plane = None;
            return None;
        }
        let peers = match (routes, &self.pod) {
            (Some(routes), Some(_)) => peers(network, routes),
            _ => Vec::new(),
        };
        let peers: Vec<_> = peers.iter().filter_map(|route| Some((route.via, probe_address(route.to)?))).collect();
        let send = || packets::probe(network, &peers);
        let sent = placed.and_then(|()| match &self.pod {
            Some((_, pod)) => pod.within(send),
            None => Ok(send()),
        });
        let mut faults = sent.unwrap_or_else(|error| {
            vec![Fault::new(
                ConditionKind::PodNetwork,
                format!("the agent cannot probe from a pod's address: {error:#}"),
            )]
        });
        // A NetworkPolicy may let only pods ask CoreDNS. No policy keeps a node from its own pods.
        faults.retain(|fault| {
            fault.kind != ConditionKind::Dns || self.pod.is_none() || !packets::probe(network, &[]).is_empty()
        });
        if !faults.is_empty() {
            self.reattach(host);
        }

        let of_control_plane = self.look_at_control_plane(host);
        faults.extend(of_control_plane.faults);
        faults.extend(machine::faults(context, network));
        let peers = peers.into_iter().map(|(node, _)| node).collect();
        Some(Health {
            generation: 0,
            network: network.digest.clone(),
            peers,
            etcd_members: of_control_plane.etcd_members,
            is_etcd_fragmented: of_control_plane.is_etcd_fragmented,
            faults,
        })
    }

    /// With another pod network than Slipway's, the node's own addresses must do.
    fn place_pod(&mut self, host: &Host, network: &ClusterNetwork) -> Result<()> {
        self.pod.take_if(|(digest, _)| *digest != network.digest || !host.has_link(PROBE_LINK));
        if self.pod.is_none() && network.pod_ranges.first().copied().and_then(probe_address).is_some() {
            self.pod = Some((network.digest.clone(), ProbePod::new(host, network)?));
            self.attached_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Whatever flushes a node's routes takes the one to the probe too.
    fn reattach(&mut self, host: &Host) {
        if self.attached_at.is_some_and(|at| at.elapsed() > REATTACH_INTERVAL) {
            self.attached_at = Some(Instant::now());
            self.pod.take_if(|(_, pod)| pod.attach(host).is_err());
        }
    }

    fn look_at_control_plane(&mut self, host: &Host) -> control_plane::Found {
        if let Some((_, found)) = self.control_plane.as_ref().filter(|(at, _)| at.elapsed() < CONTROL_PLANE_INTERVAL) {
            return found.clone();
        }
        let found = control_plane::look(host);
        self.control_plane =
            found.faults.iter().all(|fault| !fault.kind.is_outage()).then(|| (Instant::now(), found.clone()));
        found
    }

    /// Whether the clock has been set, or the machine has been paused, since this was last asked.
    pub fn clock_has_jumped(&mut self) -> bool {
        let Some((steady, wall)) = self.clocks.replace((Instant::now(), SystemTime::now())) else { return false };
        !wall.elapsed().is_ok_and(|passed| passed.abs_diff(steady.elapsed()) < Duration::from_secs(5))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_probes_the_three_that_follow_it_and_never_itself() {
        let route =
            |node: u8| Route { to: format!("10.244.{node}.0/24").parse().unwrap(), via: [192, 0, 2, node].into() };
        let probed = |own: u8, count: u8| {
            let network = ClusterNetwork { pod_ranges: vec![route(own).to], ..ClusterNetwork::default() };
            let routes = Routes { cluster: Default::default(), routes: (1..=count).map(route).collect(), zoned: false };
            peers(&network, &routes).into_iter().cloned().collect::<Vec<_>>()
        };
        assert_eq!(probed(4, 5), [5, 1, 2].map(route));
        assert_eq!(probed(2, 2), [route(1)]);
        assert_eq!(probed(1, 1), []);
    }
}
