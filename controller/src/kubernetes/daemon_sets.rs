//! Whether the DaemonSets have come up on a node.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::pages;

/// Their images have to be pulled.
const PATIENCE: Duration = Duration::from_secs(300);

/// What was shown, or what is wrong with them. The outer error says nothing of the node.
pub async fn await_ready(client: &Client, node: &str) -> Result<Result<String, String>> {
    let began = Instant::now();
    loop {
        let mut pods = Vec::new();
        // A pod that does not fit on the node is bound to none. Those come first, so that none is missed as it is bound.
        for bound_to in ["", node] {
            let which = ListParams::default().fields(&format!("spec.nodeName={bound_to}"));
            pods.extend(pages::list(Api::<Pod>::all(client.clone()), which, Some).await?);
        }
        match judge(&pods, node) {
            Err(_) if began.elapsed() < PATIENCE => tokio::time::sleep(Duration::from_secs(2)).await,
            verdict => return Ok(verdict),
        }
    }
}

/// A DaemonSet ties each pod to its node by an affinity for that name.
fn is_meant_for(pod: &Pod, node: &str) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    let fields = required.into_iter().flat_map(|required| &required.node_selector_terms);
    let mut fields = fields.flat_map(|term| term.match_fields.iter().flatten());
    spec.node_name.as_deref() == Some(node)
        || fields.any(|field| field.key == "metadata.name" && field.values.iter().flatten().any(|name| name == node))
}

fn judge(pods: &[Pod], node: &str) -> Result<String, String> {
    let (mut ready, mut unready) = (Vec::new(), Vec::new());
    for pod in pods.iter().filter(|pod| is_meant_for(pod, node)) {
        let Some(owner) = pod.owner_references().iter().find(|owner| owner.kind == "DaemonSet") else { continue };
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let list = if is_ready { &mut ready } else { &mut unready };
        list.push(format!("{}/{}", pod.namespace().unwrap_or_default(), owner.name));
    }
    match (ready.is_empty(), unready.is_empty()) {
        (_, false) => Err(format!("these DaemonSets are not Ready on it: {}", unready.join(", "))),
        (true, true) => Err("no DaemonSet has a pod on it".into()),
        (false, true) => Ok(format!("its DaemonSets are Ready: {}", ready.join(", "))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(kind: &str, name: &str, spec: Value, ready: &str) -> Pod {
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1"});
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        let metadata = json!({"namespace": "kube-system", "ownerReferences": [owner]});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    fn unbound(node: &str) -> Value {
        let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]);
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        json!({"containers": [], "affinity": {"nodeAffinity": required}})
    }

    #[test]
    fn every_daemon_sets_pod_for_the_node_must_be_ready_even_one_that_is_not_scheduled() {
        let bound = || json!({"containers": [], "nodeName": "bird"});
        let mut pods =
            vec![pod("ReplicaSet", "web", bound(), "False"), pod("DaemonSet", "logs", unbound("other"), "False")];
        assert_eq!(judge(&pods, "bird"), Err("no DaemonSet has a pod on it".into()));
        pods.push(pod("DaemonSet", "terway", bound(), "True"));
        assert_eq!(judge(&pods, "bird"), Ok("its DaemonSets are Ready: kube-system/terway".into()));
        pods.extend([pod("DaemonSet", "csi", bound(), "False"), pod("DaemonSet", "logs", unbound("bird"), "False")]);
        assert!(judge(&pods, "bird").unwrap_err().ends_with("on it: kube-system/csi, kube-system/logs"));
    }
}
