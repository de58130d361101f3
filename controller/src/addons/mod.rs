//! Add-ons: what a cluster's platform is made of, described as data, and installed in the order of its dependencies.
//!
//! An order changes a cluster's record of add-ons and nothing else. [`run`] carries out what the records say.

mod blocks;
pub mod catalogue;
mod checks;
mod definition;
mod facts;
mod helm;
mod install;
mod objects;
pub mod orders;
mod pods;
mod removal;
mod runner;
mod sandbox;
mod selection;
mod sequence;
mod sources;
mod survey;
mod target;
mod template;

pub use checks::{ensure_reachable, examine};
pub use definition::{Addon, Recipe};
pub use facts::Facts;
pub use runner::{note_verdict, run};
pub use sandbox::{render, serve_if_child};
pub use selection::{Selection, read_in};
pub use sources::Fetcher;
pub use target::Target;

#[cfg(test)]
mod tests;
