//! Keeps a worker's view of its cluster's Nodes and of its etcd fresh.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event},
};
use slipway_messages::values::NodeName;
use slipway_model::{records::Cluster, role::UserRole};
use slipway_planner::{self as planner, EtcdView};
use tokio::sync::MutexGuard;

use super::worker::Worker;
use crate::{
    fleet,
    kubernetes::{self, nodes::digest},
};

/// The controller's own certificate is replaced at half of this.
const CERTIFICATE_LIFE: Duration = Duration::from_secs(24 * 3600);
const INTERVAL: Duration = Duration::from_millis(500);
/// How often the API server is asked whether it is there, and how long it may take.
const PULSE: Duration = Duration::from_secs(4);
const MAX_MISSES: u32 = 2;

/// For as long as the control plane is meant to be up.
pub async fn nodes(worker: Arc<Worker>) {
    let up = || worker.cluster().filter(|cluster| cluster.live && !cluster.deleting);
    loop {
        let Some(cluster) = up() else {
            {
                let mut seen = worker.seen();
                (seen.client, seen.api) = (None, None);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let way = |cluster: &Cluster| (cluster.endpoint(), cluster.keys.trusted().ca);
        let changes = async {
            while up().is_some_and(|now| Arc::ptr_eq(&now, &cluster) || way(&now) == way(&cluster)) {
                tokio::time::sleep(INTERVAL).await;
            }
        };
        let watched = tokio::select! {
            watched = tokio::time::timeout(CERTIFICATE_LIFE / 2, watch(&worker, &cluster)) => watched,
            () = changes => continue,
        };
        if let Ok(Err(error)) = watched {
            worker.update_api(|view| {
                if view.error.replace(error.root_cause().to_string()).is_none() {
                    view.failing_since = Timestamp::now();
                }
            });
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn watch(worker: &Worker, cluster: &Cluster) -> Result<()> {
    anyhow::ensure!(!cluster.endpoint().is_empty(), "the cluster has no control plane");
    let client =
        kubernetes::connect(&kubernetes::kubeconfig(cluster, "controller", UserRole::Admin, CERTIFICATE_LIFE)?).await?;
    worker.seen().client = Some(client.clone());

    tokio::select! {
        watched = follow_nodes(worker, client.clone()) => watched,
        silence = await_silence(&client) => Err(silence),
    }
}

/// A watch of a machine that has lost its power stays open for most of a minute.
async fn await_silence(client: &kube::Client) -> anyhow::Error {
    let mut misses = 0;
    while misses < MAX_MISSES {
        tokio::time::sleep(PULSE).await;
        misses = match tokio::time::timeout(PULSE, client.apiserver_version()).await {
            Ok(Ok(_) | Err(kube::Error::Api(_))) => 0,
            _ => misses + 1,
        };
    }
    anyhow::anyhow!("it does not answer")
}

async fn follow_nodes(worker: &Worker, client: kube::Client) -> Result<()> {
    // A short watch notices sooner that its server has gone without a word.
    let mut events = std::pin::pin!(watcher::watcher(Api::<Node>::all(client), watcher::Config::default().timeout(30)));
    let mut listed = BTreeMap::new();
    while let Some(event) = events.next().await {
        match event? {
            Event::Init => listed.clear(),
            Event::InitApply(node) => drop(listed.insert(node.name_any(), digest(node))),
            Event::InitDone => worker.update_api(|view| (view.error, view.nodes) = (None, std::mem::take(&mut listed))),
            Event::Apply(node) => worker.update_api(|view| drop(view.nodes.insert(node.name_any(), digest(node)))),
            Event::Delete(node) => worker.update_api(|view| {
                view.nodes.remove(&node.name_any());
                view.deleted.insert(node.name_any(), digest(node));
            }),
        }
    }
    Ok(())
}

pub async fn etcd(worker: Arc<Worker>) {
    loop {
        look_at_etcd(&worker, &worker.etcd.lock().await).await;
        tokio::time::timeout(INTERVAL, worker.etcd_outdated.notified()).await.ok();
    }
}

/// None unless the planner has a use for it.
pub async fn look_at_etcd(worker: &Worker, _looking: &MutexGuard<'_, ()>) -> Option<Arc<EtcdView>> {
    let assigned = |name: &NodeName| worker.fleet.store.assignments.get(name);
    let mut view = match worker.cluster().filter(|cluster| planner::needs_etcd_view(cluster, assigned)) {
        Some(cluster) => Some(fleet::etcd::look(&worker.fleet, &cluster).await),
        None => None,
    };
    let mut seen = worker.seen();
    if let Some((new, old)) = view.as_mut().zip(seen.etcd.as_ref()).filter(|(new, old)| new.healthy == old.healthy) {
        new.since = old.since;
    }
    let view = view.map(Arc::new);
    if std::mem::replace(&mut seen.etcd, view.clone()) != view {
        worker.waker.notify_one();
    }
    view
}
