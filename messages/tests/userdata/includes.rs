//! Configs that merge others in, or are replaced by them.

use serde_json::{Value, json};
use slipway_messages::{
    command::Remote,
    userdata::{flatten_ignition, lower_ignition},
};

use crate::{assert_refused, commands, data_url, offline, spec, texts, warnings};

pub fn merging(mut parent: Value, children: &[Value]) -> Value {
    let key = if parent["ignition"]["version"] == "2.3.0" { "append" } else { "merge" };
    let sources = children.iter().map(|child| json!({"source": data_url(child.to_string())}));
    parent["ignition"]["config"][key] = sources.collect();
    parent
}

fn files(version: &str, files: Value) -> Value {
    spec(version, json!({"storage": {"files": files}}))
}

#[test]
fn merges_by_the_rules_of_the_spec() {
    let text = |text: &str| json!({"source": format!("data:,{text}")});
    let remote = |headers: Value| json!({"source": "https://example.org/", "httpHeaders": headers});
    let header = |name: &str, value: Option<&str>| json!({"name": name, "value": value});
    let config = |files: Value, links: Value, keys: Value| {
        spec(
            "3.4.0",
            json!({"storage": {"files": files, "links": links}, "passwd": {"users": [{"name": "u", "sshAuthorizedKeys": keys}]}}),
        )
    };
    let link = json!([{"path": "/b", "target": "a"}]);
    let parent = json!([
        {"path": "/a", "mode": 384, "contents": text("parent"), "append": [text("1")]},
        {"path": "/b"},
        {"path": "/c", "contents": remote(json!([header("Kept", Some("1")), header("Gone", Some("1"))]))},
    ]);
    let child = json!([
        {"path": "/a", "contents": text("child"), "append": [text("1")]},
        {"path": "/c", "contents": remote(json!([header("Gone", None)]))},
    ]);
    let merged = json!([
        {"path": "/a", "mode": 384, "contents": text("child"), "append": [text("11")]},
        {"path": "/c", "contents": remote(json!([header("Kept", Some("1"))]))},
    ]);
    assert_eq!(
        commands(merging(
            config(parent, json!([]), json!(["a", "b"])),
            &[config(child, link.clone(), json!(["b", "c"]))]
        )),
        commands(config(merged, link, json!(["a", "b", "c"])))
    );
}

#[test]
fn in_spec_2_an_appended_config_writes_over_a_file_or_adds_to_it() {
    let file = |path: &str, text: &str, append: bool| json!({"path": path, "append": append, "contents": {"source": format!("data:,{text}")}});
    let parent = files("2.3.0", json!([file("/a", "1", true), file("/b", "1", false)]));
    let found = commands(merging(parent, &[files("2.2.0", json!([file("/a", "2", false), file("/b", "2", true)]))]));
    let parts = |index: usize| json!(["path", "contents", "append"].map(|key| &found[index][key]));
    assert_eq!([parts(0), parts(1)], [json!(["/b", "1", "2"]), json!(["/a", "2", null])]);
}

#[test]
fn a_replaced_config_has_no_effect_and_is_told_so() {
    let (mut config, other) = (files("3.0.0", json!([{"path": "/old"}])), files("3.1.0", json!([{"path": "/new"}])));
    config["ignition"]["config"]["replace"]["source"] = data_url(other.to_string()).into();
    assert_eq!(commands(&config), commands(other));
    assert!(warnings(config)[0].ends_with("ignition.config.replace: the rest of this config has no effect"));
}

#[test]
fn flattens_to_a_config_that_needs_no_server_and_leaves_any_other_as_it_is() {
    let alone =
        format!("{:#}", spec("2.3.0", json!({"networkd": {"units": [{"name": "a.link", "contents": "x"}]}, "odd": 1})));
    assert_eq!(flatten_ignition(&alone, offline), Ok((alone.clone(), vec![])));

    let config =
        spec("2.3.0", json!({"ignition": {"config": {"append": [{"source": "https://example.org/"}]}}})).to_string();
    assert!(texts(lower_ignition(&config).unwrap_err())[0].contains("append[0].source: a remote config"));
    let (flat, warnings) = flatten_ignition(&config, |_: &Remote| Ok(alone.clone().into())).unwrap();
    let lowered = lower_ignition(&flat).unwrap();
    assert_eq!((json!(lowered.commands), lowered.warnings), (commands(&alone), vec![]));
    assert!(texts(warnings)[0].ends_with("append[0]: in that config:13:3: odd: unknown key, which has no effect"));
}

#[test]
fn names_the_config_and_the_line_of_a_fault_in_a_child() {
    let child = files("3.0.0", json!([{"path": "f"}]));
    assert_refused(
        merging(spec("3.0.0", json!({})), &[child]),
        "merge[0]: in that config:1:54: storage.files[0].path: ",
    );
    let owned = |user: Value| files("3.0.0", json!([{"path": "/f", "user": user}]));
    assert_refused(
        merging(owned(json!({"id": 1})), &[owned(json!({"name": "a"}))]),
        "once merged, storage.files[0].user",
    );
}

#[test]
fn counts_values_across_all_configs() {
    let large = || spec("3.0.0", json!({"padding": vec![0; 30_000]}));
    assert_refused(merging(large(), &[large()]), "merge[0]: the configs pass the limit of 50000 values");
}

#[test]
fn refuses_cycles_endless_chains_and_fan_out() {
    let including = |urls: Vec<String>| {
        let sources: Value = urls.iter().map(|url| json!({"source": url})).collect();
        spec("3.0.0", json!({"ignition": {"config": {"merge": sources}}})).to_string()
    };
    type Children = fn(&str) -> Vec<String>;
    let servers: [(Children, &str); 3] = [
        (|url| vec![url.into()], "includes itself"),
        (|url| vec![format!("{url}0")], "deeper than the limit of 10"),
        (|url| (0..9).filter(|_| url.len() < 24).map(|digit| format!("{url}{digit}")).collect(), "the limit of 64"),
    ];
    for (children, saying) in servers {
        let mut requests = 0;
        let fetch = |remote: &Remote| {
            requests += 1;
            Ok(including(children(remote.url.expose())).into())
        };
        let faults = texts(flatten_ignition(&including(vec!["http://example.org/".into()]), fetch).unwrap_err());
        assert!(faults[0].contains(saying) && requests <= 64, "{faults:?}");
    }
}
