//! Keeps room for the store on a disk that fills.
//!
//! As the free space falls, first no snapshot or bundle is added, and then no order is taken. Should something else fill
//! the rest, half of a reserve is given up so that the store goes on, and the other half for a command that frees space.

use std::{
    fs::{self, DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use nix::fcntl::posix_fallocate;
use tracing::{info, warn};

use crate::{
    directory::Directory,
    space::{MIB, Space},
};

const INTERVAL: Duration = Duration::from_secs(1);

/// The disk of this server's broker.
#[derive(Clone)]
pub struct Disk {
    store: PathBuf,
    halves: [PathBuf; 2],
    /// With several servers, the others go on storing.
    has_the_only_copy: bool,
}

impl Disk {
    pub fn new(directory: &Directory, replicas: usize) -> Self {
        let halves = ["reserve-1", "reserve-2"].map(|name| directory.state().join(name));
        Self { store: directory.broker_data(), halves, has_the_only_copy: replicas == 1 }
    }

    pub fn free_bytes(&self) -> u64 {
        Space::at(&self.store).free
    }

    /// Says so if the disk is full.
    pub fn shortage(&self) -> Option<String> {
        let space = Space::at(&self.store);
        (space.free < space.for_orders()).then(|| {
            format!(
                "the controller's disk is full: {} has {} MiB free, and needs {} MiB\n\
                 help: free some, as with `slipway etcd remove` or `slipway bundle remove`; nothing needs a restart",
                self.store.display(),
                space.free / MIB,
                space.for_orders().div_ceil(MIB)
            )
        })
    }

    /// The same, if that stops the whole installation.
    pub fn blocking_shortage(&self) -> Option<String> {
        if self.has_the_only_copy { self.shortage() } else { None }
    }

    /// A broker whose write has failed takes no other until it is restarted, so it is spared one that would.
    pub fn ensure_writable(&self) -> Result<()> {
        let is_exhausted = self.has_the_only_copy && Space::at(&self.store).is_exhausted();
        ensure!(!is_exhausted, self.shortage().unwrap_or_default());
        Ok(())
    }

    /// The broker does not say why it has not stored something.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self.shortage() {
            Some(shortage) => anyhow::anyhow!("{error:#}; {shortage}"),
            None => error,
        }
    }

    /// Gives up the next half of the reserve if there is no other room, and says whether it did.
    pub fn make_room(&self) -> bool {
        Space::at(&self.store).is_exhausted() && self.halves.iter().any(|half| fs::remove_file(half).is_ok())
    }

    pub async fn keep_reserve(&self) -> ! {
        let (mut was_short, mut was_exhausted) = (false, false);
        loop {
            let (space, shortage) = (Space::at(&self.store), self.shortage());
            match &shortage {
                Some(shortage) if !was_short => warn!("{shortage}"),
                None if was_short => info!("the controller's disk has room again"),
                _ => {}
            }
            // Not at first sight, when whatever has filled the disk may still be writing.
            if space.is_exhausted() && was_exhausted && fs::remove_file(&self.halves[0]).is_ok() {
                warn!("gave the store half of the room that was reserved for it");
            }
            for half in self.halves.iter().rev().filter(|half| !half.exists()) {
                if Space::at(half).spare().min(space.spare()) >= space.reserve
                    && allocate(half, space.reserve / 2).is_err()
                {
                    fs::remove_file(half).ok();
                }
            }
            (was_short, was_exhausted) = (shortage.is_some(), space.is_exhausted());
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

fn allocate(path: &Path, bytes: u64) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    Ok(posix_fallocate(File::create(path)?, 0, bytes as i64)?)
}
