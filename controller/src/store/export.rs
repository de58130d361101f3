//! The records on their way into a backup, and out of one. They stay encrypted.

use std::{collections::BTreeMap, io::ErrorKind, path::Path};

use anyhow::{Context, Result};
use async_nats::jetstream::{self, kv};
use base64::{Engine, prelude::BASE64_STANDARD};
use slipway_messages::values::Secret;

use super::{
    BUCKET,
    cipher::Cipher,
    records::{Cluster, Trust},
};

/// By key, in base64.
pub type Records = BTreeMap<String, String>;

/// As they were at one instant: they come in the order of their writes, up to the last.
pub async fn read(jetstream: &jetstream::Context) -> Result<Records> {
    let bucket =
        jetstream.get_key_value(BUCKET).await.context("there is no store yet\nhelp: start the controller once")?;
    let mut records = Records::new();
    for entry in super::read_all(&bucket).await? {
        match entry.operation {
            kv::Operation::Put => records.insert(entry.key, BASE64_STANDARD.encode(entry.value)),
            _ => records.remove(&entry.key),
        };
    }
    Ok(records)
}

/// Leaves out what must not come back: scripts and wipes that may have run since, tokens that may have been revoked,
/// and what the nodes said then, so that each must speak anew.
pub fn for_restore(mut records: Records, key: &Secret) -> Result<Records> {
    let runs: Vec<String> =
        records.keys().filter_map(|key| Some(format!("execution.{}.", key.strip_prefix("run.")?))).collect();
    let stale = || ["run.", "token.", "report."].into_iter().chain(runs.iter().map(String::as_str));
    records.retain(|key, _| !stale().any(|prefix| key.starts_with(prefix)));
    let cipher = Cipher::new(key)?;
    for (key, value) in records.iter_mut().filter(|(key, _)| key.starts_with("cluster.")) {
        let cluster: Cluster = cipher.open(key, &BASE64_STANDARD.decode(&*value)?)?;
        *value = BASE64_STANDARD.encode(cipher.seal(key, &Cluster { trust: Trust::FromBackup, ..cluster })?);
    }
    Ok(records)
}

/// Stores what `slipway restore` has left in this file, if anything. It can be repeated until the file is gone.
pub(super) async fn import(bucket: &kv::Store, file: &Path) -> Result<()> {
    let json = match std::fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => other?,
    };
    for (key, value) in serde_json::from_slice::<Records>(&json)? {
        bucket.put(key, BASE64_STANDARD.decode(value)?.into()).await?;
    }
    std::fs::remove_file(file)?;
    Ok(std::fs::File::open(file.parent().context("a file has a directory")?)?.sync_all()?)
}
