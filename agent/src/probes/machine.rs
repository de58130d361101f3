//! What can go wrong with the machine under a running node.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream},
    time::Duration,
};

use nix::sys::statvfs::Statvfs;
use slipway_messages::{
    cluster_network::ClusterNetwork,
    health::{ConditionKind, Fault},
    paths,
    preflight::MAX_SKEW,
};

use crate::{commands::Context, facts, host::reserve};

const KUBE_ROUTER_HEALTH: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 20244);

pub fn faults(context: &Context, network: &ClusterNetwork) -> Vec<Fault> {
    let (host, mut faults) = (&context.host, Vec::new());
    for address in network.addresses.iter().filter(|address| !host.has_address(**address)) {
        faults.push(Fault::new(ConditionKind::AddressLost, format!("it no longer has its address {address}")));
    }
    if !network.pod_ranges.is_empty() {
        let stray = facts::cni_configs(host).into_iter().find(|config| config.hides_the_default_network());
        let cause = match stray {
            Some(config) => Some(format!("new pods get the network of {}, which sorts first", config.path)),
            None => (!host.exists(paths::CNI_CONFIG)).then(|| format!("{} is missing", paths::CNI_CONFIG)),
        };
        faults.extend(cause.map(|cause| Fault::new(ConditionKind::PodNetwork, cause)));
    }

    if network.enforces_policy && TcpStream::connect_timeout(&KUBE_ROUTER_HEALTH, Duration::from_secs(1)).is_err() {
        faults.push(Fault::new(ConditionKind::NetworkPolicy, "kube-router does not run, so new pods are open to all"));
    }

    let mut seen = Vec::new();
    for path in ["/", "/var/log", paths::ETCD_DIR, paths::KUBELET_DIR, paths::CONTAINERD_DIR] {
        let Some(filesystem) = host.filesystem_at(path).filter(|found| !seen.contains(&found.filesystem_id())) else {
            continue;
        };
        seen.push(filesystem.filesystem_id());
        let cause = shortage(&filesystem).map(|what| format!("the filesystem of {path} has {what}"));
        faults.extend(cause.map(|cause| Fault::new(ConditionKind::DiskSpace, cause)));
    }

    let skew = context.controller.as_ref().and_then(|controller| controller.clock_skew());
    if let Some(skew) = skew.filter(|skew| skew.abs() > MAX_SKEW) {
        let side = if skew.is_positive() { "ahead of" } else { "behind" };
        let cause = format!("its clock is over {} minutes {side} the controller's", MAX_SKEW.as_mins());
        faults.push(Fault::new(ConditionKind::Clock, cause));
    }
    faults
}

/// The parts are those at which a kubelet begins to evict pods.
fn shortage(filesystem: &Statvfs) -> Option<&'static str> {
    // The root of an immutable system is always full.
    if filesystem.flags().contains(nix::sys::statvfs::FsFlags::ST_RDONLY) {
        return None;
    }
    if filesystem.blocks_available() * filesystem.fragment_size() < reserve(filesystem) {
        Some("less than 10% free")
    } else {
        (filesystem.files_available() < filesystem.files() / 20).then_some("less than 5% of its inodes free")
    }
}
