//! The agent's command line.

mod apply;
mod join;
mod seal;
mod show;

use std::{fmt, io::Write, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use slipway_logging::Logging;
use slipway_messages::{
    paths,
    values::{CommandId, printable},
};

use crate::{commands::Context, host::Host, journal::Journal, runner, service};

/// Slipway's node agent.
///
/// Exit status: 0 done or check passed, 1 failed, 2 bad input or usage.
#[derive(Parser)]
#[command(name = "slipway-agent", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Enrol this machine, then install and start the agent's service
    Join(join::Join),
    /// Run the agent; this is what the service starts
    Run {
        #[command(flatten)]
        dir: Dir,
        #[command(flatten)]
        root: Root,
        #[command(flatten)]
        logging: Logging,
    },
    /// Show what the agent would report of this machine
    Facts {
        #[command(flatten)]
        root: Root,
        #[command(flatten)]
        output: Output,
    },
    /// Check this machine, and change nothing
    Check {
        check: show::Check,
        #[command(flatten)]
        root: Root,
        #[command(flatten)]
        output: Output,
    },
    /// Carry out a list of commands or an Ignition config, with no controller
    Apply(apply::Apply),
    /// Ready this machine to be copied as an image: remove its keys and ids
    Seal(seal::Seal),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages
    #[command(hide = true)]
    Manual { directory: PathBuf },
    #[command(hide = true)]
    Supervise {
        id: CommandId,
        #[command(flatten)]
        dir: Dir,
    },
}

#[derive(Args)]
struct Dir {
    /// Where the node's keys and journal are kept
    #[arg(long, env = "SLIPWAY_AGENT_DIR", default_value = paths::AGENT_DIR)]
    dir: PathBuf,
}

#[derive(Args)]
struct Root {
    /// Read /proc, /sys, /dev and /etc and write files under this directory; start and format nothing
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

impl Root {
    fn context(&self) -> Result<Context> {
        let host = Host::new(self.root.as_deref()).map_err(|error| BadInput(format!("--root: {error:#}")))?;
        Ok(Context { journal: Journal::new(host.clone(), paths::AGENT_DIR), host, controller: None })
    }
}

#[derive(Args, Clone, Copy)]
struct Output {
    #[arg(short, long, value_enum, default_value_t)]
    output: Style,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Style {
    #[default]
    Text,
    Json,
}

impl Output {
    fn print(self, value: &impl serde::Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self.output {
            Style::Json => say(&serde_json::to_string_pretty(value)?),
            Style::Text => say(&printable(text().trim_end())),
        }
        Ok(())
    }
}

/// A closed pipe must not stop the work half-way.
fn say(line: &str) {
    writeln!(std::io::stdout(), "{line}").ok();
}

/// The same, on standard error.
fn remark(line: &str) {
    writeln!(std::io::stderr(), "{}", printable(line)).ok();
}

/// An error in what the user gave, for exit status 2.
#[derive(Debug)]
struct BadInput(String);

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadInput {}

pub fn main() -> ExitCode {
    match dispatch(Cli::parse().verb) {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            remark(&format!("error: {error:#}"));
            ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
        }
    }
}

/// False if a check did not pass.
fn dispatch(verb: Verb) -> Result<bool> {
    match verb {
        Verb::Join(join) => block_on(join.run())?,
        Verb::Run { dir, root, logging } => {
            logging.start();
            block_on(service::run(&dir.dir, root.root.as_deref()))?
        }
        Verb::Manual { directory } => clap_mangen::generate_to(Cli::command(), directory)?,
        Verb::Facts { root, output } => show::facts(&root.context()?, output)?,
        Verb::Check { check, root, output } => return show::check(check, &root.context()?, output),
        Verb::Apply(apply) => apply.run()?,
        Verb::Seal(seal) => seal.run()?,
        Verb::Supervise { id, dir } => runner::supervise(&dir.dir, &id)?,
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "slipway-agent", &mut script);
            say(&String::from_utf8_lossy(&script));
        }
    }
    Ok(true)
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread may be waiting on a command that is meant to outlive this process.
    runtime.shutdown_background();
    result
}
