//! When etcd's snapshots are taken and dropped.

use slipway_messages::values::Name;
use slipway_model::{
    manifest::Schedule,
    records::{Cluster, Reason, Snapshot},
};

use crate::{Action, Observed};

/// Oldest first.
fn scheduled_of<'a>(cluster: &Cluster, observed: &'a Observed) -> Vec<(&'a Name, &'a Snapshot)> {
    let all = observed.snapshots.iter().map(|(id, snapshot)| (id, &**snapshot));
    let mut own: Vec<_> = all
        .filter(|(_, snapshot)| snapshot.cluster_uid == cluster.uid && snapshot.reason == Reason::Scheduled)
        .collect();
    own.sort_by_key(|(_, snapshot)| snapshot.taken_at);
    own
}

pub fn scheduled(cluster: &Cluster, observed: &Observed) -> Option<Action> {
    let (schedule, own) = (cluster.spec.etcd_snapshots.as_ref()?, scheduled_of(cluster, observed));
    match own.last() {
        _ if own.len() > schedule.keep.get().into() => Some(Action::DropSnapshot(own[0].0.clone())),
        Some((_, last)) if observed.now < last.taken_at + schedule.every.duration() => None,
        _ => Some(Action::Snapshot(Reason::Scheduled)),
    }
}

/// How many more there are than the schedule keeps.
pub fn excess(cluster: &Cluster, observed: &Observed) -> usize {
    let keep = cluster.spec.etcd_snapshots.as_ref().map_or(usize::MAX, |schedule| schedule.keep.get().into());
    scheduled_of(cluster, observed).len().saturating_sub(keep)
}

/// Whether snapshots that exist would be erased sooner: fewer are kept, or new ones push them out faster. With no
/// schedule, they stay for good.
pub fn shortens_retention(old: &Cluster, new: &Cluster, observed: &Observed) -> bool {
    let span = |schedule: &Schedule| schedule.every.duration() * u32::from(schedule.keep.get());
    let is_shorter = |new: &Schedule| {
        old.spec.etcd_snapshots.as_ref().is_none_or(|old| new.keep < old.keep || span(new) < span(old))
    };
    new.spec.etcd_snapshots.as_ref().is_some_and(is_shorter) && !scheduled_of(old, observed).is_empty()
}
