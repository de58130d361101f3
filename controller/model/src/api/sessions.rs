//! Bearer tokens for the HTTP API, and links that sign a browser in. The store holds only their digests.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, Period, Secret};

use super::Verb;
use crate::{records::BearerUse, role::UserRole};

pub const DEFAULT_TTL: Period = Period::seconds(30 * 24 * 3600);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Issued {
    pub id: Name,
    pub token: Secret,
    pub expires: Timestamp,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Create {
    pub ttl: Option<Period>,
}

impl Verb for Create {
    const NAME: &str = "api-token-create";
    const ABOUT: &str = "Make a bearer token with your own name and role: {ttl?}";
    const OVER_HTTP: bool = false;
    const FOR_SCALERS: bool = true;
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Issued;

    fn audit(&self) -> Option<String> {
        Some(format!("make an API token for {}", self.ttl.unwrap_or(DEFAULT_TTL)))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Link {
    pub url: Secret,
    pub expires: Timestamp,
}

impl Verb for SignIn {
    const NAME: &str = "dashboard";
    const ABOUT: &str = "Make a link that signs one browser in";
    const OVER_HTTP: bool = false;
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Link;

    fn audit(&self) -> Option<String> {
        Some("sign in to the dashboard".into())
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub id: Name,
    pub user: Name,
    pub purpose: BearerUse,
    pub expires: Timestamp,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub tokens: Vec<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<Name>,
}

impl Verb for List {
    const NAME: &str = "api-token-list";
    const ABOUT: &str = "List your bearer tokens and sessions; an administrator sees everybody's: {after?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    pub id: Name,
}

impl Verb for Revoke {
    const NAME: &str = "api-token-revoke";
    const ABOUT: &str = "End a bearer token or a session: {id}";
    const ROLE: UserRole = UserRole::Viewer;
    const ON_A_FULL_DISK: bool = true;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("revoke the API token {}", self.id))
    }
}
