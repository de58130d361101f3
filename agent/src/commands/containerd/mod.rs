//! Gives containerd its registries, sandbox image and proxy, and has it run with them.

mod config;
mod hosts;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{Containerd, File, Login, SandboxImage},
    paths::{self, CONTAINERD_CONFIG as CONFIG},
    values::{AbsolutePath, Mode},
};

use self::config::Config;
use super::{Pass, files};
use crate::{
    facts,
    host::{Host, Program},
};

const UNIT: &str = "containerd.service";
const PROXY: &str = "/etc/slipway/proxy.env";
const KEY: &str = "containerd";

/// What Slipway has added, so that it can be taken away again.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    files: BTreeSet<String>,
    logins: BTreeSet<String>,
    /// Set from before a change until the restart, so that a crash between them does not lose the restart.
    owes_restart: bool,
    trust: Option<String>,
}

pub fn converge(pass: &mut Pass, wanted: &Containerd) -> Result<()> {
    let (host, journal) = (pass.host, pass.journal);
    let old: Record = journal.get(KEY)?.unwrap_or_default();
    let current =
        host.read(CONFIG)?.map(String::from_utf8).transpose().with_context(|| format!("{CONFIG} is not UTF-8"))?;
    let (config, hosts_directory) =
        edit(host, wanted, current.as_deref(), &old).with_context(|| format!("cannot edit {CONFIG}"))?;
    let is_version_1 = !wanted.registries.is_empty() && facts::Containerd::ask(host).is_version_1();
    let (own, logins) = (own_files(wanted, &hosts_directory, is_version_1), logins(wanted));
    let config = config.filter(|config| Some(config) != current.as_ref());
    let changes_proxy = host.text(PROXY).as_deref() != own.get(PROXY).map(|text| text.trim());
    let owes_restart = old.owes_restart || config.is_some() || changes_proxy || old.trust != wanted.trust;

    let new = Record {
        files: own.keys().cloned().collect(),
        logins: logins.keys().cloned().collect(),
        owes_restart: false,
        trust: wanted.trust.clone(),
    };
    let both = Record {
        files: &old.files | &new.files,
        logins: &old.logins | &new.logins,
        owes_restart,
        trust: old.trust.clone(),
    };
    if pass.applying && both != old {
        journal.put(KEY, &both)?;
    }
    for (path, text) in &own {
        let mode = if path.ends_with(".conf") || path.ends_with(".crt") { Mode::PUBLIC } else { Mode::PRIVATE };
        files::file(
            pass,
            &File {
                overwrite: false,
                ..File::new(path.parse::<AbsolutePath>().map_err(anyhow::Error::msg)?, text.as_str(), mode)
            },
        )?;
    }
    for stale in old.files.difference(&new.files).filter(|path| host.exists(path)) {
        pass.fix(format!("remove {stale}"), || host.remove(stale))?;
    }
    if wanted.standard_cni_directory {
        link_debians_plugins(pass)?;
    }
    if let Some(config) = config {
        pass.fix(format!("edit {CONFIG}"), || write_config(host, &config, !logins.is_empty()))?;
    }
    if host.runs_systemd() {
        run(pass, owes_restart)?;
    }
    if pass.applying && both != new { journal.put(KEY, &new) } else { Ok(()) }
}

/// As links, so that they go on following their package.
fn link_debians_plugins(pass: &mut Pass) -> Result<()> {
    let host = pass.host;
    let mut names = host.list(paths::DEBIAN_CNI_PLUGIN_DIR)?;
    names.retain(|name| !host.exists(format!("{}/{name}", paths::CNI_PLUGIN_DIR)));
    if names.is_empty() {
        return Ok(());
    }
    pass.fix(format!("link the plugins of {} into {}", paths::DEBIAN_CNI_PLUGIN_DIR, paths::CNI_PLUGIN_DIR), || {
        names.iter().try_for_each(|name| {
            host.symlink(
                format!("{}/{name}", paths::CNI_PLUGIN_DIR),
                &format!("{}/{name}", paths::DEBIAN_CNI_PLUGIN_DIR),
            )
        })
    })
}

fn own_files(wanted: &Containerd, hosts_directory: &str, is_containerd_1: bool) -> BTreeMap<String, String> {
    let mut files: BTreeMap<_, _> = wanted
        .registries
        .iter()
        .flat_map(|(name, registry)| hosts::files(hosts_directory, name, registry, is_containerd_1))
        .collect();
    if let Some(proxy) = &wanted.proxy {
        // Not in the unit, where `systemctl show` would give any user the password.
        files.insert(
            PROXY.into(),
            proxy.variables().iter().map(|(name, value)| format!("{name}='{value}'\n")).collect(),
        );
        files.insert(
            format!("{}/{UNIT}.d/20-slipway-proxy.conf", paths::UNIT_DIR),
            format!("[Service]\nEnvironmentFile={PROXY}\n"),
        );
    }
    files
}

/// By the host that containerd connects to.
fn logins(wanted: &Containerd) -> BTreeMap<String, &Login> {
    let all = wanted.registries.iter().flat_map(|(name, registry)| {
        let own = if name.as_str() == "docker.io" { "registry-1.docker.io" } else { name.as_str() };
        registry.mirrors.iter().map(|mirror| (mirror.url.parts().1, &mirror.login)).chain([(own, &registry.login)])
    });
    all.filter_map(|(host, login)| Some((host.to_owned(), login.as_ref()?))).collect()
}

/// The new text, unless there is no file and no reason to make one; and where hosts.toml files go, if there are any.
fn edit(host: &Host, wanted: &Containerd, current: Option<&str>, old: &Record) -> Result<(Option<String>, String)> {
    // Unless it is told otherwise, a containerd that already runs on its defaults keeps its cgroup driver.
    let given = wanted.config.as_ref().map(|given| String::from_utf8_lossy(given.bytes()));
    let mut config = match given.as_deref().or(current) {
        Some(text) => Config::parse(text)?,
        None if host.is_running(UNIT)? => Config::parse("")?,
        None => Config::new(),
    };
    config.enable_cri();
    if wanted.systemd_cgroups && config.has_known_format() {
        config.use_systemd_cgroups()?;
    }
    if wanted.standard_cni_directory && config.has_known_format() {
        config.leave_debians_cni_directory()?;
    }
    // From 2.1 its transfer service takes the whole list for one name, and so finds no file in any of the directories.
    // With a login, containerd does not use that service anyway.
    let directories = config.listed_hosts_directories();
    if directories.len() > 1
        && (directories.iter().any(|directory| host.exists(directory)) || !wanted.registries.is_empty())
        && logins(wanted).is_empty()
        && facts::containerd_version(host).is_some_and(|version| version.series() >= (2, 1))
    {
        config.pull_without_transfer_service()?;
    }
    match &wanted.sandbox_image {
        Some(SandboxImage::Named(image)) => config.set_sandbox_image(image)?,
        Some(SandboxImage::OfKubeadm { repository }) if host.is_live() => {
            config.set_sandbox_image(&kubeadms_sandbox(repository)?)?
        }
        _ => {}
    }
    let hosts_directory = if wanted.registries.is_empty() { String::new() } else { config.hosts_directory()? };
    let logins = logins(wanted);
    for name in old.logins.iter().chain(logins.keys()) {
        config.set_login(name, logins.get(name).copied())?;
    }
    Ok((Some(config.text()).filter(|text| current.is_some() || !text.is_empty()), hosts_directory))
}

fn kubeadms_sandbox(repository: &str) -> Result<String> {
    // Given no version, kubeadm asks the internet.
    let version = Program::new("kubeadm", ["version", "--output=short"]).run()?;
    let flags = [format!("--kubernetes-version={}", version.trim()), format!("--image-repository={repository}")];
    let images = Program::new("kubeadm", ["config", "images", "list", &flags[0], &flags[1]]).run()?;
    images.lines().find(|image| image.contains("/pause:")).map(Into::into).context("kubeadm names no sandbox image")
}

/// containerd reads it first, so that a running one is never restarted into a file that it refuses.
fn write_config(host: &Host, text: &str, holds_secrets: bool) -> Result<()> {
    if host.is_live() {
        let trial = "/etc/containerd/.slipway-trial";
        host.write(trial, text.as_bytes(), Mode::PRIVATE)?;
        let read = Program::new("containerd", ["--config", trial, "config", "dump"]).run();
        host.remove(trial).and(read)?;
    }
    let old =
        host.entry(CONFIG)?.filter(|old| old.kind == crate::host::Kind::File).map_or(Mode::PUBLIC, |old| old.mode);
    host.write(CONFIG, text.as_bytes(), if holds_secrets { Mode::PRIVATE } else { old })
}

fn run(pass: &mut Pass, owes_restart: bool) -> Result<()> {
    let host = pass.host;
    let has_unit = [paths::UNIT_DIR, "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"]
        .iter()
        .any(|directory| host.exists(format!("{directory}/{UNIT}")));
    if !has_unit {
        files::own_file(
            pass,
            format!("{}/{UNIT}", paths::UNIT_DIR),
            include_str!("../../../../systemd/containerd.service"),
        )?;
    }
    if !has_unit || host.enablement(UNIT)? == "disabled" {
        pass.fix(format!("enable {UNIT}"), || host.systemctl("enable", UNIT))?;
    }
    let is_running = host.is_running(UNIT)?;
    if owes_restart || !is_running {
        pass.fix(format!("{} {UNIT}", if is_running { "restart" } else { "start" }), || {
            host.reload_systemd()?;
            host.systemctl("restart", UNIT)
        })?;
    }
    Ok(())
}

#[test]
fn released_records_open_whole() {
    crate::released::opens::<Record>("containerd");
}
