//! What a plan says of CoreDNS and kube-proxy.

use std::collections::BTreeSet;

use slipway_model::{manifest::ClusterConfiguration, records::Cluster};

use crate::{Observed, render::kubeadm::has_new_dns_patches};

/// What the next upload does to CoreDNS and kube-proxy, and which changes by hand it does not keep.
pub fn notes(cluster: &Cluster, observed: &Observed) -> Vec<String> {
    let (uploaded, spec) = (&cluster.uploaded, &cluster.spec);
    let (old, new) = (&uploaded.cluster_configuration, &spec.kubeadm.cluster_configuration);
    let upgrades = uploaded.kubernetes_version != spec.kubernetes_version;
    let dns_image = |given: &ClusterConfiguration| {
        (given.dns.image_repository.clone().or(given.image_repository.clone()), given.dns.image_tag.clone())
    };
    let dns = [
        (dns_image(old) != dns_image(new)).then(|| "its image".into()),
        has_new_dns_patches(cluster).then(|| "each field that its patches set".into()),
    ];
    let (before, after) = (&uploaded.kube_proxy_configuration, &spec.kubeadm.kube_proxy_configuration);
    let keys: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let settings = keys.into_iter().filter(|key| before.get(*key) != after.get(*key)).map(|key| format!("`{key}`"));
    let proxy_image = (upgrades || old.image_repository != new.image_repository).then(|| "its image".into());
    let addons: [(_, _, Vec<String>); 2] = [
        ("CoreDNS", (old.dns.disabled, new.dns.disabled), dns.into_iter().flatten().collect()),
        ("kube-proxy", (old.proxy.disabled, new.proxy.disabled), proxy_image.into_iter().chain(settings).collect()),
    ];
    let notes = addons.into_iter().filter_map(|(name, disabled, replaced)| {
        let kept = "What was changed in it by hand is kept";
        match (disabled, &replaced[..]) {
            ((_, true), _) => None,
            ((false, _), []) => upgrades.then(|| format!("{name} will be updated. {kept}.")),
            (_, []) => Some(format!("{name} will be installed.")),
            _ => Some(format!(
                "{name} will be updated, or made again if it was deleted. {kept}, but for: {}.",
                replaced.join(", ")
            )),
        }
    });

    // An agent that names no issuer is also too old to merge: it has kubeadm replace each object.
    let reported = |name| observed.nodes.get(name).and_then(|node| node.reported.as_ref());
    let names = cluster.control_planes().map(|(name, _)| name);
    let outdated: Vec<&str> = names
        .filter(|name| reported(*name).is_some_and(|report| report.agent.issuer.is_none()))
        .map(|name| name.as_str())
        .collect();
    let warning = (!outdated.is_empty() && !cluster.is_uploaded()).then(|| {
        let loss = "undoes all changes by hand to CoreDNS and kube-proxy, but for CoreDNS's replicas and Corefile";
        format!("The old agent of {} {loss}. To keep them, run `slipway agent upgrade` first.", outdated.join(", "))
    });
    notes.chain(warning).collect()
}
