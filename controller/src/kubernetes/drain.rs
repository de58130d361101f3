//! One round of a drain: cordon the Node, evict its pods, so that disruption budgets are honoured, and see their
//! volumes detached.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::json;
use slipway_messages::values::NodeName;

/// Marks a cordon as Slipway's own.
pub const CORDONED: &str = "slipway.dev/cordoned";

/// A pod or a volume that has yet to go, and why. None if none is left. The drain began at `since`.
pub async fn round(client: &Client, name: &NodeName, since: Timestamp) -> Result<Option<String>> {
    let nodes = Api::<Node>::all(client.clone());
    let Some(node) = nodes.get_opt(name.as_str()).await? else { return Ok(None) };
    let is_ready = super::probe::is_ready(&node);
    if node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true) {
        set_cordon(&nodes, name, true).await?;
    }
    let pods =
        Api::<Pod>::all(client.clone()).list(&ListParams::default().fields(&format!("spec.nodeName={name}"))).await?;

    let (mut refused, mut ending) = (None, None);
    for pod in pods.iter().filter(|pod| must_go(pod, since)) {
        let namespace = pod.namespace().unwrap_or_default();
        let title = format!("pod {namespace}/{}", pod.name_any());
        if pod.metadata.deletion_timestamp.is_some() {
            // Only its kubelet can finish that, and one that is not Ready never will.
            ending = ending.or(is_ready.then(|| format!("{title} is ending")));
            continue;
        }
        match Api::<Pod>::namespaced(client.clone(), &namespace).evict(&pod.name_any(), &Default::default()).await {
            Ok(_) => ending = ending.or(Some(format!("{title} is ending"))),
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(kube::Error::Api(status)) => {
                // This is where the budget is named.
                let cause =
                    status.details.iter().flat_map(|details| &details.causes).next().map(|cause| &cause.message);
                refused = refused.or(Some(format!("{title} cannot be evicted: {}", cause.unwrap_or(&status.message))));
            }
            Err(error) => return Err(error.into()),
        }
    }
    // Only a kubelet that runs can unmount them.
    if refused.is_some() || ending.is_some() || !is_ready {
        return Ok(refused.or(ending));
    }
    let staying: Vec<&Pod> = pods.iter().filter(|pod| !must_go(pod, since)).collect();
    let attached = super::storage::still_attached(client, &node, &staying).await?;
    Ok(attached.map(|volume| format!("the volume {volume} is still attached")))
}

pub async fn uncordon(nodes: &Api<Node>, name: &NodeName) -> Result<()> {
    if nodes.get(name.as_str()).await?.annotations().contains_key(CORDONED) {
        set_cordon(nodes, name, false).await?;
    }
    Ok(())
}

async fn set_cordon(nodes: &Api<Node>, name: &NodeName, on: bool) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {CORDONED: on.then_some("")}}, "spec": {"unschedulable": on}});
    Ok(nodes.patch_metadata(name.as_str(), &Default::default(), &Patch::Merge(patch)).await.map(drop)?)
}

/// A static pod cannot be evicted, and a DaemonSet's would come back. So would one that has come back already.
fn must_go(pod: &Pod, since: Timestamp) -> bool {
    let has_come_back = pod.creation_timestamp().is_some_and(|created| created.0.as_second() >= since.as_second())
        && pod.owner_references().iter().any(|owner| owner.controller == Some(true))
        && ignores_cordon(pod);
    !belongs_to_its_node(pod) && !has_come_back
}

pub(super) fn belongs_to_its_node(pod: &Pod) -> bool {
    pod.annotations().contains_key("kubernetes.io/config.mirror")
        || pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet")
}

fn ignores_cordon(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten()).any(|toleration| {
        matches!(toleration.key.as_deref(), None | Some("" | "node.kubernetes.io/unschedulable"))
            && matches!(toleration.effect.as_deref(), None | Some("" | "NoSchedule"))
    })
}

#[test]
fn a_pod_that_tolerates_the_cordon_is_evicted_once() {
    let pod = |created: &str, toleration| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "a", "controller": true});
        let metadata = json!({"creationTimestamp": created, "ownerReferences": [owner]});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"containers": [], "tolerations": [toleration]}}))
            .unwrap()
    };
    let (before, since, after) =
        ("2026-01-01T00:00:00Z", "2026-01-01T00:01:00Z".parse().unwrap(), "2026-01-01T00:02:00Z");
    assert!(must_go(&pod(before, json!({"operator": "Exists"})), since));
    assert!(!must_go(&pod(after, json!({"operator": "Exists"})), since));
    assert!(must_go(&pod(after, json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists"})), since));
}
