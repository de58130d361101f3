//! Erasing etcd's data from a node that once was a control plane.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{CommandId, NodeName};

use super::{Verb, runs::Results};
use crate::role::UserRole;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Erase {
    pub node: NodeName,
    /// Of each entry of the node's fact `keptEtcd` that is to go.
    pub before: Vec<CommandId>,
}

impl Verb for Erase {
    const NAME: &str = "node-erase";
    const ABOUT: &str = "Delete etcd's data that a reset or a restore has moved aside: {node, before}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Results;

    fn run_of(reply: &Results) -> Option<CommandId> {
        Some(reply.id.clone())
    }

    fn audit(&self) -> Option<String> {
        Some(format!("erase etcd's kept data from {}", self.node))
    }
}
