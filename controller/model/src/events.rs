//! Events. They hold names and states, never contents.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    subject,
    values::{Name, NodeName},
};

use crate::api::abridge;

const FORMAT: u32 = 1;

/// How many `slipway events` can show.
pub const RECENT: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub format: u32,
    pub time: Timestamp,
    /// The last token of the subject.
    pub kind: String,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    /// Set on what an operator asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
}

impl Event {
    pub fn new(kind: &str, message: impl Into<String>) -> Self {
        Self {
            format: FORMAT,
            time: Timestamp::now(),
            kind: kind.into(),
            message: abridge(message.into()),
            cluster: None,
            node: None,
            user: None,
        }
    }

    pub fn cluster<'a>(self, cluster: impl Into<Option<&'a Name>>) -> Self {
        Self { cluster: cluster.into().cloned(), ..self }
    }

    pub fn node(self, node: &NodeName) -> Self {
        Self { node: Some(node.clone()), ..self }
    }

    pub fn by(self, user: &Name) -> Self {
        Self { user: Some(user.clone()), ..self }
    }

    /// `user`, `node` or `cluster`, and its name.
    pub fn source(&self) -> (&'static str, String) {
        match (&self.user, &self.node, &self.cluster) {
            (Some(user), ..) => ("user", user.to_string()),
            (_, Some(node), _) => ("node", subject::spell(node)),
            (.., cluster) => ("cluster", cluster.as_ref().map_or("-".into(), Name::to_string)),
        }
    }

    pub fn subject(&self) -> String {
        let (sort, name) = self.source();
        format!("slipway.event.{sort}.{name}.{}", self.kind)
    }
}
