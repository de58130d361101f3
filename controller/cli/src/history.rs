//! `slipway get`, `history` and `rollback`.

use anyhow::{Context, Result};
use clap::Args;
use slipway_messages::values::Name;
use slipway_model::api::history::{self, Summary};

use crate::{
    Session,
    apply::{Manner, Subject},
    output::{Output, write_out},
    rollouts::Which,
};

#[derive(Args)]
pub struct Get {
    #[command(flatten)]
    which: Which,
    /// An earlier one, by its number in `slipway history`
    #[arg(long)]
    revision: Option<u64>,
    /// Print the secrets themselves; only for an administrator
    #[arg(long)]
    with_secrets: bool,
}

impl Get {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (client, cluster, revision) = (session.connect().await?, self.which.cluster, self.revision);
        let applied = match self.with_secrets {
            true => client.call(&history::Reveal { cluster, revision }).await?,
            false => client.call(&history::Get { cluster, revision, yaml: false }).await?,
        };
        match session.output {
            Output::Json => session.output.print(&applied.manifest, String::new),
            Output::Text => write_out(&slipway_cluster_api::yaml(&applied.manifest)),
        }
    }
}

pub async fn list(cluster: Option<Name>, session: &Session) -> Result<()> {
    let history = session.connect().await?.call(&history::List { cluster }).await?;
    session.output.print(&history, || history.revisions.iter().rev().map(describe).collect())
}

fn describe(Summary { revision, author, at, changes, more_changes }: &Summary) -> String {
    let origin = match author.as_ref().zip(*at) {
        Some((author, at)) => format!("by {author} on {}", at.strftime("%F at %T UTC")),
        None => "as the cluster's record had it".into(),
    };
    let changes: String = changes.iter().map(|change| format!("  {change}\n")).collect();
    let more = if *more_changes > 0 { format!("  and {more_changes} more field(s)\n") } else { String::new() };
    format!("Revision {revision}, {origin}\n{changes}{more}\n")
}

#[derive(Args)]
pub struct Rollback {
    #[command(flatten)]
    which: Which,
    /// Its number in `slipway history` [default: the one before the newest]
    #[arg(long, value_name = "REVISION")]
    to: Option<u64>,
    /// Show what would be done, and do nothing
    #[arg(long)]
    plan: bool,
    #[command(flatten)]
    manner: Manner,
}

impl Rollback {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        let history::History { cluster, revisions } =
            client.call(&history::List { cluster: self.which.cluster }).await?;
        let before = revisions.iter().nth_back(1).map(|summary| summary.revision);
        let revision = self.to.or(before).with_context(|| format!("cluster {cluster} has no earlier revision"))?;
        let earlier =
            client.call(&history::Get { cluster: Some(cluster), revision: Some(revision), yaml: false }).await?;
        let subject = Subject::Revision { number: revision, manifest: serde_json::from_value(earlier.manifest)? };
        self.manner.carry_out(subject, None, self.plan, &client, session.output).await
    }
}
