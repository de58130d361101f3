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
    files::own_file(
        pass,
        paths::SYSCTL_CONFIG,
        settings.iter().map(|(name, value)| format!("{name} = {value}\n")).collect::<String>(),
    )?;
    for (name, value) in settings.iter().filter(|_| host.is_live()) {
        let path = format!("/proc/sys/{}", name.as_str().replace('.', "/"));
        let current = host.text(&path).unwrap_or_default();
        // Only what differs is written: in a container most of /proc/sys is read-only.
        if !current.split_whitespace().eq(value.split_whitespace()) {
            pass.mend(format!("set {name} to {value}"), || {
                ensure!(host.exists(&path), "this kernel has no setting {name}");
                host.write_in_place(&path, value.as_bytes())
            })?;
        }
    }
    Ok(())
}

pub fn modules(pass: &mut Pass, KernelModules { modules }: &KernelModules) -> Result<()> {
    let host = pass.host;
    files::own_file(
        pass,
        paths::MODULES_CONFIG,
        modules.iter().map(|module| format!("{module}\n")).collect::<String>(),
    )?;
    for module in modules.iter().filter(|module| host.is_live() && !is_present(host, module.as_str())) {
        pass.mend(format!("load {module}"), || {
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
