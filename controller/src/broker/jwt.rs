//! NATS JWTs, version 2: only the claims that Slipway uses.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use nkeys::KeyPair;
use serde::Serialize;

/// A limit that is left out is zero, not unlimited.
pub const UNLIMITED: i64 = -1;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Claims {
    Operator {
        system_account: String,
    },
    Account {
        limits: AccountLimits,
        /// By public key: JWTs issued up to that time, in Unix seconds, are refused.
        revocations: BTreeMap<String, i64>,
        signing_keys: Vec<Scope>,
    },
    User(Rights),
    /// Its rights are those of the scope whose key signed it.
    #[serde(rename = "user")]
    ScopedUser {
        issuer_account: String,
    },
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "user_scope")]
pub struct Scope {
    pub key: String,
    pub role: &'static str,
    pub template: Rights,
}

#[derive(Serialize)]
pub struct Rights {
    #[serde(rename = "pub")]
    pub publish: Allowed,
    #[serde(rename = "sub")]
    pub subscribe: Allowed,
    #[serde(rename = "resp", skip_serializing_if = "Option::is_none")]
    pub replies: Option<Replies>,
    pub subs: i64,
    pub data: i64,
    pub payload: i64,
}

impl Rights {
    pub fn on((publish, subscribe): (Vec<String>, Vec<String>)) -> Self {
        let (publish, subscribe) = (Allowed { allow: publish }, Allowed { allow: subscribe });
        Self { publish, subscribe, replies: None, subs: UNLIMITED, data: UNLIMITED, payload: UNLIMITED }
    }
}

#[derive(Serialize)]
pub struct AccountLimits {
    pub subs: i64,
    pub data: i64,
    pub payload: i64,
    pub conn: i64,
    /// Zero, with no memory storage either, turns JetStream off.
    pub disk_storage: i64,
    pub streams: i64,
    pub consumer: i64,
    pub imports: i64,
    pub exports: i64,
    pub wildcards: bool,
}

/// An empty list allows everything.
#[derive(Serialize)]
pub struct Allowed {
    pub allow: Vec<String>,
}

/// Leave to publish on the reply subject of a message that was received.
#[derive(Serialize)]
pub struct Replies {
    pub max: u32,
    /// In nanoseconds.
    pub ttl: u64,
}

pub struct Jwt<'a> {
    pub name: &'a str,
    pub subject: &'a str,
    pub issued: Timestamp,
    pub expires: Option<Timestamp>,
    pub claims: Claims,
}

impl Jwt<'_> {
    pub fn sign(self, issuer: &KeyPair) -> Result<String> {
        let mut nats = serde_json::to_value(self.claims)?;
        nats["version"] = 2.into();
        let body = serde_json::json!({
            "jti": data_encoding::BASE32_NOPAD.encode(&rand::random::<[u8; 10]>()),
            "iat": self.issued.as_second(),
            "exp": self.expires.map_or(0, Timestamp::as_second),
            "iss": issuer.public_key(),
            "name": self.name,
            "sub": self.subject,
            "nats": nats,
        });
        let signed =
            format!("{}.{}", BASE64.encode(r#"{"typ":"JWT","alg":"ed25519-nkey"}"#), BASE64.encode(body.to_string()));
        Ok(format!("{signed}.{}", BASE64.encode(issuer.sign(signed.as_bytes())?)))
    }
}
