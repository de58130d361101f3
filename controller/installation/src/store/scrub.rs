//! Looks after the bucket while the controller runs: checks that it is still whole, and purges its delete markers.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use async_nats::jetstream::message::PublishMessage;
use futures::{StreamExt, TryStreamExt, stream};
use tracing::{info, warn};

use super::{
    bucket::{self, Bucket, Version},
    ledger::{self, Damage, Ledger, Reading},
    streams::Entry,
};

const TICK: Duration = Duration::from_secs(1);
const CHECK_EVERY: Duration = Duration::from_secs(3600);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A purge writes each record once more, so it also waits until there are as many markers as records.
const MIN_MARKERS: usize = 1000;
const COPIES_AT_ONCE: usize = 32;

impl Bucket {
    /// Ends only if the store is found damaged.
    pub async fn scrub(&self) -> Damage {
        let mut checked = (self.connection(), Instant::now());
        loop {
            tokio::time::sleep(TICK).await;
            let (connection, is_suspect) = (self.connection(), self.state().is_suspect);
            if is_suspect || connection != checked.0 || checked.1.elapsed() > CHECK_EVERY || self.is_due_a_purge() {
                match self.check_and_purge().await.map_err(anyhow::Error::downcast) {
                    Ok(()) => checked = (connection, Instant::now()),
                    Err(Ok(damage)) => return damage,
                    Err(Err(error)) => {
                        warn!("cannot check or purge the store: {error:#}");
                        tokio::time::sleep(RETRY_AFTER).await;
                    }
                }
            }
            if self.failure().is_some() && self.probe().await.is_ok() {
                info!("the store takes writes again");
            }
        }
    }

    fn is_due_a_purge(&self) -> bool {
        let state = self.state();
        let markers = state.versions.values().filter(|version| version.is_marker).count();
        markers >= MIN_MARKERS.max(state.versions.len() - markers) && self.disk.shortage().is_none()
    }

    async fn check_and_purge(&self) -> Result<()> {
        let reading = bucket::confirming_damage(|| self.check()).await?;
        self.state().is_suspect = false;
        if self.is_due_a_purge() { self.purge(reading).await } else { Ok(()) }
    }

    async fn check(&self) -> Result<Reading> {
        let (known, seen) = (self.state().versions.clone(), self.witness.seen());
        bucket::find(&self.jetstream, seen.revision).await?;
        let reading = Reading::of(&self.kv).await?;
        let floor = reading.ledger.unwrap_or_default().floor;
        let writes = |key: &String| reading.entries.get(key).map_or(0, Entry::count);
        let lost = known.iter().filter(|(key, known)| known.revision > floor && writes(key) < known.writes).count();
        let checked = match lost {
            0 => reading.check(seen),
            _ => Err(reading.damage(format!("it has lost {lost} of the records that this controller holds"))),
        };
        if let Err(damage) = checked {
            self.state().is_suspect = true;
            bail!(damage);
        }
        Ok(reading)
    }

    /// Copies every record to the end of the bucket, and then drops all that came before.
    ///
    /// To purge single markers is not safe. The broker does not note on disk that a marker has replaced a record, so after
    /// a crash it could serve that record again.
    async fn purge(&self, reading: Reading) -> Result<()> {
        let Reading { entries, ledger, ledger_revision, revision: floor, .. } = reading;
        let (markers, records): (Vec<_>, Vec<_>) = entries.into_values().partition(|entry| entry.value.is_empty());
        let copies = stream::iter(records).map(|entry| self.copy(entry));
        copies.buffer_unordered(COPIES_AT_ONCE).try_collect::<()>().await?;

        let _alone = self.writing.write().await;
        let is_purged =
            |marker: &&Entry| self.state().versions.get(&marker.key).is_none_or(|now| now.revision <= floor);
        let purged: u64 = markers.iter().filter(is_purged).map(Entry::count).sum();
        let ledger = Ledger::new(floor, ledger.unwrap_or_default().carried + purged + 1);
        let unchanged = PublishMessage::build().expected_last_subject_sequence(ledger_revision);
        self.send(ledger::KEY, unchanged, 0, serde_json::to_vec(&ledger)?).await?;
        {
            let mut state = self.state();
            state.floor = floor;
            state.versions.retain(|_, version| version.revision > floor);
            state.versions.shrink_to_fit();
        }
        self.kv.stream.purge().sequence(floor + 1).await?;
        info!("purged {} delete markers from the store", markers.len());
        Ok(())
    }

    async fn copy(&self, entry: Entry) -> Result<()> {
        let key = self.lock(&entry.key).await;
        let (known, found) = (key.version(), Version::of(&entry));
        if known.revision > found.revision {
            return Ok(());
        }
        // The same value at a later revision is a copy that landed after an earlier purge had given up on it.
        ensure!(known.hash == found.hash, "{} has a write that this controller does not know of", entry.key);
        self.state().versions.insert(entry.key.clone(), found);
        key.write(entry.value).await
    }
}
