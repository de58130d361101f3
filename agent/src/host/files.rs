//! Files under the host's root. The kernel resolves every path inside that root, so no `..` and no symlink
//! leads out of it, even one that is swapped in while we work.

use std::{
    ffi::OsStr,
    fs::{File, Permissions},
    io::{Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat, renameat},
    sys::stat::{self, SFlag, fstatat, mkdirat},
    unistd::{Gid, Uid, UnlinkatFlags, fchownat, linkat, symlinkat, unlinkat},
};
use slipway_messages::values::Mode;

use super::Host;

/// No file that the agent manages or consults is larger.
const MAX_READ: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    File,
    Directory,
    Symlink(PathBuf),
    Other,
}

/// What is at a path, without following a link there.
#[derive(Clone, Debug)]
pub struct Entry {
    pub kind: Kind,
    pub mode: Mode,
    pub uid: u32,
    pub gid: u32,
    /// Device and inode.
    pub identity: (u64, u64),
}

/// Each that is unset is left as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes {
    pub mode: Option<Mode>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl From<Mode> for Attributes {
    fn from(mode: Mode) -> Self {
        Self { mode: Some(mode), ..Self::default() }
    }
}

fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).with_context(|| format!("{} names no file", path.display()))
}

fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}

fn set(file: &File, attributes: Attributes) -> std::io::Result<()> {
    let now = file.metadata()?;
    let (uid, gid) = (attributes.uid.filter(|uid| *uid != now.uid()), attributes.gid.filter(|gid| *gid != now.gid()));
    if uid.is_some() || gid.is_some() {
        fchown(file, uid, gid)?;
    }
    // After the owner, since changing that clears the setuid bit.
    attributes.mode.map_or(Ok(()), |mode| file.set_permissions(Permissions::from_mode(mode.bits())))
}

impl Host {
    /// Opens what is there; a FIFO does not make it wait.
    pub(super) fn open(&self, path: impl AsRef<Path>, flags: OFlag) -> nix::Result<File> {
        let how = OpenHow::new()
            .flags(flags | OFlag::O_CLOEXEC | OFlag::O_NOCTTY | OFlag::O_NONBLOCK)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT);
        loop {
            match openat2(&self.root, path.as_ref(), how) {
                // The kernel asks for another try when a rename or mount elsewhere raced with a `..`.
                Err(Errno::EAGAIN) => std::thread::yield_now(),
                result => return result.map(File::from),
            }
        }
    }

    pub(super) fn open_if_there(&self, path: &Path, flags: OFlag) -> Result<Option<File>> {
        match self.open(path, flags) {
            Ok(file) => Ok(Some(file)),
            Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(None),
            Err(Errno::ENOSYS) => bail!("this kernel has no openat2; the agent needs Linux 5.6 or later"),
            Err(error) => Err(std::io::Error::from(error)).with_context(|| cannot("open", path)),
        }
    }

    pub fn reader(&self, path: impl AsRef<Path>) -> Result<Option<File>> {
        self.open_if_there(path.as_ref(), OFlag::O_RDONLY)
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        let path = path.as_ref();
        let Some(file) = self.open_if_there(path, OFlag::O_RDONLY)? else { return Ok(None) };
        let mut bytes = Vec::new();
        file.take(MAX_READ + 1).read_to_end(&mut bytes).with_context(|| cannot("read", path))?;
        if bytes.len() as u64 > MAX_READ {
            bail!("{} is larger than the limit of 64 MiB", path.display());
        }
        Ok(Some(bytes))
    }

    /// For facts, where unreadable, absent and empty all mean "not known".
    pub fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        let bytes = self.read(path).ok()??;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// The names in a directory, sorted. An absent directory has none.
    pub fn list(&self, path: impl AsRef<Path>) -> Result<Vec<String>> {
        let Some(directory) = self.open_if_there(path.as_ref(), OFlag::O_DIRECTORY)? else { return Ok(Vec::new()) };
        let entries = Dir::from_fd(directory.into())?.into_iter();
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<Result<Vec<_>>>().with_context(|| cannot("list", path.as_ref()))?;
        names.retain(|name| name != "." && name != "..");
        names.sort();
        Ok(names)
    }

    pub fn entry(&self, path: impl AsRef<Path>) -> Result<Option<Entry>> {
        let (parent, name) = split(path.as_ref())?;
        let Some(parent) = self.open_if_there(parent, OFlag::O_DIRECTORY)? else { return Ok(None) };
        let stat = match fstatat(&parent, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => return Ok(None),
            result => result.with_context(|| cannot("look at", path.as_ref()))?,
        };
        let kind = match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
            SFlag::S_IFREG => Kind::File,
            SFlag::S_IFDIR => Kind::Directory,
            SFlag::S_IFLNK => Kind::Symlink(readlinkat(&parent, name)?.into()),
            _ => Kind::Other,
        };
        let (mode, identity) = (Mode::from_bits(stat.st_mode), (stat.st_dev, stat.st_ino));
        Ok(Some(Entry { kind, mode, uid: stat.st_uid, gid: stat.st_gid, identity }))
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        matches!(self.entry(path), Ok(Some(_)))
    }

    /// Opens a directory, making it with `mode`, and its parents, where they are missing.
    pub fn make_directory(&self, path: impl AsRef<Path>, mode: Mode) -> Result<File> {
        let path = path.as_ref();
        if let Some(directory) = self.open_if_there(path, OFlag::O_DIRECTORY)? {
            return Ok(directory);
        }
        let (parent, name) = self.parent_of(path)?;
        let made = mkdirat(&parent, name, stat::Mode::from_bits_truncate(mode.bits()));
        if made != Err(Errno::EEXIST) {
            made.with_context(|| cannot("make the directory", path))?;
        }
        let directory = self.open_if_there(path, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW).ok().flatten();
        let directory =
            directory.with_context(|| format!("{} is in the way: it leads to no directory", path.display()))?;
        set(&directory, mode.into())?;
        parent.sync_all()?;
        Ok(directory)
    }

    fn parent_of<'a>(&self, path: &'a Path) -> Result<(File, &'a OsStr)> {
        let (parent, name) = split(path)?;
        Ok((self.make_directory(parent, Mode::PUBLIC_DIRECTORY)?, name))
    }

    /// Has `make` create something beside `path`, and then puts it there in one step that survives a power cut.
    fn replace(&self, path: &Path, make: impl FnOnce(&File, &str) -> Result<()>) -> Result<()> {
        let (parent, name) = self.parent_of(path)?;
        // The same each time, so that what a crash leaves is cleared by the next try.
        let temporary = format!(".slipway-{}", &slipway_messages::values::digest(&name.as_encoded_bytes())[..16]);
        let discard = || unlinkat(&parent, temporary.as_str(), UnlinkatFlags::NoRemoveDir).ok();
        discard();
        let result = make(&parent, &temporary).and_then(|()| Ok(renameat(&parent, temporary.as_str(), &parent, name)?));
        if result.is_err() {
            discard();
        }
        result.and_then(|()| Ok(parent.sync_all()?)).with_context(|| cannot("write", path))
    }

    /// Writes atomically. With no mode given, the file is private.
    pub fn write(&self, path: impl AsRef<Path>, bytes: &[u8], attributes: impl Into<Attributes>) -> Result<()> {
        self.write_with(path, attributes, |file| Ok(file.write_all(bytes)?))
    }

    /// For what is too large to hold in memory. If `fill` fails, the path is left as it was.
    pub fn write_with(
        &self,
        path: impl AsRef<Path>,
        attributes: impl Into<Attributes>,
        fill: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        self.replace(path.as_ref(), |parent, name| {
            let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let mut file = File::from(openat(parent, name, flags, stat::Mode::from_bits_truncate(0o600))?);
            fill(&mut file)?;
            set(&file, attributes.into())?;
            Ok(file.sync_all()?)
        })
    }

    /// For /proc/sys, whose files cannot be replaced.
    pub fn write_in_place(&self, path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        let file = self.open(&path, OFlag::O_WRONLY | OFlag::O_TRUNC).map_err(std::io::Error::from);
        file.and_then(|mut file| file.write_all(bytes)).with_context(|| cannot("write", path.as_ref()))
    }

    pub fn symlink(&self, path: impl AsRef<Path>, target: &str) -> Result<()> {
        self.replace(path.as_ref(), |parent, name| Ok(symlinkat(target, parent, name)?))
    }

    pub fn hard_link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        let (target_parent, target_name) = split(target.as_ref())?;
        let target_parent =
            self.open(target_parent, OFlag::O_DIRECTORY).with_context(|| cannot("find", target.as_ref()))?;
        self.replace(path.as_ref(), |parent, name| {
            Ok(linkat(&target_parent, target_name, parent, name, AtFlags::empty())?)
        })
    }

    /// A symlink has no mode, so only its owner is set.
    pub fn set_attributes(&self, path: impl AsRef<Path>, attributes: Attributes) -> Result<()> {
        let path = path.as_ref();
        let result = match self.open(path, OFlag::O_RDONLY | OFlag::O_NOFOLLOW) {
            Err(Errno::ELOOP) => {
                let (parent, name) = self.parent_of(path)?;
                let (uid, gid) = (attributes.uid.map(Uid::from), attributes.gid.map(Gid::from));
                fchownat(&parent, name, uid, gid, AtFlags::AT_SYMLINK_NOFOLLOW).map_err(Into::into)
            }
            opened => opened.map_err(Into::into).and_then(|file| set(&file, attributes)),
        };
        result.with_context(|| cannot("set the mode or owner of", path))
    }

    /// Removes a file, a link or an empty directory, if there is one.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let Some(entry) = self.entry(&path)? else { return Ok(()) };
        let (parent, name) = self.parent_of(path.as_ref())?;
        let flag = if entry.kind == Kind::Directory { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
        unlinkat(&parent, name, flag).with_context(|| cannot("remove", path.as_ref()))?;
        Ok(parent.sync_all()?)
    }

    /// Opens, or makes, a file to hold a lock on.
    pub fn lock_file(&self, path: impl AsRef<Path>) -> Result<File> {
        let (parent, name) = self.parent_of(path.as_ref())?;
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let file = openat(&parent, name, flags, stat::Mode::from_bits_truncate(0o600));
        Ok(file.with_context(|| cannot("open", path.as_ref()))?.into())
    }

    /// Whether a device can be opened for reading and writing. None if it is not there.
    pub fn can_open(&self, device: &str) -> Option<bool> {
        match self.open(device, OFlag::O_RDWR) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ENODEV | Errno::ENXIO) => None,
            result => Some(result.is_ok()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn no_symlink_leads_out_of_the_root() {
        let scratch = tempfile::tempdir().unwrap();
        let (root, outside) = (scratch.path().join("root"), scratch.path().join("outside"));
        fs::create_dir_all(root.join("outside")).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("secret"), "kept").unwrap();
        symlink("../outside", root.join("relative")).unwrap();
        symlink(&outside, root.join("absolute")).unwrap();
        symlink(outside.join("secret"), root.join("last")).unwrap();
        let host = Host::new(Some(&root)).unwrap();

        assert_eq!(host.read("/last").unwrap(), None);
        host.write("/last", b"new", Mode::PUBLIC).unwrap();
        host.write("/relative/secret", b"new", Mode::PUBLIC).unwrap();
        assert!(host.write("/absolute/secret", b"new", Mode::PUBLIC).is_err());
        assert!(host.hard_link("/stolen", "/absolute/secret").is_err());

        assert_eq!(fs::read(root.join("outside/secret")).unwrap(), b"new");
        assert_eq!(fs::read(outside.join("secret")).unwrap(), b"kept");
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    }

    #[test]
    fn a_reader_of_the_old_file_never_sees_a_mix() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(Some(root.path())).unwrap();
        host.write("/f", b"old", Mode::PUBLIC).unwrap();
        let reader = File::open(root.path().join("f")).unwrap();
        host.write("/f", b"new", Mode::PUBLIC).unwrap();
        assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
        assert_eq!(host.list("/").unwrap(), ["f"]);
    }
}
