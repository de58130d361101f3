//! The one place that writes a cluster's record and its members' assignments.

use std::fmt;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use slipway_installation::store::ClusterLock;
use slipway_messages::Problem;
use slipway_model::events::Event;
use slipway_planner::{self as planner, Action, Change, Observed};

use super::{Clusters, announcer};
use crate::fleet::{self, Fleet};

/// What a record claims was taken or changed after the planner had looked.
#[derive(Debug)]
pub struct Conflict(pub Problem);

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Conflict {}

/// `observed` is what the action was decided on.
pub async fn store(clusters: &Clusters, lock: &ClusterLock, action: &Action, observed: &Observed) -> Result<()> {
    let (fleet, store) = (&clusters.fleet, &clusters.fleet.store);
    match action {
        Action::Assign(name, assigned) => {
            store.assignments.put(name, assigned.clone()).await?;
            fleet::deliver(fleet, name).await?;
        }
        Action::Record(change) => {
            record(fleet, lock, change, observed).await?;
            clusters.forget_volumes(&lock.name);
            announcer::events_of(change).into_iter().for_each(|event| fleet.events.emit(event.cluster(&lock.name)));
        }
        Action::Revoke(name) => {
            let Some(node) = observed.nodes.get(name).filter(|node| !node.revoked) else { return Ok(()) };
            let _alone = store.lock_fleet().await?;
            fleet::revoke_node(fleet, name, &node.record).await?;
            fleet.wakers.fleet.notify_one();
        }
        Action::DropSnapshot(id) => clusters.snapshots.remove(id).await?,
        Action::Forget => {
            let cluster = store.clusters.get(&lock.name).context("the cluster is gone")?;
            for past in planner::final_operations(&cluster, observed.now) {
                store.past_operations.put(&past.operation.id.clone(), past).await?;
            }
            clusters.snapshots.forget(cluster.uid);
            store.addons.remove(&cluster.uid).await?;
            store.clusters.remove(&cluster.name).await?;
            let fate = if cluster.deleting { "deleted" } else { "released" };
            fleet.events.emit(Event::new(fate, fate).cluster(&cluster.name));
            fleet.wakers.fleet.notify_one();
        }
        effect => bail!("only a worker can {effect}"),
    }
    fleet.wakers.wake(&lock.name);
    Ok(())
}

async fn record(fleet: &Fleet, lock: &ClusterLock, change: &Change, observed: &Observed) -> Result<()> {
    let (store, name) = (&fleet.store, &lock.name);
    let old = store.clusters.get(name);
    let old = old.as_deref();
    let new = change.record(old, Timestamp::now()).context("the cluster is gone")?;

    let claimed = planner::claimed(old, &new);
    let is_shared = !claimed.is_empty() || old.is_none_or(|old| old.bundles != new.bundles);
    let _alone = if is_shared { Some(store.lock_fleet().await?) } else { None };
    if is_shared {
        let now = Observed { bundles: store.bundles.all().into_values().collect(), ..fleet.observe(claimed) };
        planner::ensure_still_free(old, &new, observed, &now).map_err(Conflict)?;
        if store.registered.get(name).is_some() {
            bail!(Conflict(format!("a registered cluster has the name {name}").into()));
        }
    }
    store.clusters.put(name, new).await?;
    if old.is_none() {
        fleet.wakers.new_cluster.notify_one();
    } else if let Change::Drop(_) = change {
        // The records of a revoked node wait for this.
        fleet.wakers.fleet.notify_one();
    }
    Ok(())
}
