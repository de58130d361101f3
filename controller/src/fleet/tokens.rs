//! Makes join tokens, and the line by which a machine uses one.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use slipway_installation::accounts::Role;
use slipway_messages::{
    command::Architecture,
    enrolment::JoinToken,
    first_boot,
    values::{Name, NodeName, Secret},
};
use slipway_model::{
    infrastructure::Machine,
    records::{Revoked, Token},
};

use super::Fleet;

/// It is of no use to any other machine, so it can outlast a slow cloud.
const MACHINE_TTL: SignedDuration = SignedDuration::from_hours(24);

pub struct Minted {
    pub token: JoinToken,
    pub line: String,
    /// The architectures that the line fetches an agent for.
    pub agents: Vec<Architecture>,
}

/// With a name, the line enrols under that one.
pub async fn mint(fleet: &Fleet, record: Token, name: Option<&NodeName>) -> Result<Minted> {
    let id: Name = format!("{:012x}", rand::random::<u64>() >> 16).parse().map_err(anyhow::Error::msg)?;
    let (key, expires) = (nkeys::KeyPair::new_user(), record.expires);
    let jwt = fleet.keys.accounts.user_jwt(Role::Token { id: &id, expires }, &key.public_key())?.into();
    let installation = fleet.keys.installation(fleet.brokers())?;
    let token = JoinToken { id, expires, installation, jwt, seed: key.seed()?.into() };
    fleet.store.tokens.put(&token.id, Token { public_key: Some(key.public_key()), ..record }).await?;
    let agents: std::collections::BTreeMap<_, _> =
        fleet.programs.list().await.into_iter().map(|agent| (agent.architecture, agent.sum)).collect();
    let line = match agents.is_empty() {
        true => first_boot::join_line(&token, name),
        false => first_boot::fetch_and_join_line(&token, name, &fleet.keys.https().0, &agents),
    };
    Ok(Minted { token, line, agents: agents.into_keys().collect() })
}

/// The controller refuses it at once, and the broker when it has next been told whom to admit.
pub async fn revoke(fleet: &Fleet, id: &Name, token: &Token) -> Result<()> {
    if let Some(key) = &token.public_key {
        let (name, at, expires) = (format!("token {id}"), Timestamp::now(), Some(token.expires));
        fleet.store.revoked.put(key, Revoked { name, at, generation: None, legacy: false, expires }).await?;
    }
    fleet.store.tokens.remove(id).await
}

/// A line that enrols once, under the machine's name, and only while the machine is wanted.
pub async fn for_machine(fleet: &Fleet, machine: &Machine) -> Result<Secret> {
    let record = Token {
        expires: Timestamp::now() + MACHINE_TTL,
        labels: Default::default(),
        uses: 1,
        used: 0,
        requires_approval: false,
        last_user: None,
        machine: Some(machine.id),
        author: None,
        public_key: None,
    };
    Ok(mint(fleet, record, Some(&machine.slot.hostname)).await?.line.into())
}
