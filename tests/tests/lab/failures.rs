//! A stuck cluster says why, and goes on when the cause is mended.

use slipway_tests::{Lab, checks};

use crate::{APPLY, await_success, count_kubeadm, kubeadm_runs, write_manifest};

const ONE_WORKER: (&str, &str) = ("replicas: 2", "replicas: 1");

#[test]
fn says_what_is_stuck_and_goes_on_when_the_manifest_is_mended() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=control-plane"), ("n2", "role=worker")]) else { return };
    ["n1", "n2"].iter().for_each(|host| count_kubeadm(&lab, host));

    checks!(lab =>
        unfit_nodes_are_named_and_nothing_is_done(&lab),
        a_failed_init_shows_kubeadms_reason(&lab),
        an_unknown_kubelet_setting_is_named(&lab),
        a_failed_script_is_shown_and_runs_again_only_on_an_apply(&lab),
    );
}

fn unfit_nodes_are_named_and_nothing_is_done(lab: &Lab) {
    write_manifest(
        lab,
        &[("replicas: 2", "replicas: 1\n      require: [virtualization]"), ("size: 4Gi", "size: 100Gi")],
    );
    let ran =
        lab.run("ctl", APPLY).fails(1, "too few fit nodes for workers: 1 wanted, 0 found\n  n2: [Virtualization] ");
    assert!(
        ran.stderr.contains("n2: no usable disk for /var/lib/containerd (size 100Gi)")
            && ran.stderr.contains("4Gi  blank"),
        "{}",
        ran.stderr
    );
    lab.assert_finds_nothing("n1", "findmnt /var/lib/etcd");
}

fn a_failed_init_shows_kubeadms_reason(lab: &Lab) {
    write_manifest(lab, &[ONE_WORKER, ("3.5.16-0", "0.0.0-absent")]);
    let ran = lab.run("ctl", APPLY).fails(1, "error: n1: kubeadm init failed: exited with status 1");
    assert!(ran.stderr.contains("etcd:0.0.0-absent") && ran.stderr.contains("help: "), "{}", ran.stderr);
    lab.run("ctl", "slipway kubeconfig").fails(1, "is not up");
}

fn an_unknown_kubelet_setting_is_named(lab: &Lab) {
    write_manifest(lab, &[("replicas: 2", "replicas: 1\n      kubeletConfiguration: {maxPodz: 1}")]);
    lab.run("ctl", APPLY).fails(1, "unknown field \"maxPodz\"");
}

fn a_failed_script_is_shown_and_runs_again_only_on_an_apply(lab: &Lab) {
    let script = "replicas: 1\n      postKubeadmCommands: ['echo x >>/root/tries; test -e /root/fine || { echo not fine >&2; exit 7; }']";
    write_manifest(lab, &[("replicas: 2", script)]);
    lab.run("ctl", APPLY)
        .fails(1, "error: n2: postKubeadmCommands[0] failed: exited with status 7\n  not fine\nhelp: ");
    lab.sh("n2", "touch /root/fine; systemctl restart slipway-agent");
    await_success(lab, "n2", "test $(journalctl -u slipway-agent | grep -c 'connected to the broker') = 2");
    assert!(lab.sh("ctl", "slipway status").contains("not fine"));
    let viewer = "slipway user create v --role viewer --out /root/v; export SLIPWAY_DIR=/root/v";
    let seen = lab.sh("ctl", &format!("{viewer}; slipway status -o json; slipway node show n2 -o json"));
    assert!(seen.contains("exited with status 7") && !seen.contains("not fine"), "{seen}");

    assert!(lab.sh("ctl", APPLY).contains("retry   postKubeadmCommands[0]"));
    assert_eq!(
        [kubeadm_runs(lab, "n1"), kubeadm_runs(lab, "n2"), lab.sh("n2", "xargs </root/tries")],
        ["init reset init", "join", "x x"]
    );
}

#[test]
#[ignore = "long"]
fn a_control_plane_that_loses_power_during_init_starts_over_and_keeps_the_old_data() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=control-plane")]) else { return };
    count_kubeadm(&lab, "n1");
    write_manifest(&lab, &[("replicas: 2", "replicas: 0")]);
    let apply = lab.spawn("ctl", APPLY);
    await_success(&lab, "n1", "test -e /var/lib/etcd/member/snap/db");
    lab.control(&["stop", "n1"]);
    lab.control(&["up", "n1"]);

    assert!(apply.wait().ok().contains("Cluster demo is Ready: 1 node"));
    assert_eq!(kubeadm_runs(&lab, "n1"), "init reset init");
    lab.sh("n1", "test -e /var/lib/slipway-agent/etcd-before-*/data/member/snap/db");
}

#[test]
#[ignore = "long"]
fn without_a_pod_network_apply_ends_when_the_nodes_have_joined() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=control-plane"), ("n2", "role=worker")]) else { return };
    write_manifest(&lab, &[ONE_WORKER, ("  network:\n", "  endpoint: {host: n1}\n  network:\n    plugin: none\n")]);
    assert!(lab.sh("ctl", APPLY).contains("They become Ready once you install a pod network."));
    crate::fetch_kubeconfig(&lab);
    await_success(&lab, "ctl", "kubectl get node n2 -o 'jsonpath={.spec.podCIDR}' | grep 10.244");
    assert_eq!(lab.sh("n2", "ls /etc/cni/net.d 2>/dev/null || true; ip route show proto 83"), "");
}

#[test]
#[ignore = "long"]
fn a_controller_with_an_older_store_freezes_the_cluster_and_resets_nothing() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=control-plane")]) else { return };
    count_kubeadm(&lab, "n1");
    write_manifest(&lab, &[("replicas: 2", "replicas: 0")]);
    let while_stopped = |shell: &str| {
        lab.sh("ctl", &format!("systemctl stop slipway-controller slipway-broker; cd /var/lib; {shell}; systemctl start slipway-controller"))
    };
    while_stopped("cp -a slipway old");
    await_success(&lab, "ctl", "slipway node list | grep online");
    lab.sh("ctl", APPLY);

    while_stopped("mv slipway new; mv old slipway");
    await_success(&lab, "ctl", "slipway node list | grep online");
    lab.run("ctl", APPLY).fails(1, "cluster demo is frozen");
    while_stopped("mv slipway old; mv new slipway");
    await_success(&lab, "ctl", "slipway status | grep 'Ready, 1/1'");
    assert_eq!(kubeadm_runs(&lab, "n1"), "init");
}
