//! `kubeadm init` and `kubeadm join`.

use std::{path::Path, time::Duration};

use anyhow::{Context as _, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slipway_messages::{
    command::{Kubeadm, KubeadmAction, KubeadmInput, PullImages},
    paths,
    values::{Contents, Mode},
};
use uuid::Uuid;

use super::{Context, OUTPUT_LIMIT, Pass, join};
use crate::{
    facts::{self, Containerd},
    host::{Host, Output, Program},
};

/// Long enough to pull the images over a slow link; kubeadm's own waits are shorter.
pub const DEADLINE: Duration = Duration::from_secs(30 * 60);

const HOLDER: &str = "slipway-pod-cgroups.service";

/// Says that kubeadm was started on a machine with no Kubernetes and no etcd data, so that all such things on it
/// now are this cluster's; or that it was taken over as a node of this cluster. A reset is allowed by nothing else.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CleanStart {
    pub cluster: Uuid,
    pub runs_etcd: bool,
}

impl CleanStart {
    pub const KEY: &str = "kubeadm";
}

pub fn prepare(context: &Context, kubeadm: &Kubeadm) -> Result<()> {
    write_input(&context.host, &kubeadm.input)?;
    if let KubeadmAction::Join { server } | KubeadmAction::JoinControlPlane { server, .. } = &kubeadm.action {
        join::write_discovery(context, kubeadm.cluster, server)?;
    }
    if first_server(kubeadm).is_some() {
        join::fetch_client_certificate(context, kubeadm.cluster)?;
    }
    validate_input(&context.host, &kubeadm.input)
}

pub fn pull_images(pass: &mut Pass, PullImages { config }: &PullImages) -> Result<()> {
    let host = pass.host;
    // This only saves time. The join pulls what is still missing, and says why if it cannot.
    pass.fix("pull the control plane's images", || try_to_pull(host, config, |_| Ok(())))
}

/// The name of the image of etcd that this configuration has.
pub fn pull_etcd(host: &Host, config: &Contents) -> Result<String> {
    let list = |path: &str| Program::new("kubeadm", ["config", "images", "list", "--config", path]).run();
    let images = try_to_pull(host, config, list)?;
    images.lines().find(|image| image.contains("/etcd:")).map(Into::into).context("kubeadm names no image of etcd")
}

/// Unlike `kubeadm config images pull`, preflight heeds imagePullPolicy, and pulls side by side.
fn try_to_pull<T>(host: &Host, config: &Contents, then: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let path = format!("{}/images.yaml", paths::KUBEADM_DIR);
    host.make_directory(paths::KUBEADM_DIR, Mode::from_bits(0o700))?;
    host.write(&path, config.bytes(), Mode::PRIVATE)?;
    Program::new("kubeadm", ["init", "phase", "preflight", "--config", &path]).timeout(DEADLINE).run().ok();
    let result = then(&path);
    host.remove(&path).and(result)
}

pub fn write_input(host: &Host, input: &KubeadmInput) -> Result<()> {
    host.make_directory(paths::KUBEADM_DIR, Mode::from_bits(0o700))?;
    host.write(paths::KUBEADM_CONFIG, input.config.bytes(), Mode::PRIVATE)?;

    host.make_directory(paths::KUBEADM_PATCHES, Mode::from_bits(0o700))?;
    host.empty_directory(Path::new(paths::KUBEADM_PATCHES))?;
    input.patches.iter().try_for_each(|(name, contents)| write_patch(host, name.as_str(), contents.bytes()))?;
    if let Some(driver) = Containerd::ask(host).cgroup_driver()
        && input.detect_cgroup_driver
    {
        // Patches are applied in the order of their names, and this one sorts first.
        write_patch(host, "kubeletconfiguration+merge.json", json!({"cgroupDriver": driver}).to_string().as_bytes())?;
    }
    Ok(())
}

/// A value in kubeadm's configuration, by its JSON pointer within its document.
fn find(input: &KubeadmInput, pointer: &str) -> Option<Value> {
    let documents = String::from_utf8_lossy(input.config.bytes());
    let mut documents = documents.split("\n---\n").filter_map(|text| serde_json::from_str::<Value>(text).ok());
    documents.find_map(|mut document| Some(document.pointer_mut(pointer)?.take()))
}

pub fn setting(input: &KubeadmInput, pointer: &str) -> Result<String> {
    let found = find(input, pointer).and_then(|value| Some(value.as_str()?.to_owned()));
    found.with_context(|| format!("kubeadm's configuration lacks {pointer}"))
}

/// The server that a control plane's kubelet is to register through, unless that is left to kubeadm.
fn first_server(kubeadm: &Kubeadm) -> Option<&str> {
    let KubeadmAction::JoinControlPlane { server, .. } = &kubeadm.action else { return None };
    let ignored = find(&kubeadm.input, "/nodeRegistration/ignorePreflightErrors")?;
    ignored.as_array()?.contains(&Kubeadm::KUBELET_CONF_CHECK.into()).then_some(server)
}

pub fn write_patch(host: &Host, name: &str, contents: &[u8]) -> Result<()> {
    host.write(format!("{}/{name}", paths::KUBEADM_PATCHES), contents, Mode::PRIVATE)
}

pub fn validate_input(host: &Host, input: &KubeadmInput) -> Result<()> {
    if let Some(trial) = &input.trial_config {
        let path = format!("{}/trial.yaml", paths::KUBEADM_DIR);
        host.write(&path, trial.bytes(), Mode::PRIVATE)?;
        validate(&path)?;
        host.remove(path)?;
    }
    validate(paths::KUBEADM_CONFIG)
}

/// A wrong setting is found here, while nothing needs to be undone.
fn validate(config: &str) -> Result<()> {
    let result = Program::new("kubeadm", ["config", "validate", "--config", config]).run();
    result
        .map(drop)
        .map_err(|error| anyhow!("{error:#}\nhelp: kubeadm refuses these settings; fix the manifest, and apply it"))
}

pub fn execute(context: &Context, kubeadm: &Kubeadm) -> Result<Output> {
    let runs_etcd = !matches!(kubeadm.action, KubeadmAction::Join { .. });
    let traces = facts::traces(&context.host);
    ensure!(!traces.configured, "this machine is already a Kubernetes node");
    if matches!(
        kubeadm.action,
        KubeadmAction::JoinControlPlane { replaces: true, .. } | KubeadmAction::InitOnSnapshot { replaces: true }
    ) {
        context.host.refuse_mounts(Path::new(super::kept_etcd::ETCD_MEMBER))?;
        super::kept_etcd::set_aside(context, &kubeadm.id)?;
    } else {
        ensure!(!(runs_etcd && traces.etcd_data), "{} is not empty", paths::ETCD_DIR);
    }
    context.journal.put(super::settings::STAMPS, &kubeadm.stamps)?;
    context.journal.put(CleanStart::KEY, &CleanStart { cluster: kubeadm.cluster, runs_etcd })?;

    let first_server = first_server(kubeadm);
    first_server.map(|server| join::point_kubelet_at(&context.host, server)).transpose()?;
    let verb: &[&str] = match kubeadm.action {
        KubeadmAction::Init => &["init", "--skip-token-print"],
        KubeadmAction::InitOnSnapshot { .. } => {
            super::restore::place_unpacked(context)?;
            // It would replace CoreDNS and kube-proxy whole. The next command carries the changes over.
            &["init", "--skip-token-print", "--skip-phases=addon"]
        }
        KubeadmAction::Join { .. } | KubeadmAction::JoinControlPlane { .. } => &["join"],
    };
    let arguments = verb.iter().chain(&["--config", paths::KUBEADM_CONFIG]);
    let is_held = runs_etcd && hold_pod_cgroups(&context.host);
    let output = Program::new("kubeadm", arguments).timeout(DEADLINE).keep_last(OUTPUT_LIMIT).output();
    if is_held {
        context.host.systemctl("stop", HOLDER).ok();
    }
    context.host.remove(paths::KUBEADM_DISCOVERY)?;
    // As the CIS benchmark has it. There is no such file if kubeadm failed early.
    context.host.set_attributes(format!("{}/config.yaml", paths::KUBELET_DIR), Mode::PRIVATE.into()).ok();
    let has_succeeded = output.as_ref().is_ok_and(|output| output.failure.is_none());
    if has_succeeded && first_server.is_some() {
        join::point_kubelet_at_own_server(&context.host)?;
    }
    if has_succeeded && kubeadm.action == KubeadmAction::Init {
        // No reason to fail a cluster that is up: without them, the first update infers what it needs.
        super::addons::note_baselines(&context.host).ok();
    }
    output
}

/// On cgroup v1, systemd deletes the `devices` cgroups that the kubelet has just made, until a delegated unit lives in
/// their slice. A pod whose start falls in between is tried again only after 10 to 15 s.
fn hold_pod_cgroups(host: &Host) -> bool {
    let unit = ["--unit", HOLDER, "--collect", "--slice=kubepods-burstable.slice", "--property=Delegate=yes"];
    let seconds = DEADLINE.as_secs().to_string();
    host.exists("/sys/fs/cgroup/devices")
        && Program::new("systemd-run", unit.into_iter().chain(["sleep", &seconds])).run().is_ok()
}

#[test]
fn released_records_open_whole() {
    crate::released::opens::<CleanStart>("kubeadm");
}
