//! A member's next assignment, with its generation and its stage.

use std::collections::BTreeSet;

use slipway_messages::{
    assignment::Assignment,
    command::Command,
    values::{MountPath, NodeName},
};
use slipway_model::records::{Assigned, Cluster, Member, Stage};

use super::commands::Subject;
use crate::ObservedNode;

/// How often an interrupted kubeadm is undone and run again with no operator. A failed one never is.
pub const AUTOMATIC_RETRIES: u32 = 2;

pub fn mounted(
    cluster: &Cluster,
    name: &NodeName,
    member: &Member,
    node: &ObservedNode,
    old: &Assigned,
) -> BTreeSet<MountPath> {
    let (mut mounted, steps) =
        (old.stage.mounted.clone(), node.progress().into_iter().flat_map(|progress| &progress.steps));
    for (command, _) in old.assignment.commands.iter().zip(steps).filter(|(_, step)| step.state.succeeded()) {
        if let Command::Volume(volume) = command {
            mounted.insert(volume.mount_path.clone());
        }
    }
    // A volume that comes back into the manifest is planned afresh.
    let volumes = &cluster.settings_of(name, member).volumes;
    mounted.retain(|path| volumes.iter().any(|volume| volume.mount_path == *path));
    mounted
}

/// The stage with one more try for each command that an operator said to retry.
pub fn with_retries(subject: Subject) -> Stage {
    let mut stage = subject.stage.clone();
    if !subject.cluster.retry.is_empty() {
        for (_, step) in subject.render().steps.into_iter().filter(|(id, _)| subject.cluster.retry.contains(id)) {
            *stage.tries.entry(step).or_default() += 1;
        }
    }
    stage
}

/// None while it has its reset already.
pub fn reset(cluster: &Cluster, name: &NodeName, member: &Member, node: &ObservedNode) -> Option<Assigned> {
    let old = node.assigned_in(cluster)?;
    let subject = Subject { cluster, name, member, stage: &old.stage };
    (old.revision < member.revision || node.is_ahead())
        .then(|| assign(Subject { stage: &with_retries(subject), ..subject }, node))
}

pub fn release(node: &ObservedNode) -> Assigned {
    Assigned {
        assignment: Assignment::new(next_generation(node), None, Vec::new()),
        revision: 0,
        stage: Stage::default(),
    }
}

pub fn assign(subject: Subject, node: &ObservedNode) -> Assigned {
    assign_list(subject, node, subject.render().commands)
}

pub fn assign_list(subject: Subject, node: &ObservedNode, commands: Vec<Command>) -> Assigned {
    let assignment = Assignment::new(next_generation(node), Some(subject.cluster.reference()), commands);
    let has_network_settings = subject.stage.has_network_settings
        || assignment.commands.iter().any(|command| matches!(command, Command::Network(_)));
    let mut stage = Stage { has_network_settings, ..subject.stage.clone() };
    super::userdata::note_editions(&mut stage, &assignment.commands);
    Assigned { assignment, revision: subject.member.revision, stage }
}

pub fn next_generation(node: &ObservedNode) -> u64 {
    let stored = node.assigned.as_ref().map_or(0, |assigned| assigned.assignment.generation);
    stored.max(node.reported.as_ref().map_or(0, |reported| reported.progress.generation)).saturating_add(1)
}
