//! What the guest reads from its ISO.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use crate::{shared::join, *};

#[test]
fn gives_the_guest_its_addresses_resolvers_and_join_line() {
    let site = Site::start();
    let nics = json!([
        {"address": "10.77.0.21", "prefixLength": 24, "gateway": "10.77.0.1", "dns": ["10.77.0.2", "10.77.0.3"]},
        {"network": "backup", "address": "fd00::21", "prefixLength": 64, "dns": ["10.77.0.2", "fd00::2"]},
        {"network": "management"},
    ]);
    let (driver, machine) = (site.driver(), machine(json!({}), json!({"nics": nics})));
    driver.create(&machine, &join()).unwrap();

    let found = driver.find(&machine).unwrap().unwrap();
    assert_eq!((found.provider_id, found.address), (format!("dcs://{}", machine.name()), "10.77.0.21".parse().ok()));
    assert_eq!(site.file(&machine, slipway_messages::paths::JOIN_SCRIPT).trim(), join().expose());
    let resolvers = "nameserver 10.77.0.2\nnameserver 10.77.0.3\nnameserver fd00::2\n";
    assert_eq!(site.file(&machine, "/etc/resolv.conf"), resolvers);
    let profile =
        |n: u8| site.file(&machine, &format!("/etc/NetworkManager/system-connections/slipway-{n}.nmconnection"));
    let unit = |n: u8| site.file(&machine, &format!("/etc/systemd/network/00-slipway-{n}.network"));
    let mac = site.vm(&machine)["vmConfig"]["nics"][2]["mac"].as_str().unwrap().to_owned();
    for (text, expected) in [
        (profile(0), "address1=10.77.0.21/24\ngateway=10.77.0.1\nroute-metric=100\ndns=10.77.0.2;10.77.0.3;\n"),
        (profile(1), "[ipv4]\nmethod=disabled\n\n[ipv6]\nmethod=manual\naddress1=fd00::21/64\n"),
        (profile(2), "[ipv4]\nmethod=auto\n"),
        (unit(0), &format!("MACAddress={mac}\n")),
        (unit(0), "Address=10.77.0.21/24\n\n[Route]\nGateway=10.77.0.1\n"),
        (unit(2), "DHCP=yes\n"),
    ] {
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn writes_an_iso_that_blkid_knows_and_others_cannot_read() {
    let (site, machine) = (Site::start(), plain());
    site.driver().create(&machine, &join()).unwrap();
    let iso = site.share.path().join(format!("{}.iso", machine.name()));
    let probed = Command::new("/sbin/blkid").args(["-p", "-o", "export"]).arg(&iso).output().unwrap();
    let probed = String::from_utf8(probed.stdout).unwrap();
    assert!(probed.contains("LABEL=config-2\n") && probed.contains("TYPE=iso9660\n"), "{probed}");
    assert_eq!(fs::metadata(iso).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
#[ignore = "long"]
fn bsdtar_reads_the_config_that_the_guest_does() {
    let (site, machine) = (Site::start(), plain());
    site.driver().create(&machine, &"x".repeat(5000).into()).unwrap();
    let iso = site.share.path().join(format!("{}.iso", machine.name()));
    let read = Command::new("bsdtar").arg("-xOf").arg(iso).arg("OPENSTACK/LATEST/USER_DATA").output().unwrap();
    assert_eq!(site.vm(&machine)["userData"], String::from_utf8(read.stdout).unwrap());
}
