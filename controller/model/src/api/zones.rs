//! Zones. They are changed by `plan` and `apply`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{Problem, values::Name};

use super::Verb;
use crate::{role::UserRole, status::ZoneStatus};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub cluster: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub cluster: Name,
    pub zones: Vec<ZoneStatus>,
    /// Why the zones of an ACK cluster do not get on. For any other cluster, `status` says that.
    pub problem: Option<Problem>,
}

impl Verb for List {
    const NAME: &str = "zone-list";
    const ABOUT: &str = "Show a cluster's zones: {cluster?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
}
