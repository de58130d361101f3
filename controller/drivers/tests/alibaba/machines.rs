//! Instances and their disks.

use base64::prelude::*;
use slipway_messages::command::DiskSelector;
use slipway_model::infrastructure::{Owner, Power};
use uuid::Uuid;

use crate::{
    shared::{await_power, join, owner, remove},
    *,
};

#[test]
fn passes_the_lifecycle() {
    let (cloud, driver) = start();
    let machine = machine(json!({"disks": [disk("/var/lib/etcd", "20Gi")], "spread": "required"}), keeping_a_disk());
    shared::passes_the_lifecycle(&cloud, &*driver, &machine);
}

#[test]
fn orders_what_the_template_slot_and_settings_say() {
    let (cloud, _) = start();
    let driver = connect(&cloud, json!({"encryptDisks": true, "kmsKeyID": "key-prod", "tags": {"team": "shop"}}));
    let disks = [disk("/a", "20Gi"), disk("/b", "30Gi")];
    let template = json!({"keyPair": "ops", "systemDisk": {"size": "40Gi", "storage": "cloud_auto"}, "disks": disks});
    let nics = json!([{"network": "nodes-a", "address": "10.77.0.21"}, {"networkID": "vsw-pods-a"}]);
    let machine = machine(template, with(keeping_a_disk(), json!({"nics": nics})));
    driver.create(&machine, &join()).unwrap();

    let instance = &cloud.state()["instances"][0];
    let order = &instance["_order"];
    assert_eq!([&order["ImageId"], &order["HostName"], &order["KeyPairName"]], ["m-debian", "cp-1", "ops"]);
    let system = json!({"Category": "cloud_auto", "Size": "40", "Encrypted": "true", "KMSKeyId": "key-prod"});
    assert_eq!(order["SystemDisk"], system);
    assert_eq!(order["Tag"], json!([{"Key": "team", "Value": "shop"}, {"Key": "slipway.dev/owner", "Value": owner()}]));
    assert_eq!(order["UserData"], BASE64_STANDARD.encode(machine.cloud_config(&join())));
    assert_eq!(instance["_nics"], json!([["vsw-nodes-a", "10.77.0.21"], ["vsw-pods-a", "10.78.0.1"]]));
    assert_eq!(each(&cloud, "cloudDisks", "Encrypted"), json!([true, true, true]));
    assert_eq!(each(&cloud, "cloudDisks", "DeleteWithInstance"), json!([false, true, true]));

    let found = driver.find(&machine).unwrap().unwrap();
    assert_eq!(found.provider_id, format!("region-1.{}", instance["InstanceId"].as_str().unwrap()));
    assert_eq!((found.zone.as_deref(), found.address), (Some("a"), "10.77.0.21".parse().ok()));
    let serials = each(&cloud, "cloudDisks", "SerialNumber");
    let told = ["/var/cpaas", "/a", "/b"].map(|path| found.disks[&path.parse().unwrap()].clone());
    assert_eq!(told, [0, 1, 2].map(|index| DiskSelector::Serial(serials[index].as_str().unwrap().into())));
}

#[test]
fn puts_a_machine_of_a_zone_in_the_vswitch_of_its_range() {
    let (cloud, driver) = start();
    let machine = machine(json!({"zone": "c"}), json!({"nics": []}));
    driver.create(&Machine { subnet: "10.79.54.0/24".parse().ok(), ..machine }, &join()).unwrap();
    assert_eq!(cloud.state()["instances"][0]["_nics"][0][0], "vsw-spare-54");
}

#[test]
fn takes_the_first_type_that_has_stock() {
    let (cloud, driver) = start();
    let flavors = ["ecs.g5.xlarge", "ecs.none", "ecs.g9i.xlarge", "ecs.g8i.xlarge", "ecs.g7.xlarge"];
    cloud.set(json!({"sellsOut": flavors}));
    let machine = machine(json!({"flavors": flavors}), json!({}));
    let said = fails(driver.create(&machine, &join()), "a has no stock of any of the flavors");
    for line in ["g5.xlarge  SoldOut, ClosedWithoutStock", "none  not offered", "g7.xlarge  OperationDenied.NoStock"] {
        assert!(said.contains(line), "{said}");
    }
    cloud.set(json!({"sellsOut": ["ecs.g9i.xlarge"]}));
    driver.create(&machine, &join()).unwrap();
    assert_eq!(cloud.state()["instances"][0]["_order"]["InstanceType"], "ecs.g8i.xlarge");
}

#[test]
fn makes_no_duplicate_of_an_instance_that_is_not_listed_yet() {
    for sold_out in [json!([]), json!(["ecs.g9i.xlarge"])] {
        let (cloud, driver) = start();
        let machine = machine(json!({"flavors": ["ecs.g9i.xlarge", "ecs.g8i.xlarge"]}), json!({}));
        cloud.set(json!({"lag": 10, "loseAnswers": 1}));
        fails(driver.create(&machine, &join()), "The answer was lost");
        assert_eq!(driver.find(&machine).unwrap(), None);
        cloud.set(json!({"soldOut": sold_out}));
        driver.create(&machine, &join()).unwrap();
        assert_eq!(cloud.state()["vms"], json!([machine.name()]));
    }
}

#[test]
fn makes_and_removes_a_machine_though_every_first_answer_is_lost() {
    let (cloud, driver) = start();
    let machine = machine(json!({"spread": "required"}), keeping_a_disk());
    cloud.set(json!({"loseAnswers": 100}));
    persist(|| driver.create(&machine, &join()));
    let made = cloud.state();
    assert_eq!(["vms", "disks", "others"].map(|kind| made[kind].as_array().unwrap().len()), [1; 3]);
    persist(|| driver.stop(&machine, false));
    await_power(&*driver, &machine, Power::Stopped);
    persist(|| driver.detach(&machine));
    persist(|| driver.delete(&machine));
    persist(|| driver.delete_disks(&machine));
    persist(|| driver.clear(&owner()));
    assert_is_empty(&cloud);
}

#[test]
fn refuses_before_it_makes_anything() {
    let (cloud, driver) = start();
    for (template, nics, words) in [
        (json!({"image": "deb"}), json!([{"network": "nodes-a"}]), "no image with the name or id deb"),
        (json!({"image": "twice"}), json!([{"network": "nodes-a"}]), "the image twice is there 2 times"),
        (json!({"zone": "b"}), json!([{"network": "nodes-a"}]), "is in a, and the machine in b"),
        (
            json!({}),
            json!([{"network": "nodes-a"}, {"network": "spare-0"}]),
            "nics[1]: the vSwitch vsw-spare-0 is in c",
        ),
        (json!({}), json!([{"network": "nodes"}]), "the VPC has no vSwitch named nodes"),
        (json!({}), json!([{"network": "nodes-a", "address": "10.77.1.1"}]), "10.77.1.1 is outside vsw-nodes-a"),
        (json!({}), json!([]), "no vSwitch is named"),
        (json!({"flavors": ["ecs.g5.xlarge"]}), json!([{"network": "nodes-a"}]), "no stock"),
    ] {
        fails(driver.create(&machine(template, with(keeping_a_disk(), json!({"nics": nics}))), &join()), words);
    }
    assert_is_empty(&cloud);
}

#[test]
fn starts_no_machine_whose_disk_is_held_too_small_or_in_another_zone() {
    let ((cloud, driver), first) = (start(), machine(json!({}), keeping_a_disk()));
    driver.create(&first, &join()).unwrap();
    fails(driver.create(&Machine { id: Uuid::new_v4(), ..first.clone() }, &join()), "is held by i-");
    remove(&*driver, &first);
    let larger = machine(json!({}), json!({"persistentDisks": [disk("/var/cpaas", "30Gi")]}));
    fails(driver.create(&larger, &join()), "has 20Gi, not 30Gi");
    let elsewhere = machine(json!({}), with(keeping_a_disk(), json!({"nics": [{"network": "spare-0"}]})));
    fails(driver.create(&elsewhere, &join()), "is in a, and cannot follow its slot to c");
    assert_eq!(cloud.state()["vms"], json!([]));
}

#[test]
fn cuts_the_power_of_a_guest_that_will_not_shut_down() {
    let ((cloud, driver), machine) = (start(), plain());
    driver.create(&machine, &join()).unwrap();
    cloud.set(json!({"ignoreShutdown": true}));
    for _ in 0..3 {
        driver.stop(&machine, false).unwrap();
        assert_eq!(driver.find(&machine).unwrap().unwrap().power, Power::Changing);
    }
    driver.stop(&machine, true).unwrap();
    await_power(&*driver, &machine, Power::Stopped);
}

#[test]
fn spreads_a_pool_by_one_deployment_set_that_only_its_owner_deletes() {
    let (cloud, driver) = start();
    let pool = ["cp-1", "cp-2"].map(|name| machine(json!({"spread": "required"}), json!({"hostname": name})));
    pool.iter().for_each(|machine| driver.create(machine, &join()).unwrap());
    let orders = each(&cloud, "instances", "_order");
    assert!(orders[0]["DeploymentSetId"].is_string() && orders[0]["DeploymentSetId"] == orders[1]["DeploymentSetId"]);
    driver.clear(&Owner::new(&"prod".parse().unwrap(), Uuid::nil())).unwrap();
    assert_eq!(cloud.state()["others"], json!([format!("{}_control-plane", owner())]));
}
