//! The node's name and keys. The enrolment key, not the machine id, is what a node is.

use anyhow::{Context, Result};
use nkeys::{KeyPair, XKey};
use serde::{Deserialize, Serialize};
use slipway_messages::{
    credentials::Issuer,
    enrolment::Installation,
    sealed::Channel,
    values::{NodeName, Secret},
};

use crate::journal::Journal;

const KEY: &str = "identity";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub name: NodeName,
    pub installation: Installation,
    pub seed: Secret,
    pub curve_seed: Secret,
    /// Unset until the controller has answered. The keys are stored before it is asked.
    pub jwt: Option<Secret>,
    #[serde(default)]
    pub issuer: Issuer,
}

/// An identity that the controller has accepted.
pub struct Settled {
    pub identity: Identity,
    pub jwt: Secret,
}

impl Identity {
    pub fn generate(name: NodeName, installation: Installation) -> Result<Self> {
        let (seed, curve_seed) = (KeyPair::new_user().seed()?.into(), XKey::new().seed()?.into());
        Ok(Self { name, installation, seed, curve_seed, jwt: None, issuer: Issuer::default() })
    }

    pub fn load(journal: &Journal) -> Result<Option<Self>> {
        journal.get(KEY)
    }

    pub fn store(&self, journal: &Journal) -> Result<()> {
        journal.put(KEY, self)
    }

    pub fn channel(&self) -> Result<Channel> {
        Channel::new(&XKey::from_seed(self.curve_seed.expose())?, &self.installation.controller_key)
            .map_err(anyhow::Error::msg)
    }

    /// The client library takes a CA only as a file.
    pub fn ca_file(&self, journal: &Journal) -> Result<std::path::PathBuf> {
        journal.put_file("broker-ca.crt", self.installation.ca.as_bytes())
    }
}

impl Settled {
    pub fn load(journal: &Journal) -> Result<Self> {
        let settled = Identity::load(journal)?.and_then(|identity| Some(Self { jwt: identity.jwt.clone()?, identity }));
        settled.with_context(|| {
            let help = "run `slipway token create` on the controller, and the line that it prints here";
            format!("{} holds no enrolled node\nhelp: {help}", journal.directory().display())
        })
    }
}

#[test]
fn released_records_open_whole() {
    crate::released::opens::<Identity>("identity");
}
