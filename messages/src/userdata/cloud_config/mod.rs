//! Lowers cloud-config. [`keys`] says what becomes of each key.

mod accounts;
mod apt;
mod ca_certs;
mod disks;
mod fields;
mod files;
mod hostname;
mod keys;
mod regional;
mod scripts;
mod sshd;
mod template;

pub use keys::Treatment;
pub use scripts::{ScriptStage, quote};
pub use template::HostVariables;

use self::fields::{Fields, Modules};
use super::{Lowered, NtpServer, lowering::Lowering, ntp_commands};
use crate::{
    command::Command,
    document::{Fault, Node},
};

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r'])
}

/// The comments before the first value.
fn header(text: &str) -> impl Iterator<Item = &str> {
    lines(text).map(str::trim).take_while(|line| line.is_empty() || line.starts_with('#') || *line == "---")
}

pub(super) fn has_header(text: &str) -> bool {
    header(text).any(|line| line.strip_prefix('#').is_some_and(|rest| rest.trim() == "cloud-config"))
}

/// The error holds every fault. In a template, lines are those of what it renders to.
pub fn lower_cloud_config(text: &str, host: &HostVariables) -> Result<Lowered, Vec<Fault>> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let is_template = header(text).any(|line| line.replace(' ', "").eq_ignore_ascii_case("##template:jinja"));
    let rendered = is_template.then(|| template::render(text, host)).transpose().map_err(|fault| vec![fault])?;
    let text = rendered.as_deref().unwrap_or(text);
    if header(text).count() == lines(text).count() {
        return Ok(Lowered::default());
    }
    let root = Node::parse(text).map_err(|fault| vec![fault])?;
    if root.entries().is_none() {
        return Err(vec![root.fault("expected a map of modules")]);
    }
    lower_modules(&root, host)
}

/// In cloud-init's order, but that files come after the users who own them and the disks that hold them.
fn lower_modules(root: &Node, host: &HostVariables) -> Result<Lowered, Vec<Fault>> {
    let mut modules = Modules::new(root);
    keys::review(root, &mut modules.lowering);
    let packages = apt::Packages::read(&mut modules);

    modules.lower("bootcmd", scripts::bootcmd);
    modules.lower("disk_setup", disks::disk_setup);
    modules.lower("fs_setup", disks::fs_setup);
    modules.lower("mounts", disks::mounts);
    accounts::lower(&mut modules);
    let mut deferred = files::write_files(&mut modules);
    // The command for the host name relies on it.
    deferred.retain(|path| path.as_str() != hostname::HOSTS);
    hostname::lower(&mut modules, host);
    modules.lower(if modules.node("ca_certs").is_some() { "ca_certs" } else { "ca-certs" }, ca_certs::ca_certs);
    sshd::lower(&mut modules);
    modules.lower("keyboard", regional::keyboard);
    modules.lower("timezone", regional::timezone);
    apt::lower(&mut modules);
    // After apt, since it may have to install the package `locales`.
    regional::locale(&mut modules);
    modules.add("packages", packages.commands());
    if packages.changes_any() {
        modules.lowering.put_last(&deferred);
    }
    // After the packages, of which chrony may be one.
    modules.lower("ntp", ntp);
    modules.lower("runcmd", scripts::runcmd);

    let lowered = modules.lowering.finish(root)?;
    Ok(Lowered { faults_in_a_cluster: packages.clashes_with_a_cluster(), ..lowered })
}

fn ntp(node: &Node, lowering: &mut Lowering) -> Result<Vec<Command>, Fault> {
    let fields = Fields::of(node)?;
    let enabled = fields.take("enabled")?.unwrap_or(true);
    let servers: Vec<NtpServer> = fields.take("servers")?.unwrap_or_default();
    let pools: Vec<NtpServer> = fields.take("pools")?.unwrap_or_default();
    if enabled && servers.is_empty() && pools.is_empty() {
        lowering.warn("", "with no servers this has no effect: no time daemon is installed or started");
    }
    Ok(if enabled { ntp_commands(&servers, &pools) } else { Vec::new() })
}
