//! The process that runs one once-only command and saves its outcome, so that the command outlives the agent.
//!
//! It holds the command's lock while it lives. Whoever else gets that lock and finds no outcome knows that none
//! is coming, and writes `interrupted`, after which no late supervisor will start.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slipway_messages::{assignment::StepState, command::Command, link::Outcome, values::CommandId};

use crate::{
    commands::{self, Context},
    host::Host,
    journal::Journal,
};

pub const SECTION: &str = "once";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub granted_at: Timestamp,
    pub boot_id: String,
    /// Set for a job until the controller has stored its outcome.
    pub unreported: bool,
    stage: Supervised,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Supervised {
    Granted(Command),
    Started,
    Ended(Outcome),
}

impl Record {
    pub fn granted(command: Command, is_job: bool, boot_id: String) -> Self {
        Self { granted_at: Timestamp::now(), boot_id, unreported: is_job, stage: Supervised::Granted(command) }
    }

    pub fn load(journal: &Journal, id: &CommandId) -> Result<Option<Self>> {
        journal.get(&key(id))
    }

    /// Whole or damaged.
    pub fn exists(journal: &Journal, id: &CommandId) -> bool {
        !matches!(Self::load(journal, id), Ok(None))
    }

    /// For a command that is known from elsewhere to have succeeded.
    pub fn replace_if_damaged(journal: &Journal, id: &CommandId) -> Result<()> {
        if Self::load(journal, id).is_ok() {
            return Ok(());
        }
        journal.keep(&key(id))?;
        let stage = Supervised::Ended(Outcome::without_output(StepState::Done, None));
        Self { granted_at: Timestamp::now(), boot_id: String::new(), unreported: false, stage }.store(journal, id)
    }

    pub fn store(&self, journal: &Journal, id: &CommandId) -> Result<()> {
        journal.put(&key(id), self)
    }

    pub fn remove(journal: &Journal, id: &CommandId) -> Result<()> {
        journal.remove_file(&format!("{}.lock", key(id)))?;
        journal.remove(&key(id))
    }

    fn expect(journal: &Journal, id: &CommandId) -> Result<Self> {
        Self::load(journal, id)?.with_context(|| format!("the journal has no command {id}"))
    }
}

fn key(id: &CommandId) -> String {
    format!("{SECTION}/{id}")
}

pub fn interrupted(why: &str) -> Outcome {
    Outcome::without_output(StepState::Interrupted, Some(why.into()))
}

/// The whole of `slipway-agent supervise`.
pub fn supervise(directory: &Path, id: &CommandId) -> Result<()> {
    let context = Context { host: Host::new(None)?, journal: Journal::on_this_machine(directory)?, controller: None };
    let held = commands::hold_off_upgrades(&context.journal)?;
    supervise_with(&context.journal, id, |command| {
        if matches!(command, Command::AgentUpgrade(_)) {
            drop(held);
        }
        context.execute(command)
    })
}

pub fn supervise_with(journal: &Journal, id: &CommandId, execute: impl FnOnce(&Command) -> Outcome) -> Result<()> {
    let _alive = journal.lock(&key(id))?;
    let mut record = Record::expect(journal, id)?;
    let Supervised::Granted(command) = std::mem::replace(&mut record.stage, Supervised::Started) else { return Ok(()) };
    record.store(journal, id)?;
    record.stage = Supervised::Ended(execute(&command));
    record.store(journal, id)
}

pub fn await_start(journal: &Journal, id: &CommandId, patience: Duration) -> Result<()> {
    let began = Instant::now();
    while matches!(Record::expect(journal, id)?.stage, Supervised::Granted(_)) && began.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

pub fn fail_unstarted(journal: &Journal, id: &CommandId, error: String) -> Result<()> {
    settle(journal, id, |_| Outcome::without_output(StepState::Failed, Some(error))).map(drop)
}

pub fn await_outcome(journal: &Journal, id: &CommandId, boot_id: &str) -> Result<Outcome> {
    settle(journal, id, |record| match record.stage {
        Supervised::Granted(_) => interrupted("the agent stopped just before it was to start; it did not run"),
        _ if record.boot_id != boot_id => interrupted("the machine rebooted while it ran"),
        _ => interrupted("its supervisor was killed while it ran"),
    })
}

/// Waits until no supervisor lives, and gives the outcome: the saved one, or else `otherwise`.
fn settle(journal: &Journal, id: &CommandId, otherwise: impl FnOnce(&Record) -> Outcome) -> Result<Outcome> {
    let _alone = journal.lock(&key(id))?;
    let record = Record::expect(journal, id)?;
    if let Supervised::Ended(outcome) = record.stage {
        return Ok(outcome);
    }
    let outcome = otherwise(&record);
    journal.remove_file(&format!("{}.sh", key(id)))?;
    Record { stage: Supervised::Ended(outcome.clone()), ..record }.store(journal, id)?;
    Ok(outcome)
}

#[cfg(test)]
mod tests {
    use slipway_messages::{command::Shell, values::Period};

    use super::*;

    #[test]
    fn released_records_open_whole() {
        crate::released::opens::<Record>("once");
    }

    fn granted() -> (tempfile::TempDir, Journal, CommandId) {
        let directory = tempfile::tempdir().unwrap();
        let (journal, id) = (Journal::on_this_machine(directory.path()).unwrap(), "c".parse::<CommandId>().unwrap());
        let shell = Shell {
            id: id.clone(),
            name: "test".into(),
            script: "echo $$".to_owned().into(),
            timeout: Period::seconds(60),
        };
        Record::granted(shell.into(), false, "boot-1".into()).store(&journal, &id).unwrap();
        (directory, journal, id)
    }

    #[test]
    fn a_second_supervisor_does_not_run_it_again() {
        let (directory, journal, id) = granted();
        supervise(directory.path(), &id).unwrap();
        let first = await_outcome(&journal, &id, "boot-1").unwrap();
        supervise(directory.path(), &id).unwrap();
        assert_eq!(first.exit_code, Some(0));
        assert_eq!(await_outcome(&journal, &id, "boot-1").unwrap(), first);
    }

    #[test]
    fn a_late_supervisor_does_not_start_what_was_called_interrupted() {
        let (directory, journal, id) = granted();
        assert_eq!(await_outcome(&journal, &id, "boot-1").unwrap().state, StepState::Interrupted);
        supervise(directory.path(), &id).unwrap();
        assert_eq!(await_outcome(&journal, &id, "boot-1").unwrap().stdout, "");
    }

    #[test]
    fn tells_a_reboot_by_the_boot_id() {
        let (_directory, journal, id) = granted();
        Record { stage: Supervised::Started, ..Record::expect(&journal, &id).unwrap() }.store(&journal, &id).unwrap();
        assert!(await_outcome(&journal, &id, "boot-2").unwrap().error.unwrap().contains("rebooted"));
    }
}
