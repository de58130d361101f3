//! Lowers the cloud-config that Cluster API's kubeadm provider writes. Any other module is refused by name.

mod disks;
mod fields;
mod files;
mod scripts;
mod template;
mod users;

pub use scripts::ScriptStage;
pub use template::HostVariables;

use self::fields::Fields;
use super::{Lowered, NtpServer, lowering::Lowering, ntp_commands};
use crate::{
    command::Command,
    document::{Fault, Node},
};

type Module = fn(&Node, &mut Lowering) -> Result<Vec<Command>, Fault>;

const MODULES: [(&str, Module); 8] = [
    ("bootcmd", scripts::bootcmd),
    ("disk_setup", disks::disk_setup),
    ("fs_setup", disks::fs_setup),
    ("mounts", disks::mounts),
    ("users", users::users),
    ("write_files", files::write_files),
    ("ntp", ntp),
    ("runcmd", scripts::runcmd),
];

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
    let given = root.entries().ok_or_else(|| vec![root.fault("expected a map of modules")])?;

    let mut lowering = Lowering::new();
    let supported = MODULES.map(|(name, _)| name);
    for (name, _) in given.filter(|(name, _)| !supported.contains(name)) {
        lowering.refuse(name, format!("this module is not supported\nhelp: the modules are {}", supported.join(", ")));
    }
    for (name, lower) in MODULES {
        if let Some(node) = root.get(name).filter(|node| !node.is_null()) {
            lowering.entry(name, |lowering| lower(node, lowering));
        }
    }
    lowering.finish(&root)
}

fn ntp(node: &Node, lowering: &mut Lowering) -> Result<Vec<Command>, Fault> {
    let mut fields = Fields::of(node)?;
    let enabled = fields.take("enabled")?.unwrap_or(true);
    let mut servers: Vec<NtpServer> = fields.take("servers")?.unwrap_or_default();
    servers.extend(fields.take::<Vec<_>>("pools")?.unwrap_or_default());
    fields.warn_of_the_rest(lowering);
    if enabled && servers.is_empty() {
        lowering.warn("", "with no servers this has no effect: no time daemon is installed or started");
    }
    Ok(if enabled { ntp_commands(&servers) } else { Vec::new() })
}
