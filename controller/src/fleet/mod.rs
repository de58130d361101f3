//! The enrolled nodes: who is there, what each is sent and asked, and whom the broker admits.

pub mod credentials;
mod delivery;
pub mod duplicates;
pub mod etcd;
pub mod inspection;
pub mod keepers;
pub mod limits;
mod observation;
mod programs;
mod removal;
mod requests;
mod revoker;
mod roster;
mod routes;
pub mod runs;
mod survey;
pub mod throttle;
pub mod tokens;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use async_nats::Client;
pub use delivery::deliver;
pub use removal::{finish_removals, revoke_node};
pub use requests::ask;
pub use revoker::{Revoker, update_broker};
use slipway_installation::{
    directory::{Directory, Keys},
    store::{ANNOUNCED, Store},
};
use slipway_messages::{sealed::Channel, subject, values::NodeName};
use slipway_model::{
    events::Event,
    records::{Cluster, Node},
};
pub use survey::{Survey, query, survey, survey_drift, survey_facts};
use tokio::sync::Semaphore;
use tracing::warn;

use self::{
    duplicates::Duplicates, programs::Programs, requests::Requests, roster::Roster, routes::RouteTables,
    throttle::Throttle,
};
use crate::{events::Events, wakers::Wakers};

/// Nodes go silent with no message to say so.
const TICK: Duration = Duration::from_secs(5);

pub struct Fleet {
    pub keys: Arc<Keys>,
    pub store: Arc<Store>,
    /// In the account of nodes and operators.
    pub client: Client,
    pub events: Arc<Events>,
    pub wakers: Wakers,
    pub roster: Roster,
    pub duplicates: Duplicates,
    pub throttle: Throttle,
    pub revoker: Revoker,
    pub programs: Programs,
    requests: Requests,
    routes: RouteTables,
    /// For large messages on their way to the broker, which would otherwise pile up in memory.
    sending: Semaphore,
    /// Every node that is ahead of the store, and some that have been. It spares each delivery and grant a look at all nodes.
    ahead: Mutex<BTreeSet<NodeName>>,
}

impl Fleet {
    pub fn new(
        directory: &Directory,
        keys: Arc<Keys>,
        store: Arc<Store>,
        client: Client,
        events: Arc<Events>,
        revoker: Revoker,
    ) -> Result<Self> {
        let public_keys = store.nodes.all().values().map(|node| node.public_key.clone()).collect();
        Ok(Self {
            roster: Roster::new(keys.curve_key()?, public_keys),
            ahead: Mutex::new(store.reports.all().into_keys().collect()),
            programs: Programs::new(directory.agents()),
            sending: Semaphore::new(delivery::LARGE_AT_ONCE),
            wakers: Wakers::default(),
            duplicates: Duplicates::default(),
            throttle: Throttle::default(),
            requests: Requests::default(),
            routes: RouteTables::default(),
            keys,
            store,
            client,
            events,
            revoker,
        })
    }

    /// Those that nodes are to use.
    pub fn brokers(&self) -> Vec<String> {
        self.store.brokers.get(&ANNOUNCED.into()).map_or_else(|| self.keys.site.brokers(), |list| list.to_vec())
    }

    /// Wakes each cluster whose next step may depend on this node.
    pub fn node_changed(&self, name: &NodeName) {
        let reported = self.store.reports.get(name);
        let claimed = reported.as_ref().and_then(|reported| Some(&reported.progress.cluster.as_ref()?.name));
        let is_concerned = |cluster: &Cluster| {
            cluster.members.contains_key(name)
                || cluster.provisioned.machines.contains_key(name)
                || claimed == Some(&cluster.name)
        };
        self.store
            .clusters
            .matching(|_, cluster| is_concerned(cluster))
            .keys()
            .for_each(|cluster| self.wakers.wake(cluster));
    }

    /// For each sign of life.
    pub fn heard(&self, name: &NodeName) {
        let before = self.roster.heard(name);
        if !before.was_online {
            self.node_changed(name);
        }
        if before.was_told_offline || (before.was_missed && self.store.reports.get(name).is_some()) {
            self.events.emit(Event::new("online", "its agent is back").node(name));
        }
    }

    pub fn found_absent(&self, name: &NodeName) {
        self.roster.found_absent(name);
        self.wakers.fleet.notify_one();
    }

    pub fn channel(&self, name: &NodeName, node: &Node) -> Result<Arc<Channel>> {
        self.roster.channel(name, &node.curve_key).map_err(anyhow::Error::msg)
    }

    /// Forgets what it holds in memory of the nodes and clusters that are gone. The caller holds the fleet's lock.
    pub fn forget_absent(&self) {
        self.roster.forget_absent(&self.store);
        self.routes.keep(&self.store.clusters.all().values().map(|cluster| cluster.uid).collect());
    }

    /// Takes the answers to what nodes are asked. It is listening once this has returned.
    pub async fn listen(self: &Arc<Self>) -> Result<impl Future<Output = ()> + use<>> {
        let (answers, fleet) = (self.client.subscribe(format!("{}.>", subject::CONTROLLER_INBOX)).await?, self.clone());
        Ok(async move { fleet.requests.take_answers(answers).await })
    }

    /// Carries out revocations, and tells of nodes that have gone silent.
    pub async fn keep(&self) -> ! {
        loop {
            let finished = async {
                let _alone = self.store.lock_fleet().await?;
                finish_removals(self).await
            };
            if let Err(error) = finished.await {
                warn!("{error:#}; trying again");
            }
            for name in self.roster.newly_offline() {
                self.events.emit(Event::new("offline", "its agent is offline").node(&name));
                self.node_changed(&name);
            }
            // Lets a burst share one round, which looks at every node.
            tokio::time::sleep(Duration::from_millis(100)).await;
            tokio::time::timeout(TICK, self.wakers.fleet.notified()).await.ok();
        }
    }
}
