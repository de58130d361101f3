//! Replaces this node's JWT: when the controller sends another, and when the broker refuses the one that it has.

use std::time::Duration;

use anyhow::{Result, anyhow};
use nkeys::KeyPair;
use slipway_download::{Download, Proxy, Trust};
use slipway_messages::{
    credentials::{Credentials, controllers},
    link::backoff,
};
use tokio::sync::watch;
use tracing::warn;

use super::{Identity, Settled};
use crate::service::Agent;

/// A node that was removed is refused for ever, and must not keep the controller busy.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

pub async fn follow(agent: &Agent, mut sent: watch::Receiver<Option<Credentials>>) -> Result<()> {
    let mut attempt = 1;
    loop {
        let offered = tokio::select! {
            changed = sent.changed() => changed.map(|()| sent.borrow_and_update().clone())?,
            () = agent.uplink.refused.notified() => None,
        };
        match renew(agent, offered).await {
            Ok(()) => attempt = 1,
            Err(error) => {
                warn!("cannot renew this node's credentials: {error:#}");
                attempt += 1;
                tokio::time::sleep(backoff(attempt, LONGEST_PAUSE, rand::random())).await;
            }
        }
    }
}

async fn renew(agent: &Agent, offered: Option<Credentials>) -> Result<()> {
    let journal = &agent.context.journal;
    let identity = Settled::load(journal)?.identity;
    let credentials = match offered {
        // The controller sends them until it has this node's report.
        Some(credentials) if credentials.issuer == identity.issuer => return Ok(()),
        Some(credentials) => credentials,
        None => tokio::task::spawn_blocking(move || fetch(&identity)).await??,
    };
    let issuer = credentials.issuer;
    agent.uplink.take_credentials(journal, credentials).await?;
    agent.reporter.update(|report| report.agent.issuer = Some(issuer));
    Ok(())
}

/// Of several servers, only the active controller answers.
fn fetch(Identity { name, installation, seed, issuer, .. }: &Identity) -> Result<Credentials> {
    let path = format!("credentials/node/{name}/{}", KeyPair::from_seed(seed.expose())?.public_key());
    let mut errors = Vec::new();
    for controller in controllers(&installation.brokers, issuer.https_port) {
        let download = Download {
            trust: Trust::Only(vec![installation.ca.clone().into()]),
            proxy: Proxy::None,
            max_bytes: 64 << 10,
            retries: 0,
            ..Download::new(controller.join(&path).as_str())
        };
        match download.to_vec() {
            Ok(json) => return Ok(serde_json::from_slice(&json)?),
            Err(error) => errors.push(format!("{error:#}")),
        }
    }
    Err(anyhow!(
        "{}\nhelp: if this node was removed, or the controller restored without it, enrol it again",
        errors.join("; ")
    ))
}
