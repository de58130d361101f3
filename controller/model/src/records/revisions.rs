//! The manifests that a cluster has had.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slipway_messages::values::Name;
use uuid::Uuid;

use crate::manifest::Spec;

/// How many of them a cluster keeps.
pub const MAX_REVISIONS: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub cluster_uid: Uuid,
    pub number: u64,
    /// This and the time are unset for what the cluster's record was found to hold, and no `apply` is known for.
    pub author: Option<Name>,
    pub at: Option<Timestamp>,
    /// As in the cluster's record, and with the add-ons that manifests have listed.
    pub spec: Spec,
}

impl Revision {
    pub fn key(&self) -> String {
        format!("{}.{}", self.cluster_uid, self.number)
    }
}
