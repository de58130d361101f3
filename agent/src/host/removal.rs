//! Deleting trees, and telling which directories are safe to empty. No link is followed, and no mount is entered.

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{OFlag, OpenHow, ResolveFlag, openat2},
    unistd::{UnlinkatFlags, unlinkat},
};

use super::{Host, Kind, MountInfo};

impl Host {
    /// Where a path leads, as the table of mounts would spell it. One that leads nowhere stays as it is.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        if self.is_live() { path.canonicalize().unwrap_or(path.into()) } else { path.into() }
    }

    pub fn is_mount_point(&self, path: &Path) -> Result<bool> {
        let path = self.resolve(path);
        Ok(self.mounts()?.iter().any(|mount| mount.path == path))
    }

    /// A mount at or below a path. A link there is not followed.
    pub fn mount_within(&self, path: &Path) -> Result<Option<PathBuf>> {
        let path = self.resolve(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default());
        Ok(self.mounts()?.into_iter().map(|mount| mount.path).find(|mount| mount.starts_with(&path)))
    }

    /// Whether a link or a bind mount gives the directory another name, under which it may be put to another use.
    pub fn is_shared(&self, directory: &Path) -> Result<bool> {
        Ok(self.resolve(directory) != directory || is_bound(directory, &self.mounts()?))
    }

    /// Empties a directory of Slipway's own. One that leads elsewhere is refused, since what is there is not.
    pub fn empty_directory(&self, directory: &Path) -> Result<()> {
        let is_link = self.entry(directory)?.is_some_and(|entry| matches!(entry.kind, Kind::Symlink(_)));
        ensure!(
            !is_link && !self.is_mount_point(directory)?,
            "{} is a link or a mount point, so it is not emptied\nhelp: make it a plain directory",
            directory.display()
        );
        let is_empty = self.remove_contents(directory)?;
        ensure!(
            is_empty,
            "something is mounted in {}, so it cannot be emptied\nhelp: unmount that",
            directory.display()
        );
        Ok(())
    }

    /// Removes all that is in a directory, but for mounts and the way to them. False if there were any.
    pub fn remove_contents(&self, directory: &Path) -> Result<bool> {
        let Some(opened) = self.open_if_there(directory, OFlag::O_DIRECTORY)? else { return Ok(true) };
        let is_empty = remove_entries(&opened).with_context(|| format!("cannot empty {}", directory.display()))?;
        opened.sync_all()?;
        Ok(is_empty)
    }

    /// Removes a file, a link, or a directory with its contents, but for mounts and the way to them.
    pub fn remove_tree(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let (parent, name) = path.parent().zip(path.file_name()).context("the root is never removed")?;
        if self.exists(path)
            && let Some(parent) = self.open_if_there(parent, OFlag::O_DIRECTORY)?
        {
            remove_entry(&parent, name).with_context(|| format!("cannot remove {}", path.display()))?;
            parent.sync_all()?;
        }
        Ok(())
    }
}

fn remove_entries(directory: &File) -> std::io::Result<bool> {
    let entries = Dir::from_fd(directory.try_clone()?.into())?.into_iter();
    let names = entries.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    let mut is_empty = true;
    for name in names.collect::<nix::Result<Vec<_>>>()?.iter().filter(|name| *name != "." && *name != "..") {
        is_empty &= remove_entry(directory, name)?;
    }
    Ok(is_empty)
}

/// Whether it is gone. The kernel tells a mount, also a bind mount of the same filesystem, which no device number does.
fn remove_entry(parent: &File, name: &OsStr) -> std::io::Result<bool> {
    let mut removed = unlinkat(parent, name, UnlinkatFlags::NoRemoveDir);
    if removed == Err(Errno::EISDIR) {
        let how = OpenHow::new()
            .flags(OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_NO_XDEV | ResolveFlag::RESOLVE_NO_SYMLINKS);
        removed = match openat2(parent, name, how).map(File::from) {
            Ok(directory) if remove_entries(&directory)? => unlinkat(parent, name, UnlinkatFlags::RemoveDir),
            Ok(_) => return Ok(false),
            Err(error) => Err(error),
        };
    }
    match removed {
        Ok(()) | Err(Errno::ENOENT) => Ok(true),
        Err(Errno::EBUSY | Errno::EXDEV) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Whether the directory is a bind mount, or another mount shows some or all of it.
fn is_bound(directory: &Path, mounts: &[MountInfo]) -> bool {
    let Some((holder, inside)) = super::mounts::holder_of(directory, mounts) else { return false };
    let overlaps = |other: &&MountInfo| other.root.starts_with(&inside) || inside.starts_with(&other.root);
    let mut views = mounts.iter().filter(|other| other.device_number == holder.device_number).filter(overlaps);
    (holder.path == directory && holder.root != Path::new("/")) || views.any(|other| other.path != holder.path)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_directory_is_bound_if_any_of_it_has_another_path() {
        let is_bound_by = |mounts: &[&str]| {
            let lines = ["8:1 / /"].iter().chain(mounts).map(|mount| format!("1 1 {mount} rw - ext4 /dev/x rw"));
            let mounts: Vec<_> = lines.filter_map(|line| crate::host::mounts::parse(&line)).collect();
            is_bound(Path::new("/var/lib/etcd"), &mounts)
        };
        for mounts in [&[][..], &["8:2 / /var/lib/etcd"], &["8:2 /var /var"], &["8:1 /srv /mnt"]] {
            assert!(!is_bound_by(mounts), "{mounts:?}");
        }
        for mounts in [
            &["8:2 / /data", "8:2 / /var/lib/etcd"][..],
            &["8:2 / /data", "8:2 / /var/lib"],
            &["8:2 /etcd /var/lib/etcd"],
            &["8:1 /var/lib/etcd/backups /backups"],
        ] {
            assert!(is_bound_by(mounts), "{mounts:?}");
        }
    }

    #[test]
    fn nothing_is_emptied_through_a_link() {
        let (scratch, host) = (tempfile::tempdir().unwrap(), Host::new(None).unwrap());
        let [data, own, link] = ["data", "own", "link"].map(|name| scratch.path().join(name));
        [&data, &own.join("d")].iter().for_each(|directory| fs::create_dir_all(directory).unwrap());
        fs::write(data.join("kept"), "").unwrap();
        fs::write(own.join("d").join(OsStr::from_bytes(b"not UTF-8: \xff")), "").unwrap();
        [&link, &own.join("d/link")].iter().for_each(|link| symlink(&data, link).unwrap());

        assert!(host.empty_directory(&link).unwrap_err().to_string().contains("is a link"));
        host.empty_directory(&own).unwrap();
        host.remove_tree(&link).unwrap();
        assert_eq!(host.list(scratch.path()).unwrap(), ["data", "own"]);
        assert_eq!([&data, &own].map(|directory| host.list(directory).unwrap().len()), [1, 0]);
    }
}
