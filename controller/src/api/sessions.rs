//! Bearer tokens for the HTTP API, and links that sign a browser in. The store holds only their digests.

use anyhow::Result;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, Period, Secret, digest};

use super::{Failure, Verb, not_found, not_now, page};
use crate::{
    broker::UserRole,
    controller::Controller,
    store::records::{Bearer, BearerUse},
};

pub const DEFAULT_TTL: Period = Period::seconds(30 * 24 * 3600);
const LINK_TTL: Period = Period::seconds(5 * 60);
const SESSION_TTL: Period = Period::seconds(12 * 3600);
const MAX_OF_ONE_USER: usize = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Issued {
    pub id: Name,
    pub token: Secret,
    pub expires: Timestamp,
}

fn key_of(controller: &Controller, user: &Name) -> Option<String> {
    controller.store.users.get(user).map(|user| user.public_key.clone())
}

async fn issue(controller: &Controller, user: &Name, purpose: BearerUse, ttl: Period) -> Result<Issued, Failure> {
    let (bearers, now) = (&controller.store.bearers, Timestamp::now());
    if bearers.matching(|_, own| own.user == *user && own.expires > now).len() >= MAX_OF_ONE_USER {
        return Err(not_now(format!(
            "{user} has the limit of {MAX_OF_ONE_USER} tokens\nhelp: see `slipway api-token list`"
        )));
    }
    let id: Name = format!("{:012x}", rand::random::<u64>() >> 16).parse().map_err(anyhow::Error::msg)?;
    let token = format!("slipway_{id}_{}", data_encoding::HEXLOWER.encode(&rand::random::<[u8; 32]>()));
    let expires = now + ttl.duration();
    bearers
        .put(
            &id,
            Bearer { user: user.clone(), user_key: key_of(controller, user), digest: digest(&token), purpose, expires },
        )
        .await?;
    Ok(Issued { id, token: token.into(), expires })
}

/// The id and the record of a token that is good now.
pub fn recognize(controller: &Controller, token: &str) -> Option<(Name, std::sync::Arc<Bearer>)> {
    let id: Name = token.split('_').nth(1)?.parse().ok()?;
    let own = controller.store.bearers.get(&id)?;
    aws_lc_rs::constant_time::verify_slices_are_equal(digest(&token).as_bytes(), own.digest.as_bytes()).ok()?;
    // A new user of the same name has another key.
    let is_known = controller.role_of(&own.user).is_some() && key_of(controller, &own.user) == own.user_key;
    (is_known && own.expires > Timestamp::now()).then_some((id, own))
}

/// Gives a session for a link's code, which is then spent.
pub async fn redeem(controller: &Controller, code: &str) -> Result<Option<Issued>, Failure> {
    let find = || recognize(controller, code).filter(|(_, own)| own.purpose == BearerUse::Link);
    // A stranger must not get as far as the lock.
    if find().is_none() {
        return Ok(None);
    }
    let _alone = controller.decide().await?;
    let Some((id, link)) = find() else { return Ok(None) };
    controller.store.bearers.remove(&id).await?;
    issue(controller, &link.user, BearerUse::Session, SESSION_TTL).await.map(Some)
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
    type Reply = Issued;

    fn audit(&self) -> Option<String> {
        Some(format!("make an API token for {}", self.ttl.unwrap_or(DEFAULT_TTL)))
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Issued, Failure> {
        let _alone = controller.decide().await?;
        issue(controller, user, BearerUse::Api, self.ttl.unwrap_or(DEFAULT_TTL)).await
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
    type Reply = Link;

    fn audit(&self) -> Option<String> {
        Some("sign in to the dashboard".into())
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Link, Failure> {
        let (_alone, site) = (controller.decide().await?, &controller.keys.site);
        let Issued { token, expires, .. } = issue(controller, user, BearerUse::Link, LINK_TTL).await?;
        // Only the active controller serves it. After the `#`, the code stays out of every request and log.
        let base = site.servers.first().map_or_else(|| site.https(), |own| site.https_of(own));
        Ok(Link { url: format!("{base}/#/sign-in/{}", token.expose()).into(), expires })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub id: Name,
    pub user: Name,
    pub purpose: BearerUse,
    pub expires: Timestamp,
}

/// One's own, or everybody's for an administrator.
fn visible(controller: &Controller, user: &Name) -> impl Iterator<Item = Summary> {
    let sees_all = controller.role_of(user) == Some(UserRole::Admin);
    let all =
        controller.store.bearers.matching(|_, own| own.expires > Timestamp::now() && (sees_all || own.user == *user));
    all.into_iter().map(|(id, own)| Summary { id, user: own.user.clone(), purpose: own.purpose, expires: own.expires })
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
    type Reply = Listed;

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Listed, Failure> {
        let (tokens, next) = page(visible(controller, user), self.after.as_ref(), |token| &token.id);
        Ok(Listed { tokens, next })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    pub id: Name,
}

impl Verb for Revoke {
    const NAME: &str = "api-token-revoke";
    const ABOUT: &str = "End a bearer token or a session: {id}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("revoke the API token {}", self.id))
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Summary, Failure> {
        let _alone = controller.decide().await?;
        let found = visible(controller, user).find(|own| own.id == self.id);
        let found = found.ok_or_else(|| not_found(format!("you have no API token {}", self.id)))?;
        controller.store.bearers.remove(&self.id).await?;
        Ok(found)
    }
}
