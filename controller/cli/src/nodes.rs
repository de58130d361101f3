//! `slipway node` and `slipway logs`.

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use slipway_messages::{
    facts::Verdict,
    query::{self, Answer, LogsRequest},
    values::{NodeName, Size, UnitName},
};
use slipway_model::{
    api::{
        kept_etcd,
        nodes::{self, Shown, Summary},
        runs::State,
    },
    manifest::{self, Key, LabelValue},
};

use crate::{
    Session, bad_input,
    client::Client,
    consent::confirm_by_name,
    label,
    leaving::Leave,
    output::{Output, gist, indented, table},
    rollouts::Maintain,
    run::gather,
};

#[derive(Subcommand)]
pub enum Node {
    /// List enrolled nodes
    List {
        /// Only nodes with these labels
        #[arg(short = 'l', long, value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',')]
        selector: Vec<(Key, LabelValue)>,
    },
    /// Show a node's facts, commands and drift
    Show { node: NodeName },
    /// Change the labels that selectors match
    Label {
        node: NodeName,
        /// KEY=VALUE sets a label, and KEY- removes one
        #[arg(required = true)]
        changes: Vec<String>,
    },
    /// Let a node whose token required approval be given work
    Approve {
        node: NodeName,
        /// The key that the machine printed when it joined; no other is then approved
        #[arg(long)]
        key: Option<String>,
    },
    /// Take a node out of its cluster, revoke its credentials and free its name
    Remove {
        #[command(flatten)]
        leave: Leave,
        /// The machine is gone for good: do not wait for a drain or a reset
        #[arg(long)]
        dead: bool,
    },
    /// Take a node out of its cluster, and leave the machine as it is for inspection
    Retain(Leave),
    /// Delete etcd's data, and the key to its Secrets, that a reset or a restore has moved aside on a node
    Erase {
        node: NodeName,
        /// Do not ask for the node's name again
        #[arg(short, long)]
        yes: bool,
    },
    /// Drain nodes in turn, run a command, reboot and uncordon them
    Maintain(Box<Maintain>),
}

impl Node {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (client, output) = (session.connect().await?, session.output);
        match self {
            Self::List { selector } => {
                let listed = client.nodes(selector.into_iter().collect()).await?;
                let header = ["NAME", "AGENT", "CLUSTER", "POOL", "ADDRESSES", "CPUS", "MEMORY", "KVM", "LABELS"];
                output.print(&listed, || {
                    table(header, listed.nodes.iter().map(row)) + &listed.nodes.iter().map(warnings).collect::<String>()
                })
            }
            Self::Show { node } => {
                let shown = client.call(&nodes::Show { node }).await?;
                output.print(&shown, || describe(&shown))
            }
            Self::Label { node, changes } => {
                let mut request = nodes::Label { node, set: Default::default(), remove: Default::default() };
                for change in &changes {
                    match change.strip_suffix('-').filter(|key| !key.contains('=')) {
                        Some(key) => request.remove.extend([key.parse().map_err(bad_input)?]),
                        None => request
                            .set
                            .extend([label(change).map_err(|cause| bad_input(format!("{change}: {cause}")))?]),
                    }
                }
                let node = client.call(&request).await?;
                output.print(&node, || format!("{}: {}", node.name, manifest::spell(&node.labels)))
            }
            Self::Approve { node, key } => {
                let node = client.call(&nodes::Approve { node, key }).await?;
                output.print(&node, || format!("Approved {}, with the key {}.", node.name, node.public_key))
            }
            Self::Remove { leave, dead } => leave.remove(&client, output, dead).await,
            Self::Erase { node, yes } => erase(&client, output, node, yes).await,
            Self::Maintain(maintain) => maintain.run(&client, output).await,
            Self::Retain(leave) => leave.retain(&client, output).await,
        }
    }
}

async fn erase(client: &Client, output: Output, node: NodeName, yes: bool) -> Result<()> {
    let Shown { summary, facts, .. } = client.call(&nodes::Show { node: node.clone() }).await?;
    ensure!(summary.online, "{node} does not answer, and erasing is never queued");
    let kept = facts.map(|facts| facts.kept_etcd).unwrap_or_default();
    let listing: String = kept.iter().map(|kept| format!("\n  {kept}")).collect();
    if !kept.is_empty() {
        confirm_by_name(yes, &format!("This deletes, for good, etcd's data and its key from {node}:{listing}"), &node)?;
        let before = kept.iter().map(|kept| kept.before.clone()).collect();
        let results = gather(client, client.call(&kept_etcd::Erase { node: node.clone(), before }).await?).await?;
        if let Some(result) = results.results.iter().find(|result| result.state != State::Succeeded) {
            bail!("{node}: {}", result.error.as_deref().unwrap_or("no result came; see `slipway node show`"));
        }
    }
    output.print(&json!({"node": node, "erased": kept}), || match kept.is_empty() {
        true => format!("{node} reports no kept data of etcd."),
        false => format!("Erased from {node}:{listing}"),
    })
}

fn warnings(node: &Summary) -> String {
    let all = [
        node.duplicated.then(|| "two live machines hold its key, so neither is granted anything".into()),
        (!node.approved)
            .then(|| format!("it awaits `slipway node approve {}`; its key is {}", node.name, node.public_key)),
        node.shares_ids_with
            .as_ref()
            .map(|other| format!("it has the machine id or product UUID of {other}, as a clone does")),
        (node.keeps_etcd && node.cluster.is_none()).then(|| {
            format!(
                "it keeps a cluster's etcd data and Secrets, and joins no other until `slipway node erase {}`",
                node.name
            )
        }),
    ];
    all.into_iter().flatten().map(|warning: String| format!("\nwarning: {}: {warning}", node.name)).collect()
}

fn row(node: &Summary) -> [String; 9] {
    [
        node.name.to_string(),
        if node.online { "online" } else { "offline" }.into(),
        node.cluster.iter().map(ToString::to_string).collect(),
        node.pool.clone().unwrap_or_default(),
        node.addresses.iter().map(|address| address.addr().to_string()).collect::<Vec<_>>().join(","),
        node.cpus.to_string(),
        Size(node.memory_bytes).rounded(),
        if node.virtualization == Verdict::Usable { "yes" } else { "no" }.into(),
        manifest::spell(&node.labels),
    ]
}

fn describe(Shown { summary, answered, facts, steps, drift, last_seen }: &Shown) -> String {
    let [name, agent, cluster, pool, .., labels] = row(summary);
    let agent = agent + &last_seen.map(|time| format!(", last seen at {time:.0}")).unwrap_or_default();
    let place = if cluster.is_empty() { "-".into() } else { format!("{cluster}, in {pool}") };
    let mut text = format!("{:<16}{name} ({agent})\n{:<16}{place}\n{:<16}{labels}\n", "Node", "Cluster", "Labels");
    text.extend(facts.as_ref().map(ToString::to_string));
    if !steps.is_empty() {
        let rows = steps.iter().map(|step| [step.name.clone(), step.state.as_str().into(), gist(&step.detail)]);
        text += &format!("\n{}\n", table(["STEP", "STATE", "DETAIL"], rows));
    }
    text.extend(
        steps
            .iter()
            .filter(|step| step.state.halts())
            .map(|step| format!("\n{}:\n{}", step.name, indented(&step.detail))),
    );
    if steps.iter().all(|step| step.state.succeeded()) {
        text.extend(drift.iter().map(|drift| format!("\nDrift: {drift}")));
    }
    if summary.online && *answered == Some(false) {
        text += &format!("\nwarning: {name}: its agent did not answer just now, so this may be out of date");
    }
    text + &warnings(summary)
}

#[derive(Args)]
pub struct Logs {
    node: NodeName,
    /// The systemd unit, such as kubelet
    #[arg(short, long, default_value = "slipway-agent", value_parser = UnitName::or_service)]
    unit: UnitName,
    /// How many lines, at most 1000
    #[arg(short = 'n', long, default_value_t = 50)]
    lines: u16,
}

impl Logs {
    pub async fn run(self, session: &Session) -> Result<()> {
        let request = LogsRequest { unit: Some(self.unit.clone()), lines: Some(self.lines) };
        let answer: Answer<query::Logs> = session.connect().await?.ask_node(&self.node, "logs", &request).await?;
        session.output.print(&answer, || match &answer.body.lines[..] {
            [] => format!("{} has logged nothing for {}.", self.node, self.unit),
            lines => lines.join("\n"),
        })
    }
}
