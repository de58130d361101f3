//! What each part of a node's Kubernetes depends on. A part restarts when its stamp changes, and at no other time.

use serde_json::{Value, json};
use slipway_messages::{
    command::{Command, KubePart, Stamps},
    paths::KUBELET_DEFAULTS,
    values::digest,
};
use slipway_model::{
    manifest::{PatchTarget, Plugin},
    records::Cluster,
};

use super::commands::Subject;
use crate::recovery::authorities::binds_kubelets;

/// `own` are the commands of the pool's own files, Ignition and cloud-config.
pub fn stamps(subject: Subject, own: &[Command]) -> Stamps {
    let (cluster, pool) = (subject.cluster, subject.pool());
    let (kubeadm, given) = (&cluster.spec.kubeadm, &cluster.spec.kubeadm.cluster_configuration);
    let release = json!([cluster.spec.kubernetes_version, given.image_repository, given.feature_gates]);
    let stamp = |target: PatchTarget, settings: Value, others: Value| {
        let patches: Vec<_> = pool.patches.iter().filter(|patch| patch.target == target).collect();
        let settings = json!([settings, patches.iter().map(|patch| (patch.kind, &patch.content)).collect::<Vec<_>>()]);
        digest(&(&release, &settings, named_files(&settings, own), others))[..16].to_owned()
    };

    let kubelet =
        json!([kubeadm.kubelet_configuration, pool.kubelet_configuration, pool.kubelet_extra_args, KUBELET_DEFAULTS]);
    // A kubelet registers its Node only as it starts, and a snapshot may lack it. A restore itself restarts those of
    // the control planes.
    let restore = if !pool.is_control_plane() { Some(cluster.restores) } else { None };
    // What the first release lacked counts only where it is set, or an upgrade of Slipway would restart everything.
    let newer: Vec<Value> =
        (!subject.member.former_addresses.is_empty()).then(|| json!(subject.member.addresses)).into_iter().collect();
    let (of_kubelet, of_control_plane) = authorities(cluster).unzip();
    let for_kubelet = Vec::from_iter(newer.iter().cloned().chain(of_kubelet));
    let others = if for_kubelet.is_empty() { json!(restore) } else { json!([restore, for_kubelet]) };
    let mut stamps = Stamps::from([(KubePart::Kubelet, stamp(PatchTarget::Kubeletconfiguration, kubelet, others))]);
    if pool.is_control_plane() {
        let mut certificates = vec![
            json!(cluster.spec.kubernetes_version),
            json!(given.api_server.cert_sans),
            json!(subject.stage.renewed),
        ];
        certificates.extend(given.certificate_validity_period.map(|life| json!(life)).into_iter().chain(newer));
        certificates.extend(of_control_plane);
        let certificates = Value::from(certificates);
        let mut with_keys = json!([certificates, cluster.keys.encryption_keys]);
        if cluster.release.is_some() || cluster.takeover.is_some() {
            with_keys = json!([with_keys, if cluster.release.is_some() { "released" } else { "unverified" }]);
        }
        // Without Slipway's pod network, or without Slipway, it gives out the pod ranges.
        let is_left_alone = cluster.release.is_some() && cluster.spec.network.plugin == Plugin::Bridge;
        let with_ranges = if cluster.ended_pod_network || is_left_alone {
            json!([certificates, "ranges"])
        } else {
            certificates.clone()
        };
        stamps.extend([
            (KubePart::Certificates, digest(&certificates)[..16].to_owned()),
            (KubePart::Etcd, stamp(PatchTarget::Etcd, json!(given.etcd), certificates.clone())),
            (KubePart::KubeApiserver, stamp(PatchTarget::KubeApiserver, json!(given.api_server), with_keys)),
            (
                KubePart::KubeControllerManager,
                stamp(PatchTarget::KubeControllerManager, json!(given.controller_manager), with_ranges),
            ),
            (KubePart::KubeScheduler, stamp(PatchTarget::KubeScheduler, json!(given.scheduler), certificates)),
        ]);
    }
    stamps
}

/// What a kubelet and a control plane must restart for, once the CAs have begun to change. To a kubelet it is all the
/// same which of two signs.
fn authorities(cluster: &Cluster) -> Option<(Value, Value)> {
    let keys = &cluster.keys;
    let mut cas = vec![&keys.authorities.ca.certificate];
    cas.extend(keys.also_trusted.iter().map(|others| &others.ca));
    cas.sort();
    (cas.len() > 1 || keys.authorities.are_successors())
        .then(|| (json!([cas, binds_kubelets(cluster)]), json!(keys.trusted().ca)))
}

/// The files whose path, or a directory above it, stands anywhere in these settings.
fn named_files<'a>(settings: &Value, own: &'a [Command]) -> Vec<&'a Command> {
    let text = settings.to_string();
    let words = text.split(|c: char| !c.is_alphanumeric() && !"/._-@+".contains(c));
    let paths: Vec<&str> = words.filter(|word| word.starts_with('/') && !word.trim_matches('/').is_empty()).collect();
    let is_named = |command: &&Command| matches!(command, Command::File(file) if paths.iter().any(|path| file.path.as_path().starts_with(path)));
    own.iter().filter(is_named).collect()
}
