//! The locks under which records are read, judged and written. Whoever needs both takes a cluster's first.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use anyhow::Result;
use slipway_messages::values::Name;
use tokio::sync::{Mutex, MutexGuard, OwnedMutexGuard};

use super::Store;

#[derive(Default)]
pub(super) struct Locks {
    fleet: Mutex<()>,
    clusters: std::sync::Mutex<BTreeMap<Name, Weak<Mutex<()>>>>,
}

/// While it is held, nothing else changes that cluster's record, its add-ons or its members' assignments. So no edit slips
/// between the check that kubeadm has not started and its grant.
pub struct ClusterLock {
    pub name: Name,
    _guard: OwnedMutexGuard<()>,
}

impl Store {
    /// For what all clusters share: nodes, users, tokens, bundles, and which cluster has which name and node. It is held
    /// only briefly, and never while a cluster is planned.
    pub async fn lock_fleet(&self) -> Result<MutexGuard<'_, ()>> {
        let guard = self.locks.fleet.lock().await;
        self.ensure_current().await.map(|()| guard)
    }

    /// There need be no cluster of this name yet.
    pub async fn lock_cluster(&self, name: &Name) -> Result<ClusterLock> {
        let lock = {
            let mut known = self.locks.clusters.lock().expect("nothing panics with this lock");
            known.retain(|_, lock| lock.strong_count() > 0);
            let lock = known.get(name).and_then(Weak::upgrade).unwrap_or_default();
            known.insert(name.clone(), Arc::downgrade(&lock));
            lock
        };
        let held = ClusterLock { name: name.clone(), _guard: lock.lock_owned().await };
        self.ensure_current().await.map(|()| held)
    }

    async fn ensure_current(&self) -> Result<()> {
        self.lease.ensure_held()?;
        self.settle().await
    }
}
