//! Trades a join token for an identity.

use anyhow::{Result, anyhow, bail, ensure};
use async_nats::{Client, ConnectErrorKind, RequestErrorKind};
use nkeys::{KeyPair, XKey};
use slipway_messages::{
    enrolment::{Enrol, EnrolReply, JoinToken},
    subject,
    values::NodeName,
};

use super::Identity;
use crate::{journal::Journal, runner};

/// Safe to repeat: the same keys get the same answer, and use the token once. Gives the node's key if an operator has
/// yet to approve it.
pub async fn enrol(journal: &Journal, token: &JoinToken, name: NodeName) -> Result<Option<String>> {
    let mut identity = match Identity::load(journal)? {
        Some(known)
            if known.jwt.is_some() && known.installation.controller_key != token.installation.controller_key =>
        {
            let help = format!("to move it, stop its agent and remove {}", journal.directory().display());
            bail!("this machine is enrolled with another controller, as {}\nhelp: {help}", known.name)
        }
        Some(known) => Identity { name: name.clone(), installation: token.installation.clone(), ..known },
        None => {
            let identity = Identity::generate(name.clone(), token.installation.clone())?;
            identity.store(journal)?;
            identity
        }
    };
    let client = connect(journal, token, &identity).await?;
    let mut reply = ask(&client, token, &identity).await?;
    if matches!(reply, EnrolReply::Revoked) {
        // A new node starts at generation 0, so the old one's assignment must not be reported.
        runner::forget_assignment(journal)?;
        identity = Identity::generate(name, token.installation.clone())?;
        identity.store(journal)?;
        reply = ask(&client, token, &identity).await?;
    }
    match reply {
        EnrolReply::Enrolled { jwt, issuer, approved } => {
            let key = KeyPair::from_seed(identity.seed.expose())?.public_key();
            Identity { jwt: Some(jwt), issuer, ..identity }.store(journal).map(|()| (!approved).then_some(key))
        }
        EnrolReply::Refused { reason } => bail!(reason),
        EnrolReply::Revoked => bail!("the controller says that a new key is revoked"),
    }
}

async fn connect(journal: &Journal, token: &JoinToken, identity: &Identity) -> Result<Client> {
    let (brokers, expires) = (&token.installation.brokers, token.expires);
    let expired = format!("the join token expired at {expires:.0}\nhelp: make another with `slipway token create`");
    ensure!(jiff::Timestamp::now() < expires, expired);
    let options = super::options(
        identity.ca_file(journal)?,
        tokio::sync::watch::channel(token.jwt.clone()).1,
        token.seed.expose(),
        subject::token_inbox(&token.id),
    )?;
    options.connect(brokers).await.map_err(|error| match error.kind() {
        ConnectErrorKind::AuthorizationViolation => {
            anyhow!("the broker refused the join token, which expires at {expires:.0}\nhelp: either the join token was revoked or the clocks differ; make another with `slipway token create`")
        }
        _ => anyhow!("cannot reach the broker at {}: {error}\nhelp: check that it runs, and that its port is open", brokers.join(" or ")),
    })
}

async fn ask(client: &Client, token: &JoinToken, identity: &Identity) -> Result<EnrolReply> {
    let (key, curve_key) =
        (KeyPair::from_seed(identity.seed.expose())?, XKey::from_seed(identity.curve_seed.expose())?);
    let request = serde_json::to_vec(&Enrol::new(&token.id, identity.name.clone(), &key, curve_key.public_key())?)?;
    // The controller may be just starting, or restarting.
    for attempt in 0..10 {
        match client.request(subject::enrol(&token.id), request.clone().into()).await {
            Ok(reply) => {
                let opened = identity.channel()?.open(&reply.subject, &reply.payload);
                return opened.map_err(|error| anyhow!("the answer is not the controller's: {error}"));
            }
            Err(error) if error.kind() == RequestErrorKind::NoResponders => {}
            Err(error) if error.kind() == RequestErrorKind::TimedOut && attempt < 5 => {}
            Err(error) => bail!("the controller did not answer ({error})\nhelp: run this again"),
        }
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
    bail!("the broker is up, but the controller is not\nhelp: start slipway-controller, and run this again")
}
