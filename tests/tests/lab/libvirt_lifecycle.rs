//! The lifecycle of `machines`, through a real libvirtd and QEMU on `ctl`. To emulate its five VMs would take an hour, so
//! each idles in a boot sector, and a lab host with its user data, address and disks plays the guest.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc::{Receiver, RecvTimeoutError, channel},
    time::Duration,
};

use serde_json::{Value, json};
use slipway_tests::Lab;

use crate::{
    example,
    machines::{deletes_all_that_it_made, kill_controller, passes_the_lifecycle},
};

const IMAGES: &str = "/var/lib/libvirt/images";

/// It powers off when the power button is pressed, by the ACPI ports of QEMU's q35.
const BOOT_SECTOR: [&str; 4] = [
    r"\xfb\xba\x02\x06\xb8\x00\x01\xef",     // sti; out 0x602, 0x100: enable the button
    r"\xf4\xba\x00\x06\xed",                 // wait: hlt; in ax, 0x600
    r"\xf6\xc4\x01\x74\xf6",                 // test ah, 1; jz wait
    r"\xba\x04\x06\xb8\x00\x20\xef\xeb\xfe", // out 0x604, 0x2000: power off
];

fn furnish(lab: &Lab) {
    let code = BOOT_SECTOR.concat();
    lab.sh(
        "ctl",
        &format!(
            r#"mkdir /dev/net; mknod -m 666 /dev/net/tun c 10 200; ip link add br0 up type bridge
            echo "<network><name>nodes</name><forward mode='bridge'/><bridge name='br0'/></network>" >/run/nodes.xml
            virsh -q 'net-define /run/nodes.xml; net-start nodes; pool-define-as default dir --target {IMAGES}; pool-start default'
            cd {IMAGES}; printf '{code}' >debian; truncate -s 510 debian; printf '\x55\xaa' >>debian; truncate -s 1M debian
            usermod -aG libvirt slipway"#
        ),
    );
    kill_controller(lab);
}

fn tell_hypervisor(lab: &Lab, verb: &str, request: Value) {
    lab.write("ctl", "/root/request", &request.to_string());
    lab.sh("ctl", &format!("curl -s --fail-with-body http://10.77.0.1:7000/host/{verb} -d @/root/request"));
}

/// Gives the names of its data disks.
fn boot_guest(lab: &Lab, name: &str) -> Vec<String> {
    let seed = lab.sh("ctl", &format!(r"tr -cd '\n -~' <{IMAGES}/slipway-{name}-seed.iso"));
    let after = |mark: &str| &seed[seed.find(mark).unwrap()..];
    let quoted = |key: &str| after(key).split('"').nth(2).unwrap();
    let drives = format!(
        r#"virsh dumpxml {name} | grep -oP "(?<=<serial>)[^<]+|[^/]+\.raw(?=')" |
        while read -r file && read -r serial; do echo "$file $serial $(stat -c %s {IMAGES}/$file)"; done"#
    );
    let drives = lab.run("ctl", &drives).stdout;
    let drives = Vec::from_iter(drives.lines().map(|line| Vec::from_iter(line.split(' '))));
    let disk =
        |words: &Vec<&str>| json!({"id": words[0], "serial": words[1], "bytes": words[2].parse::<u64>().unwrap()});
    let guest = json!({
        "name": name, "hostname": quoted("local-hostname"), "address": quoted("addresses"),
        "userData": after("#cloud-config"), "disks": Vec::from_iter(drives.iter().map(disk)),
    });
    tell_hypervisor(lab, "boot", guest);
    drives.iter().map(|words| words[0].into()).collect()
}

/// Keeps the lab's hosts and disks as libvirt's are, until `ended` hangs up.
fn play_guests(lab: &Lab, ended: Receiver<()>) {
    let (mut guests, mut disks) = (BTreeMap::<String, bool>::new(), BTreeSet::<String>::new());
    while ended.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
        // Files first: a domain is gone before its volumes are.
        let listed = lab.sh("ctl", &format!("ls {IMAGES}; virsh -q list --all"));
        let rows = listed.lines().map(|row| Vec::from_iter(row.split_whitespace()));
        let domains = BTreeMap::<String, _>::from_iter(
            rows.filter(|row| row.len() > 2).map(|row| (row[1].into(), row[2] == "running")),
        );
        for (name, runs) in guests.clone() {
            if !domains.contains_key(&name) {
                tell_hypervisor(lab, "destroy", json!({"name": name}));
                guests.remove(&name);
            } else if runs && !domains[&name] {
                tell_hypervisor(lab, "halt", json!({"name": name}));
                guests.insert(name, false);
            }
        }
        for disk in disks.extract_if(.., |disk| !listed.contains(disk)) {
            tell_hypervisor(lab, "drop-disk", json!({"id": disk}));
        }
        for (name, _) in domains.into_iter().filter(|(_, runs)| *runs) {
            if guests.insert(name.clone(), true) != Some(true) {
                disks.extend(boot_guest(lab, &name));
            }
        }
    }
}

#[test]
#[ignore = "long"]
fn libvirt_makes_replaces_retains_and_deletes_machines() {
    let Some(lab) = Lab::with_libvirt(&["ctl"]) else { return };
    lab.enrol(&[]);
    lab.control(&["hypervisor"]);
    furnish(&lab);
    let edits = [
        (
            "exec: {program: lab, settings: {balancer: 10.77.0.100}}",
            "libvirt: {hosts: [{name: here, uri: 'qemu:///system', emulated: true}]}",
        ),
        ("10.77.0.100", "10.77.0.21"),
        ("flavors: [small]}", "cpus: 2, memory: 2Gi}"),
        ("flavors: [small]\n", "cpus: 1\n          memory: 2Gi\n"),
    ];
    let manifest = example("machines.yaml", &edits).replace(", storage: SSD", "");
    std::thread::scope(|scope| {
        let (lab, (_playing, ended)) = (&lab, channel());
        scope.spawn(move || play_guests(lab, ended));
        passes_the_lifecycle(lab, &manifest, "libvirt://w-1-");
        deletes_all_that_it_made(lab);
    });
    assert_eq!(lab.sh("ctl", &format!("virsh -q list --all --name; ls {IMAGES}")), "debian");
}
