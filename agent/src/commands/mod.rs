//! Carries out commands.

mod accounts;
mod addons;
mod authorities;
mod certificate;
mod containerd;
pub mod endpoint;
pub mod fence;
mod files;
mod filesystems;
mod health;
mod hostname;
mod install;
mod join;
pub mod kept_etcd;
mod kernel;
mod kubeadm;
mod network;
mod preflight;
pub mod renewal;
pub mod repair;
mod reset;
mod restore;
mod runtime;
mod settings;
mod shell;
pub mod snapshot;
mod static_pods;
mod swap;
mod takeover;
mod trust;
mod unit;
mod upgrade;
mod volume;
mod waiting;

use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::SignedDuration;
use slipway_messages::{
    assignment::StepState,
    command::Command,
    link::{Outcome, SignRequest},
};

pub use self::{
    certificate::names as certificate_names,
    health::manifest_of,
    reset::is_kubeadms,
    settings::phase_of,
    upgrade::{hold_off_upgrades, pass_trial},
};
use crate::{
    host::{Host, Output},
    journal::Journal,
};

/// Of each of a once-only command's two streams, this many bytes at the end are kept.
const OUTPUT_LIMIT: usize = 32 << 10;

/// What commands need from the controller.
pub trait Controller: Send + Sync {
    fn sign(&self, request: SignRequest) -> Result<String>;
    /// Part of the snapshot that this node has been told to restore.
    fn snapshot_part(&self, offset: u64) -> Result<Vec<u8>>;
    /// This machine's clock less the controller's, if they have spoken.
    fn clock_skew(&self) -> Option<SignedDuration>;
    /// Whether a new connection gets through to the broker. The one that is open says nothing of DNS.
    fn reach_anew(&self) -> Result<()>;
}

/// A failure that does harm each time it is tried, and so is tried again only on an operator's word.
#[derive(Debug)]
pub struct Final(String);

impl std::fmt::Display for Final {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Final {}

#[derive(Clone)]
pub struct Context {
    pub host: Host,
    pub journal: Journal,
    pub controller: Option<Arc<dyn Controller>>,
}

/// One walk over convergent commands, which either says what differs or also fixes it. Both go through the same
/// code, so a dry run cannot disagree with the real one.
pub struct Pass<'a> {
    host: &'a Host,
    journal: &'a Journal,
    controller: Option<&'a dyn Controller>,
    applying: bool,
    differences: Vec<String>,
    /// Disks that earlier volumes of this pass have, or would have.
    taken: Vec<String>,
    /// What earlier commands of a pass that only checks would have made, and later ones may rely on: `user core`.
    promised: std::collections::BTreeSet<String>,
}

impl Context {
    pub fn checking(&self) -> Pass<'_> {
        let (host, journal, controller) = (&self.host, &self.journal, self.controller.as_deref());
        Pass {
            host,
            journal,
            controller,
            applying: false,
            differences: Vec::new(),
            taken: Vec::new(),
            promised: Default::default(),
        }
    }

    /// Fixes what differs, and says what that was.
    pub fn apply(&self, command: &Command) -> Result<Vec<String>> {
        self.refuse_if_impossible(command)?;
        let _alone = self.lock_changes()?;
        Pass { applying: true, ..self.checking() }.over(command)
    }

    /// Refuses what can be checked under a root directory, but not carried out.
    pub fn refuse_if_impossible(&self, command: &Command) -> Result<()> {
        match command {
            Command::Volume(_) | Command::Partitions(_) | Command::Filesystem(_) | Command::Mount(_)
                if !self.host.is_live() =>
            {
                bail!("nothing is formatted or mounted under --root")
            }
            Command::Install(_) | Command::Runtime(_) if !self.host.is_live() => {
                bail!("nothing is installed under --root")
            }
            Command::KubeadmSettings(_)
            | Command::Takeover(_)
            | Command::KubeadmUpload(_)
            | Command::Prefetch(_)
            | Command::PullImages(_)
            | Command::Health(_)
            | Command::EtcdUnpack(_)
                if !self.host.is_live() =>
            {
                bail!("nothing is started under --root")
            }
            _ => Ok(()),
        }
    }

    /// Keeps the service and a `slipway-agent apply` from editing the same file at once.
    pub fn lock_changes(&self) -> Result<std::fs::File> {
        self.journal.lock("changes")
    }

    /// What a once-only command needs in place before its grant is asked for. It is safe to repeat.
    pub fn prepare(&self, command: &Command) -> Result<()> {
        match command {
            _ if !self.host.is_live() => bail!("nothing is started under --root"),
            Command::Kubeadm(kubeadm) => kubeadm::prepare(self, kubeadm),
            Command::AgentUpgrade(_) => upgrade::prepare(self),
            Command::Shell(_) => shell::prepare(self),
            Command::Reboot(reboot) if self.is_needless(reboot) => Ok(()),
            // Only now, since the script before it may have fixed or broken something.
            Command::Reboot(reboot) if !reboot.unchecked => crate::doctor::ensure_it_would_come_back(self),
            _ => Ok(()),
        }
    }

    fn is_needless(&self, reboot: &slipway_messages::command::Reboot) -> bool {
        reboot.if_required && !self.host.requires_reboot()
    }

    /// Runs a once-only command.
    pub fn execute(&self, command: &Command) -> Outcome {
        let done = |()| Outcome::without_output(StepState::Done, None);
        let result = match command {
            Command::Kubeadm(kubeadm) => kubeadm::execute(self, kubeadm).map(outcome),
            Command::Shell(shell) => shell::execute(self, shell).map(outcome),
            Command::KubeadmReset(reset) => reset::execute(self, reset).map(done),
            Command::EtcdRestore(restore) => restore::execute(self, restore).map(done),
            Command::EtcdErase(erase) => kept_etcd::erase(self, erase).map(done),
            // It is granted and journaled all the same, so that the machine cannot reboot for it later, undrained.
            Command::Reboot(reboot) if self.is_needless(reboot) => {
                Ok(Outcome::without_output(StepState::Unchanged, None))
            }
            Command::Reboot(_) => self.host.reboot().map(done),
            Command::AgentUpgrade(upgrade) => upgrade::execute(self, upgrade).map(done),
            Command::Wipe(wipe) => volume::wipe(self, wipe).map(done),
            _ => Err(anyhow::anyhow!("{command} is not a once-only command")),
        };
        result.unwrap_or_else(|error| Outcome::without_output(StepState::Failed, Some(format!("{error:#}"))))
    }
}

fn outcome(Output { exit_code, stdout, stderr, truncated, failure, .. }: Output) -> Outcome {
    let state = if failure.is_none() { StepState::Done } else { StepState::Failed };
    Outcome { state, exit_code, stdout, stderr, truncated, error: failure }
}

impl Pass<'_> {
    /// What differs from `command`. An error is something that the command would refuse to fix.
    pub fn over(&mut self, command: &Command) -> Result<Vec<String>> {
        self.differences.clear();
        match command {
            Command::Preflight(needs) => preflight::converge(self, needs),
            Command::Hostname(name) => hostname::converge(self, name),
            Command::Network(network) => network::converge(self, network),
            Command::TrustedCas(cas) => trust::converge(self, cas),
            Command::Install(install) => install::converge(self, install),
            Command::Runtime(wanted) => runtime::converge(self, wanted),
            Command::Containerd(settings) => containerd::converge(self, settings),
            Command::Volume(volume) => volume::converge(self, volume),
            Command::Partitions(partitions) => filesystems::partitions(self, partitions),
            Command::Filesystem(filesystem) => filesystems::filesystem(self, filesystem),
            Command::Mount(mount) => filesystems::mount(self, mount),
            Command::Group(group) => accounts::group(self, group),
            Command::User(user) => accounts::user(self, user),
            Command::Directory(directory) => files::directory(self, directory),
            Command::File(file) => files::file(self, file),
            Command::Link(link) => files::link(self, link),
            Command::Unit(unit) => unit::converge(self, unit),
            Command::KernelModules(modules) => kernel::modules(self, modules),
            Command::Sysctl(sysctl) => kernel::sysctl(self, sysctl),
            Command::SwapOff(_) => swap::converge(self),
            Command::KubeletCertificate(certificate) => certificate::converge(self, certificate),
            Command::Takeover(takeover) => takeover::converge(self, takeover),
            Command::KubeadmSettings(settings) => settings::converge(self, settings),
            Command::KubeadmUpload(upload) => settings::upload(self, upload),
            Command::Prefetch(prefetch) => install::prefetch(self, prefetch),
            Command::PullImages(pull) => kubeadm::pull_images(self, pull),
            Command::EtcdUnpack(unpack) => restore::converge(self, unpack),
            Command::Health(_) => health::converge(self),
            Command::Kubeadm(_)
            | Command::KubeadmReset(_)
            | Command::EtcdRestore(_)
            | Command::EtcdErase(_)
            | Command::Reboot(_)
            | Command::AgentUpgrade(_)
            | Command::Shell(_)
            | Command::Wipe(_) => bail!("{command} needs a grant"),
        }?;
        Ok(std::mem::take(&mut self.differences))
    }

    /// Notes a difference, in words for what fixes it, and fixes it unless this pass only checks.
    fn fix(&mut self, what: impl Into<String>, action: impl FnOnce() -> Result<()>) -> Result<()> {
        self.differences.push(what.into());
        if self.applying { action() } else { Ok(()) }
    }
}
