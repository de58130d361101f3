//! Machines that are copies of each other, and machines that nobody has vouched for yet.

use slipway_tests::{Site, eventually};

fn run(site: &Site) -> serde_json::Value {
    site.slipway(&["run", "-n", "a", "-o", "json", "echo ran"]).json()["results"][0].clone()
}

#[test]
fn two_live_machines_with_one_key_are_flagged_and_neither_is_granted_anything() {
    let site = Site::start();
    site.enrol("a", "role=x");
    site.shell("cp -a a copy").wait().ok();
    let (mut original, mut copy) = (site.spawn_agent("a"), site.spawn_agent("copy"));
    [&mut original, &mut copy].into_iter().for_each(|agent| agent.await_output("connected to the broker"));
    eventually("they are flagged", || {
        site.slipway(&["node", "list"]).stdout.contains("a: two live machines hold its key")
    });

    assert!(run(&site)["error"].as_str().unwrap().contains("neither is granted anything"));
    assert!(site.slipway(&["events"]).ok().contains("node a: two live machines hold its key"));
    assert!(!(original.output() + &copy.output()).contains("running\n"));

    drop(copy);
    eventually("the flag is lifted", || site.slipway(&["node", "show", "a", "-o", "json"]).json()["twinned"] == false);
    assert_eq!(run(&site)["stdout"], "ran\n");
}

#[test]
fn a_queued_command_does_not_reach_a_copy_that_comes_up_beside_its_original() {
    let mut site = Site::start();
    site.enrol("a", "role=x");
    site.shell("cp -a a copy").wait().ok();
    site.slipway(&["run", "--all", "--queue", "echo ran"]).ok();
    site.controller = None;
    let mut agents = [site.spawn_agent("a"), site.spawn_agent("copy")];
    agents.iter_mut().for_each(|agent| agent.await_output("connected to the broker"));
    site.start_controller(&[]);
    site.controller.as_mut().unwrap().await_output("two live machines hold its key");
    assert!(agents.iter().all(|agent| !agent.output().contains("job run-")));
}

#[test]
fn an_agent_that_restarts_is_not_its_own_twin_and_a_shared_machine_id_is_flagged() {
    let site = Site::start();
    let (mut agent, _other) = (site.node("a", "role=x"), site.node("b", "role=x"));
    for _ in 0..3 {
        drop(agent);
        agent = site.spawn_agent("a");
        agent.await_output("connected to the broker");
    }
    assert_eq!(run(&site)["stdout"], "ran\n");
    assert!(!site.slipway(&["events"]).ok().contains("two live machines"));

    let _copies = ["c", "d"].map(|name| {
        site.enrol(name, "role=copy");
        site.shell(&format!("sh -c 'mkdir -p root-{name}/etc; echo 0123 >root-{name}/etc/machine-id'")).wait().ok();
        site.spawn_agent_with(name, &["--root", &format!("root-{name}")])
    });
    eventually("it is flagged", || {
        site.slipway(&["node", "list"]).stdout.contains("c: it has the machine id or product UUID of d")
    });
}

#[test]
fn a_node_that_needs_approval_is_given_nothing_until_it_has_it() {
    let site = Site::start();
    let said =
        site.join("a", &site.token(&["--require-approval", "--label", "role=control-plane"]), &["--name", "a"]).ok();
    let _agent = site.spawn_agent("a");
    site.await_online("a");
    assert!(run(&site)["error"].as_str().unwrap().contains("it awaits approval"));
    let manifest = slipway_tests::repository().join("examples/minimal.yaml");
    site.slipway(&["plan", "-f", manifest.to_str().unwrap()])
        .fails(1, "a: it awaits approval; `slipway node approve a`");

    site.slipway(&["node", "approve", "a", "--key", "UOTHER"]).fails(1, "was enrolled with another key");
    site.slipway(&said.rsplit_once(": slipway ").unwrap().1.split(' ').collect::<Vec<_>>()).ok();
    assert_eq!(run(&site)["stdout"], "ran\n");
}

#[test]
fn anyone_may_fetch_the_agent_by_its_checksum_and_nothing_else() {
    let site = Site::start();
    let line = site.slipway(&["token", "create"]).ok();
    let sum = &line.split_once(") s=").unwrap().1[..64];
    std::fs::create_dir(site.directory().join("files")).unwrap();
    std::fs::write(site.directory().join("files").join(sum), "private").unwrap();
    let status = |path: &str| {
        let url = format!("https://127.0.0.1:{}/{path}", site.port + 1);
        site.shell(&format!(r#"curl -s --noproxy '*' --cacert "$SLIPWAY_DIR/ca.crt" -o got -w '%{{http_code}}' {url}"#))
            .wait()
            .stdout
    };
    eventually("the agent is served", || status(&format!("agent/{sum}")) == "200");
    assert_eq!(site.shell("sha256sum got").wait().ok(), format!("{sum}  got"));
    let others = [format!("agent/{}", "0".repeat(64)), format!("files/{sum}"), format!("v2/x/blobs/sha256:{sum}")];
    assert_eq!(others.map(|path| status(&path)), ["404", "403", "403"]);
}
