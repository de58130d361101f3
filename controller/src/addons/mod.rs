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
mod review;
mod runner;
mod survey;
mod target;

pub use checks::ensure_reachable;
pub use review::{Depth, Review, keep_checking};
pub use runner::run;
pub use target::Target;
