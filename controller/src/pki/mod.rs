//! Certificate authorities, and the keys that a cluster is made with.

mod authority;

use anyhow::Result;
pub use authority::{Authority, Subject};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::KeyPair;
use serde::{Deserialize, Serialize};
use slipway_messages::values::Secret;

/// Only control-plane nodes receive any of these but the CA's certificate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterKeys {
    pub ca: Authority,
    pub front_proxy_ca: Authority,
    pub etcd_ca: Authority,
    pub service_account_key: Secret,
    pub service_account_public_key: String,
    /// For Secrets in etcd: 32 bytes, in base64.
    pub encryption_key: Secret,
}

impl ClusterKeys {
    pub fn generate() -> Result<Self> {
        // RSA, because clouds that verify service-account tokens do not all take ECDSA.
        let service_account = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?;
        Ok(Self {
            ca: Authority::generate("kubernetes")?,
            front_proxy_ca: Authority::generate("front-proxy-ca")?,
            etcd_ca: Authority::generate("etcd-ca")?,
            service_account_key: service_account.serialize_pem().into(),
            service_account_public_key: service_account.public_key_pem(),
            encryption_key: random_key(),
        })
    }
}

/// 32 random bytes, in base64.
pub fn random_key() -> Secret {
    BASE64_STANDARD.encode(rand::random::<[u8; 32]>()).into()
}
