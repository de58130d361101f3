//! Users, and the audit trail of what they have asked.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::Name;

use super::Verb;
use crate::{audit::Entry, role::UserRole};

pub const DEFAULT_LIMIT: usize = 50;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Create {
    pub user: Name,
    pub role: UserRole,
    /// Of an nkey that the asker has made, so that the seed never travels.
    pub public_key: String,
}

impl Verb for Create {
    const NAME: &str = "user-create";
    const ABOUT: &str = "Make a user: {user, role, publicKey}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Access;

    fn audit(&self) -> Option<String> {
        Some(format!("create the {} {}", self.role.as_str(), self.user))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Renew {}

impl Verb for Renew {
    const NAME: &str = "user-renew";
    const ABOUT: &str = "Give a new JWT for your own key";
    const OVER_HTTP: bool = false;
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Access;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub user: Name,
    pub role: UserRole,
    /// Unset for the first user.
    pub created_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub users: Vec<Summary>,
}

impl Verb for List {
    const NAME: &str = "user-list";
    const ABOUT: &str = "List the users";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Listed;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    pub user: Name,
}

impl Verb for Revoke {
    const NAME: &str = "user-revoke";
    const ABOUT: &str = "Shut a user out, at once and for good: {user}";
    const ROLE: UserRole = UserRole::Admin;
    const ON_A_FULL_DISK: bool = true;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("revoke the user {}", self.user))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Audit {
    pub user: Option<Name>,
    pub limit: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Trail {
    pub entries: Vec<Entry>,
}

impl Verb for Audit {
    const NAME: &str = "audit";
    const ABOUT: &str = "List who asked for what, and how it ended: {user?, limit?}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Trail;
}

/// All that a user needs but their own key.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    pub user: Name,
    pub jwt: String,
    pub brokers: Vec<String>,
    /// In PEM.
    pub ca: String,
    pub https_port: Option<u16>,
}
