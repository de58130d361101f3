//! The verbs that the dashboard builds on: `example`, manifests as text, and stored events.

use serde_json::{Value, json};
use slipway_tests::{Site, eventually};

use crate::{http, operations::enrol};

fn call(site: &Site, token: &str, verb: &str, body: Value) -> (u16, Value) {
    std::fs::write(site.path("body"), body.to_string()).unwrap();
    http::post(site, token, verb, "@body")
}

#[test]
fn the_example_is_planned_and_applied_as_text_and_its_events_outlast_the_controller() {
    let mut site = http::start();
    site.slipway(&["example"]).fails(1, "no free node has the label role=control-plane");
    let _nodes = enrol(&site, 2);
    let (operator, viewer) =
        (http::token_of_new(&site, "op", "operator", "op"), http::token_of_new(&site, "vi", "viewer", "vi"));
    let text = site.slipway(&["example", "first"]).ok();

    let line_of = |words: &str| text.lines().position(|line| line.contains(words)).unwrap() + 1;
    for (old, new) in [("replicas: 2", "replicas: two"), ("replicas: 1", "replicas: 3"), ("  pools:", "  pools: [")] {
        let (code, said) = call(&site, &viewer, "plan", json!({"manifest": text.replace(old, new)}));
        let line = said["error"]["faults"][0]["position"]["line"].as_u64().unwrap() as usize;
        assert!(code == 400 && (line == line_of(old) || !new.ends_with("two")), "{said}");
    }
    let plan = call(&site, &viewer, "plan", json!({"manifest": text})).1;
    assert_eq!(
        (&plan["review"]["lines"][0], &plan["review"]["destructive"]),
        (&json!("Create cluster first"), &json!([]))
    );
    let apply = |token, text: &str| call(&site, token, "apply", json!({"manifest": text, "digest": plan["digest"]})).0;
    assert_eq!([apply(&viewer, &text), apply(&operator, &text.replace("replicas: 2", "replicas: 1"))], [403, 409]);
    assert_eq!(apply(&operator, &text), 200);
    assert!(site.slipway(&["audit"]).ok().contains("apply cluster first"));
    site.slipway(&["example", "first"]).fails(1, "there is a cluster first already");

    let stored = call(&site, &viewer, "manifest", json!({"yaml": true})).1["manifest"].take();
    let smaller = stored.as_str().unwrap().replace("replicas: 2", "replicas: 1");
    let plan = call(&site, &operator, "plan", json!({"manifest": smaller})).1;
    assert!(plan["review"]["destructive"][0].as_str().unwrap().contains("drain and reset it"), "{plan}");

    let began = call(&site, &viewer, "history", json!({})).1["revisions"][0]["at"].take();
    let since = |site: &Site, after: &Value| {
        call(site, &viewer, "events-since", json!({"cluster": "first", "time": began, "after": after})).1
    };
    eventually("its steps are stored", || since(&site, &Value::Null).to_string().contains("kubeadm init"));
    site.controller.take().unwrap().terminate();
    site.start_controller(&[]);
    eventually("it serves HTTPS", || since(&site, &Value::Null)["more"] == false);
    let all = since(&site, &Value::Null);
    assert_eq!(all["events"][0]["kind"], "applied", "{all}");
    assert!(!since(&site, &all["after"]).to_string().contains("applied"));
}
