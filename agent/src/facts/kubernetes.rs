//! Signs that Kubernetes is, or was, here.

use std::collections::BTreeSet;

use slipway_messages::{facts::KubernetesTraces, paths};

use crate::host::Host;

const FIRST_EPHEMERAL_PORT: u16 = 32768;

pub fn traces(host: &Host) -> KubernetesTraces {
    let written_by_kubeadm = ["kubelet.conf", "admin.conf", "manifests/kube-apiserver.yaml", "manifests/etcd.yaml"];
    KubernetesTraces {
        configured: written_by_kubeadm.iter().any(|file| host.exists(format!("/etc/kubernetes/{file}"))),
        // A directory that cannot be read is not known to be empty.
        etcd_data: host.holds_data(paths::ETCD_DIR).unwrap_or(true),
        listening_ports: listening_ports(host).into_iter().collect(),
    }
}

fn listening_ports(host: &Host) -> BTreeSet<u16> {
    const LISTEN: &str = "0A";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| host.text(table).unwrap_or_default());
    let ports = tables.iter().flat_map(|table| table.lines()).filter_map(|line| {
        let fields: Vec<&str> = line.split_whitespace().take(4).collect();
        let [_, local, _, LISTEN] = fields[..] else { return None };
        u16::from_str_radix(local.rsplit(':').next()?, 16).ok()
    });
    ports.filter(|port| *port < FIRST_EPHEMERAL_PORT).collect()
}
