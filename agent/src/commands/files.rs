//! Files, directories and links.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{Account, Directory, File, Link},
    values::{AbsolutePath, Contents, Mode, digest},
};

use super::{Context, Pass};
use crate::host::{Attributes, Entry, Kind};

/// Says that Slipway has taken a path over.
#[derive(PartialEq, Serialize, Deserialize)]
struct Claim {
    path: AbsolutePath,
    /// What the file held before anything was appended to it.
    original: Option<Contents>,
}

fn key(path: &AbsolutePath) -> String {
    format!("paths/{}", digest(path))
}

/// Stored before the path is changed: after a crash, what was appended must not pass for the original.
fn claim(pass: &Pass, known: Option<Claim>, path: &AbsolutePath, original: Option<Contents>) -> Result<()> {
    let claim = Claim { path: path.clone(), original };
    if pass.applying && known.as_ref() != Some(&claim) { pass.journal.put(&key(path), &claim) } else { Ok(()) }
}

/// Removes what Slipway itself put under these directories, and nothing else.
pub fn remove_claimed(context: &Context, directories: &[&str]) -> Result<()> {
    for name in context.journal.keys("paths")? {
        let claim: Option<Claim> = context.journal.get(&format!("paths/{name}"))?;
        if let Some(Claim { path, .. }) =
            claim.filter(|claim| directories.iter().any(|dir| claim.path.as_path().starts_with(dir)))
        {
            context.host.remove(path.as_path())?;
            context.journal.remove(&key(&path))?;
        }
    }
    Ok(())
}

/// Refuses to replace what is at a path unless that is allowed. A directory with contents never is.
fn may_replace(pass: &Pass, path: &AbsolutePath, found: &Entry, allowed: bool) -> Result<()> {
    match found.kind {
        Kind::Directory if !pass.host.list(path.as_path())?.is_empty() => {
            bail!("{path} is a directory with contents, which is never replaced\nhelp: move it away")
        }
        _ if !allowed => bail!(
            "{path} is already there, and differs\nhelp: move it away; or, if the entry for it is yours, set `overwrite`"
        ),
        _ => Ok(()),
    }
}

fn attributes(pass: &Pass, mode: Option<Mode>, user: &Option<Account>, group: &Option<Account>) -> Result<Attributes> {
    let uid = user.as_ref().map(|user| pass.host.uid(user)).transpose()?;
    Ok(Attributes { mode, uid, gid: group.as_ref().map(|group| pass.host.gid(group)).transpose()? })
}

fn mend_attributes(pass: &mut Pass, path: &AbsolutePath, found: &Entry, wanted: Attributes) -> Result<()> {
    let host = pass.host;
    let (mode, uid, gid) =
        (wanted.mode.unwrap_or(found.mode), wanted.uid.unwrap_or(found.uid), wanted.gid.unwrap_or(found.gid));
    if (mode, uid, gid) == (found.mode, found.uid, found.gid) {
        return Ok(());
    }
    let what = format!("set {path} to {mode} {uid}:{gid} from {} {}:{}", found.mode, found.uid, found.gid);
    pass.mend(what, || host.set_attributes(path.as_path(), Attributes { mode: Some(mode), ..wanted }))
}

pub fn file(pass: &mut Pass, file: &File) -> Result<()> {
    let (host, path) = (pass.host, &file.path);
    let wanted = attributes(pass, file.mode, &file.user, &file.group)?;
    let known: Option<Claim> = pass.journal.get(&key(path))?;
    let found = host.entry(path.as_path())?;
    let regular = found.as_ref().filter(|found| found.kind == Kind::File);
    let current = if regular.is_some() { host.read(path.as_path())? } else { None };

    let recorded = known.as_ref().and_then(|claim| claim.original.clone());
    let original = match (&file.contents, &file.append) {
        (None, Some(_)) => recorded.or_else(|| Some(current.clone().unwrap_or_default().into())),
        _ => recorded,
    };
    let base =
        file.contents.as_ref().or(original.as_ref()).map_or(current.as_deref().unwrap_or_default(), Contents::bytes);
    let bytes = [base, file.append.as_ref().map_or(&[], Contents::bytes)].concat();

    if let Some(found) = regular.filter(|_| current.as_ref() == Some(&bytes)) {
        claim(pass, known, path, original)?;
        return mend_attributes(pass, path, found, wanted);
    }
    match &found {
        Some(_) if file.contents.is_none() && regular.is_none() => bail!("{path} is not a regular file"),
        Some(found) if file.contents.is_some() => may_replace(pass, path, found, file.overwrite || known.is_some())?,
        _ => {}
    }
    claim(pass, known, path, original)?;
    let attributes = Attributes {
        mode: wanted.mode.or(regular.map(|old| old.mode)).or(Some(Mode::PUBLIC)),
        uid: wanted.uid.or(regular.map(|old| old.uid)),
        gid: wanted.gid.or(regular.map(|old| old.gid)),
    };
    pass.mend(format!("{} {path}", if found.is_some() { "rewrite" } else { "create" }), || {
        if found.as_ref().is_some_and(|found| found.kind == Kind::Directory) {
            host.remove(path.as_path())?;
        }
        host.write(path.as_path(), &bytes, attributes)
    })
}

/// A file of the agent's own making, under a name that is Slipway's.
pub fn own_file(pass: &mut Pass, path: impl AsRef<str>, contents: impl Into<Contents>) -> Result<()> {
    file(pass, &File::new(AbsolutePath::known(path), contents, Mode::PUBLIC))
}

pub fn directory(pass: &mut Pass, directory: &Directory) -> Result<()> {
    let (host, path) = (pass.host, &directory.path);
    let wanted = attributes(pass, directory.mode, &directory.user, &directory.group)?;
    match host.entry(path.as_path())? {
        Some(found) if found.kind == Kind::Directory => return mend_attributes(pass, path, &found, wanted),
        Some(found) => may_replace(pass, path, &found, directory.overwrite)?,
        None => {}
    }
    pass.mend(format!("create {path}/"), || {
        host.remove(path.as_path())?;
        host.make_directory(path.as_path(), wanted.mode.unwrap_or(Mode::PUBLIC_DIRECTORY))?;
        host.set_attributes(path.as_path(), wanted)
    })
}

pub fn link(pass: &mut Pass, link: &Link) -> Result<()> {
    let (host, path) = (pass.host, &link.path);
    // A hard link's owner is its target's, so Ignition leaves it alone.
    let wanted = if link.hard { Attributes::default() } else { attributes(pass, None, &link.user, &link.group)? };
    let known: Option<Claim> = pass.journal.get(&key(path))?;
    let target = if link.hard {
        host.entry(link.target.parse::<AbsolutePath>().map_err(anyhow::Error::msg)?.as_path())?
    } else {
        None
    };
    let is_right = |found: &Entry| match link.hard {
        true => target.as_ref().is_some_and(|target| target.identity == found.identity),
        false => found.kind == Kind::Symlink(link.target.clone().into()),
    };
    let found = host.entry(path.as_path())?;
    if let Some(found) = found.as_ref().filter(|found| !is_right(found)) {
        may_replace(pass, path, found, link.overwrite || known.is_some())?;
    }
    claim(pass, known, path, None)?;
    match found {
        Some(found) if is_right(&found) => mend_attributes(pass, path, &found, wanted),
        _ => pass.mend(format!("link {path} to {}", link.target), || {
            if found.is_some_and(|found| found.kind == Kind::Directory) {
                host.remove(path.as_path())?;
            }
            match link.hard {
                true => host.hard_link(path.as_path(), &link.target),
                false => host
                    .symlink(path.as_path(), &link.target)
                    .and_then(|()| host.set_attributes(path.as_path(), wanted)),
            }
        }),
    }
}

/// Masks a unit. A unit file that is not Slipway's is not replaced for it.
pub fn mask(pass: &mut Pass, path: AbsolutePath) -> Result<()> {
    let overwrite = pass.host.entry(path.as_path())?.is_none_or(|found| found.kind != Kind::File);
    link(pass, &Link { path, target: "/dev/null".into(), hard: false, user: None, group: None, overwrite })
}
