//! What a VM is made of, how it is found again, and the token.

use std::{net::TcpListener, thread};

use slipway_drivers::Denied;
use slipway_messages::command::DiskSelector;

use crate::*;

#[test]
fn passes_the_lifecycle() {
    let site = Site::start();
    shared::passes_the_lifecycle(&site.cloud, &*site.driver, &with_disks("ceph"));
}

#[test]
#[ignore = "long"]
fn passes_the_lifecycle_on_file_storage_and_on_local_storage() {
    for storage in ["nfs", "local-lvm"] {
        let site = Site::start();
        shared::passes_the_lifecycle(&site.cloud, &*site.driver, &with_disks(storage));
    }
}

#[test]
fn gives_a_clone_its_size_tags_and_disks() {
    let machine = with_disks("ceph");
    let site = Site::with(&machine);
    let (vm, owner) = (site.vm(&machine), &machine.owner);
    let config = &vm["config"];
    let wanted = json!({
        "cores": 2, "sockets": 1, "vcpus": null, "memory": "4096", "boot": "order=scsi0", "onboot": 1, "protection": 0,
        "tags": format!("golden;slipway;{owner}.pool.{};{owner}.slot.cp-1", machine.pool), "net1": null,
    });
    assert_eq!(with(config.clone(), wanted.clone()), with(wanted, config.clone()));
    assert!(config.get("vcpus").is_none() && config.get("net1").is_none(), "{config}");
    assert_eq!(vm["pool"], "kubernetes");
    assert!(config["scsi0"].as_str().unwrap().ends_with("size=20G"), "{config}");

    let found = site.driver.find(&machine).unwrap().unwrap();
    assert_eq!(found.provider_id, format!("proxmox://{}", machine.name()));
    for (path, key) in [("/var/lib/etcd", "virtio0"), ("/srv/data", "virtio1")] {
        let DiskSelector::Serial(serial) = &found.disks[&path.parse().unwrap()] else { panic!("{found:?}") };
        assert!(serial.len() <= 20 && config[key].as_str().unwrap().contains(&format!("serial={serial},")), "{config}");
    }
}

#[test]
fn the_guest_reads_its_join_line_and_addresses_from_an_iso_in_place_of_the_cloud_init_drive() {
    let first = json!({"address": "10.77.0.21", "prefixLength": 24, "gateway": "10.77.0.1"});
    let third = json!({"network": "nodes", "address": "10.88.0.21", "prefixLength": 16});
    let machine = machine(json!({}), json!({"nics": [first, {"network": "storage"}, third]}));
    let vm = Site::with(&machine).vm(&machine);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    assert!(text(&vm["config"]["ide2"]).starts_with(&format!("local:iso/slipway-{}.iso,", machine.name())));
    assert_eq!(vm["files"]["user-data"], machine.cloud_config(&join()));
    assert!(!vm["config"].to_string().contains("slipway1_token"));

    let network: Value = serde_json::from_str(&text(&vm["files"]["network-config"])).unwrap();
    let wanted = [
        ("bridge=vmbr0,firewall=1,tag=20", json!(["10.77.0.21/24"])),
        ("bridge=storage", json!(null)),
        ("bridge=nodes", json!(["10.88.0.21/16"])),
    ];
    for (index, (options, addresses)) in wanted.into_iter().enumerate() {
        let link = &network["ethernets"][format!("nic{index}")];
        let mac = text(&link["match"]["macaddress"]).to_uppercase();
        assert_eq!(vm["config"][format!("net{index}")], format!("virtio={mac},{options}"));
        assert_eq!(link["addresses"], addresses);
    }
}

#[test]
fn a_nic_on_another_bridge_keeps_its_firewall_and_loses_its_vlan() {
    let machine = plain();
    let nic = Site::with(&machine).vm(&machine)["config"]["net0"].to_string();
    assert!(nic.ends_with(",firewall=1,bridge=nodes\""), "{nic}");
}

#[test]
fn takes_another_id_when_somebody_else_takes_one_meanwhile() {
    let (site, machine) = (Site::start(), plain());
    site.cloud.set(json!({"steal": 1, "stealLate": 1}));
    site.create(&machine);
    let strangers = || {
        let mut details = site.cloud.state()["details"].as_object().unwrap().clone();
        details.remove(&machine.name());
        details
    };
    let before = strangers();
    assert_eq!(before.len(), 2);
    assert!(before.values().all(|vm| vm["config"].as_object().unwrap().len() == 1), "{before:?}");
    remove(&*site.driver, &machine);
    assert_eq!((strangers(), site.driver.find(&machine).unwrap()), (before, None));

    site.cloud.set(json!({"steal": 8}));
    fails(site.driver.create(&plain(), &join()), "other guests have all the ids");
}

#[test]
fn a_renamed_vm_is_not_gone() {
    let machine = plain();
    let site = Site::with(&machine);
    site.post(&format!("{}/config?name=renamed", site.path(&machine)));
    assert_eq!(site.power(&machine), Power::Running);
}

#[test]
fn leaves_alone_a_vm_of_that_name_that_it_did_not_make() {
    let (site, machine) = (Site::start(), plain());
    site.post(&format!("/nodes/pve1/qemu/9000/clone?newid=100&name={}", machine.name()));
    site.pass(40);
    fails(site.driver.delete(&machine), "Slipway did not make it");
    assert_eq!(site.cloud.state()["vms"], json!([machine.name()]));
}

#[test]
fn a_vm_that_the_token_may_not_see_is_not_gone() {
    let machine = plain();
    let site = Site::with(&machine);
    site.cloud.set(json!({"denied": ["VM.Audit"]}));
    fails(site.driver.find(&machine), "lacks VM.Audit on /vms/");
}

#[test]
fn sends_a_refused_token_once_and_has_the_controller_rest_it() {
    let site = Site::start();
    let error = connect(&site.cloud, json!({"tokenSecret": {"content": "hunter2"}})).find(&plain()).unwrap_err();
    assert!(error.is::<Denied>());
    assert!(!fails::<()>(Err(error), "does not take the token slipway@pve!ci").contains("hunter2"));
    assert_eq!(site.cloud.state()["requests"], 1);
    site.cloud.set(json!({"denied": ["VM.Audit"]}));
    assert!(!site.driver.find(&plain()).unwrap_err().is::<Denied>());
}

#[test]
fn sends_the_token_to_no_server_of_another_ca() {
    let (site, other) = (Site::start(), StandIn::start("proxmox"));
    fails(connect(&site.cloud, json!({"ca": other.ca})).find(&plain()), "certificate");
    assert_eq!(site.cloud.state()["requests"], 0);
}

#[test]
fn asks_another_host_when_the_endpoint_takes_no_connection() {
    let (site, dead) = (Site::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoint = format!("https://{}", dead.local_addr().unwrap());
    let hanging_up = thread::spawn(move || drop(dead.accept().unwrap()));
    let driver = connect(&site.cloud, json!({"endpoint": endpoint, "fallbackEndpoints": [site.cloud.url]}));
    assert_eq!(driver.find(&plain()).unwrap(), None);
    hanging_up.join().unwrap();
}

#[test]
fn lists_what_it_has_and_refuses_no_name_that_a_host_which_is_down_may_have() {
    let site = Site::start();
    let listed = site.driver.inventory().unwrap();
    assert_eq!(shared::names(&listed.images), ["debian", "local-debian"]);
    assert_eq!(shared::names(&listed.networks), ["nodes", "storage", "vmbr0"]);
    assert_eq!(shared::names(&listed.storage), ["ceph", "local", "local-lvm", "nfs"]);
    assert_eq!((listed.networks.unwrap()[1].about.as_deref(), listed.flavors), (Some("on pve1, pve2"), None));

    site.cloud.set(json!({"hosts": {"pve2": "offline"}}));
    let partial = site.driver.inventory().unwrap();
    assert_eq!((partial.images, partial.networks, partial.storage.unwrap().len()), (None, None, 4));
}
