//! Who may come in: join tokens, users, bearer tokens, and tombstones.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slipway_messages::values::Name;
use uuid::Uuid;

use crate::{
    manifest::Labels,
    role::{FIRST_USER, UserRole},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub expires: Timestamp,
    pub labels: Labels,
    pub uses: u32,
    pub used: u32,
    /// Whether its nodes wait for `slipway node approve`.
    pub requires_approval: bool,
    /// The key that used it last. If a crash came before that node was stored, it may go again for free.
    pub last_user: Option<String>,
    /// The one machine that it was made for.
    pub machine: Option<Uuid>,
    /// It ends with this user. Unset for a machine's, and where that was not recorded.
    pub author: Option<Author>,
    /// Of its JWT, so that the broker can be told to refuse it.
    pub public_key: Option<String>,
}

/// Who gave an order that is carried out later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub user: Name,
    /// Tells this user from a later one of the same name.
    pub at: Timestamp,
}

impl Author {
    pub fn now(user: &Name) -> Self {
        Self { user: user.clone(), at: Timestamp::now() }
    }

    /// `created_at` is that of the user who has this name now, if one does.
    pub fn is_revoked(&self, created_at: Option<Timestamp>) -> bool {
        self.user.as_str() != FIRST_USER && created_at.is_none_or(|created_at| created_at > self.at)
    }
}

/// A record that does not say is from when every JWT was a legacy one.
fn unless_stated() -> bool {
    true
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub public_key: String,
    pub curve_key: String,
    /// From tokens and operators, never from the node: they decide who receives CA keys.
    pub labels: Labels,
    pub enrolled_at: Timestamp,
    /// Until it is, the node is given nothing to do.
    pub approved: bool,
    /// Set if a driver made it.
    pub machine: Option<Uuid>,
    /// Of the newest JWT that it is known to hold.
    #[serde(default)]
    pub generation: u64,
    /// Whether it was ever given a legacy JWT.
    #[serde(default = "unless_stated")]
    pub legacy: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct User {
    pub role: UserRole,
    pub public_key: String,
    pub created_at: Timestamp,
    /// Whether they were ever given a legacy JWT.
    #[serde(default = "unless_stated")]
    pub legacy: bool,
}

/// A token of the HTTP API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bearer {
    pub user: Name,
    /// Unset for the first user.
    pub user_key: Option<String>,
    pub digest: String,
    pub purpose: BearerUse,
    pub expires: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum BearerUse {
    Api,
    /// It is good only for being exchanged, once, for a session.
    Link,
    Session,
}

/// The tombstone of a node, a user or a join token, under its public key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revoked {
    pub name: String,
    pub at: Timestamp,
    /// For a node, the newest generation that may have signed for it.
    pub generation: Option<u64>,
    /// Whether it was ever given a legacy JWT.
    #[serde(default = "unless_stated")]
    pub legacy: bool,
    /// For a join token, when its JWT ends by itself.
    pub expires: Option<Timestamp>,
}
