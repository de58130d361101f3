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
        let mounts = self.mounts()?;
        let holder = mounts
            .iter()
            .filter(|mount| directory.starts_with(&mount.path))
            .max_by_key(|mount| mount.path.as_os_str().len());
        let inside =
            holder.and_then(|holder| Some((holder, holder.root.join(directory.strip_prefix(&holder.path).ok()?))));
        let shows_it = |mount: MountInfo| {
            let mut layers = mount.options.split([',', '=', ':']).filter(|_| mount.format == "overlay");
            layers.any(|layer| Path::new(layer).starts_with(directory))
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
            if has_it_mounted || links.any(|link| fs::read_link(link).is_ok_and(|target| target.starts_with(directory)))
            {
                let name = self.text(format!("/proc/{pid}/comm")).unwrap_or_default();
                return Ok(Some(format!(
                    "{name} (process {pid}){}",
                    if has_it_mounted { ", through a mount," } else { "" }
                )));
            }
        }
        Ok(None)
    }

    /// Removes all that is in `directory`, unless anything is mounted below it.
    pub fn empty_directory(&self, directory: &Path) -> Result<()> {
        if let Some(mount) =
            self.mounts()?.iter().find(|mount| mount.path.starts_with(directory) && mount.path != directory)
        {
            bail!("{} is a mount point, and nothing is deleted across one", mount.path.display());
        }
        self.remove_below(directory)
    }

    fn remove_below(&self, directory: &Path) -> Result<()> {
        for path in self.list(directory)?.iter().map(|name| directory.join(name)) {
            if self.entry(&path)?.is_some_and(|entry| entry.kind == super::Kind::Directory) {
                self.remove_below(&path)?;
            }
            self.remove(path)?;
        }
        Ok(())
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

    /// Empties `original`, entry by entry, of what has a twin in `copy`. It stops at anything that changed since
    /// it was copied, and does not cross into another filesystem.
    pub fn remove_copied(&self, original: &Path, copy: &Path) -> Result<()> {
        assert!(self.is_live(), "trees are moved only on the running machine");
        let filesystem = fs::metadata(original)?.dev();
        for entry in fs::read_dir(original)? {
            let entry = entry?;
            let (path, twin, found) = (entry.path(), copy.join(entry.file_name()), entry.metadata()?);
            let copied = match fs::symlink_metadata(&twin) {
                Err(error) if error.kind() == ErrorKind::NotFound => false,
                other => is_twin(&found, &other?),
            };
            if !copied || (found.is_dir() && found.dev() != filesystem) {
                bail!("{} changed after it was copied, so it is kept\nhelp: move it away", path.display());
            }
            if found.is_dir() {
                self.remove_copied(&path, &twin)?;
            }
            let removed = if found.is_dir() { fs::remove_dir(&path) } else { fs::remove_file(&path) };
            removed.with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }
}

fn is_twin(original: &Metadata, copy: &Metadata) -> bool {
    // A filesystem that keeps only whole seconds has dropped the rest.
    let same_time = original.mtime() == copy.mtime() && [original.mtime_nsec(), 0].contains(&copy.mtime_nsec());
    original.file_type() == copy.file_type() && (original.is_dir() || (original.len() == copy.len() && same_time))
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
