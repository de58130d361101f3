//! The add-ons that come with Slipway.

use std::sync::LazyLock;

use slipway_messages::{document::Node, values::Name};

use super::Addon;

/// In the order in which they are listed, and with whether "all" includes each.
const FILES: [(&str, bool); 12] = [
    (include_str!("../../../addons/storage-class.yaml"), true),
    (include_str!("../../../addons/metrics-server.yaml"), true),
    (include_str!("../../../addons/coredns.yaml"), true),
    (include_str!("../../../addons/registry.yaml"), true),
    (include_str!("../../../addons/kubevirt.yaml"), true),
    (include_str!("../../../addons/cloudnative-pg.yaml"), true),
    (include_str!("../../../addons/prometheus.yaml"), true),
    (include_str!("../../../addons/object-storage.yaml"), true),
    (include_str!("../../../addons/longhorn.yaml"), false),
    (include_str!("../../../addons/cilium.yaml"), false),
    (include_str!("../../../addons/kube-ovn.yaml"), false),
    (include_str!("../../../addons/hetzner-ccm.yaml"), false),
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
