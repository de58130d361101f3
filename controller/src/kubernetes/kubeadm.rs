//! What a cluster's API server says of how kubeadm has set it up.

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::{ConfigMap, Node, Service},
};
use kube::{Api, Client, api::ListParams};
use serde_json::Value;
use slipway_messages::document;
use slipway_planner::{Found, FoundNode};

use super::{pages, soon};

const NAMESPACE: &str = "kube-system";

/// All that does not come from the nodes.
pub async fn read(client: &Client) -> Result<Found> {
    let configuration = stored(client, "kubeadm-config", "ClusterConfiguration").await?;
    let has_proxy =
        soon(Api::<DaemonSet>::namespaced(client.clone(), NAMESPACE).get_opt("kube-proxy")).await?.is_some();
    // Kubespray's CoreDNS has another Service, and kubeadm's objects would clash with it.
    let has_coredns =
        soon(Api::<Deployment>::namespaced(client.clone(), NAMESPACE).get_opt("coredns")).await?.is_some()
            && soon(Api::<Service>::namespaced(client.clone(), NAMESPACE).get_opt("kube-dns")).await?.is_some();
    let nodes = pages::list(Api::<Node>::all(client.clone()), ListParams::default(), digest).await?;
    Ok(Found {
        cluster_configuration: configuration
            .context("it has no ConfigMap kubeadm-config, so kubeadm has not made it")?,
        kube_proxy: if has_proxy { stored(client, "kube-proxy", "config.conf").await? } else { None },
        has_coredns,
        nodes: nodes.into_iter().collect(),
        ..Found::default()
    })
}

async fn stored(client: &Client, name: &str, key: &str) -> Result<Option<Value>> {
    let map = soon(Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE).get_opt(name)).await?;
    let Some(text) = map.and_then(|map| map.data?.remove(key)) else { return Ok(None) };
    let read = document::Node::parse(&text).and_then(|tree| tree.read::<serde_json::Map<_, _>>());
    read.map(|map| Some(map.into())).map_err(|fault| anyhow!(fault.in_file(format!("the ConfigMap {name}"))))
}

fn digest(node: Node) -> Option<(String, FoundNode)> {
    let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
    let internal = status.addresses.into_iter().flatten().filter(|address| address.type_ == "InternalIP");
    let info = status.node_info.unwrap_or_default();
    let found = FoundNode {
        addresses: internal.filter_map(|address| address.address.parse().ok()).collect(),
        kubelet_version: info.kubelet_version,
        runtime: info.container_runtime_version,
        machine_id: info.machine_id,
        labels: node.metadata.labels.unwrap_or_default().into_keys().collect(),
        taints: spec.taints.into_iter().flatten().map(|taint| format!("{}:{}", taint.key, taint.effect)).collect(),
    };
    Some((node.metadata.name?, found))
}
