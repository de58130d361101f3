//! The rest of what passes between an agent and the controller. All but heartbeats are boxed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{assignment::StepState, command::Command, values::CommandId};

/// The last token of `slipway.agent.NODE.*` and `slipway.deliver.NODE.*`.
pub mod verb {
    pub const HEARTBEAT: &str = "heartbeat";
    pub const REPORT: &str = "report";
    pub const GRANT: &str = "grant";
    pub const SIGN: &str = "sign";
    pub const RESULT: &str = "result";

    pub const ASSIGNMENT: &str = "assignment";
    pub const ROUTES: &str = "routes";
    pub const PACKED_ROUTES: &str = "packed-routes";
    pub const ROUTE_CHANGES: &str = "route-changes";
    pub const NETWORK: &str = "network";
    pub const NETWORK_TRIAL: &str = "network-trial";
    pub const JOB: &str = "job";
    /// The list of brokers that the node is to use.
    pub const BROKERS: &str = "brokers";
    /// A new JWT, in the place of the one that the node holds.
    pub const CREDENTIALS: &str = "credentials";
    /// Gives the node revocations to keep.
    pub const KEEP_REVOCATIONS: &str = "keep-revocations";
    pub const RECALL_REVOCATIONS: &str = "recall-revocations";
    pub const ETCD: &str = "etcd";
    pub const DEFRAGMENT: &str = "defragment";
    pub const REPAIR: &str = "repair";
    /// Asks what kubeadm has set up on the node.
    pub const INSPECT: &str = "inspect";
    /// Asks for the assignment that the node holds, which a store from a backup may not know.
    pub const RECALL: &str = "recall";

    /// In both directions.
    pub const SNAPSHOT: &str = "snapshot";
    pub const PROVE_SNAPSHOT: &str = "prove-snapshot";
}

/// On all that an agent sends: a value that is new with each connection. A second value for one node makes the
/// controller look for a clone.
pub const CONNECTION_HEADER: &str = "Slipway-Connection";

/// The longest time between two heartbeats. The body of a heartbeat is empty, and so is that of its answer.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

/// How long to wait before try number `attempt`, counted from 1. `random` is in 0..1: without it, a fleet that
/// lost its broker comes back in one instant, and the TLS handshakes time out.
pub fn backoff(attempt: usize, longest: Duration, random: f64) -> Duration {
    match attempt {
        0 | 1 => Duration::ZERO,
        _ => Duration::from_millis(100 << (attempt - 2).min(20)).min(longest).mul_f64(0.5 + random / 2.0),
    }
}

/// Asks for leave to start a once-only command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantRequest {
    pub id: CommandId,
    /// The generation of the assignment that holds the command. A job has none.
    pub generation: Option<u64>,
    /// Lets the same asker ask again when a reply is lost. It is never written to the node's disk, so neither
    /// a clone nor a reverted snapshot of that disk has it.
    pub nonce: Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Grant {
    Granted,
    /// It was granted before, and is never granted again.
    AlreadyStarted,
    /// It is not wanted now: a newer assignment is on its way, the job expired, or the cluster is frozen.
    Withheld,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CertificateUse {
    /// The kubelet's HTTPS server.
    Serving,
    /// The short-lived `system:node:NAME` credential that kubeadm joins with.
    Join,
    /// The kubelet's own: as a control plane joins, and when it can no longer get one from the cluster.
    Client,
}

/// Asks for a certificate from the cluster's CA. The node supplies a key and has no say in anything else.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SignRequest {
    pub cluster: Uuid,
    #[serde(rename = "use")]
    pub purpose: CertificateUse,
    /// A SubjectPublicKeyInfo, in PEM.
    pub public_key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SignReply {
    Signed { certificate: String },
    Refused { reason: String },
}

/// A once-only command outside the assignment, as `slipway run` sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job<C = Command> {
    pub id: CommandId,
    pub command: C,
}

/// How a once-only command ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub state: StepState,
    /// Unset if the program did not run, or was killed.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Whether the start of the output was dropped.
    pub truncated: bool,
    /// Why it did not succeed.
    pub error: Option<String>,
}

impl Outcome {
    /// An outcome that is not that of a program.
    pub fn without_output(state: StepState, error: Option<String>) -> Self {
        Self { state, exit_code: None, stdout: String::new(), stderr: String::new(), truncated: false, error }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobResult {
    pub id: CommandId,
    pub outcome: Outcome,
}
