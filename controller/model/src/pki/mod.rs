//! Certificate authorities, and the keys that a cluster is made with.

mod authority;
mod encryption;

use std::collections::BTreeMap;

use anyhow::Result;
pub use authority::{Authority, Credential, Subject};
use base64::{Engine, prelude::BASE64_STANDARD};
pub use encryption::{EncryptionKey, encryption_config, encryption_keys_in};
use rcgen::KeyPair;
use serde::{Deserialize, Serialize};
use slipway_messages::values::Secret;

const CA_NAME: &str = "kubernetes";

/// Only control-plane nodes receive any of these but the CA's certificate and the bundle key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterKeys {
    #[serde(flatten)]
    pub authorities: Authorities,
    /// While those are being replaced: the new ones until they sign, and from then on the old ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub also_trusted: Option<Trusted>,
    /// For Secrets in etcd. The first one writes.
    pub encryption_keys: Vec<EncryptionKey>,
    /// Lets the cluster's nodes fetch the files of bundles.
    pub bundle_key: Secret,
}

/// All that signs for a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authorities {
    pub ca: Authority,
    pub front_proxy_ca: Authority,
    pub etcd_ca: Authority,
    pub service_account_key: Secret,
    pub service_account_public_key: String,
    /// Sent after the certificate of an API server or a kubelet, since a program in a pod reads the CA only as it starts.
    /// No server trusts any of them, so they let in no client of an earlier CA.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cross_signed: Vec<String>,
}

fn key_file(files: &BTreeMap<String, Secret>, name: &str) -> Result<Secret, String> {
    files.get(name).cloned().ok_or_else(|| format!("there is no {name}"))
}

impl Authority {
    /// From kubeadm's NAME.crt and NAME.key.
    pub fn from_files(files: &BTreeMap<String, Secret>, name: &str) -> Result<Self, String> {
        let certificate = key_file(files, &format!("{name}.crt"))?.expose().to_owned();
        let key =
            key_file(files, &format!("{name}.key")).map_err(|why| format!("{why}, so the CA is an external one"))?;
        let authority = Self { certificate, key };
        match certificates_in(&authority.certificate).map_err(|why| format!("{name}.crt {why}"))?.len() {
            1 if authority.can_sign() => Ok(authority),
            1 => Err(format!("{name}.key cannot sign for {name}.crt")),
            _ => Err(format!("{name}.crt holds several certificates, as during a rotation or under another CA")),
        }
    }
}

/// Their public halves, in PEM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trusted {
    pub ca: String,
    pub front_proxy_ca: String,
    pub etcd_ca: String,
    pub service_account: String,
}

impl Authorities {
    fn beside(ca: Authority, cross_signed: Vec<String>, name: fn(&str) -> String) -> Result<Self> {
        // RSA, because clouds that verify service-account tokens do not all take ECDSA.
        let service_account = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?;
        Ok(Self {
            ca,
            front_proxy_ca: Authority::generate(&name("front-proxy-ca"))?,
            etcd_ca: Authority::generate(&name("etcd-ca"))?,
            service_account_key: service_account.serialize_pem().into(),
            service_account_public_key: service_account.public_key_pem(),
            cross_signed,
        })
    }

    /// Those that kubeadm has made, from its files. The error names the file at fault, and quotes none.
    pub fn from_files(files: &BTreeMap<String, Secret>) -> Result<Self, String> {
        let (file, authority) = (|name| key_file(files, name), |name| Authority::from_files(files, name));
        let service_account_public_key = file("sa.pub")?.expose().to_owned();
        if service_account_public_key.matches("-----BEGIN").count() != 1 {
            return Err("sa.pub does not hold exactly one key".into());
        }
        Ok(Self {
            ca: authority("ca")?,
            front_proxy_ca: authority("front-proxy-ca")?,
            etcd_ca: authority("etcd/ca")?,
            service_account_key: file("sa.key")?,
            service_account_public_key,
            cross_signed: Vec::new(),
        })
    }

    pub fn successors(&self) -> Result<Self> {
        let (ca, cross_signed) = self.ca.successor(CA_NAME, &self.cross_signed)?;
        Self::beside(ca, cross_signed, authority::dated)
    }

    /// Whether they have replaced others.
    pub fn are_successors(&self) -> bool {
        !self.cross_signed.is_empty()
    }

    pub fn public(&self) -> Trusted {
        Trusted {
            ca: self.ca.certificate.clone(),
            front_proxy_ca: self.front_proxy_ca.certificate.clone(),
            etcd_ca: self.etcd_ca.certificate.clone(),
            service_account: self.service_account_public_key.clone(),
        }
    }
}

impl ClusterKeys {
    pub fn generate() -> Result<Self> {
        Ok(Self {
            authorities: Authorities::beside(Authority::generate(CA_NAME)?, Vec::new(), str::to_owned)?,
            also_trusted: None,
            encryption_keys: vec![EncryptionKey { number: 1, secret: random_key() }],
            bundle_key: random_key(),
        })
    }

    /// All that is trusted now. The one that signs is first, which is where kubeadm looks for it.
    pub fn trusted(&self) -> Trusted {
        let (own, other) = (self.authorities.public(), self.also_trusted.clone().unwrap_or_default());
        Trusted {
            ca: own.ca + &other.ca,
            front_proxy_ca: own.front_proxy_ca + &other.front_proxy_ca,
            etcd_ca: own.etcd_ca + &other.etcd_ca,
            service_account: own.service_account + &other.service_account,
        }
    }

    /// The value of the Authorization header that carries the bundle key.
    pub fn bundle_authorization(&self) -> Secret {
        format!("Bearer {}", self.bundle_key.expose()).into()
    }
}

/// 32 random bytes, in base64.
pub fn random_key() -> Secret {
    BASE64_STANDARD.encode(rand::random::<[u8; 32]>()).into()
}

/// Of the first certificate.
pub fn expiry(pem: &str) -> Option<jiff::Timestamp> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?;
    jiff::Timestamp::from_second(pem.parse_x509().ok()?.validity().not_after.timestamp()).ok()
}

/// Each certificate of a PEM file, in PEM of its own. A key among them is refused, since CA files are public.
pub fn certificates_in(text: &str) -> Result<Vec<String>, &'static str> {
    let blocks = x509_parser::pem::Pem::iter_from_buffer(text.as_bytes()).map(|block| match block {
        Ok(block) if block.label == "CERTIFICATE" && block.parse_x509().is_ok() => {
            let lines: String = block.contents.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
            Ok(format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n"))
        }
        _ => Err("holds something other than certificates in PEM"),
    });
    Some(blocks.collect::<Result<Vec<_>, _>>()?).filter(|all| !all.is_empty()).ok_or("holds no certificate in PEM")
}
