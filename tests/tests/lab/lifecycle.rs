//! An upgrade, and then three control planes through a restore and a failover, briefly enough for every CI run.
//! `availability`, `rolling` and `recovery` go into each at length.

use slipway_tests::{Lab, checks};

use crate::{
    APPLY,
    availability::{CONTROL_PLANES, VIP, etcd_members, holder},
    await_success, fetch_kubeconfig, serve_upstream, write_manifest,
};

const OLD: &str = "v1.33.4";
const NEW: &str = "v1.34.3";
const API_VERSION: &str = r"get --raw /version | grep gitVersion | grep -o 'v1\.[0-9.]*'";
const KUBELET_VERSIONS: &str = "get nodes -o 'jsonpath={..kubeletVersion}'";

#[test]
fn a_cluster_is_upgraded_grown_to_three_control_planes_and_restored() {
    let Some(lab) = Lab::with_versions("1.34.3 1.33.4", &["ctl", "n1", "n2", "n3"]) else { return };
    lab.deploy(&["controller"]);
    CONTROL_PLANES.iter().for_each(|host| lab.deploy(&["node", host, "role=control-plane"]));
    serve_upstream(&lab);
    // The other two join after the upgrade, which keeps it short.
    apply(&lab, OLD, 1);
    fetch_kubeconfig(&lab);

    checks!(lab =>
        an_upgrade_takes_a_snapshot_and_keeps_the_data(&lab),
        two_more_control_planes_join_at_the_new_version(&lab),
        a_restore_takes_every_member_back_to_the_snapshot(&lab),
        the_api_takes_writes_after_the_holder_of_its_address_dies(&lab),
    );
}

#[test]
#[ignore = "long"]
fn an_upgrade_of_all_pods_at_once_is_rolled_back_and_outlasts_a_power_cut() {
    let Some(lab) = Lab::with_versions("1.34.3 1.33.4", &["ctl", "n1"]) else { return };
    lab.deploy(&["controller"]);
    lab.deploy(&["node", "n1", "role=control-plane"]);
    serve_upstream(&lab);
    apply(&lab, OLD, 1);
    fetch_kubeconfig(&lab);
    lab.sh("ctl", "kubectl create secret generic old");
    let runs = |version: &str| {
        await_success(&lab, "ctl", "kubectl get secret old");
        assert_eq!([API_VERSION, KUBELET_VERSIONS].map(|ask| lab.sh("ctl", &format!("kubectl {ask}"))), [version; 2]);
        assert_eq!(lab.sh("n1", &format!("grep -l 'image: .*:{version}' /etc/kubernetes/manifests/* | wc -l")), "3");
    };

    write(&lab, NEW, 1, &[("      etcd:", "      apiServer: {extraArgs: {no-such-flag: x}}\n      etcd:")]);
    lab.run("ctl", APPLY).fails(1, "unknown flag: --no-such-flag");
    runs(OLD);

    write(&lab, NEW, 1, &[]);
    let applying = lab.spawn("ctl", APPLY);
    await_success(&lab, "n1", &format!("grep -F :{NEW} /etc/kubernetes/manifests/kube-apiserver.yaml"));
    lab.control(&["stop", "n1"]);
    lab.control(&["up", "n1"]);
    assert!(applying.wait().ok().contains("Cluster demo is Ready"));
    runs(NEW);
}

fn write(lab: &Lab, version: &str, control_planes: u8, more: &[(&str, &str)]) {
    let top =
        format!("  endpoint: {{vip: {VIP}}}\n  install: {{mirrors: {{kubernetes: 'http://ctl:8080'}}}}\n  network:");
    let edits = [
        (NEW, version),
        ("  network:", &top),
        ("replicas: 2", "replicas: 0"),
        ("replicas: 1", &format!("replicas: {control_planes}")),
        // A drain would wait for CoreDNS to end.
        ("      etcd:", "      dns: {disabled: true}\n      etcd:"),
    ];
    write_manifest(lab, &[&edits, more].concat());
}

fn apply(lab: &Lab, version: &str, control_planes: u8) {
    write(lab, version, control_planes, &[]);
    let said = lab.sh("ctl", APPLY);
    assert!(said.contains(&format!("Cluster demo is Ready: {control_planes} node")), "{said}");
}

/// What each API server answers.
fn ask_each(lab: &Lab, question: &str) -> [String; 3] {
    [11, 12, 13].map(|number| lab.sh("ctl", &format!("kubectl --server https://10.77.0.{number}:6443 {question}")))
}

fn an_upgrade_takes_a_snapshot_and_keeps_the_data(lab: &Lab) {
    let versions = || [API_VERSION, KUBELET_VERSIONS].map(|question| lab.sh("ctl", &format!("kubectl {question}")));
    assert_eq!(versions(), [OLD; 2]);
    lab.sh("ctl", "kubectl create secret generic old --from-literal k=v");

    apply(lab, NEW, 1);
    assert_eq!(versions(), [NEW; 2]);
    assert_eq!(lab.sh("ctl", "kubectl get secret old -o 'jsonpath={.data.k}'"), "dg==");
    assert_eq!(lab.sh("ctl", "kubectl get nodes --field-selector spec.unschedulable=true -o name"), "");
    lab.sh("ctl", &format!("slipway etcd list | grep 'upgrade  *{OLD}'"));
}

fn two_more_control_planes_join_at_the_new_version(lab: &Lab) {
    apply(lab, NEW, 3);
    assert_eq!(etcd_members(lab, "n1"), "n1 n2 n3");
    assert_eq!(ask_each(lab, API_VERSION), [NEW; 3]);
    for (host, address) in [("n2", "10.77.0.12"), ("n3", "10.77.0.13")] {
        lab.sh(host, &format!("grep -Fx '    server: https://{address}:6443' /etc/kubernetes/kubelet.conf"));
        lab.sh(host, "grep -F register-with-taints=node-role.kubernetes.io/control-plane:NoSchedule /var/lib/kubelet/kubeadm-flags.env");
        lab.assert_finds_nothing(host, &format!("ss -Htnp dst {VIP} | grep kubelet"));
        lab.assert_finds_nothing("ctl", &format!("kubectl get csr | grep system:node:{host}"));
    }
    assert_eq!(lab.sh("ctl", &format!("kubectl {KUBELET_VERSIONS}")), [NEW; 3].join(" "));
}

fn a_restore_takes_every_member_back_to_the_snapshot(lab: &Lab) {
    lab.sh("ctl", "kubectl -n kube-public create secret generic before");
    let snapshot = lab.sh("ctl", "slipway etcd snapshot | cut -d' ' -f4");
    lab.sh("ctl", "kubectl -n kube-public delete secret before; kubectl -n kube-public create secret generic after");

    lab.sh("ctl", &format!("slipway etcd restore {snapshot} --yes --timeout 5m"));
    assert_eq!(ask_each(lab, "-n kube-public get secrets -o name"), ["secret/before"; 3]);
    assert_eq!(CONTROL_PLANES.map(|host| etcd_members(lab, host)), ["n1 n2 n3"; 3]);
}

fn the_api_takes_writes_after_the_holder_of_its_address_dies(lab: &Lab) {
    await_success(lab, "ctl", "kubectl --request-timeout 2s get --raw /readyz");
    lab.control(&["stop", holder(lab)]);
    let secret = "{kind: Secret, apiVersion: v1, metadata: {name: later}}";
    await_success(lab, "ctl", &format!("kubectl --request-timeout 2s apply -f - <<<$'---\\n{secret}'"));
}
