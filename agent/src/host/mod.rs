//! The machine: the only code that touches its processes, disks, systemd and files.

mod accounts;
mod api;
mod blocks;
mod disks;
mod etcd;
mod files;
mod firewall;
mod fstab;
mod kubeconfigs;
mod kubelet;
mod luks;
mod mounts;
mod netlink;
mod network;
mod packages;
mod pods;
mod probe_pod;
mod program;
mod removal;
mod routes;
mod systemd;
mod trees;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
pub use api::{Api, Invalid};
pub use etcd::EtcdStatus;
pub use files::{Attributes, Entry, Kind};
pub use fstab::{Fstab, Line as FstabLine};
pub use kubeconfigs::Kubeconfig;
pub use mounts::{MountInfo, reserve};
pub use netlink::NetworkChanges;
pub use pods::StaticPod;
pub use probe_pod::{LINK as PROBE_LINK, ProbePod};
pub use program::{Output, Program};
pub use routes::{PodRoute, TUNNEL, route_batch};

/// The running machine, or a directory that stands for its root. Under a directory, files are read and written
/// but nothing is started, mounted or formatted.
#[derive(Clone)]
pub struct Host {
    root: Arc<File>,
    /// Unset for the running machine.
    prefix: Option<PathBuf>,
}

impl Host {
    pub fn new(root: Option<&Path>) -> Result<Self> {
        let path = root.unwrap_or(Path::new("/"));
        let directory = File::open(path.join(".")).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { root: Arc::new(directory), prefix: root.map(Path::canonicalize).transpose()? })
    }

    pub fn is_live(&self) -> bool {
        self.prefix.is_none()
    }

    pub fn boot_id(&self) -> String {
        self.text("/proc/sys/kernel/random/boot_id").unwrap_or_default()
    }
}
