//! Once-only commands outside the assignment. They run beside it, so that a stuck node can still be looked into.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use slipway_messages::{
    assignment::StepState,
    command::Command,
    link::{Job, JobResult, Outcome, verb},
    values::CommandId,
};
use tracing::{info, warn};

use super::{
    assigned_commands, off_thread, once,
    supervisor::{Record, SECTION},
    understand,
};
use crate::service::Agent;

/// The controller offers a job again at each heartbeat, so one that is passed over now is not lost.
const MAX_AT_ONCE: usize = 16;
/// Longer than a job can be queued, so that a record outlasts every offer of its job.
const KEEP_RECORDS: SignedDuration = SignedDuration::from_hours(90 * 24);

pub struct Jobs {
    agent: Arc<Agent>,
    active: Mutex<HashSet<CommandId>>,
}

impl Jobs {
    /// Takes up the jobs that were running, or not yet reported, when the agent last stopped.
    pub fn resume(agent: Arc<Agent>) -> Result<Arc<Self>> {
        let jobs = Arc::new(Self { agent, active: Mutex::default() });
        let journal = &jobs.agent.context.journal;
        let assigned = assigned_commands(journal).ok();
        for id in journal.keys(SECTION)?.iter().filter_map(|key| key.parse::<CommandId>().ok()) {
            // A damaged one stays, and so its command is not run again.
            let Ok(Some(record)) = Record::load(journal, &id) else { continue };
            let is_unassigned = |assigned: &Vec<Command>| assigned.iter().all(|command| command.id() != Some(&id));
            let is_old = Timestamp::now().duration_since(record.granted_at) > KEEP_RECORDS;
            if record.unreported {
                jobs.spawn(id, None);
            } else if is_old && assigned.as_ref().is_some_and(is_unassigned) {
                Record::remove(journal, &id)?;
            }
        }
        Ok(jobs)
    }

    pub fn start(self: &Arc<Self>, job: Job<Value>) {
        if self.active().len() < MAX_AT_ONCE {
            self.spawn(job.id, Some(job.command));
        }
    }

    fn active(&self) -> std::sync::MutexGuard<'_, HashSet<CommandId>> {
        self.active.lock().expect("nothing panics with this lock")
    }

    fn spawn(self: &Arc<Self>, id: CommandId, command: Option<Value>) {
        if self.active().insert(id.clone()) {
            let jobs = self.clone();
            tokio::spawn(async move {
                if let Err(error) = run(&jobs.agent, id.clone(), command).await {
                    warn!("job {id}: {error:#}");
                }
                jobs.active().remove(&id);
            });
        }
    }
}

async fn run(agent: &Arc<Agent>, id: CommandId, command: Option<Value>) -> Result<()> {
    let outcome = match command.as_ref().map(understand) {
        None => once::outcome(agent, id.clone()).await?,
        Some(Err(error)) => Outcome::without_output(StepState::Unsupported, Some(error)),
        Some(Ok(command)) => match once::run(agent, command, None, || info!("job {id}: running")).await? {
            once::Ended::Ran(outcome) => outcome,
            once::Ended::NotReady(error) => Outcome::without_output(StepState::Failed, Some(error)),
            once::Ended::Withheld => return Ok(()),
        },
    };
    info!("job {id}: {}", outcome.state.as_str());
    agent.uplink.ask::<()>(verb::RESULT, &JobResult { id: id.clone(), outcome }).await;
    off_thread(agent, move |context| match Record::load(&context.journal, &id)? {
        Some(mut record) if record.unreported => {
            record.unreported = false;
            record.store(&context.journal, &id)
        }
        _ => Ok(()),
    })
    .await
}
