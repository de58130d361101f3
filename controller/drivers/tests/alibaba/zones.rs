//! Stock, vSwitches, route tables and SNAT.

use slipway_model::infrastructure::{Owner, Resource, ZoneNetwork};
use uuid::Uuid;

use crate::{
    shared::{join, owner, remove},
    *,
};

fn open(driver: &dyn Driver) -> Result<ZoneNetwork> {
    driver.open_zone(&owner(), &new_zone(), &[old_zone()])
}

fn close(driver: &dyn Driver) -> Result<Vec<Resource>> {
    driver.close_zone(&owner(), &new_zone())
}

fn summary(resources: &[Resource]) -> Vec<(&str, bool)> {
    resources.iter().map(|resource| (resource.what.as_str(), resource.made)).collect()
}

fn theirs(zone: &str, range: &str) -> Value {
    json!({"VSwitchName": "theirs", "ZoneId": zone, "CidrBlock": range})
}

fn use_table(cloud: &StandIn, table: &str) {
    cloud.set(json!({"routeTables": {"vsw-nodes-a": table, "vsw-pods-a": table}}));
}

#[test]
fn lists_every_page_of_vswitches_though_throttled() {
    let (cloud, driver) = start();
    cloud.set(json!({"throttle": 2}));
    let vpc = driver.vpc().unwrap().unwrap();
    assert_eq!(json!(vpc.ranges), json!(["10.64.0.0/10", "192.168.0.0/16"]));
    assert_eq!((vpc.subnets.len(), vpc.reserved_addresses), (57, 4));
    assert_eq!(json!(vpc.subnets[56]), json!({"id": "vsw-pods-a", "zone": "a", "range": "10.78.0.0/20"}));
    fails(connect(&cloud, json!({"vpcID": "vpc-other"})).vpc(), "vpcID: region-1 has no VPC vpc-other");
}

#[test]
fn tells_usable_stock_from_unusable() {
    let (_cloud, driver) = start();
    let flavors = ["ecs.g9i.xlarge", "ecs.g6.xlarge", "ecs.g5.xlarge", "ecs.none"].map(String::from);
    let stock = driver.stock("b", &flavors).unwrap();
    let expected = [
        (true, "Available, WithStock"),
        (true, "Available, ClosedWithStock"),
        (false, "SoldOut, ClosedWithoutStock"),
        (false, "not offered"),
    ];
    assert_eq!(Vec::from_iter(stock.iter().map(|one| (one.usable, one.state.as_str()))), expected);
    assert!(driver.stock("d", &flavors).unwrap().iter().all(|one| !one.usable));
    fails(driver.stock("e", &flavors), "region-1 has no zone e\nhelp: it has a, b, c, d");
}

#[test]
fn opens_a_zone_once_and_closes_it_to_what_was_there() {
    let (cloud, driver) = start();
    let (before, network) = (cloud.state(), open(&*driver).unwrap());
    let all = ["vSwitch for nodes", "SNAT entry for nodes", "vSwitch for pods", "SNAT entry for pods"];
    assert_eq!(summary(&network.resources), all.map(|what| (what, true)));
    assert_eq!(json!(network.egress), json!(["203.0.113.10"]));
    let [vswitch, entry, ..] = &network.resources[..] else { unreachable!() };
    let block = |to: &str, id: &str| Some(format!("import {{\n  to = {to}.nodes[\"b\"]\n  id = \"{id}\"\n}}\n"));
    assert_eq!(vswitch.import, block("alicloud_vswitch", &vswitch.id));
    assert_eq!(entry.import, block("alicloud_snat_entry", &entry.id));
    assert!(entry.id.starts_with("stb-prod:snat-"));
    assert_eq!(open(&*driver).unwrap(), network);

    assert_eq!(driver.close_zone(&Owner::new(&"prod".parse().unwrap(), Uuid::nil()), &new_zone()).unwrap(), []);
    assert_eq!(cloud.state()["others"].as_array().unwrap().len(), 4);
    for _ in 0..2 {
        assert_eq!(close(&*driver).unwrap(), []);
    }
    assert_eq!(cloud.state(), before, "something was left, lost or refused");
}

#[test]
fn waits_while_another_vswitch_is_being_made() {
    let (cloud, driver) = start();
    cloud.set(json!({"addVSwitches": [with(theirs("c", "10.90.0.0/24"), json!({"Status": "Pending"}))]}));
    assert_eq!(open(&*driver).unwrap().resources.len(), 4);
    assert_eq!(cloud.state()["refusals"][0], "IncorrectVSwitchStatus");
}

#[test]
fn resumes_after_each_lost_answer_and_keeps_the_others_route_table() {
    let (cloud, driver) = start();
    use_table(&cloud, "vtb-custom");
    cloud.set(json!({"loseAnswers": 100}));
    let (network, state) = (persist(|| open(&*driver)), cloud.state());
    assert_eq!((network.resources.len(), state["others"].as_array().unwrap().len()), (6, 4));
    for vswitch in network.resources.iter().filter(|resource| resource.range.is_some()) {
        assert_eq!(state["vswitches"][&vswitch.id]["RouteTable"]["RouteTableId"], "vtb-custom");
    }
    assert_eq!(persist(|| close(&*driver)), []);
    assert_is_empty(&cloud);
}

#[test]
fn adopts_a_vswitch_and_never_deletes_it() {
    let (cloud, driver) = start();
    cloud.set(json!({"addVSwitches": [theirs("b", "10.77.1.0/24")]}));
    let adopted = &open(&*driver).unwrap().resources[0];
    assert_eq!((adopted.id.as_str(), adopted.made, &adopted.import), ("vsw-theirs", false, &None));
    assert_eq!(close(&*driver).unwrap(), []);
    assert_is_empty(&cloud);
    assert_eq!(cloud.state()["vswitches"]["vsw-theirs"]["Status"], "Available");
}

#[test]
fn adds_no_snat_entry_where_one_covers_the_vpc() {
    let (cloud, driver) = start();
    cloud.set(json!({"addSnat": [{"SourceCIDR": "10.64.0.0/10", "SnatIp": "203.0.113.11"}]}));
    let (before, network) = (cloud.state(), open(&*driver).unwrap());
    assert_eq!(Vec::from_iter(network.resources.iter().map(|resource| resource.made)), [true, false, true, false]);
    assert_eq!(json!(network.egress), json!(["203.0.113.11"]));
    close(&*driver).unwrap();
    assert_eq!(cloud.state()["snat"], before["snat"]);
}

#[test]
fn asks_which_address_to_leave_by_when_it_cannot_tell() {
    let (cloud, driver) = start();
    fails(driver.open_zone(&owner(), &new_zone(), &[]), "203.0.113.10 or 203.0.113.11\nhelp: choose one");
    let network = connect(&cloud, json!({"egressAddress": "203.0.113.11"})).open_zone(&owner(), &new_zone(), &[]);
    assert_eq!(json!(network.unwrap().egress), json!(["203.0.113.11"]));
}

#[test]
fn refuses_before_it_makes_anything() {
    let (cloud, driver) = start();
    for (pods, words) in [
        ("10.79.54.128/25", "podCIDR: 10.79.54.128/25 overlaps the vSwitch vsw-spare-54, 10.79.54.0/24 in c"),
        ("10.79.54.0/24", "overlaps the vSwitch vsw-spare-54"),
        ("10.77.1.0/25", "overlaps nodeCIDR"),
        ("10.80.0.0/15", "from /16 to /29"),
    ] {
        fails(driver.open_zone(&owner(), &zone("b", "10.77.1.0/24", pods), &[old_zone()]), words);
    }
    fails(open(&*connect(&cloud, json!({"natGatewayID": "ngw-other"}))), "no Internet NAT gateway ngw-other");
    fails(open(&*connect(&cloud, json!({"egressAddress": "203.0.113.12"}))), "does not have 203.0.113.12");
    use_table(&cloud, "vtb-isolated");
    fails(open(&*driver), "vtb-isolated has no route for 0.0.0.0/0");
    let others = [old_zone(), zone("c", "10.79.0.0/24", "10.79.1.0/24")];
    fails(driver.open_zone(&owner(), &new_zone(), &others), "use both vtb-isolated and vtb-system");
    use_table(&cloud, "vtb-custom");
    cloud.set(json!({"addVSwitches": [theirs("b", "10.77.1.0/24")], "taken": {"vsw-theirs": 1}}));
    fails(open(&*driver), "help: move it to vtb-custom");
    assert_is_empty(&cloud);
}

#[test]
fn keeps_a_vswitch_that_is_in_use_with_its_way_out() {
    let (cloud, driver) = start();
    let network = open(&*driver).unwrap();
    let machine = machine(json!({}), json!({"nics": [{"networkID": network.resources[0].id}]}));
    driver.create(&machine, &join()).unwrap();
    cloud.set(json!({"taken": {&network.resources[2].id: 1}}));
    assert_eq!(close(&*driver).unwrap().len(), 4);
    cloud.set(json!({"taken": {}}));
    assert_eq!(close(&*driver).unwrap(), network.resources[..2]);
    remove(&*driver, &machine);
    assert_eq!(close(&*driver).unwrap(), []);
    assert_is_empty(&cloud);
}

#[test]
fn gives_a_vswitch_that_cannot_be_deleted_its_way_out_back() {
    let (cloud, driver) = start();
    use_table(&cloud, "vtb-custom");
    let nodes = open(&*driver).unwrap().resources.remove(0).id;
    cloud.set(json!({"refuse": {"DeleteVSwitch": "DependencyViolation.NetworkAcl"}}));
    let all = ["vSwitch for pods", "SNAT entry for pods", "vSwitch for nodes", "SNAT entry for nodes"];
    assert_eq!(summary(&close(&*driver).unwrap()), all.map(|what| (what, true)));
    assert_eq!(cloud.state()["vswitches"][&nodes]["RouteTable"]["RouteTableId"], "vtb-custom");
    assert!(each(&cloud, "snat", "SourceVSwitchId").as_array().unwrap().contains(&json!(nodes)));
}
