//! The `dcs` driver, against tests/clouds/dcs.py.

mod faults;
mod guest;
mod machines;
mod placement;
mod platform;
mod resuming;
mod sessions;
#[path = "../shared/mod.rs"]
mod shared;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use shared::{StandIn, fails, with};
use slipway_drivers::{Driver, http};
use slipway_model::infrastructure::{Machine, Provider, dcs::Dcs};
use tempfile::TempDir;

const SITE: &str = "urn:sites:3EB607A6";

struct Site {
    cloud: StandIn,
    share: TempDir,
}

impl Site {
    fn start() -> Self {
        let site = Self { cloud: StandIn::start("dcs"), share: tempfile::tempdir().unwrap() };
        site.cloud.set(json!({"share": site.share.path()}));
        site
    }

    fn share(&self, changes: Value) -> Value {
        let (directory, password) = (self.share.path(), json!({"content": "share-Secret2"}));
        with(json!({"path": "//files/isos", "directory": directory, "user": "iso", "password": password}), changes)
    }

    fn driver_with(&self, changes: Value) -> Box<dyn Driver> {
        let own = json!({"endpoint": self.cloud.url, "ca": self.cloud.ca, "isoShare": self.share(json!({}))});
        slipway_drivers::dcs::connect(&settings(with(own, changes))).unwrap()
    }

    fn driver(&self) -> Box<dyn Driver> {
        self.driver_with(json!({}))
    }

    fn vm(&self, machine: &Machine) -> Value {
        self.cloud.state()["details"][machine.name()].clone()
    }

    /// The text of a file that the guest has from its ISO.
    fn file(&self, machine: &Machine, path: &str) -> String {
        let config: Value = serde_json::from_str(self.vm(machine)["userData"].as_str().unwrap()).unwrap();
        let file = config["storage"]["files"].as_array().unwrap().iter().find(|file| file["path"] == path).unwrap();
        let encoded = file["contents"]["source"].as_str().unwrap().strip_prefix("data:;base64,").unwrap();
        String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
    }

    /// A change by someone other than the driver.
    fn post(&self, uri: &str, body: Value) {
        let (client, url) = (http::client(Some(&self.cloud.ca)).unwrap(), &self.cloud.url);
        let login = client.post(format!("{url}/service/session")).header("X-Auth-User", "admin");
        let login = login.header("X-Auth-Key", "dcs-Secret1").header("X-Auth-UserType", "0");
        let token = login.header("X-ENCRYPT-ALGORITHM", "1").send().unwrap().headers()["X-Auth-Token"].clone();
        let change = client.post(format!("{url}{uri}")).header("X-Auth-Token", &token).body(body.to_string());
        assert!(change.send().unwrap().status().is_success());
        for _ in 0..2 {
            client.get(format!("{url}/service/sites")).header("X-Auth-Token", &token).send().unwrap();
        }
    }

    #[track_caller]
    fn assert_empty(&self) {
        let left = self.cloud.state();
        assert_eq!([&left["vms"], &left["disks"], &left["others"]], [&json!([]); 3]);
    }
}

fn settings(changes: Value) -> Dcs {
    let base = json!({"endpoint": "https://127.0.0.1:1", "user": "slipway", "password": {"content": "dcs-Secret1\n"}});
    serde_json::from_value(with(base, changes)).unwrap()
}

fn machine(template: Value, slot: Value) -> Machine {
    let nic = json!({"address": "10.77.0.21", "prefixLength": 24});
    shared::machine(
        with(json!({"image": "debian", "cpus": 2, "memory": "4Gi"}), template),
        with(json!({"hostname": "cp-1", "nics": [nic]}), slot),
    )
}

fn plain() -> Machine {
    machine(json!({}), json!({}))
}

fn disk(path: &str, changes: Value) -> Value {
    with(json!({"mountPath": path, "format": "xfs", "size": "2Gi"}), changes)
}

/// It needs each step that `create` has.
fn with_disks() -> Machine {
    machine(
        json!({"systemDisk": {"size": "20Gi"}, "disks": [disk("/var/lib/etcd", json!({"size": "1Gi"}))]}),
        json!({"persistentDisks": [disk("/var/cpaas", json!({}))]}),
    )
}
