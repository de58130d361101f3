//! One cluster's loop, and what it has seen of the cluster.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::Result;
use jiff::Timestamp;
use slipway_messages::values::{Name, NodeName, Secret};
use slipway_model::records::{Cluster, VmPhase};
use slipway_planner::{self as planner, ApiView, Done, Drain, EtcdView, MarkError, Observed};
use tokio::{
    sync::{Notify, Semaphore},
    task::{JoinSet, block_in_place},
};
use tracing::{debug, warn};
use uuid::Uuid;

use super::{
    Clusters, Scope,
    actions::{self, Effect},
    announcer::Announcer,
    machines, watches,
};
use crate::{drivers::Drivers, effects::Effects, fleet::Fleet, snapshots::Snapshots};

/// Nodes go silent and waits run out with no message to say so.
const TICK: Duration = Duration::from_secs(5);
/// Orders and grants wait for the cluster's lock meanwhile.
const LONGEST_PASS: Duration = Duration::from_secs(2);
/// So that a large cluster's first pass does not flood its API server.
const MARKS_AT_ONCE: usize = 16;

pub struct Worker {
    pub name: Name,
    pub uid: Uuid,
    pub fleet: Arc<Fleet>,
    pub drivers: Arc<Drivers>,
    pub snapshots: Arc<Snapshots>,
    pub waker: Arc<Notify>,
    pub effects: Effects<Effect>,
    pub marks: Semaphore,
    pub driver_calls: Semaphore,
    /// Held from asking etcd until the answer is noted, so that an older look never replaces a newer one.
    pub etcd: tokio::sync::Mutex<()>,
    /// Notified when a pass has made the last look at etcd of no use.
    pub etcd_outdated: Notify,
    seen: Mutex<Seen>,
}

/// None of it is stored: a new controller finds it out again.
#[derive(Default)]
pub struct Seen {
    pub client: Option<kube::Client>,
    pub api: Option<Arc<ApiView>>,
    pub etcd: Option<Arc<EtcdView>>,
    pub drains: BTreeMap<NodeName, Drain>,
    pub mark_errors: BTreeMap<NodeName, MarkError>,
    /// The mark of the last rewrite of the Secrets, or why that failed.
    pub rewrite: Option<Result<String, String>>,
    pub outcomes: BTreeMap<String, Result<(), String>>,
    /// Scheduled ones, since the last that was taken.
    pub failed_snapshots: u32,
    pub jobs: BTreeMap<(Uuid, String), Arc<Done>>,
    /// Each machine's join line, so that a create that keeps failing does not keep making tokens.
    pub joins: Vec<(Uuid, Timestamp, Secret)>,
}

impl Worker {
    pub fn new(clusters: &Clusters, cluster: &Cluster) -> Self {
        let waker = clusters.fleet.wakers.register(&cluster.name);
        Self {
            name: cluster.name.clone(),
            uid: cluster.uid,
            fleet: clusters.fleet.clone(),
            drivers: clusters.drivers.clone(),
            snapshots: clusters.snapshots.clone(),
            effects: Effects::new(waker.clone()),
            waker,
            marks: Semaphore::new(MARKS_AT_ONCE),
            driver_calls: Semaphore::new(machines::CALLS_AT_ONCE),
            etcd: Default::default(),
            etcd_outdated: Notify::new(),
            seen: Mutex::default(),
        }
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().expect("nothing panics with this lock")
    }

    /// None once it is deleted.
    pub fn cluster(&self) -> Option<Arc<Cluster>> {
        self.fleet.store.clusters.get(&self.name).filter(|cluster| cluster.uid == self.uid)
    }

    pub fn client(&self) -> Option<kube::Client> {
        self.seen().client.clone()
    }

    pub fn add_to(&self, observed: &mut Observed) {
        let seen = self.seen();
        observed.apis.extend(seen.api.clone().map(|view| (self.uid, view)));
        observed.etcds.extend(seen.etcd.clone().map(|view| (self.uid, view)));
        observed.rewrites.extend(seen.rewrite.clone().map(|rewrite| (self.uid, rewrite)));
        (observed.drains, observed.mark_errors) = (seen.drains.clone(), seen.mark_errors.clone());
        (observed.drivers.done, observed.outcomes) = (seen.jobs.clone(), seen.outcomes.clone());
    }

    /// Gives the time for which the effect is to rest.
    pub fn note_outcome(&self, mark: String, outcome: Result<(), String>) -> Duration {
        self.seen().outcomes.insert(mark, outcome);
        Duration::from_secs(1)
    }

    pub fn update_api(&self, change: impl FnOnce(&mut ApiView)) {
        change(Arc::make_mut(self.seen().api.get_or_insert_default()));
        self.waker.notify_one();
    }

    pub fn forget_volumes(&self) {
        if let Some(view) = self.seen().api.as_mut().filter(|view| view.storage.is_some()) {
            Arc::make_mut(view).storage = None;
        }
    }

    /// What was seen for work that is over must not be taken for the next.
    fn forget_outdated(&self, cluster: &Cluster) {
        let mut seen = self.seen();
        let is_leaving = |name: &NodeName| cluster.members.get(name).is_some_and(|member| member.leaving.is_some());
        seen.drains
            .retain(|name, _| !cluster.deleting && (is_leaving(name) || cluster.rollout.turns.contains_key(name)));
        seen.mark_errors.retain(|name, _| cluster.members.contains_key(name));
        if let Some(view) = seen.api.as_mut().filter(|view| !view.deleted.is_empty()) {
            let ApiView { nodes, deleted, .. } = Arc::make_mut(view);
            let is_member = |name: &str| name.parse().is_ok_and(|name| cluster.members.contains_key::<NodeName>(&name));
            deleted.retain(|name, _| is_member(name) && !nodes.contains_key(name));
        }
        if cluster.rotation.is_none() {
            seen.rewrite = None;
        }
        if cluster.operations.iter().all(|operation| operation.end.is_some()) && !cluster.has_outdated_trust {
            seen.outcomes.clear();
        }
        let is_parting = cluster.members.values().any(|member| member.leaving.is_some())
            || cluster.repair.is_some()
            || cluster.provisioned.machines.values().any(|vm| vm.phase == VmPhase::Ending);
        if !is_parting
            && let Some(view) = seen.api.as_mut().filter(|view| view.storage.is_some() || view.storage_error.is_some())
        {
            let view = Arc::make_mut(view);
            (view.storage, view.storage_error) = (None, None);
        }
    }

    /// Ends when the cluster is gone.
    pub async fn run(self: Arc<Self>, clusters: Arc<Clusters>) {
        // On tasks of their own, so that they go on during a long pass. They end with this one.
        let mut watching = JoinSet::new();
        watching.spawn(watches::nodes(self.clone()));
        watching.spawn(watches::etcd(self.clone()));
        let mut announcer = Announcer::default();
        while let Some(cluster) = self.cluster()
            && watching.try_join_next().is_none()
        {
            let mut pause = Duration::from_millis(20);
            match self.pass(&clusters, &mut announcer).await {
                // Lets a burst of reports share one pass. A pass looks at every member, so the pause grows with their number.
                Ok(()) => pause += Duration::from_micros(100) * cluster.members.len() as u32,
                Err(error) => {
                    clusters.failed_passes.inc();
                    warn!("cluster {}: {error:#}; trying again", self.name);
                    pause *= 10;
                }
            }
            tokio::time::sleep(pause).await;
            tokio::time::timeout(TICK, self.waker.notified()).await.ok();
        }
    }

    async fn pass(self: &Arc<Self>, clusters: &Clusters, announcer: &mut Announcer) -> Result<()> {
        let lock = self.fleet.store.lock_cluster(&self.name).await?;
        let Some(cluster) = self.cluster() else { return Ok(()) };
        self.forget_outdated(&cluster);
        // A large cluster takes long enough to hold up whatever else this thread has to do.
        let (observed, actions) = block_in_place(|| {
            let observed = clusters.observe(&self.name, Scope::Members);
            let actions = planner::advance(&cluster, &observed);
            (observed, actions)
        });
        let began = Instant::now();
        for action in actions {
            // To stop here is as safe as to crash here. The next pass decides the rest again.
            if began.elapsed() > LONGEST_PASS {
                self.waker.notify_one();
                break;
            }
            debug!("cluster {}: {action}", self.name);
            actions::carry_out(self, clusters, &lock, &cluster, action, &observed).await?;
        }
        drop(lock);
        if self.cluster().is_some_and(|now| (now.live, now.etcd_epoch) != (cluster.live, cluster.etcd_epoch)) {
            self.etcd_outdated.notify_one();
        }
        announcer.update(&self.fleet.events, block_in_place(|| planner::status(&cluster, &observed)));
        Ok(())
    }
}
