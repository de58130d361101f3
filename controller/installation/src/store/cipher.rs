//! The stored form of a record: a format byte, a nonce, and its JSON under AES-256-GCM.
//!
//! In format 2 the JSON is deflated, and may name [texts](super::texts) that are stored apart.

use std::io::{BufReader, Write};

use anyhow::{Result, anyhow, bail};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, bufread::DeflateDecoder, write::DeflateEncoder};
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::values::Secret;

const PLAIN: u8 = 1;
const PACKED: u8 = 2;
/// A cluster of 5,000 VMs would otherwise pass what the broker takes in one message.
const PACK_FROM: usize = 256 << 10;

pub struct Cipher(LessSafeKey);

impl Cipher {
    pub fn new(key: &Secret) -> Result<Self> {
        let key =
            BASE64_STANDARD.decode(key.expose()).ok().and_then(|bytes| UnboundKey::new(&AES_256_GCM, &bytes).ok());
        key.map(|key| Self(LessSafeKey::new(key))).ok_or_else(|| anyhow!("the store's key is damaged"))
    }

    pub fn seal(&self, key: &str, record: &impl Serialize) -> Result<Vec<u8>> {
        self.seal_as(key, record, false)
    }

    /// The record's key is authenticated with it, so that it cannot be moved under another.
    pub fn seal_as(&self, key: &str, record: &impl Serialize, names_texts: bool) -> Result<Vec<u8>> {
        let json = serde_json::to_vec(record)?;
        let (format, bytes) = if names_texts || json.len() >= PACK_FROM {
            let mut packer = DeflateEncoder::new(Vec::new(), Compression::fast());
            packer.write_all(&json)?;
            (PACKED, packer.finish()?)
        } else {
            (PLAIN, json)
        };
        self.encrypt(key, format, bytes)
    }

    /// What `old` has sealed, as it is.
    pub fn reseal(&self, key: &str, stored: &[u8], old: &Self) -> Result<Vec<u8>> {
        let (format, bytes) = old.decrypt(key, stored)?;
        self.encrypt(key, format, bytes)
    }

    fn encrypt(&self, key: &str, format: u8, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let nonce = rand::random::<[u8; NONCE_LEN]>();
        self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(key), &mut bytes)?;
        Ok([&[format][..], &nonce, &bytes].concat())
    }

    fn decrypt(&self, key: &str, stored: &[u8]) -> Result<(u8, Vec<u8>)> {
        let (format, nonce, mut bytes) =
            match stored.split_first().map(|(format, rest)| (*format, rest.split_first_chunk::<NONCE_LEN>())) {
                Some((format @ (PLAIN | PACKED), Some((nonce, sealed)))) => {
                    (format, Nonce::assume_unique_for_key(*nonce), sealed.to_vec())
                }
                Some((format, _)) if format > PACKED => {
                    bail!("the record {key} has format {format}, which needs a newer Slipway")
                }
                _ => bail!("the record {key} is damaged"),
            };
        let length = self.0.open_in_place(nonce, Aad::from(key), &mut bytes).map(|plain| plain.len());
        bytes
            .truncate(length.map_err(|_| {
                anyhow!("the record {key} is damaged, or was written with another installation's keys")
            })?);
        Ok((format, bytes))
    }

    pub fn open<T: DeserializeOwned>(&self, key: &str, stored: &[u8]) -> Result<T> {
        let (format, json) = self.decrypt(key, stored)?;
        let read = match format {
            PACKED => serde_json::from_reader(BufReader::new(DeflateDecoder::new(&json[..]))),
            _ => serde_json::from_slice(&json),
        };
        read.map_err(|error| anyhow!("the record {key} cannot be read at byte {}", error.column()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use slipway_model::pki::random_key;

    #[test]
    fn opens_only_under_the_same_key_name_and_format() {
        let cipher = Cipher::new(&random_key()).unwrap();
        let mut stored = cipher.seal("node.a", &"text").unwrap();
        assert_eq!(cipher.open::<String>("node.a", &stored).unwrap(), "text");
        assert!(cipher.open::<String>("node.b", &stored).is_err());
        assert!(Cipher::new(&random_key()).unwrap().open::<String>("node.a", &stored).is_err());
        stored[0] = 3;
        assert!(cipher.open::<String>("node.a", &stored).unwrap_err().to_string().contains("newer Slipway"));
    }

    #[test]
    fn a_large_record_is_packed_and_opens_whole() {
        let (cipher, record) = (Cipher::new(&random_key()).unwrap(), "member ".repeat(PACK_FROM));
        let stored = cipher.seal("cluster.a", &record).unwrap();
        assert!(stored[0] == PACKED && stored.len() < PACK_FROM);
        assert_eq!(cipher.open::<String>("cluster.a", &stored).unwrap(), record);
    }
}
