//! The assignment and its progress in the journal, and going on when either is damaged.

use anyhow::Result;
use serde_json::Value;
use slipway_messages::{
    assignment::{Assignment, Progress, Step, StepState},
    command::Command,
};
use tracing::warn;

use super::{supervisor::Record, understand};
use crate::journal::Journal;

pub const ASSIGNMENT: &str = "assignment";
pub const PROGRESS: &str = "progress";

/// With a damaged assignment it is that of generation 0, which has the controller send it again.
pub fn stored_progress(journal: &Journal) -> Progress {
    let assignment = journal.get::<Assignment<Value>>(ASSIGNMENT).inspect_err(|error| warn!("{error}"));
    assignment.unwrap_or_default().map(|assignment| progress_with(journal, &assignment)).unwrap_or_default()
}

/// Stores an assignment, and gives the progress to report. `before` is what has been reported so far.
pub fn accept(journal: &Journal, assignment: &Assignment<Value>, before: Progress) -> Result<Progress> {
    let last = journal.get::<Progress>(PROGRESS).unwrap_or_default().unwrap_or(before);
    // Only the damage made the node seem behind. Being ahead is how it shows that the store is an old copy.
    if last.generation > assignment.generation && journal.get::<Assignment<Value>>(ASSIGNMENT).is_err() {
        return Ok(last);
    }
    let mut done = last.steps.iter().filter(|step| step.state.succeeded()).filter_map(|step| step.id.as_ref());
    done.try_for_each(|id| Record::replace_if_damaged(journal, id))?;
    journal.keep_if_damaged::<Assignment<Value>>(ASSIGNMENT)?;
    journal.put(ASSIGNMENT, assignment)?;
    Ok(progress_with(journal, assignment))
}

fn progress_with(journal: &Journal, assignment: &Assignment<Value>) -> Progress {
    match journal.get::<Progress>(PROGRESS).map(|found| found.filter(|progress| progress.is_of(assignment))) {
        Ok(None) => not_begun(assignment),
        Ok(Some(progress)) if progress.steps.len() == assignment.commands.len() => progress,
        _ => {
            warn!("the stored progress is damaged, so each command is checked again");
            journal.keep(PROGRESS).unwrap_or_else(|error| warn!("{error:#}"));
            after_damage(journal, assignment)
        }
    }
}

/// A once-only command has its own record, and the others can be repeated. But preflight would refuse the very node
/// that kubeadm has made since.
fn after_damage(journal: &Journal, assignment: &Assignment<Value>) -> Progress {
    let commands: Vec<_> = assignment.commands.iter().map(understand).collect();
    let has_begun =
        |command: &Command| matches!(command, Command::Kubeadm(kubeadm) if Record::exists(journal, &kubeadm.id));
    let (mut progress, has_begun) = (not_begun(assignment), commands.iter().flatten().any(has_begun));
    for (step, command) in progress.steps.iter_mut().zip(&commands) {
        if has_begun && matches!(command, Ok(Command::Preflight(_))) {
            step.state = StepState::Unchanged;
        }
    }
    progress
}

pub fn assigned_commands(journal: &Journal) -> Result<Vec<Command>> {
    let assignment = journal.get::<Assignment<Value>>(ASSIGNMENT)?;
    Ok(assignment
        .iter()
        .flat_map(|assignment| &assignment.commands)
        .filter_map(|command| understand(command).ok())
        .collect())
}

pub fn forget_assignment(journal: &Journal) -> Result<()> {
    [ASSIGNMENT, PROGRESS].iter().try_for_each(|key| journal.remove(key))
}

fn not_begun(assignment: &Assignment<Value>) -> Progress {
    let step = |command: &Value| {
        let name = understand(command)
            .map_or_else(|_| command["type"].as_str().unwrap_or("command").into(), |known| known.to_string());
        Step { name, state: StepState::Pending, id: None, detail: String::new() }
    };
    let Assignment { generation, digest, cluster, commands } = assignment;
    Progress {
        generation: *generation,
        digest: digest.clone(),
        cluster: cluster.clone(),
        steps: commands.iter().map(step).collect(),
    }
}
