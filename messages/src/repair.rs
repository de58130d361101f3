//! What the controller asks of the agent on a node that is unhealthy. It is done at once or not at all, and never queued.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub remedy: Remedy,
    /// It may have waited at an agent that had stalled.
    pub expires: jiff::Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Remedy {
    /// containerd and the kubelet.
    RestartServices,
    /// A machine that has another boot id has been rebooted already.
    Reboot { boot_id: String },
}
