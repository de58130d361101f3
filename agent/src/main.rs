//! `slipway-agent`: carries out a controller's commands on one machine, and reports its facts.

mod checks;
mod cli;
mod commands;
mod facts;
mod host;
mod journal;
mod link;
mod runner;
mod service;
mod settings;

fn main() -> std::process::ExitCode {
    cli::main()
}
