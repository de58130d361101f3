use slipway_tests::{Site, eventually};

fn answers(site: &Site, subject: &str) -> bool {
    site.shell(&format!("nats request --raw {subject} ''")).wait().stdout.contains(r#""node":"a""#)
}

#[test]
fn an_agent_waits_out_an_absent_broker_and_answers_with_the_controller_down() {
    let mut site = Site::start();
    site.enrol("a", "role=x");
    (site.controller, site.broker) = (None, None);
    let mut agent = site.spawn_agent("a");
    agent.await_output("is running as a");
    site.slipway(&["node", "list"]).fails(1, "cannot reach the broker");

    site.start_broker();
    eventually("the agent answers", || answers(&site, "slipway.node.a.ping"));
    assert!(["facts", "check", "status"].iter().all(|verb| answers(&site, &format!("slipway.node.a.{verb}"))));
    site.slipway(&["node", "list"]).fails(1, "the controller is not running");
    site.start_controller(&[]);
    site.await_online("a");
    assert_eq!(agent.terminate().code, Some(0));
}

#[test]
fn the_controller_takes_up_again_after_the_broker_is_killed() {
    let mut site = Site::start();
    let _agent = site.node("a", "role=x");
    site.broker = None;
    site.start_broker();
    eventually("a write goes through", || site.slipway(&["node", "label", "a", "after=yes"]).code == Some(0));

    site.controller = None;
    site.start_controller(&[]);
    assert!(site.slipway(&["node", "list"]).ok().contains("after=yes,role=x"));
    assert!(site.slipway(&["events", "--node", "a"]).ok().contains("enrolled with token"));
}

#[test]
fn a_broker_started_as_a_child_ends_with_the_controller() {
    let mut site = Site::initialize();
    let is_listening = |site: &Site| std::net::TcpStream::connect(("127.0.0.1", site.port)).is_ok();
    site.start_controller(&["--with-broker"]);
    assert_eq!(site.controller.take().unwrap().terminate().code, Some(0));
    assert!(!is_listening(&site));

    site.start_controller(&["--with-broker"]);
    assert!(is_listening(&site));
    site.controller = None;
    eventually("the broker has followed its killed parent", || !is_listening(&site));
}
