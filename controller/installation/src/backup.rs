//! One file from which an installation is rebuilt: a tar, encrypted by age with a passphrase.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File},
    io::{BufReader, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slipway_messages::values::Secret;

use crate::{
    accounts::Role,
    broker,
    directory::{self, Directory, Keys, Site},
    passphrase,
    store::{
        self, Damage, Witness,
        export::{self, Records},
    },
};

const FORMAT: u32 = 1;
const INDEX: &str = "backup.json";
const UNPACKING: &str = ".unpacking";
const MAX_INDEX: u64 = 4 << 30;
/// The directories of the installation that are taken as they are.
const SHELVES: [&str; 3] = ["files", "snapshots", "agents"];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Index {
    format: u32,
    pub taken_at: Timestamp,
    keys: Keys,
    records: Records,
    /// What was wrong with the store, if this is only what was left of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    damage: Option<String>,
    /// Of a copy off the site: the snapshots and files that are stored beside it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub apart: BTreeSet<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub taken_at: Timestamp,
    pub clusters: Vec<String>,
    pub nodes: usize,
    pub snapshots: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damage: Option<String>,
    /// Of a copy off the site: why each snapshot or file that it names could not be had.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
}

impl Index {
    pub async fn read(
        jetstream: &async_nats::jetstream::Context,
        directory: &Directory,
        salvage: bool,
    ) -> Result<Self> {
        let (keys, seen) = (directory.keys()?, Witness::read(&directory.witness())?);
        let (records, damage) = store::read_records(jetstream, &keys, seen, salvage).await?;
        let damage = damage.map(|damage| damage.to_string());
        Ok(Self { format: FORMAT, taken_at: Timestamp::now(), keys, records, damage, apart: BTreeSet::new() })
    }

    /// Notes what a copy could not know of itself.
    pub(crate) fn note_copy(&mut self, is_missing: impl Fn(&slipway_messages::values::Sha256) -> bool) -> Result<()> {
        export::note_copy(&mut self.records, &self.keys.store_key, self.taken_at, is_missing)
    }

    /// As a tar, with the files of these directories.
    pub(crate) fn write(&self, plain: &mut dyn Write, directory: &Directory, shelves: &[&str]) -> Result<()> {
        let (mut tar, json) = (tar::Builder::new(plain), serde_json::to_vec(self)?);
        passphrase::append(&mut tar, INDEX, json.len() as u64, &json[..])?;
        for blobs in shelves.iter().map(Path::new).filter(|blobs| directory.path().join(blobs).exists()) {
            for entry in fs::read_dir(directory.path().join(blobs))? {
                let (entry, is_unfinished) = (entry?, |name: &Path| name.to_string_lossy().starts_with('.'));
                if entry.path().is_file() && !is_unfinished(entry.file_name().as_ref()) {
                    tar.append_path_with_name(entry.path(), blobs.join(entry.file_name()))?;
                }
            }
        }
        Ok(tar.finish()?)
    }

    fn contents(&self) -> Contents {
        let of = |kind: &'static str| self.records.keys().filter_map(move |key| key.strip_prefix(kind));
        let (clusters, taken_at) = (of("cluster.").map(Into::into).collect(), self.taken_at);
        Contents {
            taken_at,
            clusters,
            nodes: of("node.").count(),
            snapshots: of("snapshot.").count(),
            damage: self.damage.clone(),
            missing: Vec::new(),
        }
    }
}

/// What is wrong, and how to get a whole store again.
pub fn recovery(damage: &Damage, directory: &Directory) -> String {
    let from_the_others = damage.server.as_ref().map(|server| {
        format!(
            "help: stop the broker {server}. If another has a whole copy, the controller goes on by itself; then move {} \
             aside on {server}, and start it again\n",
            directory.broker_data().join("jetstream").display()
        )
    });
    format!(
        "{damage}\n\
         The controller does nothing meanwhile, and clusters go on running. Files that the broker found damaged are kept in {}.\n\
         {}help: to recover from a backup, stop the controller and the broker, move {} aside, and `slipway restore` the newest. \
         If there is none, first save what is left with `slipway backup --salvage`",
        directory.damaged_blocks().display(),
        from_the_others.unwrap_or_default(),
        directory.path().display()
    )
}

/// It needs the broker, and works with or without the controller.
pub async fn create(directory: &Directory, to: &Path, passphrase: &Secret, salvage: bool) -> Result<Contents> {
    let index = read(directory, salvage).await?;
    ensure!(
        index.damage.is_none() || !to.exists(),
        "{} exists, and may be a whole backup\nhelp: name a new file",
        to.display()
    );
    passphrase::write(to, passphrase, |plain| index.write(plain, directory, &SHELVES))?;
    Ok(index.contents())
}

/// The same, with new keys in the place of all the controller's own. Nothing changes until it is restored, so a rotation
/// that is cut short leaves the installation whole, with the old keys or with the new.
pub async fn create_with_new_keys(directory: &Directory, to: &Path, passphrase: &Secret) -> Result<Contents> {
    let old = read(directory, false).await?;
    let old_key = old.keys.store_key.clone();
    if let [first, others @ ..] = &export::outdated_agents(&old.records, &old_key)?[..] {
        let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        bail!(
            "new keys would shut out {first}{more} for good, whose agent is too old to take them\n\
             help: `slipway agent upgrade`, or remove those that are gone"
        );
    }
    let keys = old.keys.successors()?;
    let index = Index { records: export::reseal(old.records, &old_key, &keys.store_key)?, keys, ..old };
    passphrase::write(to, passphrase, |plain| index.write(plain, directory, &SHELVES))?;
    Ok(index.contents())
}

async fn read(directory: &Directory, salvage: bool) -> Result<Index> {
    let (keys, connected) = (directory.keys()?, Arc::new(tokio::sync::Notify::new()));
    let client = broker::connect(directory, &keys, Role::Store, connected.clone()).await?;
    let absent = format!(
        "cannot reach the broker at {}\nhelp: start slipway-broker.service",
        keys.site.own_brokers().join(" or ")
    );
    tokio::time::timeout(Duration::from_secs(5), connected.notified()).await.ok().context(absent)?;
    ensure!(!directory.restored_records().exists(), "a backup has been restored here\nhelp: start the controller once");
    let index = Index::read(&async_nats::jetstream::new(client), directory, salvage).await;
    index.map_err(|error| match error.downcast_ref::<Damage>() {
        Some(damage) => anyhow!("no backup was written, since {}", recovery(damage, directory)),
        None => error,
    })
}

/// Nothing is put in place before the whole file has been read and found sound.
pub fn restore(directory: &Directory, from: &Path, passphrase: &Secret, site: Option<Site>) -> Result<Contents> {
    let scratch = make_scratch(directory)?;
    let read =
        || unpack(passphrase::decrypt(BufReader::new(File::open(from)?), passphrase, "a backup")?, scratch.path());
    let (index, files) = read().with_context(|| format!("cannot read {}", from.display()))?;
    install(directory, index, scratch.path(), files, site)
}

pub(crate) fn make_scratch(directory: &Directory) -> Result<tempfile::TempDir> {
    directory.ensure_unused()?;
    let root = directory.path();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&root)
        .with_context(|| format!("cannot make {}", root.display()))?;
    // Always under one name, so that what an interrupted restore has unpacked does not stay.
    fs::remove_dir_all(root.join(UNPACKING)).ok();
    Ok(tempfile::Builder::new().prefix(UNPACKING).rand_bytes(0).tempdir_in(&root)?)
}

pub(crate) fn install(
    directory: &Directory,
    mut index: Index,
    scratch: &Path,
    files: Vec<PathBuf>,
    site: Option<Site>,
) -> Result<Contents> {
    let root = directory.path();
    let records = export::for_restore(index.records.clone(), &index.keys.store_key)?;
    for name in files {
        let blobs = root.join(name.parent().context("a file has a directory")?);
        DirBuilder::new().recursive(true).mode(0o700).create(&blobs)?;
        fs::rename(scratch.join(&name), root.join(&name))?;
        File::open(blobs)?.sync_all()?;
    }
    directory::write(&directory.restored_records(), &serde_json::to_string(&records)?)?;
    if let Some(site) = site {
        index.keys.site = site;
    }
    index.keys.restore_mark = Some(uuid::Uuid::new_v4());
    directory.install(&index.keys)?;
    Ok(index.contents())
}

pub(crate) fn unpack(plain: impl Read, scratch: &Path) -> Result<(Index, Vec<PathBuf>)> {
    let mut tar = tar::Archive::new(plain);
    let (mut index, mut files, damaged) = (None, Vec::new(), passphrase::DAMAGED);
    for entry in tar.entries()? {
        let mut entry = entry.context(damaged)?;
        let name = entry.path()?.into_owned();
        if name == Path::new(INDEX) {
            let mut json = Vec::new();
            entry.take(MAX_INDEX).read_to_end(&mut json).context(damaged)?;
            index = Some(read_index(&json)?);
            continue;
        }
        let is_shelved =
            name.file_name().is_some() && SHELVES.iter().any(|blobs| name.parent() == Some(Path::new(blobs)));
        ensure!(
            is_shelved && entry.header().entry_type().is_file(),
            "it holds {}, which no backup does",
            name.display()
        );
        entry.unpack_in(scratch).context(damaged)?;
        File::open(scratch.join(&name))?.sync_all()?;
        files.push(name);
    }
    std::io::copy(&mut tar.into_inner(), &mut std::io::sink()).context(damaged)?;
    Ok((index.context("it is not a backup")?, files))
}

fn read_index(json: &[u8]) -> Result<Index> {
    #[derive(Deserialize)]
    struct Format {
        format: u32,
    }
    // serde's message can quote the contents.
    let damaged = |error: serde_json::Error| anyhow!("{INDEX} is damaged at byte {}", error.column());
    match serde_json::from_slice::<Format>(json).map_err(damaged)?.format {
        FORMAT => serde_json::from_slice(json).map_err(damaged),
        other => bail!("it has format {other}, which needs a newer Slipway"),
    }
}
