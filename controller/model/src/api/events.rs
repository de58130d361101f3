//! Recent events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, NodeName};

use super::Verb;
use crate::{events::Event, role::UserRole};

pub const DEFAULT_LIMIT: usize = 50;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub cluster: Option<Name>,
    pub node: Option<NodeName>,
    pub limit: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub events: Vec<Event>,
}

impl List {
    pub fn wants(&self, event: &Event) -> bool {
        (self.cluster.is_none() || self.cluster == event.cluster) && (self.node.is_none() || self.node == event.node)
    }
}

impl Verb for List {
    const NAME: &str = "events";
    const ABOUT: &str = "List recent events, oldest first: {cluster?, node?, limit?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
}
