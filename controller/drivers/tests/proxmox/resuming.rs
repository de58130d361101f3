//! Tasks that fail, and answers that are lost.

use std::{thread, time::Duration};

use crate::*;

/// Clone, configure, grow, add a disk, make and attach a persistent one, upload, insert, and start.
const CHANGES: usize = 9;

fn survives(switch: &str) {
    let site = Site::start();
    let driver = &*site.driver;
    for step in 0..CHANGES {
        let machine = with_disks("ceph");
        site.cloud.set(json!({"spare": step, switch: 1}));
        // A clone whose answer is lost is found by its id at once.
        assert_eq!(driver.create(&machine, &join()).is_ok(), (switch, step) == ("loseAnswers", 0), "step {step}");
        site.create(&machine);
        let (state, vm) = (site.cloud.state(), site.vm(&machine));
        assert_eq!((&state["vms"], state["disks"].as_array().unwrap().len()), (&json!([machine.name()]), 3));
        assert!(vm["boots"] == 1 && vm["files"]["user-data"].is_string(), "after step {step}: {vm}");

        driver.stop(&machine, true).unwrap();
        site.cloud.set(json!({"spare": step % 4, switch: 1}));
        let removal = || {
            driver.detach(&machine).and_then(|()| driver.delete(&machine)).and_then(|()| driver.delete_disks(&machine))
        };
        assert!(removal().is_err());
        assert!((0..2).any(|_| removal().is_ok()));
        site.assert_empty();
    }
}

#[test]
#[ignore = "long"]
fn makes_no_duplicate_whichever_answer_is_lost() {
    survives("loseAnswers");
}

#[test]
#[ignore = "long"]
fn resumes_whichever_task_fails() {
    survives("failTasks");
}

#[test]
#[ignore = "long"]
fn removes_a_machine_that_was_given_up_half_made() {
    let site = Site::start();
    for step in 1..CHANGES {
        let machine = with_disks("nfs");
        site.cloud.set(json!({"spare": step, "failTasks": 1}));
        fails(site.driver.create(&machine, &join()), "failed: no space left on device");
        remove(&*site.driver, &machine);
        site.driver.delete_disks(&machine).unwrap();
        site.assert_empty();
    }
}

#[test]
fn a_second_try_waits_for_a_clone_that_has_no_name_yet() {
    let (site, machine) = (Site::start(), plain());
    site.cloud.set(json!({"hold": ["qmclone"]}));
    let id = 1_000_000 + machine.id.as_fields().0 % 98_000_000;
    site.post(&format!("/nodes/pve1/qemu/9000/clone?newid={id}&name={}&description={}", machine.name(), machine.id));
    assert_eq!(site.power(&machine), Power::Changing);
    thread::scope(|scope| {
        scope.spawn(|| site.create(&machine));
        thread::sleep(Duration::from_millis(300));
        site.cloud.set(json!({"hold": []}));
    });
    assert_eq!((&site.cloud.state()["vms"], site.power(&machine)), (&json!([machine.name()]), Power::Running));
}

#[test]
fn finishes_a_vm_that_was_started_before_it_had_its_user_data() {
    let (site, machine) = (Site::start(), plain());
    site.cloud.set(json!({"spare": 2, "failTasks": 1}));
    fails(site.driver.create(&machine, &join()), "cannot upload the ISO to local");
    site.driver.start(&machine).unwrap();
    site.create(&machine);
    assert_eq!(site.vm(&machine)["files"]["user-data"], machine.cloud_config(&join()));
}
