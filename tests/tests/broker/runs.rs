use serde_json::{Value, json};
use slipway_tests::{Site, eventually};

fn states(results: &Value) -> Vec<String> {
    let results = results["results"].as_array().unwrap().iter();
    results
        .map(|result| format!("{} {}", result["node"].as_str().unwrap(), result["state"].as_str().unwrap()))
        .collect()
}

/// A script that changes nothing, and ends when the test lets it.
pub fn gated(site: &Site) -> String {
    format!(
        "while [ ! -e '{gate}' ] && [ -d '{}' ]; do sleep 0.05; done; echo through",
        site.path("").display(),
        gate = site.path("gate").display()
    )
}

#[test]
fn gathers_results_by_name_or_label_and_names_who_did_not_answer() {
    let site = Site::start();
    let _agents = [site.node("a", "role=w"), site.node("b", "role=cp")];
    site.enrol("away", "role=w");

    let words = ["printf", "%s|", "two words", "$HOME", "it's"];
    assert_eq!(
        site.slipway(&[&["run", "-n", "a,b", "--"][..], &words].concat()).ok(),
        "a: ok\n  two words|$HOME|it's|\nb: ok\n  two words|$HOME|it's|"
    );
    let ran = site.slipway(&["run", "-l", "role=w", "echo out; echo err >&2; exit 3"]).fails(1, "on 2 of 2");
    assert_eq!(ran.stdout, "a: failed: exited with status 3\n  out\n  err\nNo answer, so not run: away\n");
    site.slipway(&["run", "-n", "nobody", "true"]).fails(1, "no node nobody is enrolled");
}

#[test]
fn bounds_time_and_output_and_keeps_the_terminal_safe() {
    let site = Site::start();
    let _agent = site.node("a", "role=w");
    assert!(site.slipway(&["run", "--all", "--timeout", "1s", "sleep 600"]).stdout.contains("did not end within 1 s"));
    let result = &site.slipway(&["run", "--all", "-o", "json", "seq 1000000"]).json()["results"][0];
    assert!(result["truncated"] == true && result["stdout"].as_str().unwrap().ends_with("\n1000000\n"));
    assert!(!site.slipway(&["run", "--all", r"printf '\033[2J'"]).ok().contains('\x1b'));
}

#[test]
fn a_queued_command_runs_when_the_node_returns_unless_it_has_expired() {
    let site = Site::start();
    site.enrol("a", "role=w");
    let start =
        |flags: &[&str]| site.slipway(&[&["run", "--all", "-o", "json"], flags, &["echo late"]].concat()).json();
    let runs = [start(&[]), start(&["--queue", "--expires", "1s"]), start(&["--queue"])];
    assert_eq!([states(&runs[0]), states(&runs[2])], [["a unanswered"], ["a queued"]]);

    let show = |run: &Value| site.slipway(&["run", "--show", run["id"].as_str().unwrap(), "-o", "json"]).json();
    eventually("the short one has expired", || states(&show(&runs[1])) == ["a unanswered"]);
    let agent = site.spawn_agent("a");
    eventually("the queued one has run", || show(&runs[2])["results"][0]["stdout"] == "late\n");
    assert_eq!(agent.output().matches(": running").count(), 1);
}

#[test]
fn a_command_outlives_the_agent_the_controller_and_the_broker() {
    let mut site = Site::start();
    let mut agent = site.node("a", "role=w");
    let run = site.spawn_slipway(&["run", "--all", "--queue", &gated(&site)]);
    agent.await_output(": running");
    eventually("the run is accepted", || {
        site.slipway(&["events"]).stdout.contains("run a script on all nodes: accepted")
    });
    (site.controller, site.broker) = (None, None);
    drop(agent);
    std::fs::write(site.path("gate"), "").unwrap();

    let _agent = site.spawn_agent("a");
    site.start_broker();
    site.start_controller(&[]);
    assert_eq!(run.wait().ok(), "a: ok\n  through");
}

#[test]
fn a_reverted_snapshot_does_not_run_a_command_again() {
    let site = Site::start();
    site.enrol("a", "role=w");
    site.shell("cp -a a snapshot").wait().ok();
    let id = site.slipway(&["run", "--all", "--queue", "-o", "json", &gated(&site)]).json()["id"].clone();
    site.spawn_agent("a").await_output(": running");

    let mut reverted = site.spawn_agent("snapshot");
    reverted.await_output(": interrupted");
    assert!(!reverted.output().contains(": running"));
    let show = || site.slipway(&["run", "--show", id.as_str().unwrap(), "-o", "json"]).json()["results"][0].clone();
    assert_eq!(show()["state"], "interrupted");

    drop(reverted);
    std::fs::write(site.path("gate"), "").unwrap();
    let _original = site.spawn_agent("a");
    eventually("the machine that ran it has told its result", || show()["stdout"] == "through\n");
}

#[test]
fn a_node_can_forbid_the_shell() {
    let site = Site::start();
    site.join("a", &site.token(&[]), &["--name", "a", "--no-shell"]).ok();
    let _agent = site.spawn_agent("a");
    site.await_online("a");
    let result = &site.slipway(&["run", "--all", "-o", "json", "echo ran"]).json()["results"][0];
    assert_eq!([&result["state"], &result["stdout"]], [&json!("failed"), &json!("")]);
    assert!(result["error"].as_str().unwrap().contains("forbids shell commands"));
}

#[test]
fn a_secret_reaches_no_log_event_argument_list_or_broker_file() {
    let site = Site::start();
    let agent = site.node("a", "role=w");
    std::fs::write(
        site.path("script"),
        r#"echo hunter2; tr '\0' ' ' </proc/$$/cmdline; tr '\0' ' ' </proc/$PPID/cmdline"#,
    )
    .unwrap();
    let request = json!({"all": true, "command": std::fs::read_to_string(site.path("script")).unwrap()});
    std::fs::write(site.path("request"), request.to_string()).unwrap();
    let result = site.shell("nats request --raw --force-stdin slipway.api.admin.run <request").wait().json();
    let printed = result["results"][0]["stdout"].as_str().unwrap();
    assert!(printed.contains("supervise") && printed.matches("hunter2").count() == 1, "{printed}");

    let events = site.slipway(&["events", "-o", "json"]).ok();
    assert!(events.contains("run a script"));
    for text in [events, agent.output(), site.controller.as_ref().unwrap().output()] {
        assert!(!text.contains("hunter2"), "{text}");
    }
    let grep = |word: &str| site.shell(&format!(r#"grep -rq {word} "$SLIPWAY_DIR/broker""#)).wait().code;
    assert_eq!([grep("node.a"), grep("hunter2")], [Some(0), Some(1)]);
}

#[test]
fn many_nodes_share_their_writes_and_every_result_outlasts_the_controller() {
    let mut site = Site::start();
    let _nodes = site.simulated_nodes("role=w", 0, 100);
    eventually("all answer", || site.slipway(&["ping"]).stdout.contains("100 of 100"));
    let writes = |site: &Site| {
        let witness = std::fs::read(site.directory().join("state/witness.json")).unwrap();
        serde_json::from_slice::<Value>(&witness).unwrap()["revision"].as_u64().unwrap()
    };
    let before = writes(&site);
    let ran = site.slipway(&["run", "--all", "-o", "json", "true"]).json();
    assert!(writes(&site) - before < 200, "a grant and a result for each node are not two writes");

    site.controller = None;
    site.start_controller(&[]);
    let shown = site.slipway(&["run", "--show", ran["id"].as_str().unwrap(), "-o", "json"]).json();
    assert_eq!(states(&shown).iter().filter(|state| state.ends_with(" succeeded")).count(), 100);
}
