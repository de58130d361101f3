//! Replaces a cluster's three CAs and its service-account key. Nothing is signed by a new one before every member trusts
//! it, and an old one is dropped only when no member has anything left that it signed.

use jiff::SignedDuration;
use slipway_messages::{Problem, paths, values::digest};
use slipway_model::{
    manifest::CONTROL_PLANE,
    pki::{self, Authorities, Trusted},
    records::{CaRotation, Cluster},
};

use crate::{Action, Change, Observed, rollout::turns::Turns};

/// Kubernetes's client library reads its token again every minute.
const SETTLING: SignedDuration = SignedDuration::from_secs(90);

pub fn begin(old: &Cluster, successors: Authorities, observed: &Observed) -> Result<Cluster, Problem> {
    refusal(old, observed).map_or(Ok(()), Err)?;
    let mut cluster = old.clone();
    enter(&mut cluster, Some(CaRotation::Trusting(successors.into())));
    Ok(cluster)
}

/// What would hold it up for good, or cut a node off at its end.
fn refusal(cluster: &Cluster, observed: &Observed) -> Option<Problem> {
    let flags = &cluster.spec.kubeadm.cluster_configuration.controller_manager.extra_args.0;
    let is_signer = |name: &&str| name.starts_with("cluster-signing-") && name.ends_with("-file");
    if let Some(flag) = flags.iter().map(|flag| flag.name.as_str()).find(is_signer) {
        let cause = format!("with its flag {flag}, the controller manager would not sign with the new CA");
        return Some(Problem::new(cause).help("apply the manifest without it first"));
    } else if cluster.staying(CONTROL_PLANE).count() == 2 {
        let cause = "of two control planes neither can restart, since etcd would lose its quorum";
        return Some(Problem::new(cause).help("enrol a third, and `slipway apply`"));
    }
    cluster.members.keys().find_map(|name| {
        let node = observed.nodes.get(name)?;
        let has = |path| node.facts().is_some_and(|facts| facts.certificates.iter().any(|found| found.path == path));
        if node.has_outdated_agent() {
            let help = format!("`slipway agent upgrade`; if it is gone for good, `slipway node remove --dead {name}`");
            Some(Problem::new(format!("the agent of {name} is too old to change its CAs")).help(help))
        } else if node.has_joined(cluster) && has(paths::KUBELET_CERTIFICATE) && !has(paths::KUBELET_CLIENT_CERTIFICATE)
        {
            let cause =
                format!("{name} has no {}, so its kubelet's cannot be replaced", paths::KUBELET_CLIENT_CERTIFICATE);
            Some(Problem::new(cause).help("leave the kubelet's cert-dir and rotateCertificates as kubeadm has them"))
        } else {
            None
        }
    })
}

/// Gives the record what a phase needs, and the members the work of it. None ends the rotation, or calls it off.
pub fn enter(cluster: &mut Cluster, phase: Option<CaRotation>) {
    let keys = &mut cluster.keys;
    let trusted_before = keys.also_trusted.clone();
    match (cluster.ca_rotation.take(), &phase) {
        (_, Some(CaRotation::Trusting(successors))) => keys.also_trusted = Some(successors.public()),
        (Some(CaRotation::Trusting(successors)), Some(CaRotation::Switching)) => {
            keys.also_trusted = Some(std::mem::replace(&mut keys.authorities, *successors).public())
        }
        (_, Some(CaRotation::Retiring) | None) => keys.also_trusted = None,
        _ => {}
    }
    // A node that joins takes its CAs from the cluster's own copy.
    cluster.rollout.must_upload |= trusted_before.is_some() != keys.also_trusted.is_some();
    if trusted_before != keys.also_trusted || phase == Some(CaRotation::Reissuing) {
        cluster.revise(|_, member| member.leaving.is_none());
    }
    cluster.ca_rotation = phase;
}

pub fn next(turns: &Turns) -> Option<Action> {
    let (cluster, observed) = (turns.cluster, turns.observed);
    let is_updated = || observed.outcomes.get(&mark(cluster)) == Some(&Ok(()));
    let update = || Some(Action::UpdateTrust { mark: mark(cluster) });
    // It waits for nothing, since until then the old CAs count again.
    if cluster.has_outdated_trust {
        return if is_updated() { Some(Action::Record(Change::TrustUpdated)) } else { update() };
    }
    let phase = cluster.ca_rotation.as_ref()?;
    // One that is joining or leaving counts too, since it needs the API server for that. The purge takes nothing that a
    // member has.
    let is_held = cluster.rollout.paused || !turns.are_all_idle() || !cluster.is_uploaded();
    if is_held && *phase != CaRotation::Purging {
        return None;
    }
    let next = match phase {
        CaRotation::RenewingTokens | CaRotation::Purging if !is_updated() => return update(),
        CaRotation::Settling(since) if observed.now.duration_since(*since).abs() < SETTLING => return None,
        CaRotation::Trusting(_) => Some(CaRotation::Switching),
        CaRotation::Switching => Some(CaRotation::RenewingTokens),
        CaRotation::RenewingTokens => Some(CaRotation::Reissuing),
        CaRotation::Reissuing => Some(CaRotation::Settling(observed.now)),
        CaRotation::Settling(_) => Some(CaRotation::Retiring),
        CaRotation::Retiring => Some(CaRotation::Purging),
        CaRotation::Purging => None,
    };
    Some(Action::Record(Change::RotateCa(next)))
}

fn mark(cluster: &Cluster) -> String {
    format!("trust {}", digest(&(cluster.keys.trusted(), cluster.restores, cluster.has_outdated_trust)))
}

/// Why the cluster's own objects cannot be brought up to date.
pub fn trouble(cluster: &Cluster, observed: &Observed) -> Option<Problem> {
    let is_rotating = matches!(cluster.ca_rotation, Some(CaRotation::RenewingTokens | CaRotation::Purging));
    if !is_rotating && !cluster.has_outdated_trust {
        return None;
    }
    let why = observed.outcomes.get(&mark(cluster))?.as_ref().err()?;
    Some(Problem::new(format!("cannot replace what is from the old CAs: {why}")).help("it is tried again by itself"))
}

/// Whether a kubelet's certificates must be from the CA that signs. Until every controller manager has changed over, a
/// kubelet may still be given one from the old CA, and its pods tokens from the old key.
pub fn binds_kubelets(cluster: &Cluster) -> bool {
    use CaRotation::*;
    match cluster.ca_rotation {
        Some(Trusting(_) | Switching | RenewingTokens) => false,
        Some(Reissuing | Settling(_) | Retiring | Purging) => true,
        None => cluster.keys.authorities.are_successors() || cluster.has_lost_cas,
    }
}

/// Makes a record from a backup agree with what its control planes hold. It goes back to no CA that one of them has left.
pub fn adopt(cluster: &mut Cluster, held: Vec<(Authorities, Option<Trusted>)>) -> Result<(), Problem> {
    let age = |authorities: &Authorities| (authorities.cross_signed.len(), pki::expiry(&authorities.ca.certificate));
    let Some(newest) = held.iter().map(|(authorities, _)| authorities).max_by_key(|one| age(one)) else {
        return Ok(());
    };
    // None signs with a CA before all trust it. So one alone, which may be a thief's, cannot bring in its own.
    if held.iter().any(|(own, others)| own != newest && *others != Some(newest.public())) {
        return Err(Problem::new("the control planes hold CAs that cannot be of one cluster")
            .help("stop the agent of each that has been removed since the backup, or that you do not trust"));
    }
    let mut others = held.iter().filter(|(authorities, _)| authorities == newest).map(|(_, others)| others);
    let keys = &mut cluster.keys;
    if age(newest) > age(&keys.authorities) {
        keys.authorities = newest.clone();
        keys.also_trusted = others.clone().next().cloned().flatten();
        cluster.ca_rotation = Some(CaRotation::Switching);
    } else if *newest != keys.authorities || cluster.ca_rotation.is_none() {
        return Ok(());
    }
    // None of them drops the old ones before every member has been through all that comes before.
    if keys.also_trusted.is_none() || others.any(|others| *others != keys.also_trusted) {
        (keys.also_trusted, cluster.ca_rotation) = (None, Some(CaRotation::Retiring));
    }
    Ok(())
}

pub fn activity(phase: &CaRotation) -> &'static str {
    match phase {
        CaRotation::Trusting(_) => "trusting the new CAs",
        CaRotation::Switching => "switching the control plane to the new CAs",
        CaRotation::RenewingTokens => "renewing the tokens in Secrets",
        CaRotation::Reissuing => "reissuing the kubelets' certificates and the pods' tokens",
        CaRotation::Settling(_) => "waiting for pods to read their new tokens",
        CaRotation::Retiring => "retiring the old CAs",
        CaRotation::Purging => "purging the old CAs from the cluster's objects",
    }
}
