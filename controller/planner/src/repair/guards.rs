//! When a node is left alone, however unhealthy. These hold before a repair begins, and again before each thing that it does.

use slipway_messages::values::{NodeName, first_line};
use slipway_model::records::{Cluster, Member};

use crate::{Observed, Presence, membership::etcd, rollout::turns::is_ready};

pub const NO_API: &str = "the controller cannot reach the API server, and may be the one that is cut off";

/// All that can be told without a look at etcd.
pub fn hold(cluster: &Cluster, name: &NodeName, member: &Member, observed: &Observed) -> Option<String> {
    if observed.api(cluster).is_none() {
        Some(NO_API.into())
    } else if cluster.rollout.paused || cluster.rollout.stopped.is_some() {
        Some("the rollout is paused or has stopped".into())
    } else if member.is_control_plane() && cluster.control_planes().count() < 3 {
        Some(format!("etcd has no quorum without {name}"))
    } else {
        too_many(cluster, member, observed).or_else(|| is_deaf(cluster, observed))
    }
}

/// A fault that many share is in what they share, and no machine's.
fn too_many(cluster: &Cluster, member: &Member, observed: &Observed) -> Option<String> {
    let pool = cluster.pool_of(member);
    let policy = pool.repair?;
    let has_joined = |name: &NodeName| observed.nodes.get(name).is_some_and(|node| node.has_joined(cluster));
    // One that has only just come back counts too, so that the last to recover from an outage has its full time.
    let is_unhealthy = |(name, member): &(&NodeName, &Member)| match observed.kube_node(cluster, name) {
        Some(found) if is_ready(cluster, name, observed) => {
            cluster.was_ready_with(member) && found.since + policy.after.duration() > observed.now
        }
        _ => has_joined(name),
    };
    let workers = || cluster.spec.pools.iter().flat_map(|pool| cluster.staying(pool.name()));
    // So does one that is missing, or a pool whose new machines do not come up would lose one after another.
    let missing = usize::from(pool.replicas())
        .saturating_sub(cluster.staying(pool.name()).filter(|(name, _)| has_joined(name)).count());
    let in_pool = cluster.staying(pool.name()).filter(is_unhealthy).count() + missing;
    let limit = policy.max_unhealthy.of(pool.replicas());
    let (down, all) = (workers().filter(is_unhealthy).count(), workers().count());
    if down > 1 && down * 2 > all {
        Some(format!(
            "{down} of the {all} workers are unhealthy or have just been, which is too many to be their own fault"
        ))
    } else {
        (in_pool > limit).then(|| {
            format!(
                "{in_pool} nodes of {} are missing, unhealthy or have just been, and its maxUnhealthy is {limit}",
                pool.name()
            )
        })
    }
}

fn is_deaf(cluster: &Cluster, observed: &Observed) -> Option<String> {
    let ready = cluster.members.keys().filter(|name| is_ready(cluster, name, observed));
    let (heard, silent): (Vec<_>, Vec<_>) =
        ready.partition(|name| observed.nodes.get(*name).is_some_and(|node| node.presence == Presence::Online));
    (heard.len() <= silent.len()).then(|| {
        format!(
            "the controller hears {} of the {} nodes that are Ready, and may be the one that is cut off",
            heard.len(),
            heard.len() + silent.len()
        )
    })
}

/// Why this control plane may not go down. Its member of etcd may be well though its Node is not, so only the others count.
pub fn hold_for_etcd(cluster: &Cluster, member: &Member, observed: &Observed) -> Option<String> {
    let has_turn = |name: &NodeName| cluster.members.get(name).is_some_and(Member::is_control_plane);
    if etcd::is_changing(cluster, observed)
        || cluster.is_defragmenting_a_member()
        || cluster.rollout.turns.keys().any(has_turn)
    {
        return Some("another control plane is being changed".into());
    }
    match etcd::view(cluster, observed) {
        None => Some("etcd has not been looked at yet".into()),
        Some(view) => view.refuses_restart(member).map(|why| first_line(&why).into()),
    }
}
