//! Three brokers and three controllers, on three loopback addresses.

use nix::sys::signal::Signal;
use serde_json::json;
use slipway_messages::values::Sha256;
use slipway_tests::{Site, eventually};

const HOSTS: [&str; 3] = ["127.0.0.1", "127.0.0.2", "127.0.0.3"];

fn is_active(site: &Site) -> bool {
    site.controller.as_ref().is_some_and(|controller| controller.output().contains("is ready, with"))
}

fn await_active(sites: &[Site], but: Option<usize>) -> usize {
    let find = || (0..sites.len()).find(|index| Some(*index) != but && is_active(&sites[*index]));
    eventually("a controller is active", || find().is_some());
    find().unwrap()
}

fn a_bundle_reaches_the_standbys(sites: &[Site]) {
    let sum = Sha256::of(&b"layer"[..]).unwrap();
    let file = |site: &Site| site.directory().join("files").join(sum.as_str());
    std::fs::create_dir_all(sites[0].directory().join("files")).unwrap();
    std::fs::write(file(&sites[0]), "layer").unwrap();
    let bundle = json!({"format": 1, "kubernetesVersion": "v1.34.3", "architecture": "amd64",
        "components": {}, "packages": {}, "images": [], "blobs": [sum]});
    let import = format!("nats request --raw slipway.api.admin.bundle-import '{:#}'", json!({"bundle": bundle}));
    assert_eq!(sites[1].shell(&import).wait().json()["architecture"], "amd64");
    eventually("it is copied", || {
        sites.iter().all(|site| std::fs::read(file(site)).is_ok_and(|text| text == b"layer"))
    });
    let stranger = format!(
        "curl -sk --noproxy '*' -w '%{{http_code}}' https://{}:{}/mirror/files/{sum}",
        HOSTS[0],
        sites[0].port + 1
    );
    assert_eq!(sites[0].shell(&stranger).wait().ok(), "403");
}

#[test]
fn an_installation_moves_to_three_servers_and_outlives_any_one_of_them() {
    let mut old = Site::start();
    let _agent = old.node("a", "role=x");
    let mut sites = [(); 3].map(|()| Site::empty());
    let port = sites[0].port.to_string();
    let new = HOSTS.map(|host| format!("{host}:{port}"));

    old.slipway(&["broker", "announce", "no such host"]).fails(2, "neither HOST nor HOST:PORT");
    old.slipway(&["broker", "announce", &new[0]]).ok();
    eventually("the agent refuses", || old.slipway(&["broker", "list"]).ok().contains("a: cannot reach"));
    old.slipway(&["broker", "announce", &format!("127.0.0.1:{}", old.port), &new[0], &new[1], &new[2]]).ok();
    eventually("the agent has them", || old.slipway(&["broker", "list"]).ok().contains("1 of 1"));
    let (backup, key) = (old.path("backup"), old.path("key"));
    std::fs::write(&key, "correct horse battery").unwrap();
    let files = [backup.to_str().unwrap(), "--passphrase-file", key.to_str().unwrap()];
    old.slipway(&[&["backup"], &files[..]].concat()).ok();
    (old.controller, old.broker) = (None, None);

    sites[0].slipway(&["init", "--servers", "a,b"]).fails(2, "three or five");
    sites[0].slipway(&[&["restore", "--port", &port, "--servers", &HOSTS.join(",")], &files[..]].concat()).ok();
    let keys = sites[0].directory().join("controller/keys.json");
    sites[1].slipway(&["init", "--from", keys.to_str().unwrap(), "--as", "stranger"]).fails(2, "not one of");
    for (site, host) in sites.iter().zip(HOSTS).skip(1) {
        site.slipway(&["init", "--from", keys.to_str().unwrap(), "--as", host]).ok();
    }
    sites.iter_mut().for_each(Site::start_broker);
    sites[1..].iter_mut().for_each(|site| site.spawn_controller(&[]).await_output("on which the backup was restored"));
    sites[0].start_controller(&[]);
    sites[2].await_online("a");
    eventually("the old address is dropped", || sites[1].slipway(&["broker", "list"]).ok().contains("1 of 1"));

    a_bundle_reaches_the_standbys(&sites);

    // One that hangs past its lease must not act when it wakes.
    sites[0].controller.as_ref().unwrap().signal(Signal::SIGSTOP);
    let second = await_active(&sites, Some(0));
    sites[0].slipway(&["node", "label", "a", "written=once"]).ok();
    let woken = sites[0].controller.take().unwrap();
    woken.signal(Signal::SIGCONT);
    assert!(!woken.wait().fails(1, "the lease is lost").stderr.contains("written=once"));

    (sites[second].controller, sites[second].broker) = (None, None);
    let third = await_active(&sites, None);
    sites[third].await_online("a");
    assert!(sites[second].slipway(&["node", "list"]).ok().contains("written=once"));
    sites[0].slipway(&["run", "--all", "--queue", "true"]).ok();
    assert!(sites[0].slipway(&["audit"]).ok().contains("label a written=once"));
}
