//! A store that is damaged, and a disk that is full.

use std::{
    fs,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;
use slipway_tests::{Ran, Site, eventually};

use crate::{
    bounds::{Api, import_bundle},
    monitoring::get,
};

const DAMAGED: &str = "the store is damaged";

fn data(site: &Site) -> PathBuf {
    site.directory().join("broker/data")
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path())
}

fn block(site: &Site) -> PathBuf {
    let mut blocks = entries(&data(site).join("jetstream")).map(|own| own.join("streams/KV_slipway/msgs/1.blk"));
    blocks.find(|block| block.exists()).unwrap()
}

fn zero_the_middle(site: &Site) {
    let file = fs::File::options().write(true).open(block(site)).unwrap();
    file.write_all_at(&[0; 4096], file.metadata().unwrap().len() / 2).unwrap();
}

fn copy(from: &Path, to: &Path) {
    fs::remove_dir_all(to).ok();
    Ran::of(Command::new("cp").arg("-a").args([from, to]), "").ok();
}

fn enrol(site: &Site, numbers: std::ops::Range<u32>) {
    let token = site.token(&["--uses", "100"]);
    numbers.map(|number| format!("n{number}")).for_each(|name| drop(site.join(&name, &token, &["--name", &name]).ok()));
}

fn count_nodes(site: &Site) -> usize {
    site.slipway(&["node", "list", "-o", "json"]).json()["nodes"].as_array().unwrap().len()
}

fn with_passphrase(site: &Site, words: &[&str]) -> Ran {
    fs::write(site.path("passphrase"), "correct horse battery").unwrap();
    site.slipway(&[words, &["--passphrase-file", "passphrase"]].concat())
}

fn account_jwts(site: &Site) -> std::collections::BTreeSet<Vec<u8>> {
    entries(&data(site).join("accounts")).map(|file| fs::read(file).unwrap()).collect()
}

#[track_caller]
fn assert_noticed(site: &mut Site) {
    site.start_broker();
    let (address, jwts) = (site.metrics_address(), account_jwts(site));
    site.spawn_controller(&["--metrics-listen", &address]).await_output(DAMAGED);
    eventually("it says why", || site.slipway(&["node", "list"]).stderr.contains("slipway restore"));
    site.slipway(&["token", "create"]).fails(1, DAMAGED);
    let ready = get(site, "readyz");
    assert!(ready.starts_with(DAMAGED) && ready.ends_with("503"), "{ready}");
    with_passphrase(site, &["backup", "not-whole"]).fails(1, "no backup was written");
    assert!(!site.path("not-whole").exists() && account_jwts(site) == jwts);
    assert!(!site.controller.take().unwrap().output().contains("is ready"));
    site.broker = None;
}

fn run_broker(site: &Site) -> Ran {
    site.shell(&format!("timeout 60 {} broker", slipway_tests::built().join("slipway-controller").display())).wait()
}

fn recover(site: &mut Site, backup: &str) -> Ran {
    (site.controller, site.broker) = (None, None);
    fs::rename(site.directory(), site.path(&format!("before-{backup}"))).unwrap();
    let restored = with_passphrase(site, &["restore", backup]);
    site.start_broker();
    site.start_controller(&[]);
    restored
}

#[test]
fn a_store_that_has_lost_records_is_not_acted_on_and_can_be_recovered() {
    let mut site = Site::start();
    enrol(&site, 0..20);
    let before_the_removal = fs::metadata(block(&site)).unwrap().len();
    site.slipway(&["node", "remove", "n0"]).ok();
    with_passphrase(&site, &["backup", "whole"]).ok();
    site.controller = None;
    let (killed, stopped) = (site.path("killed"), site.path("stopped"));
    copy(&data(&site), &killed);
    site.broker.take().unwrap().terminate();
    copy(&data(&site), &stopped);

    // What is left of a lost tail is a store as it once was.
    copy(&killed, &data(&site));
    fs::File::options().write(true).open(block(&site)).unwrap().set_len(before_the_removal).unwrap();
    assert_noticed(&mut site);
    fs::remove_dir_all(data(&site).join("jetstream")).unwrap();
    assert_noticed(&mut site);
    // A broker that was stopped has an index, and trusts it.
    for files in [stopped, killed] {
        copy(&files, &data(&site));
        zero_the_middle(&site);
        let damaged = fs::read(block(&site)).unwrap();
        assert_noticed(&mut site);
        assert!(entries(&data(&site).join("damaged")).map(|file| fs::read(file).unwrap()).eq([damaged]));
    }

    site.start_broker();
    with_passphrase(&site, &["backup", "whole", "--salvage"]).fails(1, "may be a whole backup");
    with_passphrase(&site, &["backup", "left", "--salvage"]).fails(0, "this backup is not whole");
    recover(&mut site, "left").fails(0, "this backup is not whole");
    assert!((1..19).contains(&count_nodes(&site)));
    assert_eq!(recover(&mut site, "whole").stderr, "");
    assert_eq!(count_nodes(&site), 19);
}

#[test]
fn a_broker_does_not_start_on_a_damaged_store_that_has_no_ledger() {
    let mut site = Site::start();
    enrol(&site, 0..40);
    with_passphrase(&site, &["backup", "whole"]).ok();
    // A restore stores its records uncounted, and the ledger after them.
    recover(&mut site, "whole");
    (site.controller, site.broker) = (None, None);
    let bytes = fs::read(block(&site)).unwrap();
    let ledger = bytes.windows(18).position(|window| window == b"$KV.slipway.ledger").unwrap();
    fs::write(block(&site), &bytes[..ledger]).unwrap();
    zero_the_middle(&site);
    run_broker(&site).fails(1, "has no ledger");
}

#[test]
fn a_loss_is_noticed_by_a_controller_that_runs_meanwhile() {
    let mut site = Site::start();
    enrol(&site, 0..2);
    let earlier = site.path("earlier");
    copy(&data(&site), &earlier);
    site.slipway(&["node", "label", "n0", "last=write"]).ok();
    site.broker = None;
    copy(&earlier, &data(&site));
    site.start_broker();
    // These writes would take the place of the one that is lost.
    let _requests = site.shell("nats request --count 20 slipway.api.admin.token-create '{}'");
    site.controller.take().unwrap().wait().fails(1, DAMAGED);
    site.spawn_controller(&[]).await_output(DAMAGED);
}

#[test]
fn no_crash_is_taken_for_damage() {
    let mut site = Site::start();
    enrol(&site, 0..1);
    let label = r#"'{"node": "n0", "set": {"count": "{{Count}}"} }'"#;
    for round in 0..6 {
        let _writers = [("token-create", "'{}'"), ("node-label", label)]
            .map(|(verb, body)| site.shell(&format!("nats request --count 1000 slipway.api.admin.{verb} {body}")));
        let before = fs::metadata(block(&site)).unwrap().len();
        eventually("writes are under way", || fs::metadata(block(&site)).unwrap().len() > before + 2000);
        if round % 2 == 0 {
            site.broker = None;
            // As a write that the power failed in.
            let torn = fs::read(block(&site)).unwrap();
            fs::write(block(&site), [&torn[..], &torn[..40]].concat()).unwrap();
            site.start_broker();
        }
        assert!(!site.controller.take().unwrap().output().contains(DAMAGED));
        site.start_controller(&[]);
    }
    assert!(!site.controller.take().unwrap().output().contains(DAMAGED));
}

#[test]
fn of_three_servers_one_with_a_damaged_copy_stays_out_and_none_takes_an_emptied_store_for_new() {
    let (hosts, mut sites) = (["127.0.0.1", "127.0.0.2", "127.0.0.3"], [(); 3].map(|()| Site::empty()));
    sites[0].slipway(&["init", "--port", &sites[0].port.to_string(), "--servers", &hosts.join(",")]).ok();
    let keys = sites[0].directory().join("controller/keys.json");
    for (site, host) in sites.iter().zip(hosts).skip(1) {
        site.slipway(&["init", "--from", keys.to_str().unwrap(), "--as", host]).ok();
    }
    sites.iter_mut().for_each(Site::start_broker);
    sites[0].start_controller(&[]);
    sites[1].spawn_controller(&[]).await_output("standing by");
    enrol(&sites[0], 0..20);

    sites[2].broker = None;
    zero_the_middle(&sites[2]);
    let damaged = fs::read(block(&sites[2])).unwrap();
    run_broker(&sites[2]).fails(1, "jetstream aside");
    assert_eq!(fs::read(block(&sites[2])).unwrap(), damaged);
    fs::rename(data(&sites[2]).join("jetstream"), sites[2].path("aside")).unwrap();
    sites[2].start_broker();
    eventually("it has copied the others' store", || {
        // Which block it begins with is the server's business.
        let streams = entries(&data(&sites[2]).join("jetstream")).map(|own| own.join("streams/KV_slipway/msgs"));
        let mut blocks =
            streams.filter_map(|stream| fs::read_dir(stream).ok()).flatten().flatten().map(|block| block.path());
        blocks.any(|block| fs::read(block).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains("node.n19")))
    });
    sites[0].controller = None;
    sites[0].spawn_controller(&[]);
    eventually("a controller has read it all", || sites[2].slipway(&["node", "list"]).stdout.contains("n19"));
    assert_eq!(count_nodes(&sites[2]), 20);

    // This one is never active before the loss.
    sites[2].spawn_controller(&[]).await_output("standing by");
    let witness = sites[2].directory().join("state/witness.json");
    eventually("it has seen the store", || !fs::read_to_string(&witness).unwrap().contains(" 0}"));
    for site in sites.iter_mut().rev() {
        assert!(!site.controller.take().unwrap().output().contains(DAMAGED));
    }
    for site in &mut sites {
        site.broker = None;
        fs::remove_dir_all(data(site).join("jetstream")).unwrap();
    }
    sites.iter_mut().for_each(Site::start_broker);
    sites[2].spawn_controller(&[]).await_output("the store is damaged: it is gone");
}

/// Runs the calling test again in a mount namespace of its own. It is true only in there.
fn may_mount() -> bool {
    const MARK: &str = "SLIPWAY_TEST_IN_NAMESPACE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command.arg("--mount").args((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"));
        command
    };
    if Ran::of(unshare().arg("true"), "").code != Some(0) {
        eprintln!("skipped: this user may not make a mount namespace");
        return false;
    }
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current().name().unwrap().to_owned());
    assert!(Ran::of(unshare().arg(program).args(["--exact", &test]).env(MARK, "1"), "").ok().contains("1 passed"));
    false
}

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(path: PathBuf) -> Self {
        fs::create_dir_all(&path).unwrap();
        Ran::of(Command::new("mount").args(["-t", "tmpfs", "-o", "size=64m", "tmpfs"]).arg(&path), "").ok();
        Self(path)
    }

    fn fill(&self, name: &str) {
        let mut file = fs::File::create(self.0.join(name)).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut file).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}

#[test]
fn a_full_disk_is_named_and_a_command_that_frees_space_mends_it() {
    if !may_mount() {
        return;
    }
    let mut site = Site::empty();
    let (disk, address) = (SmallDisk::at(site.directory()), site.metrics_address());
    site.slipway(&["init", "--port", &site.port.to_string()]).ok();
    site.start_broker();
    site.start_controller(&["--metrics-listen", &address]);
    enrol(&site, 0..1);
    site.slipway(&["user", "create", "leaver", "--role", "viewer"]).ok();
    import_bundle(&site, "1.34.3", &[&vec![1; 30 << 20]]).ok();
    import_bundle(&site, "1.35.0", &[&vec![2; 25 << 20]]).fails(2, "too full");
    site.slipway(&["node", "label", "n0", "before=yes"]).ok();

    disk.fill("first");
    site.controller.as_mut().unwrap().await_output("gave the store half");
    site.slipway(&["node", "label", "n0", "full=yes"]).fails(1, "disk is full");
    site.slipway(&["user", "revoke", "leaver"]).ok();
    let ready = get(&site, "readyz");
    assert!(ready.contains("disk is full") && ready.ends_with("503"), "{ready}");
    assert!(site.slipway(&["status"]).ok().contains("disk is full"));
    // Both start on a disk that is nearly full.
    (site.controller, site.broker) = (None, None);
    site.start_broker();
    site.start_controller(&["--metrics-listen", &address]);
    disk.fill("second");
    assert_eq!(count_nodes(&site), 1);

    site.slipway(&["bundle", "remove", "v1.34.3-amd64"]).ok();
    eventually("it is ready", || get(&site, "readyz").ends_with("200"));
    site.slipway(&["node", "label", "n0", "after=yes"]).ok();
    assert!(site.slipway(&["audit"]).ok().contains("remove bundle"));
    eventually("the reserve is back", || site.directory().join("state/reserve-1").exists());
}

#[test]
fn a_broker_whose_write_has_failed_stores_again_once_there_is_room() {
    if !may_mount() {
        return;
    }
    // Below what the controller watches, so that it cannot spare the broker.
    let mut site = Site::initialize();
    let (disk, address) = (SmallDisk::at(data(&site).join("jetstream")), site.metrics_address());
    // A configuration that leaves the store's limit to the broker, which would refuse so small a disk.
    let config = site.directory().join("broker/nats-server.conf");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("max_file_store", "#")).unwrap();
    site.start_broker();
    site.start_controller(&["--metrics-listen", &address]);
    let _agent = site.node("a", "role=x");
    let script = format!("until test -e {}; do sleep 0.1; done; seq 5000", site.path("go").display());
    let run = Api::new(&site).call("run", json!({"all": true, "command": script}));

    disk.fill("filler");
    fs::write(site.path("go"), "").unwrap();
    site.broker.as_mut().unwrap().await_output("no space left on device");
    eventually("it is not ready", || get(&site, "readyz").ends_with("503"));
    fs::remove_file(disk.0.join("filler")).unwrap();
    site.broker.as_mut().unwrap().await_output("restarting nats-server");
    eventually("the result is stored", || {
        site.slipway(&["run", "--show", run["id"].as_str().unwrap()]).stdout.contains("5000")
    });
    eventually("it is ready", || get(&site, "readyz").ends_with("200"));
    eventually("it takes orders", || site.slipway(&["node", "label", "a", "after=yes"]).code == Some(0));
    site.controller = None;
    site.start_controller(&[]);
}
