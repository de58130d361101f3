//! The add-ons that come with Slipway.

use std::sync::LazyLock;

use slipway_messages::{document::Node, values::Name};

use super::Addon;

/// In the order in which they are listed, and with whether "all" includes each.
const FILES: [(&str, bool); 16] = [
    (include_str!("../../../catalogue/storage-class.yaml"), true),
    (include_str!("../../../catalogue/metrics-server.yaml"), true),
    (include_str!("../../../catalogue/coredns.yaml"), true),
    (include_str!("../../../catalogue/registry.yaml"), true),
    (include_str!("../../../catalogue/kubevirt.yaml"), true),
    (include_str!("../../../catalogue/cloudnative-pg.yaml"), true),
    (include_str!("../../../catalogue/prometheus.yaml"), true),
    (include_str!("../../../catalogue/object-storage.yaml"), true),
    (include_str!("../../../catalogue/network-policy.yaml"), false),
    (include_str!("../../../catalogue/metallb.yaml"), false),
    (include_str!("../../../catalogue/gateway-api.yaml"), false),
    (include_str!("../../../catalogue/traefik.yaml"), false),
    (include_str!("../../../catalogue/longhorn.yaml"), false),
    (include_str!("../../../catalogue/cilium.yaml"), false),
    (include_str!("../../../catalogue/kube-ovn.yaml"), false),
    (include_str!("../../../catalogue/hetzner-ccm.yaml"), false),
];

pub struct Entry {
    pub addon: Addon,
    pub is_standard: bool,
}

pub static ENTRIES: LazyLock<[Entry; FILES.len()]> = LazyLock::new(|| {
    FILES.map(|(text, is_standard)| Entry {
        addon: Node::parse(text).and_then(|tree| tree.read()).expect("a test reads the catalogue"),
        is_standard,
    })
});

pub fn find(name: &Name) -> Option<&'static Addon> {
    ENTRIES.iter().map(|entry| &entry.addon).find(|addon| addon.metadata.name == *name)
}

/// The one that a manifest's `network.policy` installs and removes.
pub fn network_policy() -> Name {
    "network-policy".parse().expect("a valid name")
}
