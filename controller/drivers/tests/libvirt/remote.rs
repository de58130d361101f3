//! Hosts at remote URIs, lines that break, and several hosts as zones.

use std::fs;

use crate::{
    host::{Allowance, Line, WHOLE},
    *,
};

fn over_tls(host: &Host, line: &Line, ca: Value) -> Box<dyn Driver> {
    let tls = json!({"ca": ca, "certificate": host.source("client.pem"), "key": host.source("client.key")});
    connect(json!({"hosts": [entry("a", &format!("qemu+tls://127.0.0.1:{}/system", line.port))], "tls": tls}))
}

/// The user's key is `keys`'s, and the host is expected to have `known`'s.
fn over_ssh(line: &Line, keys: &Host, known: &Host) -> Box<dyn Driver> {
    let known = format!("[127.0.0.1]:{} {}", line.port, fs::read_to_string(known.path("host.pub")).unwrap());
    let ssh = json!({"key": keys.source("ssh.key"), "knownHosts": {"content": known}});
    connect(json!({"hosts": [entry("a", &format!("qemu+ssh://root@127.0.0.1:{}/system", line.port))], "ssh": ssh}))
}

#[test]
#[ignore = "long"]
fn works_over_ssh_and_tls_and_only_with_the_right_keys() {
    let (host, other, ours) = (Host::start(), Host::start(), plain());
    let (ssh, tls) = (host.line("ssh"), host.line("tls"));
    for driver in [over_ssh(&ssh, &host, &host), over_tls(&host, &tls, host.source("ca.pem"))] {
        driver.create(&ours, &join()).unwrap();
        assert_eq!(power(&*driver, &ours), Power::Running);
        let seed = fs::read(host.download(&format!("slipway-{}-seed.iso", ours.name()))).unwrap();
        assert!(String::from_utf8_lossy(&seed).contains(join().expose()));
        remove(&*driver, &ours).unwrap();
        driver.delete_disks(&ours).unwrap();
        assert_eq!(host.things(), NOTHING);
    }
    fails(over_ssh(&ssh, &other, &host).find(&ours), "Permission denied");
    fails(over_ssh(&ssh, &host, &other).find(&ours), "Host key verification failed");
    fails(over_tls(&host, &tls, other.source("ca.pem")).find(&ours), "certificate");
}

#[test]
#[ignore = "long"]
fn a_call_that_is_cut_off_anywhere_is_finished_or_undone_by_the_next() {
    let (host, direct) = local();
    let line = host.line("tls");
    let remote = over_tls(&host, &line, host.source("ca.pem"));
    let mut calls_ended = [false; 2];
    for connections in 0.. {
        let (finished, undone) = (plain(), machine(json!({}), json!({"hostname": "w-2"})));
        let cut = || line.allow(Allowance { connections, ..WHOLE });
        cut();
        calls_ended[0] = remote.create(&finished, &join()).is_ok();
        direct.create(&finished, &join()).unwrap();
        assert_eq!((power(&*direct, &finished), host.things().len()), (Power::Running, 5), "after {connections}");
        assert_eq!(host.virsh("list --autostart --name"), finished.name());

        cut();
        calls_ended[1] = remove(&*remote, &finished).is_ok();
        remove(&*direct, &finished).unwrap();
        cut();
        remote.create(&undone, &join()).ok();
        remove(&*direct, &undone).unwrap();
        direct.delete_disks(&undone).unwrap();
        assert_eq!(host.things(), [kept_volume(&finished)], "after {connections}");
        direct.delete_disks(&finished).unwrap();
        if calls_ended == [true; 2] {
            assert!(connections > 10);
            break;
        }
    }

    let ours = plain();
    line.allow(Allowance { bytes: 30_000, ..WHOLE });
    fails(remote.create(&ours, &join()), "cannot write the user data");
    assert_eq!(direct.find(&ours).unwrap(), None);
    line.allow(WHOLE);
    remote.create(&ours, &join()).unwrap();
    let seed = fs::read(host.download(&format!("slipway-{}-seed.iso", ours.name()))).unwrap();
    assert!(String::from_utf8_lossy(&seed).contains(join().expose()));
}

#[test]
#[ignore = "long"]
fn each_host_is_a_zone() {
    let (mut a, b) = (Host::start(), Host::start());
    let hosts = [entry("a", &a.uri()), with(entry("b", &b.uri()), json!({"switch": "br2"}))];
    let driver = connect(json!({"hosts": hosts}));
    let [in_a, in_b] = [json!({}), json!({"zone": "b"})].map(|template| machine(template, json!({})));
    for (host, ours, zone, source) in [(&a, &in_a, "a", "default"), (&b, &in_b, "b", "br2")] {
        driver.create(ours, &join()).unwrap();
        assert_eq!(host.virsh("list --name"), ours.name());
        assert!(host.virsh(&format!("domiflist {}", ours.name())).contains(source));
        assert_eq!(driver.find(ours).unwrap().unwrap().zone.unwrap(), zone);
        assert_eq!(driver.stock(zone, &[]).unwrap(), []);
    }
    fails(driver.stock("c", &[]), "there is no host \"c\" in the libvirt settings, only a, b");

    b.virsh("vol-create-as fast 'only here' 1MiB");
    let inventory = json!(driver.inventory().unwrap());
    let images = json!([
        {"name": "debian.qcow2", "about": "in default on a, in default on b", "zones": ["a", "b"]},
        {"name": "only here", "about": "in fast on b", "zones": ["b"]},
    ]);
    assert_eq!((&inventory["images"], &inventory["flavors"]), (&images, &Value::Null));
    let names = |list: &str| Vec::from_iter(inventory[list].as_array().unwrap().iter().map(|one| one["name"].clone()));
    assert_eq!(json!([names("networks"), names("storage")]), json!([["default", "second"], ["default", "fast"]]));

    let migrated = Machine { zone: Some("a".into()), ..in_b.clone() };
    fails(driver.find(&migrated), "is on host b, and belongs on a");
    let bare = format!(
        "<domain type='qemu'><name>{}</name><uuid>{}</uuid><memory>65536</memory><os><type>hvm</type></os></domain>",
        in_b.name(),
        in_b.id
    );
    let left_behind = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&left_behind, bare).unwrap();
    let defined =
        std::process::Command::new("virsh").args(["-q", "-c", &a.uri(), "define"]).arg(left_behind.path()).status();
    assert!(defined.unwrap().success());
    fails(driver.find(&migrated), "is on host b, and belongs on a");

    a.power_off();
    fails(driver.find(&in_a), "on host a failed");
    fails(driver.inventory(), "on host a failed");
    remove(&*driver, &in_b).unwrap();
    assert_eq!(driver.find(&in_b).unwrap(), None);
}
