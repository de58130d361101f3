//! What is wrong with a running cluster: from its API server, from its nodes' probes, and from their silence.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::IpAddr,
};

use jiff::{SignedDuration, Timestamp};
use slipway_messages::{
    facts::CertificateOwner,
    health::{ConditionKind as Kind, Fault, Health, SMALL_PACKETS_PASS},
    values::{NodeName, first_line},
};
use slipway_model::{
    manifest::Plugin,
    records::{Cluster, Member, Reported},
    status::Condition,
};

use super::remedies;
use crate::{KubeNode, Observed, ObservedNode, Presence, operations::Mode};

/// An agent that is restarted or upgraded is back sooner.
const SILENCE: SignedDuration = SignedDuration::from_secs(30);
const CERTIFICATE_WARNING: SignedDuration = SignedDuration::from_hours(30 * 24);
/// Nothing is scheduled on a Node that has it until a cloud's controller is installed.
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// How long after a change this may last, and still be part of starting up.
fn patience(kind: Kind) -> SignedDuration {
    SignedDuration::from_secs(match kind {
        // Images are pulled, and pods start or back off.
        Kind::NodeNotReady | Kind::ControlPlane | Kind::Services | Kind::Dns | Kind::NetworkPolicy => 180,
        // The virtual address moves, or a leader is elected.
        Kind::ApiUnreachable | Kind::EtcdMember => 60,
        Kind::PodTraffic | Kind::PodNetwork | Kind::AddressLost => 30,
        Kind::EtcdAlarm
        | Kind::AgentSilent
        | Kind::EtcdSize
        | Kind::DiskSpace
        | Kind::Clock
        | Kind::Certificate
        | Kind::Offsite => 0,
    })
}

/// Whether Slipway has changed anything since the cluster was last seen to work.
pub fn is_unproven(cluster: &Cluster, observed: &Observed) -> bool {
    cluster.last_ready.is_none_or(|ready| {
        let mut reports = cluster.members.keys().filter_map(|name| observed.nodes.get(name)?.reported.as_ref());
        ready.revision < cluster.revision || reports.any(|reported| reported.progressed_at > ready.at)
    })
}

#[derive(Default)]
pub struct Conditions {
    /// By node, and under none those of the whole cluster. The likeliest cause of the others comes first.
    lasting: BTreeMap<Option<NodeName>, Vec<Condition>>,
    /// Those that are still within their patience.
    starting: BTreeMap<Option<NodeName>, Kind>,
}

/// A member that has joined, is staying, and is not being changed.
struct InService<'a> {
    name: &'a NodeName,
    member: &'a Member,
    node: &'a ObservedNode,
    reported: &'a Reported,
    /// As last seen.
    found: Option<&'a KubeNode>,
}

impl InService<'_> {
    /// What a silent node last said may no longer hold.
    fn health(&self) -> Option<&Health> {
        self.reported.health.as_ref().filter(|_| self.node.presence != Presence::Offline)
    }

    fn is_ready(&self) -> bool {
        self.found.is_some_and(|found| found.ready)
    }

    /// When its patience with this kind of fault began.
    fn since(&self, kind: Kind) -> Timestamp {
        let began = self.reported.faulty_since.get(&kind).copied().or(self.reported.probing_since);
        began.unwrap_or_default().max(self.reported.progressed_at)
    }
}

struct Finder<'a> {
    cluster: &'a Cluster,
    observed: &'a Observed,
    is_unproven: bool,
    found: Conditions,
}

impl Conditions {
    pub fn of(cluster: &Cluster, observed: &Observed) -> Self {
        if !cluster.live || !Mode::of(cluster).is_ordinary() {
            return Self::default();
        }
        let staying = cluster
            .members
            .iter()
            .filter(|(name, member)| member.leaving.is_none() && !cluster.rollout.turns.contains_key(*name));
        let nodes = staying.filter_map(|(name, member)| {
            let node = observed.nodes.get(name).filter(|node| node.has_joined(cluster) && !node.duplicated)?;
            Some(InService {
                name,
                member,
                node,
                reported: node.reported.as_ref()?,
                found: observed.kube_node(cluster, name),
            })
        });
        let nodes: Vec<InService> = nodes.collect();
        let mut finder =
            Finder { cluster, observed, is_unproven: is_unproven(cluster, observed), found: Self::default() };
        finder.api();
        if let Some(error) = &observed.offsite_error {
            finder.add(None, Kind::Offsite, first_line(error).into(), None);
        }
        for node in &nodes {
            finder.agent(node);
            finder.kube_node(node);
            finder.own_faults(node);
            finder.certificates(node);
        }
        finder.pod_traffic(&nodes);
        finder.dns(&nodes);
        finder.etcd_members(&nodes);
        finder.found.lasting.values_mut().for_each(|all| all.sort_by_key(|condition| condition.kind));
        finder.found
    }

    pub fn lasting(&self, node: Option<&NodeName>) -> &[Condition] {
        self.lasting.get(&node.cloned()).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = &Condition> {
        self.lasting.values().flatten()
    }

    /// What is waited for, if anything.
    pub fn awaited(&self, node: Option<&NodeName>) -> Option<&'static str> {
        Some(match self.starting.get(&node.cloned())? {
            Kind::ApiUnreachable => "reaching the API server",
            Kind::NodeNotReady => "waiting for the Node to be Ready",
            Kind::EtcdMember | Kind::ControlPlane => "waiting for the control plane to be healthy",
            Kind::Services => "waiting for Services to work",
            Kind::Dns => "waiting for the cluster's DNS",
            Kind::NetworkPolicy => "waiting for NetworkPolicy to be enforced",
            _ => "waiting for pod traffic",
        })
    }

    /// Whether what this node waits for may take another, which may be stuck. Its Node, its kube-proxy and its traffic
    /// with the nodes that are up need no other.
    pub fn may_await_another(&self, node: &NodeName) -> bool {
        let kind = self.starting.get(&Some(node.clone()));
        matches!(kind, Some(Kind::EtcdMember | Kind::ControlPlane | Kind::NetworkPolicy))
    }
}

impl Finder<'_> {
    /// It may be part of starting up for a while after `began`.
    fn add(&mut self, node: Option<&NodeName>, kind: Kind, cause: String, began: Option<Timestamp>) {
        let is_young = began.is_some_and(|began| self.observed.now.duration_since(began) < patience(kind));
        if self.is_unproven && is_young && !patience(kind).is_zero() {
            self.found.starting.entry(node.cloned()).or_insert(kind);
            return;
        }
        let remedy = remedies::of(kind, node, &cause, self.cluster, self.observed);
        let condition = Condition { kind, node: node.cloned(), cause, remedy, since: began };
        self.found.lasting.entry(node.cloned()).or_default().push(condition);
    }

    fn api(&mut self) {
        let (cluster, observed) = (self.cluster, self.observed);
        let Some((api, error)) = observed.apis.get(&cluster.uid).and_then(|api| Some((api, api.error.as_ref()?)))
        else {
            return;
        };
        // It may have come back only when a control plane last got on with its list.
        let progress = cluster
            .control_planes()
            .filter_map(|(name, _)| Some(observed.nodes.get(name)?.reported.as_ref()?.progressed_at));
        let since = progress.fold(api.failing_since, Timestamp::max);
        let cause = format!("the controller cannot reach the API server: {}", first_line(error));
        self.add(None, Kind::ApiUnreachable, cause, Some(since));
    }

    fn agent(&mut self, &InService { name, node, .. }: &InService) {
        if node.presence == Presence::Offline
            && node.last_heard.is_none_or(|heard| self.observed.now.duration_since(heard) >= SILENCE)
        {
            self.add(Some(name), Kind::AgentSilent, node.silence(), node.last_heard);
        }
    }

    fn kube_node(&mut self, node: &InService) {
        let (name, progressed_at) = (Some(node.name), node.reported.progressed_at);
        match node.found {
            _ if self.observed.api(self.cluster).is_none() => {}
            None => self.add(name, Kind::NodeNotReady, "no Node is registered".into(), Some(progressed_at)),
            Some(found) if found.ready && found.has_disk_pressure => {
                self.add(name, Kind::DiskSpace, "its kubelet evicts pods for want of disk space".into(), None)
            }
            Some(found) if found.ready || awaits_pod_network(self.cluster, node.member, found) => {}
            Some(found) => {
                let cause = format!("its Node is not Ready: {}", first_line(&found.reason));
                self.add(name, Kind::NodeNotReady, cause, Some(found.since.max(progressed_at)));
            }
        }
    }

    fn own_faults(&mut self, node: &InService) {
        let name = Some(node.name);
        if let Some(error) = node.reported.routes.error.as_ref().filter(|_| node.node.presence != Presence::Offline) {
            self.add(
                name,
                Kind::PodNetwork,
                error.split_whitespace().collect::<Vec<_>>().join(" "),
                Some(node.since(Kind::PodNetwork)),
            );
        }
        let Some(health) = node.health() else { return };
        // All else follows from it.
        let has_lost_address = health.has(Kind::AddressLost);
        for Fault { kind, cause, .. } in &health.faults {
            let since = Some(node.since(*kind));
            match kind {
                Kind::AddressLost => self.add(name, *kind, cause.clone(), since),
                Kind::PodTraffic | Kind::Dns => {}
                _ if has_lost_address && kind.is_outage() => {}
                Kind::Services | Kind::NetworkPolicy if !self.can_run_pods(node) => {}
                Kind::Services | Kind::NetworkPolicy => {
                    self.add(name, *kind, cause.clone(), since.max(node.found.map(|found| found.since)))
                }
                _ => self.add(name, *kind, cause.clone(), since),
            }
        }
    }

    fn can_run_pods(&self, node: &InService) -> bool {
        node.found.is_some_and(|found| found.ready && found.taints.iter().all(|taint| taint.key != UNINITIALIZED))
    }

    /// A certificate is renewed with a third of its life left, so with a sixth left that has failed.
    fn certificates(&mut self, node: &InService) {
        let due = node.reported.facts.certificates.iter().filter(|found| {
            let life = found.not_after.duration_since(found.not_before);
            // Every node has a copy of the CA.
            (found.owner != CertificateOwner::Authority || node.member.is_control_plane())
                && found.not_after.duration_since(self.observed.now) < CERTIFICATE_WARNING.min(life / 6)
        });
        if let Some(first) = due.min_by_key(|found| found.not_after) {
            let verb = if first.not_after < self.observed.now { "expired" } else { "expires" };
            self.add(
                Some(node.name),
                Kind::Certificate,
                format!("{} {verb} on {}", first.path, first.not_after.strftime("%F")),
                None,
            );
        }
    }

    /// A probe that fails says nothing of a node that is down, or has no probe yet.
    fn pod_traffic(&mut self, nodes: &[InService]) {
        let answers =
            |node: &&InService| node.is_ready() && node.health().is_some_and(|health| !health.has(Kind::AddressLost));
        let probing: Vec<&InService> = nodes.iter().filter(answers).collect();
        if !probing.iter().filter_map(|node| node.health()).any(|health| health.has(Kind::PodTraffic)) {
            return;
        }
        let by_address: HashMap<IpAddr, &InService> = probing
            .iter()
            .flat_map(|node| node.member.plain_addresses().map(move |address| (address, *node)))
            .collect();
        let (mut failures, mut has_traffic) = (Vec::new(), HashSet::new());
        for (from, health) in probing.iter().filter_map(|node| Some((*node, node.health()?))) {
            for (address, to) in health.peers.iter().filter_map(|address| Some((*address, *by_address.get(address)?))) {
                // A node with a lower MTU is not meant to take the other's largest packet, and TCP sends it none.
                let is_expected =
                    |fault: &Fault| fault.cause.starts_with(SMALL_PACKETS_PASS) && to.member.mtu < from.member.mtu;
                match health.faults.iter().find(|fault| fault.peer == Some(address) && !is_expected(fault)) {
                    Some(fault) => failures.push((from, to, &fault.cause)),
                    None => has_traffic.extend([from.name, to.name]),
                }
            }
        }
        // The one to blame is the one that has traffic with nobody, if there is such a one.
        let mut blamed: BTreeMap<&NodeName, (Vec<&str>, &String, Timestamp)> = BTreeMap::new();
        for (from, to, cause) in failures {
            let began = from.since(Kind::PodTraffic).max(to.since(Kind::PodTraffic));
            // A probe goes with its agent, which is known to be offline only after a while.
            let is_mutual = to.health().is_some_and(|health| health.has(Kind::PodTraffic));
            if !is_mutual && !self.is_unproven && self.observed.now.duration_since(began) < SILENCE {
                continue;
            }
            let (own, other) =
                if has_traffic.contains(from.name) && !has_traffic.contains(to.name) { (to, from) } else { (from, to) };
            let (others, _, since) = blamed.entry(own.name).or_insert((Vec::new(), cause, Timestamp::MIN));
            *since = (*since).max(began);
            others.push(other.name.as_str());
        }
        for (name, (mut others, cause, since)) in blamed {
            others.sort();
            others.dedup();
            let cause = format!("its pods have no traffic with those on {}: {cause}", others.join(", "));
            self.add(Some(name), Kind::PodTraffic, cause, Some(since));
        }
    }

    /// A network policy may keep the probes of all but CoreDNS's own nodes out, so one answer will do.
    fn dns(&mut self, nodes: &[InService]) {
        let asking = nodes.iter().filter(|node| self.can_run_pods(node));
        let asking: Vec<_> = asking
            .filter_map(|node| Some((node, node.health().filter(|health| !health.has(Kind::Services))?)))
            .collect();
        let failures = asking
            .iter()
            .filter_map(|(node, health)| Some((node, health.faults.iter().find(|fault| fault.kind == Kind::Dns)?)));
        let failures: Vec<_> = failures
            .map(|(node, fault)| {
                (node.since(Kind::Dns).max(node.found.map(|found| found.since).unwrap_or_default()), fault)
            })
            .collect();
        let Some(&(since, fault)) = failures.iter().max_by_key(|(since, _)| *since) else { return };
        if failures.len() == asking.len() {
            self.add(None, Kind::Dns, format!("no node gets an answer from {}", fault.cause), Some(since));
        } else if self.is_unproven && self.observed.now.duration_since(since) < patience(Kind::PodTraffic) {
            // The others' answers may be from before the change.
            self.found.starting.entry(None).or_insert(Kind::Dns);
        }
    }

    /// A member that is on no node counts against the quorum.
    fn etcd_members(&mut self, nodes: &[InService]) {
        let is_known = |address: &&IpAddr| {
            self.cluster
                .control_planes()
                .any(|(_, member)| member.address() == **address || member.former_addresses.contains(address))
        };
        let lists = nodes.iter().filter_map(|node| Some((node, &node.health()?.etcd_members)));
        let stranger = lists
            .into_iter()
            .find_map(|(node, members)| Some((node, members.iter().find(|address| !is_known(address))?)));
        if let Some((node, address)) = stranger {
            // The list may be from just before that control plane left.
            let since = node.since(Kind::EtcdMember).max(self.last_departure());
            self.add(
                None,
                Kind::EtcdMember,
                format!("etcd has a member at {address}, which is no control plane"),
                Some(since),
            );
        }
    }

    fn last_departure(&self) -> Timestamp {
        self.cluster
            .operations
            .iter()
            .filter_map(|operation| Some(operation.end.as_ref()?.at))
            .max()
            .unwrap_or_default()
    }
}

/// Whether it is as Ready as it can be, until the operator installs a pod network.
pub fn awaits_pod_network(cluster: &Cluster, member: &Member, found: &KubeNode) -> bool {
    cluster.spec.network.plugin == Plugin::None
        && found.reason.contains("NetworkReady=false")
        && !cluster.was_ready_with(member)
}
