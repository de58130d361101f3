//! Looks at a cluster's etcd, and removes and defragments members, through the agents.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use slipway_messages::{
    etcd,
    link::verb,
    values::{NodeName, shorten},
};
use slipway_model::records::Cluster;
use slipway_planner::EtcdView;

use super::Fleet;

/// Longer than the agent's own, twice over.
const PATIENCE: Duration = Duration::from_secs(7);
/// Bounds what an agent can claim.
const MAX_MEMBERS: usize = 64;

pub async fn look(fleet: &Fleet, cluster: &Cluster) -> EtcdView {
    let asking = cluster
        .control_planes()
        .map(async |(name, member)| (name, member, ask(fleet, name, etcd::Request::Members).await));
    let (mut view, mut lists) =
        (EtcdView { epoch: cluster.etcd_epoch, since: Timestamp::now(), ..EtcdView::default() }, Vec::new());
    for (name, member, answer) in join_all(asking).await {
        let is_in_doubt = cluster.provisioned.machines.get(name).is_some_and(|vm| vm.was_just_switched(view.since));
        match answer {
            Ok(members) if is_in_doubt => {
                view.failures
                    .insert(name.clone(), "it was started, stopped or rebooted in the last two minutes".into());
                lists.push(members);
            }
            Ok(members) => {
                view.healthy.insert(member.address(), name.clone());
                lists.push(members);
            }
            Err(why) => drop(view.failures.insert(name.clone(), shorten(&why, 300))),
        }
    }
    // Lists that differ were read on either side of a change, and say nothing yet.
    lists.dedup();
    if let [members] = &lists[..] {
        view.members = members.iter().take(MAX_MEMBERS).cloned().collect();
    }
    view.follow_moves(cluster);
    let members = &view.members;
    let is_known =
        |found: &&etcd::Member| cluster.control_planes().any(|(_, member)| found.address == Some(member.address()));
    view.strangers = members.iter().filter(|found| !is_known(found)).map(|found| found.id).collect();
    view.failures.retain(|name, _| {
        members.is_empty() || members.iter().any(|member| member.address == Some(cluster.members[name].address()))
    });
    view
}

async fn ask(fleet: &Fleet, name: &NodeName, request: etcd::Request) -> etcd::Reply {
    super::ask(fleet, name, verb::ETCD, &request, PATIENCE).await
}

pub async fn remove_member(fleet: &Fleet, through: &NodeName, id: u64) -> Result<(), String> {
    ask(fleet, through, etcd::Request::Remove { id }).await.map(drop)
}

pub async fn defragment(fleet: &Fleet, node: &NodeName) -> Result<(), String> {
    // Longer than the agent waits for a compaction and a defragmentation.
    super::ask(fleet, node, verb::DEFRAGMENT, &(), Duration::from_secs(630)).await
}
