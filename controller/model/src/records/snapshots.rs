//! Snapshots of etcd.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, Sha256, Version};
use uuid::Uuid;

use crate::pki::EncryptionKey;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    #[serde(flatten)]
    pub source: SnapshotSource,
    pub reason: Reason,
    /// Of its file, which has this name.
    pub sha256: Sha256,
    /// Of etcd's own bytes.
    pub size_bytes: u64,
    /// The SHA-256 of those, if the file is encrypted. The first release stored them as they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plain_sha256: Option<Sha256>,
    /// Whether a control plane has unpacked these very bytes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proven: bool,
}

/// What a restore must know of a snapshot. Its file holds this too, so that it is of use without the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotSource {
    pub cluster: Name,
    pub cluster_uid: Uuid,
    /// The cluster's, when it was begun.
    pub revision: u64,
    /// How many restores its data has surely had.
    pub restores: u64,
    pub taken_at: Timestamp,
    pub kubernetes_version: Version,
    /// All that its Secrets may be under. A key that the cluster has retired lives on here.
    pub encryption_keys: Vec<EncryptionKey>,
}

impl Snapshot {
    /// Of what `etcdutl` is given.
    pub fn database_sha256(&self) -> &Sha256 {
        self.plain_sha256.as_ref().unwrap_or(&self.sha256)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    Requested,
    Scheduled,
    Upgrade,
    Imported,
    Takeover,
}
