//! Lets each once-only command start once, and takes the outcomes of jobs.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use slipway_installation::store::{OnNode, Store};
use slipway_messages::{
    assignment::StepState,
    link::{Grant, GrantRequest, JobResult},
    values::NodeName,
};
use slipway_model::records::{Execution, Run};
use slipway_planner::Order;

use crate::{
    clusters::{self, Clusters, Scope},
    fleet::limits,
};

pub async fn decide(clusters: &Clusters, name: &NodeName, request: GrantRequest) -> Result<Grant> {
    let store = &clusters.fleet.store;
    // A cluster's lock is held until the grant is stored.
    let (_lock, is_wanted) = match (request.generation, store.cluster_of(name)) {
        (Some(generation), Some(cluster)) => {
            let lock = store.lock_cluster(&cluster.name).await?;
            let observed = clusters.observe(&cluster.name, Scope::Node(name));
            let order = Order::Grant { node: name.clone(), command: request.id.clone(), generation };
            let decision = clusters::decide(&lock, order, None, &observed).ok();
            if let Some(decision) = &decision {
                clusters.carry_out(&lock, &decision.actions, &observed).await?;
            }
            (Some(lock), decision.is_some())
        }
        (Some(_), None) => (None, false),
        (None, _) => {
            let is_open = |run: Arc<Run>| {
                run.nodes.contains(name) && Timestamp::now() < run.expires && !store.is_disowned(&run.author())
            };
            (None, store.runs.get(&request.id).is_some_and(is_open))
        }
    };
    let started = Execution::Started { nonce: request.nonce, at: Timestamp::now() };
    let key = OnNode(request.id, name.clone());
    let start = move |old: Option<&Execution>| (old.is_none() && is_wanted).then_some(started);
    let execution = match request.generation {
        Some(_) => store.executions.update(&key, start).await?,
        None => store.update_job(key, start).await?,
    };
    Ok(match execution.as_deref() {
        None | Some(Execution::Missed) => Grant::Withheld,
        Some(Execution::Started { nonce, .. }) if *nonce == request.nonce => Grant::Granted,
        Some(_) => Grant::AlreadyStarted,
    })
}

pub async fn finish(store: &Store, name: &NodeName, JobResult { id, outcome }: JobResult) -> Result<()> {
    if let Some(run) = store.runs.get(&id).filter(|run| run.nodes.contains(name)) {
        let takes = |old: Option<&Execution>| match old {
            None | Some(Execution::Started { .. }) => true,
            // A clone that was refused the grant may have spoken before the machine that had it.
            Some(Execution::Ended(known)) => known.state == StepState::Interrupted,
            Some(Execution::Missed) => false,
        };
        let ended = Execution::Ended(limits::outcome(outcome, run.nodes.len()));
        store.update_job(OnNode(id, name.clone()), move |old| takes(old).then_some(ended)).await?;
    }
    Ok(())
}
