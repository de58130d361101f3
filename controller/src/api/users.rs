//! Users, and the audit trail of what they have asked.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::Name;

use super::{Failure, Verb, bad_request, not_found, not_now, runs};
use crate::{
    audit::Entry,
    broker::{MAX_USERS, Person, UserRole},
    controller::Controller,
    fleet,
    installation::{Access, FIRST_USER},
    store::records::{Revoked, Token, User},
};

pub const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;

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
    type Reply = Access;

    fn audit(&self) -> Option<String> {
        Some(format!("create the {} {}", self.role.as_str(), self.user))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Access, Failure> {
        let (Self { user, role, public_key }, store) = (self, &controller.store);
        if !public_key.starts_with('U') || nkeys::KeyPair::from_public_key(&public_key).is_err() {
            return Err(bad_request("publicKey is not that of a user's nkey"));
        }
        let _alone = controller.decide().await?;
        if user.as_str() == FIRST_USER || store.users.get(&user).is_some() {
            return Err(not_now(format!("there is a user {user} already\nhelp: revoke that one first")));
        } else if store.users.all().len() >= MAX_USERS {
            return Err(not_now(format!("the limit is {MAX_USERS} users\nhelp: revoke one; see `slipway user list`")));
        }
        let is_used = store.revoked.get(&public_key).is_some()
            || !store.users.matching(|_, other| other.public_key == public_key).is_empty()
            || !store.nodes.matching(|_, node| node.public_key == public_key).is_empty();
        if is_used {
            return Err(not_now("that key has been used before"));
        }
        let record = User { role, public_key, created_at: Timestamp::now(), legacy: false };
        store.users.put(&user, record.clone()).await?;
        if let Err(error) = fleet::update_broker(controller).await {
            store.users.remove(&user).await?;
            return Err(error.into());
        }
        Ok(access(controller, &user, &record)?)
    }
}

fn access(controller: &Controller, user: &Name, record: &User) -> anyhow::Result<Access> {
    let (keys, public_key) = (&controller.keys, record.public_key.clone());
    Ok(Access {
        user: user.clone(),
        jwt: keys.accounts.person_jwt(&Person { name: user.clone(), role: record.role, public_key })?,
        brokers: controller.brokers(),
        ca: keys.ca().into(),
        https_port: Some(keys.site.https_port),
    })
}

/// For a user who is admitted now. The JWT is of no use without their key.
pub fn renewed(controller: &Controller, user: &Name) -> anyhow::Result<Option<Access>> {
    let record = controller.user(user).filter(|_| controller.role_of(user).is_some());
    record.map(|record| access(controller, user, &record)).transpose()
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Renew {}

impl Verb for Renew {
    const NAME: &str = "user-renew";
    const ABOUT: &str = "Give a new JWT for your own key";
    const OVER_HTTP: bool = false;
    type Reply = Access;

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Access, Failure> {
        renewed(controller, user)?.ok_or_else(|| not_now(format!("{user} is renewed in the controller's directory")))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub user: Name,
    pub role: UserRole,
    /// Unset for the first user.
    pub created_at: Option<Timestamp>,
}

fn summary(user: Name, record: &User) -> Summary {
    Summary { user, role: record.role, created_at: Some(record.created_at) }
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
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        let first = Summary { user: FIRST_USER.parse().expect("a name"), role: UserRole::Admin, created_at: None };
        let others = controller.store.users.all().into_iter().map(|(user, record)| summary(user, &record));
        Ok(Listed { users: [first].into_iter().chain(others).collect() })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    pub user: Name,
}

impl Verb for Revoke {
    const NAME: &str = "user-revoke";
    const ABOUT: &str = "Shut a user out, at once and for good: {user}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("revoke the user {}", self.user))
    }

    async fn handle(self, controller: &Controller, asker: &Name) -> Result<Summary, Failure> {
        let user = self.user;
        if user.as_str() == FIRST_USER {
            return Err(not_now(format!(
                "{user} stands for whoever has the controller's directory, and cannot be revoked"
            )));
        } else if user == *asker {
            return Err(not_now("have another administrator revoke you"));
        }
        let _alone = controller.decide().await?;
        let record = controller.store.users.get(&user).ok_or_else(|| not_found(format!("there is no user {user}")))?;
        // Any token whose maker was not recorded may be theirs.
        let may_be_theirs = |token: &Token| record.legacy && record.role > UserRole::Viewer && token.author.is_none();
        for (id, token) in controller.store.tokens.matching(|_, token| may_be_theirs(token) && token.machine.is_none())
        {
            fleet::tokens::revoke(controller, &id, &token).await?;
        }
        let (name, at, legacy) = (user.to_string(), Timestamp::now(), record.legacy);
        let tombstone = Revoked { name, at, generation: None, legacy, expires: None };
        controller.store.revoked.put(&record.public_key, tombstone).await?;
        fleet::finish_removals(controller).await?;
        Ok(summary(user, &record))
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
    type Reply = Trail;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Trail, Failure> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        if limit > MAX_LIMIT {
            return Err(bad_request(format!("the limit is at most {MAX_LIMIT}")));
        }
        let mut entries =
            controller.audit.last(limit, |entry| self.user.as_ref().is_none_or(|user| *user == entry.user)).await?;
        for entry in &mut entries {
            if let Some(tally) = entry.run.as_ref().and_then(|id| runs::tally(controller, id)) {
                entry.outcome = Some(format!("accepted: {tally}"));
            }
        }
        Ok(Trail { entries })
    }
}
