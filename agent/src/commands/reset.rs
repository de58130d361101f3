//! Takes Kubernetes off the machine. Volumes stay mounted, and etcd's data is moved aside.

mod remains;

use std::{path::Path, time::Duration};

use anyhow::{Result, bail, ensure};
use slipway_messages::{command::KubeadmReset, paths};
use tracing::warn;

pub use self::remains::is_kubeadms;
use super::{Context, files, kept_etcd, kubeadm::CleanStart};
use crate::{
    facts,
    host::{Fstab, Host, Program},
};

/// `kubeadm reset` empties its directories through any link or mount, and has no phase that only removes the pods.
/// So it runs where it sees none of them. containerd, which does the removing, sees the machine as it is.
const KUBEADM_RESET: &str = r#"for directory in /etc/kubernetes /var/lib; do
  test ! -e $directory || mount --no-mtab --types tmpfs none $directory
done
exec kubeadm reset --force --skip-phases=remove-etcd-member --cri-socket=unix:///run/containerd/containerd.sock"#;

pub fn execute(context: &Context, reset: &KubeadmReset) -> Result<()> {
    let (host, journal) = (&context.host, &context.journal);
    let _alone = context.lock_changes()?;
    match journal.get::<CleanStart>(CleanStart::KEY)? {
        Some(start) if start.cluster == reset.cluster => {
            refuse_missing_volumes(host)?;
            remove_pods(host)?;
            files::remove_claimed(context, &[paths::MANIFEST_DIR, paths::KUBELET_DIR])?;
            remains::remove_kubernetes(host)?;
            ensure!(!facts::traces(host).configured, "the node's configuration is still in /etc/kubernetes");
            if start.runs_etcd {
                kept_etcd::set_aside(context, &reset.id)?;
            }
        }
        _ if facts::traces(host).configured => {
            bail!("the journal does not show that Slipway put Kubernetes on this machine, so it is not reset")
        }
        _ => {}
    }
    crate::pod_network::remove(host)?;
    // They do not outlast a reboot, so they are no reason to keep a node from leaving.
    crate::network_policy::remove_rules(host)
        .inspect_err(|error| warn!("cannot take NetworkPolicy's rules away: {error:#}"))
        .ok();
    host.remove_unit(paths::VIP_UNIT)?;
    host.remove(paths::VIP_CONFIG)?;
    // If kubeadm never ran, the keys that were sent for it are still here.
    files::remove_claimed(context, &[paths::PKI_DIR, paths::ENCRYPTION_DIR])?;
    [paths::KUBELET_CERTIFICATE, paths::KUBELET_KEY].iter().try_for_each(|path| host.remove(path))?;
    remains::remove_kubeadm_input(host)?;
    // A restore that was cancelled leaves its copy of the snapshot.
    host.remove_tree(super::restore::scratch(journal)?)?;
    host.remove_tree(super::snapshot::scratch(journal)?)?;
    [super::renewal::UNREAD, super::endpoint::UNREAD, super::endpoint::FOLLOWED]
        .iter()
        .try_for_each(|key| journal.remove(key))?;
    journal.remove(super::takeover::ORIGINALS)?;
    journal.remove(super::settings::STAMPS)?;
    journal.remove(super::install::STAGED)?;
    super::runtime::keep_as_they_are(host, journal)?;
    journal.remove(CleanStart::KEY)
}

/// What is on one would come back with the disk, into a node that was thought clean.
fn refuse_missing_volumes(host: &Host) -> Result<()> {
    let directories = [paths::ETCD_DIR, paths::KUBELET_DIR].map(|directory| host.resolve(directory));
    for line in Fstab::read(host)?.entries().filter(|line| directories.contains(&host.resolve(&line.path))) {
        let help = "mount it; if its disk is gone for good, take it out of /etc/fstab";
        ensure!(host.is_mount_point(Path::new(&line.path))?, "{} is not mounted\nhelp: {help}", line.path);
    }
    Ok(())
}

fn remove_pods(host: &Host) -> Result<()> {
    if host.is_running("kubelet.service")? {
        host.systemctl("stop", "kubelet.service")?;
    }
    host.unmount_pods()?;
    let arguments = ["--mount", "--propagation=slave", "sh", "-ec", KUBEADM_RESET];
    let reset = Program::new("unshare", arguments).timeout(Duration::from_secs(600)).run();
    reset.map(drop).map_err(|error| error.context("`kubeadm reset` failed"))
}
