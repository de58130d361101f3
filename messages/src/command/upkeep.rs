//! The commands that change a node after it has joined.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Architecture, Install, KubeadmInput, Runtime};
use crate::values::{CommandId, Contents, NodeName, Period, Sha256, Url, Version};

/// What kubeadm sets up on a node, in the order in which it is changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KubePart {
    Certificates,
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Kubelet,
}

impl KubePart {
    pub const STATIC_PODS: [Self; 4] =
        [Self::Etcd, Self::KubeApiserver, Self::KubeControllerManager, Self::KubeScheduler];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Certificates => "certificates",
            Self::Etcd => "etcd",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
        }
    }
}

/// For each part, a digest of all that it depends on.
pub type Stamps = BTreeMap<KubePart, String>;

/// Has kubeadm write each part whose stamp has changed, restarts it, and waits until it is healthy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KubeadmSettings {
    pub kubernetes_version: Version,
    pub input: KubeadmInput,
    pub stamps: Stamps,
    /// Whether it undoes a change that failed.
    pub puts_back: bool,
}

/// Stores the cluster's settings where a node that joins reads them, and brings CoreDNS and kube-proxy up to date.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KubeadmUpload {
    pub input: KubeadmInput,
}

impl KubeadmUpload {
    /// Among the patches: kubeadm's configuration for CoreDNS and kube-proxy as they were last brought up to date. It
    /// has no `patches` if CoreDNS's have changed since. kubeadm passes over a file with this ending, and an agent
    /// that does not know of it still can carry out the command.
    pub const PREVIOUS: &str = "previous.config";
}

/// Fetches what an upgrade needs, and changes nothing that runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prefetch {
    pub install: Install,
    /// A configuration of kubeadm's, whose images are pulled.
    pub images: Option<Contents>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Runtime>,
}

/// Has kubeadm pull a control plane's images while the node waits for its turn to join.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PullImages {
    /// As for `kubeadm init`.
    pub config: Contents,
}

/// Waits until the kubelet, and each part of the control plane that is here, is healthy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Health {}

/// It has succeeded once the machine has another boot id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reboot {
    pub id: CommandId,
    /// Whether it goes ahead even if the machine seems unable to come back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unchecked: bool,
    /// Whether it is left out unless the machine asks for it.
    #[serde(default, rename = "ifRequired", skip_serializing_if = "std::ops::Not::not")]
    pub if_required: bool,
}

/// Fetches a snapshot, and makes it the data of a member of a new etcd. That is not put in place yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct EtcdUnpack {
    /// The same on each member and in each try. It tells the new etcd from every earlier one.
    pub token: Uuid,
    pub sha256: Sha256,
    /// Takes etcd's revision past any that a watcher has seen, so that each lists anew.
    pub revision_bump: u64,
    pub name: NodeName,
    pub members: BTreeMap<NodeName, IpAddr>,
    /// A configuration of kubeadm's that names the image of etcd to unpack with, in the place of the one that runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcdutl: Option<Contents>,
}

/// Starts etcd on what was unpacked. The old data is moved aside.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EtcdRestore {
    pub id: CommandId,
    pub token: Uuid,
}

/// Tries another agent, and keeps it only if it reaches the controller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AgentUpgrade {
    pub id: CommandId,
    /// The controller's HTTPS server.
    pub server: Url,
    /// The new program's SHA-256.
    pub programs: BTreeMap<Architecture, Sha256>,
    /// How long to wait for the commands that are running.
    pub wait: Period,
    pub reconnect_timeout: Period,
}

macro_rules! called {
    ($($command:ident: $name:literal,)*) => {$(
        impl fmt::Display for $command {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str($name)
            }
        }
    )*};
}

called! {
    KubeadmSettings: "kubernetes settings",
    KubeadmUpload: "cluster settings and add-ons",
    Prefetch: "prefetch",
    PullImages: "pull images",
    Health: "health check",
    Reboot: "reboot",
    AgentUpgrade: "agent upgrade",
    EtcdUnpack: "etcd unpack",
    EtcdRestore: "etcd restore",
}

/// Deletes etcd's data and keys that these commands have moved aside.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct EtcdErase {
    pub id: CommandId,
    pub before: Vec<CommandId>,
}

impl fmt::Display for EtcdErase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("erase etcd's kept data")
    }
}
