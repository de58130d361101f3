//! Join tokens.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::Architecture,
    first_boot,
    values::{Name, Period, Secret},
};

use super::{Failure, Verb, bad_request, nodes::check_labels, not_found, page};
use crate::{
    controller::Controller,
    fleet::{
        self,
        tokens::{Minted, mint, revoke},
    },
    manifest::{self, Labels},
    store::records::{Author, Token},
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
    fn of(id: Name, token: &Token) -> Self {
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
    type Reply = Created;

    fn audit(&self) -> Option<String> {
        Some(format!("create a token with labels [{}]", manifest::spell(&self.labels)))
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Created, Failure> {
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
        let Minted { token, line, agents } = mint(controller, record.clone(), None).await?;
        let join = match self.format {
            Format::Shell => line,
            Format::CloudInit => first_boot::cloud_config(&line),
            Format::Ignition => first_boot::ignition(&line),
        };
        Ok(Created { token: token.encode().into(), join: join.into(), agents, summary: Summary::of(token.id, &record) })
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
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        let usable = controller.store.tokens.matching(|_, token| {
            token.machine.is_none() && token.used < token.uses && Timestamp::now() < token.expires
        });
        let summaries = usable.into_iter().map(|(id, token)| Summary::of(id, &token));
        let (tokens, next) = page(summaries, self.after.as_ref(), |token| &token.id);
        Ok(Listed { tokens, next })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    pub id: Name,
}

impl Verb for Revoke {
    const NAME: &str = "token-revoke";
    const ABOUT: &str = "Stop a join token from enrolling any more nodes: {id}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("revoke token {}", self.id))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Summary, Failure> {
        let _alone = controller.decide().await?;
        let token =
            controller.store.tokens.get(&self.id).ok_or_else(|| not_found(format!("there is no token {}", self.id)))?;
        revoke(controller, &self.id, &token).await?;
        fleet::update_broker(controller).await?;
        Ok(Summary::of(self.id, &token))
    }
}
