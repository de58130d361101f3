//! Metrics, health, JSON logs, and the broker's certificate.

use slipway_tests::{Site, eventually};

pub fn get(site: &Site, route: &str) -> String {
    site.shell(&format!("curl -s --noproxy '*' -w '%{{http_code}}' {}/{route}", site.metrics_address())).wait().stdout
}

#[test]
fn health_and_metrics_follow_the_broker_and_logs_can_be_json() {
    let mut site = Site::initialize();
    let address = site.metrics_address();
    site.spawn_controller(&["--metrics-listen", &address, "--log-format", "json"]);
    eventually("it is alive", || get(&site, "healthz") == "ok\n200");
    assert!(get(&site, "readyz").ends_with("503") && get(&site, "metrics").contains("slipway_controller_active 0"));
    site.start_broker();
    eventually("it is ready", || get(&site, "readyz").ends_with("200"));
    site.enrol("a", "role=x");
    let agent = site.spawn_agent_with("a", &["--log-format", "json"]);
    site.await_online("a");
    let metrics = get(&site, "metrics");
    for line in
        [r#"slipway_nodes{agent="online"} 1"#, r#"slipway_api_requests_total{code="200",verb="token-create"} 1"#]
    {
        assert!(metrics.contains(line), "{metrics}");
    }
    for log in [agent.output(), site.controller.as_ref().unwrap().output()] {
        let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(lines.iter().any(|line| line["level"] == "INFO" && line["message"].is_string()), "{log}");
    }
}

#[test]
#[ignore = "long"]
fn promtool_finds_no_fault_in_the_metrics() {
    let mut site = Site::initialize();
    let address = site.metrics_address();
    site.start_controller(&["--with-broker", "--metrics-listen", &address]);
    let _agent = site.node("a", "role=x");
    let metrics = get(&site, "metrics");
    assert!(metrics.contains("slipway_nodes"));
    std::fs::write(site.path("metrics"), metrics.strip_suffix("200").unwrap()).unwrap();
    site.shell("promtool check metrics <metrics").wait().ok();
}

#[test]
#[ignore = "long"]
fn the_alert_rules_fire_on_faults_and_on_nothing_else() {
    let tests = slipway_tests::repository().join("tests/alerts.yaml");
    slipway_tests::Ran::of(std::process::Command::new("promtool").args(["test", "rules"]).arg(tests), "").ok();
}

#[test]
fn the_brokers_certificate_is_renewed_and_no_connection_is_dropped() {
    let mut site = Site::initialize();
    let keys: serde_json::Value =
        serde_json::from_slice(&std::fs::read(site.directory().join("controller/keys.json")).unwrap()).unwrap();
    std::fs::write(site.path("ca.key"), keys["brokerCa"]["key"].as_str().unwrap()).unwrap();
    let age = r#"sh -ec 'pem=$SLIPWAY_DIR/broker/tls/server.pem
        openssl req -new -key "$pem" -subj /CN=aged -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -days 9 \
          -addext basicConstraints=CA:false -CA "$SLIPWAY_DIR/ca.crt" -CAkey ca.key >aged
        openssl pkey -in "$pem" >>aged; mv aged "$pem"'"#;
    site.start_broker();
    site.start_controller(&[]);
    site.enrol("a", "role=x");
    (site.controller, site.broker) = (None, None);
    site.shell(age).wait().ok();
    site.start_broker();
    let mut agent = site.spawn_agent("a");
    agent.await_output("connected to the broker");

    // The broker speaks first, in plain text, so openssl cannot be the client.
    let days_left = |site: &Site| {
        let script = "import socket, ssl, sys, time
plain = socket.create_connection(('127.0.0.1', int(sys.argv[1]))); plain.recv(4096)
seen = ssl.create_default_context(cafile=sys.argv[2]).wrap_socket(plain, server_hostname='localhost').getpeercert()
print(round((ssl.cert_time_to_seconds(seen['notAfter']) - time.time()) / 86400))";
        site.shell(&format!(r#"python3 -c "{script}" {} "$SLIPWAY_DIR/ca.crt""#, site.port)).wait().ok()
    };
    assert_eq!(days_left(&site), "9");
    site.spawn_controller(&[]).await_output("renewed the broker's certificate");
    assert_eq!(days_left(&site), "365");
    site.await_online("a");
    site.slipway(&["run", "--all", "true"]).ok();
    assert!(!agent.output().contains("disconnected"), "{}", agent.output());
}
