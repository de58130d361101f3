//! `slipway verify` and `support-bundle`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::{StreamExt, stream};
use serde_json::json;
use slipway_messages::values::NodeName;
use slipway_model::{
    api::diagnosis::{self, DEFAULT_IMAGE, Support, Trial},
    manifest::ImageName,
};

use crate::{Session, output::table, rollouts::Which};

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    which: Which,
    /// A busybox that the nodes can pull
    #[arg(long, default_value = DEFAULT_IMAGE)]
    image: ImageName,
}

impl Verify {
    pub async fn run(self, session: &Session) -> Result<()> {
        let request = diagnosis::Verify { cluster: self.which.cluster, image: Some(self.image) };
        let verified = session.connect().await?.call_within(&request, Duration::from_secs(360)).await?;
        let row = |Trial { check, from, to, error, .. }: &Trial| {
            [
                check.clone(),
                from.to_string(),
                to.clone(),
                error.as_ref().map_or("ok".into(), |why| format!("FAILED: {why}")),
            ]
        };
        session
            .output
            .print(&verified, || table(["CHECK", "FROM", "TO", "RESULT"], verified.trials.iter().map(row)))?;
        let failed: Vec<_> = verified.trials.iter().filter(|trial| trial.error.is_some()).collect();
        let help = match failed.first().map(|trial| trial.check.as_str()) {
            Some("start") => "\nhelp: if the image cannot be pulled, give another busybox with --image",
            _ if failed.iter().any(|trial| trial.check == "pod") => {
                "\nhelp: a firewall, or a hypervisor's filter of source addresses, may drop the pods' traffic"
            }
            _ => "",
        };
        ensure!(verified.passed, "{} of {} checks failed{help}", failed.len(), verified.trials.len());
        Ok(())
    }
}

#[derive(Args)]
pub struct SupportBundle {
    /// The tar to write
    #[arg(default_value = "slipway-support.tar")]
    file: PathBuf,
    /// Only this node; may be repeated [default: all of them]
    #[arg(short, long = "node", value_name = "NAME", value_delimiter = ',')]
    nodes: Vec<NodeName>,
}

impl SupportBundle {
    pub async fn run(mut self, session: &Session) -> Result<()> {
        let (client, cannot) = (session.connect().await?, || format!("cannot write {}", self.file.display()));
        if self.nodes.is_empty() {
            self.nodes = client.nodes(Default::default()).await?.nodes.into_iter().map(|node| node.name).collect();
        }
        let parent = std::path::absolute(&self.file)?.parent().context("a file has a directory")?.to_owned();
        let mut tar = tar::Builder::new(tempfile::NamedTempFile::new_in(parent).with_context(cannot)?);
        let asked = [None].into_iter().chain(self.nodes.iter().cloned().map(Some));
        let mut answers =
            stream::iter(asked).map(async |node| client.call(&Support { node }).await).buffered(8).boxed_local();
        while let Some(gathered) = answers.next().await {
            for (name, text) in gathered?.files {
                let mut header = tar::Header::new_gnu();
                header.set_size(text.len() as u64);
                header.set_mode(0o600);
                header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
                tar.append_data(&mut header, format!("slipway-support/{name}"), text.as_bytes())
                    .with_context(cannot)?;
            }
        }
        tar.into_inner()?.persist(&self.file).with_context(cannot)?;
        session.output.print(&json!({"file": self.file, "nodes": self.nodes}), || {
            let note = "Slipway has removed the secrets that it knows or can recognize; read it before you share it.";
            format!("Wrote {}, with {} node(s).\n{note}", self.file.display(), self.nodes.len())
        })
    }
}
