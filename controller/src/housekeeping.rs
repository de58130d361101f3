//! Drops what has expired or passed its limit, so that neither the store nor the controller's memory and directory grow for ever.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use slipway_installation::{
    blobs::BlobStore,
    store::{OnNode, Store},
};
use slipway_messages::{link::Outcome, values::CommandId};
use slipway_model::records::{Execution, MAX_REVISIONS, Run};
use tracing::warn;

use crate::{
    bundle_usage,
    fleet::{
        Fleet,
        runs::{MAX_RESULTS, MAX_RUNS, is_over},
    },
};

const TICK: Duration = Duration::from_secs(2);
/// What grows slowly is looked at once in so many ticks.
const SLOW_TICKS: u64 = 30;
/// How long the results of a run, an expired token, and the grant of a command that is no longer assigned are kept.
const KEEP_EXPIRED: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Past this much in all, the oldest runs lose their output, and keep their results.
const MAX_OUTPUT: usize = 64 << 20;
/// Of deleted clusters.
const MAX_PAST_OPERATIONS: usize = 200;
const MAX_AGENT_ROLLOUTS: usize = 20;
const WRITES_AT_ONCE: usize = 16;

pub async fn run(fleet: &Fleet, files: &BlobStore, snapshots: &BlobStore) -> ! {
    let (mut tick, mut failure) = (0, None);
    loop {
        let tidied = async {
            limit_runs(&fleet.store).await?;
            if tick % SLOW_TICKS == 0 { tidy(fleet, files, snapshots).await } else { Ok(()) }
        };
        let error = tidied.await.err().map(|error| format!("{error:#}"));
        if failure.is_none() {
            error.iter().for_each(|error| warn!("cannot drop old records: {error}"));
        }
        (tick, failure) = (tick + 1, error);
        tokio::time::sleep(TICK).await;
    }
}

async fn tidy(fleet: &Fleet, files: &BlobStore, snapshots: &BlobStore) -> Result<()> {
    let (store, now) = (&fleet.store, Timestamp::now());
    fleet.throttle.forget_idle();
    snapshots.sweep(|_| true)?;
    {
        let _alone = fleet.store.lock_fleet().await?;
        fleet.forget_absent();
        let used = bundle_usage::files_in_use(store);
        files.sweep(|sum| used.contains(sum))?;
    }
    for id in store.tokens.matching(|_, token| token.expires < now - KEEP_EXPIRED).keys() {
        store.tokens.remove(id).await?;
    }
    for id in store.bearers.matching(|_, bearer| bearer.expires < now).keys() {
        store.bearers.remove(id).await?;
    }
    drop_old_revisions(store).await?;
    store.texts.sweep().await?;
    drop_old_operations(store).await?;
    drop_spent_executions(store).await
}

async fn drop_old_revisions(store: &Store) -> Result<()> {
    // In this order, since a cluster is stored before its first revision.
    let mut revisions = Vec::from_iter(store.revisions.all());
    let mut room: BTreeMap<_, _> = store.clusters.all().values().map(|cluster| (cluster.uid, MAX_REVISIONS)).collect();
    revisions.sort_by_key(|(_, revision)| std::cmp::Reverse(revision.number));
    for (key, revision) in revisions {
        match room.get_mut(&revision.cluster_uid) {
            Some(room @ 1..) => *room -= 1,
            _ => store.revisions.remove(&key).await?,
        }
    }
    Ok(())
}

/// A cluster's own are limited in its record.
async fn drop_old_operations(store: &Store) -> Result<()> {
    let mut past = Vec::from_iter(store.past_operations.all());
    past.sort_by_key(|(_, past)| std::cmp::Reverse(past.operation.began));
    for (id, _) in past.iter().skip(MAX_PAST_OPERATIONS) {
        store.past_operations.remove(id).await?;
    }
    let mut ended = Vec::from_iter(store.agent_rollouts.matching(|_, rollout| rollout.end.is_some()));
    ended.sort_by_key(|(_, rollout)| std::cmp::Reverse(rollout.author.at));
    for (id, _) in ended.iter().skip(MAX_AGENT_ROLLOUTS) {
        store.agent_rollouts.remove(id).await?;
    }
    Ok(())
}

async fn limit_runs(store: &Store) -> Result<()> {
    let mut runs = Vec::from_iter(store.runs.all());
    runs.sort_by_key(|(_, run)| std::cmp::Reverse(run.created_at));
    let (cutoff, mut results, mut output) = (Timestamp::now() - KEEP_EXPIRED, 0, 0);
    for (newer, (id, run)) in runs.iter().enumerate() {
        results += run.nodes.len();
        if run.expires < cutoff || ((newer >= MAX_RUNS || results > MAX_RESULTS) && is_over(store, id, run)) {
            // The run goes first. Without its executions, it would be granted again.
            store.runs.remove(id).await?;
            continue;
        }
        let mut surplus = Vec::new();
        for (key, execution) in
            executions_of(store, id, run).into_iter().filter(|(_, execution)| output_bytes(execution) > 0)
        {
            output += output_bytes(&execution);
            surplus.extend((output > MAX_OUTPUT).then_some(key));
        }
        store.amend_jobs(&surplus, without_output).await?;
    }
    store.jobs.sweep(|id| store.runs.get(id).is_none()).await
}

fn executions_of(store: &Store, id: &CommandId, run: &Run) -> Vec<(OnNode, Arc<Execution>)> {
    let keys = run.nodes.iter().map(|name| OnNode(id.clone(), name.clone()));
    keys.filter_map(|key| store.job(&key).map(|execution| (key, execution))).collect()
}

fn output_bytes(execution: &Execution) -> usize {
    match execution {
        Execution::Ended(outcome) => outcome.stdout.len() + outcome.stderr.len(),
        _ => 0,
    }
}

fn without_output(execution: &Execution) -> Option<Execution> {
    let Execution::Ended(outcome) = execution else { return None };
    let bare = Outcome::without_output(outcome.state, outcome.error.clone());
    Some(Execution::Ended(Outcome { exit_code: outcome.exit_code, truncated: true, ..bare }))
}

/// Those of commands that are in no run and no assignment, and so cannot be granted.
async fn drop_spent_executions(store: &Store) -> Result<()> {
    // In this order, since a command is stored before it is granted.
    let (executions, cutoff) = (store.executions.all(), Timestamp::now() - KEEP_EXPIRED);
    let runs: BTreeSet<_> = store.runs.all().into_keys().collect();
    let is_assigned = |OnNode(id, node): &OnNode| {
        store.assignments.get(node).is_some_and(|assignment| {
            assignment.assignment.commands.iter().any(|assignment| assignment.id() == Some(id))
        })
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
