//! Places on a node that the controller and the agent must agree on.

/// The agent's default `--dir`: its identity and journal.
pub const AGENT_DIR: &str = "/var/lib/slipway-agent";

/// Where programs are installed. It comes before the distribution's directories in every search.
pub const PROGRAM_DIR: &str = "/usr/local/bin";

pub const ETCD_DIR: &str = "/var/lib/etcd";
pub const KUBELET_DIR: &str = "/var/lib/kubelet";
pub const CONTAINERD_DIR: &str = "/var/lib/containerd";

pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";

pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
/// The kubelet's unit reads more flags from it.
pub const KUBELET_DEFAULTS: &str = "/etc/default/kubelet";

pub const MANIFEST_DIR: &str = "/etc/kubernetes/manifests";
pub const PKI_DIR: &str = "/etc/kubernetes/pki";
pub const CA_CERTIFICATE: &str = "/etc/kubernetes/pki/ca.crt";
/// While that holds two CAs: the one that signs.
pub const SIGNING_CA_CERTIFICATE: &str = "/etc/kubernetes/pki/signing-ca.crt";
/// What leads from the CA to those that it has replaced.
pub const CROSS_SIGNED: &str = "/etc/kubernetes/pki/cross-signed.crt";
pub const KUBELET_CERTIFICATE: &str = "/etc/kubernetes/pki/kubelet.crt";
pub const KUBELET_KEY: &str = "/etc/kubernetes/pki/kubelet.key";
pub const KUBELET_CLIENT_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub const ENCRYPTION_DIR: &str = "/etc/kubernetes/encryption";
pub const ENCRYPTION_CONFIG: &str = "/etc/kubernetes/encryption/config.yaml";

/// What kubeadm is run with. It stays there for operators to read.
pub const KUBEADM_DIR: &str = "/etc/slipway/kubeadm";
pub const KUBEADM_CONFIG: &str = "/etc/slipway/kubeadm/config.yaml";
pub const KUBEADM_PATCHES: &str = "/etc/slipway/kubeadm/patches";
pub const KUBEADM_DISCOVERY: &str = "/etc/slipway/kubeadm/discovery.conf";

pub const SYSCTL_CONFIG: &str = "/etc/sysctl.d/zz-slipway.conf";
pub const MODULES_CONFIG: &str = "/etc/modules-load.d/slipway.conf";
pub const UNIT_DIR: &str = "/etc/systemd/system";

/// Where pod networks put their plugins.
pub const CNI_PLUGIN_DIR: &str = "/opt/cni/bin";
pub const DEBIAN_CNI_PLUGIN_DIR: &str = "/usr/lib/cni";
pub const CNI_DIR: &str = "/etc/cni/net.d";
pub const CNI_CONFIG: &str = "/etc/cni/net.d/10-slipway.conflist";
pub const POD_NETWORK_UNIT: &str = "slipway-pod-network.service";
/// The add-on `network-policy` has the kubelet make it.
pub const NETWORK_POLICY_MARK: &str = "/run/slipway-network-policy";
pub const POD_NETWORK_RULES: &str = "/etc/slipway/pod-network.nft";
pub const POD_NETWORK_ROUTES: &str = "/etc/slipway/pod-routes";
/// The name of the CNI network, of its bridge and of its nftables table.
pub const POD_NETWORK_NAME: &str = "slipway0";

/// Enrols a machine at its first boot. Once it has, it removes its script, which holds a token.
pub const JOIN_UNIT: &str = "slipway-join.service";
pub const JOIN_SCRIPT: &str = "/etc/slipway/join.sh";

pub const VIP_UNIT: &str = "slipway-vip.service";
pub const VIP_CONFIG: &str = "/etc/slipway/keepalived.conf";
