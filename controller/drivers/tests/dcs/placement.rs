//! Zones, and the rules that keep a pool's VMs apart.

use std::thread;

use slipway_model::infrastructure::{Owner, Zone, ZoneNetwork};
use uuid::Uuid;

use crate::{
    shared::{join, owner, remove},
    *,
};

#[test]
fn spreads_a_pool_by_one_rule_that_follows_its_machines() {
    let site = Site::start();
    let driver = site.driver();
    let member = |n: u8, spread| machine(json!({"spread": spread}), json!({"hostname": format!("cp-{n}")}));
    let pool = [1, 2, 3].map(|n| member(n, "required"));
    let rule = |pool: &[Machine]| json!({format!("{}.control-plane", owner()): Vec::from_iter(pool.iter().map(Machine::name))});
    thread::scope(|scope| pool.iter().for_each(|one| drop(scope.spawn(|| driver.create(one, &join()).unwrap()))));
    assert_eq!(site.cloud.state()["rules"], rule(&pool));

    fails(driver.create(&member(4, "required"), &join()), "has 3 hosts, and the pool has 3 VMs");
    let surplus = member(4, "preferred");
    driver.create(&surplus, &join()).unwrap();
    assert_eq!(site.cloud.state()["rules"], rule(&pool));
    remove(&*driver, &pool[0]);
    assert_eq!(site.cloud.state()["rules"], rule(&[pool[1].clone(), pool[2].clone(), surplus]));

    driver.clear(&Owner::new(&"prod".parse().unwrap(), Uuid::nil())).unwrap();
    assert_ne!(site.cloud.state()["rules"], json!({}));
    driver.clear(&owner()).unwrap();
    assert_eq!(site.cloud.state()["rules"], json!({}));
}

#[test]
fn has_no_rule_for_one_machine_or_without_drs() {
    let site = Site::start();
    let driver = site.driver();
    let pool =
        ["Manual", "Manual", "a", "a"].map(|at| machine(json!({"spread": "preferred", "placement": at}), json!({})));
    pool.iter().for_each(|machine| driver.create(machine, &join()).unwrap());
    assert_ne!(site.cloud.state()["rules"], json!({}));
    remove(&*driver, &pool[3]);
    assert_eq!(site.cloud.state()["rules"], json!({}));
}

#[test]
fn a_zone_is_a_compute_cluster_with_the_port_group_of_its_name() {
    let site = Site::start();
    let driver = site.driver();
    for (zone, misplace, found, group) in [("b", "", "b", 5), ("manual", "", "manual", 4), ("a", "b", "b", 4)] {
        let machine = machine(json!({"zone": zone}), json!({}));
        site.cloud.set(json!({"misplace": misplace}));
        driver.create(&machine, &join()).unwrap();
        assert_eq!(driver.find(&machine).unwrap().unwrap().zone.as_deref(), Some(found));
        let expected = format!("{SITE}:dvswitchs:1:portgroups:{group}");
        assert_eq!(site.vm(&machine)["vmConfig"]["nics"][0]["portGroupUrn"], expected);
    }
    let zone: Zone =
        serde_json::from_value(json!({"name": "b", "nodeCIDR": "10.1.0.0/24", "podCIDR": "10.2.0.0/24"})).unwrap();
    assert_eq!((driver.vpc().unwrap(), driver.stock("b", &[]).unwrap()), (None, vec![]));
    fails(driver.stock("c", &[]), "no compute cluster \"c\"");
    assert_eq!(driver.open_zone(&owner(), &zone, &[]).unwrap(), ZoneNetwork::default());
    assert!(driver.close_zone(&owner(), &zone).unwrap().is_empty());
}
