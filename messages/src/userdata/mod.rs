//! Lowers the files that people write for one machine to plain commands.

mod cloud_config;
mod encoding;
mod ignition;
mod list;
mod lowering;
mod ntp;

pub use cloud_config::{HostVariables, ScriptStage, Treatment, lower_cloud_config, quote};
pub use ignition::{flatten_ignition, lower_ignition};
pub use ntp::{NtpServer, ntp_commands};

use crate::{
    command::{Command, Remote},
    document::{self, Fault, Node},
};

#[derive(Debug, Default)]
pub struct Lowered {
    /// In the order to run.
    pub commands: Vec<Command>,
    /// What was read and has no effect, or not the effect that its author may expect.
    pub warnings: Vec<Fault>,
    /// What one machine may do, and the nodes of a cluster may not.
    pub faults_in_a_cluster: Vec<Fault>,
}

/// Gets a remote config or CA as its server sends it, neither uncompressed nor verified. An error holds no secret.
pub trait Fetch: FnMut(&Remote) -> Result<Vec<u8>, String> {}

impl<F: FnMut(&Remote) -> Result<Vec<u8>, String>> Fetch for F {}

/// Reads Ignition, cloud-config or a list of commands, whichever `file` is. The error holds every fault.
pub fn lower(file: &[u8], host: impl FnOnce() -> HostVariables, mut fetch: impl Fetch) -> Result<Lowered, Vec<Fault>> {
    let text = document::decode(file).map_err(|fault| vec![fault])?;
    if cloud_config::has_header(&text) {
        return lower_cloud_config(&text, &host());
    }
    if text.trim_start().starts_with(['{', '/']) {
        return ignition::lower(&text, &mut fetch);
    }
    let expected = "expected a list of commands, an Ignition config, or a file that begins with #cloud-config";
    if text.starts_with("#!") || text.starts_with("Content-Type:") {
        return Err(vec![Fault::new("", format!("{expected}; scripts and MIME archives are not supported"))]);
    }
    match Node::parse(&text).map_err(|fault| vec![fault])? {
        root if root.items().is_some() => list::lower_list(&root),
        root if root.get("ignition").or(root.get("variant")).is_some() => ignition::lower(&text, &mut fetch),
        root => Err(vec![root.fault(expected)]),
    }
}
