//! Bearer tokens for the HTTP API, and links that sign a browser in. The store holds only their digests.

use anyhow::Result;
use jiff::Timestamp;
use slipway_messages::{
    Problem,
    values::{Name, Period, digest},
};
use slipway_model::{
    api::sessions::{Create, DEFAULT_TTL, Issued, Link, List, Listed, Revoke, SignIn, Summary},
    records::{Bearer, BearerUse},
    role::UserRole,
};

use super::{Api, Failure, Handle, not_found, not_now};
use crate::paging::page;

const LINK_TTL: Period = Period::seconds(5 * 60);

const SESSION_TTL: Period = Period::seconds(12 * 3600);

const MAX_OF_ONE_USER: usize = 100;

fn key_of(api: &Api, user: &Name) -> Option<String> {
    api.store.users.get(user).map(|user| user.public_key.clone())
}

async fn issue(api: &Api, user: &Name, purpose: BearerUse, ttl: Period) -> Result<Issued, Failure> {
    let (bearers, now) = (&api.store.bearers, Timestamp::now());
    if bearers.matching(|_, bearer| bearer.user == *user && bearer.expires > now).len() >= MAX_OF_ONE_USER {
        return Err(not_now(
            Problem::new(format!("{user} has the limit of {MAX_OF_ONE_USER} tokens"))
                .help("see `slipway api-token list`"),
        ));
    }
    let id: Name = format!("{:012x}", rand::random::<u64>() >> 16).parse().map_err(anyhow::Error::msg)?;
    let token = format!("slipway_{id}_{}", data_encoding::HEXLOWER.encode(&rand::random::<[u8; 32]>()));
    let expires = now + ttl.duration();
    bearers
        .put(&id, Bearer { user: user.clone(), user_key: key_of(api, user), digest: digest(&token), purpose, expires })
        .await?;
    Ok(Issued { id, token: token.into(), expires })
}

/// The id and the record of a token that is good now.
pub fn recognize(api: &Api, token: &str) -> Option<(Name, std::sync::Arc<Bearer>)> {
    let id: Name = token.split('_').nth(1)?.parse().ok()?;
    let own = api.store.bearers.get(&id)?;
    aws_lc_rs::constant_time::verify_slices_are_equal(digest(&token).as_bytes(), own.digest.as_bytes()).ok()?;
    // A new user of the same name has another key.
    let is_known = api.store.role_of(&own.user).is_some() && key_of(api, &own.user) == own.user_key;
    (is_known && own.expires > Timestamp::now()).then_some((id, own))
}

/// Gives a session for a link's code, which is then spent.
pub async fn redeem(api: &Api, code: &str) -> Result<Option<Issued>, Failure> {
    let find = || recognize(api, code).filter(|(_, bearer)| bearer.purpose == BearerUse::Link);
    // A stranger must not get as far as the lock.
    if find().is_none() {
        return Ok(None);
    }
    let _alone = api.store.lock_fleet().await?;
    let Some((id, link)) = find() else { return Ok(None) };
    api.store.bearers.remove(&id).await?;
    issue(api, &link.user, BearerUse::Session, SESSION_TTL).await.map(Some)
}

impl Handle for Create {
    async fn handle(self, api: &Api, user: &Name) -> Result<Issued, Failure> {
        let _alone = api.store.lock_fleet().await?;
        issue(api, user, BearerUse::Api, self.ttl.unwrap_or(DEFAULT_TTL)).await
    }
}

impl Handle for SignIn {
    async fn handle(self, api: &Api, user: &Name) -> Result<Link, Failure> {
        let (_alone, site) = (api.store.lock_fleet().await?, &api.fleet.keys.site);
        let Issued { token, expires, .. } = issue(api, user, BearerUse::Link, LINK_TTL).await?;
        // Only the active controller serves it. After the `#`, the code stays out of every request and log.
        let base = site.servers.first().map_or_else(|| site.https(), |server| site.https_of(server));
        Ok(Link { url: format!("{base}/#/sign-in/{}", token.expose()).into(), expires })
    }
}

/// One's own, or everybody's for an administrator.
fn visible(api: &Api, user: &Name) -> impl Iterator<Item = Summary> {
    let sees_all = api.store.role_of(user) == Some(UserRole::Admin);
    let all =
        api.store.bearers.matching(|_, bearer| bearer.expires > Timestamp::now() && (sees_all || bearer.user == *user));
    all.into_iter().map(|(id, bearer)| Summary {
        id,
        user: bearer.user.clone(),
        purpose: bearer.purpose,
        expires: bearer.expires,
    })
}

impl Handle for List {
    async fn handle(self, api: &Api, user: &Name) -> Result<Listed, Failure> {
        let (tokens, next) = page(visible(api, user), self.after.as_ref(), |token| &token.id);
        Ok(Listed { tokens, next })
    }
}

impl Handle for Revoke {
    async fn handle(self, api: &Api, user: &Name) -> Result<Summary, Failure> {
        let _alone = api.store.lock_fleet().await?;
        let found = visible(api, user).find(|summary| summary.id == self.id);
        let found = found.ok_or_else(|| not_found(format!("you have no API token {}", self.id)))?;
        api.store.bearers.remove(&self.id).await?;
        Ok(found)
    }
}
