//! What the agent must remember across a crash: one small JSON file a record, synced before the step that
//! depends on it.

mod damage;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
pub use damage::Damaged;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use slipway_messages::values::Mode;

use crate::host::Host;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    record: T,
}

#[derive(Clone)]
pub struct Journal {
    host: Host,
    directory: PathBuf,
}

impl Journal {
    /// Nothing is made until something is written. `directory` is absolute, within `host`.
    pub fn new(host: Host, directory: impl Into<PathBuf>) -> Self {
        Self { host, directory: directory.into() }
    }

    pub fn on_this_machine(directory: &Path) -> Result<Self> {
        Ok(Self::new(Host::new(None)?, std::path::absolute(directory)?))
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    fn path(&self, key: &str) -> PathBuf {
        self.directory.join(format!("{key}.json"))
    }

    /// A record that cannot be read is [`Damaged`], never absent: absence can allow a format or a second run.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let path = self.path(key);
        let bytes = self.host.read(&path).map_err(|error| format!("cannot be read: {}", error.root_cause()));
        let record = bytes.and_then(|bytes| bytes.as_deref().map(decode).transpose());
        Ok(record.map_err(|cause| Damaged::new(key, &path, &cause))?)
    }

    pub fn put(&self, key: &str, record: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(&Stored { format: FORMAT, record })?;
        self.keep_if_damaged::<IgnoredAny>(key)?;
        if key == damage::IDENTITY {
            self.put_file(damage::SPARE_IDENTITY, &bytes)?;
        }
        self.put_file(&format!("{key}.json"), &bytes).map(drop)
    }

    pub fn remove(&self, key: &str) -> Result<()> {
        self.keep_if_damaged::<IgnoredAny>(key)?;
        self.remove_file(&format!("{key}.json"))
    }

    /// The keys under `section/`, without that prefix.
    pub fn keys(&self, section: &str) -> Result<Vec<String>> {
        let names = self.host.list(self.directory.join(section))?;
        Ok(names.iter().filter_map(|name| name.strip_suffix(".json")).map(Into::into).collect())
    }

    /// For what another program reads.
    pub fn put_file(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let path = self.make_directory()?.join(name);
        self.host.write(&path, bytes, Mode::PRIVATE)?;
        Ok(path)
    }

    pub fn remove_file(&self, name: &str) -> Result<()> {
        self.host.remove(self.directory.join(name))
    }

    /// Waits for a lock, which lasts as long as the file is open and its process lives.
    pub fn lock(&self, name: &str) -> Result<File> {
        let file = self.lock_file(name)?;
        file.lock().with_context(|| format!("cannot lock {name}"))?;
        Ok(file)
    }

    pub fn lock_file(&self, name: &str) -> Result<File> {
        self.host.lock_file(self.make_directory()?.join(format!("{name}.lock")))
    }

    fn make_directory(&self) -> Result<&Path> {
        self.host.make_directory(&self.directory, Mode::from_bits(0o700))?;
        Ok(&self.directory)
    }
}

/// The error quotes nothing of the file, which may hold keys.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let damaged = |error: serde_json::Error| match bytes.is_empty() {
        true => "is damaged: it is empty".into(),
        false => format!("is damaged at line {}", error.line()),
    };
    match serde_json::from_slice::<Stored<IgnoredAny>>(bytes).map_err(damaged)?.format {
        FORMAT => Ok(serde_json::from_slice::<Stored<T>>(bytes).map_err(damaged)?.record),
        other => Err(format!("has format {other}, which needs a newer slipway-agent")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_or_newer_record_is_not_taken_for_an_absent_one() {
        let directory = tempfile::tempdir().unwrap();
        let journal = Journal::on_this_machine(directory.path()).unwrap();
        std::fs::write(directory.path().join("cut.json"), "{\"format\":1,").unwrap();
        std::fs::write(directory.path().join("new.json"), r#"{"format":2,"record":{}}"#).unwrap();

        assert!(journal.get::<u8>("absent").unwrap().is_none());
        assert!(journal.get::<u8>("cut").unwrap_err().to_string().contains("damaged"));
        assert!(journal.get::<u8>("new").unwrap_err().to_string().contains("newer slipway-agent"));
    }
}
