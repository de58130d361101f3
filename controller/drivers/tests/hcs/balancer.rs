//! The control plane's load balancer.

use serde_json::json;

use crate::{shared::owner, *};

#[test]
fn has_exactly_the_backends_and_the_port_asked_for() {
    let (cloud, driver) = start();
    driver.balance(&balancer(6443, &["10.77.0.21", "10.77.0.22", "10.77.0.23", "10.77.0.24"])).unwrap();
    let wanted = balancer(6443, &["10.77.0.24", "10.78.0.25"]);
    driver.balance(&wanted).unwrap();
    assert_eq!(each(&cloud, "member", "address"), json!(wanted.backends));
    let entry = json!({"network_id": cloud.state()["ids"]["subnet nodes"], "ips": ["10.77.0.8", "10.77.0.9"]});
    assert_eq!(each(&cloud, "load balancer", "elb_virsubnet_l7_ips"), json!([[entry]]));
    assert_eq!(each(&cloud, "load balancer", "elb_virsubnet_l4_ips")[0][0]["ips"], json!(["10.77.0.6", "10.77.0.7"]));

    cloud.set(json!({"record": true}));
    driver.balance(&wanted).unwrap();
    assert!(cloud.state()["requests"].as_array().unwrap().iter().all(|request| request["method"] == "GET"));

    driver.balance(&balancer(443, &["10.77.0.24"])).unwrap();
    assert_eq!(each(&cloud, "listener", "protocol_port"), json!([443]));
    assert_eq!(each(&cloud, "member", "protocol_port"), json!([6443]));
}

#[test]
fn is_made_once_and_cleared_when_every_answer_is_lost() {
    let (cloud, driver) = start();
    cloud.set(json!({"loseAnswers": 1000}));
    persist(|| driver.balance(&balancer(6443, &["10.77.0.21"])));
    let parts = ["load balancer", "listener", "pool", "monitor", "member"];
    assert_eq!(parts.map(|kind| each(&cloud, kind, "name")), parts.map(|_| json!([owner()])));
    persist(|| driver.clear(&owner()));
    assert_is_empty(&cloud);
}

#[test]
fn refuses_one_that_has_another_address_or_has_left_hybrid_mode() {
    let ((cloud, driver), wanted) = (start(), balancer(6443, &[]));
    driver.balance(&wanted).unwrap();
    let moved = connect(&cloud, json!({"loadBalancer": {"address": "10.77.0.4", "subnet": "nodes"}}));
    fails(moved.balance(&wanted), "has the address 10.77.0.5, which cannot be changed");
    fails(driver.balance(&balancer(6443, &["192.0.2.1"])), "192.0.2.1 is in no subnet");
    cloud.set(json!({"balancerFields": {"ip_target_enable": false}}));
    fails(driver.balance(&wanted), "is not in hybrid mode");
}

#[test]
fn settings_without_one_make_none_and_clear_an_earlier_one() {
    let ((cloud, driver), wanted) = (start(), balancer(6443, &[]));
    let without = connect(&cloud, json!({"loadBalancer": null}));
    without.balance(&wanted).unwrap();
    assert_is_empty(&cloud);
    driver.balance(&wanted).unwrap();
    without.clear(&owner()).unwrap();
    assert_is_empty(&cloud);
}
