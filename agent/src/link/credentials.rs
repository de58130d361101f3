//! Replaces this node's JWT: when the controller sends another, and when the broker refuses the one that it has.

use std::time::Duration;

use anyhow::{Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use nkeys::KeyPair;
use slipway_download::{Download, Proxy, Trust};
use slipway_messages::{
    credentials::{Credentials, Renewal, Succession, controllers},
    link::backoff,
};
use tokio::sync::watch;
use tracing::warn;

use super::{Identity, Settled};
use crate::{
    commands::{Context, fence},
    service::Agent,
};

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
    let (credentials, succession) = match offered {
        // The controller sends them until it has this node's report.
        Some(credentials) if credentials.issuer == identity.issuer => return Ok(()),
        Some(credentials) => (credentials, None),
        None => {
            let context = agent.context.clone();
            tokio::task::spawn_blocking(move || fetch(&identity).inspect_err(|_| fence_if_lost(&context, &identity)))
                .await??
        }
    };
    let issuer = credentials.issuer;
    agent.uplink.take_credentials(journal, credentials, succession).await?;
    agent.reporter.update(|report| report.agent.issuer = Some(issuer));
    Ok(())
}

/// With what the controller is known by now, if it has replaced the keys that this node knows.
fn fetch(identity: &Identity) -> Result<(Credentials, Option<Succession>)> {
    let help = "if this node was removed, or the controller restored without it, enrol it again";
    let json = get(identity, &format!("credentials/node/{}/{}", identity.name, public_key(identity)?));
    let renewal: Renewal = serde_json::from_slice(&json.map_err(|error| anyhow!("{error}\nhelp: {help}"))?)?;
    let channel = identity.channel()?;
    let open = |sealed: &String| channel.open(Succession::PURPOSE, &BASE64_STANDARD.decode(sealed).ok()?).ok();
    Ok((renewal.credentials, renewal.successions.iter().find_map(open)))
}

/// To be refused is no order, since a controller from an old backup refuses too. So it asks for one.
fn fence_if_lost(context: &Context, identity: &Identity) {
    let Ok(key) = public_key(identity) else { return };
    if get(identity, &format!("lost/{key}")).is_ok_and(|answer| answer == key.as_bytes()) {
        match fence::stop_serving(context, &key) {
            Ok(false) => {}
            Ok(true) => {
                warn!("the cluster was restored without this control plane, so its kubelet and its pods are stopped")
            }
            Err(error) => warn!("cannot stop this control plane, without which the cluster was restored: {error:#}"),
        }
    }
}

pub fn is_fenced(agent: &Agent) -> Result<bool> {
    fence::holds(&agent.context, &public_key(&Settled::load(&agent.context.journal)?.identity)?)
}

fn public_key(identity: &Identity) -> Result<String> {
    Ok(KeyPair::from_seed(identity.seed.expose())?.public_key())
}

/// Of several servers, only the active controller answers.
fn get(Identity { installation, issuer, .. }: &Identity, path: &str) -> Result<Vec<u8>> {
    let mut errors = Vec::new();
    for controller in controllers(&installation.brokers, issuer.https_port) {
        let download = Download {
            trust: Trust::Only(vec![installation.ca.clone().into()]),
            proxy: Proxy::None,
            max_bytes: 64 << 10,
            retries: 0,
            ..Download::new(controller.join(path).as_str())
        };
        match download.to_vec() {
            Ok(answer) => return Ok(answer),
            Err(error) => errors.push(format!("{error:#}")),
        }
    }
    Err(anyhow!(errors.join("; ")))
}
