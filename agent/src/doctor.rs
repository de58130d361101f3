//! Whether a node would come back from a reboot. What runs now says little of that, so this reads what the boot would.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, ensure};
use serde_json::Value;
use slipway_messages::{
    command::{Command, KubePart, TakeoverStage},
    facts::CertificateOwner,
    paths,
    query::{Check, CheckName, Finding},
};

use crate::{
    commands::{Context, manifest_of},
    facts::{self, leftovers},
    host::{Fstab, FstabLine, Host, Program},
    runner,
};

/// Each loads its rules at boot.
const FIREWALLS: [&str; 3] = ["nftables.service", "firewalld.service", "netfilter-persistent.service"];

/// `commands` are those of the node's assignment.
pub fn examine(host: &Host, commands: &[Command]) -> Check {
    let mut faults = fstab(host);
    let mut warnings = Vec::new();
    if host.runs_systemd() {
        faults.extend(units(host, commands));
        faults.extend(firewalls(host));
    }
    if let Some(Command::KubeletCertificate(own)) =
        commands.iter().find(|command| matches!(command, Command::KubeletCertificate(_)))
    {
        faults.extend(mounts(host));
        faults.extend(sysctls(host));
        faults.extend(stray_files(host));
        faults.extend(leftovers::kubelet_settings(host));
        faults.extend(leftovers::disabled_modules(host).into_iter().map(|(_, fault)| fault));
        faults.extend(expired_certificates(host));
        warnings.extend(leases(host, &own.addresses));
    } else if commands.iter().any(|command| matches!(command, Command::Takeover(_))) {
        faults.extend(mounts(host));
        faults.extend(stray_files(host));
        faults.extend(expired_certificates(host));
    }
    Check { warnings, ..Check::new(CheckName::Reboot, faults) }
}

pub fn ensure_it_would_come_back(context: &Context) -> Result<()> {
    let check = examine(&context.host, &runner::assigned_commands(&context.journal)?);
    let faults: String = check.faults.iter().map(|fault| format!("\n  {fault}")).collect();
    ensure!(check.passed, "it would not come back from a reboot:{faults}");
    Ok(())
}

fn has_option(line: &FstabLine, option: &str) -> bool {
    line.options.split(',').any(|given| given == option)
}

/// systemd waits for each device that is not optional, and then stops in emergency mode.
fn fstab(host: &Host) -> Vec<Finding> {
    let table = match Fstab::read(host) {
        Ok(table) => table,
        Err(error) => return vec![Finding::new("Fstab", format!("{error:#}"), "fix that file")],
    };
    let is_there = |source: &str| match source.split_once('=') {
        _ if source.starts_with("/dev/") => host.exists(source),
        Some((tag @ ("UUID" | "LABEL" | "PARTUUID" | "PARTLABEL"), value)) if host.is_live() => {
            let tag = format!("{tag}={}", value.trim_matches('"'));
            let found = Program::new("blkid", ["--cache-file", "/dev/null", "--match-token", &tag]).output();
            // Only this status says that there is none.
            !found.is_ok_and(|found| found.exit_code == Some(2))
        }
        _ => true,
    };
    let is_needed = |line: &FstabLine| {
        // Slipway's own volumes are optional to the boot, and the kubelet waits for them.
        let is_kubernetes = [paths::ETCD_DIR, paths::KUBELET_DIR, paths::CONTAINERD_DIR].contains(&line.path.as_str());
        line.format != "swap" && (is_kubernetes || !(has_option(line, "nofail") || has_option(line, "noauto")))
    };
    let missing = table.entries().filter(|line| is_needed(line) && !is_there(&line.source));
    let faults = missing.map(|line| {
        let message = format!("/etc/fstab mounts {} from {}, and there is no such device", line.path, line.source);
        Finding::new("Fstab", message, "attach it, or take that line out")
    });
    faults.collect()
}

/// A directory of Kubernetes's that was mounted by hand would come back empty.
fn mounts(host: &Host) -> Vec<Finding> {
    let (table, mounted) = (Fstab::read(host).ok(), host.mounts().unwrap_or_default());
    let is_lasting = |path: &str| {
        let listed = table.iter().flat_map(|table| table.at(Path::new(path))).any(|line| !has_option(&line, "noauto"));
        listed || host.exists(format!("{}/{}.mount", paths::UNIT_DIR, path[1..].replace('/', "-")))
    };
    // The kubelet binds its own directory onto itself, which shows as a mount of less than a whole filesystem.
    // ZFS keeps its own list of what to mount.
    let whole = || mounted.iter().filter(|mount| mount.root == Path::new("/") && mount.format != "zfs");
    let is_mounted = |path: &str| whole().any(|mount| mount.path == Path::new(path));
    let directories = [paths::ETCD_DIR, paths::KUBELET_DIR, paths::CONTAINERD_DIR].into_iter();
    let faults = directories.filter(|path| is_mounted(path) && !is_lasting(path)).map(|path| {
        let remedy = "`slipway apply` puts back the line of a volume; add one for any other mount";
        Finding::new("Fstab", format!("{path} is mounted, and /etc/fstab would not mount it again"), remedy)
    });
    faults.collect()
}

/// By name, with a dot between its parts.
fn sysctls_in(host: &Host, path: &str) -> BTreeMap<String, String> {
    let lines = leftovers::settings(host, path);
    let pairs = lines.iter().filter_map(|line| line.trim_start_matches('-').split_once('='));
    pairs
        .map(|(name, value)| (name.trim().replace('/', "."), value.split_whitespace().collect::<Vec<_>>().join(" ")))
        .collect()
}

/// The files that are read after Slipway's have the last word.
fn sysctls(host: &Host) -> Vec<Finding> {
    let (own, own_name) = (sysctls_in(host, paths::SYSCTL_CONFIG), paths::SYSCTL_CONFIG.rsplit('/').next());
    if own.is_empty() {
        return vec![Finding::new("Sysctl", format!("{} is missing", paths::SYSCTL_CONFIG), "`slipway apply`")];
    }
    let mut later = Vec::new();
    for directory in ["/etc/sysctl.d", "/usr/local/lib/sysctl.d", "/usr/lib/sysctl.d"] {
        let names = host.list(directory).unwrap_or_default().into_iter();
        let names = names.filter(|name| name.ends_with(".conf") && Some(name.as_str()) > own_name);
        later.extend(names.map(|name| format!("{directory}/{name}")));
    }
    later.extend(is_ufw_enabled(host).then(|| "/etc/ufw/sysctl.conf".to_owned()));
    let mut faults = Vec::new();
    for path in later {
        for (name, value) in sysctls_in(host, &path) {
            if let Some(wanted) = own.get(&name).filter(|wanted| **wanted != value) {
                let message = format!("{path} sets {name} to {value}, and the node needs {wanted}");
                faults.push(Finding::new("Sysctl", message, "take that line out"));
            }
        }
    }
    faults
}

fn units(host: &Host, commands: &[Command]) -> Vec<Finding> {
    let mut needed = Vec::from_iter(host.is_system_service().then_some("slipway-agent.service"));
    for command in commands {
        match command {
            Command::Containerd(_) => needed.push("containerd.service"),
            Command::Takeover(own) if own.stage == TakeoverStage::AsFound => {
                needed.extend(["containerd.service", "kubelet.service"])
            }
            Command::Unit(unit)
                if ["kubelet.service", paths::POD_NETWORK_UNIT, paths::VIP_UNIT].contains(&unit.name.as_str()) =>
            {
                needed.push(unit.name.as_str())
            }
            _ => {}
        }
    }
    let faults = needed.into_iter().filter_map(|unit| {
        let state = host.enablement(unit).ok().filter(|state| ["disabled", "masked"].contains(&state.as_str()))?;
        Some(Finding::new(
            "Unit",
            format!("{unit} is {state}"),
            format!("`systemctl unmask {unit}; systemctl enable {unit}`"),
        ))
    });
    faults.collect()
}

fn is_ufw_enabled(host: &Host) -> bool {
    leftovers::settings(host, "/etc/ufw/ufw.conf").iter().any(|line| line == "ENABLED=yes")
}

/// One that is off now and on after the boot has rules under which the cluster has never run.
fn firewalls(host: &Host) -> Vec<Finding> {
    let is_enabled = |unit: &str| host.enablement(unit).is_ok_and(|state| state == "enabled");
    // `ufw enable` loads the rules, and leaves the unit as it is.
    let is_loaded = || Program::new("iptables", ["--wait", "--list-rules", "ufw-before-input", "1"]).run().is_ok();
    let units = FIREWALLS.into_iter().chain((is_ufw_enabled(host) && !is_loaded()).then_some("ufw.service"));
    let stopped = units.filter(|unit| is_enabled(unit) && !host.is_running(unit).unwrap_or(true));
    let mut faults = Vec::from_iter(stopped.map(|unit| {
        let remedy = format!("start it and see that all is well, or `systemctl disable {unit}`");
        Finding::new("Firewall", format!("{unit} is stopped, and would start at boot"), remedy)
    }));
    let rules = leftovers::settings(host, "/etc/nftables.conf").join(" ");
    let drops_input = rules.split("chain ").any(|chain| chain.contains("hook input") && chain.contains("policy drop"));
    if faults.is_empty() && drops_input && is_enabled("nftables.service") && !host.drops_input().unwrap_or(true) {
        let message = "/etc/nftables.conf drops what comes in, and is not what is loaded now";
        faults.push(Finding::new("Firewall", message, "load it and see that all is well, or edit it"));
    }
    faults
}

fn stray_files(host: &Host) -> Vec<Finding> {
    let mut faults = Vec::new();
    if host.exists(paths::CNI_CONFIG) {
        for config in facts::cni_configs(host).iter().filter(|config| config.hides_the_default_network()) {
            let message = format!("every pod would get the network of {}", config.path);
            faults.push(Finding::new("CNIConfig", message, format!("move that file out of {}", paths::CNI_DIR)));
        }
    }
    // The kubelet runs every file whose name has no dot in front, and of two pods with one name it may take either.
    for name in host.list(paths::MANIFEST_DIR).unwrap_or_default().iter().filter(|name| !name.starts_with('.')) {
        let path = format!("{}/{name}", paths::MANIFEST_DIR);
        let text = host.text(&path).unwrap_or_default();
        let is_copy = |part: &KubePart| {
            path != manifest_of(*part) && text.lines().any(|line| line == format!("  name: {}", part.as_str()))
        };
        if let Some(part) = KubePart::STATIC_PODS.iter().find(|part| is_copy(part)) {
            let message = format!("{path} is a second manifest of {}", part.as_str());
            faults.push(Finding::new("StaticPod", message, format!("move it out of {}", paths::MANIFEST_DIR)));
        }
    }
    if host.is_live() && host.exists(paths::CONTAINERD_CONFIG) {
        let read = Program::new("containerd", ["--config", paths::CONTAINERD_CONFIG, "config", "dump"]).output();
        // Its own words may quote a password.
        if read.is_ok_and(|read| read.exit_code.is_some_and(|code| code != 0)) {
            let message = format!("containerd cannot read {}", paths::CONTAINERD_CONFIG);
            faults.push(Finding::new("Containerd", message, "`containerd config dump` says why"));
        }
    }
    faults
}

/// Connections that were made before go on, and no new one can be.
fn expired_certificates(host: &Host) -> Vec<Finding> {
    let all = facts::certificates(host).into_iter().filter(|found| found.owner != CertificateOwner::Kubelet);
    let expired = all.filter(|found| found.not_after < jiff::Timestamp::now());
    expired
        .map(|found| {
            Finding::new(
                "Certificate",
                format!("{} has expired", found.path),
                "its agent renews a control plane's once it reaches the controller; see `slipway status`",
            )
        })
        .collect()
}

/// Whether the server would give the same address again cannot be seen from here.
fn leases(host: &Host, own: &[std::net::IpAddr]) -> Vec<Finding> {
    let listed = host.is_live().then(|| Program::new("ip", ["-json", "address", "show"]).run().ok()).flatten();
    let links: Vec<Value> = listed.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
    let addresses = links.iter().flat_map(|link| link["addr_info"].as_array()).flatten();
    let leased = addresses
        .filter(|address| address["dynamic"] == true)
        .filter_map(|address| address["local"].as_str()?.parse().ok());
    let warnings = leased.filter(|address| own.contains(address)).map(|address| {
        Finding::new("Lease", format!("its address {address} is leased"), "see that it is reserved for this machine")
    });
    warnings.collect()
}
