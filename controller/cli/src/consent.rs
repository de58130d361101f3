//! Asking a person before something is done.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader, IsTerminal, Write},
};

use anyhow::{Result, bail};
use clap::Args;
use serde::Serialize;
use slipway_messages::values::printable;

use crate::{
    bad_input,
    output::{Output, remark, say},
};

#[derive(Args)]
pub struct Consent {
    /// Show what would be done, and do nothing
    #[arg(long)]
    pub plan: bool,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

/// PersistentVolumes that an operator gives up.
#[derive(Args)]
pub struct GiveUp {
    /// A PersistentVolume that may be lost or stranded; may be repeated
    #[arg(long = "give-up-volume", value_name = "NAME", value_delimiter = ',')]
    volumes: Vec<String>,
}

impl GiveUp {
    pub fn names(&self) -> BTreeSet<String> {
        self.volumes.iter().cloned().collect()
    }
}

/// What is at stake in a plan.
#[derive(Clone, Copy, PartialEq)]
pub enum Stakes {
    /// With no terminal to ask on, the answer is yes.
    Harmless,
    /// With no terminal to ask on, it is refused. If standard input has held a file, the process's own terminal is asked.
    Destructive { has_read_stdin: bool },
}

impl Consent {
    /// Shows the plan, and says whether to go on.
    pub fn to(&self, stakes: Stakes, output: Output, plan: &impl Serialize, text: &str) -> Result<bool> {
        if self.plan {
            return output.print(plan, || text.into()).map(|()| false);
        }
        let terminal = terminal(stakes == Stakes::Destructive { has_read_stdin: true });
        let must_ask = !self.yes && (terminal.is_some() || stakes != Stakes::Harmless);
        match output {
            Output::Text => say(text),
            Output::Json if must_ask => remark(text),
            Output::Json => {}
        }
        match terminal {
            _ if !must_ask => Ok(true),
            None => Err(bad_input(
                "this needs your consent, and there is no terminal to ask on, so nothing was done\nhelp: pass --yes",
            )),
            Some(terminal) => match prompt(terminal, "Go on? [y/N]").to_lowercase().as_str() {
                "y" | "yes" => Ok(true),
                _ => bail!("nothing was done"),
            },
        }
    }
}

/// For what cannot be undone.
pub fn confirm_by_name(yes: bool, warning: &str, name: &impl ToString) -> Result<()> {
    if yes {
        return Ok(());
    }
    let (warning, name) = (printable(warning), name.to_string());
    match terminal(false).map(|terminal| prompt(terminal, &format!("{warning}\nType `{name}` to go on:"))) {
        Some(answer) if answer == name => Ok(()),
        Some(_) => bail!("that is not its name, so nothing was done"),
        None => Err(bad_input(format!("there is no terminal to confirm on\n{warning}\nhelp: pass --yes"))),
    }
}

/// Where a person's answer can be read, if anywhere.
fn terminal(has_read_stdin: bool) -> Option<Box<dyn BufRead>> {
    match std::io::stdin() {
        stdin if stdin.is_terminal() => Some(Box::new(stdin.lock())),
        _ if has_read_stdin => Some(Box::new(BufReader::new(File::open("/dev/tty").ok()?))),
        _ => None,
    }
}

fn prompt(terminal: Box<dyn BufRead>, question: &str) -> String {
    write!(std::io::stderr(), "{question} ").ok();
    terminal.lines().next().and_then(Result::ok).unwrap_or_default().trim().to_owned()
}
