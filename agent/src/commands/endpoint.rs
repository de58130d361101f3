//! Changes a node over to another address of the API server. Its pods go on running.

use anyhow::{Result, ensure};

use super::Context;
use crate::host::{Host, Kubeconfig};

/// The server that the kubelet and kube-proxy have both been started with.
pub const FOLLOWED: &str = "api-server";
/// In the journal from before a kubeconfig is changed until the kubelet has restarted.
pub const UNREAD: &str = "api-server-unread";

/// It fails until all is done, and is to be tried again.
pub fn follow(context: &Context, endpoint: &str) -> Result<()> {
    let (host, journal, server) = (&context.host, &context.journal, format!("https://{endpoint}"));
    let server_of = |file| host.kubeconfig_value(file, "server");
    let mut stale = vec![Kubeconfig::ADMIN, Kubeconfig::SUPER_ADMIN];
    // A control plane's kubelet may use its own API server.
    stale.extend(
        (server_of(Kubeconfig::KUBELET) != server_of(Kubeconfig::CONTROLLER_MANAGER)).then_some(Kubeconfig::KUBELET),
    );
    stale.retain(|file| server_of(*file).is_some_and(|found| found != server));
    if stale.is_empty() && journal.get::<String>(FOLLOWED)?.as_ref() == Some(&server) {
        return Ok(());
    }
    host.reach_api(&server)?;

    let _alone = context.lock_changes()?;
    let is_proxy_stale = || Ok::<_, anyhow::Error>(proxy_kubeconfigs(host)?.iter().any(|text| !text.contains(&server)));
    let begun = journal.get::<(String, bool)>(UNREAD)?.filter(|(begun, _)| *begun == server);
    // A kubelet that starts brings the files of its pods up to date at once.
    if !stale.is_empty() || begun.map_or(is_proxy_stale()?, |(_, is_unread)| is_unread) {
        journal.put(UNREAD, &(&server, true))?;
        stale.iter().try_for_each(|file| host.set_in_kubeconfig(*file, "server", &server).map(drop))?;
        host.systemctl("try-restart", "kubelet.service")?;
        journal.put(UNREAD, &(&server, false))?;
    }
    ensure!(!is_proxy_stale()?, "the ConfigMap kube-proxy does not name {server}");
    host.restart_container("kube-proxy")?;
    journal.put(FOLLOWED, &server)?;
    journal.remove(UNREAD)
}

/// As the kubelet has last written them for its pods.
fn proxy_kubeconfigs(host: &Host) -> Result<Vec<String>> {
    let pods = host.pod_directories()?.into_iter();
    Ok(pods
        .filter_map(|pod| host.text(pod.join("volumes/kubernetes.io~configmap/kube-proxy/kubeconfig.conf")))
        .collect())
}
