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
use async_nats::jetstream;
use serde::Deserialize;
use tracing::warn;

use crate::installation;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Witness {
    file: Arc<File>,
    revision: Mutex<u64>,
}

/// Always of one length, so that it is written over in place, which a full disk allows.
fn text(revision: u64) -> String {
    format!(r#"{{"format": 1, "revision": {revision:20}}}"#)
}

impl Witness {
    /// Zero if this server has seen no store.
    pub fn read(path: &Path) -> Result<u64> {
        #[derive(Deserialize)]
        struct Stored {
            revision: u64,
        }
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let help = "help: remove it if you are sure that the broker has lost nothing, or else restore a backup";
        let stored = serde_json::from_slice::<Stored>(&bytes).ok();
        Ok(stored.with_context(|| format!("{} is damaged\n{help}", path.display()))?.revision)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let revision = Self::read(path)?;
        if revision == 0 {
            installation::write(path, &text(0))?;
        }
        let file =
            File::options().write(true).open(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { file: file.into(), revision: revision.into() })
    }

    pub fn revision(&self) -> u64 {
        *self.revision.lock().expect("nothing panics with this lock")
    }

    pub fn note(&self, revision: u64) {
        let mut known = self.revision.lock().expect("nothing panics with this lock");
        if revision > *known {
            *known = revision;
            if let Err(error) = self.file.write_all_at(text(revision).as_bytes(), 0) {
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
                self.note(stream.cached_info().state.last_sequence);
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
