//! Each path on a node has one owner. These are the ones that a pool's own files may not have.

use std::path::Path;

use slipway_messages::paths;

use super::{InstallFrom, Spec};

const KUBEADM: &str = "kubeadm writes this; use kubeadm's settings or a patch";
const SLIPWAY: &str = "Slipway writes this";

/// A path that ends in `/` stands for all that is under it.
const OWNED: &[(&str, &str)] = &[
    ("/etc/kubernetes/admin.conf", KUBEADM),
    ("/etc/kubernetes/super-admin.conf", KUBEADM),
    ("/etc/kubernetes/kubelet.conf", KUBEADM),
    ("/etc/kubernetes/controller-manager.conf", KUBEADM),
    ("/etc/kubernetes/scheduler.conf", KUBEADM),
    ("/etc/kubernetes/manifests/etcd.yaml", KUBEADM),
    ("/etc/kubernetes/manifests/kube-apiserver.yaml", KUBEADM),
    ("/etc/kubernetes/manifests/kube-controller-manager.yaml", KUBEADM),
    ("/etc/kubernetes/manifests/kube-scheduler.yaml", KUBEADM),
    ("/etc/kubernetes/pki/", "the cluster's keys are kept there; use another directory"),
    ("/var/lib/kubelet/config.yaml", "kubeadm writes this; use kubeletConfiguration"),
    ("/var/lib/kubelet/kubeadm-flags.env", "kubeadm writes this; use kubeletExtraArgs"),
    ("/var/lib/kubelet/pki/", "the kubelet's keys are kept there"),
    ("/var/lib/etcd/", "etcd's directory must be empty at first"),
    ("/var/lib/slipway-agent/", "the agent's keys and journal are kept there"),
    ("/etc/kubernetes/encryption/", SLIPWAY),
    ("/etc/slipway/", SLIPWAY),
    ("/etc/fstab", "Slipway edits this for volumes and swap; use volumes, or a .mount unit"),
    (paths::SYSCTL_CONFIG, "Slipway writes this; use sysctls"),
    (paths::MODULES_CONFIG, "Slipway writes this; use kernelModules"),
    (paths::CNI_CONFIG, SLIPWAY),
    ("/etc/systemd/system/kubelet.service", "Slipway writes this unit; add a drop-in to it"),
    ("/etc/systemd/system/slipway-agent.service", SLIPWAY),
    ("/etc/systemd/system/slipway-pod-network.service", SLIPWAY),
    ("/etc/systemd/system/slipway-vip.service", SLIPWAY),
    ("/etc/systemd/system/slipway-iscsi.service", SLIPWAY),
    ("/etc/multipath/conf.d/slipway-longhorn.conf", SLIPWAY),
    ("/etc/systemd/system/swap.target", SLIPWAY),
    ("/etc/crypttab", "Slipway edits this for encrypted volumes"),
    ("/usr/local/share/ca-certificates/slipway/", "Slipway writes this; use trustedCAs"),
    ("/proc/", "this is not a filesystem for files; use sysctls"),
    ("/sys/", "this is not a filesystem for files"),
    ("/dev/", "this is not a filesystem for files"),
    ("/etc/systemd/system/slipway-agent.service.d/10-dir.conf", SLIPWAY),
    ("/etc/kubernetes/bootstrap-kubelet.conf", KUBEADM),
    ("/var/lib/kubelet/instance-config.yaml", KUBEADM),
];

fn covers(owned: &str, path: &Path) -> bool {
    if owned.ends_with('/') { path.starts_with(owned) && path != Path::new(owned) } else { path == Path::new(owned) }
}

/// Whether no manifest may have a file at this path.
pub fn is_always_owned(path: &Path) -> bool {
    OWNED.iter().any(|(owned, _)| covers(owned, path))
}

/// Why the manifest's own files may not include this one, if they may not.
pub fn owner_of(spec: &Spec, path: &Path) -> Option<&'static str> {
    let covers = |owned: &str| covers(owned, path);
    let sets_names = spec.network.set_hostnames || spec.nodes.iter().any(|node| node.hostname.is_some());
    let is_registrys = |host: &str| covers(&format!("/etc/containerd/certs.d/{host}/"));
    let has_registry = spec.containerd.registries.iter().any(|registry| is_registrys(registry.host.as_str()));
    let with_settings = [
        (
            sets_names && (covers("/etc/hostname") || covers("/etc/hosts")),
            "Slipway writes this, since the manifest sets host names",
        ),
        (
            spec.network.dns.is_some() && covers("/etc/resolv.conf"),
            "Slipway writes this, since the manifest has network.dns",
        ),
        (
            spec.ntp.is_some() && covers("/etc/chrony/sources.d/slipway.sources"),
            "the manifest has `ntp` too; keep one of them",
        ),
        (
            has_registry || (spec.install.from == InstallFrom::Bundle && covers("/etc/containerd/certs.d/")),
            "Slipway writes this; use containerd.registries",
        ),
    ];
    let always = OWNED.iter().map(|(owned, why)| (covers(owned), *why));
    always.chain(with_settings).find(|(is_owned, _)| *is_owned).map(|(_, why)| why)
}
