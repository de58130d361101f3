//! What is asked of a Node, and what is read off one.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::json;
use slipway_messages::values::NodeName;
use slipway_planner::{KubeNode, MarkError, Marks};

use super::client::PATIENCE;

/// A conflict is no error: the watch brings the newer Node, and the planner looks again.
pub async fn mark(client: Client, name: &NodeName, marks: Marks) -> Result<(), MarkError> {
    let Marks { labels, annotations, taints, pod_ranges, resource_version } = marks;
    let metadata = json!({"resourceVersion": resource_version, "labels": labels, "annotations": annotations});
    let mut patch = json!({"metadata": metadata, "spec": {"taints": taints}});
    if let Some(range) = pod_ranges.first() {
        (patch["spec"]["podCIDR"], patch["spec"]["podCIDRs"]) = (json!(range), json!(pod_ranges));
    }
    let (nodes, how, patch) = (Api::<Node>::all(client), PatchParams::default(), Patch::Merge(patch));
    let (refused, message) = match tokio::time::timeout(PATIENCE, nodes.patch(name.as_str(), &how, &patch)).await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(kube::Error::Api(status))) if status.code == 409 => return Ok(()),
        Ok(Err(kube::Error::Api(status))) => ([400, 403, 422].contains(&status.code), status.message),
        Ok(Err(error)) => (false, error.to_string()),
        Err(_) => (false, format!("no answer within {} s", PATIENCE.as_secs())),
    };
    Err(MarkError { refused, message })
}

/// Whether it was made. It is not if its kubelet has just registered it.
pub async fn create(client: Client, name: &NodeName, node: KubeNode) -> Result<bool> {
    let KubeNode { labels, mut annotations, taints, pod_ranges, provider_id, .. } = node;
    annotations.remove(super::drain::CORDONED);
    let node = serde_json::from_value(json!({
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": {"taints": taints, "podCIDR": pod_ranges.first(), "podCIDRs": pod_ranges, "providerID": provider_id},
    }))?;
    match super::soon(Api::<Node>::all(client).create(&Default::default(), &node)).await {
        Err(error) if error.downcast_ref::<super::Refused>().is_some_and(|refused| refused.code == 409) => Ok(false),
        created => created.map(|_| true),
    }
}

/// Only the Node with this UID: a late request must not hit that of a machine which has joined since.
pub async fn delete(client: Client, name: &NodeName, uid: Option<String>) -> Result<()> {
    let that_one = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
    super::soon(Api::<Node>::all(client).delete(name.as_str(), &that_one)).await.map(drop)
}

pub fn digest(node: Node) -> Arc<KubeNode> {
    let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
    let condition =
        |kind: &str| status.conditions.iter().flatten().find(|found| found.type_ == kind).cloned().unwrap_or_default();
    let (ready, disk_pressure) = (condition("Ready"), condition("DiskPressure"));
    Arc::new(KubeNode {
        uid: node.metadata.uid,
        ready: ready.status == "True",
        reason: ready.message.unwrap_or_default(),
        since: ready.last_transition_time.or(node.metadata.creation_timestamp).map(|time| time.0).unwrap_or_default(),
        cordoned: node.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(super::drain::CORDONED)),
        labels: node.metadata.labels.unwrap_or_default(),
        annotations: node.metadata.annotations.unwrap_or_default(),
        taints: spec.taints.unwrap_or_default(),
        pod_ranges: spec.pod_cidrs.unwrap_or_default(),
        kubelet_version: status.node_info.map(|info| info.kubelet_version).unwrap_or_default(),
        has_disk_pressure: disk_pressure.status == "True",
        provider_id: spec.provider_id,
        resource_version: node.metadata.resource_version.unwrap_or_default(),
    })
}
