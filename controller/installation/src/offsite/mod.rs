//! Copies of an installation in a bucket or a directory.
//!
//! All is encrypted by age to the installation's key, and only that key with the passphrase. So the controller never
//! has the passphrase, and a snapshot is sent once however many backups name it.

mod remote;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufReader, Read, Seek, Write},
    path::{Path, PathBuf},
};

use age::secrecy::ExposeSecret;
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
pub use remote::Remote;
use slipway_messages::values::{Secret, Sha256, digest};

use crate::{
    backup::{self, Contents, Index},
    directory::{Directory, Keys, Site},
    passphrase::{self, DAMAGED},
};

const KEY: &str = "key.age";
/// Says whose the copies are.
const OWNER: &str = "installation";
const BACKUPS: &str = "backups";
const TIME: &str = "%Y%m%dT%H%M%S%.3fZ";
const BACKUPS_KEPT: usize = 20;
/// Of so many days the last one stays too, since one rollout can make all the others.
const DAYS_KEPT: usize = 30;
/// After so many, the other files wait for the next copy.
const MAX_FAILURES: usize = 3;

pub fn wrap_key(keys: &Keys, passphrase: &Secret) -> Result<Secret> {
    let (identity, mut wrapped) = (keys.file_identity()?.to_string(), Vec::new());
    passphrase::encrypt(&mut wrapped, passphrase, |plain| Ok(writeln!(plain, "{}", identity.expose_secret())?))?;
    Ok(BASE64_STANDARD.encode(wrapped).into())
}

fn owner(store_key: &Secret) -> Vec<u8> {
    format!("{}\n", digest(&("offsite", store_key))).into()
}

/// The place works, and what it holds stands in the way.
#[derive(Debug)]
pub struct Occupied(&'static str);

impl std::fmt::Display for Occupied {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "it holds {}", self.0)
    }
}

impl std::error::Error for Occupied {}

/// Whether this installation's copies are there, under a key that this passphrase does not open.
pub async fn has_other_passphrase(remote: &Remote, keys: &Keys, passphrase: &Secret) -> Result<bool> {
    let wrapped = if is_claimed(remote, keys).await? { remote.get_small(KEY).await? } else { None };
    Ok(wrapped.is_some_and(|wrapped| {
        age::Decryptor::new(&wrapped[..]).is_ok() && passphrase::decrypt(&wrapped[..], passphrase, "a key").is_err()
    }))
}

/// Whether this installation has claimed it. It fails if another has.
async fn is_claimed(remote: &Remote, keys: &Keys) -> Result<bool> {
    match remote.get_small(OWNER).await? {
        Some(found) if keys.retired_store_keys().any(|key| owner(key) == found) => {
            bail!(Occupied("copies from before the controller's keys were rotated; name another place, or empty it"))
        }
        Some(found) if found != owner(&keys.store_key) => bail!(Occupied("the copies of another installation")),
        found => Ok(found.is_some()),
    }
}

/// Makes a place this installation's, and so shows that it can be read, listed and written.
pub async fn claim(remote: &Remote, keys: &Keys, wrapped_key: &Secret) -> Result<()> {
    let key = BASE64_STANDARD
        .decode(wrapped_key.expose())
        .ok()
        .filter(|key| age::Decryptor::new(&key[..]).is_ok_and(|file| file.is_scrypt()));
    let key = key.context("the key is not one that `slipway offsite set` has made")?;
    let (is_claimed, backups) = (is_claimed(remote, keys).await?, remote.list(BACKUPS).await?);
    // Its key may be all that opens them.
    ensure!(
        is_claimed || (backups.is_empty() && remote.get_small(KEY).await?.is_none()),
        Occupied("backups that are not known to be this installation's")
    );
    remote.put_small(OWNER, owner(&keys.store_key)).await?;
    remote.put_small(KEY, key).await
}

/// By their paths in the directory: these snapshots and files, and any file that is about to get its record.
pub fn blobs<'a>(
    directory: &Directory,
    snapshots: impl Iterator<Item = &'a Sha256>,
    mut files: BTreeSet<Sha256>,
) -> BTreeSet<String> {
    let entries = fs::read_dir(directory.blobs().0).into_iter().flatten().flatten();
    files.extend(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
    snapshots.map(|sum| format!("snapshots/{sum}")).chain(files.iter().map(|sum| format!("files/{sum}"))).collect()
}

/// Unless all of it is there. False if it is in neither place, as when it was pruned meanwhile.
async fn put_blob(
    remote: &Remote,
    directory: &Directory,
    keys: &Keys,
    name: &str,
    size_there: Option<u64>,
) -> Result<bool> {
    let mut file = match File::open(directory.path().join(name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(size_there.is_some()),
        other => other.with_context(|| format!("cannot read {name}"))?,
    };
    let (size, own_name) = (file.metadata()?.len(), name.to_owned());
    // age adds a header, and 16 bytes to each 64 KiB.
    if size_there > Some(size + size / 4096) {
        return Ok(true);
    }
    let fill = move |plain: &mut dyn Write| {
        ensure!(own_name.ends_with(Sha256::of(&file)?.as_str()), "the controller's own file is damaged");
        file.rewind()?;
        Ok(io::copy(&mut file, plain).map(drop)?)
    };
    put_encrypted(remote, keys, &format!("{name}.age"), size, fill).await.map(|()| true)
}

async fn put_encrypted(
    remote: &Remote,
    keys: &Keys,
    name: &str,
    size: u64,
    fill: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
) -> Result<()> {
    let recipient = keys.file_identity()?.to_public();
    let encrypt = move |output: &mut dyn Write| {
        let mut plain =
            age::Encryptor::with_recipients([&recipient as &dyn age::Recipient].into_iter())?.wrap_output(output)?;
        fill(&mut plain)?;
        Ok(plain.finish().map(drop)?)
    };
    remote.put(name, size, encrypt).await
}

/// Stores what the index names and is not there yet, and the backup last, so that each backup there is whole.
pub async fn copy(
    remote: &Remote,
    directory: &Directory,
    keys: &Keys,
    wrapped_key: &Secret,
    mut index: Index,
) -> Result<()> {
    // An empty mount point must not be filled.
    ensure!(
        is_claimed(remote, keys).await?,
        "the file `{OWNER}` is gone from it, as if it were emptied or not mounted"
    );
    let key = BASE64_STANDARD.decode(wrapped_key.expose())?;
    let mut failures = Vec::new();
    match remote.get_small(KEY).await? {
        None => remote.put_small(KEY, key).await?,
        // It may have a newer passphrase than a restored controller knows of.
        Some(found) if found != key => {
            failures.push(anyhow!("{KEY} is damaged, or was replaced; run `slipway offsite set` again"))
        }
        Some(_) => {}
    }
    let there: BTreeMap<_, _> =
        remote.list("snapshots").await?.into_iter().chain(remote.list("files").await?).collect();
    // One file that fails must not keep the keys and the revocations here.
    for name in std::mem::take(&mut index.apart).into_iter().rev() {
        let size_there = there.get(&format!("{name}.age")).copied();
        let stored = match failures.len() < MAX_FAILURES {
            true => put_blob(remote, directory, keys, &name, size_there).await,
            false => Ok(size_there.is_some()),
        };
        match stored {
            Ok(is_there) => index.apart.extend(is_there.then_some(name)),
            Err(error) => failures.push(error),
        }
    }

    // A restore takes the last name, so a clock that was set back must not make an earlier one.
    let newest = backups(remote).await?.last().map(|(time, _)| *time + jiff::SignedDuration::from_millis(1));
    let name = format!("{BACKUPS}/{}.age", index.taken_at.max(newest.unwrap_or_default()).strftime(TIME));
    let mut tar = Vec::new();
    tokio::task::block_in_place(|| index.write(&mut tar, directory, &["agents"]))?;
    put_encrypted(remote, keys, &name, tar.len() as u64, move |plain| Ok(plain.write_all(&tar)?)).await?;
    for name in spare_backups(backups(remote).await?) {
        remote.delete(&name).await?;
    }
    failures.into_iter().next().map_or(Ok(()), Err)
}

/// Oldest first.
async fn backups(remote: &Remote) -> Result<Vec<(jiff::Timestamp, String)>> {
    let time_of = |name: &str| name.strip_prefix(BACKUPS)?.strip_prefix('/')?.strip_suffix(".age")?.parse().ok();
    Ok(remote.list(BACKUPS).await?.into_keys().filter_map(|name| Some((time_of(&name)?, name))).collect())
}

fn spare_backups(oldest_first: Vec<(jiff::Timestamp, String)>) -> Vec<String> {
    let mut days = BTreeSet::new();
    let spare = oldest_first.into_iter().rev().enumerate().filter(|(newer, (time, _))| {
        let is_days_last = days.len() < DAYS_KEPT && days.insert(time.as_second() / (24 * 3600));
        *newer >= BACKUPS_KEPT && !is_days_last
    });
    spare.map(|(_, (_, name))| name).collect()
}

/// Deletes these snapshots and files. It is for after a whole copy, or the last snapshots there could go.
pub async fn prune(remote: &Remote, spare: impl Iterator<Item = &String>) -> Result<()> {
    for name in Vec::from_iter(spare.map(|name| format!("{name}.age"))) {
        remote.delete(&name).await?;
    }
    Ok(())
}

fn decrypt(file: File, identity: &age::pq::Identity) -> Result<impl Read + use<>> {
    let decryptor = age::Decryptor::new_buffered(BufReader::new(file));
    decryptor
        .and_then(|decryptor| decryptor.decrypt([identity as &dyn age::Identity].into_iter()))
        .map_err(|_| anyhow!(DAMAGED))
}

async fn unwrap_key(remote: &Remote, passphrase: &Secret) -> Result<age::pq::Identity> {
    let Some(wrapped) = remote.get_small(KEY).await? else {
        // A bucket that does not exist has no key either, and says so only here.
        remote.list(BACKUPS).await?;
        bail!("it has no {KEY}, so no installation was copied there");
    };
    let text = io::read_to_string(passphrase::decrypt(&wrapped[..], passphrase, "a key").context(KEY)?)
        .context(DAMAGED)
        .context(KEY)?;
    text.trim().parse().map_err(|_| anyhow!("{KEY} holds no key"))
}

/// From the newest backup that is not after `as_of`. Nothing is put in place until all has been fetched.
pub async fn restore(
    remote: &Remote,
    directory: &Directory,
    passphrase: &Secret,
    as_of: Option<jiff::Timestamp>,
    site: Option<Site>,
) -> Result<Contents> {
    directory.ensure_unused()?;
    let (identity, mut backups) = (unwrap_key(remote, passphrase).await?, backups(remote).await?);
    backups.retain(|(time, _)| as_of.is_none_or(|as_of| *time <= as_of));
    let (_, name) =
        backups.pop().context(if as_of.is_some() { "it has no backup that old" } else { "it has no backup yet" })?;
    let scratch = backup::make_scratch(directory)?;
    let file =
        remote.get_file(&name, scratch.path()).await?.with_context(|| format!("{name} was deleted meanwhile"))?;
    let (mut index, mut files) =
        decrypt(file, &identity).and_then(|plain| backup::unpack(plain, scratch.path())).map_err(|error| {
            let help = backups.last().map(|(time, _)| format!("\nhelp: `--as-of {time}` takes the one before"));
            anyhow!("{name}: {error}{}", help.unwrap_or_default())
        })?;

    // One snapshot that is damaged must not cost the keys and the other snapshots.
    let mut missing = Vec::new();
    for name in &index.apart {
        let sum = name.strip_prefix("snapshots/").or(name.strip_prefix("files/")).and_then(|sum| sum.parse().ok());
        let sum: Sha256 = sum.with_context(|| format!("it names {name:?}, which no backup does"))?;
        let Some(file) = remote.get_file(&format!("{name}.age"), scratch.path()).await? else {
            missing.push(format!("{name}.age is not there"));
            continue;
        };
        match is_unpacked(file, &identity, &sum, &scratch.path().join(name))? {
            true => files.push(PathBuf::from(name)),
            false => missing.push(format!("{name}.age is damaged")),
        }
    }
    index.note_copy(|sum| !files.contains(&Path::new("snapshots").join(sum.as_str())))?;
    Ok(Contents { missing, ..backup::install(directory, index, scratch.path(), files, site)? })
}

/// False if it is damaged.
fn is_unpacked(file: File, identity: &age::pq::Identity, sum: &Sha256, to: &Path) -> Result<bool> {
    let Ok(mut plain) = decrypt(file, identity) else { return Ok(false) };
    let folder = to.parent().context("a file has a directory")?;
    fs::create_dir_all(folder)?;
    let mut unpacked = tempfile::NamedTempFile::new_in(folder)?;
    match io::copy(&mut plain, &mut unpacked) {
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) => {
            return Ok(false);
        }
        other => other?,
    };
    unpacked.as_file().sync_all()?;
    let is_whole = Sha256::of(unpacked.reopen()?)? == *sum;
    unpacked.persist(to)?;
    Ok(is_whole)
}

#[test]
fn the_newest_backups_stay_and_the_last_of_each_day() {
    let hourly = (0..40 * 24).map(|hour| (jiff::Timestamp::from_second(hour * 3600).unwrap(), hour.to_string()));
    let spare = spare_backups(hourly.collect());
    let kept: Vec<_> = (0..40 * 24).filter(|hour| !spare.contains(&hour.to_string())).collect();
    assert_eq!(kept, Vec::from_iter((10..39).map(|day| day * 24 + 23).chain(940..960)));
}
