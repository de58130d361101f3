//! Clusters that lose every control plane, and whose addresses change.

use slipway_tests::{Lab, checks};

use crate::{
    APPLY, VERIFY,
    availability::{self, CONTROL_PLANES, VIP, enrol, etcd_members},
    await_all_well, await_success, example, fetch_kubeconfig, machines, write_manifest,
};

const SLEEPER: &str = "pgrep -fx 'sleep 99999'";

/// Leaves a Secret, a pod on `worker`, and a snapshot that has both. Returns the pod's process.
pub fn fill(lab: &Lab, worker: &str) -> String {
    fetch_kubeconfig(lab);
    lab.sh("ctl", "kubectl create secret generic before --from-literal k=v");
    let placed = format!(r#"{{"spec": {{"nodeName": "{worker}"}}}}"#);
    await_success(
        lab,
        "ctl",
        &format!(
            "kubectl run sleeper --image registry.k8s.io/busybox:lab --overrides '{placed}' --command -- sleep 99999"
        ),
    );
    await_success(lab, worker, SLEEPER);
    await_success(lab, "ctl", "slipway etcd list | grep scheduled");
    lab.sh("ctl", "slipway etcd snapshot");
    lab.sh(worker, SLEEPER)
}

fn await_silence(lab: &Lab, count: usize) {
    await_success(lab, "ctl", &format!("test $(slipway node list | grep -c offline) = {count}"));
}

#[track_caller]
pub fn assert_survived(lab: &Lab, worker: &str, process: &str) {
    await_all_well(lab);
    fetch_kubeconfig(lab);
    assert_eq!(lab.sh("ctl", "kubectl get secret before -o 'jsonpath={.data.k}'"), "dg==");
    assert_eq!(lab.sh("ctl", "kubectl exec sleeper -- echo reached"), "reached");
    assert_eq!(lab.sh(worker, SLEEPER), process);
}

#[test]
#[ignore = "long"]
fn the_only_control_plane_is_lost_and_addresses_change() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n2", "n4"]) else { return };
    lab.deploy(&["controller"]);
    ["n1", "n4"].iter().for_each(|host| enrol(&lab, host));
    write_manifest(&lab, &[("replicas: 2", "replicas: 1")]);
    lab.sh("ctl", APPLY);
    let process = fill(&lab, "n4");

    one_command_brings_it_back_on_another_address(&lab, &process);
    checks!(lab =>
        the_lost_one_returns_and_stops_serving(&lab),
        the_endpoint_moves_to_a_virtual_address(&lab, &process),
        a_worker_and_a_control_plane_change_their_addresses(&lab),
    );
}

fn one_command_brings_it_back_on_another_address(lab: &Lab, process: &str) {
    lab.control(&["stop", "n1"]);
    await_silence(lab, 1);
    await_success(lab, "ctl", "slipway status | grep -F 'slipway etcd restore demo --dead n1'");
    let restore = "slipway etcd restore demo --dead n1 --timeout 10m";
    lab.run("ctl", &format!("{restore} --yes")).fails(1, "no control plane is left");

    enrol(lab, "n2");
    lab.run("ctl", restore).fails(2, "pass --yes");
    let newest = "cd /var/lib/slipway/snapshots; file=$(ls -t | head -1)";
    lab.sh("ctl", &format!("{newest}; cp -p $file /root/whole; truncate -s -100 $file"));
    lab.run("ctl", &format!("{restore} --yes")).fails(1, "snapshot");
    lab.sh("ctl", &format!("{newest}; cat /root/whole >$file; slipway status | grep 'n1 '"));

    lab.sh("ctl", &format!("{restore} --yes"));
    assert_survived(lab, "n4", process);
    assert_eq!(lab.sh("ctl", "kubectl get nodes -o name | xargs"), "node/n2 node/n4");
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
    lab.sh("ctl", VERIFY);
}

fn the_lost_one_returns_and_stops_serving(lab: &Lab) {
    lab.control(&["up", "n1"]);
    await_success(lab, "n1", "journalctl --boot --unit slipway-agent | grep 'restored without this control plane'");
    lab.sh("n1", "test -s /var/lib/etcd/member/snap/db; test -z \"$(pgrep -x 'etcd|kube-apiserver|kubelet')\"");
    lab.control(&["stop", "n1"]);
}

fn the_endpoint_moves_to_a_virtual_address(lab: &Lab, process: &str) {
    let endpoint = format!("  endpoint: {{vip: {VIP}}}\n  network:");
    write_manifest(lab, &[("replicas: 2", "replicas: 1"), ("  network:", &endpoint)]);
    assert!(lab.sh("ctl", &format!("{APPLY} --no-wait")).contains("MOVES from 10.77.0.12:6443"));
    await_success(lab, "ctl", "slipway events | grep 'the new endpoint answers'");
    machines::kill_controller(lab);
    assert_survived(lab, "n4", process);
    await_success(lab, "ctl", "slipway events | grep 'every node uses the new endpoint'");
    lab.sh("ctl", &format!("grep -F {VIP} /root/.kube/config"));
    lab.sh("n4", &format!("grep -F {VIP} /etc/kubernetes/kubelet.conf"));
}

fn a_worker_and_a_control_plane_change_their_addresses(lab: &Lab) {
    for (host, from, to) in [("n4", 14, 44), ("n2", 12, 42)] {
        lab.sh(host, &format!("ip address delete 10.77.0.{from}/24 dev eth0; ip address add 10.77.0.{to}/24 dev eth0; ip route replace default via 10.77.0.1"));
        await_success(lab, "ctl", &format!("slipway status | grep -F '{host}: [AddressLost]'"));
        assert!(lab.sh("ctl", APPLY).contains(&format!("{host} MOVES from 10.77.0.{from} to 10.77.0.{to}")));
        await_all_well(lab);
        lab.sh("ctl", &format!("kubectl get node {host} -o wide | grep -F 10.77.0.{to}"));
    }
    lab.sh("ctl", VERIFY);
}

#[test]
#[ignore = "long"]
fn three_control_planes_behind_a_virtual_address_are_lost() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n2", "n3", "n4"]) else { return };
    lab.deploy(&["controller"]);
    CONTROL_PLANES.into_iter().chain(["n4"]).for_each(|host| enrol(&lab, host));
    availability::manifest(&lab, 3, 1);
    lab.sh("ctl", APPLY);
    let process = fill(&lab, "n4");

    CONTROL_PLANES.iter().for_each(|host| lab.control(&["destroy", host]));
    lab.control(&["up", "n6", "n7", "n8"]);
    ["n6", "n7", "n8"].iter().for_each(|host| enrol(&lab, host));
    await_silence(&lab, 3);
    let restoring = lab.spawn("ctl", "slipway etcd restore demo --dead n1,n2,n3 --yes --timeout 15m");
    await_success(&lab, "n6", "test -s /root/kubeadm-runs");
    machines::kill_controller(&lab);
    restoring.wait().ok();
    assert_survived(&lab, "n4", &process);
    assert_eq!(etcd_members(&lab, "n7"), "n6 n7 n8");
}

#[test]
#[ignore = "long"]
fn a_driver_makes_the_machine_for_a_lost_control_plane() {
    let Some(lab) = machines::hypervisor() else { return };
    lab.write("ctl", "/root/cluster.yaml", &example("machines.yaml", &[("replicas: 2", "replicas: 1")]));
    lab.sh("ctl", machines::APPLY);
    let (process, lost) = (fill(&lab, "w-1"), machines::vms(&lab, "cp-"));

    lab.control(&["stop", "cp-1"]);
    await_silence(&lab, 1);
    assert!(
        lab.sh("ctl", "slipway etcd restore made --dead cp-1 --yes --timeout 10m").contains("The driver makes 1 VM")
    );
    assert_survived(&lab, "w-1", &process);
    let made = machines::vms(&lab, "cp-");
    assert!(made.len() == 1 && made != lost, "{made:?}");
}
