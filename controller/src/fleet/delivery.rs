//! Sends a node whatever it lacks. This runs at each heartbeat, so a lost message only costs time.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use slipway_installation::store::OnNode;
use slipway_messages::{
    assignment::StepState,
    link::{Job, Outcome, verb},
    subject,
    values::{CommandId, NodeName},
};
use slipway_model::records::{Cluster, Execution, Reported, Run};
use slipway_planner as planner;

use super::{
    Fleet, credentials,
    requests::{NoAnswer, request},
};

const OFFER_PATIENCE: Duration = Duration::from_secs(10);
const LARGE: usize = 32 << 10;
pub const LARGE_AT_ONCE: usize = 8;

pub async fn deliver(fleet: &Fleet, name: &NodeName) -> Result<()> {
    let (store, now) = (&fleet.store, Timestamp::now());
    if let Some(credentials) = credentials::due(fleet, name)? {
        publish(fleet, name, verb::CREDENTIALS, &credentials).await?;
    }
    if !fleet.duplicates.is_alone(name) || !store.nodes.get(name).is_some_and(|node| node.approved) {
        return Ok(());
    }
    if let (Some(assigned), Some(reported)) = (store.assignments.get(name), store.reports.get(name)) {
        let cluster = assigned.assignment.cluster.as_ref().and_then(|cluster| store.clusters.get(&cluster.name));
        let is_frozen = || cluster.as_ref().is_some_and(|cluster| fleet.is_frozen(cluster));
        if reported.progress.generation < assigned.assignment.generation {
            if !is_frozen() {
                publish(fleet, name, verb::ASSIGNMENT, &assigned.assignment).await?;
            }
        } else if let Some(cluster) = cluster.as_ref().filter(|_| assigned.stage.joined) {
            deliver_network(fleet, name, cluster, &reported).await?;
        }
    }

    let brokers = fleet.brokers();
    if store
        .reports
        .get(name)
        .is_some_and(|report| report.agent.brokers != brokers || report.agent.brokers_error.is_some())
    {
        publish(fleet, name, verb::BROKERS, &brokers).await?;
    }

    for (id, run) in store.runs.matching(|_, run| run.nodes.contains(name)) {
        let is_open = match store.job(&OnNode(id.clone(), name.clone())).as_deref() {
            None => now < run.expires,
            // If the node has lost it, this is how it comes to say so.
            Some(Execution::Started { .. }) => true,
            Some(_) => false,
        };
        if is_open {
            publish(fleet, name, verb::JOB, &job(&id, &run)).await?;
        }
    }
    Ok(())
}

/// What a member needs to know of the cluster's network, and its routes.
async fn deliver_network(fleet: &Fleet, name: &NodeName, cluster: &Cluster, reported: &Reported) -> Result<()> {
    if let Some((held, member)) = reported.agent.network.as_ref().zip(cluster.members.get(name)) {
        let network = planner::cluster_network(cluster, member);
        if *held != network.digest && !fleet.is_frozen(cluster) {
            publish(fleet, name, verb::NETWORK, &network).await?;
        }
    }
    let Some(table) = fleet.routes.of(cluster).filter(|table| table.digest != reported.routes.digest) else {
        return Ok(());
    };
    match table.changes_since(&reported.routes.digest) {
        _ if fleet.is_frozen(cluster) => Ok(()),
        _ if !reported.agent.takes_route_changes => publish(fleet, name, verb::ROUTES, &*table.routes).await,
        Some(changes) => publish(fleet, name, verb::ROUTE_CHANGES, changes).await,
        None => publish(fleet, name, verb::PACKED_ROUTES, table.packed()).await,
    }
}

/// The first offer of a job. Unless it is to be queued, a node that is not connected misses it for good.
pub async fn offer_job(fleet: &Fleet, name: &NodeName, id: &CommandId, run: &Run) -> Result<()> {
    let key = OnNode(id.clone(), name.clone());
    fleet.duplicates.turns_out_alone(name).await;
    if let Some(why) = fleet.store.nodes.get(name).and_then(|node| fleet.observe_node(name, node).blocked_reason(name))
    {
        let refused = Execution::Ended(Outcome::without_output(StepState::Failed, Some(why.to_string())));
        return fleet.store.update_job(key, |old| old.is_none().then_some(refused)).await.map(drop);
    }
    let (subject, sealed) = seal(fleet, name, verb::JOB, &job(id, run))?;
    if request(fleet, name, subject, sealed, OFFER_PATIENCE).await.err() == Some(NoAnswer::Absent) {
        fleet.found_absent(name);
        if !run.queued {
            fleet.store.update_job(key, |old| old.is_none().then_some(Execution::Missed)).await?;
        }
    }
    Ok(())
}

fn job(id: &CommandId, run: &Run) -> Job {
    Job { id: id.clone(), command: run.command.clone() }
}

fn seal(fleet: &Fleet, name: &NodeName, verb: &str, body: &impl Serialize) -> Result<(String, Vec<u8>)> {
    let (node, subject) =
        (fleet.store.nodes.get(name).context("no such node is enrolled")?, subject::deliver(name, verb));
    let sealed = fleet.channel(name, &node)?.seal(&subject, body);
    Ok((subject, sealed))
}

async fn publish(fleet: &Fleet, name: &NodeName, verb: &str, body: &impl Serialize) -> Result<()> {
    // Taken before the message is made, since it is the waiting messages that would fill the memory.
    let may_be_large = [verb::ASSIGNMENT, verb::ROUTES, verb::PACKED_ROUTES].contains(&verb);
    let _place = if may_be_large { Some(fleet.sending.acquire().await?) } else { None };
    let (subject, sealed) = seal(fleet, name, verb, body)?;
    let is_large = sealed.len() > LARGE;
    fleet.client.publish(subject, sealed.into()).await?;
    if is_large {
        fleet.client.flush().await?;
    }
    Ok(())
}
