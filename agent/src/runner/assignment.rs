//! Works through the node's assignment, in order, and halts at the first command that does not succeed.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::Value;
use slipway_messages::{
    assignment::{Assignment, Step, StepState},
    command::Command,
    link::{Outcome, backoff},
    values::{last_lines, shorten},
};
use tokio::sync::watch;
use tracing::{info, warn};

use super::{
    off_thread, once,
    stored::{self, ASSIGNMENT, PROGRESS},
    understand,
};
use crate::{commands::Final, service::Agent};

/// Keeps a report far below the size of a message.
const MAX_DETAIL: usize = 4000;

type Offered = Option<Assignment<Value>>;

/// Keeps only the newest, and never one that is older than what the node has had.
pub fn offer(next: &watch::Sender<Offered>, agent: &Agent, offered: Assignment<Value>) {
    let newest =
        next.borrow().as_ref().map_or(0, |next| next.generation).max(agent.reporter.current().progress.generation);
    if offered.generation > newest {
        next.send_replace(Some(offered));
    }
}

pub async fn follow(agent: &Arc<Agent>, mut next: watch::Receiver<Offered>) -> Result<()> {
    let mut current: Offered = agent.context.journal.get(ASSIGNMENT).unwrap_or_default();
    let mut attempt = 0;
    loop {
        let try_again = match &current {
            Some(assignment) => work_through(agent, assignment, &next).await?,
            None => false,
        };
        // What failed may be fixed from outside, as by attaching a disk.
        let pause =
            if try_again { backoff(attempt + 7, Duration::from_secs(120), rand::random()) } else { Duration::MAX };
        attempt += 1;
        if tokio::time::timeout(pause, next.changed()).await.is_ok() {
            let Some(offered) = next.borrow_and_update().clone() else { continue };
            let (assignment, before) = (offered.clone(), agent.reporter.current().progress.clone());
            let progress =
                off_thread(agent, move |context| stored::accept(&context.journal, &assignment, before)).await?;
            current = Some(offered).filter(|offered| progress.is_of(offered));
            current.iter().for_each(|new| info!("assignment {}: {} commands", new.generation, new.commands.len()));
            agent.reporter.update(|report| report.progress = progress);
            attempt = 0;
        }
    }
}

/// Whether it halted at something that is worth another try. Commands that succeeded are not looked at again,
/// even after a restart: what was changed by hand since is reported as drift, not undone.
async fn work_through(
    agent: &Arc<Agent>,
    assignment: &Assignment<Value>,
    next: &watch::Receiver<Offered>,
) -> Result<bool> {
    for (index, command) in assignment.commands.iter().enumerate() {
        let before = agent.reporter.current().progress.steps[index].clone();
        if before.state.succeeded() {
            continue;
        } else if crate::link::credentials::is_fenced(agent).unwrap_or(false) {
            return Ok(false);
        }
        // A failure stays on show while it is tried again.
        if before.state == StepState::Pending {
            agent.reporter.update(|report| report.progress.steps[index].state = StepState::Running);
        }
        let (mut step, is_final) = match understand(command) {
            Ok(command) => carry_out(agent, command, assignment.generation, index).await?,
            Err(detail) => (Step { state: StepState::Unsupported, detail, ..before.clone() }, true),
        };
        step.detail = shorten(&step.detail, MAX_DETAIL);
        match step.state {
            _ if step == before => {}
            // What a user's script printed may be secret, and so stays out of the log.
            state if state.halts() && step.id.is_some() => {
                warn!("{}: {}", step.name, step.detail.lines().next().unwrap_or_default())
            }
            state if state.halts() => warn!("{}: {}", step.name, step.detail),
            state if step.detail.is_empty() => info!("{}: {}", step.name, state.as_str()),
            _ => info!("{}: {}", step.name, step.detail),
        }

        let mut progress = agent.reporter.current().progress.clone();
        progress.steps[index] = step.clone();
        let stored = progress.clone();
        off_thread(agent, move |context| context.journal.put(PROGRESS, &stored)).await?;
        agent.reporter.update(|report| report.progress = progress);

        if !step.state.succeeded() || index + 1 == assignment.commands.len() {
            agent.reporter.refresh_facts();
            return Ok(!step.state.succeeded() && !is_final);
        }
        // Looked at only after a command, so that one that outlived a restart is always waited for.
        if next.has_changed()? {
            break;
        }
    }
    Ok(false)
}

/// The step as it ended, and whether another try is ruled out.
async fn carry_out(agent: &Arc<Agent>, command: Command, generation: u64, index: usize) -> Result<(Step, bool)> {
    let (name, id) = (command.to_string(), command.id().cloned());
    let step = |state, id, detail| Step { name: name.clone(), state, id, detail };
    if id.is_none() {
        let machine = agent.machine.clone();
        return Ok(match off_thread(agent, move |context| machine.converge(context, &command)).await {
            Ok(changes) if changes.is_empty() => (step(StepState::Unchanged, None, String::new()), true),
            Ok(changes) => (step(StepState::Done, None, changes.join("; ")), true),
            Err(error) => (step(StepState::Failed, None, format!("{error:#}")), error.is::<Final>()),
        });
    }
    let on_start = || {
        agent
            .reporter
            .update(|report| report.progress.steps[index] = step(StepState::Running, id.clone(), String::new()))
    };
    Ok(match once::run(agent, command, Some(generation), on_start).await? {
        once::Ended::Ran(outcome) => (step(outcome.state, id.clone(), describe(&outcome)), true),
        once::Ended::NotReady(error) => (step(StepState::Failed, None, error), false),
        once::Ended::Withheld => (step(StepState::Pending, None, "the controller withholds its grant".into()), false),
    })
}

fn describe(outcome: &Outcome) -> String {
    let Some(error) = &outcome.error else { return String::new() };
    let output = if outcome.stderr.trim().is_empty() { &outcome.stdout } else { &outcome.stderr };
    last_lines(output, 8).iter().fold(error.clone(), |text, line| format!("{text}\n  {line}"))
}
