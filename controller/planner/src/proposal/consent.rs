//! What a plan destroys. Such a plan needs an operator's consent, and each volume in it must be given up by name.

use std::{collections::BTreeSet, sync::Arc};

use slipway_messages::{Problem, values::NodeName};
use slipway_model::{
    manifest::Spec,
    plan::{MAX_VOLUMES, MachineAction, Plan, ZoneAction, volume_refusal},
    records::{Cluster, Reported},
    role::UserRole,
};

use crate::{
    Observed, Refused,
    membership::{departures, runtime},
    recovery::snapshots,
};

/// A missing `replicas` is no order to shrink a pool, not even one whose scale-down was cancelled. Nor is a missing
/// version an order to replace a program.
pub fn fill_omitted(spec: &mut Spec, old: Option<&Cluster>, reported: impl Fn(&NodeName) -> Option<Arc<Reported>>) {
    let had = old.map(|old| (runtime::as_installed(old, reported), &old.spec.kubernetes_version));
    spec.install.keep_versions(&spec.kubernetes_version, had.as_ref().map(|(install, version)| (install, *version)));
    old.iter().for_each(|old| crate::membership::endpoint::add_names(spec, &old.moved_names));
    spec.keep_scaled_sizes(old.map(|old| &old.spec));
    spec.keep_sizes(|name| {
        let Some((old, pool)) = old.and_then(|old| Some((old, old.spec.pool(name)?))) else { return 0 };
        let members = old.staying(name).count() - crate::machines::surge_in_use(old, pool);
        let size = pool.replicas().max(members.try_into().unwrap_or(u16::MAX));
        if pool.is_control_plane() && size.is_multiple_of(2) { size + 1 } else { size }
    });
}

/// Completes what `propose` gave. `named` are the PersistentVolumes that the operator gives up.
pub fn weigh(
    cluster: &mut Cluster,
    plan: &mut Plan,
    named: &BTreeSet<String>,
    observed: &Observed,
) -> Result<(), Refused> {
    let Some(old) = observed.clusters.get(&cluster.name).filter(|old| !old.deleting) else { return Ok(()) };
    note_volumes(cluster, plan, named, observed).map_err(Refused::State)?;
    plan.empty &= cluster.rollout.forfeited.iter().all(|(node, uids)| old.rollout.forfeited.get(node) == Some(uids));
    plan.shortens_retention = snapshots::shortens_retention(old, cluster, observed);
    plan.erases_snapshots = if plan.shortens_retention { snapshots::excess(cluster, observed) } else { 0 };
    plan.maintains = match &cluster.rollout.maintenance {
        Some(maintenance) if plan.resumes => maintenance.nodes.iter().cloned().collect(),
        _ => Default::default(),
    };
    plan.destroys = plan.nodes.iter().any(|node| node.leaves)
        || plan.machines.iter().any(|machine| machine.action != MachineAction::Create)
        || plan.zones.iter().any(|zone| zone.action == ZoneAction::Remove)
        || plan.shortens_retention
        || plan.ends_pod_network
        || !plan.losses.is_empty()
        || !(plan.maintains.is_empty() && plan.volumes.is_empty());
    Ok(())
}

/// A node that was going already holds up no other edit. It waits for its volumes to be given up, which this may do.
fn note_volumes(
    cluster: &mut Cluster,
    plan: &mut Plan,
    named: &BTreeSet<String>,
    observed: &Observed,
) -> Result<(), Problem> {
    let going: Vec<_> = departures::going(cluster).into_iter().cloned().collect();
    cluster.rollout.forfeited.retain(|node, _| {
        going.contains(node) || cluster.provisioned.machines.get(node).is_some_and(|vm| !vm.is_wanted())
    });
    let leavers = plan.nodes.iter().filter(|node| node.leaves && node.retries.is_none()).map(|node| &node.name);
    let planned: BTreeSet<_> = leavers.chain(plan.machines.iter().map(|machine| &machine.name)).collect();
    let has_joined = |name: &&_| observed.nodes.get(*name).is_some_and(|node| node.has_joined(cluster));
    let names = going.iter().filter(|name| planned.contains(name) || !named.is_empty()).filter(has_joined).collect();
    let mut losses = departures::give_up(cluster, &names, named, observed)?;
    losses.retain(|loss| planned.contains(&loss.node) || named.contains(&loss.volume));
    losses.sort_by_key(|loss| loss.given_up);
    losses.truncate(MAX_VOLUMES);
    plan.volumes = losses;
    Ok(())
}

/// Refuses to carry out a plan that its author may not, or has not seen. Only one who has asked for the plan knows its digest.
pub fn ensure_consent(plan: &Plan, digest: Option<&str>, role: UserRole) -> Result<(), Refused> {
    if plan.shortens_retention && role != UserRole::Admin {
        let why = "this etcdSnapshots would erase snapshots sooner, which only an administrator may do";
        return Err(Refused::Forbidden(why.into()));
    }
    volume_refusal(&plan.volumes).map_or(Ok(()), Err)?;
    match digest {
        None if plan.destroys => Err(Problem::new("this plan destroys something, so nothing was done")
            .help("read the answer to `plan`, and give its `digest` to `apply`")
            .into()),
        None if let Some(undone) = plan.undoes.first() => {
            let cause = format!(
                "this plan undoes what {} changed in revision {}, so nothing was done",
                undone.author, undone.revision
            );
            Err(Problem::new(cause).help("read the answer to `plan`, and give its `digest` to `apply`").into())
        }
        Some(digest) if !plan.empty && digest != plan.digest => {
            Err(Problem::new("the nodes or the cluster changed after the plan was made, so nothing was done")
                .help("plan again")
                .into())
        }
        _ => Ok(()),
    }
}
