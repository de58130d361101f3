//! Installs add-ons in clusters, in the order of their dependencies.
//!
//! An order changes a cluster's record of add-ons and nothing else. [`run`] carries out what the records say.

mod blocks;
mod checks;
mod install;
mod objects;
mod pods;
mod release;
mod removal;
mod runner;
mod survey;
mod target;

pub use checks::{ensure_reachable, examine};
pub use runner::{Task, run};
pub use target::Target;
