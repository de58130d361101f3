//! `slipway agent`.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use slipway_messages::values::{Name, NodeName, Period, Sha256};
use slipway_model::{
    api::{
        agents::{self, Listed, Summary},
        operations,
        runs::{self, State},
    },
    records::OperationOutcome,
};

use crate::{
    Session,
    client::Client,
    output::{Output, say, table},
    questions::Targets,
    run,
};

#[derive(Subcommand)]
pub enum Agent {
    /// List the agent that each node runs
    List(Targets),
    /// Give nodes the agent that the controller has: one node, and then a batch at a time
    Upgrade(Upgrade),
}

#[derive(Args)]
pub struct Upgrade {
    #[command(flatten)]
    targets: Targets,
    /// Hand out only the program with this SHA-256; may be repeated, for other architectures
    #[arg(long, value_name = "SUM")]
    sha256: Vec<Sha256>,
    /// How many nodes at a time, after the first
    #[arg(long, default_value_t = agents::DEFAULT_BATCH)]
    batch: NonZeroUsize,
    /// How long a node waits for the commands that it is running
    #[arg(long, default_value_t = agents::DEFAULT_WAIT)]
    wait: Period,
    /// How long the new agent has to reach the controller, before the old one is rolled back
    #[arg(long, default_value_t = agents::DEFAULT_RECONNECT_TIMEOUT)]
    reconnect_timeout: Period,
}

async fn list(client: &Client, targets: &Targets) -> Result<Listed> {
    let page = async |after| client.call(&agents::List { selector: targets.selector(), after }).await;
    let mut listed = page(None).await?;
    while let after @ Some(_) = listed.next.take() {
        let more = page(after).await?;
        listed.nodes.extend(more.nodes);
        listed.next = more.next;
    }
    if let Some(name) = targets.nodes.iter().find(|name| !listed.nodes.iter().any(|node| node.node == **name)) {
        bail!("no node {name} is enrolled");
    }
    listed.nodes.retain(|node| targets.nodes.is_empty() || targets.nodes.contains(&node.node));
    Ok(listed)
}

impl Agent {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        let listed = match self {
            Self::Upgrade(upgrade) => return upgrade.run(&client, session.output).await,
            Self::List(targets) => list(&client, &targets).await?,
        };
        let row = |own: &Summary| {
            let (sum, current) =
                (own.sha256.iter().map(|sum| &sum.as_str()[..12]).collect(), if own.current { "yes" } else { "no" });
            [own.node.to_string(), own.version.clone(), sum, current.into()]
        };
        session.output.print(&listed, || {
            let programs =
                listed.programs.iter().map(|(kind, sum)| format!("The controller has {sum}, for {}.\n", kind.as_str()));
            format!(
                "{}\n{}",
                programs.collect::<String>(),
                table(["NODE", "VERSION", "SHA-256", "CURRENT"], listed.nodes.iter().map(row))
            )
        })
    }
}

impl Upgrade {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        let Listed { mut programs, nodes, .. } = list(client, &self.targets).await?;
        ensure!(
            !nodes.is_empty() || self.targets.selector().is_empty(),
            "no enrolled node matches\nhelp: see `slipway node list`"
        );
        if let Some(sum) = self.sha256.iter().find(|sum| !programs.values().any(|program| program == *sum)) {
            bail!(
                "the controller has no agent with the SHA-256 {sum}\nhelp: `slipway agent list` shows those that it has"
            );
        }
        programs.retain(|_, sum| self.sha256.is_empty() || self.sha256.contains(sum));
        ensure!(!programs.is_empty(), "the controller has no slipway-agent beside it to hand out");
        let names = |online| -> Vec<NodeName> {
            nodes.iter().filter(|node| !node.current && node.online == online).map(|node| node.node.clone()).collect()
        };
        let (due, offline) = (names(true), names(false));
        if !due.is_empty() {
            let (batch, wait, reconnect_timeout) = (Some(self.batch), Some(self.wait), Some(self.reconnect_timeout));
            let request = agents::Rollout { nodes: due.clone(), programs, batch, wait, reconnect_timeout };
            let id = client.call(&request).await?.id;
            if output == Output::Text {
                say(&format!("The controller goes on until it is done, or `slipway operation cancel {id}`."));
            }
            follow(client, &id, output).await?;
        }
        output.print(&json!({"upgraded": due, "offline": offline}), || format!("Upgraded {} node(s).", due.len()))?;
        let offline: Vec<_> = offline.iter().map(NodeName::as_str).collect();
        ensure!(offline.is_empty(), "these are offline, and keep their agent: {}", offline.join(", "));
        Ok(())
    }
}

/// Shows each batch as it ends. The controller goes on if this stops.
async fn follow(client: &Client, id: &Name, output: Output) -> Result<()> {
    let (request, mut shown) = (operations::List { cluster: None, id: Some(id.clone()) }, 0);
    loop {
        let operation = client.poll(&request).await?.operations.pop().context("the operation is gone")?;
        let ended =
            if operation.outcome.is_some() { operation.runs.len() } else { operation.runs.len().saturating_sub(1) };
        for run in operation.runs.iter().take(ended).skip(shown) {
            let results = run::gather(client, client.poll(&runs::Show { id: run.clone(), after: None }).await?).await?;
            let text = run::describe(&results);
            let has_succeeded = results.results.iter().all(|result| result.state == State::Succeeded);
            ensure!(has_succeeded, "the upgrade has stopped:\n{}", text.trim_end());
            if output == Output::Text {
                say(text.trim_end());
            }
        }
        shown = ended;
        match operation.outcome {
            None => tokio::time::sleep(Duration::from_millis(200)).await,
            Some(OperationOutcome::Done) => return Ok(()),
            Some(_) => bail!("the upgrade has stopped: {}", operation.reason.unwrap_or_default()),
        }
    }
}
