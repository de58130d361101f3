//! Stores a long text once, however many assignments hold it. Otherwise a pool's files would be stored, and read at each
//! start, once for each of its nodes.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Result, bail};
use aws_lc_rs::hmac;
use serde_json::{Value, json};
use slipway_messages::values::{LONG_TEXT, Secret};
use tokio::sync::{RwLock, RwLockReadGuard};

use super::table::Table;

pub const KIND: &str = "text";
/// In a record, an object with this one field stands for the text that it names.
const REFERENCE: &str = "stored text";

pub struct Texts {
    table: Table<String, Secret>,
    /// Keys are not encrypted, and a plain hash would let a password in a known file be guessed.
    naming_key: hmac::Key,
    /// By the key of a record, the texts that it has, or may have after a write that is in doubt.
    used: Mutex<HashMap<String, HashSet<Arc<str>>>>,
    /// Those that this controller has written, and not swept.
    written: Mutex<HashSet<String>>,
    /// Taken whole by a sweep, so that no text goes between being found stored and being noted as used.
    sweeping: RwLock<()>,
}

impl Texts {
    pub(super) fn new(table: Table<String, Secret>, store_key: &Secret) -> Self {
        let naming_key = hmac::Key::new(hmac::HMAC_SHA256, format!("names of texts {}", store_key.expose()).as_bytes());
        Self { table, naming_key, used: Mutex::default(), written: Mutex::default(), sweeping: RwLock::new(()) }
    }

    fn used(&self) -> MutexGuard<'_, HashMap<String, HashSet<Arc<str>>>> {
        self.used.lock().expect("nothing panics with this lock")
    }

    fn written(&self) -> MutexGuard<'_, HashSet<String>> {
        self.written.lock().expect("nothing panics with this lock")
    }

    /// Stores the long texts of a record that is about to be written, puts references in their place, and names them.
    pub(super) async fn take_out(&self, record: &mut Value) -> Result<HashSet<Arc<str>>> {
        let mut texts = Vec::new();
        for_each_leaf(record, &mut |value| {
            // A user's map may look like a reference. It no longer does once its own value is one.
            let is_lookalike = reference(value).is_some();
            let value = if is_lookalike { &mut value[REFERENCE] } else { value };
            if let Value::String(text) = value
                && (text.len() >= LONG_TEXT || is_lookalike)
            {
                let name =
                    data_encoding::HEXLOWER.encode(&hmac::sign(&self.naming_key, text.as_bytes()).as_ref()[..16]);
                texts.push((name.clone(), std::mem::take(text)));
                *value = json!({REFERENCE: name});
            }
        });
        let names: HashSet<Arc<str>> = texts.iter().map(|(name, _)| name.as_str().into()).collect();
        for (name, text) in texts {
            // Each controller writes a text as it first uses it, even if it is there. One that has lost its lease, and
            // does not know yet, then fails its compare-and-swap rather than sweep the text away.
            if !self.written().contains(&name) {
                self.table.rewrite(&name, text.into()).await?;
                self.written().insert(name);
            }
        }
        Ok(names)
    }

    /// The reverse, for a record that has been read.
    pub(super) fn put_in(&self, key: &str, record: &mut Value) -> Result<HashSet<Arc<str>>> {
        let (mut names, mut lost) = (HashSet::new(), None);
        for_each_leaf(record, &mut |value| {
            let Some(name) = reference(value).map(String::from) else { return };
            match self.table.get(&name) {
                Some(text) => *value = text.expose().into(),
                None => lost = Some(name.clone()),
            }
            names.insert(name.into());
        });
        match lost {
            Some(name) => bail!("the record {key} needs {KIND}.{name}, which is lost"),
            None => Ok(names),
        }
    }

    pub(super) async fn hold_off_sweeps(&self) -> RwLockReadGuard<'_, ()> {
        self.sweeping.read().await
    }

    /// Before a write, which may or may not land.
    pub(super) fn note_also(&self, key: &str, names: &HashSet<Arc<str>>) {
        self.used().entry(key.into()).or_default().extend(names.iter().cloned());
    }

    /// Once it is known what the stored record has.
    pub(super) fn note(&self, key: &str, names: HashSet<Arc<str>>) {
        match names.is_empty() {
            true => self.used().remove(key),
            false => self.used().insert(key.into(), names),
        };
    }

    /// Removes those that no record has.
    pub async fn sweep(&self) -> Result<()> {
        let _alone = self.sweeping.write().await;
        let used: HashSet<Arc<str>> = self.used().values().flatten().cloned().collect();
        for name in self.table.matching(|name, _| !used.contains(name.as_str())).keys() {
            self.written().remove(name);
            self.table.remove(name).await?;
        }
        Ok(())
    }
}

fn reference(value: &Value) -> Option<&str> {
    value.as_object().filter(|fields| fields.len() == 1)?.get(REFERENCE)?.as_str()
}

/// The keys of the texts that a stored record needs.
pub(super) fn needed_by(record: &mut Value) -> Vec<String> {
    let mut keys = Vec::new();
    for_each_leaf(record, &mut |value| keys.extend(reference(value).map(|name| format!("{KIND}.{name}"))));
    keys
}

/// A reference counts as a leaf.
fn for_each_leaf(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        _ if reference(value).is_some() => visit(value),
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_leaf(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| for_each_leaf(field, visit)),
        _ => visit(value),
    }
}
