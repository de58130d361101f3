//! cloud-init's own schema and examples, and other projects' cloud-configs.

use std::{collections::BTreeSet, fs, io::Write, path::PathBuf};

use serde_json::Value;
use slipway_messages::userdata::Treatment;

use crate::{assert_refused, cloud_config, lower, names, warnings};

/// The files in a directory of the corpus that end so. None if there is no corpus.
fn corpus(directory: &str, ending: &str) -> Vec<PathBuf> {
    let Some(corpus) = std::env::var_os("SLIPWAY_CORPUS") else {
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "SKIPPED: the {directory} corpus, since SLIPWAY_CORPUS is not set").ok();
        return Vec::new();
    };
    let files = fs::read_dir(PathBuf::from(corpus).join(directory)).unwrap().map(|entry| entry.unwrap().path());
    let files = Vec::from_iter(files.filter(|path| path.extension().is_some_and(|end| end == ending)));
    assert!(!files.is_empty(), "the corpus has no {directory}/*.{ending}");
    files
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
fn every_key_of_cloud_inits_schema_has_a_treatment() {
    for file in corpus("cloud-config", "json") {
        let (schema, mut found) = (serde_json::from_slice(&fs::read(&file).unwrap()).unwrap(), BTreeSet::new());
        keys(&schema, &schema, &[], &mut found);
        assert!(found.contains(&vec!["apt", "sources", "*", "keyid"]), "{file:?}");
        let unknown = Vec::from_iter(found.iter().filter(|path| Treatment::of(path).is_none()));
        assert!(unknown.is_empty(), "{file:?}: {unknown:?}");

        // What is said to be honoured is read, and so no module lets this pass.
        let mut counts = [0; 3];
        for key in found.iter().filter(|path| path.len() == 1).map(|path| path[0]) {
            let config = cloud_config(&format!("{key}: [[[{{a: b}}]]]"));
            match Treatment::of(&[key]).unwrap() {
                Treatment::Honoured | Treatment::Like(_) => {
                    assert_refused(config, "expected");
                    counts[0] += 1;
                }
                Treatment::NoEffect(why) => {
                    assert_eq!(warnings(config), [format!("f:2:1: {key}: has no effect: {why}")]);
                    counts[1] += 1;
                }
                Treatment::Refused(help) => {
                    assert_refused(config, &format!("f:2:1: {key}: not supported\nhelp: {help}"));
                    counts[2] += 1;
                }
            }
        }
        println!("{file:?}: {} keys; at the top, honoured, without effect and refused: {counts:?}", found.len());
    }
}

#[test]
fn accepts_most_public_files_and_says_on_which_line_it_refuses_the_others() {
    for directory in ["cloud-config", "cloud-config/examples"] {
        let (files, mut refused) = (corpus(directory, "yaml"), 0);
        for file in &files {
            let Err(faults) = lower(fs::read_to_string(file).unwrap()) else { continue };
            assert!(!faults.iter().any(|fault| fault.starts_with("f: ")), "{file:?}: {faults:?}");
            refused += 1;
        }
        assert!(refused * 2 <= files.len(), "{directory}: {refused} of {} are refused", files.len());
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
