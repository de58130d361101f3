//! Servers and their disks.

use serde_json::{Value, json};
use slipway_messages::command::DiskSelector;
use slipway_model::infrastructure::{Machine, Power, Spread};
use uuid::Uuid;

use crate::{
    shared::{self, await_power, join, owner, remove},
    *,
};

fn with_two_equal_disks() -> Machine {
    machine(json!({"disks": [disk("/var/lib/etcd", "10Gi")], "spread": "required"}), keeping_a_disk())
}

#[test]
fn passes_the_lifecycle() {
    let (cloud, driver) = start();
    shared::passes_the_lifecycle(&cloud, &*driver, &with_two_equal_disks());
}

#[test]
fn attaches_disks_before_the_first_boot_and_tells_equal_ones_apart() {
    let ((cloud, driver), machine) = (start(), with_two_equal_disks());
    driver.create(&machine, &join()).unwrap();
    assert_eq!(each(&cloud, "server", "disksAtBoot"), json!([2]));

    let (found, ids) = (driver.find(&machine).unwrap().unwrap(), &cloud.state()["ids"]);
    let serial = |name: String| DiskSelector::Serial(ids[format!("volume {name}")].as_str().unwrap()[..20].into());
    let (data, kept) = (&machine.template.disks[0], &machine.slot.persistent_disks[0]);
    assert_eq!(found.disks[&data.mount_path], serial(format!("{}-data-0", machine.name())));
    assert_eq!(found.disks[&kept.mount_path], serial(machine.disk_name(kept)));
    assert_eq!(found.provider_id, format!("hcs://prod-0000abcd/{}", machine.name()));
    assert_eq!((found.zone.as_deref(), found.address), (Some("a"), machine.slot.nics[0].address));
}

#[test]
fn without_serials_starts_only_a_machine_whose_persistent_disk_has_its_own_size() {
    let ((cloud, driver), equal) = (start(), with_two_equal_disks());
    cloud.set(json!({"bus": "scsi"}));
    fails(driver.create(&equal, &join()), "/var/lib/etcd and /var/cpaas cannot be told apart");
    assert_eq!(each(&cloud, "server", "status"), json!(["SHUTOFF"]));
    remove(&*driver, &equal);

    let unequal = machine(json!({"disks": [disk("/a", "20Gi"), disk("/b", "20Gi")]}), keeping_a_disk());
    driver.create(&unequal, &join()).unwrap();
    assert!(await_power(&*driver, &unequal, Power::Running).disks.is_empty());
}

#[test]
fn makes_no_duplicate_and_leaves_nothing_when_every_answer_is_lost() {
    let ((cloud, driver), mut machine) = (start(), with_two_equal_disks());
    machine.slot.nics[0].address = None;
    cloud.set(json!({"loseAnswers": 1000}));
    persist(|| driver.create(&machine, &join()));
    await_power(&*driver, &machine, Power::Running);
    let made = cloud.state();
    assert_eq!(["vms", "disks", "others"].map(|kind| made[kind].as_array().unwrap().len()), [1, 2, 1]);

    persist(|| driver.stop(&machine, false));
    persist(|| driver.detach(&machine));
    persist(|| driver.delete(&machine));
    persist(|| driver.delete_disks(&machine));
    persist(|| driver.clear(&owner()));
    assert_is_empty(&cloud);
}

#[test]
fn starts_one_server_when_an_earlier_order_shows_up_late() {
    let ((cloud, driver), machine) = (start(), machine(json!({}), json!({"nics": [{"network": "nodes"}]})));
    cloud.set(json!({"holdOrders": 1}));
    fails(driver.create(&machine, &join()), "503");
    assert_eq!(driver.find(&machine).unwrap(), None);
    driver.create(&machine, &join()).unwrap();
    assert_eq!(each(&cloud, "server", "status"), json!(["ACTIVE"]));
}

#[test]
fn says_why_a_job_failed_and_can_delete_what_it_left() {
    let ((cloud, driver), machine) = (start(), machine(json!({}), keeping_a_disk()));
    cloud.set(json!({"failTasks": 1}));
    fails(driver.create(&machine, &join()), "failed: StandIn.0001 No valid host");
    fails(driver.stop(&machine, true), "cannot say whether");
    remove(&*driver, &machine);
    assert_is_empty(&cloud);
}

#[test]
fn makes_a_volume_again_that_failed_to_be_made() {
    let ((cloud, driver), machine) = (start(), machine(json!({}), keeping_a_disk()));
    cloud.set(json!({"failVolumes": 1}));
    fails(driver.create(&machine, &join()), "/var/cpaas: HCS failed to make the volume");
    driver.create(&machine, &join()).unwrap();
    assert_eq!(each(&cloud, "volume", "status"), json!(["in-use"]));
}

#[test]
fn leaves_a_persistent_disk_with_its_holder_and_in_its_zone() {
    let ((cloud, driver), first) = (start(), machine(json!({"zone": "b"}), keeping_a_disk()));
    let next = |zone: Option<&str>| Machine { id: Uuid::new_v4(), zone: zone.map(Into::into), ..first.clone() };
    driver.create(&first, &join()).unwrap();
    fails(driver.create(&next(None), &join()), "is attached to another server");
    fails(driver.detach(&first), "is still running");
    driver.detach(&next(None)).unwrap();
    assert_eq!(each(&cloud, "volume", "status"), json!(["in-use"]));

    remove(&*driver, &first);
    fails(driver.create(&next(Some("a")), &join()), "is in the zone b, and cannot move to a");
    let mut larger = next(None);
    larger.slot.persistent_disks[0].size = "20Gi".parse().unwrap();
    fails(driver.create(&larger, &join()), "has only 10Gi");
    driver.create(&next(None), &join()).unwrap();
    assert_eq!(each(&cloud, "server", "availability_zone"), json!(["b"]));
}

#[test]
fn cuts_the_power_of_a_guest_that_will_not_shut_down() {
    let ((cloud, driver), machine) = (start(), machine(json!({}), json!({})));
    driver.create(&machine, &join()).unwrap();
    cloud.set(json!({"ignoreShutdown": true}));
    for _ in 0..2 {
        driver.stop(&machine, false).unwrap();
        assert_eq!(driver.find(&machine).unwrap().unwrap().power, Power::Changing);
    }
    driver.stop(&machine, true).unwrap();
    await_power(&*driver, &machine, Power::Stopped);
}

#[test]
fn gives_the_assigned_address_of_the_first_of_several_nics() {
    let (cloud, driver) = start();
    let nics = json!([{"networkID": cloud.state()["ids"]["subnet storage"]}, {"network": "nodes"}]);
    let machine = machine(json!({"zone": null}), json!({"nics": nics}));
    driver.create(&machine, &join()).unwrap();
    assert_eq!(driver.find(&machine).unwrap().unwrap().address, "10.78.0.100".parse().ok());
}

#[test]
fn keeps_a_server_group_for_each_pool_until_its_owner_is_cleared() {
    let (cloud, driver) = start();
    let spread = machine(json!({"spread": "required"}), json!({"nics": [{"network": "nodes"}]}));
    let another = || Machine { id: Uuid::new_v4(), ..spread.clone() };
    let mut worker = Machine { pool: "workers".into(), ..another() };
    worker.template.spread = Some(Spread::Preferred);
    let stranger = Machine { owner: serde_json::from_value(json!("prod-0000abcd-1")).unwrap(), ..another() };
    for machine in [&spread, &another(), &worker, &stranger] {
        driver.create(machine, &join()).unwrap();
    }
    let (hard, soft) = (["anti-affinity"], ["soft-anti-affinity"]);
    assert_eq!(each(&cloud, "server group", "policies"), json!([hard, soft, hard]));
    let groups = each(&cloud, "server group", "id");
    let hints: Value = [0, 0, 1, 2].iter().map(|index| json!({"group": groups[index]})).collect();
    assert_eq!(each(&cloud, "server", "os:scheduler_hints"), hints);
    driver.clear(&owner()).unwrap();
    assert_eq!(each(&cloud, "server group", "name"), json!(["prod-0000abcd-1_control-plane"]));
}

#[test]
fn makes_nothing_when_a_name_or_size_is_wrong() {
    let (cloud, driver) = start();
    for (template, words) in [
        (json!({"image": "debia"}), "image: no active image is named \"debia\""),
        (json!({"image": "a&b=c d/é+%"}), "no active image is named \"a&b=c d/é+%\""),
        (json!({"image": "twice"}), "image: 2 images are named \"twice\""),
        (json!({"flavors": ["huge"]}), "flavors: the zone a has no flavour named \"huge\""),
        (json!({"flavors": ["local"]}), "local disk is not supported"),
        (json!({"flavors": []}), "flavors: hcs needs exactly one"),
        (json!({"zone": "z"}), "zone: no zone is named \"z\"\nhelp: there are a, b, c"),
        (json!({"zone": "c"}), "zone: c is not available"),
        (json!({"disks": [disk("/a", "4Gi")]}), "/a: the size must be from 10Gi to 32768Gi, not 4Gi"),
        (json!({"image": "wide", "systemDisk": {"storage": "SSD", "size": "20Gi"}}), "must be from 40Gi"),
    ] {
        fails(driver.create(&machine(template, keeping_a_disk()), &join()), words);
    }
    for (changes, nic, words) in [
        (json!({"vpc": "pro"}), json!({}), "vpc: no VPC is named \"pro\""),
        (json!({"securityGroup": "twice"}), json!({"network": "nodes"}), "securityGroup: 2 security groups are named"),
        (json!({"subnets": ["twice"]}), json!({}), "nics[0]: 2 subnets are named \"twice\""),
        (json!({"subnets": ["gone"]}), json!({"network": "gone"}), "has no subnet named \"gone\""),
        (json!({}), json!({"networkID": "../x"}), "has no subnet with the id \"../x\""),
        (json!({}), json!({"network": "nodes", "address": "10.78.0.9"}), "is not in the subnet nodes (10.77.0.0/24)"),
        (json!({}), json!({}), "nics[0]: it has no network"),
    ] {
        fails(connect(&cloud, changes).create(&machine(json!({}), json!({"nics": [nic]})), &join()), words);
    }
    assert_is_empty(&cloud);
}

#[test]
fn keeps_keys_and_user_data_out_of_errors() {
    let ((cloud, driver), machine) = (start(), machine(json!({"keyPair": "lost"}), json!({})));
    let error = fails(driver.create(&machine, &join()), "the key pair does not exist");
    assert!(error.contains("'user_data': <secret>"), "{error}");
    let wrong = connect(&cloud, json!({"secretKey": {"content": "another-key"}}));
    let error = fails(wrong.find(&machine), "help: check accessKey");
    assert!(!error.contains("stand-in-access-key") && !error.contains("another-key"), "{error}");
}

#[test]
fn a_cloud_that_cannot_be_trusted_or_asked_is_not_taken_to_be_empty() {
    let ((cloud, driver), machine) = (start(), machine(json!({}), json!({})));
    let other = StandIn::start("hcs");
    fails(connect(&cloud, json!({"ca": other.ca})).find(&machine), "certificate");
    let astray = format!("{}/astray", cloud.url);
    let endpoints = json!({"endpoints": {"ecs": astray, "evs": astray, "ims": astray, "vpc": astray}});
    fails(connect(&cloud, endpoints).find(&machine), "404");
    assert_eq!(driver.find(&machine).unwrap(), None);
}
