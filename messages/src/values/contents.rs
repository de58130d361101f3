//! Bytes and text that may be secret, and so never show in a debug print.

use std::{fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use sha2::{Digest, Sha256};

use super::pool::Pool;

/// Text that must not be logged.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(from = "String")]
#[schemars(with = "String", inline)]
pub struct Secret(Arc<String>);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        static POOL: Pool<String> = Pool::new();
        Self(POOL.share(text))
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// What a file holds. Written as text, or as `{base64: ...}` where it is not UTF-8.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Contents(Arc<Vec<u8>>);

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected text, quoted if it looks like a number, or {base64: ...}")]
enum Spelling {
    Text(String),
    Binary { base64: String },
}

impl Contents {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<T: Into<Vec<u8>>> From<T> for Contents {
    fn from(bytes: T) -> Self {
        static POOL: Pool<Vec<u8>> = Pool::new();
        Self(POOL.share(bytes.into()))
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

impl Serialize for Contents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) if !text.contains('\0') => serializer.serialize_str(text),
            _ => Spelling::Binary { base64: BASE64_STANDARD.encode(self.bytes()) }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Contents {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Spelling::deserialize(deserializer)? {
            Spelling::Text(text) => Ok(text.into()),
            Spelling::Binary { base64 } => {
                BASE64_STANDARD.decode(base64).map(Self::from).map_err(|_| D::Error::custom("not valid base64"))
            }
        }
    }
}

/// The SHA-256 of a value's JSON, in hex.
pub fn digest(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).expect("messages have only text keys");
    data_encoding::HEXLOWER.encode(&Sha256::digest(json))
}
