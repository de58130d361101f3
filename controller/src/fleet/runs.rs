//! Once-only commands outside assignments: stored, offered, and run at most once on each node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use slipway_installation::store::{OnNode, Store};
use slipway_messages::{
    Problem,
    assignment::StepState,
    command::Command,
    values::{CommandId, Name, NodeName, Period},
};
use slipway_model::{
    api::runs::State,
    records::{Execution, Run},
};
use slipway_planner::Presence;

use super::{Fleet, delivery::offer_job};

/// Past either of these, the oldest runs that are over go sooner.
pub const MAX_RUNS: usize = 1000;

pub const MAX_RESULTS: usize = 100_000;

/// How long a node has to start a job that is not queued. It covers one lost offer and the next heartbeat.
const START_WITHIN: Duration = Duration::from_secs(15);

pub struct Launch {
    pub nodes: BTreeSet<NodeName>,
    pub timeout: Period,
    /// How long it is kept for nodes that are offline.
    pub queue: Option<Period>,
}

/// Runs that are over make way for new ones. The others cannot.
pub fn ensure_room(store: &Store, nodes: usize) -> Result<(), Problem> {
    let mut runs = store.runs.all();
    let fits = |runs: &BTreeMap<_, Arc<Run>>| {
        runs.len() < MAX_RUNS && runs.values().map(|run| run.nodes.len()).sum::<usize>() + nodes <= MAX_RESULTS
    };
    if !fits(&runs) {
        runs.retain(|id, run| !is_over(store, id, run));
    }
    fits(&runs).then_some(()).ok_or_else(|| {
        Problem::new(format!(
            "the limit is {MAX_RUNS} runs that are queued or under way, on {MAX_RESULTS} nodes in all"
        ))
        .help("wait for some to end, or remove the offline nodes that they are queued for")
    })
}

pub async fn store(store: &Store, id: &CommandId, user: &Name, command: Command, launch: Launch) -> Result<Run> {
    let (Launch { nodes, timeout, queue }, now) = (launch, Timestamp::now());
    // A large fleet needs longer for all its grants to be stored.
    let window = queue.map_or(START_WITHIN + Duration::from_millis(10) * nodes.len() as u32, Period::duration);
    let run = Run {
        command,
        timeout,
        nodes,
        user: user.clone(),
        created_at: now,
        expires: now + window,
        queued: queue.is_some(),
    };
    store.runs.put(id, run.clone()).await.map(|()| run)
}

/// Whatever is lost here is offered again at the node's next heartbeat.
pub async fn offer(fleet: Arc<Fleet>, id: CommandId, run: Run) {
    let offers = run.nodes.iter().map(|name| offer_job(&fleet, name, &id, &run));
    stream::iter(offers).for_each_concurrent(256, |offer| async { drop(offer.await) }).await;
}

pub fn state_on(fleet: &Fleet, id: &CommandId, run: &Run, name: &NodeName) -> State {
    state(run, fleet.store.job(&OnNode(id.clone(), name.clone())).as_deref(), fleet.roster.presence(name))
}

pub fn state(run: &Run, execution: Option<&Execution>, presence: Presence) -> State {
    let now = Timestamp::now();
    match execution {
        Some(Execution::Ended(outcome)) if outcome.state.succeeded() => State::Succeeded,
        Some(Execution::Ended(outcome)) if outcome.state == StepState::Interrupted => State::Interrupted,
        Some(Execution::Ended(_)) => State::Failed,
        Some(Execution::Started { at, .. }) if now < *at + run.timeout.duration() + START_WITHIN => State::Running,
        Some(Execution::Started { .. }) => State::Interrupted,
        None if now < run.expires && run.queued && presence == Presence::Offline => State::Queued,
        None if now < run.expires => State::Pending,
        None | Some(Execution::Missed) => State::Unanswered,
    }
}

/// Whether no node will start it or is still to report on it.
pub fn is_over(store: &Store, id: &CommandId, run: &Run) -> bool {
    let now = Timestamp::now();
    run.nodes.iter().all(|name| match store.job(&OnNode(id.clone(), name.clone())).as_deref() {
        None => now > run.expires,
        Some(Execution::Started { at, .. }) => now > *at + run.timeout.duration() + SignedDuration::from_hours(1),
        Some(Execution::Ended(_) | Execution::Missed) => true,
    })
}
