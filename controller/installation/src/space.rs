//! How much room a filesystem has, and what each kind of write must leave of it.

use std::path::Path;

use nix::sys::statvfs::statvfs;

pub const MIB: u64 = 1 << 20;

/// On a disk of under 512 MiB, it is a sixteenth of that.
const RESERVE: u64 = 32 * MIB;

pub struct Space {
    pub free: u64,
    pub reserve: u64,
}

impl Space {
    /// Of the filesystem that has this path, or would have it. One that does not say is taken to have room.
    pub fn at(path: &Path) -> Self {
        match path.ancestors().find_map(|path| statvfs(path).ok()).filter(|disk| disk.blocks() > 0) {
            Some(disk) => Self {
                free: disk.blocks_available() * disk.fragment_size(),
                reserve: RESERVE.min(disk.blocks() * disk.fragment_size() / 16),
            },
            None => Self { free: u64::MAX, reserve: RESERVE },
        }
    }

    /// Whether a write of the broker's could fail.
    pub fn is_exhausted(&self) -> bool {
        self.free < self.reserve / 16
    }

    pub fn for_orders(&self) -> u64 {
        2 * self.reserve
    }

    /// What must stay free when a file is added.
    pub fn for_store(&self) -> u64 {
        3 * self.reserve
    }

    /// What files may take.
    pub fn spare(&self) -> u64 {
        self.free.saturating_sub(self.for_store())
    }
}
