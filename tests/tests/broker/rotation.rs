//! `slipway rotate controller-keys`.

use serde_json::Value;
use slipway_tests::{Site, eventually};

use crate::{
    peer::{Peer, identity},
    revocation::{revoke_and_await, slipway},
};

const ROTATE: &str = "rotate controller-keys new.age --passphrase-file key";

fn prepare(site: &Site) {
    std::fs::write(site.path("key"), "correct horse battery").unwrap();
    slipway(site, ROTATE).ok();
}

/// Leaves the old directory at `aside`.
fn switch(site: &mut Site, aside: &str) {
    (site.controller, site.broker) = (None, None);
    std::fs::rename(site.directory(), site.path(aside)).unwrap();
    slipway(site, "restore new.age --passphrase-file key").ok();
    std::fs::remove_file(site.path("new.age")).unwrap();
    site.start_broker();
    site.start_controller(&[]);
}

fn secrets_in(keys: &Value) -> Vec<&Value> {
    let accounts = keys["accounts"].as_object().unwrap().values();
    accounts.chain([&keys["curveSeed"], &keys["storeKey"], &keys["brokerCa"]["key"]]).collect()
}

#[tokio::test]
async fn nodes_and_users_take_the_new_keys_by_themselves_and_the_old_ones_are_good_for_nothing() {
    let mut site = Site::start();
    let _here = site.node("here", "role=x");
    site.enrol("away", "role=x");
    for user in ["kept", "revoked"] {
        slipway(&site, &format!("user create {user} --role operator")).ok();
    }
    let (token, old_identity) = (site.token(&[]), identity(&site, "here"));
    prepare(&site);
    slipway(&site, ROTATE).fails(2, "new.age exists");
    slipway(&site, &format!("--dir slipway-kept {ROTATE}")).fails(1, "the controller's own machine");
    revoke_and_await(&site, "here", "user revoke revoked");

    switch(&mut site, "old");
    let read = |directory: std::path::PathBuf, name| std::fs::read_to_string(directory.join(name)).unwrap();
    let [old, new]: [Value; 2] = [site.path("old"), site.directory()]
        .map(|directory| serde_json::from_str(&read(directory, "controller/keys.json")).unwrap());
    assert!(secrets_in(&old).iter().all(|secret| secret.is_string() && !secrets_in(&new).contains(secret)));
    site.await_online("here");
    slipway(&site, "run -n here true").ok();
    eventually("the user is admitted", || slipway(&site, "--dir slipway-kept node list").code == Some(0));
    assert_eq!(read(site.path("slipway-kept"), "ca.crt"), read(site.directory(), "ca.crt"));
    slipway(&site, "--dir slipway-revoked node list").fails(1, "the broker refuses");
    slipway(&site, "--dir old node list").fails(1, "the broker refuses");
    site.join("late", &token, &["--name", "late"]).fails(1, "the broker refused the join token");
    assert!(Peer::with_identity(&site, &old_identity).await.is_err());
    // What the node keeps under the old key does not stand in the way of a new list.
    revoke_and_await(&site, "here", "user revoke kept");

    prepare(&site);
    switch(&mut site, "second");
    let _away = site.spawn_agent("away");
    for name in ["here", "away"] {
        site.await_online(name);
        slipway(&site, &format!("run -n {name} true")).ok();
    }

    // The thief sets up an installation where the nodes look for theirs.
    (site.controller, site.broker) = (None, None);
    std::fs::remove_dir_all(site.directory()).unwrap();
    std::fs::rename(site.path("second"), site.directory()).unwrap();
    site.start_broker();
    site.broker.as_mut().unwrap().await_output("unknown certificate authority");
}

#[test]
fn copies_off_the_site_begin_anew_in_another_place() {
    let mut site = Site::start();
    std::fs::write(site.path("key"), "correct horse battery").unwrap();
    let set = |site: &Site, place| {
        std::fs::create_dir_all(site.path(place)).unwrap();
        slipway(site, &format!("offsite set {place} --passphrase-file key"))
    };
    set(&site, "first").ok();
    prepare(&site);
    switch(&mut site, "old");
    assert!(slipway(&site, "status -o json").json()["offsite"].is_null());
    set(&site, "first").fails(1, "from before the controller's keys were rotated");
    set(&site, "second").ok();
}
