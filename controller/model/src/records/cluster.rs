//! A cluster as it was last applied, and its members.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    assignment::ClusterRef,
    command::{Architecture, Component, DiskIdentity},
    values::{CommandId, MountPath, Name, NodeName, Url, Version, digest},
};
use uuid::Uuid;

use super::{
    CaRotation, Defragmentation, EndpointMove, Maintenance, Operation, Provisioned, Release, Repair, Restore, Rollout,
    Rotation, Takeover, Uploaded,
};
use crate::{
    bundle::Bundle,
    manifest::{API_PORT, CONTROL_PLANE, Pool, Spec},
    pki::ClusterKeys,
};

/// A cluster as it was last applied, with every choice that its plan made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub name: Name,
    pub uid: Uuid,
    /// Rises with each apply that changes anything.
    pub revision: u64,
    pub spec: Spec,
    pub members: BTreeMap<NodeName, Member>,
    #[serde(rename = "made")]
    pub provisioned: Provisioned,
    pub keys: ClusterKeys,
    /// Set if nodes install from bundles.
    pub bundles: Option<Bundles>,
    /// Once-only commands that did not succeed, and that an operator has said to try again.
    pub retry: BTreeSet<CommandId>,
    /// Set for good once init has succeeded, before any join or kubeconfig is issued.
    pub live: bool,
    /// The tombstone of every member.
    pub deleting: bool,
    /// The one node for which etcd's membership may change now. No timeout frees it.
    pub etcd_claim: Option<NodeName>,
    /// Rises with each claim, release and control plane's turn, so that a look at etcd from before one is not acted on.
    pub etcd_epoch: u64,
    pub uploaded: Uploaded,
    pub rollout: Rollout,
    pub rotation: Option<Rotation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_rotation: Option<CaRotation>,
    /// Whether a restored snapshot may name earlier CAs as trusted, or hold tokens of an earlier key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_outdated_trust: bool,
    /// Whether it has gone back to the CAs of a backup, so that kubelets may have certificates from later ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lost_cas: bool,
    pub restore: Option<Restore>,
    /// How many have been begun.
    pub restores: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defragmentation: Option<Defragmentation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint_move: Option<EndpointMove>,
    /// The hosts on either side of the last such move. They stay in `certSANs`, so that its end restarts no API server.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved_names: Vec<String>,
    /// Whether its endpoint has ever changed. Until then, nodes keep whichever server their kubeconfigs name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_moved: bool,
    /// The last few hosts that its endpoint has had. Old kubeconfigs still trust them, so no worker gets a certificate for one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_hosts: Vec<String>,
    /// The endpoint that nodes are to change over to. It follows the cluster's own copy, which kube-proxy reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announced_endpoint: Option<String>,
    /// The public keys of the last control planes that a restore went on without. One that comes back stops its pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost: Vec<String>,
    pub trust: Trust,
    /// Those under way, and the last that have ended, oldest first.
    #[serde(default)]
    pub operations: Vec<Operation>,
    /// Whether its control plane audits and has no profiling. One that the release made would have to restart for that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hardened: bool,
    /// Whether pods' traffic between nodes goes through a tunnel.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vxlan: bool,
    /// As its last plan decided. The manifest's default does not reach a cluster of the release before it has one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub enforces_policy: bool,
    /// Whether it had Slipway's pod network, and was told to do without.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended_pod_network: bool,
    /// Whether nodes' older containerd, runc and CNI plugins are upgraded. A cluster of the release, in which those
    /// versions held only for nodes that lacked the programs, begins with that when one of them changes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upgrades_runtime: bool,
    /// Unset until it has been seen to work. What fails after that is no longer a step that is stuck.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_ready: Option<LastReady>,
    /// Whether it ran before Slipway knew of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
    /// The nodes that it was found with, and that have left. An early snapshot has their Nodes, with no label of Slipway's.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub departed: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub takeover: Option<Takeover>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    /// The nodes that no repair is begun for until they have been Ready again, or until this time.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_alone: BTreeMap<NodeName, Option<jiff::Timestamp>>,
}

/// When a cluster was first seen to work after its last change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastReady {
    pub revision: u64,
    pub at: jiff::Timestamp,
}

/// Nothing is done to a cluster unless its record is sound.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Trust {
    Sound,
    /// The nodes have yet to confirm it.
    FromBackup,
    /// It has the nodes' own assignments, and the manifest of the backup, until the next apply.
    Adopted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub pool: String,
    /// The revision that chose this node.
    pub since: u64,
    /// The last revision that had something for it to do.
    pub revision: u64,
    /// The last revision that was to fix drift in a way that restarts the kubelet or containerd.
    #[serde(rename = "mends")]
    pub drift_to_fix: u64,
    /// One for each network of podCIDR, in its order, with the prefix length of its subnet.
    pub addresses: Vec<IpNet>,
    /// Of the interface that has the first address.
    pub mtu: u32,
    /// In the same order. There are none unless Slipway provides the pod network.
    pub pod_ranges: Vec<IpNet>,
    pub disks: BTreeMap<MountPath, DiskIdentity>,
    /// The disks that user data names, by that name.
    pub named_disks: BTreeMap<String, DiskIdentity>,
    /// Unset if it is one that Slipway installs nothing on.
    pub architecture: Option<Architecture>,
    /// The name of the interface that has the first address.
    pub nic: String,
    /// The versions that its programs for containers have been upgraded to, or are to be.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub runtime: BTreeMap<Component, Version>,
    /// Whether a distribution's settings of containerd give way to what Kubernetes expects. That is decided when it is
    /// chosen, since pods would not outlive the change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adapts_containerd: bool,
    /// Those by which a cloud's controller may have the API server reach its kubelet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_addresses: Vec<IpAddr>,
    /// The last few that it had before. Until a control plane has had its turn, etcd knows it by one of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_addresses: Vec<IpAddr>,
    pub origin: Origin,
    /// Set if it had joined before Slipway came: the version of Kubernetes that it was found with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_with: Option<Version>,
    /// The tombstone of this member. Only this, or the cluster's, makes a joined node reset.
    pub leaving: Option<Leaving>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    /// The one node that may run `kubeadm init`.
    Founder,
    Joiner,
    /// It came with the etcd volume of an earlier member of its name.
    Replacement,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Leaving {
    /// It is drained and reset, and stays enrolled.
    ScaledDown,
    /// It is drained and reset, and then its credentials are revoked.
    Removed,
    /// It is drained, and the machine is left as it is.
    Retained,
    /// An operator has said that the machine is gone. Its credentials are revoked already.
    Dead,
}

impl Member {
    pub fn is_control_plane(&self) -> bool {
        self.pool == CONTROL_PLANE
    }

    /// The one that the control plane uses.
    pub fn address(&self) -> IpAddr {
        self.addresses[0].addr()
    }

    pub fn plain_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().map(IpNet::addr)
    }

    /// Those in its kubelet's certificate.
    pub fn serving_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.plain_addresses().chain(self.other_addresses.iter().copied())
    }
}

/// The bundles that a plan chose, and where the controller serves them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bundles {
    pub url: Url,
    /// In PEM.
    pub ca: String,
    pub by_architecture: BTreeMap<Architecture, Bundle>,
}

impl Cluster {
    /// Makes it what a backup brings back.
    pub fn distrust(&mut self) {
        self.rollout.was_adopted |= self.trust == Trust::Adopted;
        self.trust = Trust::FromBackup;
        // etcd is looked at again before that member is.
        self.defragmentation.iter_mut().for_each(|work| work.current = None);
        self.rollout.recurrence.iter_mut().for_each(|recurrence| recurrence.next = None);
        self.rollout.ignores_window = false;
    }

    /// When turns may begin again. None if they may now.
    pub fn window_opens(&self, now: jiff::Timestamp) -> Option<jiff::Timestamp> {
        if self.rollout.ignores_window { None } else { self.spec.maintenance_window.as_ref()?.opens_after(now) }
    }

    pub fn was_ready_with(&self, member: &Member) -> bool {
        self.last_ready.is_some_and(|ready| member.since <= ready.revision)
    }

    pub fn reference(&self) -> ClusterRef {
        ClusterRef { name: self.name.clone(), uid: self.uid }
    }

    pub fn pool_of(&self, member: &Member) -> &Pool {
        self.spec.pool(&member.pool).expect("a pool with members is never taken out of the spec")
    }

    /// A member's pool, with the member's own settings laid over it.
    pub fn settings_of(&self, name: &NodeName, member: &Member) -> Cow<'_, Pool> {
        self.pool_for(name, self.pool_of(member), Some(member.address()))
    }

    /// Those that are leaving too.
    pub fn control_planes(&self) -> impl Iterator<Item = (&NodeName, &Member)> {
        self.members.iter().filter(|(_, member)| member.is_control_plane())
    }

    pub fn is_only_control_plane(&self, name: &NodeName) -> bool {
        self.control_planes().map(|(name, _)| name).eq([name])
    }

    /// The members of a pool that are not leaving, and are no canaries.
    pub fn staying<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = (&'a NodeName, &'a Member)> {
        self.members.iter().filter(move |(name, member)| {
            member.pool == pool && member.leaving.is_none() && !self.provisioned.is_canary(name)
        })
    }

    /// With the tombstone of one member. Its new revision also withholds any grant that it has yet to get.
    pub fn with_leaving(&self, name: &NodeName, how: Leaving) -> Self {
        let mut cluster = Self { revision: self.revision + 1, ..self.clone() };
        cluster
            .members
            .entry(name.clone())
            .and_modify(|member| (member.leaving, member.revision) = (Some(how), self.revision + 1));
        cluster
    }

    /// Begins a revision that has something to do for these members.
    pub fn revise(&mut self, is_concerned: impl Fn(&NodeName, &Member) -> bool) {
        self.revision += 1;
        for (_, member) in self.members.iter_mut().filter(|(name, member)| is_concerned(name, member)) {
            member.revision = self.revision;
        }
    }

    /// Whether the cluster holds the manifest's settings. During a takeover it keeps its own, and no node joins.
    pub fn is_uploaded(&self) -> bool {
        self.takeover.is_some()
            || (!self.rollout.must_upload && self.uploaded == Uploaded::of(&self.spec, self.uploaded.bundles.clone()))
    }

    /// Whether its nodes are to have their own files, rather than Slipway's.
    pub fn is_as_found(&self) -> bool {
        matches!(self.takeover, Some(Takeover::Beginning | Takeover::AsFound))
    }

    pub fn is_being_converted(&self) -> bool {
        matches!(self.takeover, Some(Takeover::Converting(_)))
    }

    /// With the settings that the cluster holds, in the place of the manifest's.
    pub fn as_uploaded(&self) -> Cow<'_, Self> {
        if self.is_uploaded() {
            return Cow::Borrowed(self);
        }
        let (mut cluster, uploaded) = (self.clone(), self.uploaded.clone());
        if uploaded.kubernetes_version != self.spec.kubernetes_version {
            (cluster.spec.kubernetes_version, cluster.bundles) = (uploaded.kubernetes_version, uploaded.bundles);
        }
        let kubeadm = &mut cluster.spec.kubeadm;
        kubeadm.cluster_configuration = uploaded.cluster_configuration;
        kubeadm.kubelet_configuration = uploaded.kubelet_configuration;
        kubeadm.kube_proxy_configuration = uploaded.kube_proxy_configuration;
        Cow::Owned(cluster)
    }

    /// A turn that has failed does not count, since it may last for ever.
    pub fn is_restarting_a_control_plane(&self) -> bool {
        self.control_planes().any(|(name, _)| self.rollout.turns.get(name).is_some_and(|turn| !turn.has_failed))
    }

    pub fn is_defragmenting_a_member(&self) -> bool {
        self.defragmentation.as_ref().is_some_and(|work| work.current.is_some())
    }

    /// Whether one of etcd's may pause or go down at any moment, outside a turn.
    pub fn may_stop_a_member(&self) -> bool {
        self.is_defragmenting_a_member() || self.repair_of_control_plane().is_some_and(Repair::disrupts)
    }

    pub fn maintenance_of(&self, name: &NodeName) -> Option<&Maintenance> {
        self.rollout.maintenance.as_ref().filter(|maintenance| maintenance.nodes.contains(name))
    }

    pub fn spare_maintenance(&mut self, name: &NodeName) {
        self.rollout.maintenance.take_if(|maintenance| maintenance.nodes.remove(name) && maintenance.nodes.is_empty());
    }

    /// Notes the key of a control plane that the cluster goes on without.
    pub fn note_lost(&mut self, key: &str) {
        const MAX_LOST: usize = 50;
        self.lost.retain(|known| known != key);
        self.lost.push(key.into());
        self.lost.drain(..self.lost.len().saturating_sub(MAX_LOST));
    }

    /// For a snapshot. During a restore, etcd may still have the data from before it.
    pub fn finished_restores(&self) -> u64 {
        self.restore.as_ref().map_or(self.restores, |restore| restore.restores_before)
    }

    /// Tells one rewrite of the Secrets from any other.
    pub fn rewrite_mark(&self) -> String {
        digest(&(&self.keys.encryption_keys, self.restores))
    }

    /// The restore from nothing that is under way, if this node is to found its etcd.
    pub fn founded_by(&self, name: &NodeName) -> Option<&Restore> {
        self.restore.as_ref().filter(|restore| restore.founds && restore.members.contains(name))
    }

    pub fn is_being_founded_anew(&self) -> bool {
        self.restore.as_ref().is_some_and(|restore| restore.founds)
    }

    /// Whether the manifest gives this member's own address as the endpoint, so that no node reaches the API without it.
    pub fn is_at_endpoint(&self, member: &Member) -> bool {
        self.spec.endpoint_name().and_then(|name| name.address()) == Some(member.address())
    }

    /// `HOST:PORT` of the API server.
    pub fn endpoint(&self) -> String {
        match &self.endpoint_move {
            Some(moving) if !moving.is_switched => moving.from_address.clone(),
            _ => self.wanted_endpoint(),
        }
    }

    /// The same, once any move is over.
    pub fn wanted_endpoint(&self) -> String {
        match (self.spec.endpoint.as_ref().zip(self.spec.endpoint_name()), self.control_planes().next()) {
            (Some((endpoint, name)), _) => name.with_port(endpoint.port),
            (None, Some((_, member))) => std::net::SocketAddr::new(member.address(), API_PORT).to_string(),
            (None, None) => String::new(),
        }
    }
}
