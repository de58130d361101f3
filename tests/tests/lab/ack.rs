//! The zones of an ACK cluster. Alibaba Cloud is a stand-in, and the cluster is the real one of `zones`.

use serde_json::{Value, json};
use slipway_tests::{Cloud, Lab, Ran, eventually};

use crate::await_success;

/// A second installation, to which the cluster is a stranger's.
const SLIPWAY: &str = "slipway --dir /var/lib/second";
const CONTROLLER: &str = "slipway-controller --dir /var/lib/second --with-broker";

fn write(lab: &Lab, cloud: &Cloud, zones: Value) {
    let names: Vec<_> = zones.as_array().unwrap().iter().map(|zone| &zone["name"]).collect();
    let manifest = json!({
        "apiVersion": "slipway.dev/v1", "kind": "ACKZones", "metadata": {"name": "shop"},
        "spec": {
            "clusterID": "c-prod",
            "alibaba": {
                "accessKeyID": {"content": "stand-in-key-id"}, "accessKeySecret": {"content": "stand-in-secret"},
                "region": "region-1", "vpcID": "vpc-prod", "ca": {"fromFile": "cloud.crt"},
                "endpoints": {"ecs": cloud.url, "vpc": cloud.url, "cs": cloud.url},
            },
            "canary": {
                "echoURL": "http://198.51.100.1:7001/", "egress": ["198.51.100.7"], "image": "registry.k8s.io/busybox:lab",
            },
            "zones": zones, "pools": [{"name": "workers", "zones": names}],
        },
    });
    lab.write("ctl", "/root/ack.json", &format!("{manifest:#}"));
}

fn terway(lab: &Lab) -> Value {
    lab.run("ctl", "kubectl -n kube-system get configmap eni-config -o 'jsonpath={.data.eni_conf}'").json()
}

fn vswitches(cloud: &Cloud, pool: &str) -> Value {
    cloud.state()["pools"][pool]["scaling_group"]["vswitch_ids"].take()
}

fn canary_pool(cloud: &Cloud) -> Option<String> {
    cloud.state()["pools"].as_object().unwrap().keys().find(|name| name.starts_with("slipway-canary-")).cloned()
}

/// `node` plays the one that ACK starts. The controller is killed while it waits for that.
fn add_with_canary(lab: &Lab, cloud: &Cloud, node: &str) -> Ran {
    let adding = lab.spawn("ctl", &format!("{SLIPWAY} zone add b -f /root/ack.json --timeout 10m"));
    eventually("the canary's pool exists", || canary_pool(cloud).is_some());
    assert_eq!(vswitches(cloud, "workers"), json!(["vsw-nodes-a"]), "a pool has the zone before it is proven");
    lab.run("ctl", &format!("{SLIPWAY} cluster forget shop")).fails(1, "zone b is being changed");
    lab.sh("ctl", "systemctl kill --signal=KILL second");
    lab.sh("ctl", &format!("kubectl label node {node} slipway.dev/canary={}", canary_pool(cloud).unwrap()));
    let ran = adding.wait();
    lab.sh("ctl", &format!("kubectl label node {node} slipway.dev/canary-"));
    assert_eq!((canary_pool(cloud), &cloud.state()["vms"]), (None, &json!([])));
    ran
}

/// `right` is a node of zone b, and `wrong` one of zone a.
pub fn a_zone_is_added_to_an_ack_cluster_and_removed(lab: &Lab, right: &str, wrong: &str) {
    let (cloud, plan) = (Cloud::beside(lab, "alibaba"), format!("{SLIPWAY} plan -f /root/ack.json"));
    let before = json!({"max_pool_size": 5, "vswitches": {"a": ["vsw-pods-a"]}});
    lab.sh("ctl", &format!("kubectl -n kube-system create configmap eni-config '--from-literal=eni_conf={before}'"));
    lab.sh("ctl", &format!("{SLIPWAY} init --port 5222; systemd-run --unit=second -p Restart=always {CONTROLLER}"));
    await_success(lab, "ctl", &format!("{SLIPWAY} cluster register shop --kubeconfig /root/.kube/config"));

    write(lab, &cloud, json!([{"name": "b", "nodeCIDR": "10.79.54.0/23", "podCIDR": "10.78.16.0/20"}]));
    lab.run("ctl", &plan).fails(2, "overlaps 10.79.54.0/24").fails(2, "ack.json:");
    write(lab, &cloud, json!([{"name": "d", "nodeCIDR": "10.77.1.0/24", "podCIDR": "10.78.16.0/20"}]));
    lab.run("ctl", &plan).fails(2, "stock");
    write(lab, &cloud, json!([{"name": "b", "nodeCIDR": "10.77.1.0/24", "podCIDR": "10.78.16.0/20"}]));
    assert!(lab.sh("ctl", &plan).contains("10.77.1.0/24, 252 usable addresses"));

    cloud.set(json!({"throttle": 3}));
    add_with_canary(lab, &cloud, wrong).fails(1, "it was asked for in zone b, and is in zone a");
    assert_eq!(vswitches(&cloud, "workers"), json!(["vsw-nodes-a"]));

    let said = add_with_canary(lab, &cloud, right).ok();
    assert!(said.contains("Zone b is open") && said.contains("to = alicloud_vswitch."), "{said}");
    for proof in ["no public address", "encrypted with key-prod", "its DaemonSets are Ready: kube-system/"] {
        assert!(said.contains(proof), "{said}");
    }
    let (given, mut edited) = (vswitches(&cloud, "workers"), terway(lab));
    assert!(given[0] == "vsw-nodes-a" && given.as_array().unwrap().len() == 2, "{given}");
    assert_eq!(vswitches(&cloud, "batch"), json!(["vsw-nodes-a"]));
    let pods = edited["vswitches"].as_object_mut().unwrap().remove("b").unwrap();
    assert_eq!(cloud.state()["vswitches"][pods[0].as_str().unwrap()]["CidrBlock"], "10.78.16.0/20");
    assert_eq!(edited, before);
    assert!(lab.sh("ctl", &plan).contains("nothing to change"));

    let placed = json!({"spec": {"nodeName": right, "terminationGracePeriodSeconds": 1}});
    lab.sh("ctl", &format!("kubectl run tenant --image registry.k8s.io/busybox:lab --overrides '{placed}' sleep 1000"));
    write(lab, &cloud, json!([]));
    crate::losses::make_volume(lab, "tenants", right, "/data");
    let remove = format!("{SLIPWAY} zone remove b -f /root/ack.json --timeout 5m");
    lab.run("ctl", &format!("{remove} --yes"))
        .fails(1, &format!("tenants (claim default/tenants): LOST with the VM of {right}"));
    lab.run("ctl", &format!("{remove} --give-up-volume tenants")).fails(2, "pass --yes");
    let refused = lab.run("ctl", &format!("{remove} --give-up-volume tenants --yes"));
    refused.fails(1, &format!("the Node {right} is still in it, and in no pool"));
    assert_eq!(terway(lab)["vswitches"]["b"], pods);
    cloud.set(json!({"addNodes": [{"pool": "workers", "name": right, "address": "10.77.1.11"}]}));
    eventually("the zone is removed", || {
        lab.run("ctl", &format!("{SLIPWAY} zone list -o json")).json()["zones"] == json!([])
    });
    assert_eq!(lab.sh("ctl", "kubectl get pods -o name"), "", "the node was not drained");
    assert_eq!((terway(lab), vswitches(&cloud, "workers")), (before, json!(["vsw-nodes-a"])));
    let left = cloud.state();
    assert_eq!([&left["vms"], &left["others"]], [&json!([]); 2]);
    lab.sh("ctl", "kubectl delete pvc,pv tenants --wait=false; systemctl stop second");
}
