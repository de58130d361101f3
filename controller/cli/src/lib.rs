//! The `slipway` command.

mod addons;
mod agents;
mod apply;
mod backups;
mod brokers;
mod bundle;
mod bundles;
mod client;
mod clusters;
mod consent;
mod convert;
mod diagnosis;
mod disks;
mod events;
mod example;
mod files;
mod history;
mod leaving;
mod login;
mod machines;
mod nodes;
mod offsite;
mod operations;
mod output;
mod progress;
mod questions;
mod registered;
mod rollouts;
mod rotations;
mod run;
mod scaling;
mod sessions;
mod setup;
mod snapshot_files;
mod snapshots;
mod takeover;
mod users;
mod zones;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use slipway_installation::directory::Directory;
use slipway_messages::query::Error;
use slipway_model::manifest::{Key, LabelValue};

use self::output::{Output, say};
use crate::output::remark;

/// Builds Kubernetes clusters on your own machines.
///
/// Exit status: 0 done, 1 failed, 2 bad input or usage.
#[derive(Parser)]
#[command(name = "slipway", version)]
struct Cli {
    #[command(flatten)]
    session: Session,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Args)]
struct Session {
    #[command(flatten)]
    directory: Directory,
    #[arg(short, long, global = true, value_enum, default_value_t)]
    output: Output,
}

#[derive(Subcommand)]
enum Verb {
    /// Make the keys and the broker's configuration for a new installation
    Init(setup::Init),
    /// Join tokens, with which machines enrol
    #[command(subcommand)]
    Token(setup::Token),
    /// Enrolled machines
    #[command(subcommand)]
    Node(nodes::Node),
    /// VMs that a driver has made, and what its platform makes them of
    #[command(subcommand)]
    Machine(machines::Machine),
    /// Availability zones
    #[command(subcommand)]
    Zone(zones::Zone),
    /// The disks of nodes
    #[command(subcommand)]
    Disk(disks::Disk),
    /// Programs and images for a site with no internet
    #[command(subcommand)]
    Bundle(bundles::Bundle),
    /// Print a manifest that fits the nodes that are enrolled and free
    Example(example::Example),
    /// Check a manifest, with no controller
    Validate(apply::File),
    /// Print the native manifest that Cluster API objects or kubeadm's configuration stand for, with no controller
    Convert(convert::Convert),
    /// Show what apply would do
    Plan(apply::Propose),
    /// Create or change a cluster, and follow it until it is Ready or stuck
    Apply(apply::Apply),
    /// Print a cluster's manifest as it was applied, with references in the place of its secrets
    Get(history::Get),
    /// List the revisions of a cluster's manifest: who changed what, and when
    History(rollouts::Which),
    /// Plan an earlier revision of a cluster's manifest, and apply it with your consent
    Rollback(history::Rollback),
    /// Show how far clusters have come, and what is stuck
    Status(clusters::Status),
    /// Give a pool another size, within its autoscale, and change nothing else
    Scale(scaling::Scale),
    /// Print a kubeconfig
    Kubeconfig(clusters::Kubeconfig),
    /// Reset a cluster's nodes, keeping their volumes, delete the VMs made for it, and forget it
    Delete(clusters::Delete),
    /// Print the manifest that describes a running kubeadm cluster, and change nothing
    Import(takeover::Import),
    /// Stop managing a cluster, and reset nothing
    Release(takeover::Release),
    /// Storage, metrics, pod networks and the rest of a cluster's platform
    #[command(subcommand)]
    Addon(addons::Addon),
    /// Clusters, and registering those that Slipway did not build
    #[command(subcommand)]
    Cluster(registered::Cluster),
    /// Print a link that signs a browser in to the dashboard
    Dashboard,
    /// Bearer tokens for the HTTP API
    #[command(subcommand)]
    ApiToken(sessions::ApiToken),
    /// Hold back, or go on with, the changes that nodes take turns at
    #[command(subcommand)]
    Rollout(rollouts::Rollout),
    /// Restores, rotations, maintenance, removals, deletions and upgrades of agents
    #[command(subcommand)]
    Operation(operations::Operation),
    /// Replace a cluster's keys, or the controller's
    #[command(subcommand)]
    Rotate(rotations::Rotate),
    /// A cluster's etcd: its snapshots, restores and upkeep
    #[command(subcommand)]
    Etcd(snapshots::Etcd),
    /// Write one encrypted file from which this installation can be rebuilt
    Backup(backups::Backup),
    /// Copies of this installation and its snapshots, in a bucket or a directory
    #[command(subcommand)]
    Offsite(offsite::Offsite),
    /// Rebuild an installation from a backup or a copy off the site, in a directory that has none
    Restore(backups::Restore),
    /// Make a frozen cluster's record agree with its nodes, and change none of them
    Adopt(rollouts::Adopt),
    /// Try pod traffic across nodes, a Service, DNS and the endpoint
    Verify(diagnosis::Verify),
    /// Say whether each node would come back from a reboot
    Doctor(questions::Doctor),
    /// Gather facts, journals and logs, with secrets removed
    SupportBundle(diagnosis::SupportBundle),
    /// See which agents answer
    Ping(questions::Ping),
    /// Say which files on nodes differ from a file of commands, Ignition or cloud-config
    Compare(questions::Compare),
    /// The agent that each node runs
    #[command(subcommand)]
    Agent(agents::Agent),
    /// The addresses at which nodes look for a broker
    #[command(subcommand)]
    Broker(brokers::Broker),
    /// People and programs that may use Slipway
    #[command(subcommand)]
    User(users::User),
    /// List who asked for what, and how it ended
    Audit(users::Audit),
    /// Run a command once on nodes, and gather the results
    Run(run::Run),
    /// Show the end of a unit's log on a node; works with the controller down
    Logs(nodes::Logs),
    /// Show what has happened
    Events(events::Events),
    /// Print a manifest's JSON Schema, for editors
    Schema(apply::Schema),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages
    #[command(hide = true)]
    Manual { directory: std::path::PathBuf },
}

pub fn main() -> ExitCode {
    let Cli { session, verb } = Cli::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(dispatch(verb, &session))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            remark(&format!("error: {error:#}"));
            ExitCode::from(if error.downcast_ref::<Error>().is_some_and(|error| error.code == 400) { 2 } else { 1 })
        }
    }
}

async fn dispatch(verb: Verb, session: &Session) -> Result<()> {
    match verb {
        Verb::Init(init) => init.run(session),
        Verb::Token(token) => token.run(session).await,
        Verb::Node(node) => node.run(session).await,
        Verb::Machine(machine) => machine.run(session).await,
        Verb::Zone(zone) => zone.run(session).await,
        Verb::Disk(disk) => disk.run(session).await,
        Verb::Bundle(bundle) => bundle.run(session).await,
        Verb::Example(example) => example.run(session).await,
        Verb::Validate(file) => file.validate(session),
        Verb::Convert(convert) => convert.run(session),
        Verb::Plan(plan) => plan.run(session).await,
        Verb::Get(get) => get.run(session).await,
        Verb::History(which) => history::list(which.cluster, session).await,
        Verb::Rollback(rollback) => rollback.run(session).await,
        Verb::Apply(apply) => apply.run(session).await,
        Verb::Status(status) => status.run(session).await,
        Verb::Kubeconfig(kubeconfig) => kubeconfig.run(session).await,
        Verb::Delete(delete) => delete.run(session).await,
        Verb::Import(import) => import.run(session).await,
        Verb::Scale(scale) => scale.run(session).await,
        Verb::Release(release) => release.run(session).await,
        Verb::Addon(addon) => addon.run(session).await,
        Verb::Cluster(cluster) => cluster.run(session).await,
        Verb::Dashboard => sessions::dashboard(session).await,
        Verb::ApiToken(token) => token.run(session).await,
        Verb::Rollout(rollout) => rollout.run(session).await,
        Verb::Operation(operation) => operation.run(session).await,
        Verb::Rotate(rotate) => rotate.run(session).await,
        Verb::Etcd(etcd) => etcd.run(session).await,
        Verb::Backup(backup) => backup.create(session).await,
        Verb::Offsite(offsite) => offsite.run(session).await,
        Verb::Restore(backup) => backup.run(session).await,
        Verb::Adopt(adopt) => adopt.run(session).await,
        Verb::Verify(verify) => verify.run(session).await,
        Verb::Doctor(doctor) => doctor.run(session).await,
        Verb::SupportBundle(bundle) => bundle.run(session).await,
        Verb::Run(run) => run.run(session).await,
        Verb::Logs(logs) => logs.run(session).await,
        Verb::Events(events) => events.run(session).await,
        Verb::Schema(schema) => schema.run(),
        Verb::Ping(ping) => ping.run(session).await,
        Verb::Compare(compare) => compare.run(session).await,
        Verb::Agent(agent) => agent.run(session).await,
        Verb::Broker(broker) => broker.run(session).await,
        Verb::User(user) => user.run(session).await,
        Verb::Audit(audit) => audit.run(session).await,
        Verb::Completions { shell } => print_completions(shell, Cli::command()),
        Verb::Manual { directory } => Ok(clap_mangen::generate_to(Cli::command(), directory)?),
    }
}

pub fn print_completions(shell: clap_complete::Shell, mut command: clap::Command) -> Result<()> {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    say(&String::from_utf8(script)?);
    Ok(())
}

/// For exit status 2.
fn bad_input(message: impl Into<String>) -> anyhow::Error {
    Error::new(400, message).into()
}

/// `KEY=VALUE`.
fn label(text: &str) -> Result<(Key, LabelValue), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.parse()?, value.parse()?))
}
