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
    assert_eq!(names(&inventory.images), ["debian-12", "debian", "twice", "twice"]);
    assert_eq!((names(&inventory.networks).len(), names(&inventory.storage)), (57, vec!["cloud_auto", "cloud_essd"]));
    let flavors = json!(inventory.flavors.unwrap()[..2]);
    let expected = [("ecs.g5.xlarge", "sold out"), ("ecs.g6.xlarge", "in a, b, c")];
    assert_eq!(flavors, json!(expected.map(|(name, about)| json!({"name": name, "about": about}))));
    assert_eq!(inventory.images.unwrap()[1].id.as_deref(), Some("m-debian"));
}

#[test]
fn tells_refused_credentials_from_other_failures() {
    let (cloud, driver) = start();
    let wrong = connect(&cloud, json!({"accessKeySecret": {"content": "wrong"}}));
    assert!(wrong.find(&plain()).unwrap_err().is::<Denied>());
    for (code, is_denied) in
        [("InvalidAccessKeyId.Inactive", true), ("SignatureNonceUsed", false), ("Forbidden.RAM", false)]
    {
        cloud.set(json!({"refuse": {"DescribeInstances": code}}));
        assert_eq!(driver.find(&plain()).unwrap_err().is::<Denied>(), is_denied, "{code}");
    }
}
