//! Copies of the installation and its snapshots, in a bucket or a directory.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::Secret;

use super::Verb;
use crate::{records::Place, role::UserRole};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub place: String,
    pub last_copied: Option<Timestamp>,
    /// Whether the last copy has every change that matters.
    pub up_to_date: bool,
    /// False for a directory on the installation's own filesystem.
    pub leaves_machine: bool,
    /// Why the last try failed.
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Set {
    pub place: Place,
    /// As `slipway offsite set` makes it of the installation's keys and the passphrase.
    pub wrapped_key: Secret,
}

impl Verb for Set {
    const NAME: &str = "offsite-set";
    const ABOUT: &str = "Copy the installation to a bucket or a directory from now on: {place, wrappedKey}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        // One that is malformed may have a key pasted into it.
        Some(self.place.check().map_or("copy off the site".into(), |()| format!("copy to {}", self.place)))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Unset {}

impl Verb for Unset {
    const NAME: &str = "offsite-unset";
    const ABOUT: &str = "Make no more copies, and leave those that there are";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some("make no more copies".into())
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyNow {}

impl Verb for CopyNow {
    const NAME: &str = "offsite-copy";
    const ABOUT: &str = "Make a copy now, and answer when it is stored";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some("make a copy".into())
    }
}
