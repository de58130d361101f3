use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::*;

fn lower(storage: Value) -> Result<Lowered, Vec<String>> {
    let text = serde_json::to_string_pretty(&json!({"ignition": {"version": "3.3.0"}, "storage": storage})).unwrap();
    lower_ignition(&text).map_err(|faults| faults.iter().map(Fault::to_string).collect())
}

fn contents(resource: Value) -> Result<Vec<u8>, Vec<String>> {
    let lowered = lower(json!({"files": [{"path": "/f", "contents": resource}]}))?;
    let Command::File(file) = &lowered.commands[0] else { panic!("not a file") };
    Ok(file.contents.as_ref().unwrap().bytes().to_vec())
}

fn gzip(bytes: &[u8]) -> String {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    format!("data:;base64,{}", BASE64_STANDARD.encode(encoder.finish().unwrap()))
}

#[test]
fn decodes_data_urls() {
    assert_eq!(contents(json!({"source": "data:,a%20b+c?d%0A"})).unwrap(), b"a b+c?d\n");
    assert_eq!(contents(json!({"source": "data:text/plain;charset=utf-8;base64,AP8="})).unwrap(), [0, 255]);
    assert!(contents(json!({"source": "data:,#!/bin/sh"})).unwrap_err()[0].contains("percent-encoded"));
}

#[test]
fn checks_the_hash_of_the_uncompressed_bytes() {
    // The SHA-256 of "abc", from FIPS 180.
    let hash = json!({"hash": "sha256-ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"});
    let resource = |bytes| json!({"source": gzip(bytes), "compression": "gzip", "verification": hash});
    assert_eq!(contents(resource(b"abc")).unwrap(), b"abc");
    assert!(contents(resource(b"abd")).unwrap_err()[0].contains("do not have this hash"));
}

#[test]
fn refuses_a_gzip_bomb() {
    let bomb = json!({"source": gzip(&vec![0; resource::MAX_TOTAL + 1]), "compression": "gzip"});
    assert!(contents(bomb).unwrap_err()[0].contains("limit of 8 MiB"));
}

#[test]
fn names_every_fault_and_no_secret() {
    let remote = json!({"path": "/b", "contents": {"source": "https://user:hunter2@example.org/"}});
    let faults =
        lower(json!({"raid": [{}], "files": [{"path": "/a/../b"}, remote], "links": [{"path": "/c", "target": ""}]}));
    assert_eq!(
        faults.unwrap_err(),
        [
            "storage.raid: RAID is not set up on a running system",
            "storage.files[0].path: \"/a/../b\" must not contain \"..\"",
            "storage.files[1].contents.source: only data: URLs are supported",
            "storage.links[0].target: a link needs a path as its target",
        ]
    );
}

#[test]
fn warns_of_an_unknown_key_with_its_line() {
    let warnings = lower(json!({"files": [{"path": "/f", "mdoe": 420}]})).unwrap().warnings;
    assert_eq!(warnings[0].in_file("f"), "f:8:9: storage.files[0].mdoe: unknown key, which has no effect");
}

#[test]
fn makes_a_linked_parent_before_its_child_and_a_target_before_its_hard_link() {
    let links = json!([{"path": "/h", "target": "/l/f", "hard": true}, {"path": "/l", "target": "/opt"}]);
    let lowered = lower(json!({"files": [{"path": "/l/f"}], "links": links})).unwrap();
    assert_eq!(
        lowered.commands.iter().map(Command::to_string).collect::<Vec<_>>(),
        ["link /l", "file /l/f", "link /h"]
    );
}
