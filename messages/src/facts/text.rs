//! Facts as people read them, the same on the node and from the controller.

use std::fmt::{self, Display, Formatter};

use super::{Facts, KeptEtcd, KvmDevice, Verdict, Virtualization};
use crate::values::Size;

fn row(f: &mut Formatter, name: &str, values: impl IntoIterator<Item = impl Display>) -> fmt::Result {
    let values: Vec<String> =
        values.into_iter().map(|value| value.to_string()).filter(|value| !value.is_empty()).collect();
    writeln!(f, "{name:<16}{}", if values.is_empty() { "-".into() } else { values.join(&format!("\n{:<16}", "")) })
}

impl Display for Facts {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        row(f, "Host name", [&self.hostname])?;
        row(f, "System", [&self.os.name])?;
        row(f, "Kernel", [format!("{} {}", self.kernel, self.architecture).trim()])?;
        row(f, "CPUs", [self.cpus])?;
        row(f, "Memory", [Size(self.memory_bytes).rounded()])?;
        row(f, "Swap", (self.swap_bytes > 0).then(|| Size(self.swap_bytes).rounded()))?;
        row(f, "cgroup version", self.cgroup_version)?;
        let kept = self.clock.synchronized.map_or("", |yes| if yes { ", synchronized" } else { ", not synchronized" });
        row(f, "Clock", [format!("{:.0}{kept}", self.clock.now)])?;
        row(f, "Machine id", &self.machine_id)?;
        row(f, "Product UUID", &self.product_uuid)?;
        let nics = self.nics.iter().map(|nic| {
            let addresses: String = nic.addresses.iter().map(|address| format!("  {address}")).collect();
            format!("{}  {}  {}{addresses}", nic.name, nic.mac, if nic.up { "up" } else { "down" })
        });
        row(f, "NICs", nics)?;
        row(f, "Disks", self.disks.iter().map(ToString::to_string).chain(self.disks_error.clone()))?;
        row(
            f,
            "Mounts",
            self.mounts.iter().map(|mount| format!("{}  {}  {}", mount.path, mount.source, mount.format)),
        )?;
        row(f, "kubelet", &self.software.kubelet)?;
        row(f, "kubeadm", &self.software.kubeadm)?;
        row(f, "containerd", &self.software.containerd)?;
        row(f, "runc", &self.software.runc)?;
        let certificates = self.certificates.iter();
        row(f, "Certificates", certificates.map(|found| format!("until {:.0}  {}", found.not_after, found.path)))?;
        row(f, "Kept etcd data", &self.kept_etcd)?;
        row(f, "Agent", [&self.agent_version])?;
        row(f, "Virtualization", [&self.virtualization.reason])
    }
}

impl Display for KeptEtcd {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match &self.cluster {
            Some(cluster) => write!(f, "{}, from cluster {}", self.path, cluster.name),
            None => write!(f, "{}, from an unknown cluster", self.path),
        }
    }
}

impl Display for Virtualization {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let flag = self.cpu_flag.as_ref().map(|flag| format!(" ({flag})")).unwrap_or_default();
        row(f, "CPU support", [format!("{}{flag}", self.cpu_support.as_str())])?;
        let device = match self.kvm_device {
            KvmDevice::Usable => "usable",
            KvmDevice::Inaccessible => "inaccessible",
            KvmDevice::Missing => "missing",
        };
        row(f, "/dev/kvm", [device])?;
        row(f, "Guest", [self.guest.as_str()])?;
        row(f, "Nested", [self.nested.as_str()])?;
        row(f, "Allows nesting", [self.allows_nesting.as_str()])?;
        let verdict = match self.verdict {
            Verdict::Usable => "usable",
            Verdict::Unavailable => "unavailable",
            Verdict::Unsupported => "unsupported",
            Verdict::Unknown => "unknown",
        };
        row(f, "Verdict", [format!("{verdict}: {}", self.reason)])?;
        self.remedy.iter().try_for_each(|remedy| row(f, "Remedy", [remedy]))
    }
}
