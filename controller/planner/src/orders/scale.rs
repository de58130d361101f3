//! Another size for one pool. Unlike a manifest it retries nothing, resumes nothing, and touches no other node.

use std::collections::BTreeSet;

use slipway_messages::{
    Problem,
    values::{Name, NodeName},
};
use slipway_model::{manifest::Pool, plan::volume_refusal, records::Cluster};

use crate::{
    Observed, Presence, Refused, machines,
    membership::departures,
    proposal::{choosing, network, scaling},
};

/// None if the pool has that size already.
pub fn scale(old: &Cluster, name: &Name, replicas: u16, observed: &Observed) -> Result<Option<Cluster>, Refused> {
    let Some(pool) = old.spec.pool(name.as_str()) else {
        return Err(Refused::Unknown(format!("cluster {} has no pool {name}", old.name).into()));
    };
    let Some(range) = pool.autoscale else {
        let help = match pool.is_control_plane() {
            true => "edit its replicas, and apply that",
            false => "give it `autoscale: {min, max}`; or edit its replicas, and apply that",
        };
        return Err(Problem::new(format!("the pool {name} has no autoscale")).help(help).into());
    };
    if !range.allows(replicas) {
        return Err(Problem::new(format!("the pool {name} may have from {} to {} nodes", range.min, range.max)).into());
    } else if replicas == pool.replicas() {
        return Ok(None);
    } else if old.takeover.is_some() && replicas > pool.replicas() {
        return Err(Problem::new("no node joins before the cluster is converted").into());
    }
    let mut cluster = Cluster { revision: old.revision + 1, ..old.clone() };
    cluster.spec.set_replicas(name.as_str(), replicas);
    let is_scaled = |pool: &Pool| pool.name() == name.as_str();
    let kept = scaling::scale_back_up(&mut cluster, is_scaled, observed);
    scaling::refuse_changes_to_kept(old, &cluster.spec, &kept, observed)?;
    scaling::scale_down(&mut cluster, Some(old), is_scaled, observed);
    let (_, shortage) = choosing::fill_pools(&mut cluster, &kept, observed, &mut Default::default(), is_scaled);
    shortage.map_or(Ok(()), Err)?;
    machines::preview(&cluster, Some(old), observed)?;
    network::check(&cluster, Some(old), &Default::default(), observed)?;

    let has_changed = |(name, member): &(_, &mut _)| old.members.get(*name) != Some(&**member);
    cluster.members.iter_mut().filter(has_changed).for_each(|(_, member)| member.revision = cluster.revision);
    let was_going = departures::going(old);
    let leavers = Vec::from_iter(departures::going(&cluster).difference(&was_going).map(|name| (*name).clone()));
    let is_offline = |name: &&NodeName| observed.nodes.get(*name).is_some_and(|node| node.presence != Presence::Online);
    let is_in_repair = |name: &&NodeName| old.repair.as_ref().is_some_and(|repair| repair.node == **name);
    if let Some(name) =
        leavers.iter().find(|name| is_offline(name) || old.provisioned.is_stopped(name) || is_in_repair(name))
    {
        let cause = format!("{name} would be the first to leave, and is offline, stopped or being repaired");
        return Err(Problem::new(cause).help("try again when it is back or removed").into());
    }
    if let Some(name) =
        leavers.iter().find(|name| old.rollout.stopped.is_some() && old.rollout.turns.contains_key(*name))
    {
        let cause = format!("{name} would leave, and the rollout has stopped at it");
        return Err(Problem::new(cause).help("see `slipway status`").into());
    }
    // Nobody is there to give a volume up.
    let losses = departures::give_up(&mut cluster, &leavers.iter().collect(), &BTreeSet::new(), observed)?;
    volume_refusal(&losses).map_or(Ok(Some(cluster)), |why| Err(why.into()))
}
