//! Moving a directory's contents to another filesystem, on the running machine.

use std::{
    collections::HashSet,
    fs::{self, Metadata},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use super::{Host, MountInfo, Program, mounts};

impl Host {
    /// Whether there is anything under `directory` but empty directories.
    pub fn holds_data(&self, directory: impl AsRef<Path>) -> Result<bool> {
        let directory = directory.as_ref();
        for name in self.list(directory)? {
            let path = directory.join(name);
            let is_directory = self.entry(&path)?.is_some_and(|entry| entry.kind == super::Kind::Directory);
            if !is_directory || self.holds_data(&path)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A process that has something under `directory` open, works there, or has it mounted as a container does.
    pub fn process_using(&self, directory: &Path) -> Result<Option<String>> {
        let (mounts, resolved) = (self.mounts()?, self.resolve(directory));
        let inside = mounts::holder_of(&resolved, &mounts);
        // A container knows it by the name that it was mounted under.
        let is_inside = |path: &Path| path.starts_with(directory) || path.starts_with(&resolved);
        let shows_it = |mount: MountInfo| {
            let mut layers = mount.options.split([',', '=', ':']);
            (mount.format == "overlay" && layers.any(|layer| is_inside(Path::new(layer))))
                || inside.as_ref().is_some_and(|(holder, inside)| {
                    mount.device_number == holder.device_number
                        && mount.root.starts_with(inside)
                        && mount.path != holder.path
                })
        };
        let mut namespaces = HashSet::new();
        for pid in self.list("/proc")?.iter().filter(|name| name.parse::<u32>().is_ok()) {
            let open =
                fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().map(|entry| entry.path());
            let mut links = open.chain(["cwd", "exe"].map(|link| format!("/proc/{pid}/{link}").into()));
            let has_it_mounted = fs::read_link(format!("/proc/{pid}/ns/mnt")).is_ok_and(|own| namespaces.insert(own))
                && self
                    .text(format!("/proc/{pid}/mountinfo"))
                    .unwrap_or_default()
                    .lines()
                    .filter_map(mounts::parse)
                    .any(shows_it);
            if has_it_mounted || links.any(|link| fs::read_link(link).is_ok_and(|target| is_inside(&target))) {
                let name = self.text(format!("/proc/{pid}/comm")).unwrap_or_default();
                return Ok(Some(format!(
                    "{name} (process {pid}){}",
                    if has_it_mounted { ", through a mount," } else { "" }
                )));
            }
        }
        Ok(None)
    }

    /// Moves to `aside` all that is in `copy` and has no counterpart in `original`.
    pub fn set_aside_orphans(&self, copy: &Path, original: &Path, aside: &Path) -> Result<()> {
        for entry in fs::read_dir(copy)?.collect::<Result<Vec<_>, _>>()?.iter().filter(|entry| entry.path() != aside) {
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            match fs::symlink_metadata(original.join(&name)).ok().filter(|found| found.file_type() == kind) {
                Some(_) if kind.is_dir() => {
                    self.set_aside_orphans(&entry.path(), &original.join(&name), &aside.join(&name))?
                }
                Some(_) => {}
                None => {
                    let places = std::iter::successors(Some(aside.join(&name)), |taken| {
                        Some(taken.with_added_extension("again"))
                    });
                    let place = places
                        .into_iter()
                        .find(|place| fs::symlink_metadata(place).is_err())
                        .context("no name is free")?;
                    fs::create_dir_all(aside).and_then(|()| fs::rename(entry.path(), place))?;
                }
            }
        }
        Ok(())
    }

    /// Copies what is in `from` into `to`, with owners, modes, times, links and extended attributes.
    pub fn copy_tree(&self, from: &Path, to: &Path) -> Result<()> {
        assert!(self.is_live(), "trees are moved only on the running machine");
        let options = ["--archive", "--one-file-system", "--remove-destination", "--no-target-directory", "--"];
        let arguments = options.map(Path::new).into_iter().chain([from, to]);
        Program::new("cp", arguments).timeout(Duration::from_secs(6 * 3600)).run().map(drop)
    }

    /// Empties `original`, entry by entry, of what is the same in `copy`. It stops at anything that changed since
    /// it was copied, and touches nothing if something is mounted in it.
    pub fn remove_copied(&self, original: &Path, copy: &Path) -> Result<()> {
        let names = fs::read_dir(original)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
        names.iter().try_for_each(|name| self.refuse_mounts(&original.join(name)))?;
        names.iter().try_for_each(|name| remove_copied(&original.join(name), &copy.join(name)))
    }

    /// Moves a file, a link or a tree to any filesystem. It can be repeated.
    pub fn move_tree(&self, from: &Path, to: &Path) -> Result<()> {
        self.refuse_mounts(from)?;
        self.copy_tree(from, to)?;
        nix::unistd::syncfs(fs::File::open(to.parent().unwrap_or(to))?)?;
        remove_copied(from, to)
    }

    /// `cp --one-file-system` and device numbers both miss a bind mount of the same filesystem.
    pub fn refuse_mounts(&self, tree: &Path) -> Result<()> {
        assert!(self.is_live(), "trees are moved only on the running machine");
        let Some(mount) = self.mount_within(tree)? else { return Ok(()) };
        bail!("{} is a mount point, and nothing is moved across one\nhelp: unmount it", mount.display())
    }
}

fn remove_copied(path: &Path, copy: &Path) -> Result<()> {
    let found = fs::symlink_metadata(path)?;
    let copied = match fs::symlink_metadata(copy) {
        Err(error) if error.kind() == ErrorKind::NotFound => false,
        other => is_copy(&found, &other?),
    };
    if !copied {
        bail!("{} changed after it was copied, so it is kept\nhelp: move it away", path.display());
    }
    if found.is_dir() {
        for entry in fs::read_dir(path)? {
            let name = entry?.file_name();
            remove_copied(&path.join(&name), &copy.join(&name))?;
        }
    }
    let removed = if found.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
    removed.with_context(|| format!("cannot remove {}", path.display()))
}

fn is_copy(original: &Metadata, copy: &Metadata) -> bool {
    // A filesystem that keeps only whole seconds has dropped the rest.
    let same_time = original.mtime() == copy.mtime() && [original.mtime_nsec(), 0].contains(&copy.mtime_nsec());
    // Through a link, a file would pass for its own copy.
    let is_another = (original.dev(), original.ino()) != (copy.dev(), copy.ino());
    is_another
        && original.file_type() == copy.file_type()
        && (original.is_dir() || (original.len() == copy.len() && same_time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_original_has_lost_is_set_aside_in_the_copy() {
        let (from, to, host) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap(), Host::new(None).unwrap());
        fs::create_dir(from.path().join("d")).unwrap();
        ["d/kept", "d/rotated"].iter().for_each(|name| fs::write(from.path().join(name), name).unwrap());
        host.copy_tree(from.path(), to.path()).unwrap();
        fs::remove_file(from.path().join("d/rotated")).unwrap();
        for _ in 0..2 {
            host.set_aside_orphans(to.path(), from.path(), &to.path().join("aside")).unwrap();
            assert_eq!(["d", "aside/d"].map(|name| host.list(to.path().join(name)).unwrap()), [["kept"], ["rotated"]]);
        }
    }

    #[test]
    fn a_file_is_not_its_own_copy() {
        let (from, to, host) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap(), Host::new(None).unwrap());
        fs::write(from.path().join("f"), "only").unwrap();
        std::os::unix::fs::symlink(from.path(), to.path().join("link")).unwrap();
        assert!(host.remove_copied(from.path(), &to.path().join("link")).is_err());
        assert_eq!(host.list(from.path()).unwrap(), ["f"]);
    }

    #[test]
    fn keeps_a_file_that_changed_after_it_was_copied() {
        let (from, to, host) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap(), Host::new(None).unwrap());
        fs::create_dir(from.path().join("d")).unwrap();
        fs::write(from.path().join("d/f"), "old").unwrap();
        host.copy_tree(from.path(), to.path()).unwrap();
        fs::write(from.path().join("d/f"), "newer").unwrap();

        assert!(host.remove_copied(from.path(), to.path()).unwrap_err().to_string().contains("d/f changed"));
        assert_eq!(fs::read(from.path().join("d/f")).unwrap(), b"newer");

        host.copy_tree(from.path(), to.path()).unwrap();
        host.remove_copied(from.path(), to.path()).unwrap();
        assert!(host.list(from.path()).unwrap().is_empty());
        assert_eq!(fs::read(to.path().join("d/f")).unwrap(), b"newer");
    }
}
