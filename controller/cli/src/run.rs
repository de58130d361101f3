//! `slipway run`.

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use slipway_messages::values::{CommandId, NodeName, Period};
use slipway_model::api::runs::{self, NodeResult, Results, State};
use slipway_model::manifest::{Key, LabelValue};

use crate::{Session, client::Client, label, output::indented};

#[derive(Args)]
#[command(group(ArgGroup::new("targets").required(true)))]
pub struct Run {
    /// A node, by name; may be repeated
    #[arg(short, long = "node", value_name = "NAME", value_delimiter = ',', group = "targets")]
    nodes: Vec<NodeName>,
    /// The nodes with these labels
    #[arg(short = 'l', long, value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',', group = "targets")]
    selector: Vec<(Key, LabelValue)>,
    /// Every enrolled node
    #[arg(long, group = "targets")]
    all: bool,
    /// Run nothing, and show the results of an earlier run
    #[arg(long, value_name = "ID", group = "targets", conflicts_with_all = ["command", "queue"])]
    show: Option<CommandId>,
    /// How long the command may run on a node
    #[arg(long, default_value_t = runs::DEFAULT_TIMEOUT)]
    timeout: Period,
    /// Keep it for nodes that are offline, and run it when they return
    #[arg(long)]
    queue: bool,
    /// How long a queued command is kept
    #[arg(long, default_value_t = runs::DEFAULT_QUEUE, requires = "queue")]
    expires: Period,
    /// One word is a script for /bin/sh, and `-` reads that from standard input; several are a program and its arguments
    #[arg(required_unless_present = "show", trailing_var_arg = true)]
    command: Vec<String>,
}

impl Run {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        let first = match self.show {
            Some(id) => client.call(&runs::Show { id, after: None }).await?,
            None => {
                let (nodes, selector) = (self.nodes.into_iter().collect(), self.selector.into_iter().collect());
                let (command, timeout, queue) =
                    (script(&self.command)?.into(), Some(self.timeout), self.queue.then_some(self.expires));
                // With the id in hand at once, a restart of the controller loses nothing.
                client
                    .call(&runs::Start { command, nodes, selector, all: self.all, timeout, queue, wait: Some(false) })
                    .await?
            }
        };
        let id = first.id.clone();
        let results =
            gather(&client, first).await.with_context(|| format!("the run goes on; see `slipway run --show {id}`"))?;
        session.output.print(&results, || describe(&results))?;

        let failed =
            results.results.iter().filter(|result| !matches!(result.state, State::Succeeded | State::Queued)).count();
        ensure!(failed == 0, "it did not succeed on {failed} of {} node(s)", results.results.len());
        Ok(())
    }
}

pub fn script(words: &[String]) -> Result<String> {
    Ok(match words {
        [dash] if dash == "-" => std::io::read_to_string(std::io::Read::take(std::io::stdin(), 1 << 20))?,
        [script] => script.clone(),
        _ => words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect::<Vec<_>>().join(" "),
    })
}

pub async fn gather(client: &Client, mut results: Results) -> Result<Results> {
    while !results.settled {
        results = client.poll(&runs::Show { id: results.id.clone(), after: None }).await?;
    }
    while let after @ Some(_) = results.next.take() {
        let more = client.call(&runs::Show { id: results.id.clone(), after }).await?;
        results.results.extend(more.results);
        results.next = more.next;
    }
    Ok(results)
}

pub fn describe(Results { id, expires, results, .. }: &Results) -> String {
    let mut text = String::new();
    for NodeResult { node, state, stdout, stderr, truncated, error, .. } in results {
        let verdict = match (state, error) {
            (State::Queued | State::Unanswered, _) => continue,
            (State::Succeeded, _) => "ok".into(),
            (State::Failed, Some(error)) => format!("failed: {error}"),
            (_, error) => format!("interrupted: {}", error.as_deref().unwrap_or("it started, and no result has come")),
        };
        let note = if *truncated { " (only the end of its output is kept)" } else { "" };
        text += &format!("{node}: {verdict}{note}\n{}{}", indented(stdout), indented(stderr));
    }
    let names = |wanted| {
        results
            .iter()
            .filter(|result| result.state == wanted)
            .map(|result| result.node.as_str())
            .collect::<Vec<_>>()
            .join(", ")
    };
    let (unanswered, queued) = (names(State::Unanswered), names(State::Queued));
    if !unanswered.is_empty() {
        text += &format!("No answer, so not run: {unanswered}\n");
    }
    if !queued.is_empty() {
        text +=
            &format!("Queued until {expires:.0}: {queued}\nSee the results later with `slipway run --show {id}`.\n");
    }
    text
}
