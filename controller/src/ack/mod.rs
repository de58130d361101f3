//! The zones of a registered ACK cluster. Alibaba Cloud makes its nodes; Slipway gives its node pools more zones.

mod canary;
mod manifest;
mod proposal;
mod steps;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
pub use manifest::{KIND, Manifest, ManifestFile, Spec};
pub use proposal::propose;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{HostName, Name};
use tokio::task::JoinHandle;
use tracing::warn;
use uuid::Uuid;
pub use volumes::weigh;

use crate::{controller::Controller, events::Event, plan::Failures, store::made::ZoneRecord};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub name: Name,
    pub spec: Spec,
    /// Rises with each apply.
    pub revision: u64,
    pub zones: BTreeMap<HostName, ZoneRecord>,
    /// By zone, the pools that have been, or are being, given it.
    pub pools: BTreeMap<HostName, Vec<String>>,
    /// Why the step in hand keeps failing.
    pub trouble: Option<String>,
    /// If so, nothing is done until the manifest is applied again.
    pub from_backup: bool,
    /// The UIDs of the PersistentVolumes that an operator has given up with a zone.
    #[serde(default)]
    pub forfeited: BTreeSet<String>,
}

impl Record {
    pub fn in_hand(&self) -> Option<&ZoneRecord> {
        self.zones.values().find(|own| own.is_changing() && !self.from_backup)
    }

    pub fn problem(&self) -> Option<String> {
        let is_halted = self.from_backup && self.zones.values().any(ZoneRecord::is_changing);
        let halted = is_halted.then(|| "its record is from a backup\nhelp: apply its manifest again".into());
        halted.or(self.trouble.as_ref().map(|why| format!("{why}\nhelp: it is tried again by itself")))
    }
}

pub async fn run(controller: &Arc<Controller>) {
    let mut tasks: BTreeMap<Uuid, JoinHandle<()>> = BTreeMap::new();
    loop {
        tasks.retain(|_, task| !task.is_finished());
        for uid in controller.store.ack.matching(|_, record| record.in_hand().is_some()).into_keys() {
            tasks.entry(uid).or_insert_with(|| tokio::spawn(work(controller.clone(), uid)));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// One zone at a time, one step at a time. Each step can be repeated, and is stored once it is done.
async fn work(controller: Arc<Controller>, uid: Uuid) {
    let mut failures = Failures::default();
    while let Some(record) = controller.store.ack.get(&uid)
        && let Some(zone) = record.in_hand()
    {
        let stepped =
            async { store(&controller, uid, zone, steps::take(&controller, uid, &record, zone).await?).await };
        let Err(error) = stepped.await else {
            failures = Failures::default();
            continue;
        };
        failures = failures.and_one();
        let why = format!("zone {}: {error:#}", zone.zone.name);
        warn!("{}: {why}", record.name);
        if failures.are_lasting() {
            let noted = |old: Option<&Record>| Some(Record { trouble: Some(why), ..old?.clone() });
            controller.store.ack.update(&uid, noted).await.ok();
        }
        tokio::time::sleep(failures.pause()).await;
    }
}

/// None is a zone that is gone. An order that came meanwhile wins.
async fn store(controller: &Controller, uid: Uuid, old: &ZoneRecord, new: Option<ZoneRecord>) -> Result<()> {
    let (_alone, name) = (controller.decide().await?, &old.zone.name);
    let Some(record) = controller.store.ack.get(&uid).filter(|own| own.zones.get(name) == Some(old)) else {
        return Ok(());
    };
    let mut record = Record { trouble: None, ..(*record).clone() };
    let phase = new.as_ref().map_or("removed".into(), |own| format!("{:?}", own.phase));
    let event = Event::new("zone", format!("zone {name}: {phase}")).cluster(&record.name);
    match new {
        Some(new) => drop(record.zones.insert(name.clone(), new)),
        None => drop((record.zones.remove(name), record.pools.remove(name))),
    }
    controller.store.ack.put(&uid, record).await?;
    controller.events.emit(event);
    Ok(())
}
