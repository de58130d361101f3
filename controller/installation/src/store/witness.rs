//! The last revision that this server has seen of the store, in a file apart from the broker's.
//!
//! It is written after the broker has stored that revision, so a crash can leave it behind the store, and never ahead.

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::FileExt,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use async_nats::jetstream::{self, stream::Stream};
use serde::Deserialize;
use tracing::warn;

use crate::directory;

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub struct Seen {
    pub revision: u64,
    /// The most that the broker has said it had. Until a store has a ledger nothing is purged, so it never has fewer.
    #[serde(default)]
    pub messages: u64,
}

impl Seen {
    pub(super) fn in_stream(stream: &Stream) -> Self {
        let state = &stream.cached_info().state;
        // Each key has one message. A broker that has dropped some may still count their keys.
        Self { revision: state.last_sequence, messages: state.messages.max(state.subjects_count) }
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self { revision: self.revision.max(other.revision), messages: self.messages.max(other.messages) }
    }

    /// Always of one length, so that it is written over in place, which a full disk allows.
    fn text(self) -> String {
        format!(r#"{{"format": 1, "messages": {:20}, "revision": {:20}}}"#, self.messages, self.revision)
    }
}

pub struct Witness {
    file: Arc<File>,
    seen: Mutex<Seen>,
}

impl Witness {
    /// All zero if this server has seen no store.
    pub fn read(path: &Path) -> Result<Seen> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Seen::default()),
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let help = "help: remove it if you are sure that the broker has lost nothing, or else restore a backup";
        serde_json::from_slice(&bytes).ok().with_context(|| format!("{} is damaged\n{help}", path.display()))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let seen = Self::read(path)?;
        if !path.exists() {
            directory::write(path, &seen.text())?;
        }
        let file =
            File::options().write(true).open(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { file: file.into(), seen: seen.into() })
    }

    pub(super) fn seen(&self) -> Seen {
        *self.seen.lock().expect("nothing panics with this lock")
    }

    pub fn revision(&self) -> u64 {
        self.seen().revision
    }

    pub(super) fn note(&self, revision: u64) {
        self.raise(Seen { revision, messages: 0 });
    }

    pub(super) fn note_stream(&self, stream: &Stream) {
        self.raise(Seen::in_stream(stream));
    }

    fn raise(&self, to: Seen) {
        let mut seen = self.seen.lock().expect("nothing panics with this lock");
        if seen.and(to) != *seen {
            *seen = seen.and(to);
            if let Err(error) = self.file.write_all_at(seen.text().as_bytes(), 0) {
                warn!("cannot note the store's revision: {error}");
            }
        }
    }

    /// Apart from the writes, each of which would otherwise wait for the disk twice.
    pub async fn keep_synced(&self) -> ! {
        let mut synced = 0;
        loop {
            tokio::time::sleep(INTERVAL).await;
            let (revision, file) = (self.revision(), self.file.clone());
            if revision != synced && matches!(tokio::task::spawn_blocking(move || file.sync_data()).await, Ok(Ok(()))) {
                synced = revision;
            }
        }
    }

    /// For a standby, which must not take an emptied store for a new one when its turn comes.
    pub async fn follow(&self, jetstream: &jetstream::Context) -> ! {
        loop {
            if let Ok(stream) = jetstream.get_stream(super::STREAM).await {
                self.note_stream(&stream);
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
