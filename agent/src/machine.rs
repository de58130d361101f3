//! What the link and the runner ask of the machine beneath them. The benchmarks put a simulated one there.

use std::{fs::File, path::PathBuf};

use anyhow::{Context as _, Result};
use slipway_messages::{
    cluster_network::ClusterNetwork,
    command::Command,
    facts::Facts,
    health::Health,
    query::{Check, CheckName},
    routes::Routes,
    values::{CommandId, Sha256},
};

use crate::{checks, commands::Context, facts, host::Host, journal::Journal, probes::Prober};

pub trait Machine: Send + Sync {
    /// Of the agent that runs.
    fn program(&self) -> Option<Sha256>;
    fn facts(&self, host: &Host, journal: &Journal) -> Facts;
    fn check(&self, name: CheckName, context: &Context, commands: &[Command]) -> Check;
    /// As [`Prober::probe`].
    fn probe(
        &self,
        context: &Context,
        prober: &mut Prober,
        network: Option<&ClusterNetwork>,
        routes: Option<&Routes>,
        is_at_rest: bool,
    ) -> Option<Health>;
    /// Carries out a convergent command, and says what it changed.
    fn converge(&self, context: &Context, command: &Command) -> Result<Vec<String>>;
    /// Readies a once-only command. Gives a lock to hold until its supervisor has started.
    fn prepare(&self, context: &Context, command: &Command) -> Result<Option<File>>;
    fn start_supervisor(&self, context: &Context, id: &CommandId) -> Result<()>;
}

pub struct ThisMachine {
    /// This program also supervises once-only commands.
    path: PathBuf,
    sum: Sha256,
}

impl ThisMachine {
    pub fn new() -> Result<Self> {
        let path = std::env::current_exe()?;
        Ok(Self { sum: Sha256::of(File::open(&path)?)?, path })
    }
}

impl Machine for ThisMachine {
    fn program(&self) -> Option<Sha256> {
        Some(self.sum.clone())
    }

    fn facts(&self, host: &Host, journal: &Journal) -> Facts {
        facts::of_node(host, journal)
    }

    fn check(&self, name: CheckName, context: &Context, commands: &[Command]) -> Check {
        checks::run(name, context, commands)
    }

    fn probe(
        &self,
        context: &Context,
        prober: &mut Prober,
        network: Option<&ClusterNetwork>,
        routes: Option<&Routes>,
        is_at_rest: bool,
    ) -> Option<Health> {
        prober.probe(context, network, routes, is_at_rest)
    }

    fn converge(&self, context: &Context, command: &Command) -> Result<Vec<String>> {
        context.apply(command)
    }

    fn prepare(&self, context: &Context, command: &Command) -> Result<Option<File>> {
        context.prepare(command)?;
        crate::commands::hold_off_upgrades(&context.journal).map(Some)
    }

    fn start_supervisor(&self, context: &Context, id: &CommandId) -> Result<()> {
        let directory = context.journal.directory().to_str().context("the agent's directory is not UTF-8")?;
        let arguments = ["supervise", id.as_str(), "--dir", directory];
        context.host.start_apart(&format!("slipway-command-{id}"), &self.path, &arguments)
    }
}
