//! Bundles: the programs, packages and images of one Kubernetes release, for a site with no internet.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{Architecture, Component, RegistryHost},
    values::{Sha256, Version},
};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bundle {
    pub format: u32,
    pub kubernetes_version: Version,
    pub architecture: Architecture,
    /// Each as its maker released it.
    pub components: BTreeMap<Component, Sha256>,
    /// Of containerd, runc and the CNI plugins. A bundle of release 0.1 does not say.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<Component, Version>,
    /// .deb files, by name.
    pub packages: BTreeMap<String, Sha256>,
    /// The manifests and charts of add-ons, by address.
    #[serde(default)]
    pub downloads: BTreeMap<String, Sha256>,
    pub images: Vec<Image>,
    /// The manifests, configurations and layers of the images.
    pub blobs: BTreeSet<Sha256>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    pub registry: RegistryHost,
    pub repository: String,
    /// Unset if it was named by digest.
    pub tag: Option<String>,
    /// Of its manifest, or of its index of manifests.
    pub digest: Sha256,
}

impl Bundle {
    /// A later bundle of the same name takes its place.
    pub fn name(&self) -> String {
        format!("{}-{}", self.kubernetes_version, self.architecture.as_str())
    }

    pub fn files(&self) -> BTreeSet<&Sha256> {
        self.components
            .values()
            .chain(self.packages.values())
            .chain(self.downloads.values())
            .chain(&self.blobs)
            .collect()
    }

    pub fn is_readable(&self) -> bool {
        self.format == FORMAT
    }
}
