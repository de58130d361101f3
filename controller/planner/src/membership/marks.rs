//! The labels, annotations and taints of a Kubernetes Node. Slipway notes which are its own, and touches no other.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use serde::{Deserialize, Serialize};
use slipway_messages::values::NodeName;
use slipway_model::records::{Cluster, Member};
use uuid::Uuid;

use crate::KubeNode;

pub const POOL_LABEL: &str = "slipway.dev/pool";
pub const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
/// What kubeadm gives a control plane.
const KUBEADMS_LABELS: [&str; 2] = [CONTROL_PLANE_LABEL, "node.kubernetes.io/exclude-from-external-load-balancers"];
const MANAGED_ANNOTATION: &str = "slipway.dev/managed";

/// What to change. A key with no value is removed.
#[derive(Debug, PartialEq)]
pub struct Marks {
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    /// The whole list, which is why the change holds only for this version of the Node.
    pub taints: Vec<Taint>,
    pub pod_ranges: Vec<String>,
    pub resource_version: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Managed {
    /// Of an imported cluster, whose Nodes may still have the note of one that was released.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<Uuid>,
    labels: Vec<String>,
    annotations: Vec<String>,
    taints: Vec<String>,
}

pub fn reconcile(cluster: &Cluster, node: &NodeName, member: &Member, found: &KubeNode) -> Option<Marks> {
    let pool = cluster.settings_of(node, member);
    let labels = pool.labels.iter().map(|(key, value)| (key.to_string(), value.to_string()));
    let labels: BTreeMap<String, String> = labels.chain([(POOL_LABEL.into(), member.pool.clone())]).collect();
    let mut annotations: BTreeMap<String, String> =
        pool.annotations.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
    let wanted: Vec<Taint> = pool.taints().iter().map(taint).collect();

    let name = |taint: &Taint| format!("{}:{}", taint.key, taint.effect);
    let managed = Managed {
        cluster: cluster.imported.then_some(cluster.uid),
        labels: labels.keys().cloned().collect(),
        annotations: annotations.keys().cloned().collect(),
        taints: wanted.iter().map(name).collect(),
    };
    annotations.insert(MANAGED_ANNOTATION.into(), serde_json::to_string(&managed).expect("lists of text"));
    let before = found.annotations.get(MANAGED_ANNOTATION).and_then(|text| serde_json::from_str::<Managed>(text).ok());
    let before = before.filter(|before| before.cluster == managed.cluster).unwrap_or_default();

    let is_same = |a: &Taint, b: &Taint| name(a) == name(b) && a.value == b.value;
    let is_ours = |taint: &Taint| before.taints.contains(&name(taint)) || managed.taints.contains(&name(taint));
    let mut taints: Vec<Taint> = found
        .taints
        .iter()
        .filter(|old| !is_ours(old) || wanted.iter().any(|new| is_same(old, new)))
        .cloned()
        .collect();
    taints.extend(wanted.iter().filter(|new| !found.taints.iter().any(|old| is_same(old, new))).cloned());

    // After a restore of a snapshot from before it joined, its kubelet has registered it anew, without kubeadm.
    let is_bare =
        !found.annotations.contains_key(MANAGED_ANNOTATION) && !found.labels.contains_key(CONTROL_PLANE_LABEL);
    let kubeadms = if is_bare && member.is_control_plane() { &KUBEADMS_LABELS[..] } else { &[] };
    let labels = kubeadms.iter().map(|key| (key.to_string(), String::new())).chain(labels).collect();
    let marks = Marks {
        labels: changes(&found.labels, labels, &before.labels),
        annotations: changes(&found.annotations, annotations, &before.annotations),
        taints,
        // Kubernetes lets this be set once only.
        pod_ranges: match found.pod_ranges[..] {
            [] => member.pod_ranges.iter().map(ToString::to_string).collect(),
            _ => Vec::new(),
        },
        resource_version: found.resource_version.clone(),
    };
    let is_empty = marks.labels.is_empty()
        && marks.annotations.is_empty()
        && marks.taints == found.taints
        && marks.pod_ranges.is_empty();
    (!is_empty).then_some(marks)
}

/// The Node to make for a member whose own has been deleted. Its kubelet registers one only as it starts, and then
/// without what kubeadm and people had added. `last` is how it was, if this controller has seen it go.
pub fn replacement(cluster: &Cluster, name: &NodeName, member: &Member, last: Option<&KubeNode>) -> KubeNode {
    let mut node = last.cloned().unwrap_or_default();
    // Those that stand for its conditions are for Kubernetes to set again. A cordon is not brought back.
    node.taints.retain(|taint| !taint.key.starts_with("node.kubernetes.io/"));
    if last.is_none() {
        let pool = cluster.settings_of(name, member);
        let flags = pool.kubelet_extra_args.0.iter().filter(|flag| flag.name.as_str() == "node-labels");
        let mut labels: Vec<_> =
            flags.flat_map(|flag| flag.value.split(',')).filter_map(|pair| pair.split_once('=')).collect();
        // The kubelet sets those of its system and architecture again by itself.
        labels.push(("kubernetes.io/hostname", name.as_str()));
        if member.is_control_plane() {
            labels.extend(KUBEADMS_LABELS.map(|key| (key, "")));
        }
        node.labels = labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        node.annotations.insert("volumes.kubernetes.io/controller-managed-attach-detach".into(), "true".into());
        node.taints = pool.taints().iter().map(taint).collect();
    }
    node
}

fn taint(taint: &slipway_model::manifest::Taint) -> Taint {
    let value = taint.value.as_ref().map(ToString::to_string).filter(|value| !value.is_empty());
    Taint { key: taint.key.to_string(), value, effect: taint.effect.as_str().into(), time_added: None }
}

fn changes(
    found: &BTreeMap<String, String>,
    wanted: BTreeMap<String, String>,
    managed: &[String],
) -> BTreeMap<String, Option<String>> {
    let removed: Vec<_> = managed
        .iter()
        .filter(|key| !wanted.contains_key(*key) && found.contains_key(*key))
        .map(|key| (key.clone(), None))
        .collect();
    wanted
        .into_iter()
        .filter(|(key, value)| found.get(key) != Some(value))
        .map(|(key, value)| (key, Some(value)))
        .chain(removed)
        .collect()
}
