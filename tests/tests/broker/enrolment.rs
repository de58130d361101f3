use serde_json::json;
use slipway_messages::enrolment::JoinToken;
use slipway_tests::{Site, eventually};

#[test]
fn a_node_has_its_tokens_labels_and_its_name_in_lower_case() {
    let site = Site::start();
    site.join("m", &site.token(&["--label", "role=worker,zone=a"]), &["--name", "NUC-1.Example.org"]).ok();
    let _agent = site.spawn_agent("m");
    site.await_online("nuc-1.example.org");
    site.slipway(&["node", "label", "nuc-1.example.org", "zone-", "rack=7"]).ok();

    let shown = site.slipway(&["node", "show", "nuc-1.example.org", "-o", "json"]).json();
    assert_eq!(shown["labels"], json!({"role": "worker", "rack": "7"}));
    assert_eq!(shown["facts"]["kernel"], std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().trim());
    assert_eq!(
        site.shell("nats request --raw slipway.node.nuc-1_example_org.ping ''").wait().json()["node"],
        "nuc-1.example.org"
    );
}

#[test]
fn refuses_a_used_up_token_but_not_the_same_machine_again() {
    let site = Site::start();
    let token = site.token(&["--uses", "1"]);
    site.join("a", &token, &["--name", "a"]).ok();
    site.join("a", &token, &["--name", "a"]).ok();
    site.join("b", &token, &["--name", "b"]).fails(1, "the join token is used up (1 of 1 uses)");
}

#[test]
fn machines_that_race_get_no_more_uses_than_there_are() {
    let site = Site::start();
    let token = site.token(&["--uses", "3"]);
    let enrolled = std::thread::scope(|scope| {
        let joins =
            ["a", "b", "c", "d", "e", "f"].map(|name| scope.spawn(|| site.join(name, &token, &["--name", name])));
        joins.into_iter().filter_map(|join| join.join().ok()).filter(|ran| ran.code == Some(0)).count()
    });
    assert_eq!(enrolled, 3);
}

#[test]
fn refuses_a_taken_name_without_using_the_token() {
    let site = Site::start();
    site.enrol("a", "role=x");
    let token = site.token(&["--uses", "1"]);
    site.join("other", &token, &["--name", "A"]).fails(1, "the name a is taken");
    site.join("other", &token, &["--name", "b"]).ok();
}

#[test]
fn refuses_an_expired_token_even_if_its_holder_moves_the_date() {
    let site = Site::start();
    let token = site.token(&["--ttl", "1s"]);
    std::thread::sleep(std::time::Duration::from_millis(2100));
    site.join("a", &token, &["--name", "a"]).fails(1, "the join token expired at");

    let moved = JoinToken { expires: "2999-01-01T00:00:00Z".parse().unwrap(), ..token.parse().unwrap() };
    site.join("a", &moved.encode(), &["--name", "a"]).fails(1, "the broker refused the join token");
}

#[test]
fn refuses_a_revoked_or_damaged_token_and_a_broker_of_another_ca() {
    let (site, other) = (Site::start(), Site::initialize());
    let token = site.token(&[]);
    let mut parsed: JoinToken = token.parse().unwrap();
    let refusal = site.join("a", &token[..200], &["--name", "a"]).fails(2, "the join token is damaged");
    assert!(!refusal.stderr.contains(&token[..40]));

    parsed.installation.ca = std::fs::read_to_string(other.directory().join("ca.crt")).unwrap();
    site.join("a", &parsed.encode(), &["--name", "a"]).fails(1, "invalid peer certificate");
    site.slipway(&["token", "revoke", parsed.id.as_str()]).ok();
    site.join("a", &token, &["--name", "a"]).fails(1, "the join token was revoked");
}

#[test]
fn a_removed_node_is_shut_out_for_good_and_its_name_is_free() {
    let mut site = Site::start();
    let mut agent = site.node("a", "role=x");
    site.slipway(&["node", "remove", "a"]).ok();
    agent.await_output("uthorization");
    drop(agent);

    (site.controller, site.broker) = (None, None);
    site.start_broker();
    let mut agent = site.spawn_agent("a");
    agent.await_output("uthorization");
    assert!(!agent.output().contains("connected to the broker"), "the broker remembers without the controller");
    drop(agent);

    site.start_controller(&[]);
    site.enrol("a", "role=y");
    let _agent = site.spawn_agent("a");
    eventually("it is back as a new node", || {
        site.slipway(&["node", "list", "-l", "role=y"]).stdout.contains("online")
    });
}
