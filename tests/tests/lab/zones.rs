//! A zone added and removed through a driver, with a real canary.

use serde_json::{Value, json};
use slipway_tests::{Lab, checks, eventually};

use crate::{
    VERIFY,
    ack::a_zone_is_added_to_an_ack_cluster_and_removed,
    example, fetch_kubeconfig,
    machines::{APPLY, hypervisor, kill_controller, set, state, vms},
};

const ADD: &str = "slipway zone add b -f /root/cluster.yaml --timeout 10m";
const PLAN: &str = "slipway plan -f /root/cluster.yaml";

/// With a second zone, which the workers may use.
fn with_b(lab: &Lab, nodes: &str, workers: u8) {
    let zone = format!("    - {{name: b, nodeCIDR: {nodes}, podCIDR: 10.78.16.0/20}}\n  canary:");
    let replicas = format!("replicas: {workers}");
    let edits = [("  canary:", &*zone), ("[a] # of", "[a, b] # of"), ("replicas: 1", &replicas)];
    lab.write("ctl", "/root/cluster.yaml", &example("zones.yaml", &edits));
}

fn zones_of_workers(lab: &Lab) -> String {
    let path = r"{.items[*].metadata.labels.topology\.kubernetes\.io/zone}";
    lab.sh("ctl", &format!("kubectl get nodes -l slipway.dev/pool=workers -o 'jsonpath={path}'"))
}

#[test]
#[ignore = "long"]
fn a_zone_opens_only_once_its_canary_has_proven_it_and_is_removed_again() {
    let Some(lab) = hypervisor() else { return };
    lab.write("ctl", "/root/cluster.yaml", &example("zones.yaml", &[]));
    assert!(lab.sh("ctl", APPLY).contains("Cluster zoned is Ready: 2 node"));
    fetch_kubeconfig(&lab);
    let (first, subnets) = (vms(&lab, ""), state(&lab)["subnets"].clone());

    checks!(lab =>
        a_range_that_overlaps_is_refused(&lab),
        a_canary_in_the_wrong_zone_keeps_the_zone_shut(&lab, &first),
        a_proven_zone_opens_and_no_node_moves(&lab, &first),
        a_zone_is_added_to_an_ack_cluster_and_removed(&lab, "zoned-workers-2", "zoned-workers-1"),
        a_zone_is_removed_only_by_name(&lab, &subnets),
        delete_leaves_only_the_subnets_that_were_there(&lab),
    );
}

fn a_range_that_overlaps_is_refused(lab: &Lab) {
    with_b(lab, "10.77.9.0/24", 1);
    let said = lab.run("ctl", PLAN).fails(2, "overlaps 10.77.9.0/24").stderr;
    assert!(said.contains("cluster.yaml:13:") && said.contains("free are"), "{said}");
}

fn a_canary_in_the_wrong_zone_keeps_the_zone_shut(lab: &Lab, first: &[String]) {
    with_b(lab, "10.77.1.0/24", 1);
    let plan = lab.sh("ctl", PLAN);
    assert!(plan.contains("10.77.1.0/24, 253 usable addresses") && plan.contains("have no stock"), "{plan}");
    set(lab, json!({"misplace": {"b": "a"}}));
    lab.run("ctl", ADD).fails(1, "it was asked for in zone b, and is in zone a");
    assert_eq!(vms(lab, ""), first);
}

fn a_proven_zone_opens_and_no_node_moves(lab: &Lab, first: &[String]) {
    set(lab, json!({"misplace": {}}));
    with_b(lab, "10.77.1.0/24", 2);
    let adding = lab.spawn("ctl", ADD);
    eventually("the canary exists", || !vms(lab, "zoned-canary").is_empty());
    assert_eq!(vms(lab, "zoned-workers").len(), 1, "a pool grew before the zone was proven");
    kill_controller(lab);
    let said = adding.wait().ok();
    for proof in
        ["Zone b is open", "in 10.78.16.0/20", "resolves", "in another zone", "leaves by 198.51.100.7", "Allow-lists"]
    {
        assert!(said.contains(proof), "{proof}: {said}");
    }
    assert_eq!(vms(lab, "zoned-canary"), [""; 0]);
    assert_eq!(zones_of_workers(lab), "a b");
    assert!(first.iter().all(|name| vms(lab, "").contains(name)), "a node has moved");
    assert!(lab.sh("ctl", PLAN).contains("nothing to change"));
    lab.sh("ctl", VERIFY);
}

fn a_zone_is_removed_only_by_name(lab: &Lab, subnets: &Value) {
    lab.write("ctl", "/root/cluster.yaml", &example("zones.yaml", &[("replicas: 1", "replicas: 2")]));
    lab.run("ctl", APPLY).fails(2, "slipway zone remove b");
    assert!(
        lab.sh("ctl", "slipway zone remove b -f /root/cluster.yaml --yes --timeout 10m").contains("Zone b is removed.")
    );
    assert_eq!(zones_of_workers(lab), "a a");
    assert_eq!(&state(lab)["subnets"], subnets);
    assert!(lab.sh("ctl", PLAN).contains("nothing to change"));
}

fn delete_leaves_only_the_subnets_that_were_there(lab: &Lab) {
    lab.sh("ctl", "slipway delete zoned --yes");
    assert_eq!((vms(lab, ""), &state(lab)["subnets"]), (Vec::new(), &json!(["10.77.0.0/24", "10.77.9.0/24"])));
}
