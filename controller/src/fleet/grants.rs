//! Lets each once-only command start once, and takes the outcomes of jobs.

use anyhow::Result;
use jiff::Timestamp;
use slipway_messages::{
    assignment::StepState,
    link::{Grant, GrantRequest, JobResult},
    values::NodeName,
};

use crate::{
    controller::Controller,
    store::{OnNode, records::Execution},
};

pub async fn decide(controller: &Controller, name: &NodeName, request: GrantRequest) -> Result<Grant> {
    let (_alone, is_wanted) = match request.generation {
        Some(generation) => (Some(controller.decide().await?), is_assigned(controller, name, &request, generation)),
        None => (
            None,
            controller.store.runs.get(&request.id).is_some_and(|run| {
                run.nodes.contains(name) && Timestamp::now() < run.expires && !controller.is_disowned(&run.author())
            }),
        ),
    };
    if is_wanted && request.generation.is_some() {
        note_restore(controller, name, &request).await?;
    }
    let started = Execution::Started { nonce: request.nonce, at: Timestamp::now() };
    let key = OnNode(request.id, name.clone());
    let execution =
        controller.store.executions.update(&key, |old| (old.is_none() && is_wanted).then_some(started)).await?;
    Ok(match execution.as_deref() {
        None | Some(Execution::Missed) => Grant::Withheld,
        Some(Execution::Started { nonce, .. }) if *nonce == request.nonce => Grant::Granted,
        Some(_) => Grant::AlreadyStarted,
    })
}

/// Stored first, so that a restore which may have stopped an etcd is never called off.
async fn note_restore(controller: &Controller, name: &NodeName, request: &GrantRequest) -> Result<()> {
    let Some(assigned) = controller.store.assignments.get(name) else { return Ok(()) };
    let command = assigned.assignment.commands.iter().find(|command| command.id() == Some(&request.id));
    if let Some((cluster, command)) = assigned.assignment.cluster.as_ref().zip(command) {
        controller.store.clusters.update(&cluster.name, |old| crate::plan::restore_begun_by(old?, command)).await?;
    }
    Ok(())
}

/// Whether the node holds the newest list there is, in a cluster that is not frozen, and the command is in it.
fn is_assigned(controller: &Controller, name: &NodeName, request: &GrantRequest, generation: u64) -> bool {
    let observed = controller.observe_clusters();
    let Some((cluster, node)) = observed.cluster_of(name).zip(observed.nodes.get(name)) else { return false };
    let mut commands = node.assigned.iter().flat_map(|assigned| &assigned.assignment.commands);
    node.holds_newest(cluster, name, generation)
        && commands.any(|command| command.id() == Some(&request.id))
        && cluster
            .restore
            .as_ref()
            .is_none_or(|restore| cluster.deleting || crate::plan::is_unpacked(restore, &observed))
        && observed.frozen(&cluster.name).is_none()
}

pub async fn finish(controller: &Controller, name: &NodeName, JobResult { id, outcome }: JobResult) -> Result<()> {
    if let Some(run) = controller.store.runs.get(&id).filter(|run| run.nodes.contains(name)) {
        let takes = |old: Option<&Execution>| match old {
            None | Some(Execution::Started { .. }) => true,
            // A clone that was refused the grant may have spoken before the machine that had it.
            Some(Execution::Ended(known)) => known.state == StepState::Interrupted,
            Some(Execution::Missed) => false,
        };
        controller
            .store
            .executions
            .update(&OnNode(id, name.clone()), |old| {
                takes(old).then_some(Execution::Ended(super::limits::outcome(outcome, run.nodes.len())))
            })
            .await?;
    }
    Ok(())
}
