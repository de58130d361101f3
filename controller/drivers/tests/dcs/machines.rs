//! Clones, their disks and their power.

use slipway_model::infrastructure::Power;
use uuid::Uuid;

use crate::{
    shared::{await_power, join, remove},
    *,
};

#[test]
fn passes_the_lifecycle() {
    let site = Site::start();
    shared::passes_the_lifecycle(&site.cloud, &*site.driver(), &with_disks());
}

#[test]
fn clones_what_the_template_and_slot_say() {
    let site = Site::start();
    let template = json!({
        "placement": "b-2", "folder": "kubernetes/prod", "systemDisk": {"size": "20G", "storage": "fast"},
        "disks": [disk("/a", json!({"storage": "vms", "thin": false}))],
    });
    let backup = format!("{SITE}:dvswitchs:2:portgroups:2");
    let nics = json!([{"network": "nodes"}, {"network": "storage", "switch": "second"}, {"networkID": backup}]);
    let machine = machine(template, json!({"nics": nics, "persistentDisks": [disk("/b", json!({"size": "3Gi"}))]}));
    site.driver().create(&machine, &join()).unwrap();

    let (vm, urn) = (site.vm(&machine), |rest: &str| json!(format!("{SITE}:{rest}")));
    let column = |list: &str, field: &str| -> Value {
        vm["vmConfig"][list].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    };
    assert_eq!([&vm["vmConfig"]["cpu"]["quantity"], &vm["vmConfig"]["memory"]["quantityMB"]], [2, 4096]);
    assert_eq!([&vm["location"], &vm["parentObjUrn"]], [&urn("hosts:b2"), &urn("folders:2")]);
    assert_eq!(vm["isBindingHost"], true);
    assert_eq!(column("disks", "quantityGB"), json!([19, 2, 3]));
    assert_eq!(column("disks", "datastoreUrn"), json!([urn("datastores:6"), urn("datastores:4"), null]));
    assert_eq!(column("disks", "isThin"), json!([true, false, null]));
    // The stand-in lists NICs backwards.
    let groups = json!([backup, urn("dvswitchs:2:portgroups:1"), urn("dvswitchs:1:portgroups:4")]);
    assert_eq!(column("nics", "portGroupUrn"), groups);
    let volume = &site.cloud.state()["volumes"][machine.disk_name(&machine.slot.persistent_disks[0])];
    assert_eq!(volume["datastoreUrn"], urn("datastores:6"));
}

#[test]
fn refuses_before_it_makes_anything() {
    let site = Site::start();
    let (driver, none) = (site.driver(), json!({}));
    let (pooled, lost) = (disk("/a", json!({"storageCluster": "c"})), disk("/a", json!({"storage": "vm"})));
    for (template, slot, expected) in [
        (json!({"isoStorage": "isos"}), &none, "template.isoStorage: "),
        (json!({"systemDisk": {"storageCluster": "c"}}), &none, "template.systemDisk.storageCluster: "),
        (json!({"disks": [pooled]}), &none, "template.disks[0].storageCluster: "),
        (json!({}), &json!({"persistentDisks": [pooled]}), "persistentDisks[0].storageCluster: "),
        (json!({}), &json!({"persistentDisks": [lost]}), "persistentDisks[0].storage: DCS has no datastore \"vm\""),
        (json!({"disks": [disk("/a", json!({"size": "100G"}))]}), &none, "whole Gi\nhelp: write 94Gi"),
        (json!({"systemDisk": {"size": "7Gi"}}), &none, "size: 7Gi is less than the 8Gi of the VM template debian"),
        (json!({"image": "debian&name=debian"}), &none, "template.image: DCS has no VM template"),
        (json!({"image": "debian-two-disks"}), &none, "has 2 disks"),
        (json!({"folder": "prod"}), &none, "template.folder: DCS has no VM folder"),
        (json!({"placement": "c"}), &none, "template.placement: DCS has no compute cluster or host"),
        (json!({"placement": "b-1", "zone": "a"}), &none, "b-1 is not in the zone a"),
        (json!({"zone": "c"}), &none, "zone: DCS has no compute cluster"),
        (json!({"placement": "Manual", "spread": "required"}), &none, "template.spread: DRS is off"),
        (json!({}), &json!({"nics": [{"network": "storage"}]}), "help: give `switch`"),
        (json!({}), &json!({"nics": [{"network": "nodes", "switch": "second"}]}), "nics[0]: DCS has no port group"),
        (json!({}), &json!({"nics": [{"switch": "second"}]}), "`switch` needs `network`"),
        (json!({}), &json!({"nics": [{}, {}]}), "nics[1].network: is needed"),
    ] {
        fails(driver.create(&machine(template, slot.clone()), &join()), expected);
    }
    fails(site.driver_with(json!({"isoShare": null})).create(&plain(), &join()), "isoShare: is needed");
    let unmounted = site.share(json!({"directory": site.share.path().join("missing")}));
    fails(site.driver_with(json!({"isoShare": unmounted})).create(&plain(), &join()), "isoShare.directory: cannot");
    site.assert_empty();
}

#[test]
fn takes_no_disk_that_another_vm_holds() {
    let (site, first) = (Site::start(), with_disks());
    let driver = site.driver();
    driver.create(&first, &join()).unwrap();
    let second = Machine { id: Uuid::new_v4(), ..first.clone() };
    fails(driver.create(&second, &join()), &format!("is attached to the VM {}", first.name()));
    assert_eq!(site.cloud.state()["vms"], json!([first.name()]));
}

#[test]
fn keeps_a_volume_that_someone_else_attached() {
    let (site, machine) = (Site::start(), with_disks());
    let driver = site.driver();
    driver.create(&machine, &join()).unwrap();
    let volume =
        json!({"name": "theirs", "quantityGB": 1, "datastoreUrn": format!("{SITE}:datastores:4"), "type": "normal"});
    site.post("/service/sites/3EB607A6/volumes", volume);
    let place = json!({"volUrn": site.cloud.state()["volumes"]["theirs"]["urn"], "pciType": "SCSI", "sequenceNum": 2});
    site.post(&format!("{}/action/attachvol", site.vm(&machine)["uri"].as_str().unwrap()), place);
    remove(&*driver, &machine);
    driver.delete_disks(&machine).unwrap();
    assert_eq!(site.cloud.state()["disks"], json!(["theirs"]));
}

#[test]
fn does_not_choose_between_duplicates() {
    let (site, machine) = (Site::start(), plain());
    let disk = json!({"sequenceNum": 1, "datastoreUrn": format!("{SITE}:datastores:4")});
    let duplicate = json!({"name": machine.name(), "autoBoot": false, "vmConfig": {"nics": [], "disks": [disk]}});
    for _ in 0..2 {
        site.post("/service/sites/3EB607A6/vms/t-debian/action/clone", duplicate.clone());
    }
    fails(site.driver().find(&machine), "more than one VM");
    fails(site.driver().delete(&machine), "more than one VM");
}

#[test]
fn cuts_the_power_of_a_guest_that_will_not_shut_down() {
    let (site, machine) = (Site::start(), plain());
    let driver = site.driver();
    driver.create(&machine, &join()).unwrap();
    site.cloud.set(json!({"ignoreShutdown": true}));
    for _ in 0..3 {
        driver.stop(&machine, false).unwrap();
        assert_eq!(driver.find(&machine).unwrap().unwrap().power, Power::Changing);
    }
    driver.stop(&machine, true).unwrap();
    await_power(&*driver, &machine, Power::Stopped);
}
