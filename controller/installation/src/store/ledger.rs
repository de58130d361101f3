//! Tells a whole bucket from a damaged one. The broker does not: it drops what it cannot read, and serves the rest.
//!
//! Each write raises the bucket's revision by one, and says in a header how often its key has now been written. So the counts
//! of all keys add up to the last revision. If a record is lost, or an older one has come back, they fall short. The proof is part
//! of the write itself, so no crash comes between the two. Only the loss of the newest writes can leave a sum that is
//! right, and the [witness](super::Witness) sees that.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::kv;
use serde::{Deserialize, Serialize};

use super::{
    streams::{self, Entry},
    witness::Seen,
};

pub const KEY: &str = "ledger";
const FORMAT: u32 = 1;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Ledger {
    format: u32,
    /// Up to this revision, everything has been purged. After a crash the broker may bring some of it back, and that is ignored.
    pub floor: u64,
    /// The writes that no key counts: those of purged keys, of the ledger itself, and from before counting began.
    pub carried: u64,
}

impl Ledger {
    pub fn new(floor: u64, carried: u64) -> Self {
        Self { format: FORMAT, floor, carried }
    }

    /// One without a count was not written as this bucket's ledger, but copied into it.
    fn of(entry: Option<&Entry>) -> Result<Option<Self>> {
        let Some(entry) = entry.filter(|entry| entry.writes.is_some()) else { return Ok(None) };
        let ledger: Self = serde_json::from_slice(&entry.value).context("the store needs a newer Slipway")?;
        ensure!(ledger.format == FORMAT, "the store has format {}, which needs a newer Slipway", ledger.format);
        Ok(Some(ledger))
    }
}

/// What is wrong with a store that is not whole.
#[derive(Debug)]
pub struct Damage {
    pub what: String,
    /// With several servers, the one whose copy was read.
    pub server: Option<String>,
}

impl std::fmt::Display for Damage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let copy = self.server.as_ref().map(|server| format!(", as the broker {server} has it")).unwrap_or_default();
        write!(f, "the store is damaged{copy}: {}", self.what)
    }
}

impl std::error::Error for Damage {}

/// The bucket as it was at one instant.
pub struct Reading {
    /// The newest of each key, delete markers too.
    pub entries: BTreeMap<String, Entry>,
    pub ledger: Option<Ledger>,
    pub ledger_revision: u64,
    /// Of the last write that could be read.
    pub revision: u64,
    pub server: Option<String>,
}

impl Reading {
    pub async fn of(bucket: &kv::Store) -> Result<Self> {
        let floor = Ledger::of(streams::patiently(|| streams::read_one(bucket, KEY)).await?.as_ref())?;
        let info = streams::patiently(|| bucket.stream.get_info()).await?;
        let first = info.state.first_sequence.max(floor.unwrap_or_default().floor + 1);
        let written = streams::read_from(bucket, first, info.state.last_sequence).await?;
        let server = info.cluster.filter(|cluster| !cluster.replicas.is_empty()).and_then(|cluster| cluster.leader);
        Self::new(written, server)
    }

    fn new(written: Vec<Entry>, server: Option<String>) -> Result<Self> {
        let revision = written.last().map_or(0, |entry| entry.revision);
        let mut entries: BTreeMap<_, _> = written.into_iter().map(|entry| (entry.key.clone(), entry)).collect();
        let stored = entries.remove(KEY);
        let (ledger, ledger_revision) = (Ledger::of(stored.as_ref())?, stored.map_or(0, |entry| entry.revision));
        entries.retain(|_, entry| entry.revision > ledger.unwrap_or_default().floor);
        Ok(Self { entries, ledger, ledger_revision, revision, server })
    }

    pub fn writes_of_keys(&self) -> u64 {
        self.entries.values().map(Entry::count).sum()
    }

    /// None if the last to write was a controller that does not count.
    fn total(&self) -> Option<u64> {
        let is_counted = |entry: &Entry| entry.writes.is_some() || entry.revision < self.ledger_revision;
        if self.entries.values().all(is_counted) { Some(self.ledger?.carried + self.writes_of_keys()) } else { None }
    }

    /// A whole bucket may also count too much, if a write landed after its sender had given up on it.
    pub fn is_balanced(&self) -> bool {
        self.total() == Some(self.revision)
    }

    /// Against what was seen of the bucket before this reading began.
    pub fn check(&self, Seen { revision: reached, messages }: Seen) -> Result<(), Damage> {
        let read = self.entries.len() as u64 + u64::from(self.ledger_revision > 0);
        let has_lost_records = match self.ledger {
            Some(_) => self.total().is_some_and(|total| total < self.revision),
            None => read < messages || self.entries.values().any(|entry| entry.writes.is_some()),
        };
        if self.revision < reached {
            Err(self.damage(format!("it ends at write {}, and {reached} were made", self.revision)))
        } else if has_lost_records {
            Err(self.damage("records are missing from it, or are older than they were".into()))
        } else {
            Ok(())
        }
    }

    pub fn damage(&self, what: String) -> Damage {
        Damage { what, server: self.server.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(key: &str, revision: u64, writes: Option<u64>) -> Entry {
        Entry { key: key.into(), revision, writes, value: b"x".into() }
    }

    fn seen(revision: u64) -> Seen {
        Seen { revision, messages: 0 }
    }

    fn ledger(revision: u64, floor: u64, carried: u64) -> Entry {
        Entry { value: serde_json::to_vec(&Ledger::new(floor, carried)).unwrap(), ..entry(KEY, revision, Some(0)) }
    }

    /// Two records of a release, the ledger, and then counted writes.
    fn history() -> Vec<Entry> {
        let counted = [("a", 2), ("c", 1), ("a", 3), ("d", 1), ("c", 2)].into_iter().zip(4..);
        let counted = counted.map(|((key, writes), revision)| entry(key, revision, Some(writes)));
        [entry("a", 1, None), entry("b", 2, None), ledger(3, 0, 1)].into_iter().chain(counted).collect()
    }

    #[test]
    fn every_loss_of_a_current_write_is_found_and_no_other() {
        let current = 0b1110_0110;
        for kept in 0..=u8::MAX {
            let left = history().into_iter().filter(|entry| kept >> (entry.revision - 1) & 1 == 1).collect();
            let reading = Reading::new(left, None).unwrap();
            assert_eq!(reading.check(seen(8)).is_ok(), kept & current == current, "{kept:08b}");
        }
    }

    #[test]
    fn a_crash_after_any_write_leaves_it_whole() {
        for made in 0..=8 {
            let reading = Reading::new(history().into_iter().take(made).collect(), None).unwrap();
            assert!(reading.check(seen(made as u64)).is_ok());
            assert_eq!(reading.is_balanced(), made >= 3);
        }
    }

    #[test]
    fn a_store_with_no_ledger_yet_must_have_all_that_the_broker_said_it_had() {
        let reading = Reading::new(vec![entry("a", 1, None), entry("c", 3, None)], None).unwrap();
        let is_whole = |revision, messages| reading.check(Seen { revision, messages }).is_ok();
        assert_eq!([is_whole(3, 2), is_whole(3, 3), is_whole(4, 2)], [true, false, false]);
    }

    #[test]
    fn a_purged_record_that_the_broker_brings_back_stays_removed() {
        let written = vec![entry("removed", 2, Some(1)), entry("kept", 5, Some(2)), ledger(6, 4, 4)];
        let reading = Reading::new(written, None).unwrap();
        assert!(reading.is_balanced() && reading.check(seen(6)).is_ok());
        assert_eq!(Vec::from_iter(reading.entries.keys()), ["kept"]);
    }
}
