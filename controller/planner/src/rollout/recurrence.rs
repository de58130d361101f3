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
    if rollout.maintenance.is_some() || rollout.paused || rollout.stopped.is_some() || turns.window_opens.is_some() {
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
    let chosen = matching.iter().filter(|(_, node)| node.presence == Presence::Online && needs(&recurrence.work, node));
    let round = Maintenance {
        id: Uuid::new_v5(&recurrence.work.id, due.to_string().as_bytes()),
        nodes: chosen.map(|(name, _)| (*name).clone()).collect(),
        ..recurrence.work.clone()
    };
    let is_possible = !round.nodes.is_empty() && orders::rollout::maintain(cluster, round.clone(), observed).is_ok();
    Some(Change::Recur { round: is_possible.then_some(round), next: following(recurrence, due, observed.now) })
}

fn matches(recurrence: &Recurrence, name: &NodeName, node: &ObservedNode) -> bool {
    let named = &recurrence.work.nodes;
    (named.is_empty() || named.contains(name)) && manifest::matches(&recurrence.selector, &node.record.labels)
}

/// Whether there is anything to do on it, and its agent can do that.
fn needs(work: &Maintenance, node: &ObservedNode) -> bool {
    node.reported.as_ref().is_some_and(|reported| {
        work.concerns(&reported.facts) && !(work.is_new_to_agents() && reported.agent.is_outdated())
    })
}

/// Counted from when it was due, so that waiting for the maintenance window does not shift it.
fn following(recurrence: &Recurrence, due: Timestamp, now: Timestamp) -> Timestamp {
    let every = recurrence.every.duration();
    due + every * (now.duration_since(due).unsigned_abs().as_secs() / every.as_secs() + 1) as u32
}
