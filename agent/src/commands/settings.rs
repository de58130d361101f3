//! Changes and upgrades what kubeadm has set up, one part at a time.
//!
//! kubeadm's init phases write each part into a scratch directory, and it is put in place from there. Unlike
//! `kubeadm upgrade`, that needs no API server, so a node can be rolled back while its API server is down, and it can be
//! repeated after a crash at any point.

use std::{
    net::{IpAddr, SocketAddr},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use slipway_messages::{
    command::{KubePart, KubeadmSettings, KubeadmUpload, Stamps, Takeover},
    inspection::RESTART_VARIABLE,
    paths,
    values::{Mode, Version},
};

use super::{
    Pass, authorities, certificate,
    health::{self, Successor},
    install, kubeadm,
};
use crate::{
    host::{Host, Kubeconfig, Program, StaticPod},
    journal::Journal,
};

/// The stamps of the parts that are in place. A part that is being changed has none.
pub const STAMPS: &str = "stamps";
const SCRATCH: &str = "/etc/slipway/kubeadm/rendered";
/// A kubelet passes over the removal of a pod until it has heard from the API server, and then never starts its successor.
const KUBELET_START: Duration = Duration::from_secs(10);

pub fn converge(pass: &mut Pass, settings: &KubeadmSettings) -> Result<()> {
    let (host, journal) = (pass.host, pass.journal);
    let Some(mut stamps) = journal.get::<Stamps>(STAMPS)? else {
        ensure!(!pass.applying, "the journal does not show that Slipway put Kubernetes on this machine");
        return Ok(());
    };
    if settings.stamps.values().any(|stamp| stamp == Takeover::FOUND) {
        return Ok(());
    }
    if install::is_staged(journal, &settings.kubernetes_version)? {
        stamps.remove(&KubePart::Kubelet);
    }
    authorities::converge(pass)?;
    let stale: Vec<_> = settings.stamps.iter().filter(|(part, stamp)| stamps.get(part) != Some(stamp)).collect();
    if pass.applying && !stale.is_empty() {
        kubeadm::write_input(host, &settings.input)?;
        kubeadm::validate_input(host, &settings.input)?;
    }
    for (&part, stamp) in stale {
        let verb = if part == KubePart::Certificates { "renew" } else { "restart" };
        pass.fix(format!("{verb} {}", part.as_str()), || {
            stamps.remove(&part);
            journal.put(STAMPS, &stamps)?;
            match part {
                KubePart::Certificates => renew_certificates(host, own_address(settings)?),
                KubePart::Kubelet => replace_kubelet(host, journal, &settings.kubernetes_version),
                KubePart::Etcd => {
                    replace_pod(host, part, settings.puts_back).and_then(|()| advertise(host, own_address(settings)?))
                }
                _ => replace_pod(host, part, settings.puts_back),
            }?;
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
fn render(host: &Host, words: &[&str]) -> Result<Vec<(String, String)>> {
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

fn replace_pod(host: &Host, part: KubePart, puts_back: bool) -> Result<()> {
    // With a new value the kubelet makes a new pod, also when only a file that it reads has changed.
    let (name, value) = (part.as_str(), uuid::Uuid::new_v4().to_string());
    let patch = json!({"spec": {"containers": [{"name": name, "env": [{"name": RESTART_VARIABLE, "value": value}]}]}});
    kubeadm::write_patch(host, &format!("{name}z+strategic.json"), patch.to_string().as_bytes())?;
    let (_, manifest) =
        render(host, &phase_of(part))?.pop().with_context(|| format!("kubeadm wrote nothing for {name}"))?;

    let image = StaticPod::parse(&manifest)?.image;
    if part == KubePart::Etcd
        && let Some(agreed) = host.etcd_cluster_version().ok().filter(|agreed| is_older(&image, agreed))
    {
        let help = "set kubeadm.clusterConfiguration.etcd.local.imageTag to a release of that series";
        ensure!(puts_back, "etcd is at {agreed}, and {image} would not start on its data\nhelp: {help}");
        return Ok(());
    }
    std::thread::sleep(KUBELET_START.saturating_sub(host.age_of("kubelet.service").unwrap_or(KUBELET_START)));
    let successor =
        Successor { variable: format!("{RESTART_VARIABLE}={value}"), earlier_logs: host.log_directories(name) };
    let server = host.kubeconfig_value(Kubeconfig::KUBELET, "server");
    let is_cut_off = server.is_some_and(|server| host.reach_api(&server).is_err());
    host.write(health::manifest_of(part), manifest.as_bytes(), Mode::PRIVATE)?;
    // Otherwise it may yet be ending the pod in good order.
    end_predecessor(host, name, &successor, Duration::from_secs(if is_cut_off { 10 } else { 75 }))?;
    health::await_pod(host, part, Some(&successor))
}

/// A kubelet that has not reached an API server since it started ends no pod, and so starts no successor either.
fn end_predecessor(host: &Host, name: &str, successor: &Successor, patience: Duration) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < patience {
        if host.has_process_with(&successor.variable) || !host.log_directories(name).is_subset(&successor.earlier_logs)
        {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(250));
    }
    // Once it is restarted, it knows only the new manifest.
    host.systemctl("stop", "kubelet.service")?;
    let killed = host.kill_container(name);
    host.systemctl("start", "kubelet.service").and(killed)
}

/// Whether the image's tag is of an earlier series than this version.
fn is_older(image: &str, version: &str) -> bool {
    let series = |text: &str| {
        let mut numbers = text.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().ok());
        numbers.next()?.zip(numbers.next()?)
    };
    let tag = image.split('@').next().and_then(|name| series(name.rsplit_once(':')?.1));
    tag.zip(series(version)).is_some_and(|(tag, version)| tag < version)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_earlier_series_of_etcd_is_older() {
        let images = ["r:5000/etcd:3.5.24-0", "etcd:v3.5.1@sha256:00", "etcd:3.6.0-0", "etcd:3.10.1", "etcd:latest"];
        assert_eq!(images.map(|image| is_older(image, "3.6.5")), [true, true, false, false, false]);
    }
}
