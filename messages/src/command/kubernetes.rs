//! The commands that make a machine a Kubernetes node, or stop it being one.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Stamps;
use crate::{
    checked_string,
    values::{CommandId, Contents, NodeName, Version},
};

/// What a machine must have before it is changed at all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Preflight {
    pub kubernetes_version: Option<Version>,
    pub control_plane: bool,
    /// Whether etcd's directory may hold the data of the node that this one replaces.
    pub replaces: bool,
    /// Whether the default pod network will be used.
    pub pod_network: bool,
    /// Those of [`Software::TOOLS`](crate::facts::Software::TOOLS) that are needed.
    pub tools: Vec<String>,
    /// Whether a later command installs the software that is lacking.
    pub installs: bool,
    /// Names of faults to pass over, as in kubeadm's `ignorePreflightErrors`.
    pub ignore: Vec<String>,
}

/// The kubelet's serving certificate, signed by the cluster's CA for a key that never leaves the node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KubeletCertificate {
    pub cluster: Uuid,
    pub name: NodeName,
    pub addresses: Vec<IpAddr>,
    /// Whether it, and the kubelet's client certificate, are replaced unless the first of the node's CAs has signed them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_first_ca: bool,
}

checked_string!(
    /// The name of a file in kubeadm's patches directory.
    PatchName,
    |text| match !text.is_empty() && !text.starts_with('.') && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"+.-".contains(&b)) {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not the name of a kubeadm patch")),
    }
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum KubeadmAction {
    Init,
    /// The same, on the snapshot that has just been unpacked, so that the API server never serves an empty cluster.
    InitOnSnapshot {
        replaces: bool,
    },
    /// Joins the API server at this URL, with a credential that the agent fetches just before.
    Join {
        server: String,
    },
    /// The same, as a control plane with a member of etcd.
    JoinControlPlane {
        server: String,
        /// Whether etcd's directory may hold the data of the node that this one replaces. That is moved aside.
        replaces: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Kubeadm {
    pub id: CommandId,
    pub cluster: Uuid,
    pub action: KubeadmAction,
    pub input: KubeadmInput,
    /// Those of what it sets up.
    pub stamps: Stamps,
}

impl Kubeadm {
    /// Where a control plane's join ignores this check, the agent may write that file first, to have the kubelet register
    /// through the endpoint. It must then point the kubelet at the node's own API server afterwards.
    pub const KUBELET_CONF_CHECK: &str = "FileAvailable--etc-kubernetes-kubelet.conf";
}

/// What kubeadm is run with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KubeadmInput {
    pub config: Contents,
    pub patches: BTreeMap<PatchName, Contents>,
    /// A configuration that is only validated. kubeadm passes over unknown fields in a patch, but not in this.
    pub trial_config: Option<Contents>,
    /// Whether to give the kubelet the cgroup driver that this node's containerd uses.
    pub detect_cgroup_driver: bool,
}

/// Takes Kubernetes off the node. Volumes stay, and etcd's data is moved aside.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KubeadmReset {
    pub id: CommandId,
    /// The agent resets only if its own journal shows that it ran kubeadm for this cluster, on a machine that
    /// had no Kubernetes and no etcd data until then.
    pub cluster: Uuid,
}

impl fmt::Display for Preflight {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("preflight")
    }
}

impl fmt::Display for KubeletCertificate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("kubelet certificate")
    }
}

impl fmt::Display for Kubeadm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if matches!(self.action, KubeadmAction::Init | KubeadmAction::InitOnSnapshot { .. }) {
            "kubeadm init"
        } else {
            "kubeadm join"
        })
    }
}

impl fmt::Display for KubeadmReset {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("kubeadm reset")
    }
}
