//! A plan as operators and programs see it.

mod machines;
mod review;
mod text;
mod volumes;
mod workloads;
mod zones;

use std::net::IpAddr;

use jiff::Timestamp;
pub use machines::{DiskChange, MachineAction, MachineDisk, PlannedMachine};
pub use review::Review;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::Format,
    values::{MountPath, Name, NodeName, Version},
};
pub use text::window_note;
pub use volumes::{MAX_VOLUMES, VolumeLoss, volume_refusal};
pub use workloads::{Forecast, ForecastKind};
pub use zones::{PlannedZone, ZoneAction, spell_stock};

use crate::{
    manifest::{Cidrs, FieldChange},
    status::Condition,
};

/// How many changed fields a plan or a revision lists.
pub const MAX_CHANGES: usize = 200;

/// Those that are listed, and how many more there are.
pub fn first_changes(mut changes: Vec<FieldChange>) -> (Vec<FieldChange>, usize) {
    let more = changes.len().saturating_sub(MAX_CHANGES);
    changes.truncate(MAX_CHANGES);
    (changes, more)
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub cluster: Name,
    pub creates: bool,
    /// Whether the cluster runs already, and Slipway begins to manage it. `creates` is then set too.
    #[serde(default)]
    pub takes_over: bool,
    /// What a takeover, a conversion or its undoing means.
    #[serde(default)]
    pub takeover: Vec<String>,
    /// What an imported cluster has and the manifest does not say, so that a conversion changes it.
    #[serde(default)]
    pub losses: Vec<String>,
    /// Whether applying would change nothing.
    pub empty: bool,
    pub changed_fields: Vec<String>,
    /// The first 200, with their values.
    #[serde(default)]
    pub changes: Vec<FieldChange>,
    #[serde(default)]
    pub more_changes: usize,
    /// The revisions of other users that it takes back, whole or in part. `apply` then needs the digest.
    #[serde(default)]
    pub undoes: Vec<Undone>,
    /// Set for a new cluster.
    #[serde(default)]
    pub outline: Option<Outline>,
    /// What its drains would do to the pods that run now. It is no part of the digest, and only `plan` gives it.
    #[serde(default)]
    pub workloads: Vec<Forecast>,
    /// Set if some of it waits for the maintenance window.
    #[serde(default)]
    pub window_opens: Option<Timestamp>,
    /// The version that the cluster has, if the manifest's is another.
    pub upgrades_from: Option<Version>,
    /// Whether the cluster's own copy of the settings is brought up to date.
    pub uploads: bool,
    /// What is done to CoreDNS and kube-proxy, and which changes by hand there are not kept.
    #[serde(default)]
    pub builtin_addons: Vec<String>,
    /// Which nodes do not get a new version of containerd, runc or the CNI plugins, and why.
    #[serde(default)]
    pub kept_programs: Vec<String>,
    /// The addresses that change: the endpoint's, and those of nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<String>,
    /// Whether it lets a rollout that had stopped go on.
    pub resumes: bool,
    /// Whether what restarts anything waits for `rollout resume`.
    pub paused: bool,
    /// Only those with something to do.
    pub nodes: Vec<NodePlan>,
    /// The VMs that are made, replaced or deleted.
    pub machines: Vec<PlannedMachine>,
    pub zones: Vec<PlannedZone>,
    /// Nodes that matched a selector and were not fit.
    pub passed_over: Vec<PassedOver>,
    /// The add-ons that are installed or updated, once the control plane is up.
    pub addons: Vec<Name>,
    /// The PersistentVolumes that are lost or stranded. `apply` is refused until each is given up.
    pub volumes: Vec<VolumeLoss>,
    /// Whether scheduled snapshots are erased sooner than before, which only an administrator may order.
    pub shortens_retention: bool,
    /// How many of them are erased at once.
    pub erases_snapshots: usize,
    /// The nodes whose maintenance had stopped, and goes on.
    pub maintains: Vec<NodeName>,
    /// Set if pods' traffic takes another way from now on, or in a new cluster a tunnel: which, and why.
    #[serde(default)]
    pub routing: Option<String>,
    /// Set if NetworkPolicy begins or ends to be enforced in a running cluster.
    #[serde(default)]
    pub policy: Option<PolicyChange>,
    /// Whether Slipway's pod network is taken away, and every pod on it started anew.
    #[serde(default)]
    pub ends_pod_network: bool,
    /// The first 20 conditions that the cluster has now. They are no part of the digest.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// Why the names of images, networks and storage were not checked, if the platform did not answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<String>,
    /// The nodes that were asked what was changed on them by hand, and did not say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncompared: Vec<NodeName>,
    /// Whether it resets a node, deletes a VM or erases anything. `apply` then needs the digest.
    pub destroys: bool,
    /// Given back with `apply`, it makes sure that this very plan is carried out.
    pub digest: String,
    /// Set if the manifest came as text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Undone {
    pub revision: u64,
    pub author: Name,
    pub at: Option<Timestamp>,
    /// The first 200.
    pub fields: Vec<String>,
}

/// What cannot be changed later, or only with care.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outline {
    pub kubernetes_version: Version,
    /// Unset if it is the address of a machine that is yet to be made.
    pub endpoint: Option<String>,
    #[serde(rename = "podCIDR")]
    pub pod_cidr: Cidrs,
    #[serde(rename = "serviceCIDR")]
    pub service_cidr: Cidrs,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyChange {
    pub enforces: bool,
    /// The cluster's NetworkPolicies, as NAMESPACE/NAME. Unset if its API server did not say.
    pub policies: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePlan {
    pub name: NodeName,
    pub pool: String,
    pub address: IpAddr,
    pub new: bool,
    /// Whether it is drained, taken out of the cluster and reset.
    pub leaves: bool,
    /// Whether it was to leave, and that is cancelled.
    #[serde(default)]
    pub stays: bool,
    pub offline: bool,
    pub disks: Vec<PlannedDisk>,
    /// The software that it lacks, or that is upgraded.
    pub installs: Vec<String>,
    /// Volumes that were edited, and stay on the disks that they have.
    pub kept: Vec<MountPath>,
    /// Whether its Node's labels, annotations or taints change.
    pub marks: bool,
    /// Commands that are new or changed.
    pub steps: Vec<String>,
    /// Of each of `steps`.
    #[serde(default)]
    pub step_kinds: Vec<StepKind>,
    /// Units and parts of Kubernetes that restart, if they are running.
    pub restarts: Vec<String>,
    /// Whether it waits for its turn in a rollout, and is rolled back if it turns unhealthy.
    pub takes_turn: bool,
    /// Whether its pods are evicted first.
    pub drains: bool,
    pub renews_certificates: bool,
    /// The step that halted, and is tried again.
    pub retries: Option<String>,
    /// What was changed on the node by hand, and is fixed.
    pub drift: Vec<String>,
    /// What is no longer managed. It is left as it is.
    pub released: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StepKind {
    /// It partitions or formats a disk of the user data, if that is blank.
    Formats,
    /// It gives the node one of the cluster's CA keys, or a file that goes with them.
    GivesKeys,
    /// Other fields of the plan say what it does.
    Implied,
    /// It writes a file, or makes a directory or a link.
    File,
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedDisk {
    pub mount_path: MountPath,
    pub format: Format,
    pub device: String,
    pub serial: Option<String>,
    pub size_bytes: u64,
    pub encrypted: bool,
    pub will_format: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PassedOver {
    pub node: NodeName,
    pub pool: String,
    pub reasons: Vec<String>,
}

impl Plan {
    pub fn needs_consent(&self) -> bool {
        self.destroys || !self.undoes.is_empty()
    }

    /// For a viewer. Which of its steps change would confirm a guess at one file of the user data.
    pub fn hide_parts_of_user_data(&mut self) {
        let is_user_data = |field: &String| [".ignition", ".cloudConfig"].iter().any(|part| field.contains(part));
        if self.changed_fields.iter().any(is_user_data) {
            for node in self.nodes.iter_mut().filter(|node| !node.new && !node.leaves) {
                (node.steps, node.step_kinds) = (vec!["what the user data asks for".into()], vec![StepKind::Other]);
                (node.restarts, node.released) = Default::default();
            }
        }
    }

    pub fn nothing(cluster: &Name) -> Self {
        let (changed_fields, nodes, machines, zones, passed_over, addons, digest) = Default::default();
        Self {
            cluster: cluster.clone(),
            creates: false,
            takes_over: false,
            takeover: Vec::new(),
            losses: Vec::new(),
            empty: true,
            changed_fields,
            changes: Vec::new(),
            more_changes: 0,
            undoes: Vec::new(),
            outline: None,
            workloads: Vec::new(),
            window_opens: None,
            upgrades_from: None,
            uploads: false,
            builtin_addons: Vec::new(),
            kept_programs: Vec::new(),
            moves: Vec::new(),
            resumes: false,
            paused: false,
            nodes,
            machines,
            zones,
            passed_over,
            addons,
            volumes: Vec::new(),
            shortens_retention: false,
            erases_snapshots: 0,
            maintains: Vec::new(),
            routing: None,
            policy: None,
            ends_pod_network: false,
            conditions: Vec::new(),
            destroys: false,
            digest,
            unchecked: None,
            uncompared: Vec::new(),
            review: None,
        }
    }
}
