//! Reads a node that kubeadm has set up. It writes only to a scratch directory of the agent's own.

mod files;
mod rendered;
pub mod unit;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::Value;
use slipway_messages::{
    command::KubePart,
    document::{self, Node},
    inspection::{ControlPlane, Inspection, KEY_FILES, Pod, Request, Written, flag},
    paths,
    values::Version,
};

use crate::{
    commands::{Context, certificate_names, manifest_of},
    facts,
    host::Host,
};

pub fn inspect(context: &Context, request: Request) -> Result<Inspection> {
    let host = &context.host;
    ensure!(facts::traces(host).configured, "it is no node of a kubeadm cluster: /etc/kubernetes has no kubelet.conf");
    let kubelet_flags = host.kubelet_flags()?;
    let found = parse(host, flag(&kubelet_flags, "config").context("its kubelet runs without --config")?)?;
    let name = host.kubelet_name().or(flag(&kubelet_flags, "hostname-override").map(Into::into));
    let mut inspection = Inspection {
        name: name.unwrap_or_else(|| facts::hostname(host)).to_lowercase(),
        ca: host.text(paths::CA_CERTIFICATE).with_context(|| format!("there is no {}", paths::CA_CERTIFICATE))?,
        kubeadm_version: facts::software(host).kubeadm.as_deref().and_then(Version::of_program),
        kubelet_flags,
        kubelet_unit_settings: unit::unusual_settings(&host.kubelet_unit()?, |path| host.text(path)),
        kubelet_configuration: Written { found, rendered: Value::Null },
        control_plane: host.exists(manifest_of(KubePart::KubeApiserver)).then(|| control_plane(host)).transpose()?,
        runs_keepalived: host.is_running("keepalived.service")? || host.is_running(paths::VIP_UNIT)?,
        ..Inspection::default()
    };
    if let Some(configuration) = request.cluster_configuration {
        files::gather(host, &mut inspection)?;
        rendered::add(context, configuration, &mut inspection)?;
    }
    Ok(inspection)
}

/// A fault's cause is left out, since it may quote a key.
fn parse(host: &Host, path: &str) -> Result<Value> {
    let bytes = host.read(path)?.with_context(|| format!("there is no {path}"))?;
    let read = document::decode(&bytes).and_then(|text| Node::parse(&text)?.read());
    read.map_err(|fault| anyhow!(document::Fault { cause: "this is not valid YAML".into(), ..fault }.in_file(path)))
}

fn control_plane(host: &Host) -> Result<ControlPlane> {
    let mut found = ControlPlane {
        certificates_dir: host.resolve(paths::PKI_DIR).to_string_lossy().into(),
        api_server_names: certificate_names(host, &format!("{}/apiserver.crt", paths::PKI_DIR)),
        ..ControlPlane::default()
    };
    for name in KEY_FILES {
        if let Some(text) = host.text(format!("{}/{name}", paths::PKI_DIR)) {
            found.keys.insert(name.into(), (text + "\n").into());
        }
    }
    for part in KubePart::STATIC_PODS.into_iter().filter(|part| host.exists(manifest_of(*part))) {
        found.pods.insert(part, Written { found: parse(host, &manifest_of(part))?, rendered: Value::Null });
    }
    let api_server = Pod(&found.pods[&KubePart::KubeApiserver].found);
    if let Some(path) = flag(&api_server.flags(), "encryption-provider-config") {
        let path = api_server.host_path(path).with_context(|| format!("no hostPath gives the API server {path}"))?;
        found.encryption_configuration = parse(host, &path)?;
    }
    Ok(found)
}
