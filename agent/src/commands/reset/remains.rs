//! Deletes the files of Kubernetes, in the place of `kubeadm reset`.
//!
//! What is known to be Kubernetes's goes by name, wherever it is. The rest of a directory goes only if that is a plain
//! one: a link or a mount may lead to a disk that holds other data too.

use std::path::Path;

use anyhow::Result;
use slipway_messages::{command::KubePart, paths};

use crate::{commands::health::manifest_of, host::Host};

const KUBECONFIGS: [&str; 6] =
    ["admin", "super-admin", "kubelet", "bootstrap-kubelet", "controller-manager", "scheduler"];
/// Each has a `.crt` and a `.key`.
const CERTIFICATES: [&str; 11] = [
    "ca",
    "apiserver",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "front-proxy-ca",
    "front-proxy-client",
    "kubelet",
    "etcd/ca",
    "etcd/server",
    "etcd/peer",
    "etcd/healthcheck-client",
];
const KUBELET_FILES: [&str; 12] = [
    "config.yaml",
    "instance-config.yaml",
    "kubeadm-flags.env",
    "actuated_pods_state",
    "allocated_pods_state",
    "pod_status_manager_state",
    "cpu_manager_state",
    "memory_manager_state",
    "dra_manager_state",
    "dra_health_state",
    "graceful_node_shutdown_state",
    "device-plugins/kubelet_internal_checkpoint",
];
const KUBEADM_INPUT: [&str; 10] = [
    "config.yaml",
    "renewal.yaml",
    "kubelet-client.pem",
    "discovery.conf",
    "etcd-withheld.yaml",
    "images.yaml",
    "next.yaml",
    "trial.yaml",
    "patches",
    "rendered",
];

/// The pods must be gone, and their volumes unmounted.
pub fn remove_kubernetes(host: &Host) -> Result<()> {
    KubePart::STATIC_PODS.into_iter().try_for_each(|part| host.remove_tree(manifest_of(part)))?;
    empty_if_plain(host, paths::MANIFEST_DIR)?;

    host.pod_directories()?.iter().try_for_each(|pod| host.remove_tree(pod))?;
    let keys = host.list(Path::new(paths::KUBELET_DIR).join("pki"))?.into_iter();
    let keys = keys.filter(|name| name.starts_with("kubelet")).map(|name| format!("pki/{name}"));
    clear(host, paths::KUBELET_DIR, keys.chain(KUBELET_FILES.map(String::from)))?;

    clear(host, paths::PKI_DIR, pki_files())?;
    kubeconfigs().try_for_each(|path| host.remove_tree(path))
}

fn pki_files() -> impl Iterator<Item = String> {
    let pairs = CERTIFICATES.iter().flat_map(|name| [format!("{name}.crt"), format!("{name}.key")]);
    pairs.chain(["sa.key", "sa.pub", "signing-ca.crt", "cross-signed.crt"].map(String::from))
}

fn kubeconfigs() -> impl Iterator<Item = String> {
    KUBECONFIGS.iter().map(|name| format!("/etc/kubernetes/{name}.conf"))
}

/// Whether this is one of the certificates, keys and kubeconfigs that each node gets by itself.
pub fn is_kubeadms(host: &Host, path: &str) -> bool {
    let (mut known, path) =
        (pki_files().map(|name| format!("{}/{name}", paths::PKI_DIR)).chain(kubeconfigs()), host.resolve(path));
    known.any(|known| host.resolve(known) == path)
}

pub fn remove_kubeadm_input(host: &Host) -> Result<()> {
    clear(host, paths::KUBEADM_DIR, KUBEADM_INPUT.map(String::from))?;
    if is_plain(host, paths::KUBEADM_DIR)? { host.remove_tree(paths::KUBEADM_DIR) } else { Ok(()) }
}

fn clear(host: &Host, directory: &str, names: impl IntoIterator<Item = String>) -> Result<()> {
    names.into_iter().try_for_each(|name| host.remove_tree(Path::new(directory).join(name)))?;
    empty_if_plain(host, directory)
}

fn empty_if_plain(host: &Host, directory: &str) -> Result<()> {
    if is_plain(host, directory)? { host.remove_contents(Path::new(directory)).map(drop) } else { Ok(()) }
}

fn is_plain(host: &Host, directory: &str) -> Result<bool> {
    let holds_more =
        [paths::ETCD_DIR, paths::CONTAINERD_DIR].iter().any(|other| host.resolve(other).starts_with(directory));
    Ok(!holds_more && !host.is_shared(Path::new(directory))? && !host.is_mount_point(Path::new(directory))?)
}
