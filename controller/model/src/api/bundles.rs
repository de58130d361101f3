//! Bundles that have been imported.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{command::Architecture, values::Version};

use super::Verb;
use crate::{bundle::Bundle, role::UserRole};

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
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("import bundle {}", self.bundle.name()))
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
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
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
    const ROLE: UserRole = UserRole::Admin;
    const ON_A_FULL_DISK: bool = true;
    type Reply = Removed;

    fn audit(&self) -> Option<String> {
        Some(format!("remove bundle {}", self.bundle))
    }
}
