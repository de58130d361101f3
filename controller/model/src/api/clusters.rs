//! Clusters.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::document::Node;
use slipway_messages::values::{HostName, Name, NodeName, Period, Secret};

use super::{Verb, registered};
use crate::{
    plan::{Plan, VolumeLoss},
    role::UserRole,
    status::ClusterStatus,
};

/// Also the limit, since Kubernetes cannot revoke a certificate.
pub const DEFAULT_KUBECONFIG_TTL: Period = Period::seconds(30 * 24 * 3600);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Propose {
    /// An object, or the text of a native manifest. Faults in a text have their positions, and its plan has a `review`.
    pub manifest: serde_json::Value,
    /// A zone that the manifest no longer lists, and that is to be removed.
    #[serde(rename = "removeZone")]
    pub remove_zone: Option<HostName>,
    /// The PersistentVolumes that may be lost or stranded.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
}

impl Verb for Propose {
    const NAME: &str = "plan";
    const ABOUT: &str = "Say what apply would do: {manifest, removeZone?, giveUpVolumes?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Plan;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    /// An object, or the text of a native manifest.
    pub manifest: serde_json::Value,
    /// A zone that the manifest no longer lists, and that is to be removed.
    #[serde(rename = "removeZone")]
    pub remove_zone: Option<HostName>,
    /// The PersistentVolumes that may be lost or stranded.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
    /// If given, nothing is done unless the plan still has this digest. It is the consent that a plan needs which destroys, or undoes another user's change.
    pub digest: Option<String>,
}

impl Verb for Apply {
    const NAME: &str = "apply";
    const ABOUT: &str = "Store a cluster's manifest and start on it: {manifest, removeZone?, giveUpVolumes?, digest?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Plan;

    fn audit(&self) -> Option<String> {
        let name: Option<Name> = match self.manifest.as_str() {
            Some(text) => {
                Node::parse(text).ok().and_then(|tree| tree.get("metadata")?.get("name")?.text()?.parse().ok())
            }
            None => self.manifest["metadata"]["name"].as_str().and_then(|name| name.parse().ok()),
        };
        let what = name.map_or("apply a manifest".into(), |name| format!("apply cluster {name}"));
        Some(what + &super::leaving::spell_given_up(&self.give_up_volumes))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    /// Those that Slipway built.
    pub clusters: Vec<Name>,
    pub registered: Vec<registered::Summary>,
    /// The first 1000 nodes, in a cluster or not, that hold credentials which `slipway agent upgrade` would replace.
    #[serde(default)]
    pub legacy_credentials: Vec<NodeName>,
    /// After a restore, no user but the first is admitted until most of these nodes have reported.
    #[serde(default)]
    pub awaited_nodes: Vec<NodeName>,
    /// Set while the controller's disk is full.
    #[serde(default)]
    pub disk_shortage: Option<String>,
    /// Set if the installation is copied anywhere.
    #[serde(default)]
    pub offsite: Option<super::offsite::Summary>,
}

impl Verb for List {
    const NAME: &str = "cluster-list";
    const ABOUT: &str = "Name the clusters";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Status {
    pub cluster: Option<Name>,
    pub after: Option<NodeName>,
    /// Whether to ask each node what was changed on it by hand.
    #[serde(default)]
    pub drift: bool,
    /// Whether to give every node at once, in the place of a page.
    #[serde(default)]
    pub whole: bool,
    /// Whether to leave out each node's steps.
    #[serde(default)]
    pub brief: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StatusPage {
    #[serde(flatten)]
    pub status: ClusterStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NodeName>,
}

impl Verb for Status {
    const NAME: &str = "status";
    const ABOUT: &str =
        "Show how far a cluster and each of its nodes have come: {cluster?, after?, drift?, whole?, brief?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = StatusPage;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Kubeconfig {
    pub cluster: Option<Name>,
    pub ttl: Option<Period>,
    /// The asker's own, if unset.
    pub role: Option<UserRole>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Issued {
    pub cluster: Name,
    pub kubeconfig: Secret,
}

impl Verb for Kubeconfig {
    const NAME: &str = "kubeconfig";
    const ABOUT: &str = "Issue a kubeconfig: {cluster?, role?, ttl?}";
    const ROLE: UserRole = UserRole::Operator;
    const ON_A_FULL_DISK: bool = true;
    type Reply = Issued;

    fn audit(&self) -> Option<String> {
        let (cluster, ttl) = (
            self.cluster.as_ref().map_or("the only cluster", Name::as_str),
            self.ttl.unwrap_or(DEFAULT_KUBECONFIG_TTL),
        );
        Some(format!(
            "issue a kubeconfig for {cluster}, in {} role, for {ttl}",
            self.role.map_or("their own".into(), |role| format!("the {}", role.as_str()))
        ))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    pub cluster: Name,
    /// Whether the persistent disks of its slots are deleted too.
    #[serde(default, rename = "persistentDisks")]
    pub persistent_disks: bool,
    /// Says that the nodes which are offline are gone for good, so that they are removed and never reset.
    #[serde(default)]
    pub dead: bool,
    /// The PersistentVolumes that may be deleted with the VMs that they are attached to.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
    #[serde(default, rename = "dryRun")]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Deleting {
    pub cluster: Name,
    /// Those that will be reset.
    pub nodes: Vec<NodeName>,
    /// The VMs that will be deleted.
    pub vms: Vec<String>,
    /// The retained VMs and the persistent disks that will be left.
    pub kept: Vec<String>,
    /// The PersistentVolumes that go with the VMs, if the API server answers.
    pub volumes: Vec<VolumeLoss>,
}

impl Verb for Delete {
    const NAME: &str = "delete";
    const ABOUT: &str = "Reset a cluster's nodes, delete the VMs made for it, and forget it: {cluster, persistentDisks?, dead?, giveUpVolumes?, dryRun?}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Deleting;

    fn audit(&self) -> Option<String> {
        let disks = if self.persistent_disks { " and its persistent disks" } else { "" };
        let volumes = super::leaving::spell_given_up(&self.give_up_volumes);
        (!self.dry_run).then(|| format!("delete cluster {}{disks}{volumes}", self.cluster))
    }
}
