//! What an operator does through the driver, and credentials that are refused.

use slipway_drivers::Denied;

use crate::{
    shared::{names, starts_and_reboots},
    *,
};

#[test]
fn starts_a_stopped_vm_with_its_disks_and_reboots_it() {
    let (cloud, driver) = start();
    starts_and_reboots(&cloud, &*driver, &machine(json!({}), keeping_a_disk()));
}

#[test]
fn lists_every_page_of_what_machines_are_made_of() {
    let (_cloud, driver) = start();
    let inventory = driver.inventory().unwrap();
    assert_eq!(names(&inventory.images)[6..], ["wide", "debian"]);
    assert_eq!(names(&inventory.flavors)[4..], ["small", "large", "retired", "local"]);
    assert_eq!(names(&inventory.networks)[7..], ["storage", "nodes"]);
    assert_eq!(names(&inventory.storage), ["SSD", "SATA"]);
    assert_eq!(inventory.flavors.unwrap()[4].about.as_deref(), Some("2 CPUs, 4096Mi"));
}

#[test]
fn tells_refused_credentials_from_other_failures() {
    let (cloud, _) = start();
    assert!(connect(&cloud, json!({"secretKey": {"content": "wrong"}})).vpc().unwrap_err().is::<Denied>());
    assert!(!connect(&cloud, json!({"vpc": "other"})).vpc().unwrap_err().is::<Denied>());
}
