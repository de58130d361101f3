//! Tells the loops that something which they look at has changed.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, Weak},
};

use slipway_messages::values::Name;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Wakers {
    /// For what is not any one cluster's: revocations, credentials, and who is offline.
    pub fleet: Notify,
    /// A cluster has come, and needs a worker.
    pub new_cluster: Notify,
    clusters: Mutex<BTreeMap<Name, Weak<Notify>>>,
}

impl Wakers {
    fn clusters(&self) -> MutexGuard<'_, BTreeMap<Name, Weak<Notify>>> {
        self.clusters.lock().expect("nothing panics with this lock")
    }

    /// For the worker of this cluster.
    pub fn register(&self, cluster: &Name) -> Arc<Notify> {
        let (waker, mut known) = (Arc::default(), self.clusters());
        known.retain(|_, waker| waker.strong_count() > 0);
        known.insert(cluster.clone(), Arc::downgrade(&waker));
        waker
    }

    pub fn wake(&self, cluster: &Name) {
        if let Some(waker) = self.clusters().get(cluster).and_then(Weak::upgrade) {
            waker.notify_one();
        }
    }

    pub fn wake_all(&self) {
        self.fleet.notify_one();
        self.clusters().values().filter_map(Weak::upgrade).for_each(|waker| waker.notify_one());
    }
}
