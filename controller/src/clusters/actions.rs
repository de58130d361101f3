//! Carries out one action of the planner's: at once if it is a write, and otherwise as an effect.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use slipway_installation::store::ClusterLock;
use slipway_messages::{
    link::verb,
    repair,
    values::{NodeName, first_line},
};
use slipway_model::{
    events::Event,
    records::{Cluster, Reason},
    role::UserRole,
};
use slipway_planner::{Action, Drain, EtcdView, KubeNode, Marks, Observed};
use tracing::warn;

use super::{Clusters, machines, watches, worker::Worker, writer};
use crate::{
    fleet,
    kubernetes::{self, PATIENCE},
};

/// After a request about a Node, since the planner asks again for as long as there is more to do.
const SHORT_REST: Duration = Duration::from_millis(500);
const REST: Duration = Duration::from_secs(1);
const REST_AFTER_FAILED_SNAPSHOT: Duration = Duration::from_secs(30);
const REMEDY_PATIENCE: Duration = Duration::from_secs(100);

/// What an effect is about. Those about one thing run one at a time.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Node(NodeName),
    Volumes,
    Secrets,
    Trust,
    Snapshot,
    ScheduledSnapshot,
    Etcd,
    Endpoint,
    Remedy,
    Driver(String),
}

pub async fn carry_out(
    worker: &Arc<Worker>,
    clusters: &Clusters,
    lock: &ClusterLock,
    cluster: &Arc<Cluster>,
    action: Action,
    observed: &Observed,
) -> Result<()> {
    let (effects, worker, cluster) = (&worker.effects, worker.clone(), cluster.clone());
    match action {
        Action::Assign(..) | Action::Record(_) | Action::Revoke(_) | Action::DropSnapshot(_) | Action::Forget => {
            return writer::store(clusters, lock, &action, observed).await;
        }
        Action::MarkNode(name, marks) => effects.begin(Effect::Node(name.clone()), mark(worker, name, marks)),
        Action::Drain(name) => {
            // From this moment, so that the next pass knows of a cordon that may be on its way.
            if worker.client().is_some() {
                let begun = Drain { since: observed.now, at: observed.now, waiting_for: Some("its pods".into()) };
                worker.seen().drains.entry(name.clone()).or_insert(begun);
            }
            effects.begin(Effect::Node(name.clone()), drain(worker, name));
        }
        Action::Uncordon(name) => effects.begin(Effect::Node(name.clone()), uncordon(worker, name)),
        Action::DeleteNode(name) => {
            let uid = observed.kube_node(&cluster, &name).and_then(|found| found.uid.clone());
            effects.begin(Effect::Node(name.clone()), delete_node(worker, name, uid));
        }
        Action::CreateNode(name, node) => effects.begin(Effect::Node(name.clone()), create_node(worker, name, *node)),
        Action::ListVolumes => effects.begin(Effect::Volumes, list_volumes(worker)),
        Action::RewriteSecrets => effects.begin(Effect::Secrets, rewrite_secrets(worker, cluster.rewrite_mark())),
        Action::UpdateTrust { mark } => effects.begin(Effect::Trust, async move {
            let keys = &cluster.keys;
            let outcome = patiently(&worker, |client| async move { kubernetes::trust::update(&client, keys).await });
            worker.note_outcome(mark, outcome.await)
        }),
        Action::Snapshot(Reason::Scheduled) => effects.begin(Effect::ScheduledSnapshot, scheduled_snapshot(worker)),
        Action::Snapshot(reason) => effects.begin(Effect::Snapshot, snapshot(worker, reason)),
        Action::RemoveEtcdMember { id, through } => {
            let decided_on = observed.etcds[&cluster.uid].clone();
            effects.begin(Effect::Etcd, remove_etcd_member(worker, id, through, decided_on));
        }
        Action::Defragment { node, mark } => effects.begin(Effect::Etcd, async move {
            let outcome = fleet::etcd::defragment(&worker.fleet, &node).await;
            worker.note_outcome(mark, outcome)
        }),
        Action::TryEndpoint { mark } => effects.begin(Effect::Endpoint, async move {
            worker.note_outcome(mark, try_endpoint(&cluster).await.map_err(|error| format!("{error:#}")))
        }),
        Action::Remedy { node, remedy, mark } => effects.begin(Effect::Remedy, async move {
            let request = repair::Request { remedy, expires: Timestamp::now() + REMEDY_PATIENCE };
            let outcome = fleet::ask(&worker.fleet, &node, verb::REPAIR, &request, REMEDY_PATIENCE).await;
            if let Err(why) = &outcome {
                let event = Event::new("repair", format!("that was not done: {}", first_line(why)));
                worker.fleet.events.emit(event.node(&node).cluster(&worker.name));
            }
            worker.note_outcome(mark, outcome)
        }),
        Action::Drive(job) => effects.begin(Effect::Driver(job.topic(&cluster).1), async move {
            machines::drive(&worker, &cluster, job).await;
            Duration::ZERO
        }),
    }
    Ok(())
}

async fn mark(worker: Arc<Worker>, name: NodeName, marks: Marks) -> Duration {
    let Some(client) = worker.client() else { return REST };
    let _place = worker.marks.acquire().await;
    match kubernetes::nodes::mark(client, &name, marks).await {
        Ok(()) => {
            worker.seen().mark_errors.remove(&name);
            // Long enough for the watch to show it.
            Duration::from_millis(50)
        }
        Err(error) => {
            worker.seen().mark_errors.insert(name, error);
            REST
        }
    }
}

/// One round.
async fn drain(worker: Arc<Worker>, name: NodeName) -> Duration {
    let Some(client) = worker.client() else { return REST };
    let Some(since) = worker.seen().drains.get(&name).map(|drain| drain.since) else { return SHORT_REST };
    let round = tokio::time::timeout(PATIENCE * 6, kubernetes::drain::round(&client, &name, since)).await;
    let waiting_for =
        round.map_err(anyhow::Error::from).flatten().unwrap_or_else(|error| Some(error.root_cause().to_string()));
    if let Some(drain) = worker.seen().drains.get_mut(&name).filter(|drain| drain.since == since) {
        (drain.waiting_for, drain.at) = (waiting_for, Timestamp::now());
    }
    SHORT_REST
}

async fn uncordon(worker: Arc<Worker>, name: NodeName) -> Duration {
    let Some(client) = worker.client() else { return REST };
    match tokio::time::timeout(PATIENCE, kubernetes::drain::uncordon(&kube::Api::all(client), &name)).await {
        Ok(Ok(())) => drop(worker.seen().drains.remove(&name)),
        Ok(Err(error)) => warn!("cannot uncordon {name}: {error}"),
        Err(_) => {}
    }
    SHORT_REST
}

async fn delete_node(worker: Arc<Worker>, name: NodeName, uid: Option<String>) -> Duration {
    let Some(client) = worker.client() else { return REST };
    if let Err(error) = kubernetes::nodes::delete(client, &name, uid).await {
        warn!("cannot delete the Node {name}: {error:#}");
    }
    SHORT_REST
}

async fn create_node(worker: Arc<Worker>, name: NodeName, node: KubeNode) -> Duration {
    let Some(client) = worker.client() else { return REST };
    let event =
        Event::new("recreated", "its Node was deleted, and has been made again").node(&name).cluster(&worker.name);
    match kubernetes::nodes::create(client, &name, node).await {
        Ok(true) => worker.fleet.events.emit(event),
        Ok(false) => {}
        Err(error) => warn!("cannot make the Node {name} again: {error:#}"),
    }
    REST * 5
}

async fn list_volumes(worker: Arc<Worker>) -> Duration {
    let Some(client) = worker.client() else { return REST };
    let listed = kubernetes::storage::list(&client).await.map_err(|error| format!("{error:#}"));
    worker.update_api(|view| view.note_storage(listed, Timestamp::now()));
    REST
}

async fn rewrite_secrets(worker: Arc<Worker>, mark: String) -> Duration {
    let outcome = patiently(&worker, |client| async move { kubernetes::secrets::rewrite(&client).await }).await;
    worker.seen().rewrite = Some(outcome.map(|()| mark));
    REST
}

/// For when an API server has just restarted, and the virtual address may still be on its way.
async fn patiently<F: Future<Output = Result<()>>>(
    worker: &Worker,
    work: impl Fn(kube::Client) -> F,
) -> Result<(), String> {
    let mut tries_left = 6;
    loop {
        let outcome = match worker.client() {
            Some(client) => work(client).await.map_err(|error| format!("{error:#}")),
            None => Err("the controller has not reached the cluster yet".into()),
        };
        tries_left -= 1;
        if outcome.is_ok() || tries_left == 0 {
            return outcome;
        }
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
}

async fn try_endpoint(cluster: &Cluster) -> Result<()> {
    let moved = Cluster { endpoint_move: None, ..cluster.clone() };
    let client =
        kubernetes::connect(&kubernetes::kubeconfig(&moved, "controller", UserRole::Admin, PATIENCE * 60)?).await?;
    kubernetes::soon(client.apiserver_version()).await.map(drop)
}

async fn snapshot(worker: Arc<Worker>, reason: Reason) -> Duration {
    if worker.snapshots.take(&worker.name, reason).await.is_ok() { REST } else { REST_AFTER_FAILED_SNAPSHOT }
}

/// Each try has a control plane write out all of etcd, so the rest doubles while they fail, to a quarter of an hour.
async fn scheduled_snapshot(worker: Arc<Worker>) -> Duration {
    let has_failed = worker.snapshots.take(&worker.name, Reason::Scheduled).await.is_err();
    let mut seen = worker.seen();
    seen.failed_snapshots = if has_failed { (seen.failed_snapshots + 1).min(6) } else { 0 };
    if has_failed { REST_AFTER_FAILED_SNAPSHOT * (1 << (seen.failed_snapshots - 1)) } else { REST }
}

/// Only if etcd still looks as it did to the planner. Otherwise that decides again.
async fn remove_etcd_member(worker: Arc<Worker>, id: u64, through: NodeName, decided_on: Arc<EtcdView>) -> Duration {
    let (looking, cluster) = (worker.etcd.lock().await, &worker.name);
    if watches::look_at_etcd(&worker, &looking).await == Some(decided_on) {
        match fleet::etcd::remove_member(&worker.fleet, &through, id).await {
            Ok(()) => worker
                .fleet
                .events
                .emit(Event::new("etcd", format!("removed the member {id:x} of etcd")).cluster(cluster)),
            Err(error) => warn!("cluster {cluster}: the member {id:x} of etcd may not have been removed: {error}"),
        }
        watches::look_at_etcd(&worker, &looking).await;
    }
    SHORT_REST
}
