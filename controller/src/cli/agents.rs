//! `slipway agent`.

use std::num::NonZeroUsize;

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use slipway_messages::values::{NodeName, Period, Sha256};

use super::{
    Session,
    client::Client,
    output::{Output, say, table},
    questions::Targets,
    run,
};
use crate::api::{
    agents::{self, Listed, Summary},
    runs::State,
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
    #[arg(long, default_value = "20")]
    batch: NonZeroUsize,
    /// How long a node waits for the commands that it is running
    #[arg(long, default_value_t = agents::DEFAULT_WAIT)]
    wait: Period,
    /// How long the new agent has to reach the controller, before the old one is put back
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
    if let Some(name) = targets.nodes.iter().find(|name| !listed.nodes.iter().any(|own| own.node == **name)) {
        bail!("no node {name} is enrolled");
    }
    listed.nodes.retain(|own| targets.nodes.is_empty() || targets.nodes.contains(&own.node));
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
        if let Some(sum) = self.sha256.iter().find(|sum| !programs.values().any(|own| own == *sum)) {
            bail!(
                "the controller has no agent with the SHA-256 {sum}\nhelp: `slipway agent list` shows those that it has"
            );
        }
        programs.retain(|_, sum| self.sha256.is_empty() || self.sha256.contains(sum));
        ensure!(!programs.is_empty(), "the controller has no slipway-agent beside it to hand out");
        let names = |online| -> Vec<NodeName> {
            nodes.iter().filter(|own| !own.current && own.online == online).map(|own| own.node.clone()).collect()
        };
        let (due, offline) = (names(true), names(false));
        let (first, rest) = due.split_at(due.len().min(1));
        for batch in first.chunks(1).chain(rest.chunks(self.batch.get())) {
            let (wait, reconnect_timeout) = (Some(self.wait), Some(self.reconnect_timeout));
            let request = agents::Upgrade {
                nodes: batch.iter().cloned().collect(),
                programs: programs.clone(),
                wait,
                reconnect_timeout,
            };
            let results = run::gather(client, client.call(&request).await?).await?;
            let text = run::describe(&results);
            ensure!(
                results.results.iter().all(|own| own.state == State::Succeeded),
                "the upgrade has stopped:\n{}",
                text.trim_end()
            );
            if output == Output::Text {
                say(text.trim_end());
            }
        }
        output.print(&json!({"upgraded": due, "offline": offline}), || format!("Upgraded {} node(s).", due.len()))?;
        let offline: Vec<_> = offline.iter().map(NodeName::as_str).collect();
        ensure!(offline.is_empty(), "these are offline, and keep their agent: {}", offline.join(", "));
        Ok(())
    }
}
