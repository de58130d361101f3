//! The dashboard in a real browser, as far as it needs no cluster that runs.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use slipway_tests::{Browser, Site, eventually, repository};

use crate::http;

/// With nothing behind it. The page has several requests under way, so none may hold up the others.
const PROXY: &str = r#"
import http.server, ssl, sys
class BadGateway(http.server.BaseHTTPRequestHandler):
    do_GET = do_POST = lambda self: self.send_error(502)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("proxy.pem")
server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), BadGateway)
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
"#;

fn signed_in(site: &Site, directory: &[&str]) -> Browser {
    let mut browser = Browser::on_loopback();
    browser.open(&site.slipway(&[directory, &["dashboard"]].concat()).ok());
    browser.await_text("h1", "Clusters");
    browser
}

#[test]
#[ignore = "long"]
fn a_failing_driver_is_explained_on_the_list_and_on_the_clusters_page() {
    let site = http::start();
    let program = site.directory().join("drivers/lab");
    fs::create_dir(program.parent().unwrap()).unwrap();
    fs::write(&program, "#!/bin/sh\ncase $1 in create) echo 'quota exceeded' >&2; exit 1;; find) echo null;; esac\n")
        .unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let mut browser = signed_in(&site, &[]);
    browser.await_text("main", "There is no cluster");
    browser.look("empty");

    let manifest = repository().join("examples/machines.yaml");
    site.slipway(&["apply", "-f", manifest.to_str().unwrap()]).fails(1, "quota exceeded");
    browser.await_text("td", "quota exceeded");
    browser.look("clusters");
    browser.press("made");
    browser.await_text(".banner.bad", "quota exceeded");
    browser.await_text("tr", "cp-1 control-plane cp-1-");
    browser.look("stuck");
    assert_eq!(browser.errors, [""; 0]);
}

#[test]
#[ignore = "long"]
fn a_controller_that_is_stopped_or_gone_is_shown_to_be() {
    let mut site = http::start();
    let mut browser = signed_in(&site, &[]);
    browser.press("Events");
    browser.await_text("td", "sign in to the dashboard");
    site.controller.as_ref().unwrap().signal(Signal::SIGSTOP);
    browser.await_text("#trouble", "The controller does not answer. This page is as it was on");
    browser.eval("document.querySelector('main').style.height = '5000px'; scrollTo(0, 4000)");
    assert_eq!(browser.eval("document.getElementById('trouble').getBoundingClientRect().top >= 0"), true);
    browser.look("silent");
    site.controller.as_ref().unwrap().signal(Signal::SIGCONT);
    // It may have lost its lease meanwhile, and ends itself then.
    site.controller.take();
    site.start_controller(&[]);
    eventually("the banner goes", || browser.text("#trouble").is_empty());

    site.controller.take().unwrap().terminate();
    fs::write(site.path("proxy.py"), PROXY).unwrap();
    site.shell("openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=proxy -keyout proxy.pem -out proxy.pem")
        .wait()
        .ok();
    let proxy = site.shell(&format!("python3 proxy.py {}", site.port + 1));
    browser.await_text("#trouble", "a proxy has answered in its place, with status 502");
    drop(proxy);
    browser.press("Sign out");
    browser.await_text("dialog", "Sign out has failed");
    browser.press("Close");

    site.start_controller(&[]);
    eventually("the banner goes", || browser.text("#trouble").is_empty());
    browser.press("Sign out");
    browser.await_text("h1", "Sign in");
    assert_eq!(browser.text("main .banner"), "");
    assert_eq!(site.slipway(&["api-token", "list", "-o", "json"]).json()["tokens"].as_array().unwrap().len(), 0);
}

#[test]
#[ignore = "long"]
fn a_viewer_gets_no_orders_and_hears_that_it_is_revoked() {
    let site = http::start();
    let _agent = site.node("a", "role=worker");
    site.slipway(&["user", "create", "vi", "--role", "viewer", "--out", "vi"]).ok();
    let mut browser = signed_in(&site, &["--dir", "vi"]);
    for (page, text) in
        [("New cluster", "Only an operator"), ("Setup", "storage-class"), ("Fleet", "1 of 1"), ("a", "Kernel")]
    {
        browser.press(page);
        browser.await_text("main", text);
        assert_eq!(browser.text("main button"), "", "{page}");
    }
    site.slipway(&["user", "revoke", "vi"]).ok();
    browser.await_text("main", "it, or your user, has been revoked");
    browser.look("revoked");
}

#[test]
#[ignore = "long"]
fn the_fleet_has_whole_names_selectors_and_every_row_within_reach() {
    let site = http::start();
    let _many = site.simulated_nodes("role=other", 0, 120);
    for number in 1..=30 {
        let rack = ["r1", "r10", "r2"][number % 3];
        site.enrol(&format!("k8s-prod-worker-{number:02}"), &format!("rack={rack},role=worker"));
    }
    let mut browser = signed_in(&site, &[]);
    browser.press("Fleet");
    browser.await_text(".count", "150 of 150");
    browser.press("Next");
    browser.await_text("main", "Page 2 of 2");

    browser.fill("input", "k8s-prod");
    browser.await_text(".count", "30 of 150");
    browser.look("fleet");
    let cut = "[...document.querySelectorAll('td')].filter(own => own.scrollWidth > own.clientWidth).length";
    assert_eq!(browser.eval(cut), 0);
    assert!((0..40).any(|_| browser.tab() == "k8s-prod-worker-30"));

    for (search, count) in [("rack=r1", 10), ("rack=r2,role=worker", 10), ("rack=r", 0), ("rack=r10 worker-0", 3)] {
        browser.fill("input", search);
        assert_eq!(browser.text(".count"), format!("{count} of 150"), "{search}");
    }
    browser.press("k8s-prod-worker-04");
    browser.await_text("h1", "k8s-prod-worker-04");
    browser.eval("history.back()");
    browser.await_text(".count", "3 of 150");
    assert_eq!(browser.value("input"), "rack=r10 worker-0");

    let token = site.slipway(&["api-token", "create"]).ok();
    for _ in 0..1000 {
        assert_eq!(http::post(&site, &token, "node-label", r#"{"node": "node-1", "set": {"a": "b"}}"#).0, 200);
    }
    browser.press("Events");
    browser.await_text(".count", "1,000 of the last 1,000");
    assert_eq!(browser.eval("document.querySelectorAll('tbody tr').length"), 1000);
    assert_eq!(browser.errors, [""; 0]);
}

#[test]
#[ignore = "long"]
fn a_nodes_page_shows_what_was_run_and_when_it_was_last_seen() {
    let mut site = http::start();
    let agent = site.node("a", "role=worker");
    let mut browser = signed_in(&site, &[]);
    browser.press("Setup");
    browser.await_text("td", "storage-class");
    browser.look("setup");
    browser.press("Fleet");
    browser.press("a");
    browser.press("Run");
    browser.fill("dialog textarea", "seq 1 200000; echo grumble >&2");
    browser.look("run");
    browser.press("Run it");
    browser.press("exit status 0 (output cut)");
    let row = browser.text(".runs tbody tr");
    assert!(row.contains("seq 1 200000; echo grumble >&2") && row.contains("The output is cut"), "{row:.300}");
    assert!(row.contains("199999 200000 Standard error grumble"), "{}", &row[row.len() - 300..]);
    browser.look("node");

    assert_eq!(browser.text(".banner.bad"), "");
    agent.signal(Signal::SIGSTOP);
    let shown = site.slipway(&["node", "show", "a"]).ok();
    assert!(shown.contains("its agent did not answer just now"), "{shown}");
    browser.eval("location.reload()");
    browser.await_text(".banner.bad", "Its agent did not answer just now");
    agent.signal(Signal::SIGCONT);

    agent.terminate();
    browser.await_text(".banner.bad", "Its agent is offline. It was last seen on");
    assert_eq!(browser.text("header .badge"), "Offline");
    eventually("that is an event", || site.slipway(&["events"]).ok().contains("its agent is offline"));
    site.controller.take().unwrap().terminate();
    site.start_controller(&[]);
    assert!(site.slipway(&["node", "show", "a"]).ok().contains("(offline, last seen at 20"));

    browser.press("Remove");
    browser.fill("dialog input", "a");
    browser.press("Remove it");
    browser.await_text("main", "No node is enrolled");
    assert_eq!(browser.errors, [""; 0]);
}

#[test]
#[ignore = "long"]
fn a_spent_link_a_double_click_and_the_enter_key_do_what_is_expected() {
    let site = http::start();
    let (mut browser, link) = (Browser::on_loopback(), site.slipway(&["dashboard"]).ok());
    for _ in 0..2 {
        browser.open(&link);
        browser.await_text("h1", "Clusters");
        browser.press("New cluster");
        browser.await_text("h1", "New cluster");
    }
    browser.click("Make a join line", 2);
    browser.eval("document.querySelector('[name=labels]').dispatchEvent(new KeyboardEvent('keydown', {key: 'Enter', bubbles: true}))");
    browser.await_text(".join", "slipway-agent");
    assert_eq!(site.slipway(&["token", "list", "-o", "json"]).json()["tokens"].as_array().unwrap().len(), 1);
}
