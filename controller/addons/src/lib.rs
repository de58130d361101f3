//! What the command line and the controller both do with add-ons: check them, fill in their expressions, order them by
//! their dependencies, and fetch their sources. Nothing here touches a cluster.

pub mod facts;
pub mod helm;
mod listing;
pub mod orders;
mod sandbox;
pub mod sequence;
pub mod sources;
mod template;
mod validate;

pub use facts::Facts;
pub use listing::listing;
pub use sandbox::{render, serve_if_child};
pub use sources::Fetcher;
pub use template::unmet_requirement;
pub use validate::{faults, validate};

#[cfg(test)]
mod tests;
