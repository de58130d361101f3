//! Starting and stopping, and when a VM counts as off.

use crate::*;

#[test]
fn starts_and_reboots() {
    let site = Site::start();
    shared::starts_and_reboots(&site.cloud, &*site.driver, &plain());
}

#[test]
fn a_paused_vm_is_not_off_and_a_start_resumes_it() {
    let machine = plain();
    let site = Site::with(&machine);
    site.post(&format!("{}/status/suspend", site.path(&machine)));
    site.driver.stop(&machine, false).unwrap();
    assert_eq!(site.power(&machine), Power::Running);
    site.driver.start(&machine).unwrap();
    assert_eq!(site.vm(&machine)["paused"], false);
}

#[test]
fn cuts_the_power_of_a_guest_that_ignores_a_shutdown_or_a_reboot() {
    let machine = plain();
    let site = Site::with(&machine);
    site.cloud.set(json!({"hold": ["qmshutdown", "qmreboot"]}));
    for is_reboot in [false, true] {
        site.driver.start(&machine).unwrap();
        if is_reboot {
            site.driver.reboot(&machine).unwrap();
        }
        for _ in 0..2 {
            site.driver.stop(&machine, false).unwrap();
        }
        assert_eq!(site.power(&machine), Power::Changing);
        site.driver.stop(&machine, true).unwrap();
        assert_eq!(site.power(&machine), Power::Stopped);
    }
    assert_eq!(site.cloud.state()["tasks"].as_array().unwrap().iter().filter(|kind| *kind == "qmshutdown").count(), 1);
}

#[test]
fn a_vm_on_a_host_that_is_not_heard_from_is_neither_off_nor_gone() {
    let machine = machine(json!({"placement": "pve2"}), json!({}));
    let site = Site::with(&machine);
    site.driver.stop(&machine, true).unwrap();
    for state in ["offline", "unknown", "unreachable"] {
        site.cloud.set(json!({"hosts": {"pve2": state}}));
        fails(site.driver.find(&machine), "cannot tell the state of the VM");
        fails(site.driver.stop(&machine, true), "cannot tell");
        fails(site.driver.delete(&machine), "cannot tell");
    }
    site.cloud.set(json!({"hosts": {"pve3": "offline"}}));
    assert_eq!(site.power(&machine), Power::Stopped);
}

#[test]
fn a_host_without_quorum_is_not_believed_that_a_vm_is_off_or_gone() {
    let machine = plain();
    let site = Site::with(&machine);
    site.driver.stop(&machine, true).unwrap();
    site.cloud.set(json!({"noQuorum": true}));
    fails(site.driver.find(&machine), "has no quorum");
    fails(site.driver.find(&plain()), "has no quorum");
}

#[test]
fn a_stopped_vm_that_is_about_to_run_again_is_not_off() {
    let machine = plain();
    let site = Site::with(&machine);
    site.driver.stop(&machine, true).unwrap();
    for (switch, value) in [("hastate", "started"), ("hastate", "fence"), ("lock", "migrate"), ("lock", "suspended")] {
        site.cloud.set(with(json!({"hastate": null, "lock": null}), json!({switch: value})));
        assert_eq!(site.power(&machine), Power::Changing, "{value}");
    }
    fails(site.driver.detach(&machine), "is hibernated");

    site.cloud.set(json!({"hastate": "stopped", "lock": null, "hold": ["qmstart"]}));
    assert_eq!(site.power(&machine), Power::Stopped);
    site.post(&format!("{}/status/start", site.path(&machine)));
    assert_eq!(site.power(&machine), Power::Changing);
}

#[test]
fn does_not_take_the_power_from_statistics() {
    let machine = plain();
    let site = Site::with(&machine);
    site.driver.stop(&machine, true).unwrap();
    // To just after the statistics have seen it stopped.
    site.pass(41 - site.cloud.state()["requests"].as_u64().unwrap() as usize % 40);
    site.post(&format!("{}/status/start", site.path(&machine)));
    assert_eq!(site.power(&machine), Power::Running);
}

#[test]
fn a_vm_that_was_stopped_does_not_start_with_its_host_until_it_is_started() {
    let machine = plain();
    let site = Site::with(&machine);
    site.driver.stop(&machine, true).unwrap();
    assert_eq!(site.vm(&machine)["config"]["onboot"], 0);
    site.driver.start(&machine).unwrap();
    assert_eq!(site.vm(&machine)["config"]["onboot"], 1);
}

#[test]
fn a_stopped_vm_is_not_off_while_its_host_is_starting_its_vms() {
    let machine = plain();
    let site = Site::with(&machine);
    site.driver.stop(&machine, true).unwrap();
    site.cloud.set(json!({"hold": ["startall"]}));
    site.post(&format!("/nodes/{}/startall", site.vm(&machine)["host"].as_str().unwrap()));
    assert_eq!(site.power(&machine), Power::Changing);
    site.cloud.set(json!({"hold": []}));
    site.pass(3);
    assert_eq!(site.power(&machine), Power::Stopped);
}
