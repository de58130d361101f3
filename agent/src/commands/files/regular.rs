//! A regular file, put together from what it held at first, given bytes and remote sources.

use std::io::{self, BufReader, Read, Seek, Write};

use anyhow::{Context, Result, bail};
use slipway_messages::{
    command::{ContentHash, File, Part, Remote},
    values::{Contents, Mode, digest},
};

use super::{
    Claim, Fetched, attributes, claim,
    downloads::{self, Downloads},
    fix_attributes, key, may_replace,
};
use crate::{
    commands::Pass,
    host::{Attributes, Entry, Host, Kind},
};

enum Piece<'a> {
    Bytes(&'a [u8]),
    Remote(&'a Remote),
}

/// A path as it was found, and the claim that Slipway is to have on it.
struct Found {
    entry: Option<Entry>,
    known: Option<Claim>,
    claim: Claim,
}

impl Found {
    fn at(pass: &Pass, file: &File) -> Result<Self> {
        let (path, entry) = (&file.path, pass.host.entry(file.path.as_path())?);
        let known: Option<Claim> = pass.journal.get(&key(path))?;
        let claim = known.clone().unwrap_or(Claim { path: path.clone(), original: None, fetched: None });
        let mut found = Self { entry, known, claim };
        let appends = file.append.is_some() || !file.append_parts.is_empty();
        if appends && !file.replaces() && found.claim.original.is_none() {
            let current = if found.regular().is_some() { pass.host.read(path.as_path())? } else { None };
            found.claim.original = Some(current.unwrap_or_default().into());
        }
        Ok(found)
    }

    fn regular(&self) -> Option<&Entry> {
        self.entry.as_ref().filter(|entry| entry.kind == Kind::File)
    }

    /// None at all if any contents will do.
    fn pieces<'a>(&'a self, file: &'a File) -> Vec<Piece<'a>> {
        let bytes = |contents: &'a Contents| Piece::Bytes(contents.bytes());
        let first = file.source.as_deref().map(Piece::Remote).or(file
            .contents
            .as_ref()
            .or(self.claim.original.as_ref())
            .map(bytes));
        let parts = file.append_parts.iter().map(|part| match part {
            Part::Contents(contents) => bytes(contents),
            Part::Source(remote) => Piece::Remote(remote),
        });
        first.into_iter().chain(file.append.as_ref().map(bytes)).chain(parts).collect()
    }

    /// Asks no server.
    fn has_its_contents(&self, host: &Host, file: &File) -> Result<bool> {
        if self.regular().is_none() {
            return Ok(false);
        }
        let current = || host.reader(file.path.as_path())?.map(BufReader::new).context("it has just been removed");
        let pieces = self.pieces(file);
        let plain = pieces.iter().map(|piece| if let Piece::Bytes(bytes) = piece { Some(*bytes) } else { None });
        let hash = match (&pieces[..], plain.collect::<Option<Vec<_>>>()) {
            ([], _) => return Ok(true),
            (_, Some(parts)) => {
                let (wanted, mut held) = (parts.concat(), Vec::new());
                current()?.take(wanted.len() as u64 + 1).read_to_end(&mut held)?;
                return Ok(held == wanted);
            }
            ([Piece::Remote(Remote { hash: Some(hash), .. })], _) => Some(hash),
            _ => self
                .claim
                .fetched
                .as_ref()
                .filter(|fetched| fetched.recipe == recipe(&pieces))
                .map(|fetched| &fetched.result),
        };
        hash.map_or(Ok(false), |hash| Ok(hash.matches(current()?)?))
    }
}

/// A new proxy or CA is no reason to fetch again, so those are left out.
fn recipe(pieces: &[Piece]) -> String {
    let digests = pieces.iter().map(|piece| match piece {
        Piece::Bytes(bytes) => digest(&Contents::from(*bytes)),
        Piece::Remote(Remote { url, headers, gzip, hash, access: _ }) => digest(&(url, headers, gzip, hash)),
    });
    digest(&digests.collect::<Vec<_>>())
}

pub fn has_its_contents(pass: &Pass, file: &File) -> Result<bool> {
    Found::at(pass, file)?.has_its_contents(pass.host, file)
}

/// With no `downloads`, it fetches what it needs.
pub fn converge(pass: &mut Pass, file: &File, downloads: Option<Downloads>) -> Result<()> {
    let (host, journal, path) = (pass.host, pass.journal, &file.path);
    let wanted = attributes(pass, file.mode, &file.user, &file.group)?;
    let found = Found::at(pass, file)?;
    match (&found.entry, found.regular()) {
        (Some(entry), _) if found.has_its_contents(host, file)? => {
            claim(pass, found.known.clone(), &found.claim)?;
            return fix_attributes(pass, path, entry, wanted);
        }
        (Some(entry), _) if file.replaces() => may_replace(pass, path, entry, file.overwrite || found.known.is_some())?,
        (Some(_), None) => bail!("{path} is not a regular file"),
        _ => {}
    }
    let attributes = Attributes {
        mode: wanted.mode.or(found.regular().map(|old| old.mode)).or(Some(Mode::PUBLIC)),
        uid: wanted.uid.or(found.regular().map(|old| old.uid)),
        gid: wanted.gid.or(found.regular().map(|old| old.gid)),
    };
    pass.promised.insert(format!("file {path}"));
    pass.fix(format!("{} {path}", if found.entry.is_some() { "rewrite" } else { "create" }), || {
        let Downloads(downloads) = downloads.map_or_else(|| downloads::fetch(file), Ok)?;
        let (pieces, has_remotes) = (found.pieces(file), !downloads.is_empty());
        if found.entry.as_ref().is_some_and(|entry| entry.kind == Kind::Directory) {
            host.remove(path.as_path())?;
        }
        host.write_with(path.as_path(), attributes, |new| {
            let mut downloads = downloads.into_iter();
            for piece in &pieces {
                match piece {
                    Piece::Bytes(bytes) => new.write_all(bytes)?,
                    Piece::Remote(_) => {
                        io::copy(&mut downloads.next().context("a source was not fetched")?, new)?;
                    }
                }
            }
            new.rewind()?;
            let result = has_remotes.then(|| ContentHash::sha256(BufReader::new(&*new))).transpose()?;
            let fetched = result.map(|result| Fetched { recipe: recipe(&pieces), result });
            // Before the rename: after a crash, what was appended must not pass for the original.
            journal.put(&key(path), &Claim { fetched, ..found.claim.clone() })
        })
    })
}
