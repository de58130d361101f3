//! The events that tell of a cluster's changes.

use std::collections::{HashMap, HashSet};

use slipway_messages::{health::ConditionKind, values::NodeName};
use slipway_model::{
    events::Event,
    records::{Defragmentation, Repair, RepairStep},
    status::{ClusterPhase, ClusterStatus, NodePhase},
};
use slipway_planner::Change;

use crate::events::Events;

/// Without the cluster's name.
pub fn events_of(change: &Change) -> Vec<Event> {
    vec![match change {
        Change::Live => Event::new("live", "the control plane is up"),
        Change::Drop(name) => Event::new("left", "it has left the cluster").node(name),
        Change::Confirm => Event::new("confirmed", "the nodes agree with the backup"),
        Change::BeginTurns(turns) => {
            return turns
                .iter()
                .map(|(name, _)| Event::new("turn", "its turn in the rollout begins").node(name))
                .collect();
        }
        Change::Machines(_, notes) => {
            let events = notes.iter().map(|note| match &note.node {
                Some(name) => Event::new("machine", &note.text).node(name),
                None => Event::new("zone", &note.text),
            });
            return events.collect();
        }
        Change::Fail(name, _) => Event::new("stopped", "the rollout stops, and it is rolled back").node(name),
        Change::Uploaded(..) => Event::new("uploaded", "the cluster holds the manifest's settings"),
        Change::Maintained(name, _) => Event::new("maintained", "it has been maintained").node(name),
        Change::Recur { round, left_out, .. } => {
            let due = round.iter().map(|round| format!("{} node(s) are due for maintenance", round.nodes.len()));
            return due.chain(left_out.clone()).map(|text| Event::new("maintenance", text)).collect();
        }
        Change::EndRecurrence => Event::new("maintenance", "it recurs no more"),
        Change::Rotate(Some(phase)) => Event::new("rotation", format!("{phase:?}")),
        Change::Rotate(None) => Event::new("rotation", "the old encryption key is retired"),
        Change::RotateCa(Some(phase)) => Event::new("rotation", slipway_planner::ca_activity(phase)),
        Change::RotateCa(None) => Event::new("rotation", "the old CAs are trusted no more"),
        Change::Ready(_) => Event::new("settled", "it is seen to work after its last change"),
        Change::Restored => Event::new("restored", "the snapshot of etcd is restored"),
        Change::SwitchEndpoint => Event::new("moved", "the new endpoint answers, and the nodes change over"),
        Change::Moved => Event::new("moved", "every node uses the new endpoint"),
        Change::TakenOver => Event::new("taken-over", "it is managed as it was found"),
        Change::Converted => Event::new("converted", "every node has Slipway's settings"),
        Change::Repair(Repair { node, step: RepairStep::Waiting, evidence, .. }) => {
            Event::new("repair", format!("it is to be repaired: {evidence}")).node(node)
        }
        Change::Repair(Repair { node, step, .. }) => Event::new("repair", step.to_string()).node(node),
        Change::TakeSpare { spare, .. } => Event::new("repair", "it is taken in as a spare").node(spare),
        Change::EndRepair { node, reason, .. } => {
            Event::new("repair", format!("its repair has ended: {reason}")).node(node)
        }
        Change::Cancel { summary, .. } => Event::new("called-off", summary),
        Change::Ordered { is_manifest: true, .. } => Event::new("applied", "it has a new manifest"),
        // The request itself is an event.
        Change::Ordered { .. } => return Vec::new(),
        Change::Defragment(Some(Defragmentation { current: Some(name), .. })) => {
            Event::new("etcd", format!("the member of {name} is being defragmented"))
        }
        Change::Defragment(_)
        | Change::Clear(_)
        | Change::ClaimEtcd(_)
        | Change::EndTurn(_)
        | Change::BeginUpload
        | Change::BeginRestore
        | Change::TrustUpdated
        | Change::Found(_)
        | Change::Dead(_)
        | Change::LetGo
        | Change::MayRepair(_)
        | Change::ObeyWindow
        | Change::ListOperations => return Vec::new(),
    }]
}

/// The phases and conditions that events have told of, so that only changes are told.
#[derive(Default)]
pub struct Announcer {
    nodes: HashMap<NodeName, NodePhase>,
    cluster: Option<ClusterPhase>,
    conditions: HashSet<(Option<NodeName>, ConditionKind)>,
}

impl Announcer {
    pub fn update(&mut self, events: &Events, status: ClusterStatus) {
        let mut ended = std::mem::take(&mut self.conditions);
        let about = |node: &Option<NodeName>, event: Event| Event { node: node.clone(), ..event.cluster(&status.name) };
        for condition in status.all_conditions() {
            let key = (condition.node.clone(), condition.kind);
            if self.conditions.insert(key.clone()) && !ended.remove(&key) {
                events.emit(about(&condition.node, Event::new("condition", condition.problem().cause)));
            }
        }
        for (node, kind) in ended {
            events.emit(about(&node, Event::new("condition-ended", format!("[{kind:?}] has ended"))));
        }

        let old = std::mem::take(&mut self.nodes);
        for node in status.nodes {
            if old.get(&node.name).is_some_and(|phase| *phase != node.phase) && node.phase != NodePhase::Working {
                events.emit(Event::new("phase", format!("{:?}", node.phase)).node(&node.name).cluster(&status.name));
            }
            self.nodes.insert(node.name, node.phase);
        }
        if self.cluster.replace(status.phase).is_some_and(|phase| phase != status.phase) {
            events.emit(Event::new("phase", format!("{:?}", status.phase)).cluster(&status.name));
        }
    }
}
