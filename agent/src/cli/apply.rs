//! `slipway-agent apply`.

mod scripts;

use std::{io::Read, path::PathBuf};

use anyhow::{Context as _, Result, bail};
use clap::Args;
use serde::Serialize;
use slipway_messages::{
    command::Command,
    document::MAX_BYTES,
    userdata::{self, HostVariables},
    values::printable,
};

use super::{BadInput, Output, Root, Style, say};
use crate::{
    commands::{Context, Pass},
    facts,
    host::Host,
};

#[derive(Args)]
pub struct Apply {
    /// A list of commands in YAML or JSON, an Ignition config, or cloud-config
    file: PathBuf,
    #[command(flatten)]
    root: Root,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Run a script of cloud-config again if it failed or was interrupted before
    #[arg(long)]
    rerun: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Applied {
    dry_run: bool,
    changed: bool,
    commands: Vec<Changes>,
}

#[derive(Serialize)]
struct Changes {
    name: String,
    changes: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    skipped: bool,
}

impl Apply {
    pub fn run(self) -> Result<()> {
        let context = self.root.context()?;
        let commands = self.read(&context.host)?;

        // Everything is checked and fetched before anything is changed, so that a refusal leaves nothing half done.
        let mut pass = context.checking();
        let planned =
            all_or_nothing(commands.iter().map(|command| (command, self.check(&context, &mut pass, command))))?;
        let downloads = all_or_nothing(commands.iter().map(|command| match command {
            Command::File(file) if !self.dry_run => (command, context.download(file)),
            _ => (command, Ok(None)),
        }))?;

        let mut applied = Applied { dry_run: self.dry_run, changed: false, commands: Vec::new() };
        for ((command, planned), downloads) in commands.iter().zip(planned).zip(downloads) {
            let skipped = matches!(command, Command::Shell(_)) && !context.host.is_live();
            let changes = match (command, downloads) {
                _ if self.dry_run || skipped => Ok(planned),
                (Command::Shell(shell), _) => scripts::run(&context, shell, self.rerun),
                (Command::File(file), Some(downloads)) => context.apply_downloaded(file, downloads),
                _ => context.apply(command),
            };
            let changes = changes.with_context(|| command.to_string())?;
            if self.output.output == Style::Text {
                let what = match changes.is_empty() {
                    true if skipped => "skipped, since nothing is started under --root".into(),
                    true => "unchanged".into(),
                    false => format!("{}{}", if self.dry_run { "would " } else { "" }, changes.join("; ")),
                };
                say(&printable(&format!("{command}: {what}")));
            }
            applied.changed |= !changes.is_empty();
            applied.commands.push(Changes { name: command.to_string(), changes, skipped });
        }
        self.output.print(&applied, || {
            match (applied.commands.iter().filter(|done| !done.changes.is_empty()).count(), self.dry_run) {
                (0, _) => "Nothing to change.".into(),
                (count, true) => format!("{count} of {} would change.", commands.len()),
                (count, false) => format!("{count} of {} changed.", commands.len()),
            }
        })
    }

    fn check(&self, context: &Context, pass: &mut Pass, command: &Command) -> Result<Vec<String>> {
        match command {
            Command::Shell(_) if !context.host.is_live() => Ok(Vec::new()),
            Command::Shell(shell) => scripts::check(context, shell, self.rerun),
            _ if self.dry_run => pass.over(command),
            _ => context.refuse_if_impossible(command).and_then(|()| pass.over(command)),
        }
    }

    fn read(&self, host: &Host) -> Result<Vec<Command>, BadInput> {
        let (file, mut bytes) = (self.file.display(), Vec::new());
        let read = std::fs::File::open(&self.file)
            .and_then(|opened| opened.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| BadInput(format!("cannot read {file}: {error}")))?;
        let lowered = userdata::lower(&bytes, || variables(host), slipway_download::fetch_config);
        let lowered = lowered.map_err(|faults| {
            BadInput(faults.iter().map(|fault| fault.in_file(&file)).collect::<Vec<_>>().join("\nerror: "))
        })?;
        for warning in &lowered.warnings {
            super::remark(&format!("warning: {}", warning.in_file(&file)));
        }
        Ok(lowered.commands)
    }
}

/// Every result, or else every refusal.
fn all_or_nothing<'a, T>(results: impl Iterator<Item = (&'a Command, Result<T>)>) -> Result<Vec<T>> {
    let (mut values, mut refusals) = (Vec::new(), Vec::new());
    for (command, result) in results {
        match result {
            Ok(value) => values.push(value),
            Err(error) => refusals.push(format!("{command}: {error:#}")),
        }
    }
    match refusals.is_empty() {
        true => Ok(values),
        false => bail!("{}\nNothing was changed.", refusals.join("\nerror: ")),
    }
}

fn variables(host: &Host) -> HostVariables {
    let routes = host.text("/proc/net/route").unwrap_or_default();
    let is_default_way = |nic: &str| routes.lines().any(|route| route.starts_with(&format!("{nic}\t00000000\t")));
    let mut nics = host.nics();
    nics.sort_by_key(|nic| !is_default_way(&nic.name));
    let product = host.text("/sys/class/dmi/id/product_uuid").map(|uuid| uuid.to_lowercase());
    HostVariables {
        hostname: facts::hostname(host),
        address: nics.iter().filter(|nic| nic.up).find_map(|nic| nic.addresses.first()).map(|net| net.addr()),
        instance_id: product.or(host.text("/etc/machine-id")).unwrap_or_default(),
    }
}
