//! What the controller stores. A field that is added needs a default; any other change needs a new format.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    assignment::{AgentState, Assignment, ClusterRef, Progress, RoutesState},
    command::{Architecture, Command, DiskIdentity},
    facts::Facts,
    link::Outcome,
    values::{CommandId, MountPath, Name, NodeName, Period, Url, digest},
};
use uuid::Uuid;

use super::made::Made;
use super::upkeep::{Maintenance, Restore, Roll, Rollout, Rotation, Uploaded};
use crate::{
    broker::UserRole,
    bundle::Bundle,
    manifest::{API_PORT, CONTROL_PLANE, Labels, Pool, Spec},
    pki::ClusterKeys,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub expires: Timestamp,
    pub labels: Labels,
    pub uses: u32,
    pub used: u32,
    /// Whether its nodes wait for `slipway node approve`.
    pub requires_approval: bool,
    /// The key that used it last. If a crash came before that node was stored, it may go again for free.
    pub last_user: Option<String>,
    /// The one machine that it was made for.
    pub machine: Option<Uuid>,
    /// It ends with this user. Unset for a machine's, and where that was not recorded.
    pub author: Option<Author>,
    /// Of its JWT, so that the broker can be told to refuse it.
    pub public_key: Option<String>,
}

/// Who gave an order that is carried out later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub user: Name,
    /// Tells this user from a later one of the same name.
    pub at: Timestamp,
}

impl Author {
    pub fn now(user: &Name) -> Self {
        Self { user: user.clone(), at: Timestamp::now() }
    }
}

/// A record that does not say is from when every JWT was a legacy one.
fn unless_stated() -> bool {
    true
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub public_key: String,
    pub curve_key: String,
    /// From tokens and operators, never from the node: they decide who receives CA keys.
    pub labels: Labels,
    pub enrolled_at: Timestamp,
    /// Until it is, the node is given nothing to do.
    pub approved: bool,
    /// Set if a driver made it.
    pub machine: Option<Uuid>,
    /// Of the newest JWT that it is known to hold.
    #[serde(default)]
    pub generation: u64,
    /// Whether it was ever given a legacy JWT.
    #[serde(default = "unless_stated")]
    pub legacy: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct User {
    pub role: UserRole,
    pub public_key: String,
    pub created_at: Timestamp,
    /// Whether they were ever given a legacy JWT.
    #[serde(default = "unless_stated")]
    pub legacy: bool,
}

/// A token of the HTTP API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bearer {
    pub user: Name,
    /// Unset for the first user.
    pub user_key: Option<String>,
    pub digest: String,
    pub purpose: BearerUse,
    pub expires: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum BearerUse {
    Api,
    /// It is good only for being exchanged, once, for a session.
    Link,
    Session,
}

/// The tombstone of a node, a user or a join token, under its public key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revoked {
    pub name: String,
    pub at: Timestamp,
    /// For a node, the newest generation that may have signed for it.
    pub generation: Option<u64>,
    /// Whether it was ever given a legacy JWT.
    #[serde(default = "unless_stated")]
    pub legacy: bool,
    /// For a join token, when its JWT ends by itself.
    pub expires: Option<Timestamp>,
}

/// What a node last said of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reported {
    pub progress: Progress,
    pub routes: RoutesState,
    pub agent: AgentState,
    pub facts: Facts,
    /// When `progress` last changed, by the controller's clock.
    pub progressed_at: Timestamp,
}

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
    pub made: Made,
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
    pub restore: Option<Restore>,
    /// How many have been begun.
    pub restores: u64,
    pub trust: Trust,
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
    /// The last revision that was to mend drift in a way that restarts the kubelet or containerd.
    pub mends: u64,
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
    pub origin: Origin,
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

    /// The members of a pool that are not leaving, and are no canaries.
    pub fn staying<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = (&'a NodeName, &'a Member)> {
        self.members
            .iter()
            .filter(move |(name, member)| member.pool == pool && member.leaving.is_none() && !self.made.is_canary(name))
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

    /// Whether the cluster holds the manifest's settings.
    pub fn is_uploaded(&self) -> bool {
        !self.rollout.must_upload && self.uploaded == Uploaded::of(&self.spec, self.uploaded.bundles.clone())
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

    pub fn maintenance_of(&self, name: &NodeName) -> Option<&Maintenance> {
        self.rollout.maintenance.as_ref().filter(|maintenance| maintenance.nodes.contains(name))
    }

    pub fn spare_maintenance(&mut self, name: &NodeName) {
        self.rollout.maintenance.take_if(|maintenance| maintenance.nodes.remove(name) && maintenance.nodes.is_empty());
    }

    /// For a snapshot. During a restore, etcd may still have the data from before it.
    pub fn finished_restores(&self) -> u64 {
        self.restore.as_ref().map_or(self.restores, |restore| restore.restores_before)
    }

    /// Tells one rewrite of the Secrets from any other.
    pub fn rewrite_mark(&self) -> String {
        digest(&(&self.keys.encryption_keys, self.restores))
    }

    /// `HOST:PORT` of the API server.
    pub fn endpoint(&self) -> String {
        match (self.spec.endpoint.as_ref().zip(self.spec.endpoint_name()), self.control_planes().next()) {
            (Some((endpoint, name)), _) => name.with_port(endpoint.port),
            (None, Some((_, member))) => std::net::SocketAddr::new(member.address(), API_PORT).to_string(),
            (None, None) => String::new(),
        }
    }
}

/// A node's assignment, and what it was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assigned {
    pub assignment: Assignment,
    /// The member's revision when this was made.
    pub revision: u64,
    pub stage: Stage,
}

/// How far a member has come. With the cluster's record, it fixes the ids of the member's once-only commands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    /// Whether kubeadm is in the list yet. A node is prepared while it waits for the control plane, or for its turn.
    pub may_start: bool,
    /// Set for good once kubeadm has succeeded.
    pub joined: bool,
    /// Volumes that have been mounted, and so are never given another disk.
    pub mounted: BTreeSet<MountPath>,
    /// Set for good once an assignment has held network settings.
    pub has_network_settings: bool,
    /// By step, how many tries have come before the current one.
    pub tries: BTreeMap<String, u32>,
    pub roll: Roll,
    /// The last turn that it has given up. A turn ends only once this says so, so a controller that is behind cannot
    /// begin a change under it.
    pub given_up: u64,
    /// The member's `mends` as of its last turn.
    pub mended: u64,
    /// When the control plane's certificates that were last found due for renewal expire.
    pub renewed: Option<Timestamp>,
}

/// What became of one once-only command on one node. While there is no record, it is pending.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Execution {
    Started {
        nonce: Uuid,
        at: Timestamp,
    },
    /// For jobs only; an assignment's outcomes are in the node's report.
    Ended(Outcome),
    /// A job that was not to be queued, for a node that was not there.
    Missed,
}

/// A once-only command for some nodes, outside their assignments: a script, or a wipe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub command: Command,
    pub timeout: Period,
    pub nodes: BTreeSet<NodeName>,
    pub user: Name,
    pub created_at: Timestamp,
    /// No grant is given after this.
    pub expires: Timestamp,
    pub queued: bool,
}

impl Run {
    pub fn author(&self) -> Author {
        Author { user: self.user.clone(), at: self.created_at }
    }
}
