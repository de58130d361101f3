//! The one way to run another program: an argument vector, a clean environment, a deadline, bounded output.

use std::{
    collections::VecDeque,
    ffi::OsStr,
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use slipway_messages::values::last_lines;
use tracing::debug;

use super::Host;

/// Where systemd looks too, so that a unit starts the program that the facts describe.
const PATH: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

pub struct Program {
    command: Command,
    timeout: Duration,
    limit: usize,
    input: Vec<u8>,
}

pub struct Output {
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
    /// Why it did not succeed: "exited with status 1".
    pub failure: Option<String>,
    pub timed_out: bool,
}

impl Host {
    pub fn has_program(&self, name: &str) -> bool {
        self.find_program(name).is_some()
    }

    pub fn find_program(&self, name: &str) -> Option<String> {
        // Before version 255, systemd kept `systemd-cryptsetup` among its own helpers.
        let helpers: &[&str] = if name.starts_with("systemd-") { &["/usr/lib/systemd", "/lib/systemd"] } else { &[] };
        PATH.iter().chain(helpers).map(|directory| format!("{directory}/{name}")).find(|path| self.exists(path))
    }
}

impl Program {
    pub fn new<A: AsRef<OsStr>>(name: impl AsRef<OsStr>, arguments: impl IntoIterator<Item = A>) -> Self {
        let mut command = Command::new(name);
        command.args(arguments).env_clear().env("PATH", PATH.join(":")).env("LC_ALL", "C.UTF-8").current_dir("/");
        command.env("HOME", std::env::var_os("HOME").unwrap_or("/root".into())).stdin(Stdio::null()).process_group(0);
        Self { command, timeout: Duration::from_secs(60), limit: 8 << 20, input: Vec::new() }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Keeps only the last `limit` bytes of each stream.
    pub fn keep_last(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Gives it these bytes on standard input, which keeps a secret out of its arguments.
    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.command.stdin(Stdio::piped());
        Self { input: bytes.into(), ..self }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    fn name(&self) -> String {
        self.command.get_program().to_string_lossy().into_owned()
    }

    /// Without an argument that could be a script, a password's hash, or a URL with a token in it.
    fn for_log(&self) -> String {
        let is_plain =
            |word: &str| word.len() <= 200 && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./=,".contains(&b));
        let is_script =
            |index: usize| index > 0 && self.command.get_args().nth(index - 1).is_some_and(|word| word == "-c");
        let words = self.command.get_args().enumerate().map(|(index, word)| match word.to_str() {
            Some(word) if is_plain(word) && !is_script(index) => word,
            _ => "…",
        });
        words.fold(self.name(), |line, word| format!("{line} {word}"))
    }

    /// Starts it and lets it go, to outlive this process if need be.
    pub fn detach(mut self) -> Result<()> {
        let child = self.command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut child = child.with_context(|| format!("cannot start {}", self.name()))?;
        debug!("started {}", self.for_log());
        thread::spawn(move || child.wait());
        Ok(())
    }

    /// Its standard output, or an error with the end of its standard error.
    pub fn run(self) -> Result<String> {
        let name = self.name();
        let output = self.output()?;
        match output.failure {
            None => Ok(output.stdout),
            Some(failure) => {
                let tail: String = last_lines(&output.stderr, 8).iter().map(|line| format!("\n  {line}")).collect();
                bail!("{name} {failure}{tail}")
            }
        }
    }

    /// Fails only if the program cannot be started.
    pub fn output(mut self) -> Result<Output> {
        let child = self.command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start {}", self.name()))?;
        let group = Pid::from_raw(child.id() as i32);
        if let Some(mut stdin) = child.stdin.take() {
            let input = std::mem::take(&mut self.input);
            thread::spawn(move || stdin.write_all(&input));
        }
        let (reading, all_read) = mpsc::channel::<()>();
        let stdout = Tail::follow(child.stdout.take().expect("piped"), self.limit, reading.clone());
        let stderr = Tail::follow(child.stderr.take().expect("piped"), self.limit, reading);

        let (exited, exit) = mpsc::channel();
        thread::spawn(move || exited.send(child.wait()));
        let ended = exit.recv_timeout(self.timeout);
        let timed_out = ended.is_err();
        let (exit_code, failure) = match ended {
            Ok(status) => match status? {
                status if status.success() => (Some(0), None),
                status => (
                    status.code(),
                    Some(
                        status.code().map_or(format!("ended by {status}"), |code| format!("exited with status {code}")),
                    ),
                ),
            },
            Err(_) => {
                killpg(group, Signal::SIGKILL).ok();
                exit.recv_timeout(Duration::from_secs(5)).ok();
                (None, Some(format!("did not end within {} s, and was killed", self.timeout.as_secs())))
            }
        };
        debug!("ran {}: {}", self.for_log(), failure.as_deref().unwrap_or("it succeeded"));
        // A process that it left behind may hold the pipes open for ever.
        all_read.recv_timeout(Duration::from_secs(2)).ok();
        let ((stdout, cut_out), (stderr, cut_err)) = (Tail::take(&stdout), Tail::take(&stderr));
        Ok(Output { exit_code, stdout, stderr, truncated: cut_out || cut_err, failure, timed_out })
    }
}

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    truncated: bool,
}

impl Tail {
    /// Drops `reading` at the end of the stream.
    fn follow(mut stream: impl Read + Send + 'static, limit: usize, reading: mpsc::Sender<()>) -> Arc<Mutex<Self>> {
        let shared = Arc::<Mutex<Self>>::default();
        let tail = shared.clone();
        thread::spawn(move || {
            let mut buffer = [0; 16384];
            while let Ok(count @ 1..) = stream.read(&mut buffer) {
                let mut tail = tail.lock().expect("nothing panics with this lock");
                tail.bytes.extend(&buffer[..count]);
                let excess = tail.bytes.len().saturating_sub(limit);
                tail.bytes.drain(..excess);
                tail.truncated |= excess > 0;
            }
            drop(reading);
        });
        shared
    }

    fn take(shared: &Mutex<Self>) -> (String, bool) {
        let mut tail = shared.lock().expect("nothing panics with this lock");
        (String::from_utf8_lossy(tail.bytes.make_contiguous()).into_owned(), tail.truncated)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_ends_with_what_the_program_said() {
        let error = Program::new("sh", ["-c", "echo why >&2; exit 3"]).run().unwrap_err();
        assert_eq!(error.to_string(), "sh exited with status 3\n  why");
    }

    #[test]
    fn keeps_the_end_of_a_long_output() {
        let output = Program::new("seq", ["100000"]).keep_last(13).output().unwrap();
        assert_eq!((output.stdout.as_str(), output.truncated), ("99999\n100000\n", true));
    }

    #[test]
    fn kills_a_program_at_its_deadline() {
        let output =
            Program::new("sh", ["-c", "sleep 600 & wait"]).timeout(Duration::from_millis(50)).output().unwrap();
        assert!(output.failure.unwrap().contains("was killed"));
    }
}
