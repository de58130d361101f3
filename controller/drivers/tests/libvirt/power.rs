//! When a VM counts as off, and what its host's reboot does to it.

use crate::*;

#[test]
#[ignore = "long"]
fn a_paused_or_suspended_vm_is_not_off() {
    let ((host, driver), ours) = (local(), plain());
    fails(driver.start(&ours), "there is no VM");
    driver.create(&ours, &join()).unwrap();
    for verb in ["suspend", "managedsave"] {
        host.virsh(&format!("{verb} {}", ours.name()));
        driver.stop(&ours, false).unwrap();
        assert_eq!(power(&*driver, &ours), Power::Changing, "{verb}");
        fails(driver.detach(&ours), "is not stopped");
        fails(driver.reboot(&ours), "does not run");
        driver.start(&ours).unwrap();
        assert_eq!(power(&*driver, &ours), Power::Running, "{verb}");

        host.virsh(&format!("{verb} {}", ours.name()));
        driver.stop(&ours, true).unwrap();
        assert_eq!(power(&*driver, &ours), Power::Stopped, "{verb}");
        driver.start(&ours).unwrap();
        assert_eq!(host.virsh(&format!("domstate --reason {}", ours.name())), "running (booted)");
    }
    // With no system in it, nothing heeds these.
    driver.reboot(&ours).unwrap();
    driver.stop(&ours, false).unwrap();
    assert_eq!(power(&*driver, &ours), Power::Running);
}

#[test]
#[ignore = "long"]
fn vms_come_back_with_their_host_unless_they_were_stopped() {
    let (mut host, driver) = local();
    let all = ["running", "stopped", "restarted"].map(|name| machine(json!({}), json!({"hostname": name})));
    all.iter().for_each(|ours| driver.create(ours, &join()).unwrap());
    all[1..].iter().for_each(|ours| driver.stop(ours, true).unwrap());
    driver.start(&all[2]).unwrap();

    host.cycle_power();
    shared::await_power(&*driver, &all[0], Power::Running);
    shared::await_power(&*driver, &all[2], Power::Running);
    assert_eq!(power(&*driver, &all[1]), Power::Stopped);

    host.power_off();
    fails(driver.find(&all[0]), "virsh list on host a failed");
    fails(driver.stop(&all[0], true), "failed to connect");
}
