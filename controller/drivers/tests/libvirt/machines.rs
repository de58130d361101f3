//! Machines and their disks, from the first order to the last deletion.

use std::{fs, thread};

use crate::*;

fn foreign(name: &str, id: Uuid, devices: &str) -> String {
    format!(
        "<domain type='qemu'><name>{name}</name><uuid>{id}</uuid><memory unit='MiB'>64</memory>\
         <os><type machine='pc'>hvm</type></os><devices>{devices}</devices></domain>"
    )
}

#[test]
#[ignore = "long"]
fn a_persistent_disk_passes_from_vm_to_vm_and_is_never_in_two() {
    let ((host, driver), first) = (local(), plain());
    let (second, kept) = (successor(&first), kept_volume(&first));
    assert_eq!(driver.find(&first).unwrap(), None);
    host.virsh_with(&format!("vol-create-as default {kept} 8MiB; vol-upload --pool default {kept}"), "precious");

    driver.create(&first, &join()).unwrap();
    let (made, run) = (host.things(), host.virsh(&format!("domid {}", first.name())));
    driver.create(&first, &join()).unwrap();
    assert_eq!((&host.things(), made.len()), (&made, 5));
    assert_eq!(host.virsh(&format!("domid {}", first.name())), run, "it was started again");
    let found = driver.find(&first).unwrap().unwrap();
    assert_eq!((found.power, found.zone.as_deref()), (Power::Running, Some("a")));
    assert_eq!(found.provider_id, format!("libvirt://{}", first.name()));
    assert_eq!(json!(found.attached), json!(["/srv"]));

    fails(driver.detach(&first), "is not stopped");
    fails(driver.delete(&first), "is not stopped");
    let held = format!("is attached to the domain {}", first.name());
    for _ in ["running", "stopped"] {
        fails(driver.create(&second, &join()), &held);
        fails(driver.delete_disks(&first), &held);
        driver.stop(&first, true).unwrap();
    }
    fails(driver.delete(&first), "the persistent disk for /srv is still attached");
    assert_eq!(host.things(), made);
    driver.detach(&first).unwrap();
    assert_eq!(driver.find(&first).unwrap().unwrap().attached, []);
    for _ in 0..2 {
        remove(&*driver, &first).unwrap();
        assert_eq!((driver.find(&first).unwrap(), host.things()), (None, vec![kept.clone()]));
    }

    driver.create(&second, &join()).unwrap();
    let next = driver.find(&second).unwrap().unwrap();
    assert_eq!((&next.attached, &next.disks[&next.attached[0]]), (&found.attached, &found.disks[&next.attached[0]]));
    remove(&*driver, &second).unwrap();
    assert!(fs::read(host.download(&kept)).unwrap().starts_with(b"precious\0"));
    for _ in 0..2 {
        driver.delete_disks(&second).unwrap();
    }
    assert_eq!(host.things(), NOTHING);
}

#[test]
#[ignore = "long"]
fn leaves_alone_what_is_somebody_elses() {
    let ((host, driver), ours) = (local(), plain());
    host.virsh_with("define", &foreign(&ours.name(), Uuid::new_v4(), ""));
    for outcome in [driver.find(&ours).map(drop), driver.create(&ours, &join()), driver.delete(&ours)] {
        fails(outcome, "was not made for this machine");
    }
    host.virsh(&format!("undefine {}", ours.name()));

    // It holds the disk by the pool's and the volume's name, and only until it stops.
    let (kept, id) = (kept_volume(&ours), Uuid::new_v4());
    host.virsh(&format!("vol-create-as default {kept} 8MiB; vol-create-as fast theirs 1MiB"));
    let drive = format!("<disk type='volume'><source pool='default' volume='{kept}'/><target dev='vda'/></disk>");
    host.virsh_with("define", &foreign("a &amp; b", id, &drive));
    fails(driver.create(&ours, &join()), "is attached to the domain a & b");
    host.virsh(&format!("start {id}; detach-disk {id} vda --config"));
    fails(driver.create(&ours, &join()), "is attached to the domain a & b");
    host.virsh(&format!("destroy {id}; attach-disk {id} /srv/fast/theirs vda --config"));
    fails(driver.create(&machine(json!({"image": "theirs"}), json!({})), &join()), "is a disk of the domain a & b");
    host.virsh(&format!("undefine {id}"));

    driver.create(&ours, &join()).unwrap();
    driver.stop(&ours, true).unwrap();
    host.virsh(&format!("attach-disk {0} /srv/fast/theirs vdx --config; domrename {0} moved", ours.name()));
    fails(driver.find(&ours), "was renamed to \"moved\"");
    host.virsh(&format!("domrename moved {}", ours.name()));
    remove(&*driver, &ours).unwrap();
    driver.delete_disks(&ours).unwrap();
    assert_eq!(host.things(), ["theirs"]);
}

#[test]
#[ignore = "long"]
fn keeps_a_disk_whose_latest_data_is_in_a_snapshot() {
    let ((host, driver), ours) = (local(), plain());
    driver.create(&ours, &join()).unwrap();
    host.virsh(&format!("snapshot-create-as {} before --disk-only", ours.name()));
    fails(remove(&*driver, &ours), "has a snapshot of slipway-");
    assert_eq!(json!(driver.find(&ours).unwrap().unwrap().attached), json!(["/srv"]));
    fails(driver.create(&successor(&ours), &join()), "is attached to the domain");

    let things = host.things();
    host.virsh(&format!("detach-disk {} vdd --config", ours.name()));
    fails(driver.delete(&ours), "with 1 snapshots");
    assert_eq!(host.things(), things);
}

#[test]
#[ignore = "long"]
fn says_what_the_host_lacks_and_leaves_nothing() {
    let (host, driver) = local();
    for (template, slot, why) in [
        (json!({"image": "ubuntu"}), json!({}), "image: no storage pool of host a has a volume \"ubuntu\""),
        (json!({"systemDisk": {"size": "1Mi"}}), json!({}), "systemDisk.size: 1Mi is less than the image's 64Mi"),
        (json!({"systemDisk": {"storage": "--help"}}), json!({}), "no active storage pool \"--help\""),
        (json!({}), json!({"nics": [{"network": "<it's>"}]}), "no network with matching name '<it's>'"),
    ] {
        let wrong = machine(template, slot);
        assert!(!fails(driver.create(&wrong, &join()), why).contains("slipway1_token"));
        remove(&*driver, &wrong).unwrap();
        driver.delete_disks(&wrong).unwrap();
        assert_eq!(host.things(), NOTHING);
    }

    let ours = plain();
    host.virsh(&format!("vol-create-as default {} 1MiB", kept_volume(&ours)));
    fails(driver.create(&ours, &join()), "has 1Mi, and 8Mi is asked for");
    host.virsh("pool-destroy fast");
    fails(driver.delete(&ours), "the storage pool \"fast\" of host a is not active");
    host.virsh("pool-start fast");
    driver.delete(&ours).unwrap();
    assert_eq!(host.things(), [kept_volume(&ours)]);
}

#[test]
#[ignore = "long"]
fn makes_and_deletes_many_at_once() {
    let (host, driver) = local();
    thread::scope(|scope| {
        for index in 0..8 {
            let (driver, ours) = (&*driver, machine(json!({}), json!({"hostname": format!("w-{index}")})));
            scope.spawn(move || {
                driver.create(&ours, &join()).unwrap();
                assert_eq!(power(driver, &ours), Power::Running);
                remove(driver, &ours).unwrap();
                driver.delete_disks(&ours).unwrap();
            });
        }
    });
    assert_eq!(host.things(), NOTHING);
}
