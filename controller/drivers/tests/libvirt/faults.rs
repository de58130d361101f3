//! What is wrong with a manifest in itself.

use slipway_messages::document::Fault;
use slipway_model::infrastructure::{
    Provider,
    libvirt::{Libvirt, Uri},
};

use crate::*;

fn settings(json: Value) -> Libvirt {
    serde_json::from_value(json).unwrap()
}

fn fields(faults: Vec<Fault>) -> String {
    Vec::from_iter(faults.into_iter().map(|fault| fault.field)).join(" ")
}

#[test]
fn a_uri_names_a_host_and_can_run_no_program() {
    for (uri, place) in [
        ("qemu:///system", "the controller's machine"),
        ("qemu+unix:///system?socket=/run/own-sock", "the controller's machine, at /run/own-sock"),
        ("qemu+ssh://slipway@KVM-1.example.org:2222/system", "kvm-1.example.org"),
        ("qemu://kvm-1.example.org/system", "kvm-1.example.org"),
        ("qemu+tls://[2001:db8::1]/system", "2001:db8::1"),
        ("qemu+ssh://[2001:db8::1]:22/system", "2001:db8::1"),
    ] {
        assert_eq!(settings(json!({"hosts": [entry("a", uri)]})).place_of(None).unwrap(), place);
    }
    for uri in [
        "",
        "alias",
        "qemu:///session",
        "qemu+ssh:///system",
        "qemu+tcp://kvm/system",
        "qemu+ext:///system?command=/bin/true",
        "qemu+ssh://kvm/system?command=/bin/true",
        "qemu+ssh://kvm/system?socket=/a&command=/bin/true",
        "qemu+ssh://kvm/system?socket=/a;command=/bin/true",
        "qemu+tls://kvm/system?no_verify=1",
        "qemu+ssh://-V/system",
        "qemu+ssh://-V@kvm/system",
        "qemu+ssh://me:hunter2@kvm/system",
    ] {
        assert!(!uri.parse::<Uri>().expect_err(uri).contains("hunter2"));
    }
}

#[test]
fn names_each_field_that_libvirt_cannot_honour() {
    let (libvirt, ours) = (settings(json!({"hosts": [entry("a", "qemu:///system")]})), plain());
    assert_eq!(
        [libvirt.faults(), libvirt.template_faults(&ours.template), libvirt.slot_faults(&ours.slot)].concat(),
        []
    );

    let disks = [disk("/a", json!({"storageCluster": "c"}))];
    let template = json!({
        "flavors": ["x"], "keyPair": "k", "placement": "p", "spread": "required", "folder": "f", "isoStorage": "i",
        "settings": {"a": "b"}, "systemDisk": {"storageCluster": "c"}, "zone": "b", "disks": disks,
    });
    let nics =
        json!([{"networkID": "1"}, {"network": "n", "switch": "s"}, {"address": "10.0.0.1", "gateway": "fd00::1"}]);
    let wrong = shared::machine(template, json!({"hostname": "a", "nics": nics, "persistentDisks": disks}));
    assert_eq!(
        fields(libvirt.template_faults(&wrong.template)),
        "image cpus memory flavors keyPair placement spread folder isoStorage settings systemDisk.storageCluster zone \
         disks[0].storageCluster"
    );
    assert_eq!(
        fields(libvirt.slot_faults(&wrong.slot)),
        "nics[0].networkID nics[1].switch nics[2].prefixLength nics[2].gateway persistentDisks[0].storageCluster"
    );
    assert_eq!(
        fields(libvirt.template_faults(&machine(json!({"image": kept_volume(&ours)}), json!({})).template)),
        "image"
    );

    let (host, source) = (entry("a", "qemu:///system"), json!({"content": "x"}));
    let hosts = [host.clone(), with(host, json!({"network": "n", "switch": "s"}))];
    let (ssh, tls) =
        (json!({"key": source, "knownHosts": source}), json!({"ca": source, "certificate": source, "key": source}));
    let mut wrong = settings(json!({"hosts": hosts, "ssh": ssh, "tls": tls}));
    assert_eq!(fields(wrong.faults()), "ssh tls hosts[1].name hosts[1].uri hosts[1].switch");
    assert_eq!(
        Vec::from_iter(wrong.sources().into_iter().map(|(field, _)| field)),
        ["ssh.key", "ssh.knownHosts", "tls.ca", "tls.certificate", "tls.key"]
    );
    assert_eq!(fields(settings(json!({"hosts": []})).faults()), "hosts");
}
