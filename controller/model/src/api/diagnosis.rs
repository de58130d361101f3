//! Finding out what is wrong with a cluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, NodeName};

use super::{Verb, rollouts::spell};
use crate::{manifest::ImageName, role::UserRole};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verify {
    pub cluster: Option<Name>,
    pub image: Option<ImageName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    pub cluster: Name,
    pub passed: bool,
    pub trials: Vec<Trial>,
}

impl Verb for Verify {
    const NAME: &str = "verify";
    const ABOUT: &str = "Try pod traffic across nodes, a Service, DNS and the endpoint: {cluster?, image?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Verified;

    fn audit(&self) -> Option<String> {
        Some(format!("verify {}", spell(&self.cluster)))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Support {
    pub node: Option<NodeName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Gathered {
    /// The text of each, by its name.
    pub files: BTreeMap<String, String>,
}

impl Verb for Support {
    const NAME: &str = "support";
    const ABOUT: &str = "Gather a node's facts, journal and logs, or the controller's state, with no secrets: {node?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Gathered;
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    /// `pod`, `service`, `dns` or `endpoint`; or `start`, for a pod that did not.
    pub check: String,
    pub from: NodeName,
    pub to: String,
    /// Of a `pod` check: the node that the other pod is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<NodeName>,
    /// Unset if it passed.
    pub error: Option<String>,
}

/// The busybox of Kubernetes's own tests.
pub const DEFAULT_IMAGE: &str = "registry.k8s.io/e2e-test-images/busybox:1.37.0-1";
