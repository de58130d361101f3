//! What the CIS benchmark asks of a control plane. Each flag gives way to the manifest's own.

use serde_json::json;
use slipway_messages::{
    command::{Command, File},
    values::{AbsolutePath, Mode},
};
use slipway_model::{
    manifest::{ClusterConfiguration, HostPathMount, PathType},
    records::Cluster,
};

pub const POLICY_DIR: &str = "/etc/slipway/audit";
const LOG_DIR: &str = "/var/log/kubernetes-audit";

/// With any flag of its own for that, a manifest has all of the auditing.
pub fn audits(cluster: &Cluster) -> bool {
    let flags = &cluster.spec.kubeadm.cluster_configuration.api_server.extra_args.0;
    let is_own =
        |name: &str| ["audit-policy-file", "audit-log-path"].contains(&name) || name.starts_with("audit-webhook");
    cluster.hardened && !flags.iter().any(|flag| is_own(flag.name.as_str()))
}

pub fn apply(cluster: &Cluster, configuration: &mut ClusterConfiguration) {
    if !cluster.hardened {
        return;
    }
    let ClusterConfiguration { api_server, controller_manager, scheduler, .. } = configuration;
    for flags in [&mut api_server.extra_args, &mut controller_manager.extra_args, &mut scheduler.extra_args] {
        *flags = std::mem::take(flags).or("profiling", false);
    }
    if !audits(cluster) {
        return;
    }
    api_server.extra_args = std::mem::take(&mut api_server.extra_args)
        .or("audit-policy-file", format!("{POLICY_DIR}/policy.json"))
        .or("audit-log-path", format!("{LOG_DIR}/audit.log"))
        .or("audit-log-maxage", 30)
        .or("audit-log-maxbackup", 10)
        .or("audit-log-maxsize", 100)
        .or("audit-log-compress", true);
    for (name, directory, read_only) in
        [("slipway-audit-policy", POLICY_DIR, true), ("slipway-audit-log", LOG_DIR, false)]
    {
        api_server.extra_volumes.push(HostPathMount {
            name: name.parse().expect("a valid name"),
            host_path: AbsolutePath::known(directory),
            mount_path: AbsolutePath::known(directory),
            read_only,
            path_type: Some(PathType::DirectoryOrCreate),
        });
    }
}

/// It logs who did what, and no object, since any may hold a secret. What the cluster does many times a second by
/// itself is left out, or it would push all else out of the logs.
pub fn audit_policy(cluster: &Cluster) -> Option<Command> {
    let own_parts = ["system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"];
    let (reads, leases) =
        (["get", "list", "watch"], json!([{"group": "coordination.k8s.io", "resources": ["leases"]}]));
    let rules = json!([
        {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*", "/version"]},
        {"level": "Metadata", "resources": [{"group": "", "resources": ["secrets"]}]},
        {"level": "None", "resources": leases, "verbs": ["get", "update"]},
        {"level": "None", "users": own_parts, "verbs": reads},
        {"level": "None", "userGroups": ["system:nodes", "system:serviceaccounts:kube-system"], "verbs": reads},
        {"level": "Metadata"},
    ]);
    let policy =
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
    let path = AbsolutePath::known(format!("{POLICY_DIR}/policy.json"));
    audits(cluster).then(|| File::new(path, format!("{policy:#}\n"), Mode::PRIVATE).into())
}
