//! The stored form of a record: a format byte, a nonce, and its JSON under AES-256-GCM.

use anyhow::{Result, anyhow, bail};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::values::Secret;

const FORMAT: u8 = 1;

pub struct Cipher(LessSafeKey);

impl Cipher {
    pub fn new(key: &Secret) -> Result<Self> {
        let key =
            BASE64_STANDARD.decode(key.expose()).ok().and_then(|bytes| UnboundKey::new(&AES_256_GCM, &bytes).ok());
        key.map(|key| Self(LessSafeKey::new(key))).ok_or_else(|| anyhow!("the store's key is damaged"))
    }

    /// The record's key is authenticated with it, so that it cannot be moved under another.
    pub fn seal(&self, key: &str, record: &impl Serialize) -> Result<Vec<u8>> {
        let (nonce, mut bytes) = (rand::random::<[u8; NONCE_LEN]>(), serde_json::to_vec(record)?);
        self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(key), &mut bytes)?;
        Ok([&[FORMAT][..], &nonce, &bytes].concat())
    }

    pub fn open<T: DeserializeOwned>(&self, key: &str, stored: &[u8]) -> Result<T> {
        let (nonce, mut bytes) =
            match stored.split_first().map(|(format, rest)| (*format, rest.split_first_chunk::<NONCE_LEN>())) {
                Some((FORMAT, Some((nonce, sealed)))) => (Nonce::assume_unique_for_key(*nonce), sealed.to_vec()),
                Some((format, _)) if format > FORMAT => {
                    bail!("the record {key} has format {format}, which needs a newer Slipway")
                }
                _ => bail!("the record {key} is damaged"),
            };
        let json = self.0.open_in_place(nonce, Aad::from(key), &mut bytes);
        let json =
            json.map_err(|_| anyhow!("the record {key} is damaged, or was written with another installation's keys"))?;
        serde_json::from_slice(json)
            .map_err(|error| anyhow!("the record {key} cannot be read at byte {}", error.column()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::random_key;

    #[test]
    fn opens_only_under_the_same_key_name_and_format() {
        let cipher = Cipher::new(&random_key()).unwrap();
        let mut stored = cipher.seal("node.a", &"text").unwrap();
        assert_eq!(cipher.open::<String>("node.a", &stored).unwrap(), "text");
        assert!(cipher.open::<String>("node.b", &stored).is_err());
        assert!(Cipher::new(&random_key()).unwrap().open::<String>("node.a", &stored).is_err());
        stored[0] = 2;
        assert!(cipher.open::<String>("node.a", &stored).unwrap_err().to_string().contains("newer Slipway"));
    }
}
