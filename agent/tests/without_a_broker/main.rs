//! `facts`, `check` and `apply`, through the built agent, under a root directory.

mod accounts;
mod cloud_config;
mod corpus;
mod facts;
mod files;
mod modes;
mod remote;
#[path = "../../../messages/download/tests/server/mod.rs"]
mod server;
mod upstream;

use std::{
    fs,
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

struct Root(tempfile::TempDir);

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Root {
    fn new() -> Self {
        let root = Self(tempfile::tempdir().unwrap());
        fs::create_dir(root.path("")).unwrap();
        root
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join("root").join(inside)
    }

    fn write(&self, inside: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(inside).parent().unwrap()).unwrap();
        fs::write(self.path(inside), contents).unwrap();
    }

    fn read(&self, inside: &str) -> String {
        fs::read_to_string(self.path(inside)).unwrap()
    }

    fn is_untouched(&self) -> bool {
        fs::read_dir(self.path("")).unwrap().count() == 0
    }

    /// The mode, uid and gid.
    fn attributes(&self, inside: &str) -> (u32, u32, u32) {
        let found = fs::symlink_metadata(self.path(inside)).unwrap();
        (found.mode() & 0o7777, found.uid(), found.gid())
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slipway-agent"));
        // With no proxy of this machine's, and none of its CAs.
        command.env_clear().env("SSL_CERT_FILE", "/dev/null");
        let output = command.current_dir(self.0.path()).args(arguments).args(["--root", "root"]).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    fn json(&self, arguments: &[&str]) -> (i32, Value) {
        let ran = self.run(&[arguments, &["-o", "json"]].concat());
        (ran.code, serde_json::from_str(&ran.stdout).expect(&ran.stderr))
    }

    fn apply(&self, input: impl ToString, flags: &[&str]) -> Ran {
        fs::write(self.0.path().join("input"), input.to_string()).unwrap();
        self.run(&[&["apply", "input"], flags].concat())
    }

    /// Applies twice, and requires that the second time changes nothing.
    fn converge(&self, input: impl ToString) {
        let first = self.apply(input.to_string(), &[]);
        assert_eq!(first.code, 0, "{}", first.stderr);
        let second = self.apply(input, &[]);
        assert!(second.stdout.ends_with("Nothing to change.\n"), "{}{}", second.stdout, second.stderr);
    }
}

impl Ran {
    #[track_caller]
    fn fails(&self, code: i32, saying: &str) {
        assert!(self.code == code && self.stderr.contains(saying), "{}: {}{}", self.code, self.stdout, self.stderr);
    }
}

/// The shadow tools work under a root directory by chroot, which only root may do.
fn is_root() -> bool {
    let is_root = nix::unistd::geteuid().is_root();
    if !is_root {
        writeln!(std::io::stderr(), "SKIPPED: {}, which needs root", std::thread::current().name().unwrap()).ok();
    }
    is_root
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn data_url(bytes: impl AsRef<[u8]>) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(bytes))
}

fn ignition(storage: Value) -> Value {
    json!({"ignition": {"version": "3.4.0"}, "storage": storage})
}

fn corpus(part: &str) -> Option<PathBuf> {
    let corpus = std::env::var_os("SLIPWAY_CORPUS").map(|corpus| Path::new(&corpus).join(part));
    if corpus.is_none() {
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "SKIPPED: the {part} corpus, since SLIPWAY_CORPUS is not set").ok();
    }
    corpus
}
