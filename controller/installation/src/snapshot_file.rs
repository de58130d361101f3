//! A snapshot of etcd on the controller's disk, and one that has been exported.
//!
//! The stored file is encrypted by age to the installation. It holds what `etcdctl snapshot save` writes, then its
//! [`SnapshotSource`] in JSON, and then the length of that in eight bytes, big-endian.
//!
//! An export is a tar, encrypted by age with a passphrase.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    path::Path,
};

use age::stream::{StreamReader, StreamWriter};
use anyhow::{Context, Result, anyhow, ensure};
use sha2::Digest;
use slipway_messages::values::{Secret, Sha256};
use slipway_model::{
    pki,
    records::{Snapshot, SnapshotSource},
};

use crate::{
    directory::Keys,
    passphrase::{self, DAMAGED},
};

/// Twice what etcd's makers advise as the most.
pub const MAX_BYTES: u64 = 16 << 30;
const MAX_SOURCE: u64 = 1 << 20;
const SOURCE: &str = "snapshot.json";
const DATABASE: &str = "snapshot.db";
const AN_EXPORT: &str = "an export of a snapshot";

/// Takes etcd's bytes.
pub struct Writer<'a>(StreamWriter<BufWriter<&'a File>>);

impl<'a> Writer<'a> {
    pub fn new(keys: &Keys, file: &'a File) -> Result<Self> {
        let recipient = keys.file_identity()?.to_public();
        let encryptor = age::Encryptor::with_recipients([&recipient as &dyn age::Recipient].into_iter())?;
        Ok(Self(encryptor.wrap_output(BufWriter::new(file))?))
    }

    pub fn database(&mut self) -> &mut impl Write {
        &mut self.0
    }

    pub fn finish(mut self, source: &SnapshotSource) -> Result<()> {
        let json = serde_json::to_vec(source)?;
        self.0.write_all(&[&json[..], &(json.len() as u64).to_be_bytes()].concat())?;
        Ok(self.0.finish()?.flush()?)
    }
}

fn decrypt(keys: &Keys, file: File) -> Result<StreamReader<BufReader<File>>> {
    let decryptor =
        age::Decryptor::new_buffered(BufReader::new(file)).map_err(|_| anyhow!("it is not an encrypted snapshot"))?;
    let identities = keys.file_identities()?;
    let plain = decryptor.decrypt(identities.iter().map(|identity| identity as &dyn age::Identity));
    plain.map_err(|_| anyhow!("it is damaged, or of another installation"))
}

/// etcd's own bytes, from `offset` on.
pub fn database(keys: &Keys, path: &Path, snapshot: &Snapshot, offset: u64) -> Result<impl Read + use<>> {
    let (mut file, left) = (File::open(path)?, snapshot.size_bytes.saturating_sub(offset));
    let plain: Box<dyn Read> = if snapshot.plain_sha256.is_some() {
        let mut plain = decrypt(keys, file)?;
        plain.seek(SeekFrom::Start(offset)).context(DAMAGED)?;
        Box::new(plain)
    } else {
        file.seek(SeekFrom::Start(offset))?;
        Box::new(file)
    };
    Ok(plain.take(left))
}

/// Reads all of it, and refuses one that is not what its record says.
pub fn verify(keys: &Keys, path: &Path, snapshot: &Snapshot) -> Result<()> {
    let found = Sha256::of(database(keys, path, snapshot, 0)?).context(DAMAGED)?;
    ensure!(found == *snapshot.database_sha256(), DAMAGED);
    Ok(())
}

/// What an encrypted file holds, once all of it has been read and found sound.
pub struct Examined {
    pub source: SnapshotSource,
    pub size_bytes: u64,
    pub plain_sha256: Sha256,
}

pub fn examine(keys: &Keys, file: File) -> Result<Examined> {
    let (mut plain, mut length) = (decrypt(keys, file)?, [0; 8]);
    let end = plain.seek(SeekFrom::End(-8)).context(DAMAGED)?;
    plain.read_exact(&mut length).context(DAMAGED)?;
    let length = u64::from_be_bytes(length);
    let size_bytes = end.checked_sub(length).filter(|size| *size > 32 && length <= MAX_SOURCE).context(DAMAGED)?;

    // etcd ends a snapshot with the SHA-256 of the rest.
    let (mut hasher, mut given) = (sha2::Sha256::new(), [0; 32]);
    plain.rewind()?;
    io::copy(&mut (&mut plain).take(size_bytes - 32), &mut hasher)
        .and_then(|_| plain.read_exact(&mut given))
        .context(DAMAGED)?;
    ensure!(hasher.clone().finalize()[..] == given, DAMAGED);
    let plain_sha256 = data_encoding::HEXLOWER.encode(&hasher.chain_update(given).finalize());
    Ok(Examined {
        source: read_source(plain.take(length))?,
        size_bytes,
        plain_sha256: plain_sha256.parse().map_err(anyhow::Error::msg)?,
    })
}

/// serde's message could quote a key.
fn read_source(json: impl Read) -> Result<SnapshotSource> {
    serde_json::from_reader(json.take(MAX_SOURCE)).map_err(|_| anyhow!(DAMAGED))
}

pub fn export(keys: &Keys, path: &Path, snapshot: &Snapshot, to: &Path, passphrase: &Secret) -> Result<()> {
    verify(keys, path, snapshot).with_context(|| format!("cannot read {}", path.display()))?;
    passphrase::write(to, passphrase, |plain| {
        let (mut tar, source) = (tar::Builder::new(plain), &snapshot.source);
        let texts = [
            (SOURCE, serde_json::to_string(source)?),
            ("encryption.yaml", pki::encryption_config(&source.encryption_keys)),
        ];
        for (name, text) in texts {
            passphrase::append(&mut tar, name, text.len() as u64, text.as_bytes())?;
        }
        passphrase::append(&mut tar, DATABASE, snapshot.size_bytes, database(keys, path, snapshot, 0)?)?;
        Ok(tar.finish()?)
    })
}

/// Makes a stored file of an export.
pub fn import(keys: &Keys, from: File, passphrase: &Secret, to: &File) -> Result<()> {
    let mut tar = tar::Archive::new(passphrase::decrypt(BufReader::new(from), passphrase, AN_EXPORT)?);
    let (mut writer, mut source, mut has_database) = (Writer::new(keys, to)?, None, false);
    for entry in tar.entries()? {
        let mut entry = entry.context(DAMAGED)?;
        match &*entry.path_bytes() {
            name if name == SOURCE.as_bytes() => source = Some(read_source(entry)?),
            name if name == DATABASE.as_bytes() && !has_database => {
                ensure!(entry.size() <= MAX_BYTES, "the snapshot passes the limit of 16 GiB");
                io::copy(&mut entry, writer.database()).context(DAMAGED)?;
                has_database = true;
            }
            _ => {}
        }
    }
    io::copy(&mut tar.into_inner(), &mut io::sink()).context(DAMAGED)?;
    writer.finish(&source.filter(|_| has_database).with_context(|| format!("it is not {AN_EXPORT}"))?)
}

#[cfg(test)]
mod tests {
    use slipway_model::records::Reason;

    use super::*;
    use crate::directory::SiteFlags;

    fn keys() -> Keys {
        Keys::generate(SiteFlags::default().site().unwrap()).unwrap()
    }

    /// Of more than one of age's chunks.
    fn stored(keys: &Keys) -> (tempfile::NamedTempFile, Snapshot, Vec<u8>) {
        let mut bytes = b"a ConfigMap ".repeat(12_000);
        bytes.extend(sha2::Sha256::digest(&bytes));
        let source = r#"{"cluster": "c", "clusterUid": "00000000-0000-0000-0000-000000000001", "revision": 1, "restores": 0,
            "takenAt": "2026-01-01T00:00:00Z", "kubernetesVersion": "v1.34.3", "encryptionKeys": [{"number": 2, "secret": "s"}]}"#;
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = Writer::new(keys, file.as_file()).unwrap();
        writer.database().write_all(&bytes).unwrap();
        writer.finish(&serde_json::from_str(source).unwrap()).unwrap();
        let Examined { source, size_bytes, plain_sha256 } = examine(keys, file.reopen().unwrap()).unwrap();
        let (sha256, plain_sha256) = (Sha256::of(file.reopen().unwrap()).unwrap(), Some(plain_sha256));
        (file, Snapshot { source, reason: Reason::Requested, sha256, size_bytes, plain_sha256, proven: false }, bytes)
    }

    #[test]
    fn a_file_is_unreadable_without_the_keys_and_gives_etcds_bytes_from_any_offset() {
        let keys = keys();
        let (file, snapshot, bytes) = stored(&keys);
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("ConfigMap"));
        assert_eq!(snapshot.database_sha256(), &Sha256::of(&bytes[..]).unwrap());
        for offset in [0, 65_536, 70_001, bytes.len()] {
            let mut read = Vec::new();
            database(&keys, file.path(), &snapshot, offset as u64).unwrap().read_to_end(&mut read).unwrap();
            assert!(read == bytes[offset..], "from {offset}");
        }
        let refusal = verify(&self::keys(), file.path(), &snapshot).unwrap_err();
        assert_eq!(refusal.to_string(), "it is damaged, or of another installation");
    }

    #[test]
    fn a_file_that_is_cut_short_anywhere_is_refused() {
        let keys = keys();
        let (file, snapshot, _) = stored(&keys);
        let size = file.as_file().metadata().unwrap().len();
        for length in [size - 1, size - 200, 65_536, 250, 10, 0] {
            file.as_file().set_len(length).unwrap();
            assert!(
                examine(&keys, file.reopen().unwrap()).is_err() && verify(&keys, file.path(), &snapshot).is_err(),
                "{length}"
            );
        }
    }
}
