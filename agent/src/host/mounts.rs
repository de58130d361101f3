//! What is mounted, and mounting.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use slipway_messages::command::Format;

use super::{Host, Program};

/// The bytes that should stay free: the tenth at which a kubelet begins to evict pods, and on a large disk 5 GiB.
pub fn reserve(filesystem: &nix::sys::statvfs::Statvfs) -> u64 {
    (filesystem.blocks() * filesystem.fragment_size() / 10).min(5 << 30)
}

#[derive(Clone, Debug, PartialEq)]
pub struct MountInfo {
    /// `MAJOR:MINOR`.
    pub device_number: String,
    /// The directory of the filesystem that shows here.
    pub root: PathBuf,
    pub path: PathBuf,
    pub format: String,
    pub source: String,
    /// Those of the filesystem, not of this mount of it.
    pub options: String,
}

impl MountInfo {
    /// Whether this shows the whole filesystem of a device, rather than a directory in it.
    pub fn is_whole(&self, device_number: Option<&str>) -> bool {
        Some(self.device_number.as_str()) == device_number && self.root == Path::new("/")
    }
}

/// Undoes the `\040` escapes of mountinfo and fstab.
pub(super) fn unescape(field: &str) -> String {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

pub(super) fn parse(line: &str) -> Option<MountInfo> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let (mount, filesystem): (Vec<&str>, Vec<&str>) = (mount.split(' ').collect(), filesystem.split(' ').collect());
    Some(MountInfo {
        device_number: mount.get(2)?.to_string(),
        root: unescape(mount.get(3)?).into(),
        path: unescape(mount.get(4)?).into(),
        format: filesystem.first()?.to_string(),
        source: unescape(filesystem.get(1)?),
        options: unescape(filesystem.get(2)?),
    })
}

/// The mount that a resolved path is on, and the path within its filesystem.
pub(super) fn holder_of<'a>(path: &Path, mounts: &'a [MountInfo]) -> Option<(&'a MountInfo, PathBuf)> {
    let above = mounts.iter().filter(|mount| path.starts_with(&mount.path));
    let holder = above.max_by_key(|mount| mount.path.as_os_str().len())?;
    Some((holder, holder.root.join(path.strip_prefix(&holder.path).ok()?)))
}

impl Host {
    /// In the order of mounting, so the last at a path is the one that shows.
    pub fn mounts(&self) -> Result<Vec<MountInfo>> {
        let table = self.read("/proc/self/mountinfo")?.or((!self.is_live()).then(Vec::new));
        Ok(String::from_utf8_lossy(&table.context("/proc is not mounted")?).lines().filter_map(parse).collect())
    }

    /// Of the filesystem that this directory is on. None if there is no such directory.
    pub fn filesystem_at(&self, path: &str) -> Option<nix::sys::statvfs::Statvfs> {
        nix::sys::statvfs::fstatvfs(self.open(path, nix::fcntl::OFlag::O_DIRECTORY).ok()?).ok()
    }

    /// `MAJOR:MINOR` of a disk such as /dev/vdb, or of a mapping under /dev/mapper.
    pub fn device_number(&self, device: &str) -> Option<String> {
        let name = match device.strip_prefix("/dev/mapper/") {
            Some(mapping) => {
                let is_it = |name: &String| self.text(format!("/sys/block/{name}/dm/name")).as_deref() == Some(mapping);
                self.list("/sys/block").ok()?.into_iter().find(is_it)?
            }
            None => device.strip_prefix("/dev/")?.replace('/', "!"),
        };
        self.text(format!("/sys/block/{name}/dev"))
    }

    pub fn mount(&self, device: &str, format: Format, path: &Path, options: &str) -> Result<()> {
        assert!(self.is_live(), "nothing is mounted under a root directory");
        self.make_directory(path, slipway_messages::values::Mode::PUBLIC_DIRECTORY)?;
        let arguments = ["-t", format.as_str(), "-o", options, device].map(Path::new).into_iter().chain([path]);
        // Replaying a large journal takes a while.
        Program::new("mount", arguments).timeout(std::time::Duration::from_secs(600)).run().map(drop)
    }

    /// By its line in /etc/fstab, unless something is mounted there.
    pub fn mount_as_listed(&self, path: &Path) -> Result<()> {
        if self.mounts()?.iter().all(|mount| mount.path != path) {
            Program::new("mount", [path]).run()?;
        }
        Ok(())
    }

    /// Writes everything out, and unmounts.
    pub fn unmount(&self, path: &Path) -> Result<()> {
        nix::unistd::syncfs(std::fs::File::open(path)?).with_context(|| format!("cannot sync {}", path.display()))?;
        Program::new("umount", [path]).run().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_line_with_optional_fields_and_an_escaped_space() {
        let mount = parse("36 35 98:0 /sub /mnt/my\\040data rw,noatime shared:1 master:2 - ext4 /dev/vdb rw").unwrap();
        assert_eq!((mount.path.to_str(), mount.root.to_str()), (Some("/mnt/my data"), Some("/sub")));
        assert_eq!([mount.device_number, mount.format, mount.source], ["98:0", "ext4", "/dev/vdb"]);
    }
}
