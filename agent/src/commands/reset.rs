//! Takes Kubernetes off the machine. Volumes stay mounted, and etcd's data is moved aside.

use std::{path::Path, time::Duration};

use anyhow::{Result, bail, ensure};
use slipway_messages::{
    command::KubeadmReset,
    paths,
    values::{CommandId, Mode},
};

use super::{Context, files, kubeadm::CleanStart};
use crate::{
    facts,
    host::{Host, Kind, Program},
};

pub fn execute(context: &Context, reset: &KubeadmReset) -> Result<()> {
    let (host, journal) = (&context.host, &context.journal);
    let _alone = context.lock_changes()?;
    match journal.get::<CleanStart>(CleanStart::KEY)? {
        Some(start) if start.cluster == reset.cluster => {
            kubeadm_reset(host)?;
            if start.runs_etcd {
                set_etcd_aside(context, &reset.id)?;
            }
        }
        _ if facts::traces(host).configured => {
            bail!("the journal does not show that Slipway put Kubernetes on this machine, so it is not reset")
        }
        _ => {}
    }
    remove_pod_network(host)?;
    remove_unit(host, paths::VIP_UNIT)?;
    host.remove(paths::VIP_CONFIG)?;
    // If kubeadm never ran, the keys that were sent for it are still here.
    files::remove_claimed(context, &[paths::PKI_DIR, paths::ENCRYPTION_DIR])?;
    [paths::KUBELET_CERTIFICATE, paths::KUBELET_KEY].iter().try_for_each(|path| host.remove(path))?;
    remove_tree(host, Path::new(paths::KUBEADM_DIR))?;
    journal.remove(super::settings::STAMPS)?;
    journal.remove(CleanStart::KEY)
}

fn kubeadm_reset(host: &Host) -> Result<()> {
    // kubeadm empties these, and would take a volume's contents with them.
    let emptied = [paths::KUBELET_DIR, paths::PKI_DIR, paths::MANIFEST_DIR];
    for line in crate::host::Fstab::read(host)?.entries() {
        let is_inside = |directory: &&str| Path::new(&line.path).starts_with(directory) && line.path != **directory;
        ensure!(!emptied.iter().any(is_inside), "{} is a mount that `kubeadm reset` could empty", line.path);
        // What is on it would come back with the disk, into a node that was thought clean.
        let is_missing = [paths::ETCD_DIR, paths::KUBELET_DIR].contains(&line.path.as_str())
            && !host.mounts()?.iter().any(|mount| mount.path == Path::new(&line.path));
        ensure!(
            !is_missing,
            "{} is not mounted\nhelp: mount it; if its disk is gone for good, take it out of /etc/fstab",
            line.path
        );
    }
    // The phase that is skipped is the one that erases etcd's data.
    let arguments =
        ["reset", "--force", "--skip-phases=remove-etcd-member", "--cri-socket=unix:///run/containerd/containerd.sock"];
    Program::new("kubeadm", arguments).timeout(Duration::from_secs(600)).run()?;
    ensure!(!facts::traces(host).configured, "`kubeadm reset` left the node's configuration in /etc/kubernetes");
    Ok(())
}

pub fn set_etcd_aside(context: &Context, before: &CommandId) -> Result<()> {
    let (host, aside) = (&context.host, &context.journal.directory().join(format!("etcd-before-{before}")));
    let data = Path::new(paths::ETCD_DIR);
    if host.list(data)?.is_empty() {
        return Ok(());
    }
    if let Some(process) = host.process_using(data)? {
        bail!("{process} still uses {}", paths::ETCD_DIR);
    }
    let directory = host.make_directory(aside, Mode::from_bits(0o700))?;
    // The Secrets in the data cannot be read without it.
    if let Some(config) = host.read(paths::ENCRYPTION_CONFIG)? {
        host.write(aside.join("encryption.yaml"), &config, Mode::PRIVATE)?;
    }
    host.copy_tree(data, &aside.join("data"))?;
    nix::unistd::syncfs(directory)?;
    host.remove_copied(data, &aside.join("data"))
}

fn remove_pod_network(host: &Host) -> Result<()> {
    let (name, unit) = (paths::POD_NETWORK_NAME, format!("{}/{}", paths::UNIT_DIR, paths::POD_NETWORK_UNIT));
    if !host.exists(&unit) {
        return Ok(());
    }
    [paths::CNI_CONFIG, paths::POD_NETWORK_ROUTES, paths::POD_NETWORK_RULES]
        .iter()
        .try_for_each(|path| host.remove(path))?;
    host.pod_routes()?.iter().try_for_each(|route| host.remove_pod_route(route))?;
    if host.exists(format!("/sys/class/net/{name}")) {
        Program::new("ip", ["link", "delete", name]).run()?;
    }
    // Adding it first makes the removal succeed when there is none.
    Program::new("nft", [format!("add table inet {name}; delete table inet {name}")]).run()?;
    remove_tree(host, &Path::new("/var/lib/cni/networks").join(name))?;
    remove_unit(host, paths::POD_NETWORK_UNIT)
}

fn remove_unit(host: &Host, name: &str) -> Result<()> {
    let file = format!("{}/{name}", paths::UNIT_DIR);
    if !host.exists(&file) {
        return Ok(());
    }
    ["stop", "disable"].iter().try_for_each(|verb| host.systemctl(verb, name))?;
    host.remove(file)?;
    host.reload_systemd()
}

fn remove_tree(host: &Host, path: &Path) -> Result<()> {
    if host.mounts()?.iter().any(|mount| mount.path == path) {
        bail!("{} is a mount point, and nothing is deleted across one", path.display());
    }
    if host.entry(path)?.is_some_and(|entry| entry.kind == Kind::Directory) {
        host.empty_directory(path)?;
    }
    host.remove(path)
}
