//! Cluster API manifests and kubeadm's configuration, through the built `slipway` command.

mod corpus;
mod faults;
mod kubeadm;
mod reading;
mod templates;

use std::process::Command;

const EXAMPLE: &str = include_str!("../../../examples/cluster-api.yaml");
const KEYS: [(&str, &str); 2] = [("HCS_ACCESS_KEY", "hunter2-access"), ("HCS_SECRET_KEY", "hunter2-secret")];

#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

/// On the file `c.yaml`, with no other variables than these.
fn slipway(arguments: &[&str], manifest: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Ran {
    let scratch = tempfile::tempdir().unwrap();
    std::fs::write(scratch.path().join("c.yaml"), manifest).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_slipway"));
    command.current_dir(&scratch).env_clear().envs(variables.iter().copied()).env("SLIPWAY_DIR", "dir");
    let output = command.args(arguments).args(["-f", "c.yaml"]).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let ran = Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) };
    assert!(!format!("{ran:?}").contains("hunter2"), "a secret is printed: {ran:?}");
    ran
}

impl Ran {
    #[track_caller]
    fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    fn errors(&self) -> Vec<&str> {
        assert_eq!((self.code, self.stdout.as_str()), (Some(2), ""), "{}", self.stderr);
        self.stderr.lines().filter_map(|line| line.strip_prefix("error: ")).collect()
    }
}

/// The same for two files that mean the same.
#[track_caller]
fn digest(manifest: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> String {
    let ran = slipway(&["validate", "-o", "json"], manifest, variables).ok();
    serde_json::from_str::<serde_json::Value>(&ran.stdout).unwrap()["digest"].as_str().unwrap().into()
}

/// With the first of each text replaced.
#[track_caller]
fn edited(text: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(text.into(), |text: String, (old, new)| {
        assert!(text.contains(old), "{old}");
        text.replacen(old, new, 1)
    })
}
