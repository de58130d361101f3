//! Which PersistentVolumes would be lost or stranded if some nodes went.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};
use slipway_messages::values::{MountPath, NodeName};
use slipway_model::{manifest::CANARY_LABEL, plan::VolumeLoss, records::VolumeFate};

use crate::KubeNode;

/// What a cluster's API server said of its volumes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Storage {
    /// Just before it was asked.
    pub at: Timestamp,
    /// Only those that have been claimed, since the others hold nothing.
    pub volumes: Vec<KubeVolume>,
    /// By node, the names of the VolumeAttachments.
    pub attachments: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KubeVolume {
    pub name: String,
    pub uid: String,
    /// `NAMESPACE/NAME`.
    pub claim: String,
    /// Of a `local` or `hostPath` volume.
    pub path: Option<String>,
    /// Its node affinity. With none, every node can mount it.
    pub terms: Vec<NodeSelectorTerm>,
    /// The nodes whose pods have its claim. It is looked up only for a path that is pinned to no one node.
    pub used_on: BTreeSet<String>,
    /// The nodes that a VolumeAttachment has it on.
    pub attached_to: BTreeSet<String>,
}

/// A node that goes.
pub struct Departure {
    pub node: NodeName,
    pub deletes_vm: bool,
    /// The UIDs of the volumes that were found on it earlier, as while it had a Node and pods.
    pub known: BTreeSet<String>,
    pub disks: Vec<(MountPath, DiskFate)>,
    /// The labels that the machine which takes its place is sure to have, if one does.
    pub successor: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum DiskFate {
    Deleted,
    Kept,
    /// The next machine of the slot mounts it at the same path, under the same name.
    PassedOn,
}

impl KubeVolume {
    /// Whether its affinity has the name of this node, which is all there is to go by once the Node is gone.
    fn names(&self, node: &str) -> bool {
        let mut all =
            self.terms.iter().flat_map(|term| term.match_expressions.iter().chain(&term.match_fields)).flatten();
        all.any(|rule| rule.operator == "In" && rule.values.iter().flatten().any(|value| value == node))
    }

    fn fits(&self, node: Option<&str>, labels: &BTreeMap<String, String>) -> bool {
        meets_affinity(&self.terms, node, labels)
    }
}

/// As the scheduler has it: any term will do, if it has rules and all of them hold.
pub fn meets_affinity(terms: &[NodeSelectorTerm], node: Option<&str>, labels: &BTreeMap<String, String>) -> bool {
    let is_met = |term: &NodeSelectorTerm| {
        let of_labels = term.match_expressions.iter().flatten();
        let of_labels = of_labels.map(|rule| holds(rule, labels.get(&rule.key).map(String::as_str)));
        let verdicts: Vec<bool> =
            of_labels.chain(term.match_fields.iter().flatten().map(|rule| holds(rule, node))).collect();
        !verdicts.is_empty() && !verdicts.contains(&false)
    };
    terms.is_empty() || terms.iter().any(is_met)
}

fn holds(rule: &NodeSelectorRequirement, found: Option<&str>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let is_listed = values.iter().any(|value| Some(value.as_str()) == found);
    let numbers = || Some((found?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match rule.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => found.is_some(),
        "DoesNotExist" => found.is_none(),
        "Gt" => numbers().is_some_and(|(found, limit)| found > limit),
        "Lt" => numbers().is_some_and(|(found, limit)| found < limit),
        _ => false,
    }
}

impl Departure {
    /// None if the volume is as good afterwards.
    fn fate_of_path(&self, path: &str) -> Option<VolumeFate> {
        let above = self.disks.iter().filter(|(mount, _)| Path::new(path).starts_with(mount.as_str()));
        match above.max_by_key(|(mount, _)| mount.as_str().len()).map(|(_, fate)| fate) {
            Some(DiskFate::PassedOn) => None,
            Some(DiskFate::Deleted) | None if self.deletes_vm => Some(VolumeFate::Lost),
            _ => Some(VolumeFate::Stranded),
        }
    }
}

/// One for each volume and each node that it is lost with.
pub fn losses(storage: &Storage, nodes: &BTreeMap<String, Arc<KubeNode>>, departures: &[Departure]) -> Vec<VolumeLoss> {
    let going: BTreeSet<&str> = departures.iter().map(|departure| departure.node.as_str()).collect();
    let staying: Vec<_> =
        nodes.iter().filter(|(name, node)| !going.contains(name.as_str()) && takes_pods(node)).collect();
    let mut losses = Vec::new();
    for volume in &storage.volumes {
        let has_another_node = || {
            staying.iter().any(|(name, node)| volume.fits(Some(name), &node.labels))
                || departures.iter().flat_map(|departure| &departure.successor).any(|labels| volume.fits(None, labels))
        };
        for departure in departures {
            let name = departure.node.as_str();
            let fate = match &volume.path {
                Some(path) if departure.known.contains(&volume.uid) => departure.fate_of_path(path),
                _ if !nodes
                    .get(name)
                    .map_or_else(|| volume.names(name), |node| volume.fits(Some(name), &node.labels)) =>
                {
                    None
                }
                Some(_) if !volume.used_on.is_empty() && !volume.used_on.contains(name) => None,
                // Another node may have the same path, but not what is in it.
                Some(path) => departure.fate_of_path(path),
                None if volume.terms.is_empty() || has_another_node() => None,
                None if departure.deletes_vm && volume.names(name) => Some(VolumeFate::Lost),
                None => Some(VolumeFate::Stranded),
            };
            losses.extend(fate.map(|fate| VolumeLoss {
                volume: volume.name.clone(),
                uid: volume.uid.clone(),
                claim: volume.claim.clone(),
                node: departure.node.clone(),
                fate,
                given_up: false,
            }));
        }
    }
    losses
}

fn takes_pods(node: &KubeNode) -> bool {
    node.taints
        .iter()
        .all(|taint| !["node-role.kubernetes.io/control-plane", CANARY_LABEL].contains(&taint.key.as_str()))
}
