//! Changes and upgrades what kubeadm has set up.
//!
//! kubeadm's init phases write each part into a scratch directory, and it is put in place from there. Unlike
//! `kubeadm upgrade`, that needs no API server, so a node can be rolled back while its API server is down, and it can be
//! repeated after a crash at any point.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use slipway_messages::{
    command::{KubePart, KubeadmSettings, KubeadmUpload, Stamps, Takeover},
    paths,
    values::{Mode, Version},
};

use super::{Pass, authorities, certificate, health, install, kubeadm, static_pods};
use crate::{
    host::{Host, Kubeconfig, Program},
    journal::Journal,
};

/// The stamps of the parts that are in place. A part that is being changed has none.
pub const STAMPS: &str = "stamps";
const SCRATCH: &str = "/etc/slipway/kubeadm/rendered";

pub fn converge(pass: &mut Pass, settings: &KubeadmSettings) -> Result<()> {
    let (host, journal) = (pass.host, pass.journal);
    let Some(mut stamps) = journal.get::<Stamps>(STAMPS)? else {
        ensure!(!pass.applying, "the journal does not show that Slipway put Kubernetes on this machine");
        return Ok(());
    };
    if settings.stamps.values().any(|stamp| stamp == Takeover::FOUND) {
        return Ok(());
    }
    let upgrades = install::is_staged(journal, &settings.kubernetes_version)?;
    if upgrades {
        stamps.remove(&KubePart::Kubelet);
    }
    authorities::converge(pass)?;
    let stale: Vec<_> = settings.stamps.iter().filter(|(part, stamp)| stamps.get(part) != Some(stamp)).collect();
    if pass.applying && !stale.is_empty() {
        kubeadm::write_input(host, &settings.input)?;
        kubeadm::validate_input(host, &settings.input)?;
    }
    let pods = Vec::from_iter(stale.iter().map(|(part, _)| **part).filter(|part| KubePart::STATIC_PODS.contains(part)));
    let (mut successors, mut replaced) = (BTreeMap::new(), Vec::new());
    for (&part, stamp) in stale {
        let verb = if part == KubePart::Certificates { "renew" } else { "restart" };
        pass.fix(format!("{verb} {}", part.as_str()), || {
            stamps.remove(&part);
            journal.put(STAMPS, &stamps)?;
            match part {
                KubePart::Certificates => renew_certificates(host, own_address(settings)?)?,
                KubePart::Kubelet => replace_kubelet(host, journal, &settings.kubernetes_version)?,
                _ if replaced.contains(&part) => {}
                _ if upgrades && pods.first() == Some(&part) && static_pods::can_restart_kubelet(host) => {
                    let all = static_pods::prepare(host, &pods, settings.puts_back)?;
                    stamps.retain(|other, _| !pods.contains(other));
                    journal.put(STAMPS, &stamps)?;
                    (successors, replaced) = (static_pods::replace_together(host, all)?, pods.clone());
                }
                _ => successors = static_pods::replace(host, static_pods::prepare(host, &[part], settings.puts_back)?)?,
            }
            if let Some(successor) = successors.get(&part) {
                health::await_pod(host, part, Some(successor))?;
            }
            if part == KubePart::Etcd {
                advertise(host, own_address(settings)?)?;
            }
            stamps.insert(part, stamp.clone());
            journal.put(STAMPS, &stamps)
        })?;
    }
    Ok(())
}

pub fn upload(pass: &mut Pass, upload: &KubeadmUpload) -> Result<()> {
    let host = pass.host;
    pass.fix("upload the settings, and update CoreDNS and kube-proxy", || {
        kubeadm::write_input(host, &upload.input)?;
        kubeadm::validate_input(host, &upload.input)?;
        // What follows goes through it, and copies its server into the cluster.
        let server = format!("https://{}", kubeadm::setting(&upload.input, "/controlPlaneEndpoint")?);
        host.set_in_kubeconfig(Kubeconfig::ADMIN, "server", &server)?;
        phase(&["upload-config", "all"]).run()?;
        phase(&["bootstrap-token", "--skip-token-print"]).run()?;
        super::addons::update(host)
    })
}

fn kubeadm(words: &[&str]) -> Program {
    Program::new("kubeadm", words.iter().chain(&["--config", paths::KUBEADM_CONFIG])).timeout(Duration::from_secs(300))
}

fn phase(words: &[&str]) -> Program {
    kubeadm(&[&["init", "phase"], words].concat())
}

/// The phase of `kubeadm init` that writes this static pod.
pub fn phase_of(part: KubePart) -> [&'static str; 2] {
    part.as_str().strip_prefix("kube-").map_or(["etcd", "local"], |short| ["control-plane", short])
}

/// The name and text of each file that the phase would write.
pub(super) fn render(host: &Host, words: &[&str]) -> Result<Vec<(String, String)>> {
    host.make_directory(SCRATCH, Mode::from_bits(0o700))?;
    host.empty_directory(Path::new(SCRATCH))?;
    phase(&[words, &["--dry-run"]].concat()).env("KUBEADM_INIT_DRYRUN_DIR", SCRATCH).run()?;
    let read = |name: String| Some((name.clone(), host.text(format!("{SCRATCH}/{name}"))? + "\n"));
    Ok(host.list(SCRATCH)?.into_iter().filter_map(read).collect())
}

fn own_address(settings: &KubeadmSettings) -> Result<IpAddr> {
    Ok(kubeadm::setting(&settings.input, "/localAPIEndpoint/advertiseAddress")?.parse()?)
}

/// A member that has just started may need a moment to find its leader.
fn advertise(host: &Host, address: IpAddr) -> Result<()> {
    let began = Instant::now();
    loop {
        match host.advertise_etcd_peer(address) {
            Err(_) if began.elapsed() < Duration::from_secs(60) => std::thread::sleep(Duration::from_secs(1)),
            result => return result.context("cannot tell etcd of its member's address"),
        }
    }
}

fn renew_certificates(host: &Host, address: IpAddr) -> Result<()> {
    // A renewal keeps a certificate's names, and those may have changed.
    for name in ["apiserver", "etcd/server", "etcd/peer"] {
        let path = format!("{}/{name}", paths::PKI_DIR);
        if name == "apiserver" || !certificate::names(host, &format!("{path}.crt")).contains(&address.to_string()) {
            ["crt", "key"].iter().try_for_each(|kind| host.remove(format!("{path}.{kind}")))?;
            phase(&["certs", &name.replace('/', "-")]).run()?;
        }
    }
    let (server_of, own) =
        (|file| host.kubeconfig_value(file, "server"), format!("https://{}", SocketAddr::new(address, 6443)));
    if server_of(Kubeconfig::KUBELET) == server_of(Kubeconfig::CONTROLLER_MANAGER)
        && host.set_in_kubeconfig(Kubeconfig::KUBELET, "server", &own)?
    {
        host.systemctl("restart", "kubelet.service")?;
    }
    host.set_in_kubeconfig(Kubeconfig::SCHEDULER, "server", &own)?;
    host.set_in_kubeconfig(Kubeconfig::CONTROLLER_MANAGER, "server", &own)?;
    renew_all(host, paths::KUBEADM_CONFIG)
}

pub fn renew_all(host: &Host, config: &str) -> Result<()> {
    Program::new("kubeadm", ["certs", "renew", "all", "--config", config]).timeout(Duration::from_secs(300)).run()?;
    authorities::complete(host)?;
    // kubeadm does not sync what it writes.
    Ok(nix::unistd::syncfs(std::fs::File::open(paths::PKI_DIR)?)?)
}

fn replace_kubelet(host: &Host, journal: &Journal, version: &Version) -> Result<()> {
    for (name, text) in render(host, &["kubelet-start"])? {
        let path = format!("{}/{name}", paths::KUBELET_DIR);
        // An operator may have tightened it, as hardening guides ask.
        host.write(&path, text.as_bytes(), host.entry(&path)?.map_or(Mode::PUBLIC, |old| old.mode))?;
    }
    install::place_staged(host, journal, version)?;
    host.systemctl("restart", "kubelet.service")?;
    health::await_kubelet(host)
}
