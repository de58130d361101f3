//! The code of `slipway-controller` and `slipway`. It is not a library for other programs, which speak to the
//! controller over NATS.

mod ack;
mod addons;
mod api;
mod audit;
mod backup;
mod broker;
mod bundle;
mod cli;
mod controller;
mod disk;
mod drivers;
mod events;
mod fleet;
mod housekeeping;
mod https;
mod installation;
mod kubernetes;
mod manifest;
mod monitoring;
mod pki;
mod plan;
mod reconcile;
mod scrub;
mod service;
mod store;
mod supervisor;

#[doc(hidden)]
pub use {addons::serve_if_child, cli::main as cli_main, service::main as controller_main};
