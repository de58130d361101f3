//! Waits for the kubelet and the parts of the control plane to be healthy, and says why one is not.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use slipway_messages::{command::KubePart, document::Node, paths, values::last_lines};

use super::{Final, Pass};
use crate::host::{Host, StaticPod};

/// As long as kubeadm waits for a control plane.
const POD_PATIENCE: Duration = Duration::from_secs(4 * 60);
const KUBELET_PATIENCE: Duration = Duration::from_secs(60);
/// A kubelet answers for a moment before some of its settings make it end.
const KUBELET_STEADY: Duration = Duration::from_secs(4);
/// With the kubelet's pauses, this many take half a minute.
const MAX_RESTARTS: u32 = 3;

/// Tells a pod whose manifest has just been written from the one before it.
pub struct Successor {
    /// `NAME=VALUE`, which only the new one has in its environment.
    pub variable: String,
    pub earlier_logs: BTreeSet<PathBuf>,
}

pub fn manifest_of(part: KubePart) -> String {
    format!("{}/{}.yaml", paths::MANIFEST_DIR, part.as_str())
}

pub fn converge(pass: &mut Pass) -> Result<()> {
    let host = pass.host;
    if !pass.applying {
        return Ok(());
    }
    await_kubelet(host)?;
    let here = KubePart::STATIC_PODS.into_iter().filter(|part| host.exists(manifest_of(*part)));
    here.into_iter().try_for_each(|part| await_pod(host, part, None))
}

fn unhealthy(part: KubePart, why: anyhow::Error, log: &[String]) -> anyhow::Error {
    let what = format!("{} is not healthy: {why:#}", part.as_str());
    Final(log.iter().fold(what, |text, line| format!("{text}\n  {line}"))).into()
}

pub fn await_pod(host: &Host, part: KubePart, successor: Option<&Successor>) -> Result<()> {
    let (pod, began) = (StaticPod::parse(&host.text(manifest_of(part)).unwrap_or_default())?, Instant::now());
    let look = || {
        ensure!(successor.is_none_or(|new| host.has_process_with(&new.variable)), "it does not run");
        pod.probe.as_ref().map_or(Ok(()), |url| host.ask_health(url))
    };
    let mut at_first = None;
    while let Err(why) = look() {
        let mut logs = host.log_directories(part.as_str());
        logs.retain(|directory| successor.is_none_or(|new| !new.earlier_logs.contains(directory)));
        let (restarts, log) = logs.last().and_then(|directory| host.container_log(directory)).unwrap_or_default();
        // An API server that was started beside etcd may have ended several times for want of that.
        if successor.is_some() && restarts >= MAX_RESTARTS.max(*at_first.get_or_insert(restarts) + 2) {
            return Err(unhealthy(part, anyhow!("it has ended {restarts} times"), &log));
        } else if began.elapsed() > POD_PATIENCE {
            return Err(unhealthy(part, why, &log));
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    Ok(())
}

pub fn look_at_kubelet(host: &Host) -> Result<()> {
    let text = host.text(format!("{}/config.yaml", paths::KUBELET_DIR)).unwrap_or_default();
    let config: Value = Node::parse(&text).and_then(|tree| tree.read()).unwrap_or_default();
    let address = config["healthzBindAddress"].as_str().and_then(|address| address.parse().ok());
    let port = config["healthzPort"].as_u64().unwrap_or(10248) as u16;
    let url = format!("http://{}/healthz", std::net::SocketAddr::new(address.unwrap_or([127, 0, 0, 1].into()), port));
    ensure!(host.is_running("kubelet.service")?, "it does not run");
    if port == 0 { Ok(()) } else { host.ask_health(&url) }
}

pub fn await_kubelet(host: &Host) -> Result<()> {
    let (began, mut failed) = (Instant::now(), Instant::now());
    while failed.elapsed() < KUBELET_STEADY {
        match look_at_kubelet(host) {
            Ok(()) => {}
            Err(why) if began.elapsed() > KUBELET_PATIENCE => {
                let log = last_lines(&host.unit_log("kubelet.service", 8).unwrap_or_default(), 8);
                return Err(unhealthy(KubePart::Kubelet, why, &log));
            }
            Err(_) => failed = Instant::now(),
        }
        std::thread::sleep(Duration::from_millis(250));
    }
    Ok(())
}
