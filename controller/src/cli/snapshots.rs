//! `slipway etcd`.

use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use slipway_messages::values::{Name, NodeName, Size};

use super::{
    Session,
    consent::{Consent, confirm_by_name},
    output::{Output, say, table},
    progress::Follow,
    rollouts::Which,
};
use crate::api::snapshots::{self, Restoring, Summary};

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
    /// Take a cluster back to a snapshot; this needs no quorum
    Restore {
        snapshot: Name,
        /// A control plane that is gone for good; may be repeated
        #[arg(long, value_name = "NODE", value_delimiter = ',')]
        dead: Vec<NodeName>,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        follow: Follow,
    },
}

impl Etcd {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (client, output) = (session.connect().await?, session.output);
        match self {
            Self::Snapshot(Which { cluster }) => {
                let taken = client.call_within(&snapshots::Take { cluster }, Duration::from_secs(3600)).await?;
                let size = Size(taken.size_bytes).rounded();
                output.print(&taken, || format!("Took the snapshot {} of {} ({size}).", taken.id, taken.cluster))
            }
            Self::List { cluster } => {
                let listed = client.call(&snapshots::List { cluster }).await?;
                let header = ["ID", "CLUSTER", "TAKEN", "REASON", "VERSION", "SIZE"];
                output.print(&listed, || table(header, listed.snapshots.iter().map(row)))
            }
            Self::Remove { snapshot } => {
                let removed = client.call(&snapshots::Remove { snapshot }).await?;
                output.print(&removed, || format!("Removed the snapshot {}.", removed.id))
            }
            Self::Restore { snapshot, dead, consent, follow } => {
                let request = snapshots::Restore { snapshot, dead: dead.into_iter().collect(), dry_run: true };
                let plan = client.call(&request).await?;
                let (text, cluster) = (describe(&plan, &request), &plan.snapshot.cluster);
                match (consent.plan, output) {
                    (true, _) => return output.print(&plan, || text),
                    (false, Output::Text) => say(&text),
                    (false, Output::Json) => {}
                }
                confirm_by_name(consent.yes, "All that the cluster has stored since then is undone.", cluster)?;
                let ordered = client.call(&snapshots::Restore { dry_run: false, ..request }).await?;
                follow.to_its_end(&client, cluster, output, json!(ordered)).await
            }
        }
    }
}

fn row(Summary { id, cluster, taken_at, reason, kubernetes_version, size_bytes, .. }: &Summary) -> [String; 6] {
    let (taken, reason, size) =
        (format!("{taken_at:.0}"), format!("{reason:?}").to_lowercase(), Size(*size_bytes).rounded());
    [id.to_string(), cluster.to_string(), taken, reason, kubernetes_version.to_string(), size]
}

fn describe(Restoring { snapshot, nodes }: &Restoring, request: &snapshots::Restore) -> String {
    let head = format!("Restore cluster {} to {:.0}\n\n", snapshot.cluster, snapshot.taken_at);
    let restored = nodes
        .iter()
        .map(|node| format!("~ {node}\n    restart every pod\n    REPLACE etcd's data, which is moved aside\n"));
    let dead =
        request.dead.iter().map(|node| format!("- {node}\n    remove  it as dead, and revoke its credentials\n"));
    head + &restored.chain(dead).collect::<String>() + "\nThen each worker's kubelet restarts in turn.\n"
}
