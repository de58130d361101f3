//! `slipway-agent`: carries out a controller's commands on one machine, and reports its facts.

mod checks;
mod cli;
mod commands;
mod doctor;
mod facts;
mod host;
mod inspection;
mod journal;
mod link;
mod machine;
mod network_policy;
mod pod_network;
mod probes;
#[cfg(test)]
mod released;
mod runner;
mod service;
mod settings;
mod simulation;

// For this package's own programs. Neither is an interface.
#[doc(hidden)]
pub use {cli::main, simulation::main as simulate};
