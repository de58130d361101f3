//! What the controller's tasks share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use anyhow::Result;
use async_nats::Client;
use jiff::Timestamp;
use slipway_messages::values::{Name, NodeName};
use tokio::sync::{Mutex, MutexGuard, Notify};

use crate::{
    api::Admission,
    audit::Audit,
    broker::{UserRole, signers::Signers},
    bundle::Shelf,
    disk::Disk,
    drivers::Drivers,
    events::Events,
    fleet::{Revoker, Roster, Throttle, Twins, etcd::Etcds, snapshots::Snapshots},
    https::Agents,
    installation::{FIRST_USER, Keys},
    kubernetes::Watches,
    monitoring::Metrics,
    plan::{Observed, ObservedNode},
    store::{
        ANNOUNCED, CURRENT, Lease, OnNode, Store,
        records::{Author, Node, User},
    },
};

pub struct Controller {
    /// For work that outlives a request.
    pub this: Weak<Self>,
    pub keys: Arc<Keys>,
    pub lease: Arc<Lease>,
    pub audit: Audit,
    pub admission: Admission,
    pub disk: Disk,
    pub metrics: Metrics,
    pub throttle: Throttle,
    pub store: Store,
    /// In the account of nodes and operators.
    pub client: Client,
    pub events: Events,
    pub roster: Roster,
    pub twins: Twins,
    pub etcds: Etcds,
    pub snapshots: Snapshots,
    pub shelf: Shelf,
    pub agents: Agents,
    pub revoker: Revoker,
    pub watches: Watches,
    pub drivers: Drivers,
    /// Notified when something that the planner looks at has changed.
    pub changed: Arc<Notify>,
    pub decisions: Mutex<()>,
}

impl Controller {
    /// Held from looking at nodes, clusters and grants until what follows from them is stored, so that, say, no
    /// edit slips between the check that kubeadm has not started and its grant.
    pub async fn decide(&self) -> Result<MutexGuard<'_, ()>> {
        let guard = self.decisions.lock().await;
        self.lease.ensure_held()?;
        self.store.settle().await?;
        Ok(guard)
    }

    /// Those that nodes are to use.
    pub fn brokers(&self) -> Vec<String> {
        self.store.brokers.get(&ANNOUNCED.into()).map_or_else(|| self.keys.site.brokers(), |list| list.to_vec())
    }

    pub fn signers(&self) -> Arc<Signers> {
        self.store.signers.get(&CURRENT.into()).unwrap_or_default()
    }

    /// One that is not revoked. The first user has no record.
    pub fn user(&self, name: &Name) -> Option<Arc<User>> {
        self.store.users.get(name).filter(|user| self.store.revoked.get(&user.public_key).is_none())
    }

    /// None for one that is not admitted now.
    pub fn role_of(&self, user: &Name) -> Option<UserRole> {
        let stored = self.user(user).filter(|_| self.signers().awaited.is_empty());
        stored.map(|user| user.role).or((user.as_str() == FIRST_USER).then_some(UserRole::Admin))
    }

    /// Whether that user has been revoked since.
    pub fn is_disowned(&self, Author { user, at }: &Author) -> bool {
        user.as_str() != FIRST_USER && self.user(user).is_none_or(|user| user.created_at > *at)
    }

    pub fn observe(&self) -> Observed {
        self.observe_among(self.store.nodes.all())
    }

    /// Without the nodes that no cluster's next step can depend on, which in a large fleet may be nearly all.
    pub fn observe_clusters(&self) -> Observed {
        let clusters = self.store.clusters.all();
        // A new machine must have a name and an address that no node has.
        if clusters.values().any(|cluster| cluster.spec.infrastructure.is_some()) {
            return self.observe();
        }
        let claimants = self.store.reports.matching(|_, reported| reported.progress.cluster.is_some());
        let names = clusters.values().flat_map(|cluster| cluster.members.keys()).chain(claimants.keys());
        self.observe_among(names.filter_map(|name| Some((name.clone(), self.store.nodes.get(name)?))).collect())
    }

    fn observe_among(&self, nodes: BTreeMap<NodeName, Arc<Node>>) -> Observed {
        let nodes = nodes.into_iter().map(|(name, record)| {
            let node = self.observe_node(&name, record);
            (name, node)
        });
        let (apis, mark_errors) = self.watches.views();
        Observed {
            now: Timestamp::now(),
            nodes: nodes.collect(),
            clusters: self.store.clusters.all(),
            bundles: self.store.bundles.all().into_values().collect(),
            server: Some(self.keys.https()),
            apis,
            etcds: self.etcds.views(),
            drains: self.watches.drains(),
            mark_errors,
            snapshots: self.store.snapshots.all(),
            snapshot_errors: self.snapshots.errors(),
            rewrites: self.watches.rewrites(),
            drivers: self.drivers.view(),
        }
    }

    pub fn observe_node(&self, name: &NodeName, record: Arc<Node>) -> ObservedNode {
        let assigned = self.store.assignments.get(name);
        let kubeadm = assigned.as_ref().and_then(|assigned| assigned.kubeadm_id());
        ObservedNode {
            record,
            reported: self.store.reports.get(name),
            kubeadm_granted: kubeadm
                .is_some_and(|id| self.store.executions.get(&OnNode(id.clone(), name.clone())).is_some()),
            assigned,
            presence: self.roster.presence(name),
            twinned: self.twins.are_known(name),
            clock_skew: None,
            drift: Vec::new(),
        }
    }
}
