//! An add-on's file. Its comments are also the descriptions in the JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_messages::{
    checked_string,
    values::{Name, Period, Sha256, Url, digest},
};

use crate::manifest::{ApiVersion, Arguments, ImageName, Metadata, Settings};

/// Something to install in a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Addon {
    api_version: ApiVersion,
    kind: Kind,
    pub metadata: Metadata,
    pub spec: Recipe,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Kind {
    Addon,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Recipe {
    #[serde(default)]
    pub description: String,
    /// Only shown. The sources are what is pinned.
    #[serde(default)]
    pub version: String,
    /// For what names none. It is made if it is missing.
    pub namespace: Name,
    /// Another name by which add-ons may depend on it. A cluster has one add-on for each.
    pub provides: Option<Name>,
    /// These are installed too, and first. If one fails, this one is skipped.
    #[serde(default)]
    pub depends_on: Vec<Name>,
    /// These go first if they are being installed, whatever comes of them.
    #[serde(default)]
    pub after: Vec<Name>,
    /// Nodes need it to become Ready, so it goes before all others.
    #[serde(default)]
    pub before_ready: bool,
    #[serde(default)]
    pub requires: Vec<Requirement>,
    /// Flags that every kubelet needs.
    #[serde(default)]
    pub kubelet_extra_args: Arguments,
    /// Whether every node needs what the manifest's `iscsi` gives it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub iscsi: bool,
    /// The values that it takes, with their defaults.
    #[serde(default)]
    pub values: Settings,
    #[serde(default)]
    pub secrets: BTreeMap<String, SecretOrigin>,
    /// Files of objects, taken as they are.
    #[serde(default)]
    pub manifests: Vec<Manifest>,
    #[serde(default)]
    pub patches: Vec<Patch>,
    /// Objects in which expressions are filled in.
    #[serde(default)]
    pub objects: Vec<Value>,
    pub chart: Option<Chart>,
    #[serde(default)]
    pub blocks: Vec<Block>,
    /// For a bundle: images that it needs and that no pod template names.
    #[serde(default)]
    pub images: Vec<ImageName>,
    #[serde(default)]
    pub checks: Vec<Check>,
    /// If these pass before the first install, the cluster has its own, and nothing is installed.
    #[serde(default)]
    pub present_if: Vec<Check>,
    /// How long it may take to pass its checks.
    #[serde(default = "five_minutes")]
    pub timeout: Period,
    /// What is lost if it is removed at all. It is then removed only with its data.
    pub removal_deletes: Option<String>,
}

impl Recipe {
    /// Of all that it puts in a cluster.
    pub fn contents_digest(&self) -> String {
        digest(&(&self.manifests, &self.patches, &self.objects, &self.chart, &self.blocks))
    }
}

fn five_minutes() -> Period {
    Period::seconds(300)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    /// An expression that must be true.
    pub that: Value,
    /// Why it is refused if not.
    pub otherwise: String,
}

/// Where a secret comes from, unless it is given or was before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SecretOrigin {
    /// A variable of the `slipway` command.
    FromEnv(String),
    /// So many random letters and digits.
    Random(u8),
}

/// Give one of url, content and fromFile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Manifest {
    pub url: Option<Url>,
    /// Of what is at the url. Without it, the first download is pinned.
    pub sha256: Option<Sha256>,
    pub content: Option<String>,
    /// A path on your machine, relative to the add-on's file.
    pub from_file: Option<String>,
}

/// A change to one object of the manifests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    pub kind: String,
    pub name: String,
    /// An expression. By default, always.
    #[serde(default = "always")]
    pub when: Value,
    /// A JSON merge patch.
    pub merge: Option<Value>,
    /// A JSON patch.
    #[serde(default)]
    pub operations: Vec<Value>,
}

fn always() -> Value {
    true.into()
}

checked_string!(
    /// A Helm repository: https://, http:// or oci://.
    Repository,
    |text| {
        let url: Url = text.replacen("oci://", "https://", 1).parse()?;
        Ok(if text.starts_with("oci://") { url.as_str().replacen("https://", "oci://", 1) } else { url.to_string() })
    }
);

checked_string!(
    /// One version of a chart, not a range.
    ChartVersion,
    |text| {
        let numbers = text.strip_prefix('v').unwrap_or(text).split(['-', '+']).next().unwrap_or_default();
        let is_whole = numbers.split('.').map(|part| part.parse::<u32>().is_ok()).eq([true; 3]);
        match is_whole && text.bytes().all(|b| b.is_ascii_alphanumeric() || b".-+".contains(&b)) {
            true => Ok(text.into()),
            false => Err("expected one whole version, such as 1.2.3".into()),
        }
    }
);

/// Its release has the add-on's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Chart {
    pub repository: Repository,
    pub name: Name,
    pub version: ChartVersion,
    /// Of its archive. Without it, the first download is pinned.
    pub sha256: Option<Sha256>,
    #[serde(default)]
    pub values: Settings,
}

/// Lines to keep at the end of a text in a ConfigMap that is somebody else's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Block {
    pub config_map: String,
    pub key: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    /// The workload of this name is rolled out and ready.
    Deployment(String),
    DaemonSet(String),
    StatefulSet(String),
    /// The API server, or a Service through its proxy, answers.
    Get(Get),
    /// A pod ends with success.
    Pod(Trial),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Get {
    pub path: String,
    /// A text that the answer must hold.
    pub contains: Option<String>,
    /// A condition of the object's status that must be True.
    pub condition: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    pub image: String,
    pub command: Vec<String>,
}
