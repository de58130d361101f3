//! The lifecycle of `machines`, through the clouds' drivers and their stand-ins.

use serde_json::json;
use slipway_tests::{Cloud, Lab};

use crate::{
    example,
    machines::{deletes_all_that_it_made, hypervisor, passes_the_lifecycle},
};

const EXEC: &str = "exec: {program: lab, settings: {balancer: 10.77.0.100}}";

fn passes(lab: &Lab, cloud: &Cloud, manifest: &str, provider: &str) {
    cloud.set(json!({"throttle": 3, "failTasks": 1}));
    passes_the_lifecycle(lab, manifest, provider);
    deletes_all_that_it_made(lab);
    let left = cloud.state();
    assert_eq!([&left["vms"], &left["disks"], &left["others"]], [&json!([]); 3]);
}

#[test]
#[ignore = "long"]
fn hcs_makes_replaces_retains_and_deletes_machines() {
    let Some(lab) = hypervisor() else { return };
    let cloud = Cloud::beside(&lab, "hcs");
    let settings = json!({
        "accessKey": {"content": "stand-in-access-key"}, "secretKey": {"content": "stand-in-secret-key"},
        "projectID": "stand-in-project", "region": "region-1", "domain": "hcs.invalid", "ca": {"fromFile": "cloud.crt"},
        "endpoints": {"ecs": cloud.url, "evs": cloud.url, "ims": cloud.url, "vpc": cloud.url},
        "vpc": "prod", "subnets": ["nodes"], "securityGroup": "prod",
        "loadBalancer": {"address": "10.77.0.100", "subnet": "nodes"},
    });
    let manifest = example("machines.yaml", &[(EXEC, &format!("hcs: {settings}"))])
        .replace(", prefixLength: 24", "")
        .replace("[small]}", "[small], systemDisk: {storage: SSD}}")
        .replace("[small]\n", "[small]\n          systemDisk: {storage: SSD}\n");
    passes(&lab, &cloud, &manifest, "hcs://made-");
}

#[test]
#[ignore = "long"]
fn dcs_makes_replaces_retains_and_deletes_machines() {
    let Some(lab) = hypervisor() else { return };
    let (cloud, share) = (Cloud::beside(&lab, "dcs"), "/var/lib/slipway/isos");
    lab.sh("ctl", &format!("install -d -o slipway {share}"));
    cloud.set(json!({"share": lab.seen_from_outside("ctl", share)}));
    let settings = json!({
        "endpoint": cloud.url, "user": "slipway", "password": {"content": "dcs-Secret1"}, "ca": {"fromFile": "cloud.crt"},
        "isoShare": {"path": "//files/isos", "directory": share, "user": "iso", "password": {"content": "share-Secret2"}},
    });
    let manifest = example("machines.yaml", &[(EXEC, &format!("dcs: {settings}")), ("10.77.0.100", "10.77.0.21")])
        .replace("flavors: [small]}", "cpus: 2, memory: 4Gi}")
        .replace("flavors: [small]\n", "cpus: 2\n          memory: 4Gi\n")
        .replace("storage: SSD", "storage: fast");
    passes(&lab, &cloud, &manifest, "dcs://w-1-");
}

#[test]
#[ignore = "long"]
fn proxmox_makes_replaces_retains_and_deletes_machines() {
    let Some(lab) = hypervisor() else { return };
    let cloud = Cloud::beside(&lab, "proxmox");
    let settings = json!({
        "endpoint": cloud.url, "tokenID": "slipway@pve!ci", "tokenSecret": {"content": "pve-Secret1"},
        "ca": {"fromFile": "cloud.crt"}, "pool": "kubernetes",
    });
    let manifest = example("machines.yaml", &[(EXEC, &format!("proxmox: {settings}")), ("10.77.0.100", "10.77.0.21")])
        .replace("flavors: [small]}", "cpus: 2, memory: 4Gi, isoStorage: local}")
        .replace("flavors: [small]\n", "isoStorage: nfs\n          spread: required\n")
        .replace("storage: SSD", "storage: ceph");
    passes(&lab, &cloud, &manifest, "proxmox://w-1-");
}
