//! A manifest that describes a cluster as it was found. Slipway changes nothing of such a cluster's nodes, so each field
//! either says what is there, or is about something else, or is refused.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::NodeName;

use super::{Findings, Network, Plugin, Pool, Spec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AsFound {
    /// The control plane through which the cluster is first read.
    pub node: NodeName,
}

impl Spec {
    /// This manifest, with all that says what is on the nodes taken from another. Pools are matched by name.
    pub fn describing(&self, found: &Spec) -> Spec {
        let mut spec = self.clone();
        spec.kubernetes_version = found.kubernetes_version.clone();
        spec.endpoint = found.endpoint.clone();
        spec.network = Network { node_cidrs: self.network.node_cidrs.clone(), ..found.network.clone() };
        spec.kubeadm.cluster_configuration = found.kubeadm.cluster_configuration.clone();
        spec.kubeadm.kubelet_configuration = found.kubeadm.kubelet_configuration.clone();
        spec.kubeadm.kube_proxy_configuration = found.kubeadm.kube_proxy_configuration.clone();
        for pool in std::iter::once(&mut spec.control_plane).chain(&mut spec.pools) {
            let Some(other) = found.pool(pool.name()) else { continue };
            pool.kubelet_configuration = other.kubelet_configuration.clone();
            pool.kubelet_extra_args = other.kubelet_extra_args.clone();
            (pool.patches, pool.files) = (other.patches.clone(), other.files.clone());
        }
        spec
    }

    /// The same, and with its pools and their sizes too.
    pub fn updated_with(&self, found: &Spec) -> Spec {
        let mut spec = self.describing(found);
        spec.pools.extend(found.pools.iter().filter(|pool| self.pool(pool.name()).is_none()).cloned());
        for pool in std::iter::once(&mut spec.control_plane).chain(&mut spec.pools) {
            // One whose nodes could not be read keeps its size, since a lower one would reset them.
            pool.replicas = found.pool(pool.name()).map(Pool::replicas).or(pool.replicas);
        }
        spec
    }
}

pub(super) fn check(spec: &Spec, findings: &mut Findings) {
    if spec.as_found.is_none() {
        return;
    }
    if spec.network.plugin != Plugin::None {
        findings.fault("spec.network.plugin", "with asFound the cluster keeps its pod network; give none");
    }
    let of_cluster = [
        ("endpoint.vip", spec.vip().is_some()),
        ("network.dns", spec.network.dns.is_some()),
        ("network.setHostnames", spec.network.set_hostnames),
        ("containerd", spec.containerd != Default::default()),
        ("proxy", spec.proxy.is_some()),
        ("trustedCAs", spec.trusted_cas.is_some()),
        ("ntp", spec.ntp.is_some()),
        ("iscsi", spec.iscsi),
        ("infrastructure", spec.infrastructure.is_some()),
    ];
    refuse("spec", &of_cluster, findings);
    spec.all_pools().for_each(|(field, pool)| refuse(&field, &of_pool(pool), findings));
    for (index, node) in spec.nodes.iter().enumerate() {
        let given = [
            ("address", node.address.is_some()),
            ("hostname", node.hostname.is_some()),
            ("interfaces", !node.interfaces.is_empty()),
            ("volumes", !node.volumes.is_empty()),
        ];
        refuse(&format!("spec.nodes[{index}]"), &given, findings);
    }
}

fn of_pool(pool: &Pool) -> [(&'static str, bool); 7] {
    [
        ("machines", pool.machines.is_some()),
        ("volumes", !pool.volumes.is_empty()),
        ("ignition", pool.ignition.is_some()),
        ("cloudConfig", pool.cloud_config.is_some()),
        ("sysctls", !pool.sysctls.is_empty()),
        ("kernelModules", !pool.kernel_modules.is_empty()),
        ("postKubeadmCommands", !pool.post_kubeadm_commands.is_empty()),
    ]
}

fn refuse(within: &str, fields: &[(&str, bool)], findings: &mut Findings) {
    for (field, _) in fields.iter().filter(|(_, is_given)| *is_given) {
        let cause = "with asFound the nodes stay as they are\nhelp: add this when you take asFound out, or later";
        findings.fault(format!("{within}.{field}"), cause);
    }
}
