//! `slipway operation`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use clap::Subcommand;
use slipway_messages::values::{Name, Period};
use slipway_model::{
    api::operations::{Cancel, Kind, List, Summary},
    records::OperationOutcome,
};

use crate::{
    Session,
    client::{Client, insist},
    output::{gist, table},
};

#[derive(Subcommand)]
pub enum Operation {
    /// List what is under way, and how the last ones ended
    List {
        /// [default: all of them, and the upgrades of agents]
        cluster: Option<Name>,
    },
    /// Cancel an operation, or as much of it as has not begun
    Cancel {
        /// As `slipway operation list` shows it
        id: Name,
    },
}

impl Operation {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        match self {
            Self::List { cluster } => {
                let listed = client.call(&List { cluster, id: None }).await?;
                let header = ["ID", "CLUSTER", "SUBJECT", "AUTHOR", "BEGAN", "PHASE", "OUTCOME"];
                let evidence = listed
                    .operations
                    .iter()
                    .filter_map(|one| Some(format!("\n{}: {}", one.id, one.evidence.as_ref()?)));
                session
                    .output
                    .print(&listed, || table(header, listed.operations.iter().map(row)) + &String::from_iter(evidence))
            }
            Self::Cancel { id } => {
                let operation = client.call(&Cancel { id }).await?;
                session.output.print(&operation, || match operation.outcome {
                    Some(_) => format!("Cancelled {}.", operation.id),
                    None => format!("Cancelled what had not begun of {}. The rest goes on.", operation.id),
                })
            }
        }
    }
}

pub async fn all_of(client: &Client, cluster: &Name) -> Result<Vec<Summary>> {
    let request = List { cluster: Some(cluster.clone()), id: None };
    Ok(insist(async || client.call(&request).await).await?.operations)
}

/// Waits for the newest of this kind, whatever else the cluster suffers from.
pub async fn await_end(client: &Client, cluster: &Name, kind: Kind, timeout: Option<Period>) -> Result<()> {
    let began = Instant::now();
    loop {
        let newest = all_of(client, cluster).await?.into_iter().rfind(|operation| operation.kind == kind);
        let operation = newest.with_context(|| format!("cluster {cluster} was deleted meanwhile"))?;
        if operation.outcome.is_some() {
            return why_cancelled(&operation).map_or(Ok(()), |why| Err(anyhow!(why)));
        } else if let Some(timeout) = timeout.filter(|timeout| began.elapsed() > timeout.duration()) {
            bail!("{} is not done after {timeout}; the controller goes on with it", operation.id);
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// None unless it has ended without being done.
pub fn why_cancelled(Summary { kind, subject, outcome, reason, .. }: &Summary) -> Option<String> {
    let reason = reason.as_deref().unwrap_or_default();
    (outcome.as_ref()? != &OperationOutcome::Done)
        .then(|| format!("the {} of {subject} was cancelled\n{reason}", kind.noun()))
}

fn row(operation: &Summary) -> [String; 7] {
    let reason = gist(operation.reason.as_deref().unwrap_or_default());
    [
        operation.id.to_string(),
        operation.cluster.iter().map(Name::as_str).collect(),
        operation.subject.clone(),
        operation.author.iter().map(Name::as_str).collect(),
        format!("{:.0}", operation.began),
        format!("{:?}", operation.phase),
        match operation.outcome {
            None if operation.cancellable => "can be cancelled".into(),
            None => String::new(),
            Some(OperationOutcome::Done) if reason.is_empty() => "done".into(),
            Some(OperationOutcome::Done) => format!("done: {reason}"),
            Some(OperationOutcome::Cancelled) => format!("cancelled: {reason}"),
            Some(OperationOutcome::Failed) => format!("failed: {reason}"),
        },
    ]
}
