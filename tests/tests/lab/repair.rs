//! Nodes that are repaired with no command given.

use std::time::Duration;

use serde_json::Value;
use slipway_tests::{Lab, checks, within};

use crate::{
    await_success, example, fetch_kubeconfig,
    machines::{APPLY, hypervisor, kill_controller, vms},
    write_manifest,
};

const LONG: Duration = Duration::from_secs(900);
/// It outlasts a reboot. Whatever still runs there goes on writing to the persistent disk.
const CUT_OFF: &str = "[Service]
ExecStart=/bin/sh -c 'nft add table inet cut; for hook in input output; do nft add chain inet cut $$hook \"{ type filter hook $$hook priority 0; policy drop; }\"; done; \\
  while sleep 0.2; do mountpoint -q /srv/data && date +%%s >>/srv/data/beats; done'
ExecStop=nft delete table inet cut
[Install]
WantedBy=multi-user.target
";

#[test]
#[ignore = "long"]
fn a_cluster_repairs_itself_unless_the_fault_may_be_anothers() {
    let Some(lab) = hypervisor() else { return };
    let third =
        "        - {hostname: cp-3, nics: [{network: nodes, address: 10.77.0.23, prefixLength: 24}]}\n\n  pools:";
    let edits = [
        ("    replicas: 1\n", "    replicas: 3\n    repair: {after: 30s}\n"),
        ("      maxSurge: 1\n", ""),
        ("\n  pools:", third),
        ("      replicas: 2\n", "      replicas: 2\n      repair: {after: 30s}\n"),
    ];
    lab.write("ctl", "/root/cluster.yaml", &example("machines.yaml", &edits));
    lab.sh("ctl", &APPLY.replace("10m", "20m"));
    fetch_kubeconfig(&lab);
    ["w-1", "w-2"].iter().for_each(|node| lab.write(node, "/etc/systemd/system/cut.service", CUT_OFF));

    checks!(lab =>
        a_kubelet_that_has_stopped_is_restarted(&lab),
        a_machine_that_is_off_is_turned_on(&lab, "w-2"),
        a_machine_that_is_off_is_turned_on(&lab, "cp-2"),
        nothing_is_touched_while_every_worker_is_cut_off(&lab),
        a_worker_that_is_cut_off_is_turned_off_before_its_disk_moves(&lab),
        a_control_plane_whose_vm_is_gone_is_replaced(&lab),
    );
}

#[test]
#[ignore = "long"]
fn an_enrolled_machine_is_rebooted_and_a_spare_is_taken_in_for_one_that_is_off() {
    let nodes = [("n1", "role=control-plane"), ("n2", "role=worker"), ("n3", "role=worker")];
    let Some(lab) = Lab::with_nodes(&nodes) else { return };
    write_manifest(&lab, &[("      replicas: 2\n", "      replicas: 2\n      repair: {after: 30s}\n")]);
    lab.sh("ctl", crate::APPLY);
    fetch_kubeconfig(&lab);
    lab.control(&["up", "n4"]);
    lab.deploy(&["node", "n4", "role=worker"]);

    let until_it_boots = "nft add table inet cut; nft add chain inet cut out '{ type filter hook output priority 0; }'
        nft add rule inet cut out tcp dport 6443 drop";
    let helped = await_outcome(&lab, "n2", || {
        lab.sh("n2", until_it_boots);
        // A lab host that reboots only goes off.
        within(LONG, "it reboots", || !lab.is_running("n2"));
        lab.control(&["up", "n2"]);
    });
    assert_eq!(helped, "it is Ready after rebooting it");

    let helped = await_outcome(&lab, "n3", || lab.control(&["stop", "n3"]));
    assert!(helped.contains("n4"), "{helped}");
    await_success(&lab, "ctl", "kubectl wait node/n4 --for condition=Ready");
    assert_eq!(lab.sh("n4", "findmnt -no FSTYPE /var/lib/containerd"), "xfs");
    let listed = lab.sh("ctl", "kubectl get nodes --no-headers | awk '{print $1, $2}' | xargs");
    assert_eq!(listed, "n1 Ready n2 Ready n3 NotReady n4 Ready");
}

fn repairs(lab: &Lab) -> Vec<Value> {
    let listed = lab.run("ctl", "slipway operation list -o json").json();
    listed["operations"].as_array().unwrap().iter().filter(|operation| operation["kind"] == "repair").cloned().collect()
}

fn await_whole(lab: &Lab) {
    within(LONG, "the cluster is whole", || {
        let status = lab.run("ctl", "slipway status -o json").json()["clusters"][0].take();
        status["phase"] == "Ready" && status["readyNodes"] == 5
    });
}

/// Gives what has helped.
fn await_outcome(lab: &Lab, node: &str, harm: impl FnOnce()) -> String {
    let before = repairs(lab).len();
    harm();
    within(LONG, "a repair has ended", || repairs(lab).get(before).is_some_and(|repair| !repair["outcome"].is_null()));
    let repair = &repairs(lab)[before];
    assert!(repair["subject"] == node && repair["outcome"] == "done", "{repair}");
    assert!(repair["evidence"].as_str().unwrap().contains("has not been Ready since"), "{repair}");
    repair["reason"].as_str().unwrap().into()
}

fn await_repair(lab: &Lab, node: &str, harm: impl FnOnce()) -> String {
    let began = std::time::Instant::now();
    let helped = await_outcome(lab, node, harm);
    await_whole(lab);
    println!("the cluster was whole {} s after the harm to {node}", began.elapsed().as_secs());
    helped
}

fn a_kubelet_that_has_stopped_is_restarted(lab: &Lab) {
    let helped = await_repair(lab, "w-1", || drop(lab.sh("w-1", "systemctl stop kubelet")));
    assert_eq!(helped, "it is Ready after restarting containerd and the kubelet");
}

fn a_machine_that_is_off_is_turned_on(lab: &Lab, node: &str) {
    let vm = vms(lab, node);
    assert_eq!(await_repair(lab, node, || behind_its_back(lab, "stop", &vm[0])), "it is Ready after turning its VM on");
    assert_eq!(vms(lab, node), vm);
}

fn nothing_is_touched_while_every_worker_is_cut_off(lab: &Lab) {
    let (before, workers) = (repairs(lab).len(), ["w-1", "w-2"]);
    workers.iter().for_each(|node| drop(lab.sh(node, "systemctl start cut")));
    within(LONG, "status says why", || {
        lab.run("ctl", "slipway status")
            .stdout
            .contains("nothing is done to w-1, w-2, since 2 of the 2 workers are unhealthy")
    });
    std::thread::sleep(Duration::from_secs(30));
    assert_eq!(repairs(lab).len(), before);
    workers.iter().for_each(|node| drop(lab.sh(node, "systemctl is-active cut; systemctl stop cut")));
    await_whole(lab);
    assert_eq!(repairs(lab).len(), before);
}

fn a_worker_that_is_cut_off_is_turned_off_before_its_disk_moves(lab: &Lab) {
    let old = vms(lab, "w-1");
    let helped = await_repair(lab, "w-1", || {
        lab.sh("w-1", "echo kept >/srv/data/file; systemctl enable --now cut");
        within(LONG, "it is given up", || repairs(lab).last().unwrap()["phase"] == "Replacing");
        kill_controller(lab);
    });
    let new = vms(lab, "w-1");
    assert!(helped == "its VM is replaced" && new.len() == 1 && new != old, "{helped}: {new:?}");
    assert_eq!(lab.sh("w-1", "cat /srv/data/file"), "kept");
    let last_write: i64 = lab.sh("w-1", "tail -1 /srv/data/beats").parse().unwrap();
    let removal = lab.run("ctl", "slipway operation list -o json").json()["operations"]
        .as_array()
        .unwrap()
        .last()
        .cloned()
        .unwrap();
    let given_up = lab.sh("ctl", &format!("date +%s -d {}", removal["began"])).parse().unwrap();
    assert!(
        removal["kind"] == "removal" && (given_up - 60..=given_up).contains(&last_write),
        "{last_write}: {removal}"
    );
}

/// Until the hypervisor takes it.
fn behind_its_back(lab: &Lab, verb: &str, vm: &str) {
    await_success(
        lab,
        "ctl",
        &format!(r#"curl -sf http://10.77.0.1:7000/driver/{verb} -d '{{"machine": {{"name": "{vm}"}}}}'"#),
    );
}

fn a_control_plane_whose_vm_is_gone_is_replaced(lab: &Lab) {
    let old = vms(lab, "cp-3");
    let helped =
        await_repair(lab, "cp-3", || ["stop", "delete"].iter().for_each(|verb| behind_its_back(lab, verb, &old[0])));
    let new = vms(lab, "cp-3");
    assert!(helped == "its VM is replaced" && new.len() == 1 && new != old, "{helped}: {new:?}");
}
