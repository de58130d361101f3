//! A plan as the dashboard shows it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{document::Fault, values::Size};

use super::{DiskChange, ForecastKind, MachineAction, NodePlan, Plan, StepKind, ZoneAction};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    /// What `slipway plan --verbose` prints.
    pub lines: Vec<String>,
    /// Each thing that it formats, resets, deletes or undoes.
    pub destructive: Vec<String>,
    pub warnings: Vec<Fault>,
}

impl Review {
    pub fn of(plan: &Plan, warnings: Vec<Fault>) -> Self {
        let lines = format!("{plan:#}").lines().map(Into::into).collect();
        Self { lines, destructive: plan.destructive_steps(), warnings }
    }
}

impl Plan {
    pub fn destructive_steps(&self) -> Vec<String> {
        let mut steps: Vec<String> = self.nodes.iter().flat_map(of_node).collect();
        steps.extend(self.machines.iter().filter_map(|machine| match machine.action {
            MachineAction::Create => None,
            MachineAction::Replace => {
                Some(format!("{}: replace its VM, and keep only its persistent disks", machine.name))
            }
            MachineAction::Delete => {
                Some(format!("{}: delete its VM, and keep only its persistent disks", machine.name))
            }
            MachineAction::Retain => {
                Some(format!("{}: take it out of the cluster, and leave its VM running", machine.name))
            }
        }));
        for machine in &self.machines {
            let detached = machine.disks.iter().filter(|disk| disk.change == Some(DiskChange::Detached));
            steps.extend(
                detached.map(|disk| format!("{}: detach the persistent disk for {}", machine.name, disk.mount_path)),
            );
        }
        let removed = self.zones.iter().filter(|zone| zone.action == ZoneAction::Remove);
        steps.extend(removed.map(|zone| format!("remove the zone {}, with its nodes", zone.zone.name)));
        steps.extend(self.volumes.iter().map(|loss| format!("PersistentVolume {loss}")));
        let lost = self.workloads.iter().filter(|forecast| matches!(forecast.kind, ForecastKind::Lost));
        steps.extend(lost.map(|forecast| forecast.message.clone()));
        steps.extend(self.losses.iter().map(|loss| format!("not kept: {loss}")));
        steps.extend(self.maintains.iter().map(|node| format!("{node}: go on with its maintenance")));
        steps.extend(
            self.undoes
                .iter()
                .map(|undone| format!("undo what {} changed in revision {}", undone.author, undone.revision)),
        );
        if self.shortens_retention {
            steps.push(format!("erase scheduled snapshots sooner, {} of them at once", self.erases_snapshots));
        }
        if self.ends_pod_network {
            steps.push("remove Slipway's pod network for good, which stops every pod on it".into());
        }
        steps
    }
}

fn of_node(node: &NodePlan) -> Vec<String> {
    let disks = node.disks.iter().filter(|disk| disk.will_format).map(|disk| {
        format!("format the blank {} ({}) for {}", disk.device, Size(disk.size_bytes).rounded(), disk.mount_path)
    });
    let formats = node.steps.iter().zip(&node.step_kinds).filter(|(_, kind)| **kind == StepKind::Formats);
    let all = disks.chain(formats.map(|(step, _)| format!("{step}, if it is blank")));
    let all = all.chain(node.leaves.then(|| "drain and reset it, and keep its volumes".into()));
    all.map(|step| format!("{}: {step}", node.name)).collect()
}
