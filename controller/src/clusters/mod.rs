//! The clusters that Slipway builds. Each has a worker of its own, which carries out what the planner says and makes no
//! choices. One waits for another only while a node changes hands.

mod actions;
mod announcer;
mod machines;
mod watches;
mod worker;
mod writer;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use prometheus::IntCounter;
use slipway_installation::store::ClusterLock;
use slipway_messages::values::{Name, NodeName, first_line};
use slipway_model::records::{Cluster, RepairStep};
use slipway_planner::{self as planner, Action, Decision, Job, Observed, Order, Refused};
use tokio::task::JoinHandle;
use tracing::{debug, error};
use uuid::Uuid;
pub use writer::Conflict;

use self::worker::Worker;
use crate::{drivers::Drivers, fleet::Fleet, offsite::Copier, snapshots::Snapshots};

/// A worker that has panicked is replaced after so long.
const TICK: Duration = Duration::from_secs(5);

pub struct Clusters {
    pub fleet: Arc<Fleet>,
    pub drivers: Arc<Drivers>,
    pub snapshots: Arc<Snapshots>,
    pub offsite: Copier,
    failed_passes: IntCounter,
    workers: Mutex<BTreeMap<Uuid, Running>>,
}

struct Running {
    worker: Arc<Worker>,
    task: JoinHandle<()>,
}

/// Which nodes the planner is to know of.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// Enough to judge what this one asks.
    Node(&'a NodeName),
    Members,
    /// Also those that it could choose.
    Fleet,
}

impl Clusters {
    pub fn new(
        fleet: Arc<Fleet>,
        drivers: Arc<Drivers>,
        snapshots: Arc<Snapshots>,
        offsite: Copier,
        failed_passes: IntCounter,
    ) -> Self {
        Self { fleet, drivers, snapshots, offsite, failed_passes, workers: Mutex::default() }
    }

    fn workers(&self) -> MutexGuard<'_, BTreeMap<Uuid, Running>> {
        self.workers.lock().expect("nothing panics with this lock")
    }

    fn worker(&self, name: &Name) -> Option<Arc<Worker>> {
        let uid = self.fleet.store.clusters.get(name)?.uid;
        self.workers().get(&uid).map(|running| running.worker.clone())
    }

    /// Gives each cluster a worker.
    pub async fn run(self: &Arc<Self>) -> ! {
        loop {
            let clusters = self.fleet.store.clusters.all();
            let is_stored = |uid: &Uuid| clusters.values().any(|cluster| cluster.uid == *uid);
            self.workers().retain(|uid, running| !running.task.is_finished() || is_stored(uid));
            for cluster in clusters.values() {
                let start = |worker: &Arc<Worker>| tokio::spawn(worker.clone().run(self.clone()));
                let mut workers = self.workers();
                let running = workers.entry(cluster.uid).or_insert_with(|| {
                    let worker = Arc::new(Worker::new(self, cluster));
                    Running { task: start(&worker), worker }
                });
                // The same worker goes on, since it knows which of its effects are still running.
                if running.task.is_finished() && running.worker.cluster().is_some() {
                    self.failed_passes.inc();
                    error!("cluster {}: its worker has panicked, and is started again", cluster.name);
                    running.task = start(&running.worker);
                }
            }
            tokio::time::timeout(TICK, self.fleet.wakers.new_cluster.notified()).await.ok();
        }
    }

    /// None until its control plane is up.
    pub fn client(&self, name: &Name) -> Option<kube::Client> {
        self.worker(name)?.client()
    }

    /// With the cluster's UID. None unless its API server answers.
    pub fn answering_client(&self, name: &Name) -> Option<(Uuid, kube::Client)> {
        let worker = self.worker(name)?;
        let seen = worker.seen();
        seen.api
            .as_ref()
            .filter(|view| view.error.is_none())
            .and(seen.client.clone())
            .map(|client| (worker.uid, client))
    }

    /// All that the planner may know for the cluster of this name, whether or not there is one yet.
    pub fn observe(&self, name: &Name, scope: Scope) -> Observed {
        let (fleet, store) = (&self.fleet, &self.fleet.store);
        let cluster = store.clusters.get(name);
        let control_planes = || cluster.iter().flat_map(|cluster| cluster.control_planes()).map(|(name, _)| name);
        let is_looking_for_a_spare =
            |cluster: &Cluster| cluster.repair.iter().any(|repair| repair.step == RepairStep::FindSpare);
        let mut observed = match (scope, &cluster) {
            // A restore lets no control plane go on until all can, and a join waits for a restart of the only one.
            (Scope::Node(node), _) => fleet.observe(control_planes().chain([node])),
            // A new machine must have a name and an address that no node has, and a repair may need a spare.
            (Scope::Members, Some(cluster))
                if cluster.spec.infrastructure.is_none() && !is_looking_for_a_spare(cluster) =>
            {
                fleet.observe(cluster.members.keys())
            }
            (Scope::Members | Scope::Fleet, _) => fleet.observe_all(),
        };
        observed.drivers.since = self.drivers.since;
        if let Scope::Members | Scope::Fleet = scope {
            let users =
                store.users.all().into_keys().filter_map(|name| Some((name.clone(), store.user(&name)?.created_at)));
            observed.users = users.collect();
            (observed.bundles, observed.server) =
                (store.bundles.all().into_values().collect(), Some(fleet.keys.https()));
            observed.snapshots = store.snapshots.matching(|_, snapshot| snapshot.source.cluster == *name);
            observed.snapshot_room = Some(slipway_installation::space::Space::at(&self.snapshots.blobs.0).spare());
            (observed.snapshot_errors, observed.offsite_error) = (self.snapshots.errors(), self.offsite.error());
            if let Some(worker) = self.worker(name) {
                worker.add_to(&mut observed);
            }
        }
        observed
    }

    /// Stores what an order has come to.
    pub async fn carry_out(&self, lock: &ClusterLock, actions: &[Action], observed: &Observed) -> Result<()> {
        for action in actions {
            writer::store(self, lock, action, observed).await?;
        }
        Ok(())
    }

    /// Keeps the planner's jobs off this machine until that is dropped. None while one of them runs or rests.
    pub fn hold_machine(&self, cluster: &Cluster, name: &NodeName) -> Option<impl Send + use<>> {
        let (worker, topic) = (self.worker(&cluster.name)?, Job::Find(name.clone()).topic(cluster));
        let hold = worker.effects.claim(actions::Effect::Driver(topic.1.clone()))?;
        // The planner must not go by a power that is about to change.
        worker.seen().jobs.remove(&topic);
        Some(hold)
    }

    /// So that a node whose time to leave has just come is judged by a new list.
    pub fn forget_volumes(&self, name: &Name) {
        if let Some(worker) = self.worker(name) {
            worker.forget_volumes();
        }
    }
}

/// The planner's word on an order. The lock shows that nothing else is deciding for that cluster.
pub fn decide(
    lock: &ClusterLock,
    order: Order,
    author: Option<&Name>,
    observed: &Observed,
) -> Result<Decision, Refused> {
    let (cluster, what) = (&lock.name, order.to_string());
    let decided = planner::decide(cluster, order, author, observed);
    match &decided {
        Ok(decision) => debug!("cluster {cluster}: {what}: taken, as {} action(s)", decision.actions.len()),
        // The rest may quote what a script has printed.
        Err(Refused::State(why) | Refused::Unknown(why) | Refused::Forbidden(why)) => {
            debug!("cluster {cluster}: {what}: refused: {}", first_line(&why.cause))
        }
        Err(Refused::Edit(faults)) => debug!("cluster {cluster}: {what}: refused, for {} fault(s)", faults.len()),
    }
    decided
}
