//! What has been ordered, by whom, and how it ended.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{CommandId, Name, NodeName, Period};
use uuid::Uuid;

use super::Author;
use crate::api::agents::Programs;

/// One that is done to a cluster. How far it has come is in the rest of the cluster's record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub id: Name,
    pub work: Work,
    /// What it is about, in words.
    pub subject: String,
    /// Unset if Slipway began it by itself, or that was not recorded.
    pub author: Option<Name>,
    pub began: Timestamp,
    pub end: Option<End>,
}

/// What an operation does, and what tells it from another of its kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Work {
    Restore {
        token: Uuid,
    },
    Rotation,
    CaRotation,
    Maintenance {
        id: Uuid,
    },
    Removal {
        /// Those that have yet to leave.
        nodes: BTreeSet<NodeName>,
        /// Whether a lower `replicas` ordered it, so that the earlier one cancels it.
        scales_down: bool,
    },
    Deletion,
    Defragmentation,
    Move,
    Takeover,
    Conversion,
    Release,
    Repair {
        node: NodeName,
        evidence: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: Timestamp,
    pub outcome: OperationOutcome,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OperationOutcome {
    Done,
    Cancelled,
    /// It does not go on by itself.
    Failed,
}

/// An operation of a cluster that has been deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastOperation {
    pub cluster: Name,
    pub operation: Operation,
}

/// The operation that gives nodes a new agent: one node first, and then a batch at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentRollout {
    pub author: Author,
    pub programs: Programs,
    pub wait: Period,
    pub reconnect_timeout: Period,
    pub batch_size: usize,
    /// Those that are in no batch yet.
    pub waiting: Vec<NodeName>,
    /// The nodes of the last of `runs`, until that is seen to have succeeded.
    pub batch: BTreeSet<NodeName>,
    pub upgraded: usize,
    /// One for each batch that has begun.
    pub runs: Vec<CommandId>,
    /// When the last of them was decided on.
    pub batch_began: Timestamp,
    /// Why it is to end when its batch has.
    pub cancelled: Option<String>,
    pub end: Option<End>,
}
