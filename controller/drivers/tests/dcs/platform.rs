//! What an operator does through the driver, and credentials that are refused.

use slipway_drivers::Denied;

use crate::{
    shared::{names, starts_and_reboots},
    *,
};

#[test]
fn starts_a_stopped_vm_with_its_disks_and_reboots_it() {
    let site = Site::start();
    starts_and_reboots(&site.cloud, &*site.driver(), &with_disks());
}

#[test]
fn lists_every_page_of_what_machines_are_made_of() {
    let site = Site::start();
    let inventory = site.driver().inventory().unwrap();
    assert_eq!(names(&inventory.images), ["debian-11", "Debian", "debian-two-disks", "debian"]);
    assert_eq!(names(&inventory.storage), ["vms-old", "vms-slow", "old-vms", "vms", "isos", "fast"]);
    assert_eq!((names(&inventory.networks).len(), inventory.flavors), (7, None));
    assert_eq!(inventory.networks.unwrap()[6].id, Some(format!("{SITE}:dvswitchs:2:portgroups:2")));
}

#[test]
fn tells_refused_credentials_from_other_failures() {
    let site = Site::start();
    assert!(site.driver_with(json!({"password": {"content": "wrong"}})).log_in().unwrap_err().is::<Denied>());
    site.cloud.set(json!({"expireSessions": 2}));
    assert!(!site.driver().find(&plain()).unwrap_err().is::<Denied>());
    site.cloud.set(json!({"throttle": 100}));
    assert!(!site.driver().log_in().unwrap_err().is::<Denied>());
}
