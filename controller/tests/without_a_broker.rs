//! What the built programs do before there is a broker.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Output},
};

fn slipway(directory: &Path, arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_slipway"))
        .current_dir(directory)
        .env("SLIPWAY_DIR", "dir")
        .args(arguments)
        .output()
        .unwrap()
}

fn stderr(output: &Output) -> &str {
    str::from_utf8(&output.stderr).unwrap()
}

#[test]
fn init_keeps_its_secrets_private_and_never_replaces_them() {
    let scratch = tempfile::tempdir().unwrap();
    assert!(slipway(scratch.path(), &["init"]).status.success());
    for secret in ["controller/keys.json", "admin.creds", "broker/nats-server.conf"] {
        assert_eq!(fs::metadata(scratch.path().join("dir").join(secret)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    let keys = || fs::read(scratch.path().join("dir/controller/keys.json")).unwrap();
    let (before, again) = (keys(), slipway(scratch.path(), &["init"]));
    assert!(again.status.code() == Some(1) && stderr(&again).contains("already holds an installation"));
    assert_eq!(keys(), before);
}

#[test]
fn a_missing_or_old_nats_server_gets_an_error_that_says_how_to_install_one() {
    let scratch = tempfile::tempdir().unwrap();
    slipway(scratch.path(), &["init"]);
    let start = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slipway-controller"));
        command
            .current_dir(scratch.path())
            .env("PATH", scratch.path())
            .args(["--dir", "dir", "--with-broker"])
            .output()
            .unwrap()
    };
    // /usr/sbin is searched whatever the PATH.
    if !Path::new("/usr/sbin/nats-server").exists() {
        assert!(stderr(&start()).contains("nats-server is not on the PATH\nhelp: install nats-server 2.10 or later"));
    }
    // Written by another process, so that no thread of this one forks with the file still open.
    let script = "printf '#!/bin/sh\\necho nats-server: v2.9.10\\n' >nats-server; chmod +x nats-server";
    Command::new("sh").current_dir(scratch.path()).args(["-c", script]).status().unwrap();
    let output = start();
    assert!(
        output.status.code() == Some(1) && stderr(&output).contains("v2.9.10 is too old\nhelp: install"),
        "{output:?}"
    );
}

#[test]
fn prints_a_schema_and_completions() {
    let schema: serde_json::Value = serde_json::from_slice(&slipway(Path::new("/"), &["schema"]).stdout).unwrap();
    assert_eq!(schema["required"], serde_json::json!(["apiVersion", "kind", "metadata", "spec"]));
    assert!(
        String::from_utf8(slipway(Path::new("/"), &["completions", "bash"]).stdout).unwrap().contains("kubeconfig")
    );
}

#[test]
fn the_catalogue_is_listed_with_no_installation() {
    let listed = slipway(tempfile::tempdir().unwrap().path(), &["addon", "list"]);
    assert!(listed.status.success() && stderr(&listed).is_empty());
    assert_eq!(
        str::from_utf8(&listed.stdout).unwrap().lines().filter(|line| line.contains(" storage-class ")).count(),
        3
    );
}

#[test]
fn a_kubeconfig_that_runs_a_program_or_trusts_anyone_is_not_registered() {
    let scratch = tempfile::tempdir().unwrap();
    for (cluster, user, cause) in [
        ("", "exec: {command: sh}", "its user has `exec`"),
        ("insecure-skip-tls-verify: true", "token: hunter2", "verifies the server"),
        ("", "client-key-data: hunter2", "client-key-data is not PEM"),
    ] {
        let config = format!(
            "current-context: a\ncontexts: [{{name: a, context: {{cluster: a, user: a}}}}]\n\
             clusters: [{{name: a, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\nusers: [{{name: a, user: {{{user}}}}}]"
        );
        fs::write(scratch.path().join("k"), config).unwrap();
        let ran = slipway(scratch.path(), &["cluster", "register", "a", "--kubeconfig", "k"]);
        assert!(
            ran.status.code() == Some(2) && stderr(&ran).contains(cause) && !stderr(&ran).contains("hunter2"),
            "{}",
            stderr(&ran)
        );
    }
}
