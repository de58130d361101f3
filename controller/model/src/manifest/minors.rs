//! What differs between the minor versions of Kubernetes.

use std::ops::RangeInclusive;

use slipway_messages::{command::Component, values::Version};

/// An older one still works, and a newer one is treated as the last.
pub const SUPPORTED: RangeInclusive<u16> = 33..=37;

pub struct Minor {
    pub number: u16,
    /// The defaults for containerd, runc and the CNI plugins.
    runtime: [&'static str; 3],
    /// The oldest series that containerd's RELEASES.md lists for it.
    pub least_containerd: (u16, u16),
    /// Whether its kubelet does so without being told to.
    pub starts_on_cgroup_v1: bool,
    /// What its kubeadm demands beyond what every distribution has.
    pub tools: &'static [&'static str],
}

const RUNTIME: [&str; 3] = ["v2.3.7", "v1.3.6", "v1.9.1"];

/// It begins with the first whose kubeadm reads the v1beta4 configuration.
const MINORS: [Minor; 7] = [
    Minor {
        number: 31,
        runtime: RUNTIME,
        least_containerd: (1, 6),
        starts_on_cgroup_v1: true,
        tools: &["conntrack", "ip", "iptables"],
    },
    Minor { number: 32, runtime: RUNTIME, least_containerd: (1, 6), starts_on_cgroup_v1: true, tools: &[] },
    Minor { number: 33, runtime: RUNTIME, least_containerd: (1, 6), starts_on_cgroup_v1: true, tools: &[] },
    Minor { number: 34, runtime: RUNTIME, least_containerd: (1, 6), starts_on_cgroup_v1: true, tools: &[] },
    Minor { number: 35, runtime: RUNTIME, least_containerd: (1, 7), starts_on_cgroup_v1: false, tools: &[] },
    Minor { number: 36, runtime: RUNTIME, least_containerd: (2, 2), starts_on_cgroup_v1: false, tools: &[] },
    Minor { number: 37, runtime: RUNTIME, least_containerd: (2, 2), starts_on_cgroup_v1: false, tools: &[] },
];

impl Minor {
    pub const OLDEST: u16 = MINORS[0].number;
    pub const NEWEST: u16 = *SUPPORTED.end();

    pub fn of(kubernetes: &Version) -> &'static Self {
        MINORS.iter().rfind(|minor| minor.number <= kubernetes.minor()).unwrap_or(&MINORS[0])
    }

    /// None for the kubelet and kubeadm.
    pub fn default_version(&self, component: Component) -> Option<Version> {
        let index = Component::RUNTIME.iter().position(|known| *known == component)?;
        Some(self.runtime[index].parse().expect("a valid default"))
    }
}

/// The tag of an image of etcd that can unpack a snapshot, if the one that this release's kubeadm names cannot.
pub fn etcdutl_tag(kubernetes: &Version) -> Option<&'static str> {
    // Theirs is 3.6.4-0, which has no etcdutl, and etcdctl 3.6 no longer restores. This is that of v1.34.2.
    matches!(kubernetes.numbers()[..], [1, 34, 0 | 1]).then_some("3.6.5-0")
}
