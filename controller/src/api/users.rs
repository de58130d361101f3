//! Users, and the audit trail of what they have asked.

use jiff::Timestamp;
use slipway_installation::accounts::{MAX_USERS, Person};
use slipway_messages::{Problem, values::Name};
use slipway_model::{
    api::users::{Access, Audit, Create, DEFAULT_LIMIT, List, Listed, Renew, Revoke, Summary, Trail},
    records::{Revoked, Token, User},
    role::{FIRST_USER, UserRole},
};

use super::{Api, Failure, Handle, bad_request, not_found, not_now, runs};
use crate::fleet;

const MAX_LIMIT: usize = 1000;

impl Handle for Create {
    async fn handle(self, api: &Api, _: &Name) -> Result<Access, Failure> {
        let (Self { user, role, public_key }, store) = (self, &api.store);
        if !public_key.starts_with('U') || nkeys::KeyPair::from_public_key(&public_key).is_err() {
            return Err(bad_request("publicKey is not that of a user's nkey"));
        }
        let _alone = api.store.lock_fleet().await?;
        if user.as_str() == FIRST_USER || store.users.get(&user).is_some() {
            return Err(not_now(Problem::new(format!("there is a user {user} already")).help("revoke that one first")));
        } else if store.users.all().len() >= MAX_USERS {
            return Err(not_now(
                Problem::new(format!("the limit is {MAX_USERS} users")).help("revoke one; see `slipway user list`"),
            ));
        }
        let is_used = store.revoked.get(&public_key).is_some()
            || !store.users.matching(|_, other| other.public_key == public_key).is_empty()
            || !store.nodes.matching(|_, node| node.public_key == public_key).is_empty();
        if is_used {
            return Err(not_now("that key has been used before"));
        }
        let record = User { role, public_key, created_at: Timestamp::now(), legacy: false };
        store.users.put(&user, record.clone()).await?;
        if let Err(error) = fleet::update_broker(&api.fleet).await {
            store.users.remove(&user).await?;
            return Err(error.into());
        }
        Ok(access(api, &user, &record)?)
    }
}

fn access(api: &Api, user: &Name, record: &User) -> anyhow::Result<Access> {
    let (keys, public_key) = (&api.fleet.keys, record.public_key.clone());
    Ok(Access {
        user: user.clone(),
        jwt: keys.accounts.person_jwt(&Person { name: user.clone(), role: record.role, public_key })?,
        brokers: api.fleet.brokers(),
        ca: keys.ca().into(),
        https_port: Some(keys.site.https_port),
    })
}

/// For a user who is admitted now. The JWT is of no use without their key.
pub fn renewed(api: &Api, user: &Name) -> anyhow::Result<Option<Access>> {
    let record = if api.store.role_of(user).is_some() { api.store.user(user) } else { None };
    record.map(|record| access(api, user, &record)).transpose()
}

impl Handle for Renew {
    async fn handle(self, api: &Api, user: &Name) -> Result<Access, Failure> {
        renewed(api, user)?.ok_or_else(|| not_now(format!("{user} is renewed in the controller's directory")))
    }
}

fn summary(user: Name, record: &User) -> Summary {
    Summary { user, role: record.role, created_at: Some(record.created_at) }
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        let first = Summary { user: FIRST_USER.parse().expect("a name"), role: UserRole::Admin, created_at: None };
        let others = api.store.users.all().into_iter().map(|(user, record)| summary(user, &record));
        Ok(Listed { users: [first].into_iter().chain(others).collect() })
    }
}

impl Handle for Revoke {
    async fn handle(self, api: &Api, asker: &Name) -> Result<Summary, Failure> {
        let user = self.user;
        if user.as_str() == FIRST_USER {
            return Err(not_now(format!(
                "{user} stands for whoever has the controller's directory, and cannot be revoked"
            )));
        } else if user == *asker {
            return Err(not_now("have another administrator revoke you"));
        }
        let _alone = api.store.lock_fleet().await?;
        let record = api.store.users.get(&user).ok_or_else(|| not_found(format!("there is no user {user}")))?;
        // Any token whose maker was not recorded may be theirs.
        let may_be_theirs = |token: &Token| record.legacy && record.role > UserRole::Viewer && token.author.is_none();
        for (id, token) in api.store.tokens.matching(|_, token| may_be_theirs(token) && token.machine.is_none()) {
            fleet::tokens::revoke(&api.fleet, &id, &token).await?;
        }
        let (name, at, legacy) = (user.to_string(), Timestamp::now(), record.legacy);
        let tombstone = Revoked { name, at, generation: None, legacy, expires: None };
        api.store.revoked.put(&record.public_key, tombstone).await?;
        fleet::finish_removals(&api.fleet).await?;
        api.fleet.wakers.wake_all();
        Ok(summary(user, &record))
    }
}

impl Handle for Audit {
    async fn handle(self, api: &Api, _: &Name) -> Result<Trail, Failure> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        if limit > MAX_LIMIT {
            return Err(bad_request(format!("the limit is at most {MAX_LIMIT}")));
        }
        let mut entries =
            api.audit.last(limit, |entry| self.user.as_ref().is_none_or(|user| *user == entry.user)).await?;
        for entry in &mut entries {
            if let Some(tally) = entry.run.as_ref().and_then(|id| runs::tally(&api.fleet, id)) {
                entry.outcome = Some(format!("accepted: {tally}"));
            }
        }
        Ok(Trail { entries })
    }
}
