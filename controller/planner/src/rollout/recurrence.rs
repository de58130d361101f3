//! Orders a recurring maintenance each time that it is due.

use jiff::Timestamp;
use slipway_messages::values::NodeName;
use slipway_model::{
    manifest,
    records::{Maintenance, Recurrence},
};
use uuid::Uuid;

use super::turns::Turns;
use crate::{Change, ObservedNode, Presence, orders};

/// A round that cannot begin waits. However many are missed meanwhile, one is made up for.
pub fn next(turns: &Turns) -> Option<Change> {
    let (cluster, observed, rollout) = (turns.cluster, turns.observed, &turns.cluster.rollout);
    let recurrence = rollout.recurrence.as_ref()?;
    let due = recurrence.next.filter(|due| *due <= observed.now)?;
    // Leave to ignore the window was given for what had been ordered then, and no later round had.
    let opens = match &cluster.spec.maintenance_window {
        Some(window) if recurrence.has_begun => window.opens_after(observed.now),
        _ => turns.window_opens,
    };
    if rollout.maintenance.is_some() || rollout.paused || rollout.stopped.is_some() || opens.is_some() {
        return None;
    }
    let staying = cluster.members.iter().filter(|(_, member)| member.leaving.is_none());
    let members = staying.filter_map(|(name, _)| Some((name, observed.nodes.get(name)?)));
    let matching =
        Vec::from_iter(members.filter(|(name, node)| node.has_joined(cluster) && matches(recurrence, name, node)));
    // A controller that has just started would take them all for offline.
    if matching.iter().any(|(_, node)| node.presence == Presence::Unknown) {
        return None;
    }
    let concerned =
        matching.into_iter().filter(|(_, node)| node.facts().is_some_and(|facts| recurrence.work.concerns(facts)));
    let (able, unable): (Vec<_>, Vec<_>) = concerned.partition(|(_, node)| is_able(&recurrence.work, node));
    let round = Maintenance {
        id: Uuid::new_v5(&recurrence.work.id, due.to_string().as_bytes()),
        nodes: able.iter().map(|(name, _)| (*name).clone()).collect(),
        ..recurrence.work.clone()
    };
    let (round, left_out) = match orders::rollout::maintain(cluster, round.clone(), observed) {
        Ok(_) => {
            let names = Vec::from_iter(unable.iter().map(|(name, _)| name.as_str())).join(", ");
            let why = format!("the agents of these are offline or need an upgrade, so they are left out: {names}");
            ((!able.is_empty()).then_some(round), (!unable.is_empty()).then_some(why))
        }
        Err(why) => (None, Some(format!("this round is left out: {}", why.cause))),
    };
    Some(Change::Recur { round, left_out, next: following(recurrence, due, observed.now) })
}

fn matches(recurrence: &Recurrence, name: &NodeName, node: &ObservedNode) -> bool {
    let named = &recurrence.work.nodes;
    (named.is_empty() || named.contains(name)) && manifest::matches(&recurrence.selector, &node.record.labels)
}

fn is_able(work: &Maintenance, node: &ObservedNode) -> bool {
    let is_outdated = node.reported.as_ref().is_some_and(|reported| reported.agent.is_outdated());
    node.presence == Presence::Online && !(work.is_new_to_agents() && is_outdated)
}

/// Counted from when it was due, so that waiting for the maintenance window does not shift it.
fn following(recurrence: &Recurrence, due: Timestamp, now: Timestamp) -> Timestamp {
    let every = recurrence.every.duration();
    due + every * (now.duration_since(due).unsigned_abs().as_secs() / every.as_secs() + 1) as u32
}
