//! One kind of record: read from memory, written through to the broker by compare-and-swap.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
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
    texts::Texts,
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
    /// Where its records keep their long texts, if not in themselves.
    texts: Option<Arc<Texts>>,
}

struct Memory<K, T> {
    rows: BTreeMap<K, Arc<T>>,
    /// Keys whose last write failed, and so may or may not have landed.
    in_doubt: BTreeSet<K>,
    writes: u64,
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
        Self::load_sharing(kind, backing, entries, None)
    }

    pub(super) fn load_sharing(
        kind: &'static str,
        backing: &Arc<Backing>,
        entries: &[Entry],
        texts: Option<Arc<Texts>>,
    ) -> Result<Self> {
        let memory = Mutex::new(Memory { rows: BTreeMap::new(), in_doubt: BTreeSet::new(), writes: 0 });
        let table = Self { kind, backing: backing.clone(), memory, texts };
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
        let (name, cipher) = (self.name(key), &self.backing.cipher);
        let (record, texts) = match &self.texts {
            _ if value.is_empty() => (None, HashSet::new()),
            None => (Some(cipher.open(&name, value)?), HashSet::new()),
            Some(texts) => {
                let mut record = cipher.open(&name, value)?;
                let names = texts.put_in(&name, &mut record)?;
                // serde's own error could quote the contents.
                (Some(serde_json::from_value(record).map_err(|_| anyhow!("the record {name} cannot be read"))?), names)
            }
        };
        self.remember(key, record.map(Arc::new), texts);
        Ok(())
    }

    fn remember(&self, key: &K, record: Option<Arc<T>>, names: HashSet<Arc<str>>) {
        if let Some(texts) = &self.texts {
            texts.note(&self.name(key), names);
        }
        let mut memory = self.memory();
        memory.in_doubt.remove(key);
        memory.writes += 1;
        match record {
            Some(record) => memory.rows.insert(key.clone(), record),
            None => memory.rows.remove(key),
        };
    }

    /// How many it has seen since the controller started.
    pub(super) fn writes(&self) -> u64 {
        self.memory().writes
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
        self.write(key, &stored, (value, HashSet::new()), new.clone())
            .await
            .with_context(|| format!("cannot store {name}"))?;
        Ok(new)
    }

    /// Also if it is unchanged, so that its revision moves.
    pub(super) async fn rewrite(&self, key: &K, record: T) -> Result<()> {
        let name = self.name(key);
        let (stored, value) = (self.lock(key, &name).await?, self.backing.cipher.seal(&name, &record)?);
        let written = self.write(key, &stored, (value, HashSet::new()), Some(Arc::new(record))).await;
        written.with_context(|| format!("cannot store {name}"))
    }

    pub async fn put(&self, key: &K, record: T) -> Result<()> {
        let Some(texts) = &self.texts else { return self.update(key, |_| Some(record)).await.map(drop) };
        let _no_sweep = texts.hold_off_sweeps().await;
        // The texts go first, and before this key is locked, since keys share their locks.
        let (name, mut shorter) = (self.name(key), serde_json::to_value(&record)?);
        let names = texts.take_out(&mut shorter).await?;
        let value = self.backing.cipher.seal_as(&name, &shorter, !names.is_empty())?;
        let stored = self.lock(key, &name).await?;
        texts.note_also(&name, &names);
        self.write(key, &stored, (value, names), Some(Arc::new(record)))
            .await
            .with_context(|| format!("cannot store {name}"))
    }

    pub async fn remove(&self, key: &K) -> Result<()> {
        let name = self.name(key);
        let stored = self.lock(key, &name).await?;
        if self.get(key).is_some() {
            self.write(key, &stored, Default::default(), None)
                .await
                .with_context(|| format!("cannot remove {name}"))?;
        }
        Ok(())
    }

    async fn write(
        &self,
        key: &K,
        stored: &Key<'_>,
        (value, texts): (Vec<u8>, HashSet<Arc<str>>),
        record: Option<Arc<T>>,
    ) -> Result<()> {
        let mut unconfirmed = Unconfirmed(&self.memory, Some(key.clone()));
        stored.write(value).await?;
        unconfirmed.1 = None;
        self.remember(key, record, texts);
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
