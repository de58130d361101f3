//! An installation on loopback: a real broker, the controller, and agents as plain processes. Tests give these
//! agents only commands that change nothing.

use std::{
    net::TcpListener,
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicU16, Ordering},
};

use crate::{Background, Ran, built, eventually};

pub struct Site {
    pub controller: Option<Background>,
    pub broker: Option<Background>,
    pub port: u16,
    /// Where those that are started next come from.
    pub programs: PathBuf,
    scratch: tempfile::TempDir,
}

/// Below the ephemeral range, so that no connection takes it while a test has the broker down. The three
/// after it are free too: for HTTPS, routes and metrics.
fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let base = 20000 + (std::process::id() % 50) as u16 * 240;
    let mut ports = std::iter::repeat_with(|| base + NEXT.fetch_add(4, Ordering::Relaxed));
    ports.find(|port| (*port..port + 4).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok())).unwrap()
}

impl Site {
    /// With nothing started.
    pub fn initialize() -> Self {
        let site = Self::empty();
        site.slipway(&["init", "--port", &site.port.to_string()]).ok();
        site
    }

    /// With not even a directory.
    pub fn empty() -> Self {
        Self {
            controller: None,
            broker: None,
            port: free_port(),
            programs: built(),
            scratch: tempfile::tempdir().unwrap(),
        }
    }

    /// For `--metrics-listen`.
    pub fn metrics_address(&self) -> String {
        format!("127.0.0.1:{}", self.port + 3)
    }

    pub fn start() -> Self {
        let mut site = Self::initialize();
        site.start_broker();
        site.start_controller(&[]);
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        // The directory's name has what a careless quoting of it would trip on.
        let directory = self.directory();
        command
            .current_dir(self.scratch.path())
            .env("NATS_CONTEXT", directory.join("nats-context.json"))
            .env("SLIPWAY_DIR", directory);
        command.env("XDG_CONFIG_HOME", self.path("config")).env_remove("JOURNAL_STREAM").env_remove("NOTIFY_SOCKET");
        command
    }

    pub fn directory(&self) -> PathBuf {
        self.path("the \"site\" #1")
    }

    pub fn start_broker(&mut self) {
        let broker = Background::start(self.command(self.programs.join("slipway-controller")).arg("broker"), "");
        self.broker.insert(broker).await_output("Server is ready");
    }

    pub fn start_controller(&mut self, arguments: &[&str]) {
        self.spawn_controller(arguments).await_output("is ready, with");
    }

    pub fn spawn_controller(&mut self, arguments: &[&str]) -> &mut Background {
        self.controller
            .insert(Background::start(self.command(self.programs.join("slipway-controller")).args(arguments), ""))
    }

    pub fn slipway(&self, arguments: &[&str]) -> Ran {
        self.spawn_slipway(arguments).wait()
    }

    pub fn spawn_slipway(&self, arguments: &[&str]) -> Background {
        Background::start(self.command(self.programs.join("slipway")).args(arguments), "")
    }

    /// A line for a shell in which `nats` has the administrator's context.
    pub fn shell(&self, line: &str) -> Background {
        Background::start(self.command("sh").args(["-c", &format!("exec {line}")]), "")
    }

    pub fn token(&self, flags: &[&str]) -> String {
        self.slipway(&[&["token", "create", "--quiet"], flags].concat()).ok()
    }

    /// `machine` is the directory that stands for a machine.
    pub fn join(&self, machine: &str, token: &str, flags: &[&str]) -> Ran {
        Ran::of(
            self.command(self.programs.join("slipway-agent"))
                .args(["join", "-", "--no-service", "--dir", machine])
                .args(flags),
            token,
        )
    }

    pub fn enrol(&self, name: &str, labels: &str) {
        self.join(name, &self.token(&["--label", labels]), &["--name", name]).ok();
    }

    pub fn spawn_agent(&self, machine: &str) -> Background {
        self.spawn_agent_with(machine, &[])
    }

    pub fn spawn_agent_with(&self, machine: &str, flags: &[&str]) -> Background {
        Background::start(
            self.command(self.programs.join("slipway-agent")).args(["run", "--dir", machine]).args(flags),
            "",
        )
    }

    /// Enrols a node, and returns once the controller has its facts.
    pub fn node(&self, name: &str, labels: &str) -> Background {
        self.enrol(name, labels);
        let agent = self.spawn_agent(name);
        self.await_online(name);
        agent
    }

    /// Nodes `node-FIRST` and on, whose machines are simulated: every command succeeds without running.
    pub fn simulated_nodes(&self, labels: &str, first: u16, count: u16) -> Background {
        let (first, count) = (first.to_string(), count.to_string());
        let (root, token) = (self.path(&format!("from-{first}")), self.token(&["--label", labels, "--uses", &count]));
        std::fs::create_dir(&root).unwrap();
        let mut fleet = self.command(built().join("examples/fleet"));
        let mut nodes = Background::start(fleet.arg(root).args([&count, &first]), &token);
        nodes.await_output("are enrolled");
        nodes
    }

    pub fn await_online(&self, name: &str) {
        eventually(&format!("{name} is online"), || {
            let listed: serde_json::Value =
                serde_json::from_str(&self.slipway(&["node", "list", "-o", "json"]).stdout).unwrap_or_default();
            listed["nodes"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|node| node["name"] == name && node["online"] == true && node["cpus"] != 0)
        });
    }
}
