//! A stand-in for a cloud, from tests/clouds/, and the lifecycle that each driver must pass against its own.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use serde_json::{Value, json};
use slipway_drivers::{Driver, http};
use slipway_messages::values::{Secret, Source};
use slipway_model::infrastructure::{Found, Machine, Offer, Owner, Power};
use uuid::Uuid;

pub struct StandIn {
    child: Child,
    pub url: String,
    pub ca: Source,
}

impl StandIn {
    pub fn start(cloud: &str) -> Self {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/clouds/{cloud}.py"));
        let mut child = Command::new("python3").arg("-B").arg(script).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let said: Value = serde_json::from_str(&line).unwrap();
        let ca = serde_json::from_value(json!({"content": said["ca"]})).unwrap();
        Self { child, url: said["url"].as_str().unwrap().into(), ca }
    }

    fn ask(&self, route: &str, body: &Value) -> Value {
        let client = http::client(Some(&self.ca)).unwrap();
        let request = || Ok(client.post(format!("{}/{route}", self.url)).body(body.to_string()));
        http::send(request, |_| false).unwrap().json().unwrap()
    }

    pub fn set(&self, switches: Value) {
        self.ask("_set", &switches);
    }

    pub fn state(&self) -> Value {
        self.ask("_state", &json!({}))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub fn owner() -> Owner {
    Owner::new(&"prod".parse().unwrap(), Uuid::from_u128(0xabcd << 96))
}

pub fn machine(template: Value, slot: Value) -> Machine {
    let fields = json!({
        "id": Uuid::new_v4(), "owner": owner(), "pool": "control-plane", "zone": template["zone"],
        "template": template, "slot": slot, "podRanges": [],
    });
    serde_json::from_value(fields).unwrap()
}

pub fn join() -> Secret {
    "echo slipway1_token | slipway-agent join -".to_owned().into()
}

pub fn await_power(driver: &dyn Driver, machine: &Machine, power: Power) -> Found {
    let look = || Ok(driver.find(machine)?.filter(|found| found.power == power));
    http::wait_for(&format!("{power:?}"), Duration::from_secs(60), look).unwrap()
}

pub fn remove(driver: &dyn Driver, machine: &Machine) {
    driver.stop(machine, false).unwrap();
    await_power(driver, machine, Power::Stopped);
    driver.detach(machine).unwrap();
    driver.delete(machine).unwrap();
}

/// `first` has one persistent disk. Each stand-in knows the switches `throttle`, `failTasks`, and `loseAnswers`, by
/// which it carries a change out and then answers with an error.
pub fn passes_the_lifecycle(cloud: &StandIn, driver: &dyn Driver, first: &Machine) {
    let disk = &first.slot.persistent_disks[0];
    let second = Machine { id: Uuid::new_v4(), ..first.clone() };
    assert_eq!(driver.find(first).unwrap(), None);

    cloud.set(json!({"throttle": 3}));
    driver.create(first, &join()).unwrap();
    driver.create(first, &join()).unwrap();
    let found = await_power(driver, first, Power::Running);
    assert_eq!(found.attached, std::slice::from_ref(&disk.mount_path));
    assert_eq!(cloud.state()["vms"], json!([first.name()]));

    assert!(driver.delete(first).is_err(), "a running VM was deleted");
    assert!(driver.delete_disks(first).is_err(), "an attached disk was deleted");
    driver.stop(first, false).unwrap();
    await_power(driver, first, Power::Stopped);
    assert!(driver.delete(first).is_err(), "a VM was deleted with its persistent disk");
    for _ in 0..2 {
        driver.stop(first, true).unwrap();
        driver.detach(first).unwrap();
        driver.delete(first).unwrap();
        assert_eq!(driver.find(first).unwrap(), None);
    }
    assert_eq!(cloud.state()["disks"], json!([first.disk_name(disk)]));

    cloud.set(json!({"failTasks": 1}));
    assert!(driver.create(&second, &join()).is_err(), "a failed task went unnoticed");
    cloud.set(json!({"loseAnswers": 2}));
    assert!((0..5).any(|_| driver.create(&second, &join()).is_ok()));
    cloud.set(json!({"loseAnswers": 0}));
    let next = await_power(driver, &second, Power::Running);
    assert_ne!(next.provider_id, found.provider_id);
    assert_eq!(next.attached, found.attached);
    assert_eq!(cloud.state()["vms"], json!([second.name()]));

    remove(driver, &second);
    for _ in 0..2 {
        driver.delete_disks(&second).unwrap();
        driver.clear(&second.owner).unwrap();
    }
    let left = cloud.state();
    assert_eq!([&left["vms"], &left["disks"], &left["others"]], [&json!([]); 3]);
}

/// The stand-in counts `reboots`.
pub fn starts_and_reboots(cloud: &StandIn, driver: &dyn Driver, machine: &Machine) {
    assert!(driver.start(machine).is_err() && driver.reboot(machine).is_err(), "a VM that is gone went unnoticed");
    driver.create(machine, &join()).unwrap();
    let before = await_power(driver, machine, Power::Running);
    driver.stop(machine, false).unwrap();
    await_power(driver, machine, Power::Stopped);
    fails(driver.reboot(machine), "not running");
    for _ in 0..2 {
        driver.start(machine).unwrap();
        assert_eq!(await_power(driver, machine, Power::Running), before);
    }
    driver.reboot(machine).unwrap();
    assert_eq!(await_power(driver, machine, Power::Running), before);
    assert_eq!(cloud.state()["reboots"], 1);
}

pub fn names(offers: &Option<Vec<Offer>>) -> Vec<&str> {
    offers.as_ref().unwrap().iter().map(|offer| offer.name.as_str()).collect()
}

/// `base`, with each field of `changes` in place of its own.
pub fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

#[track_caller]
pub fn fails<T>(result: anyhow::Result<T>, words: &str) -> String {
    let error = format!("{:#}", result.err().unwrap_or_else(|| panic!("no error with {words:?}")));
    assert!(error.contains(words), "{error}");
    error
}
