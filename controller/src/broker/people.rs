//! What each role of a user allows. A verb that is not listed here is for administrators.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum UserRole {
    /// Sees states and facts; no logs, output, secrets or kubeconfig
    Viewer,
    /// Runs clusters and commands, and so is root on every node
    Operator,
    /// Also manages users and the installation, and may erase data
    Admin,
}

const VIEWERS: &[&str] = &[
    "node-list",
    "node-names",
    "node-show",
    "disk-list",
    "bundle-list",
    "cluster-list",
    "status",
    "etcd-list",
    "events",
    "broker-list",
    "agent-list",
    "addon-list",
    "zone-list",
    "api-token-create",
    "api-token-list",
    "api-token-revoke",
    "dashboard",
    "user-renew",
];
const OPERATORS: &[&str] = &[
    "token-create",
    "token-list",
    "token-revoke",
    "node-label",
    "node-approve",
    "node-remove",
    "node-retain",
    "machine-delete",
    "plan",
    "apply",
    "kubeconfig",
    "rollout-pause",
    "rollout-resume",
    "rollout-retry",
    "node-maintain",
    "node-maintain-cancel",
    "rotate-encryption-key",
    "etcd-snapshot",
    "verify",
    "support",
    "run",
    "run-show",
    "run-list",
    "addon-check",
    "addon-install",
    "addon-remove",
];

impl UserRole {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }

    /// The least that may use this verb of the controller.
    pub fn needed_for(verb: &str) -> Self {
        match verb {
            _ if VIEWERS.contains(&verb) => Self::Viewer,
            _ if OPERATORS.contains(&verb) => Self::Operator,
            _ => Self::Admin,
        }
    }

    /// As the last token of a subject.
    pub(super) fn verbs(self) -> Vec<&'static str> {
        match self {
            Self::Viewer => VIEWERS.to_vec(),
            Self::Operator => [VIEWERS, OPERATORS].concat(),
            Self::Admin => vec!["*"],
        }
    }
}
