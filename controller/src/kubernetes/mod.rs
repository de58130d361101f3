//! The API servers of the clusters that Slipway built.

mod drain;
mod secrets;
mod verify;
mod watches;

use std::time::Duration;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use slipway_messages::values::Secret;
pub use verify::{Trial, verify};
pub use watches::Watches;

use crate::{pki::Subject, store::records::Cluster};

/// Unlike `system:masters`, this group has its rights through RBAC, where they can be taken away.
const ADMIN_GROUP: &str = "kubeadm:cluster-admins";

/// An administrator's kubeconfig, in YAML, with a new key.
pub fn kubeconfig(cluster: &Cluster, user: &str, life: Duration) -> Result<Secret> {
    let user = format!("slipway:{user}");
    let credential = cluster.keys.ca.issue(Subject::Client { name: &user, group: ADMIN_GROUP }, life)?;
    let encode = |pem: &str| BASE64_STANDARD.encode(pem);
    let (name, context) = (&cluster.name, format!("{user}@{}", cluster.name));
    let server = json!({"server": format!("https://{}", cluster.endpoint()), "certificate-authority-data": encode(&cluster.keys.ca.certificate)});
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
