//! Keeps a cluster's list of operations in step with the rest of its record, at every write. So no order can forget
//! its entry, and a record from before there was a list gets one for what it has under way.

use std::collections::BTreeSet;

use jiff::Timestamp;
use slipway_messages::values::{Name, NodeName, digest};
use slipway_model::{
    api::operations::{Kind, Summary},
    records::{Cluster, End, Leaving, Operation, OperationOutcome, PastOperation, Work},
};

use super::{cancellable, phase, under_way};
use crate::{Observed, words::some_of};

/// How many that have ended a record keeps.
const MAX_ENDED: usize = 50;

/// What the entries that one write opens and closes are to say.
pub(crate) struct Entries<'a> {
    pub now: Timestamp,
    pub author: Option<&'a Name>,
    pub scales_down: bool,
    pub outcome: OperationOutcome,
    pub reason: Option<String>,
}

/// What is under way, and has no entry.
pub(crate) fn unlisted(cluster: &Cluster) -> Vec<Work> {
    let mut all = under_way(cluster);
    for open in cluster.operations.iter().filter(|operation| operation.end.is_none()) {
        all.retain_mut(|work| match (work, &open.work) {
            (Work::Removal { nodes, .. }, Work::Removal { nodes: listed, .. }) => {
                nodes.retain(|name| !listed.contains(name));
                !nodes.is_empty()
            }
            (work, listed) => work != listed,
        });
    }
    all
}

pub(crate) fn update(cluster: &mut Cluster, entries: Entries) {
    let (current, mut operations) = (under_way(cluster), std::mem::take(&mut cluster.operations));
    let (end, mut kept_apart) = (End { at: entries.now, outcome: entries.outcome, reason: entries.reason }, Vec::new());
    for operation in operations.iter_mut().filter(|operation| operation.end.is_none()) {
        let mut end = end.clone();
        let goes_on = match &mut operation.work {
            Work::Removal { nodes, scales_down } => {
                let is_leaving =
                    |name: &NodeName| cluster.members.get(name).is_some_and(|member| member.leaving.is_some());
                let over: BTreeSet<_> = nodes.extract_if(.., |name| cluster.deleting || !is_leaving(name)).collect();
                // Those that stay get an entry of their own, or the outcome of the rest would be theirs too.
                if !nodes.is_empty() && over.iter().any(|name| cluster.members.contains_key(name)) {
                    operation.subject = some_of(&*nodes);
                    kept_apart.push(Operation {
                        id: new_id(Kind::Removal, &(&operation.id, &over, entries.now)),
                        subject: some_of(&over),
                        work: Work::Removal { nodes: BTreeSet::new(), scales_down: *scales_down },
                        author: operation.author.clone(),
                        began: operation.began,
                        end: Some(end.clone()),
                    });
                } else if nodes.is_empty()
                    && end.outcome != OperationOutcome::Done
                    && operation.subject != some_of(&over)
                {
                    operation.subject = some_of(&over);
                    end.reason.iter_mut().for_each(|reason| *reason += "; its other nodes had left");
                }
                !nodes.is_empty()
            }
            work => current.contains(work),
        };
        if !goes_on {
            operation.end = Some(end);
        }
    }
    operations.extend(kept_apart);
    let mut surplus = operations.iter().filter(|operation| operation.end.is_some()).count().saturating_sub(MAX_ENDED);
    operations.retain(|operation| {
        let is_dropped = operation.end.is_some() && surplus > 0;
        surplus -= usize::from(is_dropped);
        !is_dropped
    });
    cluster.operations = operations;

    for mut work in unlisted(cluster) {
        if let Work::Removal { nodes, scales_down } = &mut work {
            // A record from before there was a list says so only through its members.
            let is_scaled_down = |name| cluster.members[name].leaving == Some(Leaving::ScaledDown);
            *scales_down = entries.scales_down || nodes.iter().any(is_scaled_down);
        }
        cluster.operations.push(Operation {
            id: new_id(Kind::of(&work), &(cluster.uid, cluster.revision, entries.now)),
            subject: subject(&work, cluster),
            work,
            author: entries.author.cloned(),
            began: entries.now,
            end: None,
        });
    }
}

pub(crate) fn new_id(kind: Kind, unique: &impl serde::Serialize) -> Name {
    format!("{}-{}", kind.as_str(), &digest(unique)[..8]).parse().expect("words and hex digits")
}

pub(crate) fn subject(work: &Work, cluster: &Cluster) -> String {
    match work {
        Work::Restore { .. } => cluster.restore.iter().map(|restore| restore.snapshot.as_str()).collect(),
        Work::Rotation => "the encryption key".into(),
        Work::CaRotation => "the CAs".into(),
        Work::Maintenance { .. } => {
            cluster.rollout.maintenance.iter().map(|maintenance| some_of(&maintenance.nodes)).collect()
        }
        Work::Removal { nodes, .. } => some_of(nodes),
        Work::Repair { node, .. } => node.to_string(),
        Work::Defragmentation => "etcd".into(),
        Work::Move => "the endpoint".into(),
        Work::Deletion | Work::Takeover | Work::Conversion | Work::Release => cluster.name.to_string(),
    }
}

/// The operations of a cluster whose deletion or release has just ended.
pub fn final_operations(cluster: &Cluster, now: Timestamp) -> Vec<PastOperation> {
    let past = cluster.operations.iter().cloned().map(|mut operation| {
        operation.end.get_or_insert(match operation.work {
            Work::Deletion | Work::Release => End { at: now, outcome: OperationOutcome::Done, reason: None },
            _ => End { at: now, outcome: OperationOutcome::Cancelled, reason: Some("the cluster was released".into()) },
        });
        PastOperation { cluster: cluster.name.clone(), operation }
    });
    past.collect()
}

pub fn operations(cluster: &Cluster, observed: &Observed) -> Vec<Summary> {
    let summaries = cluster.operations.iter().map(|operation| {
        let (work, summary) = (&operation.work, Summary::of(&cluster.name, operation));
        match operation.end {
            Some(_) => summary,
            None => Summary {
                phase: phase(work, cluster, observed),
                cancellable: cancellable(work, cluster, observed).is_ok(),
                ..summary
            },
        }
    });
    summaries.collect()
}
