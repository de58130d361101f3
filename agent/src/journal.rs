//! What the agent must remember across a crash: one small JSON file a record, synced before the step that
//! depends on it.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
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

    /// A damaged record is an error, never an absent one: absence can allow a format or a second run.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let path = self.directory.join(format!("{key}.json"));
        let Some(bytes) = self.host.read(&path)? else { return Ok(None) };
        let damaged =
            |error: serde_json::Error| anyhow::anyhow!("{} is damaged at line {}", path.display(), error.line());
        match serde_json::from_slice::<Stored<serde::de::IgnoredAny>>(&bytes).map_err(damaged)?.format {
            FORMAT => Ok(Some(serde_json::from_slice::<Stored<T>>(&bytes).map_err(damaged)?.record)),
            other => bail!("{} has format {other}, which needs a newer slipway-agent", path.display()),
        }
    }

    pub fn put(&self, key: &str, record: &impl Serialize) -> Result<()> {
        self.put_file(&format!("{key}.json"), &serde_json::to_vec_pretty(&Stored { format: FORMAT, record })?).map(drop)
    }

    pub fn remove(&self, key: &str) -> Result<()> {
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
