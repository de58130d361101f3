//! Files, directories and links.

mod downloads;
mod regular;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{Account, ContentHash, Directory, File, Link},
    values::{AbsolutePath, Contents, Mode, digest},
};

use super::{Context, Pass};
use crate::host::{Attributes, Entry, Kind};

/// Says that Slipway has taken a path over.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Claim {
    path: AbsolutePath,
    /// What the file held before anything was appended to it.
    original: Option<Contents>,
    /// What its remote sources came to, so that they need not be fetched to see that nothing differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fetched: Option<Fetched>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Fetched {
    /// A digest of the file's parts, as they were asked for.
    recipe: String,
    result: ContentHash,
}

/// Stands for the id of an account that an earlier command would make.
const UNMADE: u32 = u32::MAX;

fn key(path: &AbsolutePath) -> String {
    format!("paths/{}", digest(path))
}

fn claim(pass: &Pass, known: Option<Claim>, claim: &Claim) -> Result<()> {
    if pass.applying && known.as_ref() != Some(claim) { pass.journal.put(&key(&claim.path), claim) } else { Ok(()) }
}

/// Removes what Slipway itself put under these directories, and nothing else.
pub fn remove_claimed(context: &Context, directories: &[&str]) -> Result<()> {
    for name in context.journal.keys("paths")? {
        let claim: Option<Claim> = context.journal.get(&format!("paths/{name}"))?;
        let is_inside = |claim: &Claim| directories.iter().any(|dir| claim.path.as_path().starts_with(dir));
        let Some(Claim { path, original, .. }) = claim.filter(is_inside) else { continue };
        let is_directory = context.host.entry(path.as_path())?.is_some_and(|entry| entry.kind == Kind::Directory);
        if !is_directory && original.is_none_or(|original| original.bytes().is_empty()) {
            context.host.remove_tree(path.as_path())?;
        }
        // The claim on a file that stays is what keeps an addition from being made twice.
        if !context.host.exists(path.as_path()) {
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
    let id = |kind: &str, account: &Account, found: Result<u32>| {
        found
            .or_else(|error| if pass.promised.contains(&format!("{kind} {account}")) { Ok(UNMADE) } else { Err(error) })
    };
    let uid = user.as_ref().map(|user| id("user", user, pass.host.uid(user))).transpose()?;
    Ok(Attributes { mode, uid, gid: group.as_ref().map(|group| id("group", group, pass.host.gid(group))).transpose()? })
}

fn fix_attributes(pass: &mut Pass, path: &AbsolutePath, found: &Entry, wanted: Attributes) -> Result<()> {
    let host = pass.host;
    let (mode, uid, gid) =
        (wanted.mode.unwrap_or(found.mode), wanted.uid.unwrap_or(found.uid), wanted.gid.unwrap_or(found.gid));
    if (mode, uid, gid) == (found.mode, found.uid, found.gid) {
        return Ok(());
    }
    let [uid, gid] = [uid, gid].map(|id| if id == UNMADE { "new".into() } else { id.to_string() });
    let what = format!("set {path} to {mode} {uid}:{gid} from {} {}:{}", found.mode, found.uid, found.gid);
    pass.fix(what, || host.set_attributes(path.as_path(), Attributes { mode: Some(mode), ..wanted }))
}

pub fn file(pass: &mut Pass, file: &File) -> Result<()> {
    regular::converge(pass, file, None)
}

/// A file of the agent's own making, under a name that is Slipway's.
pub fn own_file(pass: &mut Pass, path: impl AsRef<str>, contents: impl Into<Contents>) -> Result<()> {
    file(pass, &File::new(AbsolutePath::known(path), contents, Mode::PUBLIC))
}

pub fn directory(pass: &mut Pass, directory: &Directory) -> Result<()> {
    let (host, path) = (pass.host, &directory.path);
    let wanted = attributes(pass, directory.mode, &directory.user, &directory.group)?;
    match host.entry(path.as_path())? {
        Some(found) if found.kind == Kind::Directory => return fix_attributes(pass, path, &found, wanted),
        Some(found) => may_replace(pass, path, &found, directory.overwrite)?,
        None => {}
    }
    pass.fix(format!("create {path}/"), || {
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
    let is_promised = pass.promised.contains(&format!("file {}", link.target));
    if link.hard && !is_promised && target.as_ref().is_none_or(|target| target.kind == Kind::Directory) {
        bail!("there is no file at {} to link to", link.target);
    }
    // A file that is written anew is another file, to which the link must be made again.
    let target = if !is_promised { target } else { None };
    let is_right = |found: &Entry| match link.hard {
        true => target.as_ref().is_some_and(|target| target.identity == found.identity),
        false => found.kind == Kind::Symlink(link.target.clone().into()),
    };
    let found = host.entry(path.as_path())?;
    if let Some(found) = found.as_ref().filter(|found| !is_right(found)) {
        may_replace(pass, path, found, link.overwrite || known.is_some())?;
    }
    claim(pass, known, &Claim { path: path.clone(), original: None, fetched: None })?;
    if found.is_none() {
        pass.promised.insert(format!("file {path}"));
    }
    match found {
        Some(found) if is_right(&found) => fix_attributes(pass, path, &found, wanted),
        _ => pass.fix(format!("link {path} to {}", link.target), || {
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

#[test]
fn released_records_open_whole() {
    crate::released::opens::<Claim>("paths");
}
