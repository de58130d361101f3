//! Tasks that fail, and answers that are lost.

use slipway_model::infrastructure::Power;

use crate::{
    shared::{await_power, join, remove},
    *,
};

/// Fails each of the six changes of a creation in turn, and each of the three of a removal.
fn survives(switch: &str) {
    let site = Site::start();
    for step in 0..6 {
        let machine = with_disks();
        site.cloud.set(json!({"spare": step, switch: 1}));
        assert!(site.driver().create(&machine, &join()).is_err(), "step {step} did not fail");
        let driver = site.driver();
        driver.create(&machine, &join()).unwrap();
        let state = site.cloud.state();
        assert_eq!((&state["vms"], state["disks"].as_array().unwrap().len()), (&json!([machine.name()]), 3));
        assert_eq!(site.vm(&machine)["vmConfig"]["disks"][0]["quantityGB"], 20);
        assert!(driver.find(&machine).unwrap().unwrap().address.is_some(), "it did not boot after step {step}");

        driver.stop(&machine, true).unwrap();
        await_power(&*driver, &machine, Power::Stopped);
        site.cloud.set(json!({"spare": step % 3, switch: 1}));
        let removal = || {
            driver.detach(&machine).and_then(|()| driver.delete(&machine)).and_then(|()| driver.delete_disks(&machine))
        };
        assert!(removal().is_err());
        assert!((0..2).any(|_| removal().is_ok()));
        site.assert_empty();
    }
}

#[test]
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
    let driver = site.driver();
    for step in 0..6 {
        let machine = with_disks();
        site.cloud.set(json!({"spare": step, "loseAnswers": 1}));
        assert!(driver.create(&machine, &join()).is_err());
        remove(&*driver, &machine);
        driver.delete_disks(&machine).unwrap();
        site.assert_empty();
    }
}

#[test]
fn says_why_a_task_failed_and_hides_passwords() {
    let site = Site::start();
    site.cloud.set(json!({"failTasks": 1}));
    fails(site.driver().create(&plain(), &join()), "failed: The host is out of resources (10300005)");
    let wrong = json!({"content": "hunter2"});
    let said = fails(site.driver_with(json!({"password": wrong})).find(&plain()), "help: check `user`");
    assert!(!said.contains("hunter2"), "{said}");
    let driver = site.driver_with(json!({"isoShare": site.share(json!({"password": wrong}))}));
    fails(driver.create(&plain(), &join()), "with the password <secret>");
}
