//! Has the kubelet put new pods in the place of the control plane's. Each part has a whole manifest at every moment, so
//! the node comes up whenever the agent or the machine stops.

use std::{collections::BTreeMap, fs::File, os::unix::fs::MetadataExt, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use slipway_messages::{command::KubePart, inspection::RESTART_VARIABLE, paths::KUBELET_DEFAULTS, values::Mode};

use super::{
    health::{self, Successor},
    kubeadm, settings,
    waiting::comes_true,
};
use crate::host::{Host, Kubeconfig, StaticPod};

/// A kubelet passes over the removal of a pod until it has heard from the API server, and then never starts its successor.
const KUBELET_START: Duration = Duration::from_secs(10);

/// An etcd that stays has none.
type Successors = BTreeMap<KubePart, Successor>;

pub struct Replacement {
    part: KubePart,
    manifest: String,
    successor: Successor,
}

fn successors(all: Vec<Replacement>) -> Successors {
    all.into_iter().map(|new| (new.part, new.successor)).collect()
}

pub fn replace(host: &Host, all: Vec<Replacement>) -> Result<Successors> {
    for Replacement { part, manifest, successor } in &all {
        let patience = await_kubelet_start(host);
        host.write(health::manifest_of(*part), manifest.as_bytes(), Mode::PRIVATE)?;
        let has_begun = || {
            let has_new_logs = || !host.log_directories(part.as_str()).is_subset(&successor.earlier_logs);
            Ok(host.has_process_with(&successor.variable) || has_new_logs())
        };
        if !comes_true(patience, has_begun)? {
            kill(host, &[*part])?;
        }
    }
    Ok(successors(all))
}

/// Whether it is healthy, and would start with the flags that it has now. A new unit has restarted it already.
pub fn can_restart_kubelet(host: &Host) -> bool {
    let Some(age) = host.age_of("kubelet.service") else { return false };
    let is_read = |file: File| {
        file.metadata().is_ok_and(|found| found.ctime() < Timestamp::now().as_second() - age.as_secs() as i64)
    };
    host.reader(KUBELET_DEFAULTS).is_ok_and(|file| file.is_none_or(is_read)) && health::look_at_kubelet(host).is_ok()
}

/// Ends them all, and restarts the kubelet. One by one, they take two minutes: a kubelet that runs tries a successor again
/// only after 10 to 15 s, and before it starts etcd's it waits 34 s for its own API server, which has no etcd then.
///
/// It is still the old kubelet, so that a new one which does not start finds the control plane running.
pub fn replace_together(host: &Host, all: Vec<Replacement>) -> Result<Successors> {
    let patience = await_kubelet_start(host);
    // etcd goes last, since an API server without it cannot end in good order.
    let (etcd, others): (Vec<_>, Vec<_>) = all.iter().partition(|new| new.part == KubePart::Etcd);
    for group in [others, etcd] {
        let mut predecessors = Vec::new();
        for Replacement { part, manifest, .. } in &group {
            predecessors.extend(host.containers_named(part.as_str())?);
            host.write(health::manifest_of(*part), manifest.as_bytes(), Mode::PRIVATE)?;
        }
        if !comes_true(patience, || Ok(!host.tasks()?.iter().any(|task| predecessors.contains(task))))? {
            kill(host, &Vec::from_iter(group.iter().map(|new| new.part)))?;
        }
    }
    host.systemctl("restart", "kubelet.service")?;
    Ok(successors(all))
}

/// It changes nothing that runs.
pub fn prepare(host: &Host, parts: &[KubePart], puts_back: bool) -> Result<Vec<Replacement>> {
    parts.iter().filter_map(|part| prepare_one(host, *part, puts_back).transpose()).collect()
}

/// None for an etcd that a rollback cannot put back.
fn prepare_one(host: &Host, part: KubePart, puts_back: bool) -> Result<Option<Replacement>> {
    // With a new value the kubelet makes a new pod, also when only a file that it reads has changed.
    let (name, value) = (part.as_str(), uuid::Uuid::new_v4().to_string());
    let patch = json!({"spec": {"containers": [{"name": name, "env": [{"name": RESTART_VARIABLE, "value": value}]}]}});
    kubeadm::write_patch(host, &format!("{name}z+strategic.json"), patch.to_string().as_bytes())?;
    let mut rendered = settings::render(host, &settings::phase_of(part))?;
    let (_, manifest) = rendered.pop().with_context(|| format!("kubeadm wrote nothing for {name}"))?;

    let image = StaticPod::parse(&manifest)?.image;
    if part == KubePart::Etcd
        && let Some(agreed) = host.etcd_cluster_version().ok().filter(|agreed| is_older(&image, agreed))
    {
        let help = "set kubeadm.clusterConfiguration.etcd.local.imageTag to a release of that series";
        ensure!(puts_back, "etcd is at {agreed}, and {image} would not start on its data\nhelp: {help}");
        return Ok(None);
    }
    let successor =
        Successor { variable: format!("{RESTART_VARIABLE}={value}"), earlier_logs: host.log_directories(name) };
    Ok(Some(Replacement { part, manifest, successor }))
}

/// Gives the time that it then has to end a pod. One that is cut off may never do so, and any other may yet be ending it
/// in good order.
fn await_kubelet_start(host: &Host) -> Duration {
    std::thread::sleep(KUBELET_START.saturating_sub(host.age_of("kubelet.service").unwrap_or(KUBELET_START)));
    let server = host.kubeconfig_value(Kubeconfig::KUBELET, "server");
    let is_cut_off = server.is_some_and(|server| host.reach_api(&server).is_err());
    Duration::from_secs(if is_cut_off { 10 } else { 75 })
}

/// In the place of a kubelet that has not reached an API server since it started. Once it is restarted, it knows only
/// the new manifests.
fn kill(host: &Host, parts: &[KubePart]) -> Result<()> {
    host.systemctl("stop", "kubelet.service")?;
    let killed = parts.iter().try_for_each(|part| host.kill_container(part.as_str()));
    host.systemctl("start", "kubelet.service").and(killed)
}

/// Whether the image's tag is of an earlier series than this version.
fn is_older(image: &str, version: &str) -> bool {
    let series = |text: &str| {
        let mut numbers = text.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().ok());
        numbers.next()?.zip(numbers.next()?)
    };
    let tag = image.split('@').next().and_then(|name| series(name.rsplit_once(':')?.1));
    tag.zip(series(version)).is_some_and(|(tag, version)| tag < version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_earlier_series_of_etcd_is_older() {
        let images = ["r:5000/etcd:3.5.24-0", "etcd:v3.5.1@sha256:00", "etcd:3.6.0-0", "etcd:3.10.1", "etcd:latest"];
        assert_eq!(images.map(|image| is_older(image, "3.6.5")), [true, true, false, false, false]);
    }
}
