//! The `proxmox` driver, against tests/clouds/proxmox.py.

mod disks;
mod faults;
mod machines;
mod placement;
mod power;
mod resuming;
mod schema;
#[path = "../shared/mod.rs"]
mod shared;

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use shared::{StandIn, fails, join, remove, with};
use slipway_drivers::{Driver, http};
use slipway_model::infrastructure::{Machine, Power, proxmox::Proxmox};
use uuid::Uuid;

struct Site {
    cloud: StandIn,
    driver: Box<dyn Driver>,
}

impl Site {
    fn start() -> Self {
        let cloud = StandIn::start("proxmox");
        Self { driver: connect(&cloud, json!({})), cloud }
    }

    fn with(machine: &Machine) -> Self {
        let site = Self::start();
        site.create(machine);
        site
    }

    #[track_caller]
    fn create(&self, machine: &Machine) {
        self.driver.create(machine, &join()).unwrap();
    }

    fn vm(&self, machine: &Machine) -> Value {
        self.cloud.state()["details"][machine.name()].clone()
    }

    fn power(&self, machine: &Machine) -> Power {
        self.driver.find(machine).unwrap().unwrap().power
    }

    /// The path of its VM in the API.
    fn path(&self, machine: &Machine) -> String {
        let vm = self.vm(machine);
        format!("/nodes/{}/qemu/{}", vm["host"].as_str().unwrap(), vm["id"])
    }

    fn request(&self, method: Method, target: &str) -> StatusCode {
        let request = http::client(Some(&self.cloud.ca)).unwrap();
        let request = request.request(method, format!("{}/api2/json{target}", self.cloud.url));
        request.header("Authorization", "PVEAPIToken=slipway@pve!ci=pve-Secret1").send().unwrap().status()
    }

    /// A change by someone other than the driver, and time for its task to end.
    #[track_caller]
    fn post(&self, target: &str) {
        assert_eq!(self.request(Method::POST, target), StatusCode::OK);
        self.pass(2);
    }

    fn pass(&self, requests: usize) {
        for _ in 0..requests {
            self.request(Method::GET, "/cluster/status");
        }
    }

    #[track_caller]
    fn assert_empty(&self) {
        let left = self.cloud.state();
        assert_eq!([&left["vms"], &left["disks"], &left["others"]], [&json!([]); 3]);
    }
}

/// Where there is a schema, every test is also a check against it, even one that expects an error.
impl Drop for Site {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let violations = &self.cloud.state()["violations"];
            assert!(violations.as_array().is_none_or(Vec::is_empty), "{violations:#}");
        }
    }
}

fn settings(changes: Value) -> Proxmox {
    let secret = json!({"content": "pve-Secret1\n"});
    let base = json!({"endpoint": "https://127.0.0.1:1", "tokenID": "slipway@pve!ci", "tokenSecret": secret});
    serde_json::from_value(with(base, changes)).unwrap()
}

fn connect(cloud: &StandIn, changes: Value) -> Box<dyn Driver> {
    let own = json!({"endpoint": cloud.url, "ca": cloud.ca, "pool": "kubernetes"});
    slipway_drivers::proxmox::connect(&settings(with(own, changes))).unwrap()
}

/// Of a pool of its own, since the clones that one process is making count for each other.
fn machine(template: Value, slot: Value) -> Machine {
    let nic = json!({"network": "nodes", "address": "10.77.0.21", "prefixLength": 24});
    let machine = shared::machine(
        with(json!({"image": "debian", "cpus": 2, "memory": "4Gi", "isoStorage": "local"}), template),
        with(json!({"hostname": "cp-1", "nics": [nic]}), slot),
    );
    Machine { pool: format!("p{:x}", machine.id.as_fields().0), ..machine }
}

fn plain() -> Machine {
    machine(json!({}), json!({}))
}

fn successor(machine: &Machine) -> Machine {
    Machine { id: Uuid::new_v4(), ..machine.clone() }
}

fn disk(path: &str, changes: Value) -> Value {
    with(json!({"mountPath": path, "format": "xfs", "size": "2Gi"}), changes)
}

/// It needs each step that `create` has.
fn with_disks(storage: &str) -> Machine {
    machine(
        json!({"systemDisk": {"size": "20Gi"}, "disks": [disk("/var/lib/etcd", json!({}))]}),
        json!({"persistentDisks": [disk("/srv/data", json!({"storage": storage}))]}),
    )
}
