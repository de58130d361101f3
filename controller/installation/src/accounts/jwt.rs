//! NATS JWTs, version 2: only the claims that Slipway uses.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use nkeys::KeyPair;
use serde::Serialize;

/// The broker reads no longer one.
pub const MAX_BYTES: usize = 1 << 20;

/// The date of issue of every user's JWT: the first second of 2100. The broker reads that date only to compare it with
/// revocations. So a revocation as of the second before hits all legacy JWTs and no other, whatever any clock said.
pub const ISSUED: Timestamp = Timestamp::constant(4_102_444_800, 0);

/// The date of the JWTs in the broker's configuration. It keeps the later of two for an account, and must never prefer
/// these to the controller's.
pub const PRELOADED: Timestamp = Timestamp::constant(1, 0);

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

/// It has no `resp`. That would let its holder publish on any subject that an asker names as the reply subject.
#[derive(Serialize)]
pub struct Rights {
    #[serde(rename = "pub")]
    pub publish: Allowed,
    #[serde(rename = "sub")]
    pub subscribe: Allowed,
    pub subs: i64,
    pub data: i64,
    pub payload: i64,
}

impl Rights {
    pub fn on(publish: Vec<String>, subscribe: Vec<String>) -> Self {
        let only = |allow| Allowed { allow, deny: Vec::new() };
        Self {
            publish: only(publish),
            subscribe: only(subscribe),
            subs: UNLIMITED,
            data: UNLIMITED,
            payload: UNLIMITED,
        }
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<String>,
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

/// In Unix seconds.
fn issued(jwt: &str) -> Option<i64> {
    let json = BASE64.decode(jwt.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<serde_json::Value>(&json).ok()?["iat"].as_i64()
}

/// Whether a user's JWT is of the kind that Slipway 0.1 issued, which for nodes and administrators holds its rights.
pub fn is_legacy(jwt: &str) -> bool {
    issued(jwt).is_some_and(|second| second != ISSUED.as_second())
}

pub fn is_preloaded(account_jwt: &str) -> bool {
    issued(account_jwt) == Some(PRELOADED.as_second())
}
