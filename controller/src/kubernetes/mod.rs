//! The API servers of clusters.

mod client;
pub mod daemon_sets;
pub mod drain;
pub mod kubeadm;
pub mod nodes;
mod pages;
pub mod policies;
mod probe;
mod probe_pods;
pub mod secrets;
pub mod storage;
pub mod trust;
mod verify;
pub mod workloads;

use std::time::Duration;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
pub use client::{PATIENCE, Refused, connect, soon};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
pub use probe::{Probe, is_ready};
pub use probe_pods::restricted;
use serde_json::json;
use slipway_messages::values::{Name, Secret};
use slipway_model::{
    pki::{ClusterKeys, Subject},
    records::Cluster,
    role::UserRole,
};
pub use verify::verify;

/// The group of a role, and the ClusterRole that Slipway must bind it to.
fn rights(role: UserRole) -> (&'static str, Option<&'static str>) {
    match role {
        UserRole::Viewer => ("slipway:viewers", Some("view")),
        UserRole::Operator => ("slipway:operators", Some("edit")),
        // Unlike `system:masters`, this group has its rights through RBAC, where they can be taken away.
        UserRole::Admin => ("kubeadm:cluster-admins", None),
    }
}

pub async fn bind_role(client: Option<Client>, role: UserRole) -> Result<()> {
    let (group, Some(cluster_role)) = rights(role) else { return Ok(()) };
    let rbac = "rbac.authorization.k8s.io";
    let binding = json!({
        "apiVersion": format!("{rbac}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": group},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": cluster_role},
        "subjects": [{"apiGroup": rbac, "kind": "Group", "name": group}],
    });
    let bindings: Api<ClusterRoleBinding> = Api::all(client.context("the controller has not reached the cluster yet")?);
    let (how, patch) = (PatchParams::apply("slipway").force(), Patch::Apply(binding));
    let bound = tokio::time::timeout(Duration::from_secs(20), bindings.patch(group, &how, &patch)).await;
    bound
        .context("the API server does not answer")?
        .with_context(|| format!("cannot bind {group} to {cluster_role}"))?;
    Ok(())
}

/// In YAML, with a new key.
pub fn kubeconfig(cluster: &Cluster, user: &str, role: UserRole, life: Duration) -> Result<Secret> {
    kubeconfig_for(&cluster.name, &cluster.endpoint(), &cluster.keys, user, role, life)
}

/// The same, for a cluster that may have no record. `endpoint` is `HOST:PORT`.
pub fn kubeconfig_for(
    name: &Name,
    endpoint: &str,
    keys: &ClusterKeys,
    user: &str,
    role: UserRole,
    life: Duration,
) -> Result<Secret> {
    let user = format!("slipway:{user}");
    let credential = keys.authorities.ca.issue(Subject::Client { name: &user, group: rights(role).0 }, life)?;
    let encode = |pem: &str| BASE64_STANDARD.encode(pem);
    let context = format!("{user}@{name}");
    let server =
        json!({"server": format!("https://{endpoint}"), "certificate-authority-data": encode(&keys.trusted().ca)});
    let identity = json!({"client-certificate-data": encode(&credential.certificate), "client-key-data": encode(credential.key.expose())});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": server}],
        "users": [{"name": context, "user": identity}],
        "contexts": [{"name": context, "context": {"cluster": name, "user": context}}],
        "current-context": context,
    });
    Ok(serde_saphyr::to_string(&config)?.into())
}
