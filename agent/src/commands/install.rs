//! Installs the programs that a node lacks. Nothing is put in place before its checksum is right.

use std::{
    fs::File,
    io::{Read, Seek},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use slipway_download::{Download, Proxy, Trust};
use slipway_messages::{
    command::{Artifact, Checksum, Component, Install, Prefetch, Source},
    facts::Software,
    paths,
    values::{Mode, Secret, Sha256, Url, Version},
};

use super::Pass;
use crate::{
    facts::{self, Containerd},
    host::{Host, Program},
    journal::Journal,
};

/// On the root disk, since /tmp is often small and in memory.
const DOWNLOADS: &str = "/var/cache/slipway-agent";
/// The programs of an upgrade, and those from before it, so that it can be undone with no network.
pub const KEPT: &str = "/var/cache/slipway-agent-releases";
/// The version of a kubelet that is among those, and is not in place yet.
pub const STAGED: &str = "staged-kubelet";
const MAX_BYTES: u64 = 1 << 30;

pub fn converge(pass: &mut Pass, install: &Install) -> Result<()> {
    let (host, software) = (pass.host, facts::software(pass.host));
    let (packages, mut components) = (install.lacking_packages(&software), install.lacking_components(&software));
    for (component, version) in [(Component::Kubelet, &software.kubelet), (Component::Kubeadm, &software.kubeadm)] {
        // A machine that is too busy to say is no reason to replace a program, nor to go on as if it were the right one.
        if version.as_deref() == Some(Software::UNANSWERED) {
            ensure!(!pass.applying, "{} did not say its version in time", component.as_str());
            components.retain(|lacking| *lacking != component);
        }
    }
    let stages = components.contains(&Component::Kubelet) && is_upgrade(host, &software, &install.kubernetes_version);
    if pass.applying && !stages {
        pass.journal.remove(STAGED)?;
    }
    if !packages.is_empty() {
        pass.fix(format!("install {}", packages.join(", ")), || {
            install_packages(host, &install.source, &packages)
                .with_context(|| format!("cannot install {}", packages.join(", ")))
        })?;
    }
    let journal = pass.journal;
    for component in &components {
        pass.fix(format!("install {}", component.as_str()), || {
            let file = match host.reader(kept(*component, &install.kubernetes_version))? {
                Some(file) => file,
                None => download(host, &install.source, &install.components[component], "program")?,
            };
            if stages && *component == Component::Kubelet {
                put_program(host, kept(*component, &install.kubernetes_version), file)?;
                return journal.put(STAGED, &install.kubernetes_version);
            }
            unpack(host, *component, file).with_context(|| format!("cannot install {}", component.as_str()))
        })?;
    }
    if pass.applying && !pass.differences.is_empty() {
        remove_downloads(host)?;
        let mut lacking = install.lacking(&facts::gather(host));
        lacking.retain(|name| !(stages && *name == Component::Kubelet.as_str()));
        let help = "a bundle holds only the packages that it was given; a program must be built for this machine";
        ensure!(lacking.is_empty(), "after the install, this machine still lacks {}\nhelp: {help}", lacking.join(", "));
    }
    Ok(())
}

/// A node's new kubelet waits until its flags are replaced, which is after the control plane. It may refuse the old
/// ones, and a reboot would start it with them. An older one goes in at once, since a rollback needs a kubelet that runs.
fn is_upgrade(host: &Host, software: &Software, wanted: &Version) -> bool {
    let found = software.kubelet.as_deref().and_then(Version::of_program);
    facts::traces(host).configured && found.is_some_and(|found| found.numbers() < wanted.numbers())
}

/// Whether the kubelet of this version waits to be put in place.
pub fn is_staged(journal: &Journal, version: &Version) -> Result<bool> {
    Ok(journal.get::<Version>(STAGED)?.as_ref() == Some(version))
}

pub fn place_staged(host: &Host, journal: &Journal, version: &Version) -> Result<()> {
    if !is_staged(journal, version)? {
        return Ok(());
    }
    let path = kept(Component::Kubelet, version);
    unpack(host, Component::Kubelet, host.reader(&path)?.with_context(|| format!("{path} is gone"))?)?;
    journal.remove(STAGED)
}

/// Undoes an upgrade, if its prefetch has kept the programs of this version.
pub fn go_back_to(host: &Host, journal: &Journal, version: &Version) -> Result<()> {
    journal.remove(STAGED)?;
    for component in [Component::Kubeadm, Component::Kubelet] {
        host.reader(kept(component, version))?.map_or(Ok(()), |file| unpack(host, component, file))?;
    }
    Ok(())
}

/// By name, since a cache is often a link to a larger disk.
pub fn remove_downloads(host: &Host) -> Result<()> {
    let is_a_package = |name: &str| name.strip_suffix(".deb").is_some_and(|index| index.parse::<u32>().is_ok());
    let mut names = host.list(DOWNLOADS)?.into_iter().filter(|name| name == "program" || is_a_package(name));
    names.try_for_each(|name| host.remove(Path::new(DOWNLOADS).join(name)))
}

fn kept(component: Component, version: &Version) -> String {
    format!("{KEPT}/{}-{version}", component.as_str())
}

pub fn prefetch(pass: &mut Pass, Prefetch { install, images, runtime }: &Prefetch) -> Result<()> {
    runtime.iter().try_for_each(|runtime| super::runtime::prefetch(pass, runtime))?;
    let (host, software, version) = (pass.host, facts::software(pass.host), &install.kubernetes_version);
    pass.fix(format!("fetch {version}"), || {
        let mut needed = Vec::new();
        for (component, found) in [(Component::Kubeadm, &software.kubeadm), (Component::Kubelet, &software.kubelet)] {
            let running = found.as_deref().and_then(Version::of_program);
            if let Some((running, path)) = running.zip(host.find_program(component.as_str())) {
                put_program(host, kept(component, &running), File::open(path)?)?;
                needed.push(kept(component, &running));
            }
            if !host.exists(kept(component, version)) {
                let artifact = install.components.get(&component).context("there is nowhere to fetch it from")?;
                put_program(host, kept(component, version), download(host, &install.source, artifact, "program")?)?;
            }
            needed.push(kept(component, version));
        }
        let is_a_release = |name: &String| ["kubeadm-v", "kubelet-v"].iter().any(|start| name.starts_with(start));
        let all = host.list(KEPT)?.into_iter().filter(is_a_release).map(|name| format!("{KEPT}/{name}"));
        all.filter(|path| !needed.contains(path)).try_for_each(|path| host.remove(path))?;
        remove_downloads(host)?;
        let Some(config) = images else { return Ok(()) };
        let path = format!("{}/next.yaml", paths::KUBEADM_DIR);
        host.write(&path, config.bytes(), Mode::PRIVATE)?;
        let pull = Program::new(kept(Component::Kubeadm, version), ["config", "images", "pull", "--config", &path]);
        pull.timeout(super::kubeadm::DEADLINE).run()?;
        host.remove(path)
    })
}

fn install_packages(host: &Host, source: &Source, names: &[&str]) -> Result<()> {
    match source {
        Source::Upstream { proxy } => host.install_packages(names, proxy.as_ref()),
        Source::Bundle { packages, .. } => {
            let files = packages.iter().enumerate().map(|(index, package)| {
                let name = format!("{index}.deb");
                download(host, source, package, &name).map(|_| Path::new(DOWNLOADS).join(name))
            });
            host.install_package_files(&files.collect::<Result<Vec<PathBuf>>>()?)
        }
    }
}

fn request(source: &Source, url: &Url) -> Download {
    let (max_bytes, total_timeout, header_timeout) = (MAX_BYTES, Duration::from_secs(1800), Duration::from_secs(30));
    let plain =
        Download { max_bytes, total_timeout, header_timeout, proxy: Proxy::None, ..Download::new(url.as_str()) };
    match source {
        Source::Upstream { proxy: None } => plain,
        Source::Upstream { proxy: Some(proxy) } => {
            let url = |url: &Option<Secret>| url.as_ref().map(|url| url.expose().to_owned());
            let proxy =
                Proxy::Explicit { http: url(&proxy.http), https: url(&proxy.https), no_proxy: proxy.no_proxy.clone() };
            Download { proxy, ..plain }
        }
        Source::Bundle { access, .. } => Download {
            trust: Trust::Only(vec![access.ca.clone().into()]),
            headers: vec![("Authorization".into(), access.authorization.expose().into())],
            ..plain
        },
    }
}

pub fn download(host: &Host, source: &Source, artifact: &Artifact, name: &str) -> Result<File> {
    let path = Path::new(DOWNLOADS).join(name);
    let fetched = (|| {
        let wanted = match &artifact.checksum {
            Checksum::Sha256(sum) => sum.clone(),
            Checksum::PublishedAt(url) => {
                let published = Download { max_bytes: 1 << 20, ..request(source, url) }.to_vec()?;
                artifact
                    .sum_in(&String::from_utf8_lossy(&published))
                    .with_context(|| format!("{url} holds no checksum for it"))?
            }
        };
        host.write_with(&path, Mode::PUBLIC, |file| {
            request(source, &artifact.url).to_file(file)?;
            file.rewind()?;
            let found = Sha256::of(&*file)?;
            ensure!(found == wanted, "{} has SHA-256 {found}, not {wanted}", artifact.url);
            Ok(())
        })
    })();
    let help = match source {
        Source::Upstream { .. } => {
            "check that this version exists; without a way to the internet, set `proxy`, `install.mirrors` or `install.from: bundle`"
        }
        Source::Bundle { .. } => "check that the controller runs, and that its HTTPS port is open",
    };
    fetched.map_err(|error| anyhow::anyhow!("{error:#}\nhelp: {help}"))?;
    host.reader(&path)?.context("the download is gone")
}

pub fn put_program(host: &Host, path: String, mut bytes: impl Read) -> Result<()> {
    host.write_with(path, Mode::from_bits(0o755), |file| Ok(std::io::copy(&mut bytes, file).map(drop)?))
}

pub fn unpack(host: &Host, component: Component, file: File) -> Result<()> {
    match component {
        // containerd itself goes last, since it is what says that all of them are there.
        Component::Containerd => [false, true]
            .into_iter()
            .try_for_each(|is_last| extract(host, &file, paths::PROGRAM_DIR, |name| (name == "containerd") == is_last)),
        Component::CniPlugins => {
            let directory = Containerd::ask(host).cni_directories().remove(0);
            extract(host, &file, &directory, |name| !host.exists(format!("{directory}/{name}")))
        }
        _ => put_program(host, format!("{}/{}", paths::PROGRAM_DIR, component.as_str()), file),
    }
}

/// Takes only the programs in an archive, and only by their own names, so that none lands anywhere else.
pub fn extract(host: &Host, file: &File, directory: &str, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    for_each_program(file, |name, bytes| match is_wanted(name) {
        true => put_program(host, format!("{directory}/{name}"), bytes),
        false => Ok(()),
    })
}

pub fn for_each_program(mut file: &File, mut visit: impl FnMut(&str, &mut dyn Read) -> Result<()>) -> Result<()> {
    file.rewind()?;
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(file)).entries()? {
        let mut entry = entry?;
        let is_program = entry.header().entry_type().is_file() && entry.header().mode()? & 0o100 != 0;
        let name = entry.path()?.file_name().and_then(|name| name.to_str()).map(str::to_owned);
        if let Some(name) = name.filter(|_| is_program) {
            visit(&name, &mut entry)?;
        }
    }
    Ok(())
}
