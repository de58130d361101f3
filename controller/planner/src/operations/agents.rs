//! The upgrade of agents: one node as a canary, and then a batch at a time, until one node fails.
//!
//! It excludes only another of its kind, since an agent lets the commands that it is running end first. It can be
//! cancelled until its last batch has begun. A backup brings none back, as it brings back no run.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use slipway_messages::{
    Problem,
    values::{Name, NodeName, digest, shorten},
};
use slipway_model::{
    api::{
        operations::{Kind, Phase, Summary},
        runs::State,
    },
    records::{AgentRollout, End, OperationOutcome},
};

use super::ledger;

/// The id for a new one, unless another is under way.
pub fn admit<'a>(
    new: &AgentRollout,
    mut others: impl Iterator<Item = (&'a Name, &'a AgentRollout)>,
) -> Result<Name, Problem> {
    match others.find(|(_, other)| other.end.is_none()) {
        Some((id, other)) if other.cancelled.is_some() => {
            Err(Problem::new(format!("{id} is cancelled, and ends when its batch has")).help("try again then"))
        }
        Some((id, _)) => Err(Problem::new("agents are being upgraded already")
            .help(format!("wait for that, or `slipway operation cancel {id}`"))),
        None => Ok(ledger::new_id(Kind::AgentUpgrade, &new.author)),
    }
}

/// The next record, if it changes. `state` says how the last run stands on a node of its batch.
pub fn advance(
    id: &Name,
    old: &AgentRollout,
    state: impl Fn(&NodeName) -> State,
    now: Timestamp,
) -> Option<AgentRollout> {
    let is_busy = |name| matches!(state(name), State::Pending | State::Queued | State::Running);
    if old.end.is_some() || old.batch.iter().any(is_busy) {
        return None;
    }
    let failed: Vec<&str> =
        old.batch.iter().filter(|name| state(name) != State::Succeeded).map(NodeName::as_str).collect();
    let mut next =
        AgentRollout { batch: BTreeSet::new(), upgraded: old.upgraded + old.batch.len() - failed.len(), ..old.clone() };
    if !failed.is_empty() {
        let reason = Some(format!("it did not succeed on {}", shorten(&failed.join(", "), 500)));
        next.end = Some(End { at: now, outcome: OperationOutcome::Failed, reason });
    } else if old.cancelled.is_some() {
        next.end = Some(End { at: now, outcome: OperationOutcome::Cancelled, reason: old.cancelled.clone() });
    } else if next.waiting.is_empty() {
        next.end = Some(End { at: now, outcome: OperationOutcome::Done, reason: None });
    } else {
        let size = if old.runs.is_empty() { 1 } else { old.batch_size.min(old.waiting.len()) };
        (next.batch, next.batch_began) = (next.waiting.drain(..size).collect(), now);
        // The same after a crash, so that no batch is run twice.
        let run = format!("run-{}", &digest(&(id, old.runs.len()))[..16]);
        next.runs.push(run.parse().expect("a word and hex digits"));
    }
    Some(next)
}

/// The batch that has begun goes on, since its agents are being replaced.
pub fn cancel(old: &AgentRollout, reason: &str) -> Result<AgentRollout, Problem> {
    if old.end.is_some() {
        Err("it has ended".into())
    } else if old.cancelled.is_some() {
        Err("it is cancelled already, and ends when its batch has".into())
    } else if old.waiting.is_empty() {
        Err("its last batch has begun".into())
    } else {
        Ok(AgentRollout { cancelled: Some(reason.into()), ..old.clone() })
    }
}

/// What a revoked user has set up to happen later does not happen.
pub fn disowned(old: &AgentRollout, now: Timestamp) -> AgentRollout {
    let reason = Some(format!("{} ordered it, and is revoked", old.author.user));
    AgentRollout { end: Some(End { at: now, outcome: OperationOutcome::Cancelled, reason }), ..old.clone() }
}

/// For a batch that has no run. If that was decided long ago, the run may have been carried out and dropped since.
pub fn lapsed(old: &AgentRollout, now: Timestamp) -> Option<AgentRollout> {
    let reason = Some("the controller was away for too long to know how its batch ended".into());
    let end = Some(End { at: now, outcome: OperationOutcome::Failed, reason });
    (now.duration_since(old.batch_began) > SignedDuration::from_hours(1)).then(|| AgentRollout { end, ..old.clone() })
}

/// A later node of this name must not get what was ordered for this one.
pub fn without(old: &AgentRollout, node: &NodeName) -> AgentRollout {
    let mut next = old.clone();
    next.waiting.retain(|name| name != node);
    next.batch.remove(node);
    next
}

pub fn summary(id: &Name, rollout: &AgentRollout) -> Summary {
    let AgentRollout { author, waiting, batch, upgraded, runs, end, .. } = rollout;
    let fate = if end.is_some() || rollout.cancelled.is_some() { "skipped" } else { "to go" };
    Summary {
        evidence: None,
        id: id.clone(),
        kind: Kind::AgentUpgrade,
        cluster: None,
        subject: format!("{upgraded} upgraded, {} in hand, {} {fate}", batch.len(), waiting.len()),
        author: Some(author.user.clone()),
        began: author.at,
        phase: match (end, runs.len()) {
            (Some(_), _) => Phase::Ended,
            (None, ..=1) => Phase::Canary,
            (None, _) => Phase::Batches,
        },
        cancellable: end.is_none() && rollout.cancelled.is_none() && !waiting.is_empty(),
        outcome: end.as_ref().map(|end| end.outcome),
        ended: end.as_ref().map(|end| end.at),
        reason: end.as_ref().and_then(|end| end.reason.clone()),
        runs: runs.clone(),
    }
}
