//! An agent whose own records are damaged.

use std::fs;

use serde_json::Value;
use slipway_tests::{Site, eventually};

fn kept(site: &Site, record: &str) -> Vec<Vec<u8>> {
    let files = fs::read_dir(site.path("a")).unwrap().map(|entry| entry.unwrap());
    let copies = files.filter(|file| file.file_name().to_str().unwrap().starts_with(&format!("{record}.json.damaged")));
    copies.map(|file| fs::read(file.path()).unwrap()).collect()
}

#[track_caller]
fn assert_runs_commands(site: &Site) {
    eventually("it runs a command", || site.slipway(&["run", "--all", "echo here"]).stdout == "a: ok\n  here\n");
}

#[test]
fn an_agent_with_every_record_damaged_stays_reachable_and_says_which() {
    let site = Site::start();
    let agent = site.node("a", "role=w");
    let id = site.slipway(&["run", "--all", "-o", "json", "true"]).json()["id"].clone();
    agent.terminate();
    let once = format!("once/{}", id.as_str().unwrap());
    let records = [&once, "identity", "assignment", "progress", "revocations", "trial", "stamps", "kubeadm"];

    for damage in ["", "{\"format\":1,\"rec", "\0\0\0\0", r#"{"format":2,"record":{}}"#, r#"{"format":1,"record":7}"#] {
        records.iter().for_each(|record| fs::write(site.path(&format!("a/{record}.json")), damage).unwrap());
        let mut agent = site.spawn_agent("a");
        agent.await_output("connected to the broker");
        assert_runs_commands(&site);
        assert!(kept(&site, "identity").contains(&damage.into()), "{damage}");
        assert_eq!(fs::read_to_string(site.path(&format!("a/{once}.json"))).unwrap(), damage);
        assert!(!damage.is_empty() || agent.output().contains(&format!("{once}.json is damaged: it is empty")));
        agent.terminate().ok();
    }
}

#[test]
fn a_run_whose_record_is_damaged_is_not_run_again() {
    let site = Site::start();
    site.enrol("a", "role=w");
    let (runs, gate) = (site.path("runs"), site.path("gate"));
    let script = format!(
        "echo >>'{0}'; while [ ! -e '{1}' ] && [ -e '{0}' ]; do sleep 0.05; done",
        runs.display(),
        gate.display()
    );
    let id = site.slipway(&["run", "--all", "--queue", "-o", "json", &script]).json()["id"].clone();
    let agent = site.spawn_agent("a");
    eventually("it has started", || runs.exists());
    agent.terminate();
    fs::write(gate, "").unwrap();
    let record = site.path(&format!("a/once/{}.json", id.as_str().unwrap()));
    eventually("it has ended", || fs::read_to_string(&record).unwrap().contains("ended"));
    fs::write(&record, "").unwrap();

    let _agent = site.spawn_agent("a");
    let show = || -> Value {
        site.slipway(&["run", "--show", id.as_str().unwrap(), "-o", "json"]).json()["results"][0].clone()
    };
    eventually("its fate is told", || show()["state"] == "interrupted");
    assert!(show()["error"].as_str().unwrap().contains("is damaged"));
    let said = site.shell(r#"nats request --raw slipway.node.a.check '{"check":"preflight"}'"#).wait().ok();
    assert!(said.contains("is damaged: it is empty") && said.contains("is not run again"), "{said}");
    assert_eq!([runs, record].map(|file| fs::read_to_string(file).unwrap()), ["\n", ""]);
}

#[test]
fn with_no_whole_identity_the_agent_says_so_and_waits() {
    let site = Site::start();
    site.enrol("a", "role=w");
    let whole = fs::read(site.path("a/identity.json")).unwrap();
    ["a/identity.json", "a/identity.spare"].iter().for_each(|file| fs::write(site.path(file), "").unwrap());
    let mut agent = site.spawn_agent("a");
    agent.await_output("join it again");
    fs::write(site.path("a/identity.json"), whole).unwrap();
    agent.await_output("connected to the broker");
}
