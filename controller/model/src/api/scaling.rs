//! Sizing a pool, for a program.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::Name;

use super::Verb;
use crate::role::UserRole;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    pub cluster: Option<Name>,
    pub pool: Name,
    pub replicas: u16,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Scaled {
    pub cluster: Name,
    pub pool: Name,
    pub from: u16,
    pub to: u16,
    /// The pool's nodes that are on their way out now.
    #[serde(default)]
    pub leaving: Vec<slipway_messages::values::NodeName>,
}

impl Verb for Scale {
    const NAME: &str = "scale";
    const ABOUT: &str = "Give a pool another size, within its autoscale: {pool, replicas, cluster?}";
    const ROLE: UserRole = UserRole::Operator;
    const FOR_SCALERS: bool = true;
    type Reply = Scaled;

    fn audit(&self) -> Option<String> {
        Some(format!("scale {} of {} to {}", self.pool, super::rollouts::spell(&self.cluster), self.replicas))
    }
}
