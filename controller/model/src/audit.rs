//! An entry of the audit trail.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{CommandId, Name};
use uuid::Uuid;

use crate::api::abridge;

const FORMAT: u32 = 1;

/// Stored before the request is acted on, and again with its outcome.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    pub format: u32,
    pub id: Uuid,
    pub time: Timestamp,
    pub user: Name,
    pub verb: String,
    pub request: String,
    /// Unset while it is under way, and for good if the controller stopped meanwhile.
    pub outcome: Option<String>,
    /// The run that it started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<CommandId>,
}

impl Entry {
    pub fn new(user: &Name, verb: &str, request: String) -> Self {
        let (id, time, user) = (Uuid::new_v4(), Timestamp::now(), user.clone());
        Self { format: FORMAT, id, time, user, verb: verb.into(), request: abridge(request), outcome: None, run: None }
    }
}
