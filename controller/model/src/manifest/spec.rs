//! The cluster manifest. Its comments are also the descriptions in the JSON Schema.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    num::{NonZeroU8, NonZeroU16},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{self, DiskSelector, Dns, Format, Interface, KernelModule, MountOption, NicName, SysctlName},
    values::{
        AbsolutePath, Contents, HostName, Mode, MountPath, Name, NodeName, Period, Secret, Size, Source, Version,
    },
};

use super::{
    AsFound, Canary, Machines, Window,
    kubeadm::{Arguments, Kubeadm, Patch, Settings},
    software::{Containerd, Install, Ntp, Proxy},
    values::{Cidr, Cidrs, Key, LabelValue, Labels, Owner, Share},
};
use crate::{
    addons::{Recipe, Selection, catalogue},
    infrastructure::{Infrastructure, Zone},
};

/// What the control plane is called wherever a pool is named.
pub const CONTROL_PLANE: &str = "control-plane";
pub const API_PORT: u16 = 6443;

/// A Kubernetes cluster, built by Slipway from enrolled nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Manifest {
    api_version: ApiVersion,
    kind: Kind,
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ApiVersion {
    #[serde(rename = "slipway.dev/v1")]
    V1,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Kind {
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    /// For a cluster that Slipway did not build: its nodes keep their own files. Taking this out converts them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_found: Option<AsFound>,
    pub kubernetes_version: Version,
    /// Needed for more than one control plane. By default, the only one's own address.
    pub endpoint: Option<Endpoint>,
    #[serde(default)]
    pub network: Network,
    #[serde(default)]
    pub kubeadm: Kubeadm,
    #[serde(default)]
    pub install: Install,
    #[serde(default)]
    pub containerd: Containerd,
    pub proxy: Option<Proxy>,
    /// CA certificates in PEM, which every program on the nodes is to trust.
    #[serde(rename = "trustedCAs")]
    pub trusted_cas: Option<Vec<Source>>,
    pub ntp: Option<Ntp>,
    /// Readies every node for Longhorn's volumes: it gets open-iscsi, and its multipathd leaves them alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub iscsi: bool,
    pub etcd_snapshots: Option<Schedule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance_window: Option<Window>,
    pub infrastructure: Option<Infrastructure>,
    #[serde(default)]
    pub zones: Vec<Zone>,
    /// Needed to add a zone to a running cluster.
    pub canary: Option<Canary>,
    pub control_plane: Pool,
    #[serde(default)]
    pub pools: Vec<Pool>,
    #[serde(default)]
    pub nodes: Vec<NodeSettings>,
    /// One that is left out stays installed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addons: Vec<Selection>,
}

impl Spec {
    /// The control plane and then the pools, each with its field in the manifest.
    pub fn all_pools(&self) -> impl Iterator<Item = (String, &Pool)> {
        let pools = self.pools.iter().enumerate().map(|(index, pool)| (format!("spec.pools[{index}]"), pool));
        std::iter::once(("spec.controlPlane".into(), &self.control_plane)).chain(pools)
    }

    pub fn pool(&self, name: &str) -> Option<&Pool> {
        std::iter::once(&self.control_plane).chain(&self.pools).find(|pool| pool.name() == name)
    }

    /// What is left is what a member's own settings come from.
    pub fn without_sizes_and_addons(&self) -> Spec {
        let mut spec = Spec { addons: Vec::new(), maintenance_window: None, ..self.clone() };
        std::iter::once(&mut spec.control_plane).chain(&mut spec.pools).for_each(|pool| pool.replicas = None);
        spec
    }

    /// Fills in each `replicas` that is missing, so that no pool shrinks for want of it.
    pub fn keep_sizes(&mut self, size_of: impl Fn(&str) -> u16) {
        for pool in std::iter::once(&mut self.control_plane).chain(&mut self.pools) {
            let had = size_of(pool.name());
            pool.replicas.get_or_insert(had.max(1));
        }
    }

    /// The tag of another image of etcd, if the one that runs cannot unpack a snapshot.
    pub fn etcdutl_tag(&self) -> Option<&'static str> {
        let is_kubeadms = self.kubeadm.cluster_configuration.etcd.local.image_tag.is_none();
        if is_kubeadms { super::minors::etcdutl_tag(&self.kubernetes_version) } else { None }
    }

    /// The engine reaches the API server through its Service.
    pub fn enforces_policy(&self) -> bool {
        self.network.plugin == Plugin::Bridge
            && self.network.policy.unwrap_or(!self.kubeadm.cluster_configuration.proxy.disabled)
    }

    /// Those that it lists, and then the one that `network.policy` stands for.
    pub fn all_addons(&self) -> Vec<Selection> {
        let engine = catalogue::network_policy();
        let is_implied = self.enforces_policy() && self.addons.iter().all(|listed| listed.name() != Some(&engine));
        self.addons.iter().cloned().chain(is_implied.then(|| Selection::named(engine))).collect()
    }

    /// Add-ons have a record of their own. What they need of the nodes stays here.
    pub fn take_addons(&mut self) -> Vec<Selection> {
        let selections = self.all_addons();
        self.addons.clear();
        selections.iter().filter_map(Selection::addon).for_each(|addon| self.ready_nodes_for(&addon.spec));
        selections
    }

    pub fn ready_nodes_for(&mut self, recipe: &Recipe) {
        let flags = &recipe.kubelet_extra_args;
        self.iscsi |= recipe.iscsi;
        for pool in std::iter::once(&mut self.control_plane).chain(&mut self.pools) {
            let own = std::mem::take(&mut pool.kubelet_extra_args);
            pool.kubelet_extra_args = flags.0.iter().fold(own, |all, flag| all.or(flag.name.as_str(), &flag.value));
        }
    }

    pub fn endpoint_name(&self) -> Option<HostName> {
        self.endpoint.as_ref()?.name()
    }

    pub fn vip(&self) -> Option<IpAddr> {
        self.endpoint.as_ref()?.vip
    }

    /// A node's own settings, and their index in `nodes`.
    pub fn node(&self, name: &NodeName) -> Option<(usize, &NodeSettings)> {
        self.nodes.iter().enumerate().find(|(_, node)| node.name == *name)
    }

    /// The pool as it holds for one node.
    pub fn pool_for<'a>(&self, name: &NodeName, pool: &'a Pool) -> Cow<'a, Pool> {
        let Some((_, own)) = self.node(name) else { return Cow::Borrowed(pool) };
        let mut pool = pool.clone();
        pool.volumes.retain(|volume| own.volumes.iter().all(|other| other.mount_path != volume.mount_path));
        pool.volumes.extend(own.volumes.clone());
        pool.labels.extend(own.labels.clone());
        pool.annotations.extend(own.annotations.clone());
        pool.taints = own.taints.clone().or(pool.taints);
        Cow::Owned(pool)
    }
}

/// Snapshots of etcd, which the controller keeps. Those taken on request or before an upgrade stay until they are removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Schedule {
    /// With false, none is scheduled, and those that exist stay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// By default 6h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<Period>,
    /// How many of them. By default 28.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<NonZeroU16>,
    /// What they may take together. Unless `keep` is given, by default 10Gi, or half of the room that there is for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<Size>,
}

/// Settings for one node, which override those of its pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeSettings {
    pub name: NodeName,
    /// Which of its addresses Kubernetes uses. With dual stack, the other family's is picked by nodeCIDRs.
    pub address: Option<IpAddr>,
    /// The machine's host name. Its name in Kubernetes stays the one that it enrolled with.
    pub hostname: Option<NodeName>,
    /// Static addresses for its extra NICs.
    #[serde(default)]
    pub interfaces: Vec<Interface>,
    /// Each takes the place of the pool's volume at the same mount path, if there is one.
    #[serde(default)]
    pub volumes: Vec<Volume>,
    /// Merged over the pool's.
    #[serde(default)]
    pub labels: Labels,
    /// Merged over the pool's.
    #[serde(default)]
    pub annotations: BTreeMap<Key, String>,
    /// In place of the pool's.
    pub taints: Option<Vec<Taint>>,
}

/// Where the API server is reached. Give one of host and vip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Endpoint {
    /// A load balancer or DNS name of your own, which leads to port 6443 of each control plane.
    pub host: Option<HostName>,
    #[serde(default = "api_port")]
    pub port: u16,
    /// A free address, which keepalived keeps on a control plane whose API server is ready.
    pub vip: Option<IpAddr>,
    /// The name of the NIC for the vip. By default, the one that has the node's address.
    pub interface: Option<NicName>,
    /// The vip's VRRP router id, which no other group on the subnet may have. By default, the vip's last byte.
    pub router_id: Option<NonZeroU8>,
}

impl Endpoint {
    pub fn name(&self) -> Option<HostName> {
        self.host.clone().or_else(|| self.vip?.to_string().parse().ok())
    }
}

fn api_port() -> u16 {
    API_PORT
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Network {
    #[serde(rename = "podCIDR")]
    pub pod_cidr: Cidrs,
    #[serde(rename = "serviceCIDR")]
    pub service_cidr: Cidrs,
    /// Picks the address of a node that has several.
    #[serde(rename = "nodeCIDRs")]
    pub node_cidrs: Vec<Cidr>,
    /// The prefix length of each node's part of podCIDR.
    pub node_mask_size: u8,
    /// The same, for an IPv6 podCIDR.
    #[serde(rename = "nodeMaskSizeIPv6")]
    pub node_mask_size_ipv6: u8,
    pub dns_domain: HostName,
    pub plugin: Plugin,
    /// How the default pod network gets from node to node. If it is left out, a cluster keeps what it has, and the plan
    /// for a new one chooses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing: Option<Routing>,
    /// Whether NetworkPolicy is enforced on the default pod network. By default it is, unless kube-proxy is disabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<bool>,
    /// The nodes' own resolver.
    pub dns: Option<Dns>,
    /// Whether each machine gets its node's name as its host name.
    pub set_hostnames: bool,
}

impl Network {
    /// The prefix length of each node's part of this pod network.
    pub fn mask_for(&self, pods: Cidr) -> u8 {
        if pods.0.addr().is_ipv4() { self.node_mask_size } else { self.node_mask_size_ipv6 }
    }

    /// Each network of pods or Services, with its field.
    pub fn virtual_ranges(&self) -> impl Iterator<Item = (&'static str, Cidr)> {
        self.pod_cidr
            .iter()
            .map(|range| ("podCIDR", range))
            .chain(self.service_cidr.iter().map(|range| ("serviceCIDR", range)))
    }
}

impl Default for Network {
    fn default() -> Self {
        Self {
            pod_cidr: "10.244.0.0/16".parse().expect("a valid default"),
            service_cidr: "10.96.0.0/12".parse().expect("a valid default"),
            node_cidrs: Vec::new(),
            node_mask_size: 24,
            node_mask_size_ipv6: 64,
            dns: None,
            set_hostnames: false,
            dns_domain: "cluster.local".parse().expect("a valid default"),
            plugin: Plugin::Bridge,
            routing: None,
            policy: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Plugin {
    /// A bridge on each node, and routes between nodes.
    Bridge,
    /// You install a pod network yourself. Nodes are not Ready until then.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    /// Plain routes. The nodes must share a subnet that does not filter by address.
    Direct,
    /// A tunnel, on UDP port 4789.
    Vxlan,
}

/// Nodes that are set up alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Pool {
    /// Required for a pool of workers. The control plane has none.
    pub name: Option<Name>,
    /// If it is left out, the pool keeps the size that it has, and a new or empty one gets 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) replicas: Option<u16>,
    /// The labels that an enrolled node must have. A node that was chosen stays, whatever becomes of its labels.
    #[serde(default)]
    pub selector: Labels,
    pub machines: Option<Machines>,
    /// Those of the cluster's zones that its new machines are spread over.
    #[serde(default)]
    pub zones: Vec<HostName>,
    #[serde(default)]
    pub require: BTreeSet<Requirement>,
    #[serde(default)]
    pub volumes: Vec<Volume>,
    /// Labels of the Kubernetes Node.
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub annotations: BTreeMap<Key, String>,
    /// By default none for workers, and kubeadm's NoSchedule taint for the control plane.
    pub taints: Option<Vec<Taint>>,
    #[serde(default)]
    pub files: Vec<File>,
    /// An Ignition config.
    pub ignition: Option<Source>,
    /// A cloud-config, which may be a jinja template.
    pub cloud_config: Option<Source>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<SysctlName, super::kubeadm::Scalar>")]
    pub sysctls: BTreeMap<SysctlName, String>,
    #[serde(default)]
    pub kernel_modules: BTreeSet<KernelModule>,
    #[serde(default)]
    pub kubelet_extra_args: Arguments,
    /// Fields of a KubeletConfiguration, merged over those of the cluster.
    #[serde(default)]
    pub kubelet_configuration: Settings,
    #[serde(default)]
    pub patches: Vec<Patch>,
    /// Scripts for /bin/sh, each run once before kubeadm.
    #[serde(default)]
    pub pre_kubeadm_commands: Vec<Secret>,
    /// Scripts for /bin/sh, each run once after kubeadm.
    #[serde(default)]
    pub post_kubeadm_commands: Vec<Secret>,
    /// How long each of those scripts may run.
    #[serde(default = "ten_minutes")]
    pub command_timeout: Period,
    /// How long a drain waits for pods to go. By default, for as long as that takes.
    pub node_drain_timeout: Option<Period>,
    /// How many of its nodes a rollout may have unavailable at once. For the control plane it is always 1.
    #[serde(default)]
    pub max_unavailable: Share,
    /// Has a node that stays unhealthy restarted, rebooted and at last replaced. By default it is left alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<super::RepairPolicy>,
    /// The sizes that `slipway scale` may give it. A later `apply` leaves its size alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autoscale: Option<super::Autoscale>,
}

fn ten_minutes() -> Period {
    Period::seconds(600)
}

impl Pool {
    pub fn replicas(&self) -> u16 {
        self.replicas.unwrap_or(1)
    }

    pub fn name(&self) -> &str {
        self.name.as_ref().map_or(CONTROL_PLANE, Name::as_str)
    }

    pub fn is_control_plane(&self) -> bool {
        self.name.is_none()
    }

    pub fn taints(&self) -> Vec<Taint> {
        let key = "node-role.kubernetes.io/control-plane".parse().expect("a valid key");
        let default = self.is_control_plane().then_some(Taint { key, value: None, effect: Effect::NoSchedule });
        self.taints.clone().unwrap_or(default.into_iter().collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Requirement {
    /// KVM must be usable.
    Virtualization,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Volume {
    pub mount_path: MountPath,
    pub format: Format,
    pub disk: DiskSelector,
    /// Flags for mkfs, used when the disk is formatted.
    #[serde(default)]
    pub mkfs_options: Vec<String>,
    #[serde(default)]
    pub mount_options: Vec<MountOption>,
    /// Puts the volume inside LUKS2.
    pub luks: Option<Luks>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Luks {
    /// Every byte of it counts, as with a key file of cryptsetup's.
    pub key: Source,
}

impl Volume {
    pub fn lower(&self) -> command::Volume {
        command::Volume {
            mkfs_options: self.mkfs_options.clone(),
            mount_options: self.mount_options.clone(),
            luks: self.luks.as_ref().map(|luks| command::Luks { key: luks.key.content.clone().unwrap_or_default() }),
            ..command::Volume::new(self.mount_path.clone(), self.format, self.disk.clone())
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    pub key: Key,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<LabelValue>,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

/// A file on each node. Give one of content, fromFile and fromEnv.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct File {
    pub path: AbsolutePath,
    #[schemars(with = "Option<String>")]
    pub content: Option<Contents>,
    /// A path on your machine, relative to the manifest.
    pub from_file: Option<String>,
    /// An environment variable of the `slipway` command.
    pub from_env: Option<String>,
    /// By default 0644, or 0600 with fromEnv.
    pub permissions: Option<Mode>,
    pub owner: Option<Owner>,
}
