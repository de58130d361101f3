//! `slipway etcd`.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;
use slipway_messages::values::{Name, NodeName, Period, Size};
use slipway_model::api::{
    operations::Kind,
    snapshots::{self, Founding, Listed, Restoring, Summary},
};

use crate::{
    Session,
    backups::Passphrase,
    client::Client,
    consent::{Consent, Stakes, confirm_by_name},
    operations,
    output::{Output, remark, say, table},
    progress::Follow,
    rollouts::Which,
    snapshot_files,
};

/// For a request that reads or writes a whole snapshot.
pub const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Subcommand)]
pub enum Etcd {
    /// Take a snapshot, which the controller keeps
    Snapshot(Which),
    /// List the snapshots
    List {
        /// [default: all of them]
        cluster: Option<Name>,
    },
    /// Erase a snapshot
    Remove { snapshot: Name },
    /// Erase many snapshots
    Prune(Prune),
    /// Give etcd's free space back, one member at a time, and clear a NOSPACE alarm
    Defrag {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        follow: Follow,
    },
    /// Write a snapshot and the keys of its Secrets into one encrypted file, on the controller's machine
    Export {
        /// Its id, or a cluster's name for the newest proven one
        snapshot: Name,
        file: PathBuf,
        #[command(flatten)]
        passphrase: Passphrase,
    },
    /// Take an export or a stray back in, on the controller's machine
    Import {
        file: PathBuf,
        #[command(flatten)]
        passphrase: Passphrase,
    },
    /// Take a cluster back to a snapshot; this needs no quorum
    Restore {
        /// Its id, or a cluster's name for the newest proven one
        snapshot: Name,
        /// A control plane that is gone for good; may be repeated
        #[arg(long, value_name = "NODE", value_delimiter = ',')]
        dead: Vec<NodeName>,
        /// If no control plane is left, take only these enrolled nodes [default: any that the manifest selects]
        #[arg(long, value_name = "NODE", value_delimiter = ',')]
        onto: Vec<NodeName>,
        /// Call off its restore, unless etcd is being replaced already
        #[arg(long, conflicts_with_all = ["dead", "onto", "plan"])]
        cancel: bool,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        follow: Follow,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).multiple(true)))]
pub struct Prune {
    /// All those of this cluster, which may have been deleted
    #[arg(long, group = "which")]
    cluster: Option<Name>,
    /// All those that are older than this
    #[arg(long, group = "which", value_name = "AGE")]
    older_than: Option<Period>,
    /// The files that no snapshot names, as a crash or a lost store leaves them
    #[arg(long, group = "which", conflicts_with_all = ["cluster", "older_than"])]
    strays: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Prune {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        let mut doomed = list(client, self.cluster).await?;
        let cutoff = self.older_than.map(|age| jiff::Timestamp::now() - age.duration());
        doomed.snapshots.retain(|snapshot| !self.strays && cutoff.is_none_or(|cutoff| snapshot.taken_at < cutoff));
        doomed.strays.retain(|_| self.strays);
        let count = doomed.snapshots.len() + doomed.strays.len();
        if count == 0 {
            return output.print(&doomed, || "There is no such snapshot.".into());
        }
        let text = format!("ERASE for good:\n{}", describe_all(&doomed));
        if !self.consent.to(Stakes::Destructive { has_read_stdin: false }, output, &doomed, &text)? {
            return Ok(());
        }
        for own in &doomed.snapshots {
            client.call(&snapshots::Remove { snapshot: own.id.clone() }).await?;
        }
        for stray in &doomed.strays {
            client.call(&snapshots::RemoveStray { sha256: stray.sha256.clone() }).await?;
        }
        output.print(&doomed, || format!("Removed {count} snapshot(s)."))
    }
}

/// Every page of them.
async fn list(client: &Client, cluster: Option<Name>) -> Result<Listed> {
    let mut listed = client.call(&snapshots::List { cluster: cluster.clone(), after: None }).await?;
    while let after @ Some(_) = listed.next.take() {
        let older = client.call(&snapshots::List { cluster: cluster.clone(), after }).await?;
        listed.snapshots.splice(..0, older.snapshots);
        listed.next = older.next;
    }
    Ok(listed)
}

/// The id of the snapshot that this names: itself, or the best of the cluster with this name.
async fn resolve(client: &Client, name: Name) -> Result<Name> {
    let own = list(client, Some(name.clone())).await?.snapshots;
    Ok(own.iter().rfind(|snapshot| snapshot.proven).or(own.last()).map_or(name, |snapshot| snapshot.id.clone()))
}

impl Etcd {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (client, output) = (session.connect().await?, session.output);
        match self {
            Self::Snapshot(Which { cluster }) => {
                let taken = client.call_within(&snapshots::Take { cluster }, PATIENCE).await?;
                let size = Size(taken.size_bytes).rounded();
                if !taken.proven {
                    remark("warning: it has not been proved by a trial unpack; see `slipway status`");
                }
                output.print(&taken, || format!("Took the snapshot {} of {} ({size}).", taken.id, taken.cluster))
            }
            Self::List { cluster } => {
                let listed = list(&client, cluster).await?;
                output.print(&listed, || describe_all(&listed))
            }
            Self::Remove { snapshot } => {
                let removed = client.call(&snapshots::Remove { snapshot }).await?;
                output.print(&removed, || format!("Removed the snapshot {}.", removed.id))
            }
            Self::Prune(prune) => prune.run(&client, output).await,
            Self::Defrag { which: Which { cluster }, consent, follow } => {
                let plan = client.call(&snapshots::Defragment { cluster, dry_run: true }).await?;
                let nodes = Vec::from_iter(plan.nodes.iter().map(NodeName::as_str)).join(", ");
                let text = format!(
                    "Defragment the etcd of {}, one member at a time: {nodes}\nEach answers nothing meanwhile.",
                    plan.cluster
                );
                if !consent.to(Stakes::Harmless, output, &plan, &text)? {
                    return Ok(());
                }
                let ordered =
                    client.call(&snapshots::Defragment { cluster: Some(plan.cluster), dry_run: false }).await?;
                if !follow.waits() {
                    return output.print(&ordered, || "Follow it with `slipway operation list`.".into());
                }
                operations::await_end(&client, &ordered.cluster, Kind::Defragmentation, follow.timeout()).await?;
                output.print(&ordered, || format!("Defragmented {} member(s).", ordered.nodes.len()))
            }
            Self::Export { snapshot, file, passphrase } => {
                let snapshot = resolve(&client, snapshot).await?;
                snapshot_files::export(session, &client, snapshot, &file, &passphrase).await
            }
            Self::Import { file, passphrase } => snapshot_files::import(session, &client, &file, &passphrase).await,
            Self::Restore { snapshot, cancel: true, .. } => {
                let ended = client.call(&cancelling(snapshot)).await?;
                output.print(&ended, || format!("Called off the restore of {}. etcd is as it was.", ended.snapshot.id))
            }
            Self::Restore { snapshot, dead, onto, consent, follow, .. } => {
                let snapshot = resolve(&client, snapshot).await?;
                let request = snapshots::Restore {
                    snapshot,
                    dead: dead.into_iter().collect(),
                    onto: (!onto.is_empty()).then(|| onto.into_iter().collect()),
                    dry_run: true,
                    cancel: false,
                };
                let plan = client.call_within(&request, PATIENCE).await?;
                let (text, cluster) = (describe(&plan, &request), &plan.snapshot.cluster);
                match (consent.plan, output) {
                    (true, _) => return output.print(&plan, || text),
                    (false, Output::Text) => say(&text),
                    (false, Output::Json) => {}
                }
                confirm_by_name(consent.yes, "All that the cluster has stored since then is undone.", cluster)?;
                // By name, so that only the disks that were shown are formatted.
                let onto = plan
                    .founding
                    .as_ref()
                    .map(|founding| founding.plan.nodes.iter().map(|node| node.name.clone()).collect());
                let ordered =
                    client.call_within(&snapshots::Restore { dry_run: false, onto, ..request }, PATIENCE).await?;
                let Err(error) = follow.to_its_end(&client, cluster, Some(Kind::Restore), output, json!(ordered)).await
                else {
                    return Ok(());
                };
                // A command that has given up, as at its timeout, leaves no order behind that could still be spared.
                match client.call_within(&cancelling(ordered.snapshot.id), crate::client::SHORT_PATIENCE).await {
                    Ok(_) => anyhow::bail!(
                        "the restore had not begun when this command gave up, and was cancelled before it touched etcd"
                    ),
                    Err(_) => Err(error),
                }
            }
        }
    }
}

fn cancelling(snapshot: Name) -> snapshots::Restore {
    snapshots::Restore { snapshot, dead: Default::default(), onto: None, dry_run: false, cancel: true }
}

fn describe_all(listed: &Listed) -> String {
    let strays =
        listed.strays.iter().map(|stray| format!("\nstray: {} ({})", stray.file, Size(stray.size_bytes).rounded()));
    table(["ID", "CLUSTER", "TAKEN", "REASON", "VERSION", "SIZE", "PROVEN"], listed.snapshots.iter().map(row))
        + &strays.collect::<String>()
}

fn row(Summary { id, cluster, taken_at, reason, kubernetes_version, size_bytes, proven, .. }: &Summary) -> [String; 7] {
    let (taken, reason, size) =
        (format!("{taken_at:.0}"), format!("{reason:?}").to_lowercase(), Size(*size_bytes).rounded());
    [
        id.to_string(),
        cluster.to_string(),
        taken,
        reason,
        kubernetes_version.to_string(),
        size,
        if *proven { "yes" } else { "no" }.into(),
    ]
}

fn describe(Restoring { snapshot, nodes, founding }: &Restoring, request: &snapshots::Restore) -> String {
    let mut text = format!("Restore cluster {} to {:.0}\n\n", snapshot.cluster, snapshot.taken_at);
    if founding.is_none() {
        text.extend(
            nodes.iter().map(|node| {
                format!("~ {node}\n    restart every pod\n    REPLACE etcd's data, which is moved aside\n")
            }),
        );
    }
    text.extend(
        request.dead.iter().map(|node| format!("- {node}\n    remove  it as dead, and revoke its credentials\n")),
    );
    if let Some(Founding { plan, new_machines, deleted_machines, moves_endpoint, own_endpoint }) = founding {
        text.extend(
            deleted_machines
                .iter()
                .map(|name| format!("- {name}\n    DELETE  its VM, with all but its persistent disks\n")),
        );
        text += "\nNo control plane is left, so a new one starts on the snapshot. This cannot be cancelled.\n";
        let notes = [
            (!plan.nodes.is_empty()).then(|| plan.to_string()),
            (*new_machines > 0).then(|| format!("The driver makes {new_machines} VM(s) for that.\n")),
            moves_endpoint
                .then(|| "The API server's address changes. The workers follow it; fetch new kubeconfigs.\n".into()),
            own_endpoint.as_ref().map(|endpoint| {
                format!("It waits until {endpoint} leads to the new control plane, which is yours to see to.\n")
            }),
        ];
        text.extend(notes.into_iter().flatten());
    }
    text + "\nThen each worker's kubelet restarts in turn.\n"
}
