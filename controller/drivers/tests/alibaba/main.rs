//! The driver for Alibaba Cloud, against tests/clouds/alibaba.py.

mod ack;
mod faults;
mod machines;
mod platform;
mod sdk;
#[path = "../shared/mod.rs"]
mod shared;
mod terway;
mod zones;

use anyhow::Result;
use serde_json::{Value, json};
use shared::{StandIn, fails, with};
use slipway_drivers::{Driver, alibaba::Ack};
use slipway_model::infrastructure::{Machine, Provider, Zone, alibaba::Alibaba};

fn settings(changes: Value) -> Alibaba {
    let base = json!({
        "accessKeyID": {"content": "stand-in-key-id"}, "accessKeySecret": {"content": "stand-in-secret\n"},
        "region": "region-1", "vpcID": "vpc-prod", "securityGroupIDs": ["sg-prod"],
    });
    serde_json::from_value(with(base, changes)).unwrap()
}

fn settings_for(cloud: &StandIn, changes: Value) -> Alibaba {
    let url = &cloud.url;
    settings(with(json!({"ca": cloud.ca, "endpoints": {"ecs": url, "vpc": url, "cs": url}}), changes))
}

fn connect(cloud: &StandIn, changes: Value) -> Box<dyn Driver> {
    slipway_drivers::alibaba::connect(&settings_for(cloud, changes)).unwrap()
}

fn start() -> (StandIn, Box<dyn Driver>) {
    let cloud = StandIn::start("alibaba");
    let driver = connect(&cloud, json!({}));
    (cloud, driver)
}

fn ack_of(cloud: &StandIn) -> Ack {
    slipway_drivers::alibaba::connect_ack(&settings_for(cloud, json!({})), "c-prod").unwrap()
}

fn disk(path: &str, size: &str) -> Value {
    json!({"mountPath": path, "format": "xfs", "size": size})
}

fn machine(template: Value, slot: Value) -> Machine {
    let base = json!({"image": "debian", "flavors": ["ecs.g9i.xlarge"]});
    shared::machine(with(base, template), with(json!({"hostname": "cp-1", "nics": [{"network": "nodes-a"}]}), slot))
}

fn plain() -> Machine {
    machine(json!({}), json!({}))
}

fn keeping_a_disk() -> Value {
    json!({"persistentDisks": [disk("/var/cpaas", "20Gi")]})
}

fn zone(name: &str, nodes: &str, pods: &str) -> Zone {
    serde_json::from_value(json!({"name": name, "nodeCIDR": nodes, "podCIDR": pods})).unwrap()
}

/// The one that the stand-in has.
fn old_zone() -> Zone {
    zone("a", "10.77.0.0/24", "10.78.0.0/20")
}

fn new_zone() -> Zone {
    zone("b", "10.77.1.0/24", "10.78.16.0/20")
}

/// One field of each thing in a list of the stand-in's state.
fn each(cloud: &StandIn, list: &str, field: &str) -> Value {
    cloud.state()[list].as_array().unwrap().iter().map(|thing| thing[field].clone()).collect()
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
            Err(error) => assert!(format!("{error:#}").contains("The answer was lost"), "{error:#}"),
        }
    }
    panic!("it never came to an end")
}
