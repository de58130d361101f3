//! `hostname`, `fqdn` and `manage_etc_hosts`.

use super::{HostVariables, fields::Modules};
use crate::{
    command::{File, Hostname, Part},
    document::{Fault, Node},
    values::{AbsolutePath, HostName, Mode, NodeName},
};

pub const HOSTS: &str = "/etc/hosts";
const LOOPBACK: &str = "127.0.0.1 localhost
::1 localhost ip6-localhost ip6-loopback
ff02::1 ip6-allnodes
ff02::2 ip6-allrouters
";

#[derive(Clone, Copy, PartialEq)]
enum Hosts {
    Unmanaged,
    OwnLine,
    Whole,
}

pub fn lower(modules: &mut Modules, host: &HostVariables) {
    let hostname = modules.get::<NodeName>("hostname").map(|name| name.to_string());
    let fqdn = modules.get::<HostName>("fqdn").map(|name| name.to_string());
    let (preserves, prefers_fqdn) = (modules.flag("preserve_hostname"), modules.flag("prefer_fqdn_over_hostname"));
    let hosts = modules.read("manage_etc_hosts", |node, _| hosts(node)).unwrap_or(Hosts::Unmanaged);
    let field = if hostname.is_some() { "hostname" } else { "fqdn" };
    let sets_name = !preserves && (hostname.is_some() || fqdn.is_some());

    let first_label = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
    let (short, long) = match (hostname, fqdn) {
        (Some(hostname), Some(fqdn)) => (hostname, fqdn),
        (Some(name), None) | (None, Some(name)) => (first_label(&name), name),
        (None, None) => (first_label(&host.hostname), host.hostname.clone()),
    };
    if long.is_empty() {
        return;
    }
    let line = if short == long { format!("127.0.1.1 {short}\n") } else { format!("127.0.1.1 {long} {short}\n") };
    let path = AbsolutePath::known(HOSTS);
    match (modules.lowering.file_mut(HOSTS), hosts) {
        (Some(_), Hosts::Unmanaged) if !sets_name => {}
        // Or the command for the name would add its line, and the one for the file take it out again.
        (Some(file), _) => file.append_parts.push(Part::Contents(format!("\n{line}").into())),
        (None, Hosts::Unmanaged) => {}
        (None, Hosts::Whole) => {
            modules.add("manage_etc_hosts", [File::new(path, line + LOOPBACK, Mode::PUBLIC).into()])
        }
        (None, Hosts::OwnLine) => {
            let file = File { append: Some(format!("\n{line}").into()), ..File::untouched(path) };
            modules.add("manage_etc_hosts", [file.into()]);
        }
    }
    if sets_name {
        modules.lowering.entry(field, |lowering| {
            if lowering.file_mut("/etc/hostname").is_some() {
                return Err(Fault::new("", "write_files has /etc/hostname too; keep one of them"));
            }
            let name = if prefers_fqdn { long } else { short };
            Ok(vec![Hostname { name: name.parse().map_err(|cause| Fault::new("", cause))? }.into()])
        });
    }
}

fn hosts(node: &Node) -> Result<Hosts, Fault> {
    match (node.text(), node.read::<bool>()) {
        (Some("localhost"), _) => Ok(Hosts::OwnLine),
        (Some("template"), _) | (_, Ok(true)) => Ok(Hosts::Whole),
        (_, Ok(false)) => Ok(Hosts::Unmanaged),
        _ => Err(node.fault("expected true, false or localhost")),
    }
}
