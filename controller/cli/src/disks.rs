//! `slipway disk`.

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use slipway_messages::{
    command::DiskSelector,
    values::{AbsolutePath, NodeName, Size},
};
use slipway_model::api::{
    disks::{self, Listed, ListedDisk, NodeDisks},
    runs::State,
};

use crate::{Session, client::Client, consent::confirm_by_name, output::table, run::gather};

#[derive(Subcommand)]
pub enum Disk {
    /// List disks, and what is on them
    List {
        /// [default: all of them]
        node: Option<NodeName>,
    },
    /// Make a disk blank; all that is on it is lost
    Wipe(Wipe),
}

#[derive(Args)]
#[command(group(ArgGroup::new("disk").required(true)))]
pub struct Wipe {
    node: NodeName,
    #[arg(long, group = "disk")]
    serial: Option<String>,
    #[arg(long, group = "disk")]
    wwn: Option<String>,
    /// A whole disk's device node, or a link to it under /dev/disk
    #[arg(long, group = "disk")]
    path: Option<AbsolutePath>,
    /// Do not ask for the node's name again
    #[arg(short, long)]
    yes: bool,
}

impl Disk {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        match self {
            Self::List { node } => {
                let listed = list(&client, node).await?;
                session.output.print(&listed, || describe(&listed))
            }
            Self::Wipe(wipe) => wipe.run(session, &client).await,
        }
    }
}

async fn list(client: &Client, node: Option<NodeName>) -> Result<Listed> {
    let mut listed = client.call(&disks::List { node: node.clone(), after: None }).await?;
    while let after @ Some(_) = listed.next.take() {
        let more = client.call(&disks::List { node: node.clone(), after }).await?;
        listed.nodes.extend(more.nodes);
        listed.next = more.next;
    }
    Ok(listed)
}

fn describe(listed: &Listed) -> String {
    let rows = listed.nodes.iter().flat_map(|NodeDisks { node, disks, .. }| {
        disks.iter().map(move |ListedDisk { disk, volume, .. }| {
            [
                node.to_string(),
                disk.device.clone(),
                Size(disk.size_bytes).rounded(),
                disk.serial.clone().unwrap_or_default(),
                disk.wwn.clone().unwrap_or_default(),
                disk.content.to_string().trim_start_matches("holds ").into(),
                disk.used_by.join(","),
                volume.iter().map(ToString::to_string).collect(),
            ]
        })
    });
    let notes = listed.nodes.iter().filter_map(|NodeDisks { node, fresh, error, .. }| match error {
        Some(error) => Some(format!("\n{node}: {error}")),
        None => (!fresh).then(|| format!("\n{node} does not answer; its disks are as it last reported them.")),
    });
    table(["NODE", "DEVICE", "SIZE", "SERIAL", "WWN", "CONTENT", "USED BY", "VOLUME"], rows)
        + &notes.collect::<String>()
}

impl Wipe {
    async fn run(self, session: &Session, client: &Client) -> Result<()> {
        let selector = self
            .serial
            .map(DiskSelector::Serial)
            .or(self.wwn.map(DiskSelector::Wwn))
            .or(self.path.map(DiskSelector::Path));
        let (node, selector) = (self.node, selector.context("name a disk")?);
        let listed = list(client, Some(node.clone())).await?;
        let disks = listed.nodes.first().with_context(|| format!("{node} has not reported yet"))?;
        let ListedDisk { disk, fingerprint, .. } = disks.to_wipe(&selector)?;
        confirm_by_name(self.yes, &format!("This erases, for good, a disk of {node}:\n  {disk}"), &node)?;
        let started =
            client.call(&disks::Wipe { node: node.clone(), disk: selector, seen: fingerprint.clone() }).await?;
        let results = gather(client, started).await?;
        if let Some(result) = results.results.iter().find(|result| result.state != State::Succeeded) {
            bail!("{node}: {}", result.error.as_deref().unwrap_or("no result came; see `slipway disk list`"));
        }
        session.output.print(&results, || format!("Wiped {} of {node}. It is blank.", disk.title()))
    }
}
