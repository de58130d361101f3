//! What the controller stores. A field that is added needs a default; any other change needs a new format.

mod access;
pub mod addons;
mod cluster;
mod commands;
mod offsite;
mod operations;
mod provisioned;
mod repair;
mod revisions;
mod snapshots;
mod takeover;
mod upkeep;

pub use access::*;
pub use cluster::*;
pub use commands::*;
pub use offsite::*;
pub use operations::*;
pub use provisioned::*;
pub use repair::*;
pub use revisions::*;
pub use snapshots::*;
pub use takeover::*;
pub use upkeep::*;
