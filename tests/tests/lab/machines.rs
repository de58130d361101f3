//! Machines made, replaced and deleted through a driver, with the controller killed along the way.

use std::time::Duration;

use serde_json::{Value, json};
use slipway_tests::{Lab, eventually, within};

use crate::{await_success, example, fetch_kubeconfig};

pub const APPLY: &str = "slipway apply -f /root/cluster.yaml --timeout 10m";
const PLAN: &str = "slipway plan -f /root/cluster.yaml";
const WORKERS: &str = "      replicas: 2";

pub fn hypervisor() -> Option<Lab> {
    let lab = Lab::with_nodes(&[])?;
    lab.control(&["hypervisor"]);
    Some(lab)
}

pub fn state(lab: &Lab) -> Value {
    serde_json::from_str(&lab.sh("ctl", "curl -sf http://10.77.0.1:7000/state")).unwrap()
}

pub fn set(lab: &Lab, switches: Value) {
    lab.sh("ctl", &format!("curl -sf http://10.77.0.1:7000/set -d '{switches}'"));
}

pub fn vms(lab: &Lab, prefix: &str) -> Vec<String> {
    let all = state(lab)["vms"].as_array().unwrap().clone();
    let mut names: Vec<_> = all.iter().map(|vm| vm["name"].as_str().unwrap().to_owned()).collect();
    names.retain(|name| name.starts_with(prefix));
    names.sort();
    names
}

/// systemd starts it again.
pub fn kill_controller(lab: &Lab) {
    lab.sh("ctl", "systemctl kill --signal=KILL slipway-controller");
    await_success(lab, "ctl", "slipway cluster list");
}

/// `manifest` is examples/machines.yaml, fitted to a driver.
pub fn passes_the_lifecycle(lab: &Lab, manifest: &str, provider: &str) {
    let write = |manifest: &str| lab.write("ctl", "/root/cluster.yaml", manifest);
    write(manifest);
    let plan = lab.sh("ctl", PLAN);
    assert!(plan.contains("create  w-1 (workers, ") && plan.contains("/srv/data (40Gi, xfs): persistent"), "{plan}");
    assert_eq!(state(lab)["creates"], 0);

    set(lab, json!({"createSeconds": 20}));
    lab.sh("ctl", &format!("{APPLY} --no-wait"));
    eventually("a VM exists", || !vms(lab, "").is_empty());
    kill_controller(lab);
    set(lab, json!({"createSeconds": 0}));
    assert!(lab.sh("ctl", APPLY).contains("Cluster made is Ready: 3 node"));
    assert_eq!((vms(lab, "").len(), &state(lab)["creates"]), (3, &json!(3)));
    assert!(lab.sh("ctl", PLAN).contains("nothing to change"));
    fetch_kubeconfig(lab);
    assert!(lab.sh("ctl", "kubectl get node w-1 -o 'jsonpath={.spec.providerID}'").starts_with(provider));

    let old = vms(lab, "w-");
    lab.sh("w-1", "mountpoint /srv/data; mountpoint /var/lib/containerd; echo kept >/srv/data/file; touch /root/lost");
    let manifest = manifest.replace("size: 20Gi", "size: 25Gi");
    write(&manifest);
    assert!(lab.sh("ctl", &format!("{APPLY} --no-wait --yes")).contains("REPLACE w-2"));
    await_success(lab, "ctl", "slipway events | grep 'it has left the cluster'");
    kill_controller(lab);
    within(Duration::from_secs(600), "both are replaced", || {
        let now = vms(lab, "w-");
        assert!(now.len() <= 2, "with maxSurge 0 there were {now:?}");
        now.len() == 2 && now.iter().all(|name| !old.contains(name))
    });
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
    assert_eq!(lab.sh("w-1", "cat /srv/data/file; test ! -e /root/lost"), "kept");
    assert_eq!(state(lab)["creates"], 5);

    lab.sh("ctl", "kubectl annotate node w-2 cpaas.io/retain-vm=true");
    await_success(lab, "ctl", "kubectl get node w-2 -o yaml | grep retain-vm");
    write(&manifest.replace(WORKERS, "      replicas: 0"));
    let said = lab.sh("ctl", &format!("{APPLY} --yes"));
    assert!(said.contains("retain  w-2") && said.contains("DELETE  w-1"), "{said}");
    assert!(said.contains("VMStopPending") || !provider.starts_with("lab:"), "{said}");
    eventually("only the retained VM is left", || vms(lab, "w-").len() == 1);
    lab.sh("w-2", "mountpoint /var/lib/containerd");
    assert_eq!(lab.sh("ctl", "kubectl get nodes -o name"), "node/cp-1");
    lab.sh("ctl", "slipway status | grep 'w-2 .*Retained'; slipway machine delete w-2 --yes");
    eventually("the retained VM is deleted", || vms(lab, "w-").is_empty());
    eventually("only the persistent disk outlives its VMs", || state(lab)["disks"].as_array().unwrap().len() == 1);
}

pub fn deletes_all_that_it_made(lab: &Lab) {
    let deleting = lab.spawn("ctl", "slipway delete made --yes --persistent-disks");
    await_success(lab, "ctl", "slipway events | grep 'cluster made: Deleting'");
    kill_controller(lab);
    assert!(deleting.wait().ok().contains("Deleted cluster made"));
    eventually("no VM or disk is left", || ["vms", "disks"].iter().all(|kind| state(lab)[kind] == json!([])));
    assert_eq!(lab.run("ctl", "slipway node list -o json").json()["nodes"], json!([]));
}

#[test]
#[ignore = "long"]
fn a_program_makes_replaces_retains_and_deletes_machines() {
    let Some(lab) = hypervisor() else { return };
    passes_the_lifecycle(&lab, &example("machines.yaml", &[]), "lab://w-1-");

    lab.sh("ctl", "kubectl create configmap witness");
    lab.sh("ctl", "sed -i 's/template: {image: debian,/template: {image: newer,/' /root/cluster.yaml");
    assert!(lab.sh("ctl", &format!("{APPLY} --yes")).contains("REPLACE cp-1"));
    await_success(&lab, "ctl", "kubectl get configmap witness");
    assert_eq!(lab.sh("ctl", "kubectl get nodes -o name"), "node/cp-2");
    assert_eq!((vms(&lab, "cp-1").len(), vms(&lab, "cp-2").len()), (0, 1));
    deletes_all_that_it_made(&lab);
}
