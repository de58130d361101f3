//! Running programs, and never leaving one behind.

use std::{
    fs::File,
    io::Write,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::NamedTempFile;

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command, input: &str) -> Self {
        Background::start(command, input).wait()
    }

    /// Its output, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout.trim_end().into()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    #[track_caller]
    pub fn fails(self, code: i32, saying: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(saying),
            "expected {code} and {saying:?}, got {:?}:\n{}\n{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self
    }
}

/// Killed when dropped.
pub struct Background {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Background {
    pub fn start(command: &mut Command, input: &str) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let appending = |file: &NamedTempFile| File::options().append(true).open(file.path()).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(appending(&stdout)).stderr(appending(&stderr)).spawn();
        let mut child = child.unwrap_or_else(|error| {
            panic!("cannot start {:?}: {error}; `make test` installs and builds it", command.get_program())
        });
        child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
        Self { child, stdout, stderr }
    }

    fn so_far(&self, code: Option<i32>) -> Ran {
        let read = |file: &NamedTempFile| String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).into_owned();
        Ran { code, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }

    pub fn output(&self) -> String {
        let Ran { stdout, stderr, .. } = self.so_far(None);
        stdout + &stderr
    }

    #[track_caller]
    pub fn await_output(&mut self, text: &str) {
        crate::eventually(&format!("{text:?} was printed"), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let is_there = self.output().contains(text);
            assert!(is_there || !has_ended, "it ended without {text:?}:\n{}", self.output());
            is_there
        });
    }

    pub fn wait(mut self) -> Ran {
        let status = self.child.wait().unwrap();
        self.so_far(status.code())
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn terminate(self) -> Ran {
        self.signal(Signal::SIGTERM);
        self.wait()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("--- a process had printed:\n{}", self.output());
        }
    }
}
