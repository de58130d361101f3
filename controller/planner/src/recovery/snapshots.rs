//! When etcd's snapshots are taken and dropped.

use std::time::Duration;

use slipway_messages::values::{Contents, Name, NodeName, Period};
use slipway_model::{
    manifest::Schedule,
    records::{Cluster, Reason, Snapshot, Stage},
};

use crate::{
    Action, Observed,
    render::{commands::Subject, kubeadm},
};

const EVERY: Period = Period::seconds(6 * 3600);
const KEEP: usize = 28;
const MAX_SIZE: u64 = 10 << 30;

/// A schedule, with its defaults.
struct Retention {
    every: Duration,
    keep: usize,
    max_size: u64,
    /// Whether the manifest has left both limits to Slipway.
    is_default: bool,
}

impl Retention {
    /// None if snapshots are turned off.
    fn of(cluster: &Cluster) -> Option<Self> {
        let Schedule { enabled, every, keep, max_size } = cluster.spec.etcd_snapshots.clone().unwrap_or_default();
        (enabled != Some(false)).then(|| Self {
            every: every.unwrap_or(EVERY).duration(),
            keep: keep.map_or(KEEP, |keep| keep.get().into()),
            max_size: max_size.map_or(if keep.is_some() { u64::MAX } else { MAX_SIZE }, |size| size.0),
            is_default: keep.is_none() && max_size.is_none(),
        })
    }

    /// Oldest first. The newest always stays, and so does the newest that is proven.
    fn excess<'a>(&self, cluster: &Cluster, observed: &'a Observed) -> Vec<&'a Name> {
        let mut own = scheduled_of(cluster, observed);
        // The first release kept its scheduled ones for good once the manifest had no schedule.
        own.retain(|(_, snapshot)| !self.is_default || snapshot.plain_sha256.is_some());
        let (mut count, mut size) = (own.len(), own.iter().map(|(_, snapshot)| snapshot.size_bytes).sum::<u64>());
        let max_size = match observed.snapshot_room {
            Some(room) if self.is_default => self.max_size.min(room.saturating_add(size) / 2),
            _ => self.max_size,
        };
        let (proven, mut excess) = (own.iter().rfind(|(_, snapshot)| snapshot.proven).map(|(id, _)| *id), Vec::new());
        own.pop();
        for (id, snapshot) in own.into_iter().filter(|(id, _)| Some(*id) != proven) {
            if count <= self.keep && size <= max_size {
                break;
            }
            (count, size) = (count - 1, size - snapshot.size_bytes);
            excess.push(id);
        }
        excess
    }
}

/// Oldest first.
pub fn of<'a>(cluster: &Cluster, observed: &'a Observed) -> Vec<(&'a Name, &'a Snapshot)> {
    let all = observed.snapshots.iter().map(|(id, snapshot)| (id, &**snapshot));
    let mut own: Vec<_> = all.filter(|(_, snapshot)| snapshot.source.cluster_uid == cluster.uid).collect();
    own.sort_by_key(|(_, snapshot)| snapshot.source.taken_at);
    own
}

fn scheduled_of<'a>(cluster: &Cluster, observed: &'a Observed) -> Vec<(&'a Name, &'a Snapshot)> {
    of(cluster, observed).into_iter().filter(|(_, snapshot)| snapshot.reason == Reason::Scheduled).collect()
}

pub fn scheduled(cluster: &Cluster, observed: &Observed) -> Option<Action> {
    let retention = Retention::of(cluster)?;
    if let Some(id) = retention.excess(cluster, observed).first() {
        return Some(Action::DropSnapshot((*id).clone()));
    }
    let last = scheduled_of(cluster, observed).last().map(|(_, last)| last.source.taken_at);
    let is_due = match last {
        Some(last) => last + retention.every <= observed.now,
        // A cluster that never gets all its nodes Ready still has data to lose.
        None => cluster.last_ready.is_some() || cluster.spec.etcd_snapshots.is_some() || is_long_up(cluster, observed),
    };
    // It would fail if that member restarted meanwhile.
    let is_restarting = cluster.is_restarting_a_control_plane();
    let is_overdue = last.is_some_and(|last| last + retention.every * 2 <= observed.now);
    (is_due && (!is_restarting || is_overdue)).then_some(Action::Snapshot(Reason::Scheduled))
}

fn is_long_up(cluster: &Cluster, observed: &Observed) -> bool {
    let mut reports = cluster.control_planes().filter_map(|(name, _)| observed.nodes.get(name)?.reported.as_ref());
    reports.any(|reported| reported.progressed_at + Duration::from_secs(3600) < observed.now)
}

/// How many the schedule would erase at once.
pub fn excess(cluster: &Cluster, observed: &Observed) -> usize {
    Retention::of(cluster).map_or(0, |retention| retention.excess(cluster, observed).len())
}

/// Whether snapshots that exist would be erased sooner: fewer are kept, or new ones push them out faster. With no
/// schedule, they stay for good.
pub fn shortens_retention(old: &Cluster, new: &Cluster, observed: &Observed) -> bool {
    let (existing, Some(new)) = (scheduled_of(old, observed), Retention::of(new)) else { return false };
    let span = |retention: &Retention| retention.every * retention.keep as u32;
    let is_shorter = |old: Retention| {
        let reaches_plain =
            old.is_default && !new.is_default && existing.iter().any(|(_, one)| one.plain_sha256.is_none());
        new.keep < old.keep || span(&new) < span(&old) || new.max_size < old.max_size || reaches_plain
    };
    !existing.is_empty() && Retention::of(old).is_none_or(is_shorter)
}

/// What this control plane needs to unpack a snapshot on trial, if the image that it runs cannot.
pub fn etcdutl_config(cluster: &Cluster, name: &NodeName) -> Option<Contents> {
    let cluster = &*cluster.as_uploaded();
    kubeadm::etcdutl(Subject {
        cluster,
        name,
        member: cluster.members.get(name)?,
        stage: &Stage { joined: true, ..Stage::default() },
    })
}
