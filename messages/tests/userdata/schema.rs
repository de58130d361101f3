//! cloud-init's own schema and examples, from Debian's package.

use std::{collections::BTreeSet, env, fs, path::PathBuf};

use serde_json::Value;
use slipway_messages::userdata::Treatment;

use crate::{assert_refused, cloud_config, lower, names, warnings};

/// Where `scripts/install-tools cloud-init` puts them.
fn unpacked() -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    cache.join("slipway/cloud-init")
}

/// The path of each key that a part of the schema names. A list stands for its items.
fn keys<'a>(schema: &'a Value, part: &'a Value, path: &[&'a str], found: &mut BTreeSet<Vec<&'a str>>) {
    let referred = part["$ref"].as_str().map(|pointer| schema.pointer(&pointer[1..]).unwrap());
    let choices = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| part[key].as_array()).flatten();
    for same in referred.into_iter().chain(choices).chain(part.get("items")) {
        keys(schema, same, path, found);
    }
    for (key, inner) in part["properties"].as_object().into_iter().flatten() {
        let path = [path, &[key.as_str()]].concat();
        keys(schema, inner, &path, found);
        found.insert(path);
    }
    let patterned = part["patternProperties"].as_object().into_iter().flat_map(|patterns| patterns.values());
    for inner in patterned.chain(part.get("additionalProperties")) {
        keys(schema, inner, &[path, &["*"]].concat(), found);
    }
}

#[test]
#[ignore = "long"]
fn every_key_of_cloud_inits_schema_has_a_treatment() {
    let schema = serde_json::from_slice(&fs::read(unpacked().join("schema.json")).unwrap()).unwrap();
    let mut found = BTreeSet::new();
    keys(&schema, &schema, &[], &mut found);
    assert!(found.contains(&vec!["apt", "sources", "*", "keyid"]));
    let unknown = Vec::from_iter(found.iter().filter(|path| Treatment::of(path).is_none()));
    assert!(unknown.is_empty(), "{unknown:?}");

    // What is said to be honoured is read, and so no module lets this pass.
    for key in found.iter().filter(|path| path.len() == 1).map(|path| path[0]) {
        let config = cloud_config(&format!("{key}: [[[{{a: b}}]]]"));
        match Treatment::of(&[key]).unwrap() {
            Treatment::Honoured | Treatment::Like(_) => assert_refused(config, "expected"),
            Treatment::NoEffect(why) => assert_eq!(warnings(config), [format!("f:2:1: {key}: has no effect: {why}")]),
            Treatment::Refused(help) => assert_refused(config, &format!("f:2:1: {key}: not supported\nhelp: {help}")),
        }
    }
}

#[test]
#[ignore = "long"]
fn accepts_cloud_inits_ordinary_examples_and_says_on_which_line_it_refuses_others() {
    let mut accepted = BTreeSet::new();
    for entry in fs::read_dir(unpacked().join("examples")).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let Some(topic) = name.strip_prefix("cloud-config-").and_then(|name| name.strip_suffix(".txt")) else {
            continue;
        };
        let text = fs::read_to_string(entry.path()).unwrap();
        if !text.starts_with("#cloud-config\n") {
            continue;
        }
        match lower(text) {
            Ok(_) => _ = accepted.insert(topic.to_owned()),
            Err(faults) => assert!(!faults.iter().any(|fault| fault.starts_with("f: ")), "{name}: {faults:?}"),
        }
    }
    for topic in ["boot-cmds", "install-packages", "run-cmds", "update-apt", "update-packages"] {
        assert!(accepted.contains(topic), "{topic} is not among {accepted:?}");
    }
}

#[test]
fn a_key_that_asks_for_nothing_is_neither_refused_nor_warned_of() {
    let config =
        cloud_config("disable_ec2_metadata: false\nsnap: {}\nresize_rootfs: no\nca_certs: {remove-defaults: no}");
    assert_eq!((names(&config), warnings(&config)), (vec![], vec![]));
}

#[test]
fn suggests_the_key_that_was_meant() {
    assert_refused(
        cloud_config("write-files: []"),
        "f:2:1: write-files: cloud-init has no such module; did you mean write_files?",
    );
    assert_eq!(
        warnings(cloud_config("apt:\n  sources:\n    a.list: {sorce: x}")),
        ["f:4:14: apt.sources.a.list.sorce: unknown key, which has no effect; did you mean source?"]
    );
}
