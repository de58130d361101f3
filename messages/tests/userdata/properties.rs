//! Seeded property tests of merging and of the readers.

use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};
use slipway_messages::userdata::{flatten_ignition, lower_ignition};

use crate::{cloud_config::template, commands, includes::merging, lower, offline, spec};

/// Valid, and with so few names that any two collide.
fn config() -> impl Strategy<Value = Value> {
    let text = || option::of("[xy]".prop_map(|text| json!({"source": format!("data:,{text}")})));
    let nodes = btree_map("/[abc]", (0..4, option::of(256..260), text(), text()), 0..3);
    let users = btree_map("[uv]", (option::of("/[st]"), prop::collection::btree_set("[klm]", 0..3)), 0..2);
    (nodes, users).prop_map(|(nodes, users)| {
        let mut storage = json!({"files": [], "directories": [], "links": []});
        for (path, (kind, mode, contents, append)) in nodes {
            let (section, node) = match kind {
                0 => ("directories", json!({"path": path, "mode": mode})),
                1 => ("links", json!({"path": path, "target": "t"})),
                _ => ("files", json!({"path": path, "mode": mode, "contents": contents, "append": append.as_slice()})),
            };
            storage[section].as_array_mut().unwrap().push(node);
        }
        let users =
            users.iter().map(|(name, (shell, keys))| json!({"name": name, "shell": shell, "sshAuthorizedKeys": keys}));
        spec("3.4.0", json!({"storage": storage, "passwd": {"users": users.collect::<Value>()}}))
    })
}

/// Real keys, in any shape.
fn shapeless(keys: &'static str) -> impl Strategy<Value = Value> {
    let text = "(/dev/x|/f|a\\.service|xfs|data:,x|http://a/|gzip|root|0644|é|)".prop_map(Value::from);
    let leaf =
        prop_oneof![Just(Value::Null), any::<bool>().prop_map(Value::from), (-1..5000).prop_map(Value::from), text];
    let map = move |values| btree_map(keys, values, 0..4).prop_map(Value::from_iter);
    let inner = leaf
        .prop_recursive(2, 12, 3, move |inner| prop_oneof![vec(inner.clone(), 0..3).prop_map(Value::from), map(inner)]);
    vec(map(inner.boxed()), 0..3).prop_map(Value::from)
}

fn is_lowered_or_placed(text: impl ToString) -> bool {
    lower(text).err().is_none_or(|faults| !faults.is_empty() && !faults.iter().any(|fault| fault.starts_with("f: ")))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 128, ..Config::default() })]

    #[test]
    fn an_empty_config_changes_nothing_as_parent_or_child(config in config()) {
        let (empty, alone) = (spec("3.0.0", json!({})), commands(&config));
        prop_assert_eq!(&commands(merging(empty.clone(), std::slice::from_ref(&config))), &alone);
        prop_assert_eq!(&commands(merging(config, &[empty])), &alone);
    }

    #[test]
    fn a_child_decides_what_each_of_its_paths_is_and_holds(parent in config(), child in config()) {
        let merged = commands(merging(parent, std::slice::from_ref(&child)));
        for own in commands(child).as_array().unwrap().iter().filter(|command| command["path"].is_string()) {
            let found: Vec<&Value> = merged.as_array().unwrap().iter().filter(|command| command["path"] == own["path"]).collect();
            prop_assert_eq!((found.len(), &found[0]["type"]), (1, &own["type"]));
            prop_assert!(own["contents"].is_null() || found[0]["contents"] == own["contents"]);
        }
    }

    #[test]
    fn flattening_step_by_step_is_merging_at_once(parent in config(), children in vec(config(), 1..4)) {
        let flat = children.chunks(1).fold(parent.clone(), |parent, child| {
            flatten_ignition(&merging(parent, child).to_string(), offline).unwrap().0.parse().unwrap()
        });
        prop_assert_eq!(json!(lower_ignition(&flat.to_string()).unwrap().commands), commands(merging(parent, &children)));
    }

    #[test]
    fn any_ignition_is_lowered_or_refused_with_a_line(
        version in "(2\\.[13]|3\\.[05])\\.0",
        section in "files|links|disks|filesystems",
        list in shapeless("path|device|contents|source|append|mode|mount|format|partitions|size|sizeMiB|number|target"),
    ) {
        let config = spec(&version, json!({"storage": {section: list}}));
        prop_assert!(is_lowered_or_placed(config));
    }

    #[test]
    fn any_cloud_config_is_lowered_or_refused_with_a_line(
        module in "write_files|users|fs_setup|mounts|runcmd|ntp|packages|groups|apt_sources|user|ssh_authorized_keys",
        list in shapeless("path|name|content|encoding|permissions|owner|groups|sudo|device|filesystem|partition|source|key|filename|apt"),
        text in r"(\{\{|\}\}|\{%|%\}|if|for|set|end|in|v1|a|é|[ .=~|'(\[\]),1]){0,12}",
    ) {
        let config = format!("#cloud-config\n{module}: {list}");
        prop_assert!(is_lowered_or_placed(config) && is_lowered_or_placed(template(&text)));
    }
}
