//! Other projects' Ignition configs.

use std::{fs, path::PathBuf};

use serde_json::Value;

use crate::{
    Root, corpus, gzip, is_root,
    server::{Http, Https, reply},
};

pub fn configs() -> Vec<PathBuf> {
    let files = corpus("ignition").into_iter().flat_map(|corpus| fs::read_dir(corpus).unwrap());
    files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "ign")).collect()
}

/// Points each remote source at `server`, by its last name, and drops its hash.
fn bring_home(value: &mut Value, server: &str) {
    if let Some(url) = value["source"].as_str().filter(|url| url.starts_with("http")) {
        value["source"] = format!("{server}/{}", url.rsplit('/').next().unwrap()).into();
        value["verification"] = Value::Null;
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| bring_home(item, server)),
        Value::Object(fields) => fields.values_mut().for_each(|field| bring_home(field, server)),
        _ => {}
    }
}

#[test]
fn applies_or_refuses_by_name_every_ignition_of_the_corpus() {
    if !is_root() {
        return;
    }
    let authority = Https::start(&[]).authority.clone();
    let server = Http::start(move |target, _| {
        let config = r#"{"ignition": {"version": "3.0.0"}, "storage": {"files": [{"path": "/fetched"}]}}"#;
        let body = if target.contains(".pem") { authority.as_bytes() } else { config.as_bytes() };
        reply("200 OK", if target.ends_with(".gz") { gzip(body) } else { body.into() })
    });
    for file in configs() {
        let mut config: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        bring_home(&mut config, &server.url);
        let root = Root::new();
        // Flatcar and Fedora CoreOS come with this user.
        root.write("etc/passwd", "core:x:500:500::/home/core:/bin/sh\n");
        root.write("etc/group", "core:x:500:\n");
        let ran = root.apply(&config, &[]);
        println!("{}: {}", file.display(), if ran.code == 0 { &ran.stdout } else { &ran.stderr });
        if ran.code == 0 {
            assert!(root.apply(&config, &[]).stdout.ends_with("Nothing to change.\n"), "{file:?}");
            assert_eq!(root.path("fetched").exists(), config.to_string().contains(&server.url), "{file:?}");
        } else {
            let stated = if ran.code == 2 { "running system" } else { "nothing is formatted or mounted under --root" };
            assert!(ran.stderr.contains(stated), "{file:?}: {}", ran.stderr);
            assert_eq!(fs::read_dir(root.path("")).unwrap().count(), 1, "{file:?}");
        }
    }
}
