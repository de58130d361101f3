//! One cluster through every supported minor from 1.34, on what users get by default: containerd 2, kubeadm's own etcd
//! and kube-proxy's iptables mode.

use std::time::Duration;

use slipway_tests::{Lab, checks, within};

use crate::{
    IPTABLES_MODE, KUBEADMS_ETCD, VERIFY,
    availability::{VIP, etcd_members},
    await_success,
    bare::boot_bare,
    fetch_kubeconfig, serve_upstream, write_manifest,
};

const APPLY: &str = "slipway apply -f /root/cluster.yaml --timeout 15m";

fn manifest(lab: &Lab, version: &str, control_planes: u8) {
    let top = format!(
        "  endpoint: {{vip: {VIP}}}
  install: {{runcVersion: 1.4.1, mirrors: {{github: 'http://ctl:8080', kubernetes: 'http://ctl:8080'}}}}
  containerd:
    sandboxImage: registry.k8s.io/pause:3.10.1
    registries:
      - host: registry.k8s.io
        mirrors: [{{url: 'https://sites.example:5001', ca: {{fromFile: ca.crt}}, login: {{username: me, password: {{content: 'a pass:word'}}}}}}]
  network:"
    );
    let edits = [
        ("v1.34.3", version),
        ("  network:", &top),
        ("replicas: 1", &format!("replicas: {control_planes}")),
        ("replicas: 2", "replicas: 1"),
        ("format: xfs", "format: ext4"),
        // The lab's hosts have the cgroups of this machine, which may be of version 1.
        ("    kubeletConfiguration:\n", "    kubeletConfiguration:\n      failCgroupV1: false\n"),
        IPTABLES_MODE,
        KUBEADMS_ETCD,
    ];
    write_manifest(lab, &edits);
}

fn enrol(lab: &Lab, node: &str, role: &str) {
    boot_bare(lab, node);
    lab.sh(node, "echo 10.77.0.10 sites.example >>/etc/hosts; rm /usr/bin/etcdutl");
    lab.deploy(&["node", node, role]);
}

#[test]
#[ignore = "long"]
fn a_cluster_is_upgraded_through_each_supported_minor() {
    let Some(lab) = Lab::with_current("1.34.3 1.35.4 1.36.3 1.37.2", &["ctl"]) else { return };
    lab.deploy(&["controller"]);
    serve_upstream(&lab);
    enrol(&lab, "n1", "role=control-plane");
    enrol(&lab, "n4", "role=worker");
    manifest(&lab, "v1.34.3", 1);
    lab.sh("ctl", APPLY);
    fetch_kubeconfig(&lab);
    lab.sh("ctl", "kubectl create secret generic kept --from-literal k=v");
    assert_runs(&lab, "v1.34.3", "3.6.5");

    checks!(lab =>
        the_upgrade_to_1_35_outlasts_a_reboot_of_the_control_plane(&lab),
        control_planes_join_at_1_36(&lab),
        three_control_planes_go_to_1_37_and_etcd_3_7(&lab),
        a_snapshot_of_that_is_restored(&lab),
    );
}

#[track_caller]
fn assert_runs(lab: &Lab, version: &str, etcd: &str) {
    let distinct = |question: &str| lab.sh("ctl", &format!("kubectl {question} | xargs -n1 | sort -u | xargs"));
    assert_eq!(
        distinct("get nodes -o 'jsonpath={..kubeletVersion} {..containerRuntimeVersion}'"),
        format!("containerd://2.3.7 {version}")
    );
    let images = ["kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler"]
        .map(|name| format!("registry.k8s.io/{name}:{version}"));
    let expected = format!("registry.k8s.io/etcd:{etcd}-0 {}", images.join(" "));
    lab.sh("ctl", "kubectl -n kube-system rollout status daemonset/kube-proxy --timeout 3m");
    assert_eq!(
        distinct("-n kube-system get pods -l k8s-app!=kube-dns -o 'jsonpath={..spec.containers[*].image}'"),
        expected
    );
    assert_eq!(lab.sh("ctl", "kubectl get secret kept -o 'jsonpath={.data.k}'"), "dg==");
    lab.sh("n4", "iptables-save -t nat | grep KUBE-SVC");
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
}

fn the_upgrade_to_1_35_outlasts_a_reboot_of_the_control_plane(lab: &Lab) {
    manifest(lab, "v1.35.4", 1);
    let apply = lab.spawn("ctl", APPLY);
    await_success(lab, "n1", "grep etcd:3.6.6 /etc/kubernetes/manifests/etcd.yaml");
    lab.control(&["stop", "n1"]);
    lab.control(&["up", "n1"]);
    // The new kubelet refuses this flag.
    assert_eq!(
        lab.sh("n1", "grep -c pod-infra /var/lib/kubelet/kubeadm-flags.env; kubelet --version"),
        "1\nKubernetes v1.34.3"
    );
    apply.wait();
    within(Duration::from_secs(600), "the upgrade ends", || lab.succeeds("ctl", "slipway status --check"));
    assert_runs(lab, "v1.35.4", "3.6.6");
}

fn control_planes_join_at_1_36(lab: &Lab) {
    manifest(lab, "v1.36.3", 1);
    lab.sh("ctl", APPLY);
    ["n2", "n3"].iter().for_each(|node| enrol(lab, node, "role=control-plane"));
    manifest(lab, "v1.36.3", 3);
    lab.sh("ctl", APPLY);
    assert_eq!(etcd_members(lab, "n1"), "n1 n2 n3");
    assert_runs(lab, "v1.36.3", "3.6.8");
}

fn three_control_planes_go_to_1_37_and_etcd_3_7(lab: &Lab) {
    manifest(lab, "v1.37.2", 3);
    lab.sh("ctl", APPLY);
    assert_runs(lab, "v1.37.2", "3.7.0");
    lab.sh("ctl", VERIFY);
}

fn a_snapshot_of_that_is_restored(lab: &Lab) {
    let snapshot = lab.sh("ctl", "slipway etcd snapshot | cut -d' ' -f4");
    lab.sh("ctl", &format!("kubectl delete secret kept; slipway etcd restore {snapshot} --yes --timeout 8m"));
    assert_runs(lab, "v1.37.2", "3.7.0");
}
