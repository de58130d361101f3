//! `slipway-agent join`.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use clap::Args;
use slipway_messages::{
    enrolment::JoinToken,
    paths,
    values::{Mode, NodeName},
};

use super::{BadInput, Dir, say};
use crate::{
    facts,
    host::Host,
    journal::Journal,
    link::{self, Identity},
    settings::Settings,
};

pub const UNIT: &str = "slipway-agent.service";

#[derive(Args)]
pub struct Join {
    /// From `slipway token create`; `-` reads it from standard input, which keeps it out of the process list
    token: String,
    #[command(flatten)]
    dir: Dir,
    /// The node's name [default: the host name; or its name in Kubernetes, if it has one]
    #[arg(long)]
    name: Option<NodeName>,
    /// Only enrol; start the agent yourself with `slipway-agent run`
    #[arg(long)]
    no_service: bool,
    /// Refuse `slipway run` and pre- and post-commands on this node
    #[arg(long)]
    no_shell: bool,
}

impl Join {
    pub async fn run(self) -> Result<()> {
        let token = read_token(&self.token)?;
        let (host, journal) = (Host::new(None)?, Journal::on_this_machine(&self.dir.dir)?);
        if !self.no_service {
            let help = "help: or pass --no-service, and start `slipway-agent run` yourself";
            ensure!(nix::unistd::geteuid().is_root(), "installing the service needs root\n{help}");
            ensure!(host.runs_systemd(), "installing the service needs a machine that runs systemd\n{help}");
        }
        let enrolled = || anyhow::Ok(Identity::load(&journal)?.filter(|known| known.jwt.is_some()));
        let (enrolled_as, key_before) = enrolled()?.map(|known| (known.name, known.seed)).unzip();
        let name = match self.name.or(enrolled_as) {
            Some(name) => name,
            None if facts::traces(&host).configured
                && let Some(name) = host.kubelet_name().and_then(|name| name.parse().ok()) =>
            {
                name
            }
            None => facts::hostname(&host)
                .parse()
                .map_err(|cause| BadInput(format!("the host name {cause}\nhelp: pass --name")))?,
        };
        if self.no_shell {
            Settings::forbid_shell(&journal)?;
        }
        let unapproved = link::enrol(&journal, &token, name.clone()).await?;
        if self.no_service {
            say(&format!(
                "Enrolled as {name}. Start the agent with: slipway-agent run --dir {}",
                self.dir.dir.display()
            ));
        } else {
            install_service(&host, journal.directory())?;
            say(&format!("Enrolled as {name}, and {UNIT} is running."));
        }
        if enrolled()?.map(|known| known.seed) == key_before {
            say(&format!(
                "It was enrolled already, and keeps its labels. To change them: slipway node label {name} KEY=VALUE"
            ));
        }
        if let Some(key) = unapproved {
            say(&format!("It is given nothing to do until an operator runs: slipway node approve {name} --key {key}"));
        }
        Ok(())
    }
}

pub fn read_token(argument: &str) -> Result<JoinToken> {
    let text = if argument == "-" { std::io::read_to_string(std::io::stdin().take(1 << 16))? } else { argument.into() };
    Ok(text.parse().map_err(|cause: &str| BadInput(cause.into()))?)
}

/// Puts this very program where systemd finds it.
pub fn install_program(host: &Host) -> Result<()> {
    let (program, places) = (std::env::current_exe()?, ["/usr/local/bin/slipway-agent", "/usr/bin/slipway-agent"]);
    if host.is_live() && places.iter().any(|place| program == Path::new(place)) {
        return Ok(());
    }
    host.write(places[0], &std::fs::read(&program)?, Mode::from_bits(0o755))
}

fn install_service(host: &Host, directory: &Path) -> Result<()> {
    install_program(host)?;
    if !host.exists(format!("/usr/lib/systemd/system/{UNIT}")) {
        let unit = include_str!("../../../systemd/slipway-agent.service");
        host.write(format!("{}/{UNIT}", paths::UNIT_DIR), unit.as_bytes(), Mode::PUBLIC)?;
    }
    let dropin = format!("{}/{UNIT}.d/10-dir.conf", paths::UNIT_DIR);
    if directory == Path::new(paths::AGENT_DIR) {
        host.remove(dropin)?;
    } else {
        let text = directory
            .to_str()
            .filter(|text| !text.contains(char::is_control))
            .context("--dir cannot go in a unit file")?;
        let quoted = text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%");
        host.write(
            dropin,
            format!("[Service]\nEnvironment=\"SLIPWAY_AGENT_DIR={quoted}\"\n").as_bytes(),
            Mode::PUBLIC,
        )?;
    }
    host.reload_systemd()?;
    ["enable", "restart"].iter().try_for_each(|verb| host.systemctl(verb, UNIT))
}
