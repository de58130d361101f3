//! All of the controller's secrets. Whoever has them controls every node.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use nkeys::XKey;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use slipway_messages::{
    enrolment::Installation,
    values::{Secret, Url, digest},
};
use slipway_model::pki::{self, Authority, Credential, Subject};
use uuid::Uuid;

use super::Site;
use crate::accounts::Accounts;

const FORMAT: u32 = 1;
const CA_NAME: &str = "Slipway broker CA";
pub(crate) const CERTIFICATE_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    format: u32,
    pub accounts: Accounts,
    curve_seed: Secret,
    /// Encrypts the records in the broker.
    pub store_key: Secret,
    broker_ca: Authority,
    pub site: Site,
    /// Set by a restore. The store is whole only once it holds the same mark.
    pub restore_mark: Option<Uuid>,
    /// Sent after each server's certificate, so that a node or a user who knows only an earlier CA can come for the new one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cross_signed: Vec<String>,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    retired: Vec<Retired>,
}

/// Keys that were replaced. They open what was stored under them, and tell a node of their successors.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Retired {
    curve_seed: Secret,
    store_key: Secret,
}

impl Keys {
    pub fn generate(site: Site) -> Result<Self> {
        let (accounts, curve_seed, broker_ca) =
            (Accounts::generate()?, XKey::new().seed()?.into(), Authority::generate(CA_NAME)?);
        Ok(Self {
            format: FORMAT,
            accounts,
            curve_seed,
            store_key: pki::random_key(),
            broker_ca,
            site,
            restore_mark: None,
            cross_signed: Vec::new(),
            retired: Vec::new(),
        })
    }

    /// With every key new, for the same site.
    pub(crate) fn successors(self) -> Result<Self> {
        let Self { curve_seed, store_key, broker_ca, site, cross_signed, mut retired, .. } = self;
        let (broker_ca, cross_signed) = broker_ca.successor(CA_NAME, &cross_signed)?;
        retired.insert(0, Retired { curve_seed, store_key });
        Ok(Self { broker_ca, cross_signed, retired, ..Self::generate(site)? })
    }

    /// Those whose CA a node can still reach the controller with.
    pub fn retired_curve_keys(&self) -> Result<Vec<XKey>> {
        let reachable = self.retired.iter().take(self.cross_signed.len());
        reachable.map(|retired| Ok(XKey::from_seed(retired.curve_seed.expose())?)).collect()
    }

    pub(crate) fn retired_store_keys(&self) -> impl Iterator<Item = &Secret> {
        self.retired.iter().map(|retired| &retired.store_key)
    }

    pub fn read(file: &Path) -> Result<Self> {
        let keys: Self = super::read(file)?;
        ensure!(keys.format == FORMAT, "{} has format {}, which needs a newer Slipway", file.display(), keys.format);
        Ok(keys)
    }

    pub fn curve_key(&self) -> Result<XKey> {
        Ok(XKey::from_seed(self.curve_seed.expose())?)
    }

    /// What snapshots are encrypted to. It follows from the store's key, so every server and every backup has it.
    pub fn file_identity(&self) -> Result<age::pq::Identity> {
        file_identity(&self.store_key)
    }

    /// That, and those of the snapshots from before a rotation.
    pub(crate) fn file_identities(&self) -> Result<Vec<age::pq::Identity>> {
        [&self.store_key].into_iter().chain(self.retired_store_keys()).map(file_identity).collect()
    }

    /// In PEM.
    pub fn ca(&self) -> &str {
        &self.broker_ca.certificate
    }

    /// What a join token tells a node.
    pub fn installation(&self, brokers: Vec<String>) -> Result<Installation> {
        Ok(Installation { brokers, ca: self.ca().into(), controller_key: self.curve_key()?.public_key() })
    }

    /// Where nodes reach the controller's HTTPS server, and the CA that it is known by.
    pub fn https(&self) -> (Url, String) {
        (self.site.https(), self.ca().into())
    }

    /// For a server on this machine, under all its names.
    pub fn server_credential(&self, name: &str) -> Result<Credential> {
        let issued = self.broker_ca.issue(Subject::Peer { name, hosts: self.site.own_names() }, CERTIFICATE_LIFE)?;
        Ok(Credential { certificate: issued.certificate + &self.cross_signed.concat(), ..issued })
    }

    /// The Authorization header by which the controllers know each other.
    pub fn peer_authorization(&self) -> Secret {
        format!("Bearer {}", digest(&("peer", &self.store_key))).into()
    }
}

fn file_identity(store_key: &Secret) -> Result<age::pq::Identity> {
    let secret = Sha256::digest(format!("age identity {}", store_key.expose()));
    let text = bech32::encode_upper::<bech32::Bech32>(bech32::Hrp::parse("AGE-SECRET-KEY-PQ-")?, &secret)?;
    text.parse().map_err(anyhow::Error::msg)
}
