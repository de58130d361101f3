//! The parts of a manifest that pass through to kubeadm, under kubeadm's own names.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{
        self,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};
use slipway_messages::{
    checked_string,
    values::{AbsolutePath, Contents, Name, Period},
};

/// Fields of one of Kubernetes's own configuration types. The node's kubeadm checks them.
pub type Settings = BTreeMap<String, serde_json::Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Kubeadm {
    pub cluster_configuration: ClusterConfiguration,
    /// Fields of a KubeletConfiguration, for every node.
    pub kubelet_configuration: Settings,
    /// Fields of a KubeProxyConfiguration.
    pub kube_proxy_configuration: Settings,
    /// Checks to pass over, both kubeadm's and Slipway's.
    pub ignore_preflight_errors: Vec<String>,
    pub image_pull_policy: Option<PullPolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterConfiguration {
    pub image_repository: Option<String>,
    pub feature_gates: BTreeMap<String, bool>,
    pub api_server: ApiServer,
    pub controller_manager: Component,
    pub scheduler: Component,
    pub etcd: Etcd,
    pub dns: Dns,
    pub proxy: Proxy,
    /// How long the certificates that kubeadm and Slipway issue for nodes last. By default a year.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_validity_period: Option<Period>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ApiServer {
    pub extra_args: Arguments,
    pub extra_volumes: Vec<HostPathMount>,
    pub extra_envs: Vec<Variable>,
    #[serde(rename = "certSANs")]
    pub cert_sans: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Component {
    pub extra_args: Arguments,
    pub extra_volumes: Vec<HostPathMount>,
    pub extra_envs: Vec<Variable>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Etcd {
    pub local: LocalEtcd,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LocalEtcd {
    pub image_repository: Option<String>,
    pub image_tag: Option<String>,
    pub extra_args: Arguments,
    pub extra_envs: Vec<Variable>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Dns {
    pub image_repository: Option<String>,
    pub image_tag: Option<String>,
    pub disabled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Proxy {
    pub disabled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct HostPathMount {
    pub name: Name,
    pub host_path: AbsolutePath,
    pub mount_path: AbsolutePath,
    #[serde(default)]
    pub read_only: bool,
    pub path_type: Option<PathType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PathType {
    DirectoryOrCreate,
    Directory,
    FileOrCreate,
    File,
    Socket,
    CharDevice,
    BlockDevice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Variable {
    pub name: String,
    #[schemars(with = "Scalar")]
    pub value: String,
}

/// A kubeadm patch. Give one of content, fromFile and fromEnv.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Patch {
    pub target: PatchTarget,
    #[serde(default, rename = "type")]
    pub kind: PatchKind,
    #[schemars(with = "Option<String>")]
    pub content: Option<Contents>,
    pub from_file: Option<String>,
    pub from_env: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PatchTarget {
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Etcd,
    Kubeletconfiguration,
    Corednsdeployment,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PatchKind {
    #[default]
    Strategic,
    Merge,
    Json,
}

checked_string!(
    /// A flag's name, without its dashes.
    Flag,
    |text| match text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b)) {
        true => Ok(text.into()),
        false => Err("not a flag's name: write it without leading dashes, and give its value apart".into()),
    }
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Argument {
    pub name: Flag,
    #[schemars(with = "Scalar")]
    pub value: String,
}

/// Flags, as a map (as in Cluster API) or as a list of name and value (as in kubeadm).
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Arguments(pub Vec<Argument>);

impl Arguments {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|argument| argument.name.as_str() == name)
    }

    /// Adds a flag, unless the user gave it.
    pub fn or(mut self, name: &str, value: impl ToString) -> Self {
        if self.position(name).is_none() {
            self.0.push(Argument {
                name: name.parse().expect("a flag that the program spells"),
                value: value.to_string(),
            });
        }
        self
    }
}

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // An untagged enum would lose the positions, and turn `false` and `1.30` into something other than text.
        struct Either;
        impl<'de> de::Visitor<'de> for Either {
            type Value = Vec<Argument>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a map of flags, or a list of name and value")
            }

            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(Vec::new())
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                let map = BTreeMap::deserialize(MapAccessDeserializer::new(map))?;
                Ok(map.into_iter().map(|(name, value)| Argument { name, value }).collect())
            }
        }
        deserializer.deserialize_any(Either).map(Self)
    }
}

impl JsonSchema for Arguments {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Arguments".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let (map, list) =
            (generator.subschema_for::<BTreeMap<String, Scalar>>(), generator.subschema_for::<Vec<Argument>>());
        schemars::json_schema!({"description": "Flags without their dashes, as a map or as a list.", "anyOf": [map, list]})
    }
}

/// In the schema only: text that people often write without quotes.
pub struct Scalar;

impl JsonSchema for Scalar {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Scalar".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["string", "number", "boolean"]})
    }
}
