//! What kubeadm would write for this node, from the settings that the cluster holds.

use std::{path::Path, time::Duration};

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use slipway_messages::{
    command::KubePart,
    inspection::{Inspection, Pod, flag},
    values::Mode,
};

use super::parse;
use crate::{
    commands::Context,
    host::{Host, Program},
};

pub fn add(context: &Context, configuration: Value, inspection: &mut Inspection) -> Result<()> {
    let (host, _alone) = (&context.host, context.journal.lock("inspection")?);
    let scratch = context.journal.directory().join("inspection");
    let scratch = scratch.to_str().context("the agent's directory is not UTF-8")?;
    host.make_directory(scratch, Mode::from_bits(0o700))?;
    host.empty_directory(Path::new(scratch))?;
    let added = render(host, scratch, configuration, inspection);
    host.remove_tree(scratch).and(added)
}

fn render(host: &Host, scratch: &str, mut cluster: Value, inspection: &mut Inspection) -> Result<()> {
    let version = inspection.kubeadm_version.as_ref().context("kubeadm is not installed")?;
    cluster["kubernetesVersion"] = json!(version);
    let registration = json!({"name": inspection.name, "criSocket": "unix:///run/containerd/containerd.sock"});
    // With no address, kubeadm would look for a default route.
    let mut own = json!({
        "apiVersion": cluster["apiVersion"],
        "kind": "InitConfiguration",
        "nodeRegistration": registration,
        "localAPIEndpoint": {"advertiseAddress": "192.0.2.1"},
    });
    if let Some(control_plane) = &inspection.control_plane {
        let api_server = Pod(&control_plane.pods[&KubePart::KubeApiserver].found);
        let flags = api_server.flags();
        let address = flag(&flags, "advertise-address").context("its API server has no --advertise-address")?;
        own["localAPIEndpoint"]["advertiseAddress"] = address.into();
    } else {
        // Finding the CA without its key, kubeadm would demand all of a control plane's certificates.
        cluster["certificatesDir"] = format!("{scratch}/no-pki").into();
    }
    let config = format!("{scratch}/kubeadm.yaml");
    host.write(&config, format!("{own:#}\n---\n{cluster:#}\n").as_bytes(), Mode::PRIVATE)?;
    let phase = |words: &[&str], file: &str| {
        let arguments = [&["init", "phase"], words, &["--dry-run", "--config", &config]].concat();
        let program = Program::new("kubeadm", arguments).env("KUBEADM_INIT_DRYRUN_DIR", scratch);
        program.timeout(Duration::from_secs(60)).run()?;
        parse(host, &format!("{scratch}/{file}.yaml"))
    };

    inspection.kubelet_configuration.rendered = phase(&["kubelet-start"], "config")?;
    for (part, pod) in inspection.control_plane.iter_mut().flat_map(|own| &mut own.pods) {
        if *part != KubePart::Etcd || cluster["etcd"]["external"].is_null() {
            pod.rendered = phase(&crate::commands::phase_of(*part), part.as_str())?;
        }
    }
    Ok(())
}
