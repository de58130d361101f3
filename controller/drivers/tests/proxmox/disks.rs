//! Persistent disks are never destroyed with a VM, never on two VMs, and never made twice.

use crate::*;

fn kept(machine: &Machine) -> Value {
    json!([machine.disk_name(&machine.slot.persistent_disks[0])])
}

#[test]
fn one_outlives_even_a_vm_that_somebody_destroys_with_all_its_disks() {
    let machine = with_disks("ceph");
    let site = Site::with(&machine);
    site.driver.stop(&machine, true).unwrap();
    site.request(Method::DELETE, &format!("{}?destroy-unreferenced-disks=1", site.path(&machine)));
    site.pass(2);
    site.driver.delete(&machine).unwrap();
    let left = site.cloud.state();
    assert_eq!([&left["vms"], &left["disks"], &left["others"]], [&json!([]), &kept(&machine), &json!([])]);
}

#[test]
fn one_that_somebody_has_moved_into_the_vms_ownership_keeps_the_vm_from_being_deleted() {
    let machine = with_disks("ceph");
    let site = Site::with(&machine);
    site.driver.stop(&machine, true).unwrap();
    site.post(&format!("{}/move_disk?disk=virtio1&storage=nfs&delete=1", site.path(&machine)));
    let before = site.cloud.state()["disks"].clone();
    fails(site.driver.detach(&machine), "was moved to nfs:");
    fails(site.driver.delete(&machine), "is still attached");
    fails(site.driver.create(&successor(&machine), &join()), "is attached to the VM");

    site.post(&format!("{}/config?delete=virtio1", site.path(&machine)));
    fails(site.driver.delete(&machine), "has the unused disk nfs:");
    let after = site.cloud.state()["disks"].clone();
    assert!(before.as_array().unwrap().iter().all(|disk| after.as_array().unwrap().contains(disk)));
}

#[test]
fn one_that_any_other_vm_holds_is_neither_attached_nor_deleted() {
    let machine = with_disks("ceph");
    let (site, next) = (Site::with(&machine), successor(&machine));
    fails(site.driver.create(&next, &join()), "is attached to the VM");
    assert_eq!(site.cloud.state()["vms"], json!([machine.name()]));

    remove(&*site.driver, &machine);
    site.post("/nodes/pve1/qemu/9000/clone?newid=100&name=rescue");
    site.post(&format!("/nodes/pve1/qemu/100/config?scsi1=ceph:vm-999000000-{}", kept(&machine)[0].as_str().unwrap()));
    fails(site.driver.create(&next, &join()), "is attached to the VM 100");
    fails(site.driver.delete_disks(&next), "is attached to the VM 100");
}

#[test]
fn one_does_not_move_while_its_vms_host_is_down() {
    let mut machine = with_disks("ceph");
    let next = successor(&machine);
    machine.template.placement = Some("pve2".into());
    let site = Site::with(&machine);
    for state in ["offline", "unknown", "unreachable"] {
        site.cloud.set(json!({"hosts": {"pve2": state}}));
        fails(site.driver.create(&next, &join()), "cannot tell");
        fails(site.driver.delete_disks(&next), "cannot tell");
    }
    assert_eq!(site.cloud.state()["vms"], json!([machine.name()]));
}

#[test]
fn one_on_local_storage_keeps_its_slot_on_that_host_and_is_not_made_again_elsewhere() {
    let mut machine = with_disks("local-lvm");
    let next = successor(&machine);
    machine.template.placement = Some("pve3".into());
    let site = Site::with(&machine);
    remove(&*site.driver, &machine);

    site.cloud.set(json!({"hosts": {"pve3": "offline"}}));
    fails(site.driver.create(&next, &join()), "the storage local-lvm is not available on pve3");
    site.cloud.set(json!({"hosts": {}, "denied": ["Datastore.Allocate"]}));
    fails(site.driver.create(&next, &join()), "lacks Datastore.Allocate on /storage/local-lvm");
    fails(site.driver.delete_disks(&next), "lacks Datastore.Allocate");
    assert_eq!(site.cloud.state()["disks"], kept(&machine));

    site.cloud.set(json!({"denied": []}));
    site.create(&next);
    assert_eq!(site.vm(&next)["host"], "pve3");
}

#[test]
fn none_is_made_while_a_vm_has_the_id_that_would_own_it() {
    let site = Site::start();
    site.post("/nodes/pve1/qemu/9000/clone?newid=999000000&name=squatter");
    fails(site.driver.create(&with_disks("ceph"), &join()), "a VM has the id 999000000");
}
