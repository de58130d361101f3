//! One kind of record: read from memory, written through to the broker by compare-and-swap.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    str::FromStr,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::kv;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Lease,
    cipher::Cipher,
    streams::{self, Entry},
};

/// What all tables share.
pub(super) struct Backing {
    pub bucket: kv::Store,
    pub cipher: Cipher,
    pub lease: Arc<Lease>,
}

pub struct Table<K, T> {
    kind: &'static str,
    backing: Arc<Backing>,
    memory: Mutex<Memory<K, T>>,
}

struct Memory<K, T> {
    /// A removed record leaves its revision, which the next write must name.
    rows: BTreeMap<K, (u64, Option<Arc<T>>)>,
    /// Keys whose last write failed, and so may or may not have landed.
    in_doubt: BTreeSet<K>,
}

impl<K: Clone + Ord + Display + FromStr, T: Serialize + DeserializeOwned + PartialEq> Table<K, T> {
    /// Takes the entries of its kind from those of the whole bucket.
    pub(super) fn load(kind: &'static str, backing: &Arc<Backing>, entries: &[Entry]) -> Result<Self> {
        let memory = Mutex::new(Memory { rows: BTreeMap::new(), in_doubt: BTreeSet::new() });
        let table = Self { kind, backing: backing.clone(), memory };
        for entry in entries {
            if let Some((_, key)) = entry.key.split_once('.').filter(|(prefix, _)| *prefix == kind) {
                table
                    .learn(key.parse().map_err(|_| anyhow!("the record {} has a malformed key", entry.key))?, entry)?;
            }
        }
        Ok(table)
    }

    fn memory(&self) -> MutexGuard<'_, Memory<K, T>> {
        self.memory.lock().expect("nothing panics with this lock")
    }

    fn name(&self, key: &K) -> String {
        format!("{}.{key}", self.kind)
    }

    fn learn(&self, key: K, entry: &Entry) -> Result<()> {
        let record =
            (!entry.value.is_empty()).then(|| self.backing.cipher.open(&entry.key, &entry.value)).transpose()?;
        self.remember(key, entry.revision, record.map(Arc::new));
        Ok(())
    }

    fn remember(&self, key: K, revision: u64, record: Option<Arc<T>>) {
        let mut memory = self.memory();
        let row = memory.rows.entry(key).or_insert((0, None));
        if revision > row.0 {
            *row = (revision, record);
        }
    }

    pub fn get(&self, key: &K) -> Option<Arc<T>> {
        self.memory().rows.get(key).and_then(|(_, record)| record.clone())
    }

    pub fn all(&self) -> BTreeMap<K, Arc<T>> {
        self.matching(|_, _| true)
    }

    pub fn matching(&self, wanted: impl Fn(&K, &T) -> bool) -> BTreeMap<K, Arc<T>> {
        let memory = self.memory();
        let rows = memory.rows.iter().filter_map(|(key, (_, record))| Some((key, record.as_ref()?)));
        rows.filter(|(key, record)| wanted(key, record)).map(|(key, record)| (key.clone(), record.clone())).collect()
    }

    /// Stores what `change` makes of the record, unless that is nothing or the same, and gives what then stands.
    /// It fails if another write came between.
    pub async fn update(&self, key: &K, change: impl FnOnce(Option<&T>) -> Option<T>) -> Result<Option<Arc<T>>> {
        if self.memory().in_doubt.contains(key) {
            self.reread(key).await?;
        }
        let (revision, old) = self.memory().rows.get(key).cloned().unwrap_or((0, None));
        let Some(new) = change(old.as_deref()).filter(|new| Some(new) != old.as_deref()) else { return Ok(old) };
        let name = self.name(key);
        self.backing.lease.ensure_held()?;
        match self.backing.bucket.update(&name, self.backing.cipher.seal(&name, &new)?.into(), revision).await {
            Ok(revision) => {
                let new = Some(Arc::new(new));
                self.remember(key.clone(), revision, new.clone());
                // A controller that has taken over meanwhile may not have read it, so it must not be acknowledged.
                self.backing.lease.ensure_held().map(|()| new)
            }
            Err(error) => {
                self.memory().in_doubt.insert(key.clone());
                Err(error).with_context(|| format!("cannot store {name}"))
            }
        }
    }

    pub async fn put(&self, key: &K, record: T) -> Result<()> {
        self.update(key, |_| Some(record)).await.map(drop)
    }

    pub async fn remove(&self, key: &K) -> Result<()> {
        let Some((revision, Some(_))) = self.memory().rows.get(key).cloned() else { return Ok(()) };
        self.backing.lease.ensure_held()?;
        self.memory().in_doubt.insert(key.clone());
        let name = self.name(key);
        self.backing
            .bucket
            .delete_expect_revision(&name, Some(revision))
            .await
            .with_context(|| format!("cannot remove {name}"))?;
        self.reread(key).await
    }

    async fn reread(&self, key: &K) -> Result<()> {
        let name = self.name(key);
        if let Some(entry) =
            streams::read_one(&self.backing.bucket, &name).await.with_context(|| format!("cannot read {name}"))?
        {
            self.learn(key.clone(), &entry)?;
        }
        self.memory().in_doubt.remove(key);
        Ok(())
    }

    /// Finds out what became of the writes that failed.
    pub(super) async fn settle(&self) -> Result<()> {
        let keys = self.memory().in_doubt.clone();
        for key in &keys {
            self.reread(key).await?;
        }
        Ok(())
    }
}
