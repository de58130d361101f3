//! The roles of users. Each verb of the API says which it needs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum UserRole {
    /// For a program: may `slipway scale`, and nothing else
    Scaler,
    /// Sees states and facts; no logs, output, secrets or kubeconfig
    Viewer,
    /// Runs clusters and commands, and so is root on every node
    Operator,
    /// Also manages users and the installation, and may erase data
    Admin,
}

impl UserRole {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Scaler => "scaler",
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }
}

/// The user that every installation has.
pub const FIRST_USER: &str = "admin";
