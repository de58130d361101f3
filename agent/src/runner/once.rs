//! Runs a once-only command: prepare, get the grant, hand it to a supervisor, wait for its outcome.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use slipway_messages::{
    assignment::StepState,
    command::Command,
    link::{Grant, GrantRequest, Outcome, verb},
    values::CommandId,
};
use uuid::Uuid;

use super::{
    off_thread,
    supervisor::{self, Record},
};
use crate::{journal::Damaged, service::Agent};

/// How long a machine may take to end this agent, once it has been told to reboot.
const SHUTDOWN: Duration = Duration::from_secs(10 * 60);

pub enum Ended {
    Ran(Outcome),
    /// It could not be prepared, so no grant was asked for.
    NotReady(String),
    Withheld,
}

/// If the journal knows the id, that run is waited for and no other is made. `generation` is unset for a job.
pub async fn run(
    agent: &Arc<Agent>,
    command: Command,
    generation: Option<u64>,
    on_start: impl FnOnce(),
) -> Result<Ended> {
    let reboot = if matches!(command, Command::Reboot(_)) { command.id().cloned() } else { None };
    let ended = match (run_supervised(agent, command, generation, on_start).await, reboot) {
        (Ok(Ended::Ran(outcome)), Some(id)) if outcome.state != StepState::Unchanged => {
            judge_reboot(agent, &id, outcome).await.map(Ended::Ran)
        }
        (ended, _) => ended,
    };
    ended.or_else(|error| {
        // An interrupted step may be undone and tried again with nobody asking, and a failed one never is.
        let state = if generation.is_some() { StepState::Failed } else { StepState::Interrupted };
        Ok(Ended::Ran(Outcome::without_output(state, Some(error.downcast::<Damaged>()?.to_string()))))
    })
}

/// What its supervisor says counts for little, since the reboot may have killed that.
async fn judge_reboot(agent: &Agent, id: &CommandId, outcome: Outcome) -> Result<Outcome> {
    let Some(record) = Record::load(&agent.context.journal, id)? else { return Ok(outcome) };
    if record.boot_id != agent.context.host.boot_id() {
        return Ok(Outcome::without_output(StepState::Done, None));
    }
    let passed = Timestamp::now().duration_since(record.granted_at).unsigned_abs();
    let patience = if outcome.state == StepState::Failed { Duration::from_secs(60) } else { SHUTDOWN };
    tokio::time::sleep(patience.saturating_sub(passed)).await;
    Ok(Outcome::without_output(StepState::Failed, outcome.error.or(Some("the machine did not reboot".into()))))
}

async fn run_supervised(
    agent: &Arc<Agent>,
    command: Command,
    generation: Option<u64>,
    on_start: impl FnOnce(),
) -> Result<Ended> {
    let id = command.id().context("a once-only command has an id")?.clone();
    if Record::exists(&agent.context.journal, &id) {
        on_start();
        return outcome(agent, id).await.map(Ended::Ran);
    }

    let (machine, prepared) = (agent.machine.clone(), command.clone());
    let held = match off_thread(agent, move |context| machine.prepare(context, &prepared)).await {
        Ok(held) => held,
        Err(error) => return Ok(Ended::NotReady(format!("{error:#}"))),
    };
    match agent.uplink.ask(verb::GRANT, &GrantRequest { id: id.clone(), generation, nonce: Uuid::new_v4() }).await {
        Grant::Granted => {}
        Grant::Withheld => return Ok(Ended::Withheld),
        Grant::AlreadyStarted => {
            let why = "it was granted before, and this machine has no record of what came of it";
            return Ok(Ended::Ran(supervisor::interrupted(why)));
        }
    }

    let (machine, launched) = (agent.machine.clone(), id.clone());
    off_thread(agent, move |context| {
        Record::granted(command, generation.is_none(), context.host.boot_id()).store(&context.journal, &launched)?;
        match machine.start_supervisor(context, &launched) {
            // Waiting for its lock before the supervisor has taken it would call the command interrupted.
            Ok(()) => supervisor::await_start(&context.journal, &launched, Duration::from_secs(60)),
            Err(error) => supervisor::fail_unstarted(&context.journal, &launched, format!("{error:#}")),
        }
    })
    .await?;
    drop(held);
    on_start();
    outcome(agent, id).await.map(Ended::Ran)
}

pub async fn outcome(agent: &Arc<Agent>, id: CommandId) -> Result<Outcome> {
    off_thread(agent, move |context| supervisor::await_outcome(&context.journal, &id, &context.host.boot_id())).await
}
