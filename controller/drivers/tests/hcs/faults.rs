//! What is refused without the cloud.

use serde_json::json;
use slipway_messages::document::Fault;
use slipway_model::infrastructure::Provider;

use crate::*;

fn fields(faults: Vec<Fault>) -> String {
    faults.into_iter().map(|fault| fault.field).collect::<Vec<_>>().join(" ")
}

#[test]
fn accepts_sound_settings_and_disks_too_small_for_the_cloud() {
    let (hcs, machine) = (settings(json!({})), machine(json!({"disks": [disk("/a", "1Gi")]}), keeping_a_disk()));
    assert_eq!([hcs.faults(), hcs.template_faults(&machine.template), hcs.slot_faults(&machine.slot)].concat(), []);
}

#[test]
fn accepts_the_values_of_the_cluster_api_providers_guide() {
    let entry = |addresses: [&str; 2]| json!([{"subnet": "nodes", "addresses": addresses}]);
    let hcs = settings(json!({
        "projectID": "example-project", "region": "example-region-1", "domain": "hcs.example", "subnets": ["nodes"],
        "loadBalancer": {
            "address": "192.168.1.10", "subnet": "nodes",
            "l4Addresses": entry(["192.168.1.21", "192.168.1.22"]),
            "l7Addresses": entry(["192.168.1.23", "192.168.1.24"]),
        },
    }));
    let template = json!({
        "image": "microos-4.2.1-new", "flavors": ["s6.2xlarge.2"], "zone": "az1.dc1",
        "systemDisk": {"storage": "SSD", "size": "100Gi"},
        "disks": [disk("/var/lib/kubelet", "100Gi"), disk("/var/lib/containerd", "100Gi")],
    });
    let machine = machine(template, json!({"nics": [{"network": "nodes", "address": "192.168.1.11"}]}));
    assert_eq!([hcs.faults(), hcs.template_faults(&machine.template), hcs.slot_faults(&machine.slot)].concat(), []);
}

#[test]
fn names_every_fault_of_the_settings() {
    let hcs = settings(json!({
        "projectID": "a/b", "region": "", "domain": "https://hcs.invalid", "endpoints": {"iam": "https://iam.invalid"},
        "loadBalancer": {
            "address": "10.77.0.5", "subnet": "other",
            "l4Addresses": [{"subnet": "other", "addresses": ["10.77.0.6"]}],
            "l7Addresses": [{"subnet": "nodes", "addresses": ["10.77.0.6", "10.77.0.7", "fd00::1"]}],
        },
    }));
    assert_eq!(
        fields(hcs.faults()).replace("loadBalancer", ""),
        "projectID region domain endpoints.iam .subnet .l4Addresses[0].subnet .l4Addresses[0].addresses \
         .l7Addresses[0].addresses .l7Addresses[0].addresses[0] .l7Addresses[0].addresses[2]"
    );
}

#[test]
fn names_what_a_template_lacks_and_what_is_of_no_use() {
    let hcs = settings(json!({}));
    assert_eq!(fields(hcs.template_faults(&Default::default())), "image flavors systemDisk.storage");
    let changes = json!({
        "flavors": ["a", "b"], "cpus": 2, "memory": "4Gi", "placement": "p", "folder": "f", "isoStorage": "i",
        "settings": {"a": "b"},
        "disks": [with(disk("/a", "10Gi"), json!({"storage": null, "storageCluster": "c", "thin": true}))],
    });
    assert_eq!(
        fields(hcs.template_faults(&machine(changes, json!({})).template)),
        "flavors disks[0].storage disks[0].storageCluster disks[0].thin cpus memory placement folder isoStorage settings"
    );
}

#[test]
fn names_every_fault_of_a_slot() {
    let nics = json!([
        {}, {}, {"network": "other"}, {"network": "nodes", "networkID": "id"},
        {"networkID": "id", "address": "fd00::1", "switch": "s", "prefixLength": 24, "gateway": "10.0.0.1", "dns": ["10.0.0.2"]},
    ]);
    let disks = json!([with(disk("/a", "10Gi"), json!({"storage": null}))]);
    let slot = machine(json!({}), json!({"nics": nics, "persistentDisks": disks})).slot;
    assert_eq!(
        fields(settings(json!({})).slot_faults(&slot)),
        "nics[1].network nics[2].network nics[3].networkID nics[4].address nics[4].switch nics[4].prefixLength \
         nics[4].gateway nics[4].dns persistentDisks[0].storage"
    );
}

#[test]
fn its_place_outlasts_a_change_of_keys() {
    let place = settings(json!({})).place();
    assert_eq!(settings(json!({"accessKey": {"content": "new"}})).place(), place);
    assert_ne!(settings(json!({"projectID": "other"})).place(), place);
}

#[test]
fn keeps_the_load_balancers_addresses_from_slots() {
    let taken = json!(["10.77.0.5", "10.77.0.6", "10.77.0.7", "10.77.0.8", "10.77.0.9"]);
    assert_eq!(json!(settings(json!({})).addresses()), taken);
}
