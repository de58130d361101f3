//! Ranges, stock, and the subnets of zones.

use serde_json::json;
use slipway_model::infrastructure::Machine;

use crate::{
    shared::{join, owner, remove},
    *,
};

#[test]
fn gives_every_range_and_subnet_of_its_own_vpc() {
    let (cloud, driver) = start();
    cloud.set(json!({"extendCidrs": ["172.20.0.0/16"]}));
    let vpc = driver.vpc().unwrap().unwrap();
    assert_eq!(json!(vpc.ranges), json!(["10.64.0.0/10", "172.20.0.0/16"]));
    assert_eq!(vpc.subnets.len(), 9);
}

#[test]
fn a_zones_own_stock_comes_before_the_regions() {
    let (_cloud, driver) = start();
    let flavors = ["small", "large", "retired", "huge"].map(String::from);
    let states = |zone| {
        let stock = driver.stock(zone, &flavors).unwrap();
        json!(stock.iter().map(|stock| (stock.usable, &stock.state)).collect::<Vec<_>>())
    };
    assert_eq!(states("a"), json!([[true, "normal"], [true, "normal"], [false, "abandon"], [false, "not offered"]]));
    assert_eq!(states("b")[1], json!([false, "sellout"]));
    assert_eq!(states("c")[0], json!([false, "zone unavailable"]));
    fails(driver.stock("z", &flavors), "no zone is named \"z\"");
}

#[test]
fn makes_a_zones_subnet_once_and_keeps_it_while_it_is_in_use() {
    let ((cloud, driver), new) = (start(), zone("b", "10.90.0.0/24"));
    cloud.set(json!({"loseAnswers": 1}));
    let network = persist(|| driver.open_zone(&owner(), &new, &[zone("a", "10.77.0.0/24")]));
    let subnet = &network.resources[0];
    assert!(subnet.made && subnet.import.as_ref().unwrap().contains(&subnet.id));
    assert_eq!(cloud.state()["others"], json!(["subnet prod-0000abcd_10-90-0-0-24"]));
    assert_eq!(each(&cloud, "subnet", "dnsList").as_array().unwrap().last().unwrap(), &json!(["10.77.0.10"]));

    let canary = Machine { subnet: Some(new.node_cidr), ..machine(json!({"zone": "b"}), json!({"nics": []})) };
    driver.create(&canary, &join()).unwrap();
    assert_eq!(driver.find(&canary).unwrap().unwrap().address, "10.90.0.100".parse().ok());
    assert_eq!(driver.close_zone(&owner(), &new).unwrap(), network.resources);

    remove(&*driver, &canary);
    for _ in 0..2 {
        assert_eq!(driver.close_zone(&owner(), &new).unwrap(), []);
    }
    assert_is_empty(&cloud);
}

#[test]
fn adopts_a_subnet_with_the_very_range_and_never_deletes_it() {
    let (cloud, driver) = start();
    let (theirs, stranger) = (zone("b", "10.90.0.0/24"), serde_json::from_value(json!("test-00000001")).unwrap());
    driver.open_zone(&stranger, &theirs, &[]).unwrap();
    let before = each(&cloud, "subnet", "id");
    for zone in [zone("a", "10.79.4.0/24"), theirs] {
        assert!(!driver.open_zone(&owner(), &zone, &[]).unwrap().resources[0].made);
        assert_eq!(driver.close_zone(&owner(), &zone).unwrap(), []);
    }
    assert_eq!(each(&cloud, "subnet", "id"), before);
}

#[test]
fn refuses_a_zone_that_cannot_be_opened() {
    let (cloud, driver) = start();
    for (name, range, words) in [
        ("b", "10.77.0.0/25", "overlaps the subnet nodes (10.77.0.0/24)"),
        ("b", "10.90.0.0/29", "/28 or larger"),
        ("b", "192.168.0.0/24", "not in the VPC"),
        ("c", "10.90.0.0/24", "not available"),
        ("z", "10.90.0.0/24", "no zone is named"),
    ] {
        fails(driver.open_zone(&owner(), &zone(name, range), &[]), words);
    }
    assert_is_empty(&cloud);
}
