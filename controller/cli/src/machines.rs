//! `slipway machine`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use slipway_messages::{
    Problem,
    values::{Name, NodeName},
};
use slipway_model::{
    api::{
        leaving::Discard,
        machines::{self, Listed, Summary, Switched},
    },
    infrastructure::{Inventory, Power},
};

use crate::{
    Session,
    client::{Client, insist},
    consent::{GiveUp, confirm_by_name},
    output::{Output, table},
};

/// As long as a VM that is being deleted has to shut down.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Subcommand)]
pub enum Machine {
    /// Show a cluster's VMs, as its platform sees them now
    List {
        /// [default: the only one]
        cluster: Option<Name>,
    },
    /// Start a VM
    Start {
        #[command(flatten)]
        target: Target,
        /// Even one that has left its cluster, and that `machine stop` did not stop
        #[arg(long)]
        force: bool,
        /// Do not wait until it runs
        #[arg(long)]
        no_wait: bool,
    },
    /// Shut a VM down with no drain, and keep it off
    Stop {
        #[command(flatten)]
        disruption: Disruption,
        /// Cut its power
        #[arg(long)]
        hard: bool,
        /// Do not wait until it is off
        #[arg(long)]
        no_wait: bool,
    },
    /// Reboot a VM with no drain
    Reboot(Disruption),
    /// Show the images, flavours, networks and storage of a cluster's platform
    Inventory {
        /// [default: the only one]
        cluster: Option<Name>,
    },
    /// Delete a VM that was retained, or that has not become a node; its persistent disks stay
    Delete {
        machine: NodeName,
        /// Do not ask for its name again
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        give_up: GiveUp,
    },
}

#[derive(Args)]
pub struct Target {
    /// Its host name, or the name of its VM
    machine: NodeName,
    /// Only if it is this cluster's
    #[arg(long)]
    cluster: Option<Name>,
}

#[derive(Args)]
pub struct Disruption {
    #[command(flatten)]
    target: Target,
    /// Even if that costs etcd's quorum or the endpoint, or cuts into work on the node
    #[arg(long)]
    force: bool,
    /// Do not ask for its name again
    #[arg(short, long)]
    yes: bool,
}

impl Machine {
    pub async fn run(self, session: &Session) -> Result<()> {
        let output = session.output;
        match self {
            Self::List { cluster } => {
                let listed = list(&session.connect().await?, cluster).await?;
                output.print(&listed, || describe(&listed))
            }
            Self::Start { target: Target { machine, cluster }, force, no_wait } => {
                let client = session.connect().await?;
                let switched = client.call(&machines::Start { cluster, machine, force }).await?;
                follow(&client, output, &switched, Power::Running, no_wait).await
            }
            Self::Stop {
                disruption: Disruption { target: Target { machine, cluster }, force, yes },
                hard,
                no_wait,
            } => {
                let what = if hard { "cuts the VM's power" } else { "shuts the VM down" };
                confirm_by_name(yes, &format!("This {what} with no drain, and it stays off."), &machine)?;
                let client = session.connect().await?;
                let switched = client.call(&machines::Stop { cluster, machine, hard, force }).await?;
                follow(&client, output, &switched, Power::Stopped, no_wait).await
            }
            Self::Reboot(Disruption { target: Target { machine, cluster }, force, yes }) => {
                confirm_by_name(yes, "This reboots the VM with no drain.", &machine)?;
                let switched = session.connect().await?.call(&machines::Reboot { cluster, machine, force }).await?;
                output.print(&switched, || format!("{} has been asked to reboot.", switched.machine))
            }
            Self::Inventory { cluster } => {
                let inventory = session.connect().await?.call(&machines::Offers { cluster }).await?;
                output.print(&inventory, || describe_inventory(&inventory))
            }
            Self::Delete { machine, yes, give_up } => {
                confirm_by_name(yes, "This deletes the VM, and all its disks but the persistent ones.", &machine)?;
                let request = Discard { machine, give_up_volumes: give_up.names() };
                let discarded = session.connect().await?.call(&request).await?;
                output.print(&discarded, || {
                    format!("{} is being deleted. Follow it with `slipway status`.", discarded.vm)
                })
            }
        }
    }
}

async fn list(client: &Client, cluster: Option<Name>) -> Result<Listed> {
    let mut listed = client.call(&machines::List { cluster, machine: None, after: None }).await?;
    while let after @ Some(_) = listed.next.take() {
        let more = client.call(&machines::List { cluster: Some(listed.cluster.clone()), machine: None, after }).await?;
        listed.machines.extend(more.machines);
        listed.next = more.next;
    }
    Ok(listed)
}

async fn follow(client: &Client, output: Output, switched: &Switched, wanted: Power, no_wait: bool) -> Result<()> {
    let name = &switched.machine;
    let (verb, state, help) = match wanted {
        Power::Running => ("start", "running", "see its console on the platform"),
        _ => ("stop", "off", "--hard cuts its power"),
    };
    if no_wait {
        return output.print(switched, || format!("{name} has been asked to {verb}."));
    }
    let request = machines::List { cluster: Some(switched.cluster.clone()), machine: Some(name.clone()), after: None };
    let began = Instant::now();
    loop {
        match insist(async || client.call(&request).await).await?.machines.pop() {
            Some(vm) if vm.power == Some(wanted) => return output.print(switched, || format!("{name} is {state}.")),
            Some(Summary { power: None, problem: None, .. }) | None => bail!("the VM {} is gone", switched.vm),
            Some(vm) if began.elapsed() > PATIENCE => {
                bail!(vm.problem.unwrap_or(Problem::new(format!("{name} is not {state} after 5 min")).help(help)))
            }
            Some(_) => {}
        }
        tokio::time::sleep((began.elapsed() / 4).clamp(Duration::from_millis(200), Duration::from_secs(5))).await;
    }
}

fn describe(listed: &Listed) -> String {
    let row = |vm: &Summary| {
        let power = match vm.power {
            Some(Power::Running) => "running",
            Some(Power::Stopped) => "stopped",
            Some(Power::Changing) => "changing",
            None if vm.problem.is_some() => "unknown",
            None => "no VM",
        };
        [
            vm.name.to_string(),
            vm.pool.clone(),
            vm.vm.clone(),
            vm.zone.clone().unwrap_or_default(),
            vm.address.iter().map(ToString::to_string).collect(),
            vm.phase.map_or("Node".into(), |phase| phase.to_string()),
            format!("{power}{}", if vm.stopped { " (machine stop)" } else { "" }),
        ]
    };
    let mut problems = Vec::from_iter(listed.machines.iter().filter_map(|vm| Some((&vm.name, vm.problem.as_ref()?))));
    problems.dedup_by_key(|(_, why)| *why);
    let problems: String = problems.iter().map(|(name, why)| format!("\nwarning: {name}: {why}\n")).collect();
    let header = ["MACHINE", "POOL", "VM", "ZONE", "ADDRESS", "PHASE", "POWER"];
    format!("{}\n{problems}", table(header, listed.machines.iter().map(row)))
}

fn describe_inventory(Inventory { images, flavors, networks, storage }: &Inventory) -> String {
    let kinds = [("image", images), ("flavour", flavors), ("network", networks), ("storage", storage)];
    let rows = kinds.iter().flat_map(|(kind, offers)| {
        offers.iter().flatten().map(|offer| {
            let [id, about] = [&offer.id, &offer.about].map(|text| text.clone().unwrap_or_default());
            [kind.to_string(), offer.name.clone(), id, about]
        })
    });
    let unlisted = Vec::from_iter(kinds.iter().filter(|(_, offers)| offers.is_none()).map(|(kind, _)| *kind));
    let listed = table(["KIND", "NAME", "ID", "ABOUT"], rows);
    match unlisted.len() {
        0 => listed,
        4 => "The driver lists nothing, so `slipway plan` checks no names.".into(),
        _ => {
            format!("{listed}\n\nThe driver does not list these, so `slipway plan` takes any: {}.", unlisted.join(", "))
        }
    }
}
