//! Kernel settings and modules, now and at each boot.

use anyhow::{Context, Result, ensure};
use slipway_messages::{
    command::{KernelModules, Sysctl},
    paths,
};

use super::{Pass, files};
use crate::host::{Host, Program};

pub fn sysctl(pass: &mut Pass, Sysctl { settings }: &Sysctl) -> Result<()> {
    let host = pass.host;
    for (name, value) in settings {
        ensure!(!value.is_empty() && !value.contains(char::is_control), "the value of {name} must be one line of text");
    }
    let forwards = settings.iter().any(|(name, value)| name.as_str() == "net.ipv6.conf.all.forwarding" && value != "0");
    let given = settings.iter().map(|(name, value)| (name.to_string(), value.as_str()));
    let kept = if forwards { keep_router_advertisements(host) } else { Vec::new() };
    let settings: Vec<(String, &str)> = kept.into_iter().chain(given).collect();
    files::own_file(
        pass,
        paths::SYSCTL_CONFIG,
        settings.iter().map(|(name, value)| format!("{name} = {value}\n")).collect::<String>(),
    )?;
    if host.is_live() {
        for (name, value) in settings.iter() {
            let path = format!("/proc/sys/{}", if name.contains('/') { name.clone() } else { name.replace('.', "/") });
            let current = host.text(&path).unwrap_or_default();
            // Only what differs is written: in a container most of /proc/sys is read-only.
            if !current.split_whitespace().eq(value.split_whitespace()) {
                pass.fix(format!("set {name} to {value}"), || {
                    ensure!(host.exists(&path), "this kernel has no setting {name}");
                    host.write_in_place(&path, value.as_bytes())
                })?;
            }
        }
    }
    Ok(())
}

/// A kernel that forwards IPv6 stops listening to routers, and so loses its default route, unless told otherwise.
fn keep_router_advertisements(host: &Host) -> Vec<(String, &'static str)> {
    let nics = host.nics().into_iter().filter(|nic| nic.default_route);
    let names = nics.map(|nic| format!("net/ipv6/conf/{}/accept_ra", nic.name));
    names
        .filter(|name| host.text(format!("/proc/sys/{name}")).is_some_and(|now| now != "0"))
        .map(|name| (name, "2"))
        .collect()
}

pub fn modules(pass: &mut Pass, KernelModules { modules }: &KernelModules) -> Result<()> {
    let host = pass.host;
    files::own_file(
        pass,
        paths::MODULES_CONFIG,
        modules.iter().map(|module| format!("{module}\n")).collect::<String>(),
    )?;
    for module in modules.iter().filter(|module| host.is_live() && !is_present(host, module.as_str())) {
        pass.fix(format!("load {module}"), || {
            Program::new("modprobe", [module.as_str()]).run().map(drop).with_context(|| format!("cannot load {module}"))
        })?;
    }
    Ok(())
}

/// A module that is built in and has no parameters is missing from /sys/module.
fn is_present(host: &Host, module: &str) -> bool {
    let release = host.text("/proc/sys/kernel/osrelease").unwrap_or_default();
    let is_built_in = || {
        let list = host.text(format!("/lib/modules/{release}/modules.builtin")).unwrap_or_default().replace('-', "_");
        list.lines().any(|line| line.ends_with(&format!("/{module}.ko")))
    };
    host.exists(format!("/sys/module/{module}"))
        || (module == "br_netfilter" && host.exists("/proc/sys/net/bridge"))
        || is_built_in()
}
