//! What a guest is given: its devices, and what cloud-init reads.

use std::process::Command;

use slipway_messages::command::DiskSelector;

use crate::*;

#[test]
#[ignore = "long"]
fn a_vm_gets_its_nics_disks_and_user_data() {
    let (host, driver) = local();
    let nics = json!([
        {"address": "192.0.2.31", "prefixLength": 24, "gateway": "192.0.2.1", "dns": ["192.0.2.53"]},
        {"network": "second", "address": "2001:db8::31", "prefixLength": 64, "gateway": "2001:db8::1"},
        {"switch": "br2"},
    ]);
    let disks = [disk("/thick", json!({"thin": false}))];
    let ours =
        machine(json!({"systemDisk": {"size": "1G", "storage": "default"}, "disks": disks}), json!({"nics": nics}));
    driver.create(&ours, &join()).unwrap();
    let (name, found) = (ours.name(), driver.find(&ours).unwrap().unwrap());
    assert_eq!(found.address, "192.0.2.31".parse().ok());

    let xml = host.virsh(&format!("dumpxml {name}"));
    assert!(xml.contains("<source file='/var/lib/libvirt/images/debian.qcow2'"), "no backing file: {xml}");
    assert_eq!(found.disks.len(), 2);
    for selector in found.disks.values() {
        let DiskSelector::Serial(serial) = selector else { panic!("{selector}") };
        assert!(serial.len() == 20 && xml.contains(&format!("<serial>{serial}</serial>")), "{xml}");
    }
    let sizes = |volume: &str| {
        let info = host.virsh(&format!("vol-info --bytes --pool default {volume}"));
        Vec::from_iter(info.split_whitespace().filter_map(|word| word.parse::<u64>().ok()))
    };
    assert_eq!(sizes(&format!("slipway-{name}-system.qcow2"))[0], 954 << 20);
    assert_eq!(sizes(&format!("slipway-{name}-data-0.raw")), [8 << 20, 8 << 20]);
    assert_eq!(sizes(&kept_volume(&ours)), [8 << 20, 0]);

    let seed = format!("slipway-{name}-seed.iso");
    assert!(host.virsh(&format!("vol-dumpxml --pool default {seed}")).contains("<mode>0600</mode>"));
    let iso = host.download(&seed);
    let printed = |command: &mut Command| String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert_eq!(printed(Command::new("/sbin/blkid").args(["-p", "-s", "LABEL", "-o", "value"]).arg(&iso)), "cidata\n");
    let read = |file: &str| printed(Command::new("bsdtar").arg("-xOf").arg(&iso).arg(file));
    assert_eq!(read("USER-DATA"), ours.cloud_config(&join()));
    let read = |file| serde_json::from_str::<Value>(&read(file)).unwrap();
    assert_eq!(read("META-DATA"), json!({"instance-id": ours.id, "local-hostname": "w-1"}));

    let interfaces = host.virsh(&format!("domiflist {name}"));
    let on = |source: &str| {
        let row = interfaces.lines().find(|row| row.contains(source)).unwrap();
        json!({"macaddress": row.split_whitespace().last()})
    };
    let expected = json!({
        "nic0": {"match": on("default"), "addresses": ["192.0.2.31/24"], "nameservers": {"addresses": ["192.0.2.53"]},
                 "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1", "metric": 100}]},
        "nic1": {"match": on("second"), "addresses": ["2001:db8::31/64"],
                 "routes": [{"to": "::/0", "via": "2001:db8::1", "metric": 101}]},
        "nic2": {"match": on("br2"), "dhcp4": true, "dhcp-identifier": "mac", "dhcp4-overrides": {"route-metric": 102}},
    });
    assert_eq!(read("NETWORK-CONFIG"), json!({"version": 2, "ethernets": expected}));
}
