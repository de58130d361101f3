//! Takes a snapshot of etcd for the controller, and proves it by unpacking it.

use std::{
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use anyhow::{Context as _, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use slipway_messages::{
    etcd::{Proof, SNAPSHOT_PART, SnapshotRequest},
    values::{Mode, Sha256, Size},
};

use super::{Context, restore};
use crate::{host::reserve, journal::Journal};

/// What taking one leaves free.
const ROOM_LEFT: u64 = 256 << 20;

pub fn scratch(journal: &Journal) -> Result<String> {
    Ok(journal.directory().join("snapshot").to_str().context("the agent's directory is not UTF-8")?.into())
}

/// In base64. For the first, a snapshot is taken.
pub fn part(context: &Context, SnapshotRequest { offset, keeps }: SnapshotRequest) -> Result<String> {
    let (host, scratch) = (&context.host, scratch(&context.journal)?);
    let path = format!("{scratch}/snapshot.db");
    if offset == 0 {
        host.make_directory(&scratch, Mode::from_bits(0o700))?;
        host.empty_directory(Path::new(&scratch))?;
        // etcd's own data may be on this disk.
        let needed = host.etcd_status().map_or(0, |status| status.size_bytes) + ROOM_LEFT;
        let free = host.filesystem_at(&scratch).map(|disk| disk.blocks_available() * disk.fragment_size());
        ensure!(free.is_none_or(|free| free > needed), "that needs {} free in {scratch}", Size(needed).rounded());
        host.write_with(&path, Mode::PRIVATE, |file| host.save_etcd_snapshot(file))?;
    }
    let (mut file, mut part) = (host.reader(&path)?.context("the snapshot is gone")?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    if (file.take(SNAPSHOT_PART).read_to_end(&mut part)? as u64) < SNAPSHOT_PART && !keeps {
        host.remove_tree(scratch)?;
    }
    Ok(BASE64_STANDARD.encode(part))
}

pub fn prove(context: &Context, proof: Proof) -> Result<()> {
    let scratch = scratch(&context.journal)?;
    let unpacked = unpack(context, &scratch, &proof);
    context.host.remove_tree(scratch).and(unpacked)
}

fn unpack(Context { host, .. }: &Context, scratch: &str, proof: &Proof) -> Result<()> {
    let path = format!("{scratch}/snapshot.db");
    let file = host.reader(&path)?.context("the snapshot is gone")?;
    if let Some(disk) = host.filesystem_at(scratch) {
        let needed = file.metadata()?.len() + reserve(&disk);
        let free = disk.blocks_available() * disk.fragment_size();
        ensure!(free > needed, "that needs {} free in {scratch}", Size(needed).rounded());
    }
    ensure!(Sha256::of(file)? == proof.sha256, "the controller has stored other bytes than were sent");
    restore::etcdutl(
        host,
        proof.etcdutl.as_ref(),
        scratch,
        &["snapshot", "restore", &path, &format!("--data-dir={scratch}/data")],
    )
}
