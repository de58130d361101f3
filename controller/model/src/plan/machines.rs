//! What a plan does to VMs.

use std::{fmt, net::IpAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::Format,
    values::{MountPath, NodeName},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedMachine {
    pub name: NodeName,
    pub pool: String,
    pub action: MachineAction,
    pub zone: Option<String>,
    /// Unset if the cloud chooses it.
    pub address: Option<IpAddr>,
    pub disks: Vec<MachineDisk>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum MachineAction {
    Create,
    /// It is drained and deleted in its turn, and another is made.
    Replace,
    Delete,
    /// It leaves the cluster, and its VM runs on.
    Retain,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineDisk {
    pub mount_path: MountPath,
    pub format: Format,
    pub size_bytes: u64,
    pub persistent: bool,
    /// Set for a persistent disk that a VM's successor does not have as that VM has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<DiskChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum DiskChange {
    Detached,
    Attached,
}

impl fmt::Display for PlannedMachine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verb = match self.action {
            MachineAction::Create => "create ",
            MachineAction::Replace => "REPLACE",
            MachineAction::Delete => "DELETE ",
            MachineAction::Retain => "retain ",
        };
        let place = [Some(self.pool.clone()), self.zone.clone(), self.address.map(|address| address.to_string())];
        writeln!(f, "  {verb} {} ({})", self.name, Vec::from_iter(place.into_iter().flatten()).join(", "))?;
        if self.action != MachineAction::Retain {
            for disk in self.disks.iter() {
                let fate = match (self.action, disk.persistent) {
                    _ if disk.change == Some(DiskChange::Detached) => "persistent, and DETACHED: no VM has it any more",
                    _ if disk.change == Some(DiskChange::Attached) => "persistent, and BLANK if the slot never had it",
                    (MachineAction::Create, true) => "persistent, and formatted if it is new",
                    (MachineAction::Create, false) => "new, and formatted",
                    (_, true) => "persistent, and kept",
                    (_, false) => "DELETED with the VM",
                };
                let size = slipway_messages::values::Size(disk.size_bytes).rounded();
                writeln!(f, "            {} ({size}, {}): {fate}", disk.mount_path, disk.format.as_str())?;
            }
        }
        Ok(())
    }
}
