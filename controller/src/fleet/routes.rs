//! Each cluster's pod routes, and what has changed in them lately. Every heartbeat is compared with these.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, OnceLock},
};

use slipway_messages::routes::{PackedRoutes, RouteChanges, Routes};
use slipway_model::records::Cluster;
use slipway_planner as planner;
use uuid::Uuid;

/// How many earlier lists a node may hold, and still be sent only the changes.
const MAX_EARLIER: usize = 8;

#[derive(Default)]
pub struct RouteTables(Mutex<HashMap<Uuid, Known>>);

/// As of a revision of the cluster.
type Known = (u64, Option<Arc<RouteTable>>);

pub struct RouteTable {
    pub digest: String,
    pub routes: Arc<Routes>,
    packed: OnceLock<PackedRoutes>,
    /// Newest first.
    earlier: Vec<Earlier>,
}

struct Earlier {
    digest: String,
    routes: Arc<Routes>,
    /// From those routes to the table's own.
    changes: OnceLock<Option<RouteChanges>>,
}

impl RouteTable {
    fn after(last: Option<&Self>, routes: Routes) -> Self {
        let earlier = last.into_iter().flat_map(|last| {
            [(&last.digest, &last.routes)]
                .into_iter()
                .chain(last.earlier.iter().map(|earlier| (&earlier.digest, &earlier.routes)))
        });
        let earlier = earlier.take(MAX_EARLIER).map(|(digest, routes)| Earlier {
            digest: digest.clone(),
            routes: routes.clone(),
            changes: OnceLock::new(),
        });
        Self { digest: routes.digest(), routes: routes.into(), packed: OnceLock::new(), earlier: earlier.collect() }
    }

    pub fn packed(&self) -> &PackedRoutes {
        self.packed.get_or_init(|| PackedRoutes::of(&self.routes))
    }

    /// For a node that holds the list with this digest.
    pub fn changes_since(&self, digest: &str) -> Option<&RouteChanges> {
        let earlier = self.earlier.iter().find(|earlier| earlier.digest == digest)?;
        earlier.changes.get_or_init(|| RouteChanges::between(&earlier.routes, &self.routes)).as_ref()
    }
}

impl RouteTables {
    fn known(&self) -> MutexGuard<'_, HashMap<Uuid, Known>> {
        self.0.lock().expect("nothing panics with this lock")
    }

    pub fn of(&self, cluster: &Cluster) -> Option<Arc<RouteTable>> {
        let mut known = self.known();
        let (revision, table) = known.entry(cluster.uid).or_default();
        if *revision < cluster.revision {
            *revision = cluster.revision;
            let routes = planner::routes(cluster);
            if routes.as_ref() != table.as_ref().map(|table| &*table.routes) {
                *table = routes.map(|routes| RouteTable::after(table.as_deref(), routes).into());
            }
        }
        table.clone()
    }

    pub fn keep(&self, clusters: &BTreeSet<Uuid>) {
        self.known().retain(|uid, _| clusters.contains(uid));
    }
}
