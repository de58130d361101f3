//! Holds what the controller has said of the cluster's network, and keeps the node's part of it in place.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use slipway_messages::{
    assignment::RoutesState,
    cluster_network::ClusterNetwork,
    routes::{RouteChanges, Routes},
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tracing::warn;

use super::off_thread;
use crate::{host::NetworkChanges, pod_network::Keeper, service::Agent};

const KEY: &str = "cluster-network";
/// For what the kernel does not announce, as the legacy iptables' rules.
const RECHECK: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(10);
/// Pods and Services that come and go cause a steady stream of changes, and each look runs a few programs.
const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

/// The routes are not journalled: after a restart the report names none, and the controller sends them again.
pub struct Held {
    pub network: watch::Sender<Option<Arc<ClusterNetwork>>>,
    pub routes: watch::Sender<Option<Arc<Routes>>>,
    /// Notified when a probe fails, which may be for a reason that the kernel has not announced.
    pub doubted: Notify,
}

impl Held {
    pub fn load(agent: &Agent) -> Self {
        let stored = agent.context.journal.get::<ClusterNetwork>(KEY).inspect_err(|error| warn!("{error}"));
        let network = watch::Sender::new(stored.unwrap_or_default().map(Arc::new));
        Self { network, routes: watch::Sender::new(None), doubted: Notify::new() }
    }

    /// Changes to another list than the one held are dropped. The report names that one, and the controller sends what fits.
    pub fn change_routes(&self, changes: &RouteChanges) {
        let changed = self.routes.borrow().as_ref().and_then(|routes| routes.changed(changes));
        if let Some(routes) = changed {
            self.routes.send_replace(Some(routes.into()));
        }
    }

    /// What is of the cluster that the node is in now.
    pub fn current(&self, agent: &Agent) -> (Option<Arc<ClusterNetwork>>, Option<Arc<Routes>>) {
        let cluster = agent.reporter.current().progress.cluster.as_ref().map(|cluster| cluster.uid);
        let network = self.network.borrow().clone().filter(|network| Some(network.cluster) == cluster);
        (network, self.routes.borrow().clone().filter(|routes| Some(routes.cluster) == cluster))
    }

    /// A node that is reset may join the same cluster again, with another range.
    pub fn forget(&self) {
        self.routes.send_if_modified(|routes| routes.take().is_some());
        self.network.send_if_modified(|network| network.take().is_some());
    }
}

pub async fn follow(agent: &Arc<Agent>, held: &Held) -> Result<()> {
    let (mut networks, mut lists) = (held.network.subscribe(), held.routes.subscribe());
    let (keeper, mut changes) = (Arc::new(Mutex::new(Keeper::default())), None);
    let mut stored = held.network.borrow().clone();
    loop {
        let given = networks.borrow_and_update().clone();
        if given != stored {
            stored = given.clone();
            off_thread(agent, move |context| match given {
                Some(network) => context.journal.put(KEY, &*network),
                None => context.journal.remove(KEY),
            })
            .await?;
        }
        lists.mark_unchanged();
        let (network, routes) = held.current(agent);
        let (digest, mut state) = (network.as_ref().map(|network| network.digest.clone()), RoutesState::default());
        if network.as_ref().is_none_or(|network| network.pod_ranges.is_empty()) {
            changes = None;
        } else if changes.is_none() && agent.context.host.is_live() {
            changes = NetworkChanges::listen().inspect_err(|error| warn!("cannot watch the network: {error}")).ok();
        }
        let mut pause = RECHECK;
        if let Some(network) = network {
            state.digest = routes.as_ref().map(|routes| routes.digest()).unwrap_or_default();
            let keeper = keeper.clone();
            let converged = off_thread(agent, move |context| {
                keeper.lock().expect("nothing panics with this lock").converge(context, &network, routes.as_deref())
            });
            let converged = converged.await;
            if !matches!(converged, Ok(true)) {
                pause = RETRY;
            }
            state.error = converged.err().map(|error| format!("{error:#}"));
        }
        let now = (state, Some(digest.unwrap_or_default()));
        let is_news = {
            let report = agent.reporter.current();
            (&report.routes, &report.agent.network) != (&now.0, &now.1)
        };
        if is_news {
            agent.reporter.update(|report| (report.routes, report.agent.network) = now);
        }

        let not_before = Instant::now() + BETWEEN_LOOKS;
        let disturbed = async {
            sleep_until(not_before).await;
            match &changes {
                Some(changes) => changes.next().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = disturbed => {}
            _ = networks.changed() => {}
            _ = lists.changed() => {}
            () = held.doubted.notified() => {}
            () = sleep(pause) => {}
        }
    }
}
