//! Join tokens.

use jiff::Timestamp;
use slipway_messages::{first_boot, values::Name};
use slipway_model::{
    api::tokens::{Create, Created, DEFAULT_TTL, DEFAULT_USES, Format, List, Listed, Revoke, Summary},
    records::{Author, Token},
};

use super::{Api, Failure, Handle, bad_request, nodes::check_labels, not_found};
use crate::{
    fleet::{
        self,
        tokens::{Minted, mint, revoke},
    },
    paging::page,
};

impl Handle for Create {
    async fn handle(self, api: &Api, user: &Name) -> Result<Created, Failure> {
        check_labels(&self.labels)?;
        if self.uses == Some(0) {
            return Err(bad_request("uses must be at least 1"));
        }
        let expires = Timestamp::now() + self.ttl.unwrap_or(DEFAULT_TTL).duration();
        let record = Token {
            expires,
            labels: self.labels,
            uses: self.uses.unwrap_or(DEFAULT_USES),
            used: 0,
            requires_approval: self.require_approval,
            last_user: None,
            machine: None,
            author: Some(Author::now(user)),
            public_key: None,
        };
        let Minted { token, line, agents } = mint(&api.fleet, record.clone(), None).await?;
        let join = match self.format {
            Format::Shell => line,
            Format::CloudInit => first_boot::cloud_config(&line),
            Format::Ignition => first_boot::ignition(&line),
        };
        Ok(Created { token: token.encode().into(), join: join.into(), agents, summary: Summary::of(token.id, &record) })
    }
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        let usable = api.store.tokens.matching(|_, token| {
            token.machine.is_none() && token.used < token.uses && Timestamp::now() < token.expires
        });
        let summaries = usable.into_iter().map(|(id, token)| Summary::of(id, &token));
        let (tokens, next) = page(summaries, self.after.as_ref(), |token| &token.id);
        Ok(Listed { tokens, next })
    }
}

impl Handle for Revoke {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        let _alone = api.store.lock_fleet().await?;
        let token =
            api.store.tokens.get(&self.id).ok_or_else(|| not_found(format!("there is no token {}", self.id)))?;
        revoke(&api.fleet, &self.id, &token).await?;
        fleet::update_broker(&api.fleet).await?;
        Ok(Summary::of(self.id, &token))
    }
}
