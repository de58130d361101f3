//! The credentials with which a node joins, and the API server that its kubelet starts with.
//!
//! A kubelet that is refused, or finds no server, doubles its pause at each try. So a control plane's is given a
//! certificate before it starts, and a server that is up already.

use anyhow::{Context as _, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use slipway_messages::{link::CertificateUse, paths, values::Mode};
use uuid::Uuid;

use super::{Context, certificate};
use crate::host::{Host, Kubeconfig};

/// Until the grant, so that a join which never starts leaves nothing among the kubelet's files.
const WAITING_CERTIFICATE: &str = "/etc/slipway/kubeadm/kubelet-client.pem";

/// A certificate of `system:node:NAME`, and its key.
fn issue(context: &Context, cluster: Uuid, purpose: CertificateUse) -> Result<(String, String)> {
    certificate::issue(context.controller.as_deref().context("a join needs a controller")?, cluster, purpose)
}

/// It takes the place of a bootstrap token, whose holder could claim any node's name.
pub fn write_discovery(context: &Context, cluster: Uuid, server: &str) -> Result<()> {
    let (host, (signed, key)) = (&context.host, issue(context, cluster, CertificateUse::Join)?);
    let user = json!({"client-certificate-data": BASE64_STANDARD.encode(signed), "client-key-data": BASE64_STANDARD.encode(key)});
    let discovery = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "cluster", "cluster": {"server": server, "certificate-authority-data": authorities(host)?}}],
        "users": [{"name": "node", "user": user}],
        "contexts": [{"name": "join", "context": {"cluster": "cluster", "user": "node"}}],
        "current-context": "join",
    });
    host.write(paths::KUBEADM_DISCOVERY, discovery.to_string().as_bytes(), Mode::PRIVATE)
}

pub fn fetch_client_certificate(context: &Context, cluster: Uuid) -> Result<()> {
    let (signed, key) = issue(context, cluster, CertificateUse::Client)?;
    context.host.write(WAITING_CERTIFICATE, (signed + &key).as_bytes(), Mode::PRIVATE)
}

fn authorities(host: &Host) -> Result<String> {
    let pem = host.read(paths::CA_CERTIFICATE)?.with_context(|| format!("{} is missing", paths::CA_CERTIFICATE))?;
    Ok(BASE64_STANDARD.encode(pem))
}

fn place_client_certificate(host: &Host) -> Result<()> {
    let pair = host.read(WAITING_CERTIFICATE)?.with_context(|| format!("{WAITING_CERTIFICATE} is missing"))?;
    host.symlink(paths::KUBELET_CLIENT_CERTIFICATE, &certificate::write_client(host, &pair)?)?;
    host.remove(WAITING_CERTIFICATE)
}

/// kubeadm would have a control plane's kubelet register at its own API server, which cannot start before its etcd has
/// been promoted. With this file, which is as the kubelet itself would write it, the kubelet passes over kubeadm's.
pub fn point_kubelet_at(host: &Host, server: &str) -> Result<()> {
    place_client_certificate(host)?;
    let (authorities, pair) = (authorities(host)?, paths::KUBELET_CLIENT_CERTIFICATE);
    let text = format!(
        "apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: {authorities}
    server: {server}
  name: default-cluster
contexts:
- context:
    cluster: default-cluster
    namespace: default
    user: default-auth
  name: default-context
current-context: default-context
kind: Config
users:
- name: default-auth
  user:
    client-certificate: {pair}
    client-key: {pair}
"
    );
    host.write(Kubeconfig::KUBELET.path(), text.as_bytes(), Mode::PRIVATE)
}

/// Once that is up. It keeps an upgraded kubelet from meeting an API server that is not upgraded yet.
pub fn point_kubelet_at_own_server(host: &Host) -> Result<()> {
    let own = host.kubeconfig_value(Kubeconfig::CONTROLLER_MANAGER, "server");
    host.set_in_kubeconfig(Kubeconfig::KUBELET, "server", &own.context("controller-manager.conf names no server")?)?;
    host.systemctl("restart", "kubelet.service")
}
