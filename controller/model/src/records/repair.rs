//! The repair of a node that is under way. A cluster has one at a time.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slipway_messages::values::NodeName;

use super::{Cluster, Work};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    pub node: NodeName,
    pub pool: String,
    /// What was seen as it began.
    pub evidence: String,
    pub step: RepairStep,
    /// When that step began.
    pub since: Timestamp,
}

/// From the mildest. Those that cannot be done to a node are passed over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RepairStep {
    Waiting,
    RestartServices,
    Reboot {
        boot_id: String,
    },
    PowerOff,
    PowerOn,
    /// Its VM is stopped for good. Nothing of it is let go before the driver has said that it is off.
    Fence,
    /// The repair has failed with its VM perhaps off, and ends once that runs again.
    Undo {
        reason: String,
    },
    /// It has been declared dead. The members that were chosen after this revision are its successors.
    Replace {
        revision: u64,
    },
    /// For a machine that no driver can turn off, and that therefore stays a member.
    FindSpare,
    Join {
        spare: NodeName,
    },
}

impl Repair {
    pub fn work(&self) -> Work {
        Work::Repair { node: self.node.clone(), evidence: self.evidence.clone() }
    }

    /// Whether the node may go down at any moment, whatever it looks like now.
    pub fn disrupts(&self) -> bool {
        matches!(self.step, RepairStep::RestartServices | RepairStep::Reboot { .. }) || self.has_its_power()
    }

    pub fn has_its_power(&self) -> bool {
        matches!(self.step, RepairStep::PowerOff | RepairStep::PowerOn | RepairStep::Fence | RepairStep::Undo { .. })
    }
}

impl std::fmt::Display for RepairStep {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Waiting => write!(f, "choosing a remedy"),
            Self::RestartServices => write!(f, "restarting containerd and the kubelet"),
            Self::Reboot { .. } => write!(f, "rebooting it"),
            Self::PowerOff => write!(f, "turning its VM off"),
            Self::PowerOn => write!(f, "turning its VM on"),
            Self::Fence => write!(f, "turning its VM off for good"),
            Self::Undo { .. } => write!(f, "turning its VM back on"),
            Self::Replace { .. } => write!(f, "replacing its VM"),
            Self::FindSpare => write!(f, "looking for a spare node"),
            Self::Join { spare } => write!(f, "taking in {spare}"),
        }
    }
}

impl Cluster {
    pub fn repair_of_control_plane(&self) -> Option<&Repair> {
        self.repair.as_ref().filter(|repair| repair.pool == crate::manifest::CONTROL_PLANE)
    }
}
