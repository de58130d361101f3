//! A directory of files, each named by its SHA-256.

use std::{
    fs::{self, DirBuilder, File},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, MetadataExt, fchown},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use slipway_messages::values::Sha256;

use crate::space::Space;

/// A younger file may belong to an import or a download whose record is yet to be stored.
const SWEEP_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct BlobStore(pub PathBuf);

impl BlobStore {
    pub fn path(&self, sum: &Sha256) -> PathBuf {
        self.0.join(sum.as_str())
    }

    /// No file may take the room that the store needs.
    pub fn ensure_room(&self, bytes: u64) -> Result<()> {
        let space = Space::at(&self.0);
        ensure!(
            space.spare() > bytes,
            "the disk of {} is too full for this, since {} MiB must stay free\n\
             help: free some, as with `slipway etcd remove` or `slipway bundle remove`",
            self.0.display(),
            space.for_store() >> 20
        );
        Ok(())
    }

    async fn until_short_of_room(&self) -> anyhow::Error {
        loop {
            if let Err(error) = self.ensure_room(0) {
                return error;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Gives the bytes that it has freed.
    pub fn remove(&self, sum: &Sha256) -> Result<u64> {
        let path = self.path(sum);
        match path.metadata().and_then(|file| fs::remove_file(&path).map(|()| file.len())) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            other => other.with_context(|| format!("cannot remove {}", path.display())),
        }
    }

    /// Removes the files that are not wanted, and those that a crash has left unfinished. It knows no others.
    pub fn sweep(&self, is_wanted: impl Fn(&Sha256) -> bool) -> Result<()> {
        for entry in fs::read_dir(&self.0).into_iter().flatten() {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_spare = name.parse().map_or(name.starts_with(".tmp"), |sum| !is_wanted(&sum));
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if is_spare && age() > Some(SWEEP_AFTER) {
                fs::remove_file(entry.path()).with_context(|| format!("cannot remove {}", entry.path().display()))?;
            }
        }
        Ok(())
    }

    /// Adds what `fill` writes, durably. If a sum is `expected`, other contents are refused and nothing is added.
    pub async fn add(
        &self,
        expected: Option<&Sha256>,
        fill: impl AsyncFnOnce(&mut File) -> Result<()>,
    ) -> Result<Sha256> {
        let cannot = || format!("cannot write in {}", self.0.display());
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).with_context(cannot)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.0).with_context(cannot)?;
        tokio::select! {
            biased;
            short = self.until_short_of_room() => return Err(short),
            filled = fill(file.as_file_mut()) => filled?,
        }
        self.ensure_room(0)?;
        let sum = Sha256::of(file.reopen()?)?;
        if let Some(expected) = expected.filter(|expected| **expected != sum) {
            bail!("its SHA-256 is {sum}, not {expected}");
        }
        if nix::unistd::geteuid().is_root() {
            // So that a controller that has a user of its own can read it.
            let blobs = self.0.metadata()?;
            fchown(file.as_file(), Some(blobs.uid()), Some(blobs.gid())).with_context(cannot)?;
        }
        file.as_file().sync_all().with_context(cannot)?;
        file.persist(self.path(&sum))?;
        File::open(&self.0)?.sync_all()?;
        Ok(sum)
    }
}
