//! Reads the files that operators write, and points at their lines.

pub mod addon;
mod alibaba_ack;
mod cluster;
mod input;
pub mod kubeconfig;
mod sources;

use std::path::Path;

pub use alibaba_ack::AckFile;
pub use cluster::ManifestFile;
use slipway_messages::document::Fault;
pub use sources::read_file;

/// Each fault with its file and line, in the order of the text.
fn lines(path: &Path, mut faults: Vec<Fault>) -> Vec<String> {
    faults.sort_by_key(|fault| fault.position);
    faults.dedup();
    faults.iter().map(|fault| fault.in_file(path.display())).collect()
}

#[cfg(test)]
mod tests;
