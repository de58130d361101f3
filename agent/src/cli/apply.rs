//! `slipway-agent apply`.

use std::{io::Read, path::PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use serde::Serialize;
use slipway_messages::{command::Command, document::MAX_BYTES, userdata, values::printable};

use super::{BadInput, Output, Root, Style, say};

#[derive(Args)]
pub struct Apply {
    /// A list of commands in YAML or JSON, or an Ignition 3 config
    file: PathBuf,
    #[command(flatten)]
    root: Root,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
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
}

impl Apply {
    pub fn run(self) -> Result<()> {
        let (commands, context) = (self.read()?, self.root.context()?);

        // Everything is checked before anything is changed, so that a refusal leaves nothing half done.
        let (mut pass, mut planned, mut refusals) = (context.checking(), Vec::new(), Vec::new());
        for command in &commands {
            let possible = if self.dry_run { Ok(()) } else { context.refuse_if_impossible(command) };
            match possible.and_then(|()| pass.over(command)) {
                Ok(changes) => planned.push(changes),
                Err(error) => refusals.push(format!("{command}: {error:#}")),
            }
        }
        if !refusals.is_empty() {
            bail!("{}\nNothing was changed.", refusals.join("\nerror: "));
        }

        let mut applied = Applied { dry_run: self.dry_run, changed: false, commands: Vec::new() };
        for (command, planned) in commands.iter().zip(planned) {
            let changes =
                if self.dry_run { planned } else { context.apply(command).with_context(|| command.to_string())? };
            if self.output.output == Style::Text {
                let what = if changes.is_empty() { "unchanged".into() } else { changes.join("; ") };
                say(&printable(&format!(
                    "{command}: {}{what}",
                    if self.dry_run && !changes.is_empty() { "would " } else { "" }
                )));
            }
            applied.changed |= !changes.is_empty();
            applied.commands.push(Changes { name: command.to_string(), changes });
        }
        self.output.print(&applied, || {
            match (applied.commands.iter().filter(|done| !done.changes.is_empty()).count(), self.dry_run) {
                (0, _) => "Nothing to change.".into(),
                (count, true) => format!("{count} of {} would change.", commands.len()),
                (count, false) => format!("{count} of {} changed.", commands.len()),
            }
        })
    }

    fn read(&self) -> Result<Vec<Command>, BadInput> {
        let (file, mut bytes) = (self.file.display(), Vec::new());
        let read = std::fs::File::open(&self.file)
            .and_then(|opened| opened.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| BadInput(format!("cannot read {file}: {error}")))?;
        let lowered = userdata::lower(&bytes).map_err(|faults| {
            BadInput(faults.iter().map(|fault| fault.in_file(&file)).collect::<Vec<_>>().join("\nerror: "))
        })?;
        for warning in &lowered.warnings {
            eprintln!("warning: {}", printable(&warning.in_file(&file)));
        }
        Ok(lowered.commands)
    }
}
