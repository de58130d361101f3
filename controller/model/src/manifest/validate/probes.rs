//! Flags under which a part of the control plane runs well, and is killed or never used since it cannot be probed.

use super::Findings;
use crate::manifest::{Arguments, PatchTarget, Spec};

fn value<'a>(arguments: &'a Arguments, name: &str) -> Option<&'a str> {
    arguments.0.iter().rfind(|argument| argument.name.as_str() == name).map(|argument| argument.value.as_str())
}

pub fn check(spec: &Spec, findings: &mut Findings) {
    let given = &spec.kubeadm.cluster_configuration;
    // A patch may have given it other probes.
    let is_patched = |target| spec.control_plane.patches.iter().any(|patch| patch.target == target);
    let mut fault = |field: &str, cause: &str| findings.fault(format!("kubeadm.clusterConfiguration.{field}"), cause);

    if value(&given.api_server.extra_args, "anonymous-auth").is_some_and(|value| value.eq_ignore_ascii_case("false"))
        && (spec.vip().is_some() || !is_patched(PatchTarget::KubeApiserver))
    {
        let cause = "the API server would refuse its own probes; allow anonymous requests to /livez and /readyz alone, with --authentication-config";
        fault("apiServer.extraArgs.anonymous-auth", cause);
    }
    let others = [
        ("controllerManager", &given.controller_manager, PatchTarget::KubeControllerManager),
        ("scheduler", &given.scheduler, PatchTarget::KubeScheduler),
    ];
    for (field, component, target) in others {
        if value(&component.extra_args, "secure-port") == Some("0") && !is_patched(target) {
            fault(&format!("{field}.extraArgs.secure-port"), "with no port it would fail its probes, and be killed");
        }
    }
    let is_local = |url: &str| {
        ["127.0.0.1", "[::1]", "0.0.0.0", "[::]", "localhost"].iter().any(|host| url == format!("https://{host}:2379"))
    };
    if value(&given.etcd.local.extra_args, "listen-client-urls").is_some_and(|urls| !urls.split(',').any(is_local)) {
        let cause = "the API server and the agent reach etcd on the loopback address; add https://127.0.0.1:2379";
        fault("etcd.local.extraArgs.listen-client-urls", cause);
    }
}
