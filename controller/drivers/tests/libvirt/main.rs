//! The `libvirt` driver, against Debian's libvirtd and QEMU. The VMs run, and have no system to boot.

mod faults;
mod guest;
mod host;
mod machines;
mod power;
mod remote;
#[allow(dead_code, reason = "libvirt needs no stand-in")]
#[path = "../shared/mod.rs"]
mod shared;

use std::path::Path;

use host::Host;
use serde_json::{Value, json};
use shared::{fails, join, with};
use slipway_drivers::Driver;
use slipway_model::infrastructure::{Machine, Power};
use uuid::Uuid;

const NOTHING: [&str; 0] = [];

fn connect(settings: Value) -> Box<dyn Driver> {
    slipway_drivers::connect(&serde_json::from_value(json!({"libvirt": settings})).unwrap(), Path::new("")).unwrap()
}

fn entry(name: &str, uri: &str) -> Value {
    json!({"name": name, "uri": uri, "emulated": true})
}

fn local() -> (Host, Box<dyn Driver>) {
    let host = Host::start();
    let driver = connect(json!({"hosts": [entry("a", &host.uri())]}));
    (host, driver)
}

fn disk(path: &str, more: Value) -> Value {
    with(json!({"mountPath": path, "format": "ext4", "size": "8Mi"}), more)
}

/// With a data disk, and a persistent one.
fn machine(template: Value, slot: Value) -> Machine {
    let disks = [disk("/scratch", json!({"storage": "fast"}))];
    shared::machine(
        with(json!({"image": "debian.qcow2", "cpus": 1, "memory": "64Mi", "disks": disks}), template),
        with(json!({"hostname": "w-1", "persistentDisks": [disk("/srv", json!({}))]}), slot),
    )
}

fn plain() -> Machine {
    machine(json!({}), json!({}))
}

fn successor(machine: &Machine) -> Machine {
    Machine { id: Uuid::new_v4(), ..machine.clone() }
}

fn kept_volume(machine: &Machine) -> String {
    format!("slipway-{}.raw", machine.disk_name(&machine.slot.persistent_disks[0]))
}

#[track_caller]
fn power(driver: &dyn Driver, machine: &Machine) -> Power {
    driver.find(machine).unwrap().unwrap().power
}

fn remove(driver: &dyn Driver, machine: &Machine) -> anyhow::Result<()> {
    driver.stop(machine, true)?;
    driver.detach(machine)?;
    driver.delete(machine)
}
