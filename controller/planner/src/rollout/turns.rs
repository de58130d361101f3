//! Who may be disrupted now: one control plane at a time, never at the cost of etcd's quorum, and after them the
//! pools, each within its `maxUnavailable`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use slipway_messages::{command::Command, values::NodeName};
use slipway_model::{
    manifest::{CONTROL_PLANE, Plugin},
    records::{Cluster, Leaving, Member, Roll, Turn, Wait},
};

use crate::{Observed, ObservedNode, Presence, membership::etcd};

/// Why a node may not be disrupted now.
#[derive(Debug, PartialEq)]
pub enum Hold {
    /// An operator must say so first.
    Halted,
    /// The maintenance window is closed.
    Window,
    Queued,
    Offline,
    Fetching,
    Snapshot,
    /// There is no fresh look at etcd or the API server yet.
    Looking,
    Unhealthy {
        why: String,
        since: Timestamp,
    },
}

/// What a node waits for whose turn was ended in the midst of a change, by a removal that has been cancelled since. To
/// roll it back restarts it, so it needs a turn again, like any other restart.
pub const TO_GO_ON: Wait = Wait { drains: false, upgrades: false, fetches: false, uploads: false };

/// What is worked out once for all of a cluster's members.
pub struct Turns<'a> {
    pub cluster: &'a Cluster,
    pub observed: &'a Observed,
    /// By pool, the joined members that are not Ready.
    unready: BTreeMap<&'a str, Vec<&'a NodeName>>,
    pools_with_leavers: Vec<&'a str>,
    /// Whether etcd's membership is about to be claimed, or a member is being defragmented or repaired.
    is_claimed: bool,
    are_control_planes_idle: bool,
    is_uploaded: bool,
    /// Set while the maintenance window is closed.
    pub window_opens: Option<Timestamp>,
    /// When a control plane last got on with its list. Its API server may have come back only then.
    pub last_progress_at: Timestamp,
}

impl<'a> Turns<'a> {
    pub fn new(cluster: &'a Cluster, observed: &'a Observed) -> Self {
        let mut turns = Self {
            cluster,
            observed,
            unready: BTreeMap::new(),
            pools_with_leavers: Vec::new(),
            is_claimed: etcd::is_changing(cluster, observed)
                || cluster.may_stop_a_member()
                || etcd::next(cluster, observed).is_some(),
            are_control_planes_idle: cluster.control_planes().all(|(name, _)| is_idle(cluster, name, observed)),
            is_uploaded: cluster.is_uploaded(),
            window_opens: cluster.window_opens(observed.now),
            last_progress_at: cluster
                .control_planes()
                .filter_map(|(name, _)| Some(observed.nodes.get(name)?.reported.as_ref()?.progressed_at))
                .max()
                .unwrap_or(Timestamp::MIN),
        };
        for (name, member) in &cluster.members {
            match member.leaving {
                Some(Leaving::Dead) if !member.is_control_plane() => {}
                Some(_) => turns.pools_with_leavers.push(&member.pool),
                None if turns.has_joined(name) && !turns.is_ready(name) => {
                    turns.unready.entry(&member.pool).or_default().push(name)
                }
                None => {}
            }
        }
        turns
    }

    fn has_joined(&self, name: &NodeName) -> bool {
        self.observed.nodes.get(name).is_some_and(|node| node.has_joined(self.cluster))
    }

    pub fn are_control_planes_idle(&self) -> bool {
        self.are_control_planes_idle
    }

    pub fn are_all_idle(&self) -> bool {
        self.cluster.members.keys().all(|name| is_idle(self.cluster, name, self.observed))
    }

    pub fn is_ready(&self, name: &NodeName) -> bool {
        is_ready(self.cluster, name, self.observed)
    }

    /// The turns to begin now.
    pub fn next(&self) -> Vec<(NodeName, Turn)> {
        let mut waiting: Vec<_> =
            self.cluster.members.iter().filter(|(name, _)| self.wait_of(name).is_some()).collect();
        // One that is down costs nothing, and the change may be what it needs.
        waiting.sort_by_cached_key(|(name, _)| self.is_ready(name));
        let (mut holders, mut begun): (Vec<_>, _) = (self.cluster.rollout.turns.keys().collect(), Vec::new());
        for (name, member) in waiting.into_iter().filter(|(name, _)| !self.cluster.rollout.turns.contains_key(name)) {
            if let Some(wait) =
                self.wait_of(name).filter(|wait| self.hold_beside(name, member, *wait, &holders).is_none())
            {
                begun.push((
                    name.clone(),
                    Turn { number: self.cluster.rollout.last_turn + 1, drains: wait.drains, has_failed: false },
                ));
                holders.push(name);
            }
        }
        begun
    }

    fn wait_of(&self, name: &NodeName) -> Option<Wait> {
        let (member, node) = (&self.cluster.members[name], self.observed.nodes.get(name)?);
        let assigned = node.assigned_in(self.cluster)?;
        match assigned.stage.roll {
            _ if member.leaving.is_some() || node.duplicated => None,
            _ if self.cluster.repair.as_ref().is_some_and(|repair| repair.node == *name && repair.has_its_power()) => {
                None
            }
            Roll::Waiting(wait) if assigned.revision == member.revision => Some(wait),
            Roll::Changing { .. } if !self.cluster.rollout.turns.contains_key(name) => Some(TO_GO_ON),
            _ => None,
        }
    }

    pub fn hold(&self, name: &NodeName, member: &Member, wait: Wait) -> Option<Hold> {
        self.hold_beside(name, member, wait, &self.cluster.rollout.turns.keys().collect::<Vec<_>>())
    }

    fn hold_beside(&self, name: &NodeName, member: &Member, wait: Wait, holders: &[&NodeName]) -> Option<Hold> {
        let (cluster, node) = (self.cluster, &self.observed.nodes[name]);
        let in_pool = |other: &&NodeName| *other != name && cluster.members[*other].pool == member.pool;
        let others: Vec<&NodeName> = holders.iter().copied().filter(in_pool).collect();
        let has_turn = cluster.rollout.turns.contains_key(name);
        let is_half_changed =
            node.assigned_in(cluster).is_some_and(|assigned| matches!(assigned.stage.roll, Roll::Changing { .. }));
        if cluster.rollout.paused || cluster.rollout.stopped.is_some() {
            Some(Hold::Halted)
        } else if node.presence == Presence::Online && (wait.upgrades || wait.fetches) && !has_fetched(node) {
            Some(Hold::Fetching)
        } else if self.window_opens.is_some() && !has_turn && !is_half_changed {
            Some(Hold::Window)
        } else if node.presence != Presence::Online {
            Some(Hold::Offline)
        } else if self.pools_with_leavers.contains(&member.pool.as_str()) {
            Some(Hold::Queued)
        } else if member.is_control_plane() {
            (!others.is_empty()).then_some(Hold::Queued).or_else(|| self.hold_control_plane(name, member, wait))
        } else if !((has_turn && !wait.upgrades) || (self.are_control_planes_idle && self.is_uploaded)) {
            Some(Hold::Queued)
        } else {
            self.hold_worker(name, member, &others)
        }
    }

    fn hold_control_plane(&self, name: &NodeName, member: &Member, wait: Wait) -> Option<Hold> {
        let is_fetching = |(other, _): (&NodeName, _)| {
            self.wait_of(other).is_some_and(|wait| wait.upgrades) && !has_fetched(&self.observed.nodes[other])
        };
        let is_outdated = |(other, member): (&NodeName, &Member)| {
            let assigned = self.observed.nodes.get(other).and_then(|node| node.assigned_in(self.cluster));
            assigned.is_some_and(|assigned| assigned.stage.joined && assigned.revision < member.revision)
        };
        if wait.upgrades && self.cluster.control_planes().any(|other| is_fetching(other) || is_outdated(other)) {
            return Some(Hold::Queued);
        }
        let is_joining = |other| {
            self.observed.nodes.get(other).is_some_and(|node| node.presence == Presence::Online && node.runs_kubeadm())
        };
        // Its restart would fail their joins.
        if self.cluster.control_planes().count() == 1
            && self.is_ready(name)
            && self.cluster.members.keys().any(is_joining)
        {
            return Some(Hold::Queued);
        }
        let unready = self.unready.get(CONTROL_PLANE).filter(|all| !all.contains(&name)).and_then(|all| all.first());
        self.hold_for_etcd(name, member).or_else(|| unready.map(|other| self.held_by(other))).or_else(|| {
            ((wait.upgrades || self.cluster.is_being_converted()) && !self.has_snapshot()).then_some(Hold::Snapshot)
        })
    }

    /// Why this control plane's etcd may not be stopped.
    pub fn hold_for_etcd(&self, name: &NodeName, member: &Member) -> Option<Hold> {
        let others = || self.cluster.control_planes().filter(|(other, _)| *other != name);
        let is_first =
            !others().any(|(other, _)| self.observed.nodes.get(other).is_some_and(|node| node.has_begun(self.cluster)));
        let refusal = match etcd::view(self.cluster, self.observed) {
            _ if self.is_claimed => return Some(Hold::Queued),
            _ if others().next().is_none() => None,
            None => return Some(Hold::Looking),
            // No other can join until it is fixed.
            Some(view) if is_first && view.members.is_empty() => None,
            Some(view) => view.refuses_restart(member).map(|why| Hold::Unhealthy { why, since: view.since }),
        };
        let is_growing = self.cluster.control_planes().any(|(other, _)| !self.has_joined(other));
        refusal.map(|hold| if is_growing { Hold::Queued } else { hold })
    }

    fn has_snapshot(&self) -> bool {
        let own = crate::recovery::snapshots::of(self.cluster, self.observed);
        own.iter().any(|(_, snapshot)| snapshot.source.revision >= self.cluster.rollout.snapshot_from)
    }

    fn hold_worker(&self, name: &NodeName, member: &Member, holders: &[&NodeName]) -> Option<Hold> {
        let pool = self.cluster.pool_of(member);
        let (limit, unready) = (pool.max_unavailable.of(pool.replicas()), self.unready.get(member.pool.as_str()));
        let mut others = unready.into_iter().flatten().filter(|other| **other != name && !holders.contains(other));
        match self.observed.apis.get(&self.cluster.uid) {
            None => Some(Hold::Looking),
            Some(api) if api.error.is_some() => Some(self.held_by(name)),
            _ if holders.len() >= limit => Some(Hold::Queued),
            _ if !self.is_ready(name) || holders.len() + others.clone().count() < limit => None,
            _ if !holders.is_empty() => Some(Hold::Queued),
            _ => others.next().map(|other| self.held_by(other)),
        }
    }

    fn held_by(&self, other: &NodeName) -> Hold {
        match self.observed.apis.get(&self.cluster.uid) {
            None => Hold::Looking,
            Some(api) => match &api.error {
                Some(error) => Hold::Unhealthy {
                    why: format!("the controller cannot reach the API server: {error}"),
                    since: api.failing_since.max(self.last_progress_at),
                },
                None => Hold::Unhealthy {
                    why: format!("{other} is not Ready, and no more of its pool may be unavailable"),
                    since: api.nodes.get(other.as_str()).map_or(Timestamp::MIN, |found| found.since),
                },
            },
        }
    }
}

/// Or as Ready as it can be, until the operator installs a pod network.
pub fn is_ready(cluster: &Cluster, name: &NodeName, observed: &Observed) -> bool {
    let lacks_network =
        |reason: &str| cluster.spec.network.plugin == Plugin::None && reason.contains("NetworkReady=false");
    let found = observed.api(cluster).and_then(|api| api.nodes.get(name.as_str()));
    found.is_some_and(|found| found.ready || lacks_network(&found.reason))
}

pub fn is_only_api_server_restarting(cluster: &Cluster, observed: &Observed) -> bool {
    let assigned =
        cluster.control_planes().filter_map(|(name, _)| Some((name, observed.nodes.get(name)?.assigned_in(cluster)?)));
    match Vec::from_iter(assigned.filter(|(_, assigned)| assigned.stage.joined))[..] {
        [(name, only)] => matches!(only.stage.roll, Roll::Changing { .. }) && cluster.rollout.turns.contains_key(name),
        _ => false,
    }
}

fn has_fetched(node: &ObservedNode) -> bool {
    node.steps().any(|(command, step)| matches!(command, Command::Prefetch(_)) && step.state.succeeded())
}

/// Whether a member has all that the record asks of it, as far as that restarts anything.
fn is_idle(cluster: &Cluster, name: &NodeName, observed: &Observed) -> bool {
    let (member, assigned) =
        (&cluster.members[name], observed.nodes.get(name).and_then(|node| node.assigned_in(cluster)));
    member.leaving.is_none()
        && !cluster.rollout.turns.contains_key(name)
        && assigned.is_some_and(|assigned| assigned.stage.roll == Roll::Settled && assigned.revision == member.revision)
}
