//! One look at whether an add-on works.

use anyhow::{Context, Result, bail, ensure};
use kube::Client;
use serde_json::Value;
use slipway_messages::values::{Name, shorten};
use slipway_model::addons::{Check, Get};

use super::{objects::has_condition, pods, target::Connection};
use crate::kubernetes::{Refused, soon};

/// A check has learnt nothing, not even that something is missing.
#[derive(Debug)]
pub struct Unanswered(String);

impl std::fmt::Display for Unanswered {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unanswered {}

/// So that a cluster that is down is not taken for one that lacks everything.
pub async fn ensure_reachable(connection: &Connection) -> Result<()> {
    soon(connection.client.apiserver_version()).await.map(drop)
}

/// The error is that of the first that fails. What a program printed stands below its first line.
pub async fn examine(client: &Client, namespace: &Name, checks: &[Check]) -> Result<()> {
    for check in checks {
        match check {
            Check::Deployment(name) => workload(client, namespace, "Deployment", name).await,
            Check::DaemonSet(name) => workload(client, namespace, "DaemonSet", name).await,
            Check::StatefulSet(name) => workload(client, namespace, "StatefulSet", name).await,
            Check::Get(wanted) => answer(client, wanted).await,
            Check::Pod(trial) => pods::try_out(client, namespace, trial).await,
        }?;
    }
    Ok(())
}

/// None if there is no such thing.
async fn get(client: &Client, path: &str) -> Result<Option<String>> {
    ensure!(path.starts_with('/'), "{path} is not a path");
    match soon(client.request_text(axum::http::Request::get(path).body(Vec::new())?)).await {
        Err(error) if error.downcast_ref::<Refused>().is_some_and(|refused| refused.code == 404) => Ok(None),
        // The answer may be a pod's, so it stays out of the first line.
        Err(error) => {
            bail!(Unanswered(format!("{path} does not answer well\n  {}", shorten(&format!("{error:#}"), 400))))
        }
        Ok(text) => Ok(Some(text)),
    }
}

async fn answer(client: &Client, Get { path, contains, condition }: &Get) -> Result<()> {
    let text = get(client, path).await?.with_context(|| format!("there is no {path}"))?;
    if let Some(wanted) = contains.as_ref().filter(|wanted| !text.contains(*wanted)) {
        bail!("{path} does not show {wanted}");
    }
    let status = serde_json::from_str::<Value>(&text).unwrap_or_default()["status"].take();
    if let Some(wanted) = condition.as_ref().filter(|wanted| !has_condition(&status, wanted)) {
        bail!("{path} is not {wanted}{}", message_of(&status, wanted));
    }
    Ok(())
}

fn message_of(status: &Value, condition: &str) -> String {
    let found = status["conditions"].as_array().into_iter().flatten().find(|other| other["type"] == condition);
    found
        .and_then(|condition| condition["message"].as_str())
        .map(|message| format!(": {}", shorten(message, 400)))
        .unwrap_or_default()
}

async fn workload(client: &Client, namespace: &Name, kind: &str, name: &str) -> Result<()> {
    let path = format!("/apis/apps/v1/namespaces/{namespace}/{}s/{name}", kind.to_lowercase());
    let found: Value =
        serde_json::from_str(&get(client, &path).await?.with_context(|| format!("there is no {kind} {name}"))?)?;
    let counts = match kind {
        "DaemonSet" => [
            "/status/desiredNumberScheduled",
            "/status/updatedNumberScheduled",
            "/status/numberAvailable",
            "/status/currentNumberScheduled",
        ],
        _ => ["/spec/replicas", "/status/updatedReplicas", "/status/availableReplicas", "/status/replicas"],
    };
    let count = |pointer: &str| found.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
    let [wanted, updated, available, all] = counts.map(count);
    ensure!(
        count("/status/observedGeneration") >= count("/metadata/generation"),
        "{kind} {name} has not been taken up yet"
    );
    ensure!(wanted > 0, "{kind} {name} wants no pod: it is scaled to none, or no node suits it");
    let is_rolled_out = updated >= wanted && available >= wanted && all == updated;
    let why = match pods::first_trouble(client, namespace, &found["spec"]["selector"], is_rolled_out).await? {
        None if is_rolled_out => return Ok(()),
        Some(why) if is_rolled_out => bail!("{kind} {name}: {why}"),
        Some(why) => format!(": {why}"),
        None => message_of(&found["status"], "ReplicaFailure"),
    };
    // While old pods serve, those that are available may be just the old ones.
    bail!("{kind} {name} has {} of {wanted} pod(s) ready{why}", available.saturating_sub(all.saturating_sub(updated)))
}
