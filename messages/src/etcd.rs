//! What the controller asks of etcd. The agent of a control plane carries it to its own member, so that the controller
//! needs no way to etcd's port.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::values::{Contents, Sha256};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Members,
    /// By id, which is never used again, so a late or repeated request removes nothing else.
    Remove {
        id: u64,
    },
}

/// The members, by a linearizable read: a member that gives this answer has a quorum. The error says why not.
pub type Reply = Result<Vec<Member>, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub id: u64,
    /// That of its peer URL. A member that never started has no name, but it has this.
    pub address: Option<IpAddr>,
    pub is_learner: bool,
}

/// How much of a snapshot goes into one message.
pub const SNAPSHOT_PART: u64 = 512 << 10;

/// Asks the other side for part of a snapshot. For the first part, an agent takes one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotRequest {
    pub offset: u64,
    /// Whether the agent keeps its copy after the last part, for a [`Proof`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps: bool,
}

/// Has the agent unpack the snapshot that it has just sent, and then erase both.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proof {
    pub sha256: Sha256,
    /// As in [`EtcdUnpack`](crate::command::EtcdUnpack).
    pub etcdutl: Option<Contents>,
}

/// The part, in base64. The last is shorter than [`SNAPSHOT_PART`].
pub type SnapshotReply = Result<String, String>;
