//! What the architecture promises of the code.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    process::Command,
};

use slipway_tests::{Ran, repository};

fn linked_by(package: &str) -> BTreeSet<String> {
    let arguments = ["tree", "--locked", "--offline", "--edges", "normal", "--prefix", "none", "--package", package];
    let tree = Ran::of(Command::new(env!("CARGO")).args(arguments).current_dir(repository()), "").ok();
    tree.lines().filter_map(|line| line.split(' ').next()).map(Into::into).collect()
}

#[test]
fn the_model_and_the_planner_cannot_reach_the_network() {
    let daemon = linked_by("slipway-controller");
    for package in ["slipway-model", "slipway-planner"] {
        let linked = linked_by(package);
        for library in ["tokio", "kube", "reqwest", "async-nats"] {
            assert!(daemon.contains(library) && !linked.contains(library), "{package} and {library}");
        }
    }
}

#[test]
fn the_command_line_links_neither_the_daemon_nor_the_planner() {
    let linked = linked_by("slipway-cli");
    assert!(linked.contains("slipway-model"));
    assert!(!linked.contains("slipway-controller") && !linked.contains("slipway-planner"));
}

fn source_under(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_under(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

/// The first name of each path that begins with `crate::`, also within braces.
fn modules_named(source: &str) -> BTreeSet<String> {
    let first_name = |path: &str| path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut names = BTreeSet::new();
    for path in source.split("crate::").skip(1) {
        names.insert(first_name(path));
        let mut depth = 0;
        for (index, character) in path.char_indices() {
            match character {
                '{' => depth += 1,
                '}' => depth -= 1,
                _ => {}
            }
            if depth == 0 {
                break;
            } else if depth == 1 && matches!(character, '{' | ',') {
                names.insert(first_name(&path[index + 1..]));
            }
        }
    }
    names
}

#[test]
fn the_daemons_modules_form_no_circle() {
    let mut imports = BTreeMap::new();
    for entry in std::fs::read_dir(repository().join("controller/src")).unwrap() {
        let path = entry.unwrap().path();
        imports.insert(path.file_stem().unwrap().to_str().unwrap().to_owned(), modules_named(&source_under(&path)));
    }
    assert!(imports["api"].contains("clusters") && imports["clusters"].contains("fleet"));
    // A module that imports none of those that are left is in no circle.
    while let Some(name) = imports
        .iter()
        .find(|(name, used)| used.iter().all(|other| other == *name || !imports.contains_key(other)))
        .map(|(name, _)| name.clone())
    {
        imports.remove(&name);
    }
    assert!(imports.is_empty(), "these are in a circle, or import one: {imports:#?}");
}
