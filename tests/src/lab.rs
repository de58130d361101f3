//! Lab hosts, through `tests/lab/lab`.

use std::{
    io::Write,
    path::Path,
    process::Command,
    sync::{Mutex, MutexGuard},
};

use crate::{Background, Ran, built, repository};

/// One cluster is all that two cores carry.
static ALONE: Mutex<()> = Mutex::new(());

/// Removed when dropped.
pub struct Lab {
    _alone: MutexGuard<'static, ()>,
    /// Variables for the lab's script.
    settings: Vec<String>,
}

pub struct Vm {
    running: Background,
    _job: tempfile::TempDir,
}

impl Vm {
    /// The output of its job, which must succeed.
    #[track_caller]
    pub fn finish(self) -> String {
        self.running.wait().ok()
    }
}

/// See [`Lab::on_failure`].
#[must_use = "it acts when it is dropped"]
pub struct OnFailure<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnFailure<F> {
    fn drop(&mut self) {
        if std::thread::panicking() && !is_kept() {
            (self.0)();
        }
    }
}

pub(crate) fn is_kept() -> bool {
    std::env::var_os("SLIPWAY_TEST_KEEP").is_some()
}

fn lab_name() -> String {
    std::env::var("SLIPWAY_TEST_LAB").unwrap_or("test".into())
}

fn script(name: &str, arguments: &[&str]) -> Command {
    script_with(&[], name, arguments)
}

fn script_with(settings: &[String], name: &str, arguments: &[&str]) -> Command {
    let is_root = nix::unistd::geteuid().is_root();
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.args(if is_root { &[][..] } else { &["--non-interactive", "env"] });
    command.args([format!("SLIPWAY_LAB={}", lab_name()), "SLIPWAY_LAB_KUBERNETES=".into()]).args(settings);
    command.arg(repository().join("tests/lab").join(name)).args(arguments);
    command
}

impl Lab {
    /// None where this machine cannot host the lab, which in CI is a failure.
    pub fn up(hosts: &[&str]) -> Option<Self> {
        Self::with_versions("", hosts)
    }

    /// With these versions of Kubernetes, rather than the lab's default.
    pub fn with_versions(versions: &str, hosts: &[&str]) -> Option<Self> {
        Self::with(vec![format!("SLIPWAY_LAB_KUBERNETES={versions}")], hosts)
    }

    /// The same, with kubeadm's own etcd for each, and current releases of containerd, runc and the CNI plugins.
    pub fn with_current(versions: &str, hosts: &[&str]) -> Option<Self> {
        Self::with(vec![format!("SLIPWAY_LAB_KUBERNETES={versions}"), "SLIPWAY_LAB_CURRENT=1".into()], hosts)
    }

    /// With the images and manifests of the catalogue's add-ons.
    pub fn with_addons(hosts: &[&str]) -> Option<Self> {
        Self::with(vec!["SLIPWAY_LAB_ADDONS=1".into()], hosts)
    }

    /// With those of the add-ons for NetworkPolicy, load balancers and ingress.
    pub fn with_network_addons(hosts: &[&str]) -> Option<Self> {
        Self::with(vec!["SLIPWAY_LAB_NETWORK_ADDONS=1".into()], hosts)
    }

    /// With libvirt and QEMU on each host.
    pub fn with_libvirt(hosts: &[&str]) -> Option<Self> {
        Self::with(vec!["SLIPWAY_LAB_LIBVIRT=1".into()], hosts)
    }

    /// With blank disks of these sizes, such as `1G 2G`, on each node.
    pub fn with_disks(sizes: &str, hosts: &[&str]) -> Option<Self> {
        Self::with(vec![format!("SLIPWAY_LAB_DISKS={sizes}")], hosts)
    }

    fn with(settings: Vec<String>, hosts: &[&str]) -> Option<Self> {
        let alone = ALONE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if !script("lab", &["check"]).output().is_ok_and(|output| output.status.success()) {
            assert!(std::env::var_os("CI").is_none(), "this machine cannot host the lab; see `tests/lab/lab check`");
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            // The test harness would swallow `eprintln!`.
            writeln!(std::io::stderr(), "SKIPPED: {test}, since `tests/lab/lab check` does not pass as root").ok();
            return None;
        }
        let lab = Self { _alone: alone, settings };
        lab.control(&["down"]);
        lab.control(&[&["up"], hosts].concat());
        Some(lab)
    }

    /// With the controller on `ctl`, and each node enrolled with its labels.
    pub fn with_nodes(nodes: &[(&str, &str)]) -> Option<Self> {
        let lab = Self::up(&nodes.iter().map(|(host, _)| *host).chain(["ctl"]).collect::<Vec<_>>())?;
        lab.enrol(nodes);
        Some(lab)
    }

    /// Starts the controller on `ctl`, and enrols each node with its labels.
    pub fn enrol(&self, nodes: &[(&str, &str)]) {
        self.deploy(&["controller"]);
        nodes.iter().for_each(|(host, labels)| self.deploy(&["node", host, labels]));
    }

    /// `tests/lab/deploy`, with the built programs.
    #[track_caller]
    pub fn deploy(&self, arguments: &[&str]) {
        self.deploy_from(&built(), arguments);
    }

    #[track_caller]
    pub fn deploy_from(&self, programs: &Path, arguments: &[&str]) {
        Ran::of(&mut script("deploy", &[&[arguments[0], programs.to_str().unwrap()], &arguments[1..]].concat()), "")
            .ok();
    }

    /// Has plain kubeadm of this version build a cluster on n1 to n5.
    #[track_caller]
    pub fn build_by_hand(&self, version: &str) {
        Ran::of(&mut script("../bench/by-hand", &[version]), "").ok();
    }

    /// `up`, `stop`, `offline` and so on.
    #[track_caller]
    pub fn control(&self, arguments: &[&str]) {
        Ran::of(&mut script_with(&self.settings, "lab", arguments), "").ok();
    }

    /// A program of this machine, on the lab's network.
    pub(crate) fn beside(&self, words: &[&str]) -> Command {
        script("lab", &[&["beside"], words].concat())
    }

    /// Where this machine has a path that lies under a host's /var.
    pub fn seen_from_outside(&self, host: &str, path: &str) -> String {
        format!("/var/tmp/slipway-lab/{}/{host}{path}", lab_name())
    }

    pub fn install_agent(&self, host: &str) {
        self.control(&["install", host, built().join("slipway-agent").to_str().unwrap(), "/usr/local/bin"]);
    }

    pub fn spawn(&self, host: &str, shell: &str) -> Background {
        Background::start(&mut script("lab", &["exec", host, "bash", "-eo", "pipefail", "-c", shell]), "")
    }

    /// Boots the VM with these disks, and runs `shell` in a directory that also holds the built programs, in `bin/`,
    /// and the lab's own files. The VM then powers off.
    pub fn boot_vm(&self, disks: &[&str], shell: &str) -> Vm {
        let job = tempfile::tempdir().unwrap();
        std::fs::write(job.path().join("run"), shell).unwrap();
        let programs =
            ["slipway", "slipway-agent", "slipway-controller"].map(|name| (built().join(name), format!("bin/{name}")));
        for (target, name) in programs
            .into_iter()
            .chain(["tests/lab", "systemd", "examples"].map(|name| (repository().join(name), name.into())))
        {
            std::fs::create_dir_all(job.path().join(&name).parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(target, job.path().join(name)).unwrap();
        }
        Vm {
            running: Background::start(
                &mut script("lab", &[&["vm", job.path().to_str().unwrap()], disks].concat()),
                "",
            ),
            _job: job,
        }
    }

    pub fn run(&self, host: &str, shell: &str) -> Ran {
        self.spawn(host, shell).wait()
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn sh(&self, host: &str, shell: &str) -> String {
        self.run(host, shell).ok()
    }

    pub fn succeeds(&self, host: &str, shell: &str) -> bool {
        self.run(host, shell).code == Some(0)
    }

    /// For a lone `grep`, `pgrep` or `findmnt`. `! grep` would also pass if a path were missing, and `bash -e` ignores
    /// a negated command unless it is the last.
    #[track_caller]
    pub fn assert_finds_nothing(&self, host: &str, search: &str) {
        let ran = self.run(host, search);
        assert!(ran.code == Some(1) && ran.stdout.is_empty() && ran.stderr.is_empty(), "{host}: {search}: {ran:?}");
    }

    /// Runs all of `shell` if the check that holds the result fails, so that the next finds a working lab.
    pub fn on_failure(&self, host: &str, shell: &str) -> OnFailure<impl FnMut() + use<'_>> {
        let (host, shell) = (host.to_owned(), format!("set +e; {shell}"));
        OnFailure(move || drop(self.run(&host, &shell)))
    }

    /// The end of each host's journal.
    pub fn print_logs(&self) {
        for host in ["ctl", "n1", "n2", "n3"].into_iter().filter(|host| self.is_running(host)) {
            // A broker that misses a peer says so several times a second.
            let last = "journalctl --unit='slipway-*' | grep -v 'Error trying to connect to route' | tail -n 30";
            let log = script("lab", &["exec", host, "sh", "-c", last]).output();
            eprintln!("--- {host}:\n{}", String::from_utf8_lossy(&log.map(|log| log.stdout).unwrap_or_default()));
        }
    }

    /// From outside: a host that shuts down stops each process in it, and `nsenter` then stops for good.
    pub fn is_running(&self, host: &str) -> bool {
        Ran::of(&mut script("lab", &["running", host]), "").code == Some(0)
    }

    pub fn write(&self, host: &str, path: &str, contents: &str) {
        Ran::of(&mut script("lab", &["exec", host, "sh", "-c", r#"cat >"$0""#, path]), contents).ok();
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            if is_kept() {
                return;
            }
            self.print_logs();
        }
        let removed = Ran::of(&mut script("lab", &["down"]), "");
        assert!(removed.code == Some(0) || std::thread::panicking(), "{removed:?}");
    }
}
