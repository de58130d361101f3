//! Gathers facts. What cannot be learnt is left empty, so this never fails.

mod certificates;
mod kubernetes;
pub mod leftovers;
mod machine;
mod software;
mod versions;
mod virtualization;

pub use certificates::{all as certificates, certificate, pem_certificates};
pub use kubernetes::traces;
pub use leftovers::cni_configs;
use slipway_messages::{
    facts::{Facts, Mount},
    paths,
};
pub use software::{Containerd, containerd_version, software, unpackaged_directory};
pub use virtualization::virtualization;

use crate::{commands::kept_etcd, host::Host, journal::Journal};

pub fn gather(host: &Host) -> Facts {
    let (disks, disks_error) = match host.disks() {
        Ok(disks) => (disks, None),
        Err(error) => (Vec::new(), Some(format!("{error:#}"))),
    };
    Facts {
        hostname: machine::hostname(host),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        os: machine::os(host),
        kernel: host.text("/proc/sys/kernel/osrelease").unwrap_or_default(),
        architecture: machine::architecture(host),
        cpus: machine::cpus(host),
        memory_bytes: machine::memory(host, "MemTotal"),
        swap_bytes: machine::memory(host, "SwapTotal"),
        cgroup_version: machine::cgroup_version(host),
        systemd: host.exists("/run/systemd/system"),
        machine_id: host.text("/etc/machine-id"),
        product_uuid: host.text("/sys/class/dmi/id/product_uuid").map(|uuid| uuid.to_lowercase()),
        boot_id: host.boot_id(),
        reboot_required: host.requires_reboot(),
        nics: host.nics(),
        disks,
        disks_error,
        mounts: mounts(host),
        software: software::software(host),
        virtualization: virtualization(host),
        kubernetes: traces(host),
        certificates: certificates::all(host),
        kept_etcd: Vec::new(),
        leftovers: leftovers::leftovers(host),
        // Last, so that the time is as fresh as it can be.
        clock: machine::clock(host),
    }
}

pub use machine::hostname;

fn mounts(host: &Host) -> Vec<Mount> {
    let of_pods = [format!("{}/pods", paths::KUBELET_DIR), format!("{}/plugins", paths::KUBELET_DIR), "/run".into()];
    let mounts = host.mounts().unwrap_or_default().into_iter();
    mounts
        .filter(|mount| mount.source.starts_with("/dev/") && !of_pods.iter().any(|tree| mount.path.starts_with(tree)))
        .map(|mount| Mount { path: mount.path.display().to_string(), source: mount.source, format: mount.format })
        .collect()
}

/// The values of the `key : value` lines of a file in /proc that have this key.
fn fields<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .filter(move |(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim())
}

/// With what the agent's own directory holds.
pub fn of_node(host: &Host, journal: &Journal) -> Facts {
    Facts { kept_etcd: kept_etcd::list(host, journal), ..gather(host) }
}
