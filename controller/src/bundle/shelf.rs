//! A directory of files, each named by its SHA-256.

use std::{
    fs::{DirBuilder, File},
    os::unix::fs::{DirBuilderExt, MetadataExt, fchown},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use slipway_messages::values::Sha256;

#[derive(Clone)]
pub struct Shelf(pub PathBuf);

impl Shelf {
    pub fn path(&self, sum: &Sha256) -> PathBuf {
        self.0.join(sum.as_str())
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
        fill(file.as_file_mut()).await?;
        let sum = Sha256::of(file.reopen()?)?;
        if let Some(expected) = expected.filter(|expected| **expected != sum) {
            bail!("its SHA-256 is {sum}, not {expected}");
        }
        if nix::unistd::geteuid().is_root() {
            // So that a controller that has a user of its own can read it.
            let shelf = self.0.metadata()?;
            fchown(file.as_file(), Some(shelf.uid()), Some(shelf.gid())).with_context(cannot)?;
        }
        file.as_file().sync_all().with_context(cannot)?;
        file.persist(self.path(&sum))?;
        File::open(&self.0)?.sync_all()?;
        Ok(sum)
    }
}
