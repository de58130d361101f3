//! The files with which a user reaches the broker.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nkeys::KeyPair;
use serde::{Deserialize, Serialize};
use slipway_messages::subject;
use slipway_model::api::users::Access;

use super::write;

/// A context file of the `nats` CLI, which the `slipway` command reads too.
#[derive(Serialize, Deserialize)]
pub struct NatsContext {
    #[serde(default)]
    pub description: String,
    /// Several are joined by commas.
    pub url: String,
    pub creds: PathBuf,
    pub ca: PathBuf,
    pub inbox_prefix: String,
    /// The controller's, on the hosts of the brokers. The `nats` CLI passes over it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub https_port: Option<u16>,
}

impl NatsContext {
    /// The `nats` CLI needs whole paths. These are made right for a directory that has been moved.
    pub(crate) fn beside(mut self, directory: &Path) -> Self {
        for path in [&mut self.creds, &mut self.ca] {
            if let Some(moved) = path.file_name().map(|name| directory.join(name)).filter(|moved| moved.exists()) {
                *path = moved;
            }
        }
        self
    }
}

/// What a `.creds` file holds.
pub fn creds_text(jwt: &str, key: &KeyPair) -> Result<String> {
    let block = |what: &str, text: &str| format!("-----BEGIN {what}-----\n{text}\n------END {what}------\n");
    Ok(format!("{}\n{}", block("NATS USER JWT", jwt), block("USER NKEY SEED", &key.seed()?)))
}

pub fn write_context(access: &Access, key: &KeyPair, directory: &Path) -> Result<()> {
    let (creds, ca) = (directory.join(format!("{}.creds", access.user)), directory.join("ca.crt"));
    write(&creds, &creds_text(&access.jwt, key)?)?;
    write(&ca, &access.ca)?;
    let (description, inbox_prefix) = (format!("Slipway, as {}", access.user), subject::user_inbox(&access.user));
    let context = NatsContext {
        description,
        url: access.brokers.join(","),
        creds,
        ca,
        inbox_prefix,
        https_port: access.https_port,
    };
    write(&directory.join("nats-context.json"), &serde_json::to_string_pretty(&context)?)
}
