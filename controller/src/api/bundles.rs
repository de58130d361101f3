//! Bundles that have been imported.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::Architecture,
    values::{Name, Version},
};

use super::{Failure, Verb, bad_request, not_now};
use crate::{bundle::Bundle, controller::Controller};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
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
        Self { kubernetes_version, architecture: bundle.architecture, packages, images: images.collect() }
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
pub struct List {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub bundles: Vec<Summary>,
}

impl Verb for List {
    const NAME: &str = "bundle-list";
    const ABOUT: &str = "List the bundles that have been imported";
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        Ok(Listed { bundles: controller.store.bundles.all().values().map(|bundle| Summary::of(bundle)).collect() })
    }
}
