//! Bundles that have been imported.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::Architecture,
    values::{Name, Version},
};

use super::{Failure, Verb, bad_request, not_found, not_now, page};
use crate::{
    bundle::{self, Bundle},
    controller::Controller,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    #[serde(default)]
    pub name: String,
    pub kubernetes_version: Version,
    pub architecture: Architecture,
    pub packages: Vec<String>,
    pub images: Vec<String>,
}

impl Summary {
    pub fn of(bundle: &Bundle) -> Self {
        let images = bundle.images.iter().map(|image| {
            let reference = image.tag.as_ref().map_or(format!("@sha256:{}", image.digest), |tag| format!(":{tag}"));
            format!("{}/{}{reference}", image.registry, image.repository)
        });
        let (kubernetes_version, packages) =
            (bundle.kubernetes_version.clone(), bundle.packages.keys().cloned().collect());
        Self {
            name: bundle.name(),
            kubernetes_version,
            architecture: bundle.architecture,
            packages,
            images: images.collect(),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    pub bundle: Bundle,
}

impl Verb for Import {
    const NAME: &str = "bundle-import";
    const ABOUT: &str = "Take into use a bundle whose files are in the controller's directory: {bundle}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("import bundle {}", self.bundle.name()))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Summary, Failure> {
        if !self.bundle.is_readable() {
            return Err(bad_request("the bundle needs a newer controller"));
        }
        // No file is swept away between this look and the record.
        let _alone = controller.decide().await?;
        if let Some(sum) =
            self.bundle.files().into_iter().find(|sum| std::fs::File::open(controller.shelf.path(sum)).is_err())
        {
            let help = "run `slipway bundle import` on the controller's machine, as its user";
            return Err(not_now(format!(
                "the controller cannot read {}\nhelp: {help}",
                controller.shelf.path(sum).display()
            )));
        }
        let summary = Summary::of(&self.bundle);
        controller.store.bundles.put(&self.bundle.name(), self.bundle).await?;
        Ok(summary)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub bundles: Vec<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

impl Verb for List {
    const NAME: &str = "bundle-list";
    const ABOUT: &str = "List the bundles that have been imported: {after?}";
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        let all = controller.store.bundles.all().into_values().map(|bundle| Summary::of(&bundle));
        let (bundles, next) = page(all, self.after.as_ref(), |summary| &summary.name);
        Ok(Listed { bundles, next })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remove {
    /// Its name, such as `v1.34.3-amd64`.
    pub bundle: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Removed {
    pub name: String,
    pub freed_bytes: u64,
}

impl Verb for Remove {
    const NAME: &str = "bundle-remove";
    const ABOUT: &str = "Remove a bundle that no cluster uses, with the files that only it has: {bundle}";
    type Reply = Removed;

    fn audit(&self) -> Option<String> {
        Some(format!("remove bundle {}", self.bundle))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Removed, Failure> {
        let (_alone, store, name) = (controller.decide().await?, &controller.store, self.bundle);
        let unknown = || not_found(format!("there is no bundle {name}\nhelp: see `slipway bundle list`"));
        let bundle = store.bundles.get(&name).ok_or_else(unknown)?;
        if let Some(cluster) = bundle::user_of(store, &bundle) {
            return Err(not_now(format!(
                "the cluster {cluster} installs from {name}\nhelp: upgrade or delete that first, and let its rollout end"
            )));
        }
        store.bundles.remove(&name).await?;
        let used = bundle::files_in_use(store);
        let own = bundle.files().into_iter().filter(|sum| !used.contains(sum));
        let freed_bytes = own.map(|sum| controller.shelf.remove(sum)).sum::<anyhow::Result<u64>>()?;
        Ok(Removed { name, freed_bytes })
    }
}
