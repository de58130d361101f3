//! Join tokens.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::Architecture,
    values::{Name, Period, Secret},
};

use super::Verb;
use crate::{
    manifest::{self, Labels},
    records::Token,
    role::UserRole,
};

pub const DEFAULT_USES: u32 = 10;

pub const DEFAULT_TTL: Period = Period::seconds(3600);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Create {
    #[serde(default)]
    pub labels: Labels,
    pub uses: Option<u32>,
    pub ttl: Option<Period>,
    #[serde(default)]
    pub require_approval: bool,
    #[serde(default)]
    pub format: Format,
}

/// How a token is handed to a machine.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// A line for a shell
    #[default]
    Shell,
    /// User data for cloud-init, which joins at the first boot
    CloudInit,
    /// The same, for Ignition
    Ignition,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub id: Name,
    pub expires: Timestamp,
    pub labels: Labels,
    pub uses: u32,
    pub used: u32,
    pub require_approval: bool,
}

impl Summary {
    pub fn of(id: Name, token: &Token) -> Self {
        Self {
            id,
            expires: token.expires,
            labels: token.labels.clone(),
            uses: token.uses,
            used: token.used,
            require_approval: token.requires_approval,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Created {
    pub token: Secret,
    /// The shell line or the user data, with the token in it.
    pub join: Secret,
    /// The architectures that it fetches an agent for. With none, the machine must have one.
    pub agents: Vec<Architecture>,
    #[serde(flatten)]
    pub summary: Summary,
}

impl Verb for Create {
    const NAME: &str = "token-create";
    const ABOUT: &str = "Make a join token: {labels?, uses?, ttl?, requireApproval?, format?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Created;

    fn audit(&self) -> Option<String> {
        Some(format!("create a token with labels [{}]", manifest::spell(&self.labels)))
    }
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
    const NAME: &str = "token-list";
    const ABOUT: &str = "List the join tokens that can still be used: {after?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Listed;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    pub id: Name,
}

impl Verb for Revoke {
    const NAME: &str = "token-revoke";
    const ABOUT: &str = "Stop a join token from enrolling any more nodes: {id}";
    const ROLE: UserRole = UserRole::Operator;
    const ON_A_FULL_DISK: bool = true;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("revoke token {}", self.id))
    }
}
