//! What an agent knows of its machine. Readers pass over fields that they do not know.

mod disk;
mod text;
mod virtualization;

use std::collections::BTreeMap;

pub use disk::{Disk, DiskContent};
use ipnet::IpNet;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use virtualization::{Known, KvmDevice, Verdict, Virtualization};

use crate::{
    assignment::ClusterRef,
    command::Component,
    paths,
    query::Finding,
    values::{CommandId, Version},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    pub hostname: String,
    pub agent_version: String,
    pub os: Os,
    pub kernel: String,
    pub architecture: String,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub swap_bytes: u64,
    /// 1 or 2. A machine that mounts both is 1, since the controllers are there.
    pub cgroup_version: Option<u8>,
    /// Whether systemd is the running init.
    pub systemd: bool,
    pub clock: Clock,
    pub machine_id: Option<String>,
    pub product_uuid: Option<String>,
    pub boot_id: String,
    /// Whether an update has left /run/reboot-required or /run/reboot-needed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reboot_required: bool,
    pub nics: Vec<Nic>,
    pub disks: Vec<Disk>,
    /// Why `disks` is empty, if they could not be listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disks_error: Option<String>,
    /// Mounts of block devices, but for those of pods.
    pub mounts: Vec<Mount>,
    pub software: Software,
    pub virtualization: Virtualization,
    pub kubernetes: KubernetesTraces,
    pub certificates: Vec<Certificate>,
    pub kept_etcd: Vec<KeptEtcd>,
    pub leftovers: Leftovers,
}

/// What earlier installs, hardening and administrators have left, that a cluster could trip over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Leftovers {
    /// In the order in which containerd tries them.
    pub cni_configs: Vec<CniConfig>,
    /// The first 200 IPv4 routes that lead through a gateway or nowhere, but for Slipway's and the default.
    pub routes: Vec<IpNet>,
    /// Whether pods would be given a resolver on the loopback address.
    pub resolver_is_local: bool,
    /// The sources in firewalld's zone `trusted`. Unset unless firewalld runs.
    pub firewalld_trusts: Option<Vec<IpNet>>,
    /// What is a fault whatever the manifest says.
    pub faults: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CniConfig {
    pub path: String,
    /// Whether it hands each pod on to the next configuration, as Multus does.
    pub delegates: bool,
    /// Those that it takes pods' addresses from, if it names any.
    pub subnets: Vec<IpNet>,
}

impl CniConfig {
    /// Whether containerd would take it in the place of Slipway's.
    pub fn hides_the_default_network(&self) -> bool {
        !self.delegates && self.path.as_str() < paths::CNI_CONFIG
    }
}

/// etcd's data as a reset or a restore has moved it aside, with the key to its Secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeptEtcd {
    /// The command that moved it.
    pub before: CommandId,
    pub path: String,
    /// Unset if that was not recorded.
    pub cluster: Option<ClusterRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    pub path: String,
    pub owner: CertificateOwner,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CertificateOwner {
    Authority,
    ControlPlane,
    Kubelet,
}

impl Certificate {
    /// When two thirds of its life have passed.
    pub fn renewal(&self) -> Timestamp {
        let life = self.not_after.duration_since(self.not_before);
        self.not_after.checked_sub(life / 3).unwrap_or(self.not_after)
    }

    /// When a twelfth is left. A node that is managed as it was found waits that long, so that a takeover renews few.
    pub fn last_renewal(&self) -> Timestamp {
        let life = self.not_after.duration_since(self.not_before);
        self.not_after.checked_sub(life / 12).unwrap_or(self.not_after)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Os {
    pub id: String,
    pub version: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Clock {
    /// When these facts were gathered, by the node's clock.
    pub now: Timestamp,
    /// Whether the kernel says that NTP keeps the clock.
    pub synchronized: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Nic {
    pub name: String,
    pub mac: String,
    pub mtu: u32,
    pub up: bool,
    /// Whether a default route goes through it.
    #[serde(rename = "defaultRoute")]
    pub default_route: bool,
    /// Without link-local addresses.
    pub addresses: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mount {
    pub path: String,
    pub source: String,
    pub format: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Software {
    pub kubelet: Option<String>,
    pub kubeadm: Option<String>,
    pub containerd: Option<String>,
    pub runc: Option<String>,
    /// Which of [`Software::TOOLS`] are installed.
    pub tools: Vec<String>,
    /// Which of [`Software::CNI_PLUGINS`] are where containerd looks for them.
    pub cni_plugins: Vec<String>,
    /// The versions of those of containerd, runc and the CNI plugins that are where Slipway installs them, and are no
    /// package's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unpackaged: BTreeMap<Component, Version>,
}

impl Software {
    /// The version of a program that did not say it in time. That says nothing of which it is.
    pub const UNANSWERED: &str = "unanswered";
    /// Each with the Debian and Ubuntu package that holds it.
    pub const TOOLS: [(&str, &str); 13] = [
        ("blkid", "util-linux"),
        ("lsblk", "util-linux"),
        ("mkfs.ext4", "e2fsprogs"),
        ("mkfs.xfs", "xfsprogs"),
        ("cryptsetup", "cryptsetup-bin"),
        ("systemd-cryptsetup", "systemd-cryptsetup"),
        ("ip", "iproute2"),
        ("nft", "nftables"),
        ("iptables", "iptables"),
        ("keepalived", "keepalived"),
        ("curl", "curl"),
        ("conntrack", "conntrack"),
        ("iscsiadm", "open-iscsi"),
    ];
    pub const CNI_PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];

    pub fn has(&self, tool: &str) -> bool {
        self.tools.iter().any(|found| found == tool)
    }

    pub fn lacking_cni_plugins(&self) -> Vec<&'static str> {
        Self::CNI_PLUGINS.into_iter().filter(|plugin| !self.cni_plugins.iter().any(|found| found == plugin)).collect()
    }
}

/// Signs that Kubernetes is, or was, on this machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KubernetesTraces {
    /// Whether there is a kubeconfig or a static pod that kubeadm wrote.
    pub configured: bool,
    pub etcd_data: bool,
    /// TCP ports that something listens on, but for ephemeral ones.
    pub listening_ports: Vec<u16>,
}
