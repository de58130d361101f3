//! The stored state of what is done to a running cluster: rollouts, key rotations and restores.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::Command,
    facts::Facts,
    values::{Name, NodeName, Period, Secret, Sha256, Version, digest},
};
use uuid::Uuid;

use super::{Author, Bundles};
use crate::{
    manifest::{ClusterConfiguration, Endpoint, Labels, PatchTarget, Settings, Spec},
    pki::{Authorities, EncryptionKey},
};

/// The settings that the cluster itself holds. A node joins with these, and is then changed like any other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Uploaded {
    pub kubernetes_version: Version,
    pub cluster_configuration: ClusterConfiguration,
    pub kubelet_configuration: Settings,
    pub kube_proxy_configuration: Settings,
    /// Of the patches for CoreDNS.
    pub patches_digest: String,
    /// Those of that version.
    pub bundles: Option<Bundles>,
}

impl Uploaded {
    pub fn of(spec: &Spec, bundles: Option<Bundles>) -> Self {
        let patches = spec.control_plane.patches.iter().filter(|patch| patch.target == PatchTarget::Corednsdeployment);
        Self {
            patches_digest: digest(&patches.map(|patch| (patch.kind, &patch.content)).collect::<Vec<_>>()),
            kubernetes_version: spec.kubernetes_version.clone(),
            cluster_configuration: spec.kubeadm.cluster_configuration.clone(),
            kubelet_configuration: spec.kubeadm.kubelet_configuration.clone(),
            kube_proxy_configuration: spec.kubeadm.kube_proxy_configuration.clone(),
            bundles,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// The nodes that may be disrupted now. No timeout ends a turn.
    pub turns: BTreeMap<NodeName, Turn>,
    /// The number of the last.
    pub last_turn: u64,
    pub paused: bool,
    /// Why no turn begins until an operator says so.
    pub stopped: Option<String>,
    /// An upgrade waits for a snapshot from this revision or later.
    pub snapshot_from: u64,
    /// Whether the cluster may hold other settings than [`Uploaded`] says.
    pub must_upload: bool,
    pub maintenance: Option<Maintenance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recurrence: Option<Recurrence>,
    /// Whether turns may begin outside the maintenance window. It ends with the work, and with the next order.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignores_window: bool,
    /// The leavers that are drained, and take no volume with them but those given up. They can no longer be held.
    #[serde(default)]
    pub cleared: BTreeSet<NodeName>,
    /// By node, the UIDs of the PersistentVolumes that an operator has given up with it, and to what fate. They
    /// are kept for as long as its VM is retained.
    #[serde(default)]
    pub forfeited: BTreeMap<NodeName, BTreeMap<String, VolumeFate>>,
    /// What became of the last order, if it was cancelled.
    #[serde(default)]
    #[serde(rename = "calledOff")]
    pub cancelled: Option<String>,
    /// Of a record from a backup: whether it had been adopted then, and no manifest had been applied since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_adopted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum VolumeFate {
    /// Its data is deleted with the VM.
    Lost,
    /// Its data stays, where no node of the cluster can mount it.
    Stranded,
    /// It is attached to a VM whose cluster is deleted, so nothing is left to detach it.
    Attached,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub number: u64,
    pub drains: bool,
    pub has_failed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Maintenance {
    pub id: Uuid,
    pub script: Option<Secret>,
    pub timeout: Period,
    pub reboots: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unchecked: bool,
    /// Whether only a node that asks for it is rebooted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub if_required: bool,
    /// Those that have yet to have it.
    pub nodes: BTreeSet<NodeName>,
    /// It ends with this user.
    pub author: Option<Author>,
}

impl Maintenance {
    /// A command may be what makes a node ask for a reboot.
    pub fn concerns(&self, facts: &Facts) -> bool {
        self.script.is_some() || !self.if_required || facts.reboot_required
    }

    /// Whether an agent of the first release would refuse its reboot.
    pub fn is_new_to_agents(&self) -> bool {
        self.unchecked || self.if_required
    }
}

/// A maintenance that is ordered again and again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recurrence {
    /// Its `nodes` are those that were named. With none, the selector chooses anew each time.
    pub work: Maintenance,
    pub selector: Labels,
    pub every: Period,
    /// Unset once it has come back with a backup, since it may have been cancelled after that.
    pub next: Option<Timestamp>,
    /// Whether its first round has been due.
    pub has_begun: bool,
}

impl std::fmt::Display for Recurrence {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Maintenance { nodes, script, reboots, if_required, author, .. } = &self.work;
        let whom = crate::api::runs::spell_targets(nodes, &self.selector, nodes.is_empty() && self.selector.is_empty());
        let reboot = reboots.then_some(if *if_required { "a reboot where one is required" } else { "a reboot" });
        let what = Vec::from_iter(script.as_ref().map(|_| "a command").into_iter().chain(reboot)).join(" and ");
        write!(f, "{what} on {whom}, every {}", self.every)?;
        author.iter().try_for_each(|author| write!(f, ", ordered by {}", author.user))
    }
}

/// Where a member stands with the changes that disrupt it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Roll {
    /// Its list has yet to be compared with what the manifest asks for.
    #[default]
    Unjudged,
    Settled,
    /// It keeps its old list until its turn.
    Waiting(Wait),
    Changing {
        /// What it had before, and is given again if the change fails.
        fallback: Vec<Command>,
        uploads: Option<Box<Uploaded>>,
        maintenance: Option<Uuid>,
    },
    #[serde(rename = "puttingBack")]
    RollingBack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub drains: bool,
    pub upgrades: bool,
    /// Whether it fetches programs for containers first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fetches: bool,
    /// Whether all that it is to do is to upload the cluster's settings.
    pub uploads: bool,
}

/// Each phase ends when every API server has its list of keys, but for the third.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Rotation {
    /// The new key is last, so it reads and does not write.
    Adding,
    /// It is first.
    Switching,
    Rewriting,
    /// It is alone.
    Retiring,
}

/// Of the three CAs and the service-account key. A phase ends only when every member has been through it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CaRotation {
    /// Members come to trust these too. No node has their keys yet.
    Trusting(Box<Authorities>),
    /// They sign, and each control plane gets its certificates from them.
    Switching,
    /// The tokens that are kept in Secrets are made anew.
    RenewingTokens,
    /// Each kubelet gets new certificates, and as it restarts, new tokens for its pods.
    Reissuing,
    /// Since this time, programs in pods have had their new tokens to read.
    Settling(Timestamp),
    /// Members stop trusting the old ones.
    Retiring,
    /// The old ones are taken out of what the cluster itself stores.
    Purging,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    pub token: Uuid,
    pub snapshot: Name,
    pub sha256: Sha256,
    pub revision_bump: u64,
    /// The control planes that make up the new etcd.
    pub members: BTreeSet<NodeName>,
    /// How many restores the data that it replaces has surely had.
    #[serde(default)]
    pub restores_before: u64,
    /// Whether no control plane was left. Then one new member makes the new etcd, and `members` is empty until it is chosen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub founds: bool,
    /// Set until a member is granted leave to stop its etcd. Until then the restore can be cancelled.
    #[serde(default)]
    pub undo: Option<Box<Undo>>,
}

/// What the record had before a restore was ordered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    pub ordered_at: Timestamp,
    pub encryption_keys: Vec<EncryptionKey>,
    pub rotation: Option<Rotation>,
    pub restores: u64,
    /// One that had begun and not ended.
    pub restore: Option<Restore>,
}

/// Of etcd's members, one at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Defragmentation {
    pub began: Timestamp,
    pub left: BTreeSet<NodeName>,
    /// The member that may stop answering now. Meanwhile no other restarts, comes or goes.
    pub current: Option<NodeName>,
}

/// A change of `endpoint`. Both serve until every node has the new one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointMove {
    /// As the manifest had it.
    pub from: Option<Endpoint>,
    /// `HOST:PORT`.
    pub from_address: String,
    /// Whether the controller has reached the API server at the new one, which is the cluster's from then on.
    pub is_switched: bool,
}
