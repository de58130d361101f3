//! Sends a node whatever it lacks. This runs at each heartbeat, so a lost message only costs time.

use anyhow::{Context, Result};
use async_nats::RequestErrorKind;
use jiff::Timestamp;
use serde::Serialize;
use slipway_messages::{
    assignment::StepState,
    link::{Job, Outcome, verb},
    subject,
    values::{CommandId, NodeName},
};

use super::{channel, credentials, request_to};
use crate::{
    controller::Controller,
    store::{
        OnNode,
        records::{Execution, Run},
    },
};

pub async fn deliver(controller: &Controller, name: &NodeName) -> Result<()> {
    let (store, now) = (&controller.store, Timestamp::now());
    if let Some(credentials) = credentials::due(controller, name)? {
        publish(controller, name, verb::CREDENTIALS, &credentials).await?;
    }
    if !controller.twins.is_alone(name) || !store.nodes.get(name).is_some_and(|node| node.approved) {
        return Ok(());
    }
    if let (Some(assigned), Some(reported)) = (store.assignments.get(name), store.reports.get(name)) {
        let cluster = assigned.assignment.cluster.as_ref().and_then(|cluster| store.clusters.get(&cluster.name));
        let is_frozen =
            || cluster.as_ref().is_some_and(|cluster| controller.observe_clusters().frozen(&cluster.name).is_some());
        if reported.progress.generation < assigned.assignment.generation {
            if !is_frozen() {
                publish(controller, name, verb::ASSIGNMENT, &assigned.assignment).await?;
            }
        } else if let Some(routes) =
            cluster.as_ref().filter(|_| assigned.stage.joined).and_then(|cluster| controller.roster.routes(cluster))
            && reported.routes.digest != routes.0
            && !is_frozen()
        {
            publish(controller, name, verb::ROUTES, &routes.1).await?;
        }
    }

    let brokers = controller.brokers();
    if store.reports.get(name).is_some_and(|own| own.agent.brokers != brokers || own.agent.brokers_error.is_some()) {
        publish(controller, name, verb::BROKERS, &brokers).await?;
    }

    for (id, run) in store.runs.matching(|_, run| run.nodes.contains(name)) {
        let is_open = match store.executions.get(&OnNode(id.clone(), name.clone())).as_deref() {
            None => now < run.expires,
            // If the node has lost it, this is how it comes to say so.
            Some(Execution::Started { .. }) => true,
            Some(_) => false,
        };
        if is_open {
            publish(controller, name, verb::JOB, &job(&id, &run)).await?;
        }
    }
    Ok(())
}

/// The first offer of a job. Unless it is to be queued, a node that is not connected misses it for good.
pub async fn offer_job(controller: &Controller, name: &NodeName, id: &CommandId, run: &Run) -> Result<()> {
    let key = OnNode(id.clone(), name.clone());
    controller.twins.turns_out_alone(name).await;
    if let Some(why) =
        controller.store.nodes.get(name).and_then(|node| controller.observe_node(name, node).hindrance(name))
    {
        let refused = Execution::Ended(Outcome::without_output(StepState::Failed, Some(why)));
        return controller.store.executions.update(&key, |old| old.is_none().then_some(refused)).await.map(drop);
    }
    let (subject, sealed) = seal(controller, name, verb::JOB, &job(id, run))?;
    if controller
        .client
        .send_request(subject, request_to(name, sealed))
        .await
        .is_err_and(|error| error.kind() == RequestErrorKind::NoResponders)
    {
        controller.roster.found_absent(name);
        controller
            .store
            .executions
            .update(&key, |old| (old.is_none() && !run.queued).then_some(Execution::Missed))
            .await?;
    }
    Ok(())
}

fn job(id: &CommandId, run: &Run) -> Job {
    Job { id: id.clone(), command: run.command.clone() }
}

fn seal(controller: &Controller, name: &NodeName, verb: &str, body: &impl Serialize) -> Result<(String, Vec<u8>)> {
    let (node, subject) =
        (controller.store.nodes.get(name).context("no such node is enrolled")?, subject::deliver(name, verb));
    let sealed = channel(controller, name, &node)?.seal(&subject, body);
    Ok((subject, sealed))
}

async fn publish(controller: &Controller, name: &NodeName, verb: &str, body: &impl Serialize) -> Result<()> {
    let (subject, sealed) = seal(controller, name, verb, body)?;
    Ok(controller.client.publish(subject, sealed.into()).await?)
}
