//! Sorts the documents of a kubeadm configuration by their kinds.

use slipway_messages::document::Node;

use super::dumps;
use crate::{field::Field, ledger::Ledger, placeholders};

pub const GROUPS: [&str; 3] = ["kubeadm.k8s.io/", "kubelet.config.k8s.io/", "kubeproxy.config.k8s.io/"];
const KINDS: [&str; 7] = [
    "ClusterConfiguration",
    "InitConfiguration",
    "JoinConfiguration",
    "KubeletConfiguration",
    "KubeProxyConfiguration",
    "UpgradeConfiguration",
    "ResetConfiguration",
];

/// One that the file lacks is absent, and has no faults.
pub struct Documents<'a> {
    pub cluster: Field<'a>,
    pub init: Field<'a>,
    pub control_plane_join: Field<'a>,
    pub worker_join: Field<'a>,
    pub kubelet: Field<'a>,
    pub kube_proxy: Field<'a>,
    all: Vec<Field<'a>>,
}

pub fn is_kubeadms(node: &Node) -> bool {
    node.get("apiVersion").and_then(Node::text).is_some_and(is_in_groups)
}

fn is_in_groups(version: &str) -> bool {
    GROUPS.iter().any(|group| version.starts_with(group))
}

impl<'a> Documents<'a> {
    /// None if there are none.
    pub fn new(nodes: &'a [Node], ledger: &'a Ledger) -> Option<Self> {
        let root = |node: &'a Node| {
            Field::root(ledger, node, node.get("kind").and_then(Node::text).unwrap_or("document").into())
        };
        let all: Vec<Field> = nodes.iter().map(root).collect();
        let none = all.first()?.nothing();
        let mut documents = Self {
            cluster: none.clone(),
            init: none.clone(),
            control_plane_join: none.clone(),
            worker_join: none.clone(),
            kubelet: none.clone(),
            kube_proxy: none,
            all: all.clone(),
        };
        all.iter().for_each(|root| documents.take(root));
        if !documents.cluster.is_present() && !all.iter().any(|root| root.key("kind").is_faulty()) {
            all[0].option("").fault(
                "the file has no ClusterConfiguration, which gives the version and the cluster's settings\n\
                 help: add it after a line `---`; a running cluster has it in the ConfigMap kube-system/kubeadm-config",
            );
        }
        Some(documents)
    }

    fn take(&mut self, root: &Field<'a>) {
        let (version, kind) = (root.key("apiVersion").required(), root.key("kind").required());
        version.text();
        let Some(name) = kind.text() else { return root.settle() };
        let distance = |known: &&str| strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase());
        let Some(meant) = KINDS.into_iter().min_by_key(distance).filter(|known| distance(known) <= 2) else {
            return leave_other(root, name, is_in_groups(version.peek()));
        };
        if meant != name {
            kind.fault(format!("unknown kind; did you mean {meant}?"));
        }
        let place = match meant {
            "ClusterConfiguration" => &mut self.cluster,
            "InitConfiguration" => &mut self.init,
            "JoinConfiguration" if root.key("controlPlane").is_present() => &mut self.control_plane_join,
            "JoinConfiguration" => &mut self.worker_join,
            "KubeletConfiguration" => &mut self.kubelet,
            "KubeProxyConfiguration" => &mut self.kube_proxy,
            _ => return root.leave("has no effect: Slipway upgrades and resets nodes with settings of its own"),
        };
        check_version(&version, meant);
        if place.is_present() {
            let role = if meant == "JoinConfiguration" { " for such a node" } else { "" };
            root.refuse(format!("the file already has one{role}"));
        } else {
            *place = root.clone();
        }
    }

    /// Makes a fault of all that was not read.
    pub fn finish(&self) {
        let read =
            [&self.cluster, &self.init, &self.control_plane_join, &self.worker_join, &self.kubelet, &self.kube_proxy];
        for root in read {
            placeholders::check_used(root);
            root.sweep();
        }
        self.all.iter().for_each(Field::find_slips);
    }
}

fn check_version(version: &Field, kind: &str) {
    let known: &[&str] = match kind {
        "KubeletConfiguration" => &["kubelet.config.k8s.io/v1beta1"],
        "KubeProxyConfiguration" => &["kubeproxy.config.k8s.io/v1alpha1"],
        _ => &["kubeadm.k8s.io/v1beta3", "kubeadm.k8s.io/v1beta4"],
    };
    if ["kubeadm.k8s.io/v1beta1", "kubeadm.k8s.io/v1beta2"].contains(&version.peek()) {
        version
            .fault("only v1beta3 and v1beta4 are read\nhelp: `kubeadm config migrate` of an older kubeadm updates it");
    }
    version.one_of(known);
}

fn leave_other(root: &Field, kind: &str, is_kubeadms: bool) {
    match kind {
        "ConfigMap" => {
            let others = root.key("data").entries().into_iter().filter(|(key, _)| !dumps::KEYS.contains(key));
            others.for_each(|(_, value)| value.leave("not used"));
        }
        _ if is_kubeadms => root.key("kind").fault(format!("unknown kind; expected one of {}", KINDS.join(", "))),
        _ => root.leave("not kubeadm's, and not applied to the cluster"),
    }
}
