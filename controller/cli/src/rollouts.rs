//! `slipway rollout`, `adopt` and `node maintain`.

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;
use slipway_messages::values::{Name, NodeName, Period};
use slipway_model::{
    api::{
        operations::Kind,
        rollouts::{self, Batches, Maintaining},
    },
    manifest::{Key, LabelValue},
};

use crate::{
    Session,
    client::Client,
    consent::{Consent, Stakes},
    label,
    output::Output,
    progress::Follow,
    run::script,
};

#[derive(Args)]
pub struct Which {
    /// [default: the only one]
    pub cluster: Option<Name>,
}

#[derive(Subcommand)]
pub enum Rollout {
    /// Begin no more turns, and let no node leave; one that is being changed or reset finishes
    Pause(Which),
    /// Let a paused rollout go on
    Resume {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        follow: Follow,
    },
    /// Try again a rollout that has stopped, and each step that failed
    Retry {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        follow: Follow,
    },
}

impl Rollout {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        let (ordered, follow) = match self {
            Self::Pause(Which { cluster }) => {
                let ordered = client.call(&rollouts::Pause { cluster }).await?;
                return session.output.print(&ordered, || format!("Paused the rollout of {}.", ordered.cluster));
            }
            Self::Resume { which, follow } => {
                (client.call(&rollouts::Resume { cluster: which.cluster }).await?, follow)
            }
            Self::Retry { which, follow } => (client.call(&rollouts::Retry { cluster: which.cluster }).await?, follow),
        };
        follow.to_its_end(&client, &ordered.cluster, None, session.output, json!(ordered)).await
    }
}

#[derive(Args)]
pub struct Adopt {
    cluster: Name,
}

impl Adopt {
    pub async fn run(self, session: &Session) -> Result<()> {
        let adopted = session.connect().await?.call(&rollouts::Adopt { cluster: self.cluster }).await?;
        if adopted.has_retired_cas {
            eprintln!(
                "warning: the CAs were rotated after the backup, and no control plane has handed in the new keys, so an `apply` \
                 brings the old ones back\nhelp: start a control plane and restore the backup anew; or `slipway rotate ca` once the cluster works"
            );
        }
        session.output.print(&adopted, || {
            let dropped: String = adopted.dropped.iter().map(|name| format!("{name} has left it since the backup.\n")).collect();
            format!(
                "Adopted cluster {}, with the assignments of {} node(s) that were ahead. No node was changed.\n{dropped}\
                 Now `slipway plan` and `apply` the manifest that it was last given.",
                adopted.cluster,
                adopted.taken.len()
            )
        })
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("targets").required(true)))]
pub struct Maintain {
    /// A node, by name; may be repeated
    #[arg(short, long = "node", value_name = "NAME", value_delimiter = ',', group = "targets")]
    nodes: Vec<NodeName>,
    /// The cluster's nodes with these labels
    #[arg(short = 'l', long, value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',', group = "targets")]
    selector: Vec<(Key, LabelValue)>,
    /// Every node of the cluster
    #[arg(long, group = "targets")]
    all: bool,
    /// Maintain no more nodes; one whose turn has begun finishes
    #[arg(long, group = "targets", conflicts_with_all = ["command", "no_reboot", "plan"])]
    cancel: bool,
    /// [default: that of the nodes, or the only one]
    #[arg(long)]
    cluster: Option<Name>,
    /// Leave out the reboot
    #[arg(long)]
    no_reboot: bool,
    /// Reboot also a node that `slipway doctor` finds fault with
    #[arg(long, conflicts_with_all = ["no_reboot", "cancel"])]
    unchecked: bool,
    /// How long the command may run on a node
    #[arg(long, default_value_t = rollouts::DEFAULT_MAINTENANCE_TIMEOUT)]
    command_timeout: Period,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    follow: Follow,
    /// As for `slipway run`; with none, the nodes are only rebooted
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

impl Maintain {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        if self.cancel {
            let ordered = client.call(&rollouts::CancelMaintenance { cluster: self.cluster }).await?;
            return output.print(&ordered, || format!("No more nodes of {} are maintained.", ordered.cluster));
        }
        let request = rollouts::Maintain {
            cluster: self.cluster,
            nodes: self.nodes.into_iter().collect(),
            selector: self.selector.into_iter().collect(),
            all: self.all,
            command: (!self.command.is_empty()).then(|| script(&self.command)).transpose()?.map(Into::into),
            timeout: Some(self.command_timeout),
            reboot: Some(!self.no_reboot),
            unchecked: self.unchecked,
            dry_run: true,
        };
        let plan = client.call(&request).await?;
        let stakes = Stakes::Destructive { has_read_stdin: self.command == ["-"] };
        if self.consent.to(stakes, output, &plan, &describe(&plan, &request))? {
            // By name, so that they are those that were shown.
            let nodes = plan.pools.iter().flat_map(|batches| batches.nodes.clone()).collect();
            let request =
                rollouts::Maintain { nodes, selector: Default::default(), all: false, dry_run: false, ..request };
            let ordered = client.call(&request).await?;
            self.follow.to_its_end(client, &plan.cluster, Some(Kind::Maintenance), output, json!(ordered)).await?;
        }
        Ok(())
    }
}

fn describe(plan: &Maintaining, request: &rollouts::Maintain) -> String {
    let pools = plan.pools.iter().map(|Batches { pool, nodes, max_unavailable }| {
        format!(
            "  {pool}, {max_unavailable} at a time: {}\n",
            nodes.iter().map(NodeName::as_str).collect::<Vec<_>>().join(", ")
        )
    });
    let run = if request.command.is_some() { "    run     the command\n" } else { "" };
    let reboot = if request.reboot == Some(true) { "    REBOOT\n" } else { "" };
    let (cluster, pools) = (&plan.cluster, pools.collect::<String>());
    format!(
        "Maintain nodes of {cluster}\n{pools}\nOn each:\n    DRAIN   its pods\n{run}{reboot}    uncordon it, once it is healthy"
    )
}
