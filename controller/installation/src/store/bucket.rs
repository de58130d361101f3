//! The one way to write to the bucket: by compare-and-swap, and counted as the [ledger](super::ledger) needs.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState},
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use async_nats::{
    connection::State as Connection,
    jetstream::{
        self, ErrorCode,
        context::{GetStreamErrorKind, PublishErrorKind},
        kv,
        message::PublishMessage,
    },
};
use tokio::sync::{self, RwLock, RwLockReadGuard};

use super::{
    BUCKET, Lease, STREAM, Witness,
    ledger::{self, Damage, Ledger, Reading},
    streams::{self, Entry},
};
use crate::disk::Disk;

/// Keys share this many locks. It is several times the writes that are ever under way.
const LOCKS: usize = 2048;
/// The key of a delete marker that is written to see whether writes work.
const PROBE: &str = "probe";

pub struct Bucket {
    pub(super) jetstream: jetstream::Context,
    pub(super) kv: kv::Store,
    lease: Arc<Lease>,
    pub(super) witness: Arc<Witness>,
    pub(super) disk: Disk,
    state: Mutex<State>,
    /// Writes share it. A purge takes it whole, for the moment in which the ledger changes.
    pub(super) writing: RwLock<()>,
    locks: Vec<sync::Mutex<()>>,
    hasher: RandomState,
}

pub(super) struct State {
    pub versions: HashMap<String, Version>,
    pub floor: u64,
    /// The last connection on which the broker was seen to have the newest write.
    pub connection: u64,
    /// Set at a sign of damage. Nothing is written until the whole bucket has been read and found whole.
    pub is_suspect: bool,
    /// Why the last write failed.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Version {
    pub revision: u64,
    pub writes: u64,
    pub is_marker: bool,
    /// Of the value.
    pub hash: u64,
}

impl Version {
    pub fn of(entry: &Entry) -> Self {
        Self::new(entry.revision, entry.count(), &entry.value)
    }

    fn new(revision: u64, writes: u64, value: &[u8]) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(value);
        Self { revision, writes, is_marker: value.is_empty(), hash }
    }
}

/// A new leader among several brokers may for a moment lack the newest writes, so damage counts only if it stays.
pub(super) async fn confirming_damage<T, F: Future<Output = Result<T>>>(look: impl Fn() -> F) -> Result<T> {
    for _ in 0..2 {
        match look().await {
            Err(error) if error.is::<Damage>() => tokio::time::sleep(Duration::from_secs(1)).await,
            other => return other,
        }
    }
    look().await
}

/// None only if the brokers say that there is none, and this server has never seen one.
pub(super) async fn find(jetstream: &jetstream::Context, witnessed: u64) -> Result<Option<kv::Store>> {
    let is_there = streams::patiently(|| async {
        match jetstream.get_stream(STREAM).await {
            Ok(_) => Ok(true),
            Err(error) => match error.kind() {
                GetStreamErrorKind::JetStream(said) if said.error_code() == ErrorCode::STREAM_NOT_FOUND => Ok(false),
                _ => Err(error),
            },
        }
    });
    match (is_there.await?, witnessed) {
        (true, _) => streams::patiently(|| jetstream.get_key_value(BUCKET)).await.map(Some),
        (false, 0) => Ok(None),
        (false, _) => bail!(Damage { what: format!("it is gone, after {witnessed} writes"), server: None }),
    }
}

impl Bucket {
    /// From a reading that has been found whole.
    pub(super) async fn open(
        jetstream: jetstream::Context,
        kv: kv::Store,
        reading: &Reading,
        lease: Arc<Lease>,
        witness: Arc<Witness>,
        disk: Disk,
    ) -> Result<Self> {
        let versions = reading.entries.iter().map(|(key, entry)| (key.clone(), Version::of(entry))).collect();
        let floor = reading.ledger.unwrap_or_default().floor;
        let state = Mutex::new(State { versions, floor, connection: 0, is_suspect: false, failure: None });
        let (locks, hasher) = ((0..LOCKS).map(|_| Default::default()).collect(), RandomState::new());
        let bucket = Self { jetstream, kv, lease, witness, disk, state, writing: RwLock::new(()), locks, hasher };
        bucket.witness.note(reading.revision);
        if !reading.is_balanced() {
            let ledger = Ledger::new(floor, (reading.revision + 1).saturating_sub(reading.writes_of_keys()));
            let unchanged = PublishMessage::build().expected_last_sequence(reading.revision);
            bucket
                .send(ledger::KEY, unchanged, 0, serde_json::to_vec(&ledger)?)
                .await
                .context("cannot store the ledger")?;
        }
        Ok(bucket)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics with this lock")
    }

    /// Rises each time that the connection to the broker is made.
    pub(super) fn connection(&self) -> u64 {
        self.jetstream.client().statistics().connects.load(Ordering::Relaxed)
    }

    /// Why the last write failed, if it did.
    pub fn failure(&self) -> Option<String> {
        self.state().failure.clone()
    }

    pub(super) fn ensure_trusted(&self) -> Result<()> {
        ensure!(!self.state().is_suspect, "the store may be damaged, and is being checked");
        Ok(())
    }

    /// A broker that has come back without its newest writes would give their revisions to others, and so hide the loss.
    async fn ensure_caught_up(&self) -> Result<()> {
        let (connection, witnessed) = (self.connection(), self.witness.revision());
        if self.state().connection != connection || self.jetstream.client().connection_state() != Connection::Connected
        {
            let is_behind = self.kv.stream.get_info().await?.state.last_sequence < witnessed;
            let mut state = self.state();
            (state.connection, state.is_suspect) = (connection, state.is_suspect || is_behind);
        }
        self.ensure_trusted()
    }

    /// Gives the new revision. An empty value is a delete marker.
    pub(super) async fn send(&self, key: &str, message: PublishMessage, writes: u64, value: Vec<u8>) -> Result<u64> {
        self.lease.ensure_held()?;
        let message = if value.is_empty() { message.header("KV-Operation", "DEL") } else { message };
        let (message, witnessed) = (message.header(streams::WRITES, writes.to_string()), self.witness.revision());
        let stored = async {
            self.disk.ensure_writable()?;
            self.ensure_caught_up().await?;
            let sent = self.jetstream.send_publish(format!("{}{key}", self.kv.prefix), message.payload(value.into()));
            match sent.await?.await {
                Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(None),
                answer => answer.map(|ack| Some(ack.sequence)).map_err(|error| self.disk.explain(error.into())),
            }
        };
        let stored = stored.await;
        self.state().failure = stored.as_ref().err().map(|error| format!("{error:#}"));
        let Some(revision) = stored? else { bail!("another write came between") };
        self.witness.note(revision);
        self.state().is_suspect |= revision <= witnessed;
        self.ensure_trusted().map(|()| revision)
    }

    pub(super) async fn lock<'a>(&'a self, name: &'a str) -> Key<'a> {
        let writing = self.writing.read().await;
        let alone = self.locks[self.hasher.hash_one(name) as usize % LOCKS].lock().await;
        Key { bucket: self, name, _locks: (writing, alone) }
    }

    /// Succeeds if the store takes writes.
    pub async fn probe(&self) -> Result<()> {
        let key = self.lock(PROBE).await;
        key.reread().await?;
        key.write(Vec::new()).await
    }
}

/// A key that nothing else in this process writes meanwhile.
pub(super) struct Key<'a> {
    bucket: &'a Bucket,
    name: &'a str,
    _locks: (RwLockReadGuard<'a, ()>, sync::MutexGuard<'a, ()>),
}

impl Key<'_> {
    pub fn version(&self) -> Version {
        self.bucket.state().versions.get(self.name).copied().unwrap_or_default()
    }

    /// It fails if the broker has another revision than the one that was last read or written here.
    pub async fn write(&self, value: Vec<u8>) -> Result<()> {
        let old = self.version();
        let new = Version::new(0, old.writes + 1, &value);
        let unchanged = PublishMessage::build().expected_last_subject_sequence(old.revision);
        let revision = self.bucket.send(self.name, unchanged, new.writes, value).await?;
        self.bucket.state().versions.insert(self.name.into(), Version { revision, ..new });
        // A controller that has taken over meanwhile may not have read it, so it must not be acknowledged.
        self.bucket.lease.ensure_held()
    }

    /// The broker's value, which is empty if there is none.
    pub async fn reread(&self) -> Result<Vec<u8>> {
        let (known, entry) = (self.version(), streams::read_one(&self.bucket.kv, self.name).await?);
        let (found, mut state) = (entry.as_ref().map(Version::of).unwrap_or_default(), self.bucket.state());
        if known.revision > found.revision.max(state.floor) {
            state.is_suspect = true;
            bail!("the broker has lost it");
        }
        let is_purged = found.revision <= state.floor;
        let version = if is_purged { Version { writes: 0, is_marker: true, ..found } } else { found };
        state.versions.insert(self.name.into(), version);
        Ok(match entry {
            Some(entry) if !is_purged => entry.value,
            _ => Default::default(),
        })
    }
}
