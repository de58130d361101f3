//! Reads the records for a backup: all of a whole store, or, if asked, what is left of a damaged one.

use anyhow::{Context, Result};
use async_nats::jetstream;
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{CURRENT, Damage, bucket, cipher::Cipher, export::Records, ledger::Reading, texts, witness::Seen};
use crate::{
    accounts::signers::{Legacy, Signers},
    directory::Keys,
};

/// As they were at one instant.
pub async fn read_records(
    jetstream: &jetstream::Context,
    keys: &Keys,
    seen: Seen,
    salvage: bool,
) -> Result<(Records, Option<Damage>)> {
    let kv = bucket::confirming_damage(|| bucket::find(jetstream, seen.revision)).await?;
    let kv = kv.context("there is no store yet\nhelp: start the controller once")?;
    let seen = seen.and(Seen::in_stream(&kv.stream));
    let read = || async {
        let reading = Reading::of(&kv).await?;
        match reading.check(seen) {
            Err(damage) if !salvage => Err(damage.into()),
            checked => Ok((reading, checked.err())),
        }
    };
    let (reading, damage) = bucket::confirming_damage(read).await?;
    let left = reading.entries.into_values().filter(|entry| !entry.value.is_empty());
    let mut records: Records = left.map(|entry| (entry.key, BASE64_STANDARD.encode(entry.value))).collect();
    let cipher = Cipher::new(&keys.store_key)?;
    if damage.is_some() {
        retire_legacy_credentials(&mut records, &cipher)?;
    }
    if salvage {
        drop_incomplete_assignments(&mut records, &cipher)?;
    }
    Ok((records, damage))
}

/// Only their tombstones shut out the revoked ones among those, and the tombstones may be lost.
fn retire_legacy_credentials(records: &mut Records, cipher: &Cipher) -> Result<()> {
    let name = format!("signers.{CURRENT}");
    let Some(value) = records.get_mut(&name) else { return Ok(()) };
    let signers: Signers = cipher.open(&name, &BASE64_STANDARD.decode(&*value)?)?;
    if signers.legacy != Legacy::Retired {
        *value = BASE64_STANDARD.encode(cipher.seal(&name, &Signers { legacy: Legacy::Retiring, ..signers })?);
    }
    Ok(())
}

/// One that has lost a text is lost itself. Its node is then ahead of the store, and `adopt` takes the node's own copy.
fn drop_incomplete_assignments(records: &mut Records, cipher: &Cipher) -> Result<()> {
    let mut incomplete = Vec::new();
    for (key, value) in records.iter().filter(|(key, _)| key.starts_with("assignment.")) {
        let needed = texts::needed_by(&mut cipher.open(key, &BASE64_STANDARD.decode(value)?)?);
        if needed.iter().any(|text| !records.contains_key(text)) {
            incomplete.push(key.clone());
        }
    }
    records.retain(|key, _| !incomplete.contains(key));
    Ok(())
}
