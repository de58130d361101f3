//! Reading a cluster that Slipway did not build, and letting go of one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, NodeName};

use super::Verb;
use crate::{manifest::Cidrs, role::UserRole};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    pub cluster: Name,
    /// One of its control planes.
    pub node: NodeName,
    /// For a cluster whose pod network has its ranges from elsewhere than kubeadm.
    #[serde(rename = "podCIDR")]
    pub pod_cidr: Option<Cidrs>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Imported {
    /// With references in the place of what may be secret. Unset if the obstacles leave too little to describe.
    pub manifest: Option<serde_json::Value>,
    /// What keeps the cluster from being taken over.
    pub obstacles: Vec<String>,
    /// What the manifest cannot say, and a conversion would therefore change.
    pub losses: Vec<String>,
    pub notes: Vec<String>,
}

impl Verb for Import {
    const NAME: &str = "import";
    const ABOUT: &str =
        "Describe a running kubeadm cluster in a manifest, and change nothing: {cluster, node, podCIDR?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Imported;

    fn audit(&self) -> Option<String> {
        Some(format!("read the cluster of {}, as {}", self.node, self.cluster))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Release {
    pub cluster: Name,
    /// Lets go at once, whatever is under way, and leaves Slipway's settings on the control planes.
    #[serde(default)]
    pub as_is: bool,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Releasing {
    pub cluster: Name,
    /// The control planes whose API server restarts first.
    pub restarts: Vec<NodeName>,
    /// What its owner must do from then on.
    pub duties: Vec<String>,
}

impl Verb for Release {
    const NAME: &str = "release";
    const ABOUT: &str = "Stop managing a cluster, and reset nothing: {cluster, asIs?, dryRun?}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Releasing;

    fn audit(&self) -> Option<String> {
        (!self.dry_run)
            .then(|| format!("release cluster {}{}", self.cluster, if self.as_is { " as it is" } else { "" }))
    }
}
