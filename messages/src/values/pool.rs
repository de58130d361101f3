//! Keeps one copy of a long text, however many nodes' commands hold it.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::{Arc, Mutex, Weak},
};

/// A shorter text costs less than its place in a pool.
pub const LONG_TEXT: usize = 1024;

pub(super) struct Pool<T>(Mutex<BTreeMap<u64, Weak<T>>>);

impl<T: AsRef<[u8]> + Hash + PartialEq> Pool<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn share(&self, text: T) -> Arc<T> {
        if text.as_ref().len() < LONG_TEXT {
            return Arc::new(text);
        }
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&text);
        let mut known = self.0.lock().expect("nothing panics with this lock");
        if let Some(same) = known.get(&hash).and_then(Weak::upgrade).filter(|same| **same == text) {
            return same;
        }
        known.retain(|_, other| other.strong_count() > 0);
        let text = Arc::new(text);
        known.insert(hash, Arc::downgrade(&text));
        text
    }
}
