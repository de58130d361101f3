//! Which versions of containerd, runc and the CNI plugins a member is to have.

use std::{collections::BTreeMap, sync::Arc};

use slipway_messages::{
    command::Component,
    document::Fault,
    facts::Facts,
    preflight,
    query::Finding,
    values::{NodeName, Version},
};
use slipway_model::{
    manifest::{Install, InstallFrom, Minor},
    records::{Cluster, Member, Reported, runtime_in},
};

use crate::{Observed, ObservedNode, Refused, words::some_of};

type Versions = BTreeMap<Component, Version>;

const MAX_NAMED: usize = 10;

/// Those that the cluster's source has for this member.
pub fn wanted(cluster: &Cluster, member: &Member) -> Versions {
    let spec = &cluster.spec;
    match (spec.install.from, member.architecture) {
        (InstallFrom::Preinstalled, _) | (_, None) => Versions::new(),
        (InstallFrom::Upstream, _) => {
            Component::RUNTIME.map(|one| (one, spec.install.version(one, &spec.kubernetes_version))).into()
        }
        (InstallFrom::Bundle, Some(architecture)) => {
            let bundle = cluster.bundles.as_ref().and_then(|bundles| bundles.by_architecture.get(&architecture));
            bundle.map(|bundle| bundle.versions.clone()).unwrap_or_default()
        }
    }
}

/// The cluster's settings, without a version that was asked for and has reached no node, as after a slip of the pen.
pub fn as_installed(cluster: &Cluster, reported: impl Fn(&NodeName) -> Option<Arc<Reported>>) -> Install {
    let (mut install, kubernetes) = (cluster.spec.install.clone(), &cluster.spec.kubernetes_version);
    let places = [&mut install.containerd_version, &mut install.runc_version, &mut install.cni_plugins_version];
    for (component, asked) in Component::RUNTIME.into_iter().zip(places).filter(|_| cluster.upgrades_runtime) {
        if *asked == Minor::of(kubernetes).default_version(component) {
            continue;
        }
        let found = cluster
            .members
            .keys()
            .filter_map(|name| reported(name)?.facts.software.unpackaged.get(&component).cloned());
        match found.max_by_key(Version::numbers) {
            Some(newest) if Some(newest.numbers()) < asked.as_ref().map(Version::numbers) => *asked = Some(newest),
            None if !cluster.live => *asked = None,
            _ => {}
        }
    }
    install
}

/// For a node that is being chosen.
pub fn upgrades(cluster: &Cluster, member: &Member, facts: &Facts) -> Versions {
    let is_older = |component: &Component, wanted: &Version| {
        facts.software.unpackaged.get(component).is_some_and(|found| found.numbers() < wanted.numbers())
    };
    let mut versions = wanted(cluster, member);
    versions.retain(|component, wanted| cluster.upgrades_runtime && is_older(component, wanted));
    versions
}

/// Gives each member that the cluster had the versions of the manifest. It says which keep their own, though a version
/// has changed.
pub fn follow(cluster: &mut Cluster, old: Option<&Cluster>, observed: &Observed) -> Result<Vec<String>, Refused> {
    let Some(old) = old else { return Ok(Vec::new()) };
    let staying = old.members.iter().filter(|(name, _)| cluster.members[*name].leaving.is_none());
    let staying: Vec<_> =
        staying.filter_map(|(name, member)| Some((name, member, observed.nodes.get(name)?))).collect();
    let is_new_minor = old.spec.kubernetes_version.minor() != cluster.spec.kubernetes_version.minor();
    cluster.upgrades_runtime |=
        staying.iter().any(|(_, member, _)| is_new_minor || !changed(old, cluster, member).is_empty());

    let (mut kept, mut faults) = (BTreeMap::<String, Vec<&NodeName>>::new(), Vec::new());
    for (name, member, node) in staying {
        let Some(facts) = node.facts() else { continue };
        let before = wanted(old, member);
        let next =
            Member { runtime: versions_for(cluster, member, node, facts, &before), ..cluster.members[name].clone() };
        for (component, version) in &changed(old, cluster, member) {
            let skipped =
                facts.software.unpackaged.get(component).filter(|found| !is_supported_step(*component, found, version));
            let is_chosen = cluster.spec.install.from == InstallFrom::Upstream
                && Minor::of(&cluster.spec.kubernetes_version).default_version(*component).as_ref() != Some(version);
            if let Some(found) = skipped.filter(|_| is_chosen) {
                let cause = format!(
                    "{name} has {found}, and containerd goes only to its next series, or from 1.7 or 2.0 to 2.3"
                );
                faults.push(Fault::new("spec.install.containerdVersion", cause));
            } else if let Some(why) = why_kept(*component, version, &next, node, facts) {
                kept.entry(format!("{} {version} will not be installed where {why}", component.as_str()))
                    .or_default()
                    .push(name);
            }
        }
        if is_new_minor && let Some(fault) = too_old(cluster, &next, facts) {
            faults.push(Fault::new("spec.kubernetesVersion", format!("{name}: {fault}")));
        }
        cluster.members.insert(name.clone(), next);
    }
    faults.truncate(MAX_NAMED);
    match faults.is_empty() {
        true => Ok(kept.into_iter().map(|(what, names)| format!("{what}: {}.", some_of(&names))).collect()),
        false => Err(Refused::Edit(faults)),
    }
}

/// The versions that an edit brings. A bundle of the first release does not say its own, so any that does is news.
fn changed(old: &Cluster, new: &Cluster, member: &Member) -> Versions {
    let (before, mut now) = (wanted(old, member), wanted(new, member));
    let was_bundled = old.spec.install.from == InstallFrom::Bundle;
    now.retain(|component, now| before.get(component).map_or(was_bundled, |was| was != now));
    now
}

/// The steps of containerd's RELEASES.md: to the next series, and from one of long support to the next.
fn is_supported_step(component: Component, from: &Version, to: &Version) -> bool {
    match (from.series(), to.series()) {
        _ if component != Component::Containerd => true,
        ((1, 6 | 7), (2, 0)) | ((1, 7) | (2, 0), (2, 3)) => true,
        ((major, minor), next) => next <= (major, minor + 1),
    }
}

/// `before` is what the last manifest wanted.
fn versions_for(cluster: &Cluster, member: &Member, node: &ObservedNode, facts: &Facts, before: &Versions) -> Versions {
    let (wanted, mut versions) = (wanted(cluster, member), Versions::new());
    let is_unused = member.runtime.is_empty() && facts.software.unpackaged.is_empty();
    if is_unused || !cluster.upgrades_runtime {
        return versions;
    }
    let proven = node.assigned_in(cluster).map(|assigned| runtime_in(&assigned.proven())).unwrap_or_default();
    for component in Component::RUNTIME {
        let pinned = member.runtime.get(&component);
        let version = match (facts.software.unpackaged.get(&component), wanted.get(&component)) {
            (Some(found), Some(wanted))
                if found.numbers() < wanted.numbers() && is_supported_step(component, found, wanted) =>
            {
                Some(wanted)
            }
            // The facts may be from the midst of a change.
            (_, wanted) if pinned.is_some() && pinned == wanted => pinned,
            // Only what the manifest brought is taken back, and only within its series, since containerd changes the
            // format of its data between those.
            (Some(found), Some(wanted))
                if found != wanted && found.series() == wanted.series() && before.get(&component) == Some(found) =>
            {
                Some(wanted)
            }
            // Left out, it would be put back as it was before its upgrade.
            (found, _) => proven.get(&component).map(|proven| found.unwrap_or(proven)),
        };
        versions.extend(version.map(|version| (component, version.clone())));
    }
    versions
}

fn why_kept(
    component: Component,
    wanted: &Version,
    member: &Member,
    node: &ObservedNode,
    facts: &Facts,
) -> Option<&'static str> {
    match facts.software.unpackaged.get(&component) {
        _ if member.runtime.get(&component) == Some(wanted) => None,
        _ if node.has_outdated_agent() => {
            Some("the agent is too old for that; run `slipway agent upgrade`, and apply again")
        }
        Some(found) if found == wanted => None,
        Some(found) if !is_supported_step(component, found, wanted) => {
            Some("that would skip a series; raise install.containerdVersion by one series at a time")
        }
        Some(_) => Some("a newer one is installed"),
        None => Some("the node has a package's, or one of no known version"),
    }
}

/// Why the containerd that this member will have does not go with the cluster's Kubernetes.
pub fn too_old(cluster: &Cluster, member: &Member, facts: &Facts) -> Option<Finding> {
    let (spec, component) = (&cluster.spec, Component::Containerd);
    let version = match (member.runtime.get(&component), &facts.software.containerd) {
        (Some(pinned), _) => pinned.clone(),
        (None, Some(found)) => Version::of_program(found)?,
        (None, None) => wanted(cluster, member).remove(&component)?,
    };
    let (major, minor) = Minor::of(&spec.kubernetes_version).least_containerd;
    if version.series() >= (major, minor) {
        return None;
    }
    let message = format!(
        "Kubernetes {} needs containerd {major}.{minor} or later, and it would have {version}",
        spec.kubernetes_version
    );
    let remedy = match facts.software.containerd.is_none() || facts.software.unpackaged.contains_key(&component) {
        true => "raise install.containerdVersion by one series at a time, also for a bundle",
        false => "upgrade its package; or remove that, and Slipway installs its own",
    };
    preflight::unless_ignored(
        &spec.kubeadm.ignore_preflight_errors,
        vec![Finding::new("ContainerdVersion", message, remedy)],
    )
    .pop()
}
