//! The machine's name, now and at each boot.

use anyhow::{Context, Result};
use slipway_messages::{
    command::Hostname,
    paths,
    values::{Mode, NodeName},
};

use super::{Pass, files};

const HOSTS: &str = "/etc/hosts";

pub fn converge(pass: &mut Pass, Hostname { name }: &Hostname) -> Result<()> {
    let host = pass.host;
    keep_kubelets_name(pass, name)?;
    files::own_file(pass, "/etc/hostname", format!("{name}\n"))?;
    if host.exists("/etc/cloud/cloud.cfg.d") {
        files::own_file(pass, "/etc/cloud/cloud.cfg.d/99-slipway-hostname.cfg", "preserve_hostname: true\n")?;
    }
    // Or sudo and kubeadm wait for DNS each time they look it up.
    let mut hosts = host.read(HOSTS)?.unwrap_or_default();
    let names_it =
        |line: &str| line.split('#').next().unwrap_or_default().split_whitespace().any(|word| word == name.as_str());
    if !String::from_utf8_lossy(&hosts).lines().any(names_it) {
        hosts.extend(hosts.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
        hosts.extend(format!("127.0.1.1 {name}\n").bytes());
        pass.fix(format!("add {name} to {HOSTS}"), || host.write(HOSTS, &hosts, Mode::PUBLIC))?;
    }
    if host.is_live() && crate::facts::hostname(host) != name.as_str() {
        pass.fix(format!("name this machine {name}"), || {
            nix::unistd::sethostname(name.as_str()).context("cannot set the host name")
        })?;
    }
    Ok(())
}

/// kubeadm gives a kubelet its name only if that differed from the host's as it joined. Without, it would take the new one
/// at its next start, and lose its Node.
fn keep_kubelets_name(pass: &mut Pass, new: &NodeName) -> Result<()> {
    const START: &str = "KUBELET_KUBEADM_ARGS=\"";
    let host = pass.host;
    let own = host.kubelet_name().and_then(|name| name.parse::<NodeName>().ok());
    let Some((own, flags)) = own.zip(host.text(paths::KUBELET_FLAGS)) else { return Ok(()) };
    if own == *new || flags.contains("--hostname-override") || !flags.contains(START) {
        return Ok(());
    }
    let flags = flags.replacen(START, &format!("{START}--hostname-override={own} "), 1) + "\n";
    pass.fix(format!("keep the kubelet's name {own}"), || {
        host.write(paths::KUBELET_FLAGS, flags.as_bytes(), Mode::PUBLIC)
    })
}
