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

/// It reads the stored events, which go back much further than the recent ones.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Since {
    pub cluster: Option<Name>,
    pub time: jiff::Timestamp,
    /// From an earlier reply, to go on where that ended.
    pub after: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Stored {
    /// Oldest first.
    pub events: Vec<Event>,
    /// For the next request, now or when there may be new ones.
    pub after: u64,
    /// Whether there are later ones to look at already.
    pub more: bool,
}

impl Verb for Since {
    const NAME: &str = "events-since";
    const ABOUT: &str = "List the stored events from a time on, a part at a time: {time, cluster?, after?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Stored;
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
