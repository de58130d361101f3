//! The pod network where plain routes carry nothing.

use slipway_tests::{Lab, checks};

use crate::{APPLY, VERIFY, await_all_well, await_success, fetch_kubeconfig, write_manifest};

const ONE_WORKER: (&str, &str) = ("replicas: 2", "replicas: 1");

/// A pod that serves a file of many packets, and one on another node that fetches it.
fn transfer(lab: &Lab, server: &str, client: &str) {
    let run = |name: &str, node: &str, script: &str| {
        let placed = format!(r#"--overrides '{{"spec": {{"nodeName": "{node}"}}}}'"#);
        format!("kubectl run {name} --restart Never --image registry.k8s.io/busybox:lab {placed} -- sh -c '{script}'")
    };
    lab.sh("ctl", &run("server", server, "head -c 3000000 /dev/zero >/tmp/file; exec httpd -f -h /tmp"));
    lab.sh("ctl", "kubectl wait pod server --for condition=Ready --timeout 2m");
    let address = lab.sh("ctl", "kubectl get pod server -o 'jsonpath={.status.podIP}'");
    lab.sh(
        "ctl",
        &run("client", client, &format!("until wget -qO /tmp/file {address}/file; do sleep 1; done; wc -c </tmp/file")),
    );
    await_success(lab, "ctl", "kubectl logs client | grep -x 3000000");
    lab.sh("ctl", "kubectl delete pod server client --now");
}

#[test]
#[ignore = "long"]
fn pods_talk_across_two_routed_subnets_whose_switch_filters_source_addresses() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n2", "n3"]) else { return };
    lab.control(&["move", "n3"]);
    lab.deploy(&["controller"]);
    for (host, labels) in [("n1", "role=control-plane"), ("n2", "role=worker"), ("n3", "role=worker")] {
        lab.control(&["filter", host]);
        lab.deploy(&["node", host, labels]);
    }

    write_manifest(&lab, &[ONE_WORKER]);
    let plan = lab.sh("ctl", "slipway plan -f /root/cluster.yaml");
    assert!(plan.contains("through VXLAN, since packets from a pod's address do not reach"), "{plan}");
    write_manifest(&lab, &[]);
    let said = lab.sh("ctl", APPLY);
    assert!(said.contains("since the nodes are on several subnets") && said.contains("is Ready: 3 node"), "{said}");
    fetch_kubeconfig(&lab);

    checks!(lab =>
        verify_passes_and_full_packets_cross(&lab),
        a_node_comes_back_from_a_reboot_without_slipway(&lab),
        a_wrong_mtu_is_named(&lab),
        a_reset_takes_the_tunnel_away(&lab),
    );
}

fn verify_passes_and_full_packets_cross(lab: &Lab) {
    lab.sh("ctl", VERIFY);
    transfer(lab, "n2", "n3");
    // As the API server reaches a webhook.
    let dns =
        lab.sh("ctl", "kubectl -n kube-system get pods -l k8s-app=kube-dns -o 'jsonpath={.items[0].status.podIP}'");
    ["n1", "n2", "n3"]
        .iter()
        .for_each(|host| drop(lab.sh(host, &format!("curl -fsm 5 --noproxy '*' {dns}:8080/health"))));
}

fn a_node_comes_back_from_a_reboot_without_slipway(lab: &Lab) {
    lab.sh("n2", "systemctl --quiet disable slipway-agent");
    lab.control(&["stop", "n2"]);
    lab.control(&["up", "n2"]);
    let _back = lab.on_failure("n2", "systemctl enable --now slipway-agent");
    transfer(lab, "n3", "n2");
    lab.sh("n2", "systemctl --quiet enable --now slipway-agent");
    await_all_well(lab);
}

fn a_wrong_mtu_is_named(lab: &Lab) {
    lab.control(&["beside", "ip", "link", "set", "n3", "mtu", "1400"]);
    await_success(lab, "ctl", "slipway status | grep 'n3: .PodTraffic. .* small packets get through'");
    lab.control(&["beside", "ip", "link", "set", "n3", "mtu", "1500"]);
    await_all_well(lab);
}

fn a_reset_takes_the_tunnel_away(lab: &Lab) {
    lab.sh("ctl", "slipway delete demo --yes");
    assert_eq!(lab.sh("n2", "ls /sys/class/net | xargs; ip route show proto 83"), "eth0 eth1 lo");
}

#[test]
#[ignore = "long"]
fn a_running_cluster_changes_to_vxlan_when_a_filter_comes_and_back() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=control-plane"), ("n2", "role=worker")]) else { return };
    let apply = |routing: &str| {
        write_manifest(&lab, &[ONE_WORKER, ("  network:\n", &format!("  network:\n    routing: {routing}\n"))]);
        assert!(lab.sh("ctl", APPLY).contains("is Ready: 2 node"));
        lab.sh("n2", "ip route show proto 83 | grep -o 'dev [^ ]*'")
    };
    let containers = || lab.sh("n1", "ctr --namespace k8s.io tasks list | grep -c RUNNING; pgrep -x kube-apiserver");
    assert_eq!(apply("direct"), "dev eth0");
    fetch_kubeconfig(&lab);
    let before = containers();

    lab.control(&["filter", "n2"]);
    await_success(&lab, "ctl", "slipway status | grep 'set network.routing: vxlan and apply'");
    assert_eq!(apply("vxlan"), "dev slipway-vxlan");
    assert_eq!(containers(), before);
    transfer(&lab, "n1", "n2");

    lab.control(&["unfilter"]);
    assert_eq!(apply("direct"), "dev eth0");
    transfer(&lab, "n2", "n1");
    assert!(!lab.succeeds("n2", "ip link show slipway-vxlan"));
}
