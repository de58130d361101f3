//! etcd: its snapshots and its upkeep.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, NodeName, Secret, Sha256, Version};

use super::{Verb, rollouts::spell};
use crate::{plan::Plan, records::Reason, role::UserRole};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub id: Name,
    pub cluster: Name,
    pub taken_at: Timestamp,
    pub reason: Reason,
    pub kubernetes_version: Version,
    pub size_bytes: u64,
    /// Whether a control plane has unpacked it on trial.
    #[serde(default)]
    pub proven: bool,
    /// On the controller's machine. It is encrypted, unless the first release took it.
    pub file: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Take {
    pub cluster: Option<Name>,
}

impl Verb for Take {
    const NAME: &str = "etcd-snapshot";
    const ABOUT: &str = "Take a snapshot of etcd, and answer when the controller has it: {cluster?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("take a snapshot of {}", spell(&self.cluster)))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub cluster: Option<Name>,
    pub after: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub snapshots: Vec<Summary>,
    /// Set if there are older ones. Given as `after`, it asks for those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<Name>,
    /// Up to 1000 files of snapshots that no record names. They are in the first page, unless it is for one cluster.
    pub strays: Vec<Stray>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stray {
    pub sha256: Sha256,
    pub size_bytes: u64,
    /// On the controller's machine.
    pub file: String,
}

impl Verb for List {
    const NAME: &str = "etcd-list";
    const ABOUT: &str = "List the newest snapshots of etcd, oldest first: {cluster?, after?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remove {
    pub snapshot: Name,
}

impl Verb for Remove {
    const NAME: &str = "etcd-remove";
    const ABOUT: &str = "Erase a snapshot of etcd, and the retired keys that only it needed: {snapshot}";
    const ROLE: UserRole = UserRole::Admin;
    const ON_A_FULL_DISK: bool = true;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("remove the snapshot {}", self.snapshot))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveStray {
    pub sha256: Sha256,
}

impl Verb for RemoveStray {
    const NAME: &str = "etcd-remove-stray";
    const ABOUT: &str = "Erase the file of a snapshot that no record names: {sha256}";
    const ROLE: UserRole = UserRole::Admin;
    const ON_A_FULL_DISK: bool = true;
    type Reply = Self;

    fn audit(&self) -> Option<String> {
        Some(format!("erase the stray snapshot {}", self.sha256))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Defragment {
    pub cluster: Option<Name>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Defragmenting {
    pub cluster: Name,
    pub nodes: BTreeSet<NodeName>,
}

impl Verb for Defragment {
    const NAME: &str = "etcd-defrag";
    const ABOUT: &str = "Defragment etcd's members one at a time, and clear a NOSPACE alarm: {cluster?, dryRun?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Defragmenting;

    fn audit(&self) -> Option<String> {
        (!self.dry_run).then(|| format!("defragment the etcd of {}", spell(&self.cluster)))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub snapshot: Name,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Exported {
    /// In JSON, with the keys of its Secrets.
    pub record: Secret,
}

impl Verb for Export {
    const NAME: &str = "etcd-export";
    const ABOUT: &str = "Give what `slipway etcd export` needs beside a snapshot's file: {snapshot}";
    const ROLE: UserRole = UserRole::Admin;
    const ON_A_FULL_DISK: bool = true;
    type Reply = Exported;

    fn audit(&self) -> Option<String> {
        Some(format!("export the snapshot {}", self.snapshot))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    pub sha256: Sha256,
}

impl Verb for Import {
    const NAME: &str = "etcd-import";
    const ABOUT: &str = "Make a stray file a snapshot of its cluster: {sha256}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("import the snapshot {}", self.sha256))
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Restore {
    pub snapshot: Name,
    /// The control planes that are gone for good.
    #[serde(default)]
    pub dead: BTreeSet<NodeName>,
    /// If no control plane is left, the only enrolled nodes that may be taken. By default, any that the manifest selects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub onto: Option<BTreeSet<NodeName>>,
    #[serde(default)]
    pub dry_run: bool,
    /// Calls off the restore of this snapshot, instead.
    #[serde(default)]
    pub cancel: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Restoring {
    pub snapshot: Summary,
    /// The control planes that get it.
    pub nodes: BTreeSet<NodeName>,
    /// Set if no control plane is left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub founding: Option<Founding>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Founding {
    /// For the enrolled nodes that become control planes.
    pub plan: Plan,
    /// How many VMs the driver is to make.
    pub new_machines: usize,
    /// Those of the dead, which it is to delete.
    pub deleted_machines: Vec<NodeName>,
    /// Whether the API server's address changes.
    pub moves_endpoint: bool,
    /// An endpoint of the operator's own, which must be made to lead to the new control planes.
    pub own_endpoint: Option<String>,
}

impl Verb for Restore {
    const NAME: &str = "etcd-restore";
    const ABOUT: &str =
        "Take a cluster back to a snapshot, with or without a quorum: {snapshot, dead?, onto?, dryRun?, cancel?}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Restoring;

    fn audit(&self) -> Option<String> {
        let dead: String = self.dead.iter().take(5).map(|name| format!(", {name} being dead")).collect();
        let what = if self.cancel { "cancel the restore of" } else { "restore" };
        (!self.dry_run).then(|| format!("{what} the snapshot {}{dead}", self.snapshot))
    }
}
