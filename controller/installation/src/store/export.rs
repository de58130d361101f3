//! The records on their way into a backup, and out of one. They stay encrypted.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::ErrorKind,
    path::Path,
};

use anyhow::{Context, Result};
use async_nats::jetstream::{self, kv};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::values::{NodeName, Secret, Sha256};
use slipway_model::{
    alibaba_ack,
    records::{
        Cluster, Node, Offsite, Reported, Snapshot,
        addons::{Addons, State},
    },
};

use super::{BUCKET, CURRENT, cipher::Cipher, streams};
use crate::{
    accounts::signers::{KEEPERS, LEGACY, Legacy, Signers},
    directory::Keys,
};

/// The key of [`Keys::restore_mark`].
const MARK: &str = "restore-mark";

/// By key, in base64.
pub type Records = BTreeMap<String, String>;

/// Leaves out what must not come back: scripts, wipes and upgrades of agents that may have run since, join tokens and bearer tokens that
/// may have been revoked, addresses that were announced for a move, and what the nodes said then, so that each must
/// speak anew.
pub fn for_restore(mut records: Records, key: &Secret) -> Result<Records> {
    let cipher = Cipher::new(key)?;
    renew_signers(&mut records, &cipher)?;
    let runs: Vec<String> =
        records.keys().filter_map(|key| Some(format!("execution.{}.", key.strip_prefix("run.")?))).collect();
    let stale = || {
        ["run.", "jobs.", "agent-rollout.", "token.", "bearer.", "report.", "brokers.", MARK]
            .into_iter()
            .chain(runs.iter().map(String::as_str))
    };
    records.retain(|key, _| !stale().any(|prefix| key.starts_with(prefix)));
    edit(&mut records, &cipher, "cluster.", Cluster::distrust)?;
    edit(&mut records, &cipher, "ack.", |record: &mut alibaba_ack::Record| record.from_backup = true)?;
    edit(&mut records, &cipher, "addons.", cancel_removals)?;
    Ok(records)
}

/// A snapshot whose file is missing counts as proven no longer, so that a restore by a cluster's name passes it over.
pub fn note_copy(
    records: &mut Records,
    key: &Secret,
    taken_at: Timestamp,
    is_missing: impl Fn(&Sha256) -> bool,
) -> Result<()> {
    let cipher = Cipher::new(key)?;
    edit(records, &cipher, "offsite.", |offsite: &mut Offsite| offsite.last_copied = Some(taken_at))?;
    edit(records, &cipher, "snapshot.", |snapshot: &mut Snapshot| snapshot.proven &= !is_missing(&snapshot.sha256))
}

/// The same records, under another key. Copies off the site end, since all that is there is under the old one.
pub(crate) fn reseal(mut records: Records, old: &Secret, new: &Secret) -> Result<Records> {
    let (old, new) = (Cipher::new(old)?, Cipher::new(new)?);
    records.retain(|key, _| key != MARK && !key.starts_with("offsite."));
    for (key, value) in &mut records {
        *value = BASE64_STANDARD.encode(new.reseal(key, &BASE64_STANDARD.decode(&*value)?, &old)?);
    }
    edit(&mut records, &new, "signers.", |signers: &mut Signers| signers.follows_rotation = true)?;
    Ok(records)
}

/// Those whose agents cannot come for new credentials.
pub(crate) fn outdated_agents(records: &Records, key: &Secret) -> Result<Vec<String>> {
    let (cipher, mut names) = (Cipher::new(key)?, Vec::new());
    for (key, value) in records {
        let Some(name) = key.strip_prefix("node.") else { continue };
        let (node, report): (Node, _) = (cipher.open(key, &BASE64_STANDARD.decode(value)?)?, format!("report.{name}"));
        let can_renew = match records.get(&report) {
            Some(value) => cipher.open::<Reported>(&report, &BASE64_STANDARD.decode(value)?)?.agent.issuer.is_some(),
            None => node.generation != LEGACY,
        };
        names.extend((!can_renew).then(|| name.into()));
    }
    Ok(names)
}

fn edit<T: Serialize + DeserializeOwned>(
    records: &mut Records,
    cipher: &Cipher,
    prefix: &str,
    change: impl Fn(&mut T),
) -> Result<()> {
    for (key, value) in records.iter_mut().filter(|(key, _)| key.starts_with(prefix)) {
        let mut record = cipher.open(key, &BASE64_STANDARD.decode(&*value)?)?;
        change(&mut record);
        *value = BASE64_STANDARD.encode(cipher.seal(key, &record)?);
    }
    Ok(())
}

/// The add-on may have been removed and installed again since.
fn cancel_removals(addons: &mut Addons) {
    let why = "its removal came back with a backup, and was cancelled\nhelp: give the order again";
    for addon in addons.all.values_mut().filter(|addon| addon.state == State::Removing) {
        addon.turn(State::Failed, why, Timestamp::now());
    }
}

/// Has the nodes move to a new key, which shuts out those that enrolled after the backup, and has users wait for the
/// revocations that nodes keep.
fn renew_signers(records: &mut Records, cipher: &Cipher) -> Result<()> {
    let name = format!("signers.{CURRENT}");
    let mut signers = match records.get(&name) {
        Some(value) => cipher.open(&name, &BASE64_STANDARD.decode(value)?)?,
        None => Signers { legacy: Legacy::Retiring, ..Signers::default() },
    };
    signers.awaited = match signers.keepers.is_empty() {
        true => first_enrolled(records, cipher)?,
        false => signers.keepers.clone(),
    };
    let sealed = cipher.seal(&name, &signers.rotated(Timestamp::now()))?;
    records.insert(name, BASE64_STANDARD.encode(sealed));
    Ok(())
}

/// Those that would have been chosen as keepers, if their agents were upgraded after the backup.
fn first_enrolled(records: &Records, cipher: &Cipher) -> Result<BTreeSet<NodeName>> {
    let mut nodes = BTreeSet::new();
    for (key, value) in records {
        if let Some(name) = key.strip_prefix("node.").filter(|name| records.contains_key(&format!("report.{name}"))) {
            let node: Node = cipher.open(key, &BASE64_STANDARD.decode(value)?)?;
            nodes.insert((node.enrolled_at, name.parse::<NodeName>().map_err(anyhow::Error::msg)?));
        }
    }
    Ok(nodes.into_iter().take(KEEPERS).map(|(_, name)| name).collect())
}

/// Stores what `slipway restore` has left in this file, if anything. It can be repeated until the file is gone.
pub(super) async fn import(bucket: &kv::Store, keys: &Keys, file: &Path) -> Result<()> {
    let json = match std::fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => other?,
    };
    if !is_imported(bucket, keys).await? {
        let put = async |(key, value): (String, String)| {
            anyhow::Ok(bucket.put(key, BASE64_STANDARD.decode(value)?.into()).await?)
        };
        let records = futures::stream::iter(serde_json::from_slice::<Records>(&json)?);
        records.map(put).buffer_unordered(64).map_ok(drop).try_collect::<()>().await?;
        bucket.put(MARK, keys.restore_mark.unwrap_or_default().to_string().into()).await?;
    }
    std::fs::remove_file(file)?;
    Ok(std::fs::File::open(file.parent().context("a file has a directory")?)?.sync_all()?)
}

async fn is_imported(bucket: &kv::Store, keys: &Keys) -> Result<bool> {
    let Some(mark) = keys.restore_mark else { return Ok(true) };
    let entry = streams::patiently(|| streams::read_one(bucket, MARK)).await?;
    Ok(entry.is_some_and(|entry| entry.value == mark.to_string().as_bytes()))
}

/// For a server that has the keys of a restored installation, and not its records. It must not serve an empty store.
pub async fn await_import(jetstream: &jetstream::Context, keys: &Keys) {
    let look = async || is_imported(&jetstream.get_key_value(BUCKET).await?, keys).await;
    for turn in (0..).take_while(|_| keys.restore_mark.is_some()) {
        if look().await.unwrap_or(false) {
            return;
        } else if turn % 30 == 0 {
            tracing::warn!("waiting for the controller on which the backup was restored");
        }
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}
