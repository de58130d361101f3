//! Recent events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, NodeName};

use super::{Failure, Verb, bad_request};
use crate::{
    controller::Controller,
    events::{Event, RECENT},
};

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
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit if limit > RECENT => Err(bad_request(format!("the limit is at most {RECENT}"))),
            limit => Ok(Listed { events: controller.events.last(limit, |event| self.wants(event)) }),
        }
    }
}
