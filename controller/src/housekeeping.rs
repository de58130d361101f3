//! Drops what has expired or passed its limit, so that neither the store nor the controller's memory and directory grow for ever.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use slipway_messages::{link::Outcome, values::CommandId};
use tracing::warn;

use crate::{
    bundle,
    controller::Controller,
    store::{
        OnNode, Store,
        records::{Execution, Run},
    },
};

const TICK: Duration = Duration::from_secs(2);
/// What grows slowly is looked at once in so many ticks.
const SLOW_TICKS: u64 = 30;
/// How long the results of a run, an expired token, and the grant of a command that is no longer assigned are kept.
const KEEP_EXPIRED: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Past either of these, the oldest runs that are over go sooner.
pub const MAX_RUNS: usize = 1000;
pub const MAX_RESULTS: usize = 100_000;
/// Past this much in all, the oldest runs lose their output, and keep their results.
const MAX_OUTPUT: usize = 64 << 20;
const WRITES_AT_ONCE: usize = 16;

pub async fn run(controller: &Controller) -> ! {
    let (mut tick, mut failure) = (0, None);
    loop {
        let tidied = async {
            limit_runs(&controller.store).await?;
            if tick % SLOW_TICKS == 0 { tidy(controller).await } else { Ok(()) }
        };
        let error = tidied.await.err().map(|error| format!("{error:#}"));
        error.iter().filter(|_| failure.is_none()).for_each(|error| warn!("cannot drop old records: {error}"));
        (tick, failure) = (tick + 1, error);
        tokio::time::sleep(TICK).await;
    }
}

async fn tidy(controller: &Controller) -> Result<()> {
    let (store, now) = (&controller.store, Timestamp::now());
    controller.throttle.forget_idle();
    controller.snapshots.shelf.sweep(|_| true)?;
    {
        let _alone = controller.decide().await?;
        controller.roster.forget_absent(store);
        let used = bundle::files_in_use(store);
        controller.shelf.sweep(|sum| used.contains(sum))?;
    }
    for id in store.tokens.matching(|_, token| token.expires < now - KEEP_EXPIRED).keys() {
        store.tokens.remove(id).await?;
    }
    for id in store.bearers.matching(|_, bearer| bearer.expires < now).keys() {
        store.bearers.remove(id).await?;
    }
    drop_spent_executions(store).await
}

/// Whether no node will start it or is still to report on it.
pub fn is_over(store: &Store, id: &CommandId, run: &Run) -> bool {
    let now = Timestamp::now();
    run.nodes.iter().all(|name| match store.executions.get(&OnNode(id.clone(), name.clone())).as_deref() {
        None => now > run.expires,
        Some(Execution::Started { at, .. }) => now > *at + run.timeout.duration() + SignedDuration::from_hours(1),
        Some(Execution::Ended(_) | Execution::Missed) => true,
    })
}

async fn limit_runs(store: &Store) -> Result<()> {
    let mut runs = Vec::from_iter(store.runs.all());
    runs.sort_by_key(|(_, run)| std::cmp::Reverse(run.created_at));
    let (cutoff, mut results, mut output) = (Timestamp::now() - KEEP_EXPIRED, 0, 0);
    for (newer, (id, run)) in runs.iter().enumerate() {
        let executions = executions_of(store, id, run);
        results += run.nodes.len();
        if run.expires < cutoff || ((newer >= MAX_RUNS || results > MAX_RESULTS) && is_over(store, id, run)) {
            // The run goes first. Without its executions, it would be granted again.
            store.runs.remove(id).await?;
            for_each(executions, |(key, _)| async move { store.executions.remove(&key).await }).await?;
            continue;
        }
        let mut surplus = Vec::new();
        for (key, execution) in executions.into_iter().filter(|(_, execution)| output_bytes(execution) > 0) {
            output += output_bytes(&execution);
            surplus.extend((output > MAX_OUTPUT).then_some(key));
        }
        for_each(surplus, |key| async move { store.executions.update(&key, without_output).await.map(drop) }).await?;
    }
    Ok(())
}

fn executions_of(store: &Store, id: &CommandId, run: &Run) -> Vec<(OnNode, Arc<Execution>)> {
    let keys = run.nodes.iter().map(|name| OnNode(id.clone(), name.clone()));
    keys.filter_map(|key| store.executions.get(&key).map(|execution| (key, execution))).collect()
}

fn output_bytes(execution: &Execution) -> usize {
    match execution {
        Execution::Ended(outcome) => outcome.stdout.len() + outcome.stderr.len(),
        _ => 0,
    }
}

fn without_output(execution: Option<&Execution>) -> Option<Execution> {
    let Some(Execution::Ended(outcome)) = execution else { return None };
    let bare = Outcome::without_output(outcome.state, outcome.error.clone());
    Some(Execution::Ended(Outcome { exit_code: outcome.exit_code, truncated: true, ..bare }))
}

/// Those of commands that are in no run and no assignment, and so cannot be granted.
async fn drop_spent_executions(store: &Store) -> Result<()> {
    // In this order, since a command is stored before it is granted.
    let (executions, cutoff) = (store.executions.all(), Timestamp::now() - KEEP_EXPIRED);
    let runs: BTreeSet<_> = store.runs.all().into_keys().collect();
    let is_assigned = |OnNode(id, node): &OnNode| {
        store.assignments.get(node).is_some_and(|own| own.assignment.commands.iter().any(|own| own.id() == Some(id)))
    };
    let spent = executions.into_iter().filter(|(key, execution)| {
        let is_recent = matches!(**execution, Execution::Started { at, .. } if at > cutoff);
        !runs.contains(&key.0) && !is_recent && !is_assigned(key)
    });
    for_each(spent.collect(), |(key, _)| async move { store.executions.remove(&key).await }).await
}

async fn for_each<T, F: Future<Output = Result<()>>>(items: Vec<T>, write: impl Fn(T) -> F) -> Result<()> {
    stream::iter(items).map(write).buffer_unordered(WRITES_AT_ONCE).try_collect().await
}
