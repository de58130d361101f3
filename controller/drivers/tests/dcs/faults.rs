//! What is wrong with a manifest in itself.

use slipway_messages::document::Fault;

use crate::*;

fn fields(faults: Vec<Fault>) -> Vec<String> {
    faults.into_iter().map(|fault| fault.field).collect()
}

#[test]
fn finds_fault_only_with_what_is_wrong_in_itself() {
    let dcs = settings(json!({}));
    let unsupported = machine(json!({"isoStorage": "isos", "systemDisk": {"storageCluster": "c"}}), json!({}));
    let faults = [dcs.faults(), dcs.template_faults(&unsupported.template), dcs.slot_faults(&unsupported.slot)];
    assert!(faults.concat().is_empty());

    let both = json!({"storage": "a", "storageCluster": "b"});
    let template = json!({"flavors": ["x"], "keyPair": "k", "settings": {"a": "b"}, "systemDisk": both, "disks": [disk("/a", both.clone())]});
    let nics = json!([{"address": "10.0.0.1"}, {"address": "10.0.0.2", "prefixLength": 33, "gateway": "fd00::1"}]);
    let wrong =
        shared::machine(template, json!({"hostname": "a", "nics": nics, "persistentDisks": [disk("/b", both)]}));
    assert_eq!(
        fields(dcs.template_faults(&wrong.template)).join(" "),
        "image cpus memory flavors keyPair settings systemDisk.storageCluster disks[0].storageCluster"
    );
    assert_eq!(
        fields(dcs.slot_faults(&wrong.slot)).join(" "),
        "nics[0].prefixLength nics[1].prefixLength nics[1].gateway persistentDisks[0].storageCluster"
    );
    let share = json!({"path": "smb://files/isos", "directory": "/mnt", "password": {"content": "x"}});
    let mut dcs = settings(json!({"user": "", "isoShare": share}));
    assert_eq!(fields(dcs.faults()), ["user", "isoShare.path", "isoShare.user"]);
    assert_eq!(Vec::from_iter(dcs.sources().into_iter().map(|(field, _)| field)), ["password", "isoShare.password"]);
}
