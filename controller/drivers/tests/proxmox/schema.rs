//! The driver's requests, and the stand-in's answers, beside Proxmox's API schema.

use crate::*;

const NO_SCHEMA: &str = "run `scripts/install-tools clouds`, or have SLIPWAY_PROXMOX_SCHEMA name an apidoc.js";

#[test]
#[ignore = "long"]
fn every_kind_of_request_and_answer_is_as_the_schema_says() {
    let (site, mut machine) = (Site::start(), with_disks("nfs"));
    machine.template.placement = Some("pve2".into());
    machine.template.system_disk.as_mut().unwrap().storage = Some("nfs".into());
    shared::passes_the_lifecycle(&site.cloud, &*site.driver, &machine);

    site.create(&machine);
    site.post(&format!("{}/move_disk?disk=virtio0&storage=ceph&delete=1", site.path(&machine)));
    site.post(&format!("{}/status/suspend", site.path(&machine)));
    site.driver.start(&machine).unwrap();
    site.cloud.set(json!({"hold": ["qmreboot"]}));
    site.driver.reboot(&machine).unwrap();
    site.driver.stop(&machine, true).unwrap();
    site.post("/nodes/pve2/startall");

    let state = site.cloud.state();
    assert!(state.get("violations").is_some(), "{NO_SCHEMA}");
    assert_eq!([&state["violations"], &state["unchecked"]], [&json!([]); 2]);
}

#[test]
#[ignore = "long"]
fn the_check_refuses_what_the_schema_does_not_allow() {
    let cloud = StandIn::start("proxmox");
    let client = http::client(Some(&cloud.ca)).unwrap();
    for (target, words) in [
        ("clone?name=a", "newid is missing"),
        ("clone?newid=99", "99 is out of range"),
        ("clone?newid=100&tags=a", "tags is unknown"),
        ("clone?newid=100&name=a_b", "a_b is not known to be a dns-name"),
        ("config?cores=two", "two is no integer"),
        ("config?force=1", "force requires delete"),
        ("config?virtio0=ceph:1,discard=yes", "discard: yes is not allowed"),
        ("config?net0=virtio,vlan=2", "net0: vlan is unknown"),
    ] {
        let request = client.post(format!("{}/api2/json/nodes/pve1/qemu/9000/{target}", cloud.url));
        let said = request.header("Authorization", "PVEAPIToken=slipway@pve!ci=pve-Secret1").send().unwrap();
        let said = said.text().unwrap();
        assert!(said.contains(words), "{target}: {said}; without a schema, {NO_SCHEMA}");
    }
}
