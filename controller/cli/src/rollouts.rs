//! `slipway rollout`, `adopt` and `node maintain`.

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;
use slipway_messages::values::{Name, NodeName, Period};
use slipway_model::{
    api::{
        operations::Kind,
        rollouts::{self, Batches, Maintaining},
    },
    manifest::{Key, LabelValue},
    plan::window_note,
};

use crate::{
    Session,
    client::Client,
    consent::{Consent, Stakes},
    label,
    output::{Output, remark},
    progress::Follow,
    run::script,
};

#[derive(Args)]
pub struct Which {
    /// [default: the only one]
    pub cluster: Option<Name>,
}

#[derive(Args)]
pub struct Now {
    /// Do not wait for the cluster's maintenance window
    #[arg(long)]
    now: bool,
}

impl Now {
    pub fn is_given(&self) -> bool {
        self.now
    }

    /// After the order, since each order makes the window hold again.
    pub async fn tell(&self, client: &Client, cluster: &Name) -> Result<()> {
        if self.now {
            let told = client.call(&rollouts::Now { cluster: Some(cluster.clone()) }).await;
            told.context("the order is stored, and waits for the maintenance window")?;
        }
        Ok(())
    }
}

#[derive(Subcommand)]
pub enum Rollout {
    /// Begin no more turns, and let no node leave; one that is being changed or reset finishes
    Pause(Which),
    /// Let a paused rollout go on; with --now, also one that waits for the maintenance window
    Resume {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        now: Now,
        #[command(flatten)]
        follow: Follow,
    },
    /// Try again a rollout that has stopped, and each step that failed
    Retry {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        now: Now,
        #[command(flatten)]
        follow: Follow,
    },
}

impl Rollout {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        let (ordered, now, follow) = match self {
            Self::Pause(Which { cluster }) => {
                let ordered = client.call(&rollouts::Pause { cluster }).await?;
                return session.output.print(&ordered, || format!("Paused the rollout of {}.", ordered.cluster));
            }
            Self::Resume { which, now, follow } => {
                (client.call(&rollouts::Resume { cluster: which.cluster }).await?, now, follow)
            }
            Self::Retry { which, now, follow } => {
                (client.call(&rollouts::Retry { cluster: which.cluster }).await?, now, follow)
            }
        };
        now.tell(&client, &ordered.cluster).await?;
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
            remark(
                "warning: the CAs were rotated after the backup, and no control plane has handed in the new keys, so an `apply` \
                 brings the old ones back\nhelp: start a control plane and restore the backup anew; or `slipway rotate ca` once the cluster works",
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
    /// Maintain no more nodes, now or on a schedule; one whose turn has begun finishes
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
    /// Reboot only the nodes that ask for it, by /run/reboot-required or /run/reboot-needed
    #[arg(long, conflicts_with_all = ["no_reboot", "cancel"])]
    if_required: bool,
    /// Do it again so often, such as 7d; it takes the place of an earlier schedule
    #[arg(long, conflicts_with = "cancel")]
    every: Option<Period>,
    #[command(flatten)]
    now: Now,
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
            let begun = "One whose turn has begun finishes it, with its reboot";
            return output.print(&ordered, || format!("No more nodes of {} begin a turn. {begun}.", ordered.cluster));
        }
        // As a word of the command, it would be dropped unseen. Only after a script is `--now` surely no program's.
        let follows_script = self.command.first().is_some_and(|first| first.contains(char::is_whitespace));
        let is_own = |word: &&String| {
            ["--every", "--if-required", "--no-reboot", "--plan"]
                .iter()
                .any(|flag| word.split('=').next() == Some(flag))
                || (follows_script && word.starts_with("--"))
        };
        if let Some(flag) = self.command.iter().skip(1).find(is_own) {
            let help = "put Slipway's flags before it; if this one is the command's, quote all of that as one word";
            return Err(crate::bad_input(format!("{flag} comes after the command\nhelp: {help}")));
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
            if_required: self.if_required,
            every: self.every,
            dry_run: true,
        };
        let mut plan = client.call(&request).await?;
        if plan.pools.is_empty() && self.every.is_none() {
            return report_that_none_asks(output, &plan);
        } else if self.now.is_given() {
            plan.window_opens = None;
        }
        let stakes = Stakes::Destructive { has_read_stdin: self.command == ["-"] };
        if !self.consent.to(stakes, output, &plan, &describe(&plan, &request))? {
            return Ok(());
        }
        let mut request = rollouts::Maintain { cluster: Some(plan.cluster.clone()), dry_run: false, ..request };
        if self.every.is_none() {
            // By name, so that they are those that were shown.
            request.nodes = plan.pools.iter().flat_map(|batches| batches.nodes.clone()).collect();
            (request.selector, request.all) = Default::default();
        }
        let mut ordered = client.call(&request).await?;
        if self.every.is_none() {
            // This request did not name them.
            ordered.unanswered.extend(plan.unanswered);
            if ordered.pools.is_empty() {
                return report_that_none_asks(output, &ordered);
            }
        }
        self.now.tell(client, &plan.cluster).await?;
        match self.every {
            Some(_) => {
                output.print(&ordered, || "It is scheduled. Follow it with `slipway status`; --cancel ends it.".into())
            }
            None => {
                self.follow.to_its_end(client, &plan.cluster, Some(Kind::Maintenance), output, json!(ordered)).await
            }
        }
    }
}

fn report_that_none_asks(output: Output, plan: &Maintaining) -> Result<()> {
    let answering = if plan.unanswered.is_empty() { "" } else { " that answers" };
    output.print(plan, || format!("No node of {}{answering} asks for a reboot.", plan.cluster))?;
    doubt(plan).map_or(Ok(()), |doubt| bail!(doubt))
}

fn doubt(plan: &Maintaining) -> Option<String> {
    let names: Vec<_> = plan.unanswered.iter().map(NodeName::as_str).collect();
    (!names.is_empty()).then(|| format!("these did not answer, and may need a reboot: {}", names.join(", ")))
}

fn describe(plan: &Maintaining, request: &rollouts::Maintain) -> String {
    let pools = plan.pools.iter().map(|Batches { pool, nodes, max_unavailable }| {
        format!(
            "  {pool}, {max_unavailable} at a time: {}\n",
            nodes.iter().map(NodeName::as_str).collect::<Vec<_>>().join(", ")
        )
    });
    let run = if request.command.is_some() { "    run     the command\n" } else { "" };
    let reboot = match (request.reboot, request.if_required) {
        (Some(true), true) => "    REBOOT  it, if it asks for that\n",
        (Some(true), false) => "    REBOOT\n",
        _ => "",
    };
    let whom = slipway_model::api::runs::spell_targets(&request.nodes, &request.selector, request.all);
    let asking = if request.if_required && request.command.is_none() { " and ask for a reboot" } else { "" };
    let notes = [
        request.every.map(|every| {
            format!("The first round is due now, and another every {every}. Each takes those of {whom} that are online{asking}.")
        }),
        doubt(plan).map(|doubt| format!("warning: {doubt}")),
        plan.replaces.as_ref().map(|old| format!("It REPLACES the schedule of {old}.")),
        plan.window_opens.map(window_note),
    ];
    let notes: String = notes.into_iter().flatten().map(|note| format!("\n\n{note}")).collect();
    let pools =
        if plan.pools.is_empty() { "  none has asked for a reboot\n".into() } else { pools.collect::<String>() };
    let cluster = &plan.cluster;
    format!(
        "Maintain nodes of {cluster}\n{pools}\nOn each:\n    DRAIN   its pods\n{run}{reboot}    uncordon it, once it is healthy{notes}"
    )
}
