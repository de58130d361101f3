//! What a manifest is refused for.

use slipway_messages::document::Fault;
use slipway_model::infrastructure::Provider;

use crate::*;

fn fields(faults: Vec<Fault>) -> String {
    faults.into_iter().map(|fault| fault.field).collect::<Vec<_>>().join(" ")
}

#[test]
fn refuses_settings_that_would_expose_the_token_or_cannot_work() {
    assert_eq!(fields(settings(json!({"pool": "a/b", "tokenID": "a@b.org@ldap!ci"})).faults()), "");
    let bad = settings(json!({"endpoint": "http://127.0.0.1:1", "tokenID": "a@pve!ci=s3cret", "pool": "a b"}));
    assert_eq!(fields(bad.faults()), "endpoint tokenID pool");
    fails(slipway_drivers::proxmox::connect(&bad), "would be sent unencrypted");
    assert_eq!(fields(settings(json!({"endpoint": "https://127.0.0.1:1/api2/json"})).faults()), "endpoint");
    let others = settings(json!({"fallbackEndpoints": ["https://127.0.0.1:2", "http://127.0.0.1:3"]}));
    assert_eq!(fields(others.faults()), "fallbackEndpoints[1]");
    let whole = settings(json!({"tokenSecret": {"content": "a@pve!ci=s3cret"}}));
    assert!(!fails(slipway_drivers::proxmox::connect(&whole), "tokenSecret: ").contains("s3cret"));
}

#[test]
fn names_each_field_that_it_cannot_honour_or_that_would_add_an_option() {
    let (settings, good) = (settings(json!({})), with_disks("ceph"));
    assert_eq!(fields([settings.template_faults(&good.template), settings.slot_faults(&good.slot)].concat()), "");
    let odd = disk("/a", json!({"size": "1500Mi", "storage": "ceph:1,backup=0", "storageCluster": "c", "thin": true}));
    let template = json!({
        "image": null, "flavors": ["a"], "keyPair": "k", "zone": "a", "placement": "b", "folder": "f",
        "isoStorage": null, "settings": {"a": "b"}, "systemDisk": {"size": "10G", "storage": ".."}, "disks": [odd],
    });
    let nic =
        json!({"network": "vmbr0,tag=1", "networkID": "1", "switch": "s", "address": "10.0.0.1", "gateway": "::1"});
    let bad = machine(template, json!({"nics": [nic], "persistentDisks": [disk("/b", json!({}))]}));
    assert_eq!(
        fields(settings.template_faults(&bad.template)),
        "image flavors keyPair placement folder isoStorage settings systemDisk.size systemDisk.storage \
         disks[0].size disks[0].storage disks[0].storageCluster disks[0].thin"
    );
    assert_eq!(
        fields(settings.slot_faults(&bad.slot)),
        "nics[0].network nics[0].networkID nics[0].switch nics[0].prefixLength nics[0].gateway \
         persistentDisks[0].storage"
    );
}
