//! `slipway ping` and `compare`.

use slipway_tests::{Site, eventually};

#[test]
fn ping_names_who_is_silent_and_needs_no_controller_for_a_named_node() {
    let mut site = Site::start();
    let _agents = [site.node("a", "role=x"), site.node("b.example", "role=x")];
    assert_eq!(site.slipway(&["ping"]).ok(), "2 of 2 answered.");
    site.enrol("c", "role=y");
    assert_eq!(
        site.slipway(&["ping", "--timeout", "2s"]).fails(1, "1 node(s)").stdout,
        "c: no answer\n2 of 3 answered.\n"
    );
    assert_eq!(site.slipway(&["ping", "-l", "role=x", "-o", "json"]).json()["nodes"][1]["node"], "b.example");
    site.controller = None;
    assert!(site.slipway(&["ping", "-n", "a,c"]).fails(1, "1 node(s)").stdout.starts_with("c: not connected"));
}

#[test]
fn compare_says_what_differs_and_changes_nothing() {
    let site = Site::start();
    site.enrol("a", "role=x");
    std::fs::create_dir(site.path("root")).unwrap();
    let _agent = site.spawn_agent_with("a", &["--root", "root"]);
    eventually("it answers", || site.slipway(&["ping", "-n", "a"]).code == Some(0));
    let compare = |text: &str| {
        std::fs::write(site.path("f"), text).unwrap();
        site.slipway(&["compare", "-f", "f"])
    };
    std::fs::write(site.path("root/motd"), "old").unwrap();
    assert_eq!(compare("\u{feff}- {type: file, path: /motd, contents: old}\r\n").ok(), "1 of 1 are as the file says.");
    assert!(
        compare("- {type: file, path: /motd, contents: new}").fails(1, "differ").stdout.starts_with("a: file /motd: ")
    );
    assert_eq!(std::fs::read_to_string(site.path("root/motd")).unwrap(), "old");
    compare("- {type: swapOff}").fails(2, "f: swap off: only directories");
    compare("- {type: file, pth: /a}").fails(2, "f:1:16");
    let asked = site.shell(r#"nats request --raw slipway.node.a.compare '{"commands": [{"type": "swapOff"}]}'"#).wait();
    assert_eq!(asked.json()["error"]["code"], 400);
}
