//! The zones of a registered ACK cluster. Alibaba Cloud makes its nodes; Slipway gives its node pools more zones.

mod canary;
mod proposal;
mod steps;
mod volumes;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
pub use proposal::propose;
use slipway_messages::values::Name;
use slipway_model::{alibaba_ack::Record, events::Event, records::ZoneRecord};
use slipway_planner::{self as planner, Answer, Failures, ZoneTask};
use tokio::sync::{Mutex, Notify};
use tracing::{debug, warn};
use uuid::Uuid;
pub use volumes::weigh;

use crate::{clusters::Clusters, effects::Effects, fleet::Fleet};

pub async fn run(clusters: &Arc<Clusters>) {
    let (store, waker) = (&clusters.fleet.store, Arc::<Notify>::default());
    let (effects, failures) = (Effects::new(waker.clone()), Arc::<Mutex<BTreeMap<Uuid, Failures>>>::default());
    loop {
        for uid in store.ack.matching(|_, record| record.in_hand().is_some()).into_keys() {
            let (clusters, failures) = (clusters.clone(), failures.clone());
            effects.begin(uid, async move {
                let earlier = failures.lock().await.remove(&uid).unwrap_or_default();
                let Some(failed) = advance(&clusters, uid, earlier).await else { return Duration::ZERO };
                failures.lock().await.insert(uid, failed);
                slipway_drivers::http::jittered(failed.pause())
            });
        }
        tokio::time::timeout(Duration::from_secs(1), waker.notified()).await.ok();
    }
}

/// One task of one zone. Each can be repeated, and is stored once it is done. If it fails, this gives the failures in a row.
async fn advance(clusters: &Clusters, uid: Uuid, earlier: Failures) -> Option<Failures> {
    let store = &clusters.fleet.store;
    let record = store.ack.get(&uid)?;
    let zone = record.in_hand()?;
    let task = ZoneTask::of(zone)?;
    debug!("{}: zone {}: {task:?}", record.name, zone.zone.name);
    let done = async {
        let answer = steps::carry_out(store, &clusters.drivers, uid, &record, zone, task).await?;
        note(&clusters.fleet, uid, &record.name, zone, &answer).await
    };
    let (error, failures) = (done.await.err()?, earlier.and_one());
    let why = format!("zone {}: {error:#}", zone.zone.name);
    warn!("{}: {why}", record.name);
    if failures.are_lasting() {
        let noted = |old: Option<&Record>| Some(Record { trouble: Some(why), ..old?.clone() });
        store.ack.update(&uid, noted).await.ok();
    }
    Some(failures)
}

/// An order that came meanwhile wins.
async fn note(fleet: &Fleet, uid: Uuid, cluster: &Name, old: &ZoneRecord, answer: &Answer) -> Result<()> {
    let (_lock, name) = (fleet.store.lock_cluster(cluster).await?, &old.zone.name);
    let Some(record) = fleet.store.ack.get(&uid).filter(|record| record.zones.get(name) == Some(old)) else {
        return Ok(());
    };
    let (mut record, (zone, news)) = (Record { trouble: None, ..(*record).clone() }, planner::zone_after(old, answer));
    match zone {
        Some(zone) => drop(record.zones.insert(name.clone(), zone)),
        None => drop((record.zones.remove(name), record.pools.remove(name))),
    }
    fleet.store.ack.put(&uid, record).await?;
    fleet.events.emit(Event::new("zone", news).cluster(cluster));
    Ok(())
}
