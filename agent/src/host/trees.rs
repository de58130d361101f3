//! Moving a directory's contents to another filesystem, on the running machine.

use std::{
    fs::{self, Metadata},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use super::{Host, Program};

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

    /// A process that has something under `directory` open, or works there.
    pub fn process_using(&self, directory: &Path) -> Result<Option<String>> {
        for pid in self.list("/proc")?.iter().filter(|name| name.parse::<u32>().is_ok()) {
            let open =
                fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().map(|entry| entry.path());
            let mut links = open.chain(["cwd", "exe"].map(|link| format!("/proc/{pid}/{link}").into()));
            if links.any(|link| fs::read_link(link).is_ok_and(|target| target.starts_with(directory))) {
                let name = self.text(format!("/proc/{pid}/comm")).unwrap_or_default();
                return Ok(Some(format!("{name} (process {pid})")));
            }
        }
        Ok(None)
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
