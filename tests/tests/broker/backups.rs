//! `slipway backup` and `restore`.

use slipway_tests::Site;

#[test]
fn a_lost_installation_is_rebuilt_from_its_backup_and_no_node_enrols_again() {
    let mut site = Site::start();
    let _agents = [site.node("kept", "role=worker"), site.node("removed", "role=worker")];
    site.slipway(&["node", "remove", "removed"]).ok();
    site.enrol("away", "role=worker");
    site.slipway(&["run", "-n", "away", "--queue", "touch ran"]);
    for (name, text) in [
        ("key", "correct horse battery\n"),
        ("saved", "\u{feff}correct horse battery\r\n"),
        ("wrong", "incorrect horse"),
        ("short", "horse"),
    ] {
        std::fs::write(site.path(name), text).unwrap();
    }
    let with = |site: &Site, verb, file, key| site.slipway(&[verb, file, "--passphrase-file", key]);
    with(&site, "backup", "b", "short").fails(2, "at least 12 characters");
    assert!(with(&site, "backup", "b", "key").ok().contains("2 node(s)"));
    with(&site, "restore", "b", "key").fails(1, "already holds an installation");

    (site.controller, site.broker) = (None, None);
    with(&site, "backup", "none", "key").fails(1, "cannot reach the broker");
    std::fs::remove_dir_all(site.directory()).unwrap();
    let whole = std::fs::read(site.path("b")).unwrap();
    assert!(!String::from_utf8_lossy(&whole).contains("PRIVATE KEY"));
    std::fs::write(site.path("cut"), &whole[..whole.len() - 20]).unwrap();
    with(&site, "restore", "cut", "key").fails(1, "damaged or cut short");
    with(&site, "restore", "key", "key").fails(1, "not a backup");
    with(&site, "restore", "b", "wrong").fails(1, "the passphrase is wrong");
    assert_eq!(std::fs::read_dir(site.directory()).unwrap().count(), 0);

    with(&site, "restore", "b", "saved").ok();
    site.start_broker();
    site.start_controller(&[]);
    site.await_online("kept");
    assert!(!site.slipway(&["node", "list"]).ok().contains("removed"));
    let _away = site.spawn_agent("away");
    site.await_online("away");
    site.slipway(&["run", "--all", "true"]).ok();
    assert!(!site.path("ran").exists());
}
