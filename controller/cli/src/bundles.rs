//! `slipway bundle`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Subcommand;
use slipway_messages::command::Architecture;
use slipway_model::{
    api::bundles::{self, Summary},
    manifest::ImageName,
};

use crate::{
    Session,
    apply::File,
    bad_input,
    bundle::{self, Recipe},
    output::{remark, table},
};

#[derive(Subcommand)]
pub enum Bundle {
    /// Fetch the programs and images that a manifest needs into one file; this needs no controller
    Create {
        /// The file to write
        bundle: PathBuf,
        #[command(flatten)]
        manifest: File,
        /// That of the nodes: amd64 or arm64
        #[arg(long = "arch", default_value = std::env::consts::ARCH)]
        architecture: Architecture,
        /// Another image to carry; may be repeated
        #[arg(long = "image", value_name = "NAME")]
        images: Vec<ImageName>,
        /// A directory of .deb files, for nodes that lack the disk or network tools
        #[arg(long, value_name = "DIR")]
        packages: Option<PathBuf>,
    },
    /// Give a bundle to the controller, on its own machine
    Import { bundle: PathBuf },
    /// List the bundles that the controller has
    List,
    /// Remove a bundle that no cluster uses, with the files that only it has
    Remove {
        /// As `slipway bundle list` shows it
        name: String,
    },
}

impl Bundle {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Create { bundle, manifest, architecture, images, packages } => {
                let recipe = Recipe { manifest: &manifest.cluster()?.manifest, architecture, images, packages };
                let summary =
                    Summary::of(&bundle::create(recipe, &bundle, |what| remark(&format!("Fetching {what}"))).await?);
                session.output.print(&summary, || format!("Wrote {}: {}.", bundle.display(), describe(&summary)))
            }
            Self::Import { bundle } => {
                let (directory, name) = (&session.directory, bundle.display());
                let client = session.connect().await?;
                ensure!(
                    directory.is_controllers(),
                    "a bundle is imported on the controller's own machine, into its directory"
                );
                let file =
                    std::fs::File::open(&bundle).map_err(|error| bad_input(format!("cannot read {name}: {error}")))?;
                let unpacked = bundle::unpack(file, &directory.blobs())
                    .await
                    .map_err(|error| bad_input(format!("{name}: {error:#}")))?;
                let summary = client.call(&bundles::Import { bundle: unpacked }).await?;
                session.output.print(&summary, || format!("Imported {}.", describe(&summary)))
            }
            Self::List => {
                let client = session.connect().await?;
                let mut listed = client.call(&bundles::List { after: None }).await?;
                while let after @ Some(_) = listed.next.take() {
                    let more = client.call(&bundles::List { after }).await?;
                    listed.bundles.extend(more.bundles);
                    listed.next = more.next;
                }
                let row = |bundle: &Summary| {
                    [
                        bundle.kubernetes_version.to_string(),
                        bundle.architecture.as_str().into(),
                        bundle.images.len().to_string(),
                        bundle.packages.len().to_string(),
                        bundle.name.clone(),
                    ]
                };
                session.output.print(&listed, || {
                    table(["KUBERNETES", "ARCHITECTURE", "IMAGES", "PACKAGES", "NAME"], listed.bundles.iter().map(row))
                })
            }
            Self::Remove { name } => {
                let removed = session.connect().await?.call(&bundles::Remove { bundle: name }).await?;
                session.output.print(&removed, || {
                    format!("Removed {}, and freed {} MiB.", removed.name, removed.freed_bytes >> 20)
                })
            }
        }
    }
}

fn describe(Summary { kubernetes_version, architecture, packages, images, .. }: &Summary) -> String {
    format!(
        "Kubernetes {kubernetes_version} for {}, with {} image(s) and {} package(s)",
        architecture.as_str(),
        images.len(),
        packages.len()
    )
}
