//! `slipway node remove` and `node retain`.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use slipway_messages::values::NodeName;
use slipway_model::{
    api::{
        clusters, leaving, nodes,
        operations::{Kind, Summary},
    },
    manifest::CONTROL_PLANE,
    status::{ClusterPhase, NodePhase},
};

use crate::{
    client::{Client, Detail, Silence, insist},
    consent::{GiveUp, confirm_by_name},
    operations,
    output::{Output, gist, say},
    progress::cancelled,
};

#[derive(Args)]
pub struct Leave {
    node: NodeName,
    /// Do not ask first; it is asked only for a node that is in a cluster
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    give_up: GiveUp,
    /// Keep a node that is leaving, unless its drain is over
    #[arg(long, conflicts_with = "volumes")]
    cancel: bool,
}

impl Leave {
    async fn keep(self, client: &Client, output: Output, dead: bool) -> Result<()> {
        let request = leaving::Remove { node: self.node, dead, give_up_volumes: self.give_up.names(), cancel: true };
        let node = client.call(&request).await?;
        output.print(&node, || format!("{} stays in its cluster.", node.name))
    }

    pub async fn remove(self, client: &Client, output: Output, dead: bool) -> Result<()> {
        if self.cancel {
            return self.keep(client, output, dead).await;
        }
        let what = if dead {
            "declares it gone for good. If it is the only control plane, all that came after the last snapshot is lost"
        } else {
            "drains and resets it, keeping its volumes"
        };
        self.confirm(client, true, what).await?;
        let node = client
            .call(&leaving::Remove { node: self.node, dead, give_up_volumes: self.give_up.names(), cancel: false })
            .await?;
        follow(client, output, &node).await?;
        let had_etcd = node.keeps_etcd || node.pool.as_deref() == Some(CONTROL_PLANE);
        let kept = match had_etcd && !node.made {
            true => "\nIts disk still holds etcd's data. Wipe the disk, or enrol it again and `slipway node erase` it.",
            false => "",
        };
        output
            .print(&node, || format!("Removed {}, and revoked its credentials.{kept}{}", node.name, afterwards(&node)))
    }

    pub async fn retain(self, client: &Client, output: Output) -> Result<()> {
        if self.cancel {
            return self.keep(client, output, false).await;
        }
        self.confirm(client, false, "drains it, and leaves the machine as it is").await?;
        let node = client.call(&leaving::Retain { node: self.node, give_up_volumes: self.give_up.names() }).await?;
        follow(client, output, &node).await?;
        output.print(&node, || format!("{} is out of its cluster, and still enrolled.{}", node.name, afterwards(&node)))
    }

    async fn confirm(&self, client: &Client, deletes: bool, what: &str) -> Result<()> {
        let (name, node) = (&self.node, client.call(&nodes::Show { node: self.node.clone() }).await?.summary);
        let fate = if node.made && deletes { " Its VM is DELETED, with all but its persistent disks." } else { "" };
        let Some(cluster) = node.cluster else { return Ok(()) };
        confirm_by_name(self.yes, &format!("This takes {name} out of cluster {cluster}, and {what}.{fate}"), name)
    }
}

fn afterwards(node: &nodes::Summary) -> &'static str {
    if node.cluster.is_some() && !node.made && node.pool.as_deref() == Some(CONTROL_PLANE) {
        "\nApply the manifest to choose another node, or lower its replicas. If it was the last, `slipway etcd restore` instead."
    } else if node.cluster.is_some() && !node.made {
        "\nApply the manifest to choose another node, or lower its replicas."
    } else {
        ""
    }
}

/// Until it is no member any more, or is stuck.
async fn follow(client: &Client, output: Output, node: &nodes::Summary) -> Result<()> {
    let (Some(cluster), mut said) = (&node.cluster, String::new()) else { return Ok(()) };
    loop {
        let status = match insist(async || client.status(cluster, Detail::default()).await).await {
            Err(error) if error.is::<Silence>() => {
                return Err(error.context("the node goes on leaving; see `slipway status`"));
            }
            // The cluster may have been deleted meanwhile.
            Err(error) => {
                let is_gone = !client.call(&clusters::List {}).await?.clusters.contains(cluster);
                return if is_gone { Ok(()) } else { Err(error) };
            }
            Ok(status) => status,
        };
        let Some(own) = status.nodes.iter().find(|other| other.name == node.name) else { return Ok(()) };
        // Until the whole cluster is stuck, an order that has not touched the node may yet go on, or be cancelled.
        let stuck = status.nodes.iter().find(|other| other.pool == own.pool && other.phase == NodePhase::Stuck);
        let stuck = if status.phase != ClusterPhase::Working { stuck } else { None };
        if !own.leaving {
            // The status tells only of the last order, which may be another's by now.
            let names_it =
                |operation: &Summary| operation.subject.split([',', ' ']).any(|name| name == own.name.as_str());
            let all = operations::all_of(client, cluster).await?;
            let removal = all.into_iter().rfind(|operation| operation.kind == Kind::Removal && names_it(operation));
            let what = removal.as_ref().and_then(operations::why_cancelled);
            return Err(cancelled(&what.unwrap_or_else(|| format!("the removal of {} was cancelled", own.name))));
        } else if own.phase == NodePhase::Stuck && stuck.is_some() {
            bail!("{}: {}", own.name, own.message);
        } else if own.phase == NodePhase::Waiting && status.paused {
            bail!(
                "the rollout is paused, and {} leaves after `slipway rollout resume`\nhelp: --cancel keeps it",
                own.name
            );
        } else if let Some(stuck) = stuck
            && own.phase == NodePhase::Waiting
        {
            bail!("{} is {}, and {} is stuck: {}", own.name, own.message, stuck.name, stuck.message);
        } else if output == Output::Text && std::mem::replace(&mut said, gist(&own.message.cause)) != said {
            say(&format!("{}: {said}", own.name));
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
