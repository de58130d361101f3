//! Users, their roles, and the audit trail.

use slipway_tests::{Ran, Site};

fn as_user(site: &Site, user: &str, line: &str) -> Ran {
    let directory = format!("slipway-{user}");
    site.slipway(&["--dir", &directory].into_iter().chain(line.split(' ')).collect::<Vec<_>>())
}

fn nats_as(site: &Site, user: &str, line: &str) -> String {
    let Ran { stdout, stderr, .. } =
        site.shell(&format!("env NATS_CONTEXT=$PWD/slipway-{user}/nats-context.json nats --timeout 2s {line}")).wait();
    stdout + &stderr
}

#[test]
fn the_broker_holds_each_role_to_its_subjects() {
    let site = Site::start();
    let _agent = site.node("a", "role=x");
    for (user, role) in [("vi", "viewer"), ("op", "operator"), ("ad", "admin")] {
        site.slipway(&["user", "create", user, "--role", role]).ok();
    }
    site.slipway(&["user", "create", "admin", "--role", "viewer"]).fails(1, "already");
    assert!(!site.path("slipway-admin").exists());

    for line in ["node list", "node show a", "status", "events", "ping", "agent list", "broker list"] {
        as_user(&site, "vi", line).ok();
    }
    for line in ["logs a", "kubeconfig", "run -n a true", "run --show run-1", "token create", "token list", "audit"] {
        as_user(&site, "vi", line).fails(1, "the role of vi does not allow");
    }
    assert!(nats_as(&site, "vi", "request slipway.api.vi.node-list ''").contains(r#""name":"a""#));
    for subject in ["api.admin.node-list", "api.vi.run", "node.a.logs", "all.logs", "node.a.status", "node.a.compare"] {
        let said = nats_as(&site, "vi", &format!("request slipway.{subject} ''"));
        assert!(said.contains("Permissions Violation"), "{subject}: {said}");
    }
    assert!(nats_as(&site, "vi", "sub '_INBOX.user.admin.>' --wait 1s").contains("Permissions Violation"));

    as_user(&site, "op", "run -n a true").ok();
    as_user(&site, "op", "kubeconfig --role admin").fails(1, "no higher one");
    for line in ["user create eve --role admin", "user revoke vi", "audit", "broker announce --own"] {
        as_user(&site, "op", line).fails(1, "the role of op does not allow");
    }
    as_user(&site, "ad", "user revoke vi").ok();
    as_user(&site, "ad", "user revoke admin").fails(1, "cannot be revoked");
}

#[test]
fn a_revoked_user_stays_out_and_the_trail_says_how_each_request_ended() {
    let mut site = Site::start();
    let _agent = site.node("a", "role=x");
    site.slipway(&["user", "create", "op", "--role", "operator"]).ok();
    as_user(&site, "op", "run -n a test -z hunter2").fails(1, "did not succeed");
    as_user(&site, "op", "node label nobody k=v").fails(1, "no node nobody");
    site.slipway(&["user", "revoke", "op"]).ok();
    as_user(&site, "op", "node list").fails(1, "may have been revoked");

    (site.controller, site.broker) = (None, None);
    site.start_broker();
    site.start_controller(&[]);
    site.slipway(&["user", "create", "op", "--role", "viewer", "--out", "made"]).ok();
    std::fs::rename(site.path("made"), site.path("slipway-moved")).unwrap();
    as_user(&site, "moved", "node list").ok();
    as_user(&site, "op", "node list").fails(1, "may have been revoked");

    let trail = site.slipway(&["audit", "--user", "op", "-o", "json"]).json();
    let ends: Vec<_> = trail["entries"].as_array().unwrap().iter().map(|entry| &entry["outcome"]).collect();
    assert_eq!(ends, ["accepted: 1 failed", "refused (404): no node nobody is enrolled"]);
    let all = site.slipway(&["audit"]).ok();
    assert!(all.contains("revoke the user op") && !all.contains("hunter2"), "{all}");
}
