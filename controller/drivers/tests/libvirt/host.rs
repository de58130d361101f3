//! A real libvirtd and QEMU, in namespaces of their own, and the ways to reach them.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Host {
    child: Child,
    directory: TempDir,
}

impl Host {
    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new(if nix::unistd::geteuid().is_root() { "env" } else { "sudo" });
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/lab/lab")).arg("libvirtd");
        let child = command.arg(directory.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut host = Self { child, directory };
        host.await_boot();
        host
    }

    fn await_boot(&mut self) {
        let mut line = String::new();
        BufReader::new(self.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
    }

    pub fn cycle_power(&mut self) {
        writeln!(self.child.stdin.as_mut().unwrap()).unwrap();
        self.await_boot();
    }

    pub fn power_off(&mut self) {
        drop(self.child.stdin.take());
        self.child.wait().ok();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn source(&self, name: &str) -> Value {
        json!({"content": fs::read_to_string(self.path(name)).unwrap()})
    }

    pub fn uri(&self) -> String {
        format!("qemu:///system?socket={}", self.path("unix").display())
    }

    /// As its administrator.
    #[track_caller]
    pub fn virsh(&self, command: &str) -> String {
        let ran = Command::new("virsh").args(["-q", "-c", &self.uri(), command]).env("LC_ALL", "C").output();
        let ran = ran.expect("`scripts/install-tools libvirt` installs virsh");
        assert!(ran.status.success(), "{command}: {}", String::from_utf8_lossy(&ran.stderr));
        String::from_utf8(ran.stdout).unwrap().trim().into()
    }

    /// For a command that ends in a file to read.
    #[track_caller]
    pub fn virsh_with(&self, command: &str, contents: &str) {
        fs::write(self.path("given"), contents).unwrap();
        self.virsh(&format!("{command} {}", self.path("given").display()));
    }

    /// Leaves the start of the volume in the file that it names.
    pub fn download(&self, volume: &str) -> PathBuf {
        let file = self.path("downloaded");
        self.virsh(&format!("vol-download --pool default --length 1000000 {volume} {}", file.display()));
        file
    }

    /// Its domains, and the files of its pools but the image.
    pub fn things(&self) -> Vec<String> {
        let all =
            self.virsh("list --all --name; pool-refresh default; pool-refresh fast; vol-list default; vol-list fast");
        let names = all.lines().filter_map(|line| line.split_whitespace().next());
        names.filter(|name| *name != "debian.qcow2").map(String::from).collect()
    }

    /// A port on the loopback that leads to the socket `ssh` or `tls`.
    pub fn line(&self, socket: &str) -> Line {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let line = Line { port: listener.local_addr().unwrap().port(), allowance: Arc::new(Mutex::new(WHOLE)) };
        let (allowance, socket) = (line.allowance.clone(), self.path(socket));
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let mut left = allowance.lock().unwrap();
                let Some(connections) = left.connections.checked_sub(1) else { continue };
                left.connections = connections;
                client.set_nodelay(true).unwrap();
                let (server, bytes) = (UnixStream::connect(&socket).unwrap(), left.bytes);
                let (mut to_client, mut from_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                thread::spawn(move || {
                    relay(&mut from_server, &mut to_client);
                    to_client.shutdown(Shutdown::Both).ok();
                });
                thread::spawn(move || {
                    relay(&mut client.take(bytes), &mut &server);
                    server.shutdown(Shutdown::Both).ok();
                });
            }
        });
        line
    }
}

/// Behind `dyn`, so that `copy` passes each read on at once and does not splice.
fn relay(from: &mut dyn Read, to: &mut dyn Write) {
    io::copy(from, to).ok();
}

impl Drop for Host {
    fn drop(&mut self) {
        self.power_off();
    }
}

/// What a line lets through before it breaks.
pub struct Allowance {
    /// Each run of virsh makes one.
    pub connections: usize,
    /// From the client, in each connection.
    pub bytes: u64,
}

pub const WHOLE: Allowance = Allowance { connections: usize::MAX, bytes: u64::MAX };

pub struct Line {
    pub port: u16,
    allowance: Arc<Mutex<Allowance>>,
}

impl Line {
    pub fn allow(&self, allowance: Allowance) {
        *self.allowance.lock().unwrap() = allowance;
    }
}
