//! A cluster that Slipway has built goes to plain kubeadm, and comes back.

use slipway_tests::{Lab, checks};

use crate::{
    APPLY, await_agents, await_success,
    layouts::package,
    serve_upstream,
    takeover::{PLAN, assert_keeps_the_secret, containers, use_own_kubeconfig},
    write_manifest,
};

#[test]
#[ignore = "long"]
fn plain_kubeadm_upgrades_and_grows_a_released_cluster() {
    let Some(lab) = Lab::with_versions("1.34.3 1.33.4", &["ctl", "n1", "n2", "n3"]) else { return };
    lab.enrol(&[("n1", "role=control-plane"), ("n2", "role=worker")]);
    await_agents(&lab, 2);
    serve_upstream(&lab);
    let install = "  install: {mirrors: {kubernetes: 'http://ctl:8080'}}\n  network:";
    let marks = "replicas: 1\n      taints: [{key: team, effect: PreferNoSchedule}]";
    write_manifest(&lab, &[("v1.34.3", "v1.33.4"), ("  network:", install), ("replicas: 2", marks)]);
    lab.sh("ctl", APPLY);
    use_own_kubeconfig(&lab);
    lab.sh("ctl", "kubectl create secret generic kept --from-literal k=v");

    checks!(lab =>
        the_release_resets_nothing_and_says_what_to_do(&lab),
        kubeadm_upgrades_it(&lab),
        kubeadm_joins_a_node(&lab),
        it_can_be_imported_again(&lab),
    );
}

fn the_release_resets_nothing_and_says_what_to_do(lab: &Lab) {
    let worker = containers(lab, &["n2"]);
    assert_eq!(lab.run("ctl", "slipway release demo").code, Some(2));
    let said = lab.sh("ctl", "slipway release demo --yes --timeout 10m");
    assert!(
        said.contains("Released cluster demo") && said.contains("--patches /etc/slipway/kubeadm/patches"),
        "{said}"
    );
    assert!(lab.sh("ctl", "slipway status").starts_with("There is no cluster"));
    assert_eq!(containers(lab, &["n2"]), worker);
    assert_keeps_the_secret(lab);
    lab.sh("n2", "ip route | grep '10.244.0.0/24 via 10.77.0.11'; findmnt /var/lib/containerd");
}

fn kubeadm_upgrades_it(lab: &Lab) {
    // The job of CreateJob runs `pause -v`, which the lab's stand-in for that image does not know.
    let flags = "--patches /etc/slipway/kubeadm/patches --ignore-preflight-errors SystemVerification,CreateJob";
    for (node, verb) in [("n1", "apply v1.34.3 --yes"), ("n2", "node")] {
        let replace = |program: &str| format!("install /opt/kubernetes/1.34.3/{program} /usr/local/bin");
        let (kubeadm, kubelet) = (replace("kubeadm"), replace("kubelet"));
        lab.sh(node, &format!("{kubeadm}; kubeadm upgrade {verb} {flags}; {kubelet}; systemctl restart kubelet"));
    }
    await_success(lab, "ctl", "test $(kubectl get nodes | grep -c ' Ready .*v1.34.3') = 2");
    // A new kubelet may start the control plane's containers anew.
    await_success(lab, "ctl", "sleep 20; kubectl get --raw /readyz; kubectl get --raw /version | grep v1.34.3");
    assert_keeps_the_secret(lab);
}

fn kubeadm_joins_a_node(lab: &Lab) {
    let join = lab.sh("n1", "kubeadm token create --print-join-command");
    let setup = format!("{}\nsysctl -q net.ipv4.ip_forward=1; mkdir -p /etc/cni/net.d", package("1.34.3"));
    lab.sh("n3", &format!("{setup}\n{join} --ignore-preflight-errors SystemVerification"));
    await_success(lab, "ctl", "kubectl get node n3 -o 'jsonpath={.spec.podCIDR}' | grep -x 10.244.2.0/24");
    let network = lab.sh("n1", "cat /etc/cni/net.d/10-slipway.conflist").replace("10.244.0.0/24", "10.244.2.0/24");
    lab.write("n3", "/etc/cni/net.d/10-slipway.conflist", &network);
    lab.sh("ctl", r#"kubectl run p --image registry.k8s.io/busybox:lab --overrides '{"spec":{"nodeName":"n3"}}' --command -- sh -c 'echo up; sleep 9999'"#);
    await_success(lab, "ctl", "kubectl logs p | grep up");
    for (from, to, range) in [("n1", 3, 2), ("n2", 3, 2), ("n3", 1, 0), ("n3", 2, 1)] {
        lab.sh(from, &format!("ip route add 10.244.{range}.0/24 via 10.77.0.1{to}"));
    }
}

fn it_can_be_imported_again(lab: &Lab) {
    lab.deploy(&["node", "n3", "role=worker"]);
    await_agents(lab, 3);
    lab.sh("ctl", &format!("slipway import again --node n1 >/root/cluster.yaml; {APPLY}"));
    assert!(lab.sh("ctl", PLAN).contains("nothing to change"));
    assert!(
        lab.sh("ctl", "kubectl get nodes -l node-role.kubernetes.io/worker -o 'jsonpath={..taints}'")
            .contains("PreferNoSchedule")
    );
    let before = containers(lab, &["n1"]);
    assert!(lab.sh("ctl", "slipway release again --yes").contains("Released cluster again"));
    assert_eq!(containers(lab, &["n1"]), before);
}
