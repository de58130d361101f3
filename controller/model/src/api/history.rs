//! The manifests that a cluster has had.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::Name;

use super::{Verb, rollouts::spell};
use crate::{manifest::FieldChange, role::UserRole};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Get {
    pub cluster: Option<Name>,
    /// Whether to give it as the text of a file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub yaml: bool,
    /// The newest, if unset.
    pub revision: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    pub cluster: Name,
    pub revision: u64,
    pub manifest: serde_json::Value,
}

impl Verb for Get {
    const NAME: &str = "manifest";
    const ABOUT: &str = "Give the applied manifest, with references for its secrets: {cluster?, revision?, yaml?}";
    const ROLE: UserRole = UserRole::Viewer;
    const QUOTES_PROGRAMS: bool = false;
    type Reply = Applied;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reveal {
    pub cluster: Option<Name>,
    /// The newest, if unset.
    pub revision: Option<u64>,
}

impl Verb for Reveal {
    const NAME: &str = "manifest-reveal";
    const ABOUT: &str = "Give the applied manifest with its secrets: {cluster?, revision?}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Applied;

    fn audit(&self) -> Option<String> {
        Some(format!("read the manifest of {} with its secrets", spell(&self.cluster)))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub cluster: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct History {
    pub cluster: Name,
    /// Oldest first.
    pub revisions: Vec<Summary>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub revision: u64,
    /// This and the time are unset if no `apply` is known for it.
    pub author: Option<Name>,
    pub at: Option<Timestamp>,
    /// From the revision before: the first 200. The oldest that is kept has none.
    pub changes: Vec<FieldChange>,
    pub more_changes: usize,
}

impl Verb for List {
    const NAME: &str = "history";
    const ABOUT: &str = "List the revisions of a cluster's manifest: {cluster?}";
    const ROLE: UserRole = UserRole::Viewer;
    const QUOTES_PROGRAMS: bool = false;
    type Reply = History;
}
