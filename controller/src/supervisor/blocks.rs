//! Checks nats-server's block files before it starts, since it cuts a file off at the first record that it cannot read.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use highway::{HighwayHash, HighwayHasher, Key};
use sha2::{Digest, Sha256};
use slipway_installation::{directory, store};

/// Those that nothing else could replace.
const STREAMS: [&str; 2] = [store::STREAM, "audit"];
/// A record's length in 4 bytes, its sequence and time in 8 each, and its subject's length in 2.
const HEAD: usize = 22;
const CHECKSUM: usize = 8;
/// In a record's length, this says that the length of its headers follows the subject, in 4 bytes.
const HAS_HEADERS: u32 = 1 << 31;

pub struct Damaged {
    pub stream: &'static str,
    pub file: PathBuf,
    pub offset: usize,
    /// Whether no sound record follows, as when the power fails during a write.
    pub is_at_the_end: bool,
    pub copy: PathBuf,
}

/// Copies each damaged block of the broker's directory into `kept`.
pub fn keep_damaged(data: &Path, kept: &Path) -> Result<Vec<Damaged>> {
    let mut found = Vec::new();
    for account in list(&data.join("jetstream")) {
        for stream in STREAMS {
            let number = |file: &Path| file.file_name()?.to_str()?.strip_suffix(".blk")?.parse::<u32>().ok();
            for file in list(&messages(&account, stream)) {
                let Some(number) = number(&file) else { continue };
                let bytes = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
                let key = key(stream, number);
                let Some(offset) = first_damage(&bytes, key) else { continue };
                // Named by its contents, so that a broker that starts again and again makes one copy.
                let sum = data_encoding::HEXLOWER.encode(&Sha256::digest(&bytes)[..6]);
                let copy = kept.join(format!("{stream}-{number}-{sum}.blk"));
                if !copy.exists() {
                    directory::write_as(&copy, &bytes, 0o600)?;
                }
                let is_at_the_end = (offset + 1..bytes.len()).all(|start| sound_length(&bytes[start..], key).is_none());
                found.push(Damaged { stream, file, offset, is_at_the_end, copy });
            }
        }
    }
    Ok(found)
}

/// Whether a controller has counted a write to the store, and so can tell for itself what is lost.
pub fn is_counted(data: &Path) -> bool {
    let header = store::streams::WRITES.as_bytes();
    let mut blocks = list(&data.join("jetstream")).flat_map(|account| list(&messages(&account, store::STREAM)));
    blocks.any(|file| fs::read(file).is_ok_and(|bytes| bytes.windows(header.len()).any(|window| window == header)))
}

fn messages(account: &Path, stream: &str) -> PathBuf {
    account.join("streams").join(stream).join("msgs")
}

fn list(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn key(stream: &str, block: u32) -> Key {
    let sum = Sha256::digest(format!("{stream}-{block}"));
    Key(std::array::from_fn(|index| u64::from_le_bytes(sum.as_chunks().0[index])))
}

fn first_damage(block: &[u8], key: Key) -> Option<usize> {
    let mut offset = 0;
    while let Some(length) = sound_length(&block[offset..], key) {
        offset += length;
    }
    (offset < block.len()).then_some(offset)
}

/// The length of the record that these bytes begin with, if its checksum is right.
fn sound_length(bytes: &[u8], key: Key) -> Option<usize> {
    let head = bytes.first_chunk::<HEAD>()?;
    // No sequence is this high. It spares a search the checksums of what only looks like a length.
    if head[9..11] != [0, 0] {
        return None;
    }
    let (length, subject_length) = (u32::from_le_bytes(*head.first_chunk()?), u16::from_le_bytes(*head.last_chunk()?));
    let record = bytes.get(..(length & !HAS_HEADERS) as usize)?;
    let (body, checksum) = record.get(HEAD..)?.split_last_chunk::<CHECKSUM>()?;
    let (subject, rest) = body.split_at_checked(subject_length.into())?;
    let message = if length & HAS_HEADERS == 0 { rest } else { rest.get(4..)? };
    let mut hasher = HighwayHasher::new(key);
    [&head[4..20], subject, message].into_iter().for_each(|part| hasher.append(part));
    (hasher.finalize64().to_le_bytes() == *checksum).then_some(record.len())
}
