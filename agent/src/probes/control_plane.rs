//! A control plane's own member of etcd, API server, controller manager and scheduler.

use std::net::IpAddr;

use anyhow::Result;
use slipway_messages::{
    command::KubePart,
    etcd::Request,
    health::{ConditionKind, Fault},
    paths,
    values::Size,
};

use crate::{
    commands::manifest_of,
    host::{EtcdStatus, Host, StaticPod},
};

#[derive(Clone, Default)]
pub struct Found {
    pub faults: Vec<Fault>,
    pub etcd_members: Vec<IpAddr>,
    pub is_etcd_fragmented: bool,
}

/// On a worker it finds nothing.
pub fn look(host: &Host) -> Found {
    let mut found = Found::default();
    // Not by the manifests, since one that is missing is a fault.
    if !host.exists(format!("{}/etcd/healthcheck-client.crt", paths::PKI_DIR)) {
        return found;
    }
    if let Err(error) = look_at_etcd(host, &mut found) {
        found.faults.push(Fault::new(
            ConditionKind::EtcdMember,
            format!("its member of etcd does not answer with a quorum: {error:#}"),
        ));
    }
    for part in [KubePart::KubeApiserver, KubePart::KubeControllerManager, KubePart::KubeScheduler] {
        let manifest = host.text(manifest_of(part)).ok_or_else(|| anyhow::anyhow!("{} is missing", manifest_of(part)));
        let probe = manifest.and_then(|manifest| StaticPod::parse(&manifest)).map(|pod| pod.probe);
        if let Err(error) = probe.and_then(|probe| probe.map_or(Ok(()), |url| host.ask_health(&url))) {
            found
                .faults
                .push(Fault::new(ConditionKind::ControlPlane, format!("{} is not healthy: {error:#}", part.as_str())));
        }
    }
    found
}

fn look_at_etcd(host: &Host, found: &mut Found) -> Result<()> {
    let status = host.etcd_status()?;
    found.is_etcd_fragmented = status.is_fragmented();
    for alarm in &status.alarms {
        found
            .faults
            .push(Fault::new(ConditionKind::EtcdAlarm, format!("etcd has the alarm {alarm}, and takes no writes")));
    }
    if status.is_nearly_full() {
        let (part, quota) = (EtcdStatus::NEARLY_FULL_PERCENT, Size(status.quota_bytes).rounded());
        let cause = format!("etcd has used over {part}% of its quota of {quota}");
        found.faults.push(Fault::new(ConditionKind::EtcdSize, cause));
    }
    found.etcd_members = host.ask_etcd(Request::Members)?.iter().filter_map(|member| member.address).collect();
    found.etcd_members.sort();
    Ok(())
}
