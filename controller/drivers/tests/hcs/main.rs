//! The driver for Huawei Cloud Stack, against tests/clouds/hcs.py.

mod balancer;
mod faults;
mod machines;
mod platform;
mod sdk;
#[path = "../shared/mod.rs"]
mod shared;
mod zones;

use anyhow::Result;
use serde_json::{Value, json};
use shared::{StandIn, fails, with};
use slipway_drivers::Driver;
use slipway_model::infrastructure::{Balancer, Machine, Zone, hcs::Hcs};

fn settings(changes: Value) -> Hcs {
    let entry = |addresses: [&str; 2]| json!([{"subnet": "nodes", "addresses": addresses}]);
    let base = json!({
        "accessKey": {"content": "stand-in-access-key"}, "secretKey": {"content": "stand-in-secret-key\n"},
        "projectID": "stand-in-project", "region": "region-1", "domain": "hcs.invalid",
        "vpc": "prod", "subnets": ["nodes", "storage"], "securityGroup": "prod",
        "loadBalancer": {
            "address": "10.77.0.5", "subnet": "nodes",
            "l4Addresses": entry(["10.77.0.6", "10.77.0.7"]), "l7Addresses": entry(["10.77.0.8", "10.77.0.9"]),
        },
    });
    serde_json::from_value(with(base, changes)).unwrap()
}

fn connect(cloud: &StandIn, changes: Value) -> Box<dyn Driver> {
    let url = &cloud.url;
    let place = json!({"ca": cloud.ca, "endpoints": {"ecs": url, "evs": url, "ims": url, "vpc": url}});
    slipway_drivers::hcs::connect(&settings(with(place, changes))).unwrap()
}

fn start() -> (StandIn, Box<dyn Driver>) {
    let cloud = StandIn::start("hcs");
    let driver = connect(&cloud, json!({}));
    (cloud, driver)
}

fn disk(path: &str, size: &str) -> Value {
    json!({"mountPath": path, "format": "xfs", "size": size, "storage": "SSD"})
}

fn machine(template: Value, slot: Value) -> Machine {
    let base = json!({"image": "debian", "flavors": ["small"], "zone": "a", "systemDisk": {"storage": "SSD"}});
    let nics = json!([{"network": "nodes", "address": "10.77.0.21"}]);
    shared::machine(with(base, template), with(json!({"hostname": "cp-1", "nics": nics}), slot))
}

fn keeping_a_disk() -> Value {
    json!({"persistentDisks": [disk("/var/cpaas", "10Gi")]})
}

fn balancer(port: u16, backends: &[&str]) -> Balancer {
    Balancer { owner: shared::owner(), port, backends: backends.iter().map(|text| text.parse().unwrap()).collect() }
}

fn zone(name: &str, nodes: &str) -> Zone {
    serde_json::from_value(json!({"name": name, "nodeCIDR": nodes, "podCIDR": "10.244.0.0/20"})).unwrap()
}

/// One field of each thing of a kind that the cloud has.
fn each(cloud: &StandIn, kind: &str, field: &str) -> Value {
    cloud.state()["things"][kind].as_array().into_iter().flatten().map(|thing| thing[field].clone()).collect()
}

#[track_caller]
fn assert_is_empty(cloud: &StandIn) {
    let left = cloud.state();
    assert_eq!([&left["vms"], &left["disks"], &left["others"]], [&json!([]); 3]);
}

/// As a controller would, while each change is answered with an error.
#[track_caller]
fn persist<T>(call: impl Fn() -> Result<T>) -> T {
    for _ in 0..20 {
        match call() {
            Ok(value) => return value,
            Err(error) => assert!(format!("{error:#}").contains("Backend timeout"), "{error:#}"),
        }
    }
    panic!("it never came to an end")
}
