//! Ignition and cloud-config, lowered through the crate's public functions.

mod accounts;
mod apt;
mod cloud_config;
mod ignition;
mod includes;
mod properties;
mod schema;
mod system;

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use slipway_messages::{
    command::{Command, Remote},
    document::Fault,
    userdata::{self, HostVariables, Lowered},
};

fn offline(_: &Remote) -> Result<Vec<u8>, String> {
    Err("offline".into())
}

fn texts(faults: Vec<Fault>) -> Vec<String> {
    faults.iter().map(|fault| fault.in_file("f")).collect()
}

fn lower(file: impl ToString) -> Result<Lowered, Vec<String>> {
    let host = || HostVariables {
        hostname: "n1.example.org".into(),
        address: Some([192, 0, 2, 7].into()),
        instance_id: "i-1".into(),
    };
    userdata::lower(file.to_string().as_bytes(), host, offline).map_err(texts)
}

/// As an agent is sent them.
#[track_caller]
fn commands(file: impl ToString) -> Value {
    let commands = lower(file).unwrap().commands;
    assert_eq!(serde_json::from_value::<Vec<Command>>(json!(commands)).unwrap(), commands);
    json!(commands)
}

#[track_caller]
fn names(file: impl ToString) -> Vec<String> {
    lower(file).unwrap().commands.iter().map(Command::to_string).collect()
}

#[track_caller]
fn warnings(file: impl ToString) -> Vec<String> {
    texts(lower(file).unwrap().warnings)
}

#[track_caller]
fn assert_refused(file: impl ToString, saying: &str) {
    let faults = lower(file).unwrap_err().join("\n");
    assert!(faults.contains(saying) && !faults.contains("hunter2"), "expected {saying:?} in {faults:.500}");
}

fn spec(version: &str, mut sections: Value) -> Value {
    sections["ignition"]["version"] = version.into();
    sections
}

fn data_url(bytes: impl AsRef<[u8]>) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(bytes))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn cloud_config(body: &str) -> String {
    format!("#cloud-config\n{body}\n")
}

/// The command that plans call by this name.
#[track_caller]
fn command(file: &str, name: &str) -> Value {
    let commands = lower(file).unwrap().commands;
    json!(commands.iter().find(|command| command.to_string() == name).expect(name))
}

/// The text of a script, which the shell has read and not run.
#[track_caller]
fn script(file: &str, name: &str) -> String {
    let text = command(file, name)["script"].as_str().unwrap().to_owned();
    assert!(std::process::Command::new("/bin/sh").args(["-n", "-c", &text]).status().unwrap().success(), "{text}");
    text
}
