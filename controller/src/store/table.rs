//! One kind of record: read from memory, written through to the broker by compare-and-swap.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    str::FromStr,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context, Result, anyhow};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    bucket::{Bucket, Key},
    cipher::Cipher,
    streams::Entry,
};

/// What all tables share.
pub(super) struct Backing {
    pub bucket: Arc<Bucket>,
    pub cipher: Cipher,
}

pub struct Table<K, T> {
    kind: &'static str,
    backing: Arc<Backing>,
    memory: Mutex<Memory<K, T>>,
}

struct Memory<K, T> {
    rows: BTreeMap<K, Arc<T>>,
    /// Keys whose last write failed, and so may or may not have landed.
    in_doubt: BTreeSet<K>,
}

/// A write that has been sent. Unless it is seen through, its key is in doubt, also if its task is dropped.
struct Unconfirmed<'a, K: Ord, T>(&'a Mutex<Memory<K, T>>, Option<K>);

impl<K: Ord, T> Drop for Unconfirmed<'_, K, T> {
    fn drop(&mut self) {
        self.0.lock().expect("nothing panics with this lock").in_doubt.extend(self.1.take());
    }
}

impl<K: Clone + Ord + Display + FromStr, T: Serialize + DeserializeOwned + PartialEq> Table<K, T> {
    /// Takes the entries of its kind from those of the whole bucket.
    pub(super) fn load(kind: &'static str, backing: &Arc<Backing>, entries: &[Entry]) -> Result<Self> {
        let memory = Mutex::new(Memory { rows: BTreeMap::new(), in_doubt: BTreeSet::new() });
        let table = Self { kind, backing: backing.clone(), memory };
        for entry in entries {
            if let Some((_, key)) = entry.key.split_once('.').filter(|(prefix, _)| *prefix == kind) {
                let key = key.parse().map_err(|_| anyhow!("the record {} has a malformed key", entry.key))?;
                table.learn(&key, &entry.value)?;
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

    fn learn(&self, key: &K, value: &[u8]) -> Result<()> {
        let record = (!value.is_empty()).then(|| self.backing.cipher.open(&self.name(key), value)).transpose()?;
        self.remember(key, record.map(Arc::new));
        Ok(())
    }

    fn remember(&self, key: &K, record: Option<Arc<T>>) {
        let mut memory = self.memory();
        memory.in_doubt.remove(key);
        match record {
            Some(record) => memory.rows.insert(key.clone(), record),
            None => memory.rows.remove(key),
        };
    }

    pub fn get(&self, key: &K) -> Option<Arc<T>> {
        self.memory().rows.get(key).cloned()
    }

    pub fn all(&self) -> BTreeMap<K, Arc<T>> {
        self.matching(|_, _| true)
    }

    pub fn matching(&self, wanted: impl Fn(&K, &T) -> bool) -> BTreeMap<K, Arc<T>> {
        let memory = self.memory();
        let rows = memory.rows.iter().filter(|(key, record)| wanted(key, record));
        rows.map(|(key, record)| (key.clone(), record.clone())).collect()
    }

    /// Stores what `change` makes of the record, unless that is nothing or the same, and gives what then stands.
    /// It fails if another controller's write came between.
    pub async fn update(&self, key: &K, change: impl FnOnce(Option<&T>) -> Option<T>) -> Result<Option<Arc<T>>> {
        let name = self.name(key);
        let stored = self.lock(key, &name).await?;
        let old = self.get(key);
        let Some(new) = change(old.as_deref()).filter(|new| Some(new) != old.as_deref()) else { return Ok(old) };
        let (value, new) = (self.backing.cipher.seal(&name, &new)?, Some(Arc::new(new)));
        self.write(key, &stored, value, new.clone()).await.with_context(|| format!("cannot store {name}"))?;
        Ok(new)
    }

    pub async fn put(&self, key: &K, record: T) -> Result<()> {
        self.update(key, |_| Some(record)).await.map(drop)
    }

    pub async fn remove(&self, key: &K) -> Result<()> {
        let name = self.name(key);
        let stored = self.lock(key, &name).await?;
        if self.get(key).is_some() {
            self.write(key, &stored, Vec::new(), None).await.with_context(|| format!("cannot remove {name}"))?;
        }
        Ok(())
    }

    async fn write(&self, key: &K, stored: &Key<'_>, value: Vec<u8>, record: Option<Arc<T>>) -> Result<()> {
        let mut unconfirmed = Unconfirmed(&self.memory, Some(key.clone()));
        stored.write(value).await?;
        unconfirmed.1 = None;
        self.remember(key, record);
        Ok(())
    }

    /// With no doubt left of what the key holds.
    async fn lock<'a>(&'a self, key: &K, name: &'a str) -> Result<Key<'a>> {
        let stored = self.backing.bucket.lock(name).await;
        if self.memory().in_doubt.contains(key) {
            self.learn(key, &stored.reread().await.with_context(|| format!("cannot read {name}"))?)?;
        }
        Ok(stored)
    }

    /// Finds out what became of the writes that failed.
    pub(super) async fn settle(&self) -> Result<()> {
        let keys = self.memory().in_doubt.clone();
        for key in &keys {
            self.lock(key, &self.name(key)).await?;
        }
        Ok(())
    }
}
