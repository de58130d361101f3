//! A fleet in one process. Each agent has the real link, runner and journal, and a connection of its own. Only the
//! machine is simulated: its facts are this one's, and a once-only command succeeds without running.

use std::{fs::File, path::PathBuf, sync::Arc};

use anyhow::Result;
use clap::Parser;
use futures::{StreamExt, TryStreamExt, stream};
use slipway_messages::{
    assignment::StepState,
    command::Command,
    enrolment::JoinToken,
    facts::Facts,
    link::Outcome,
    values::{CommandId, Sha256},
};

use crate::{
    commands::Context,
    facts,
    host::Host,
    journal::Journal,
    link::{self, Settled},
    machine::Machine,
    runner,
    service::Agent,
};

/// How many enrol at a time.
const AT_ONCE: usize = 32;

/// Enrols agents with the token on standard input, and runs them.
#[derive(Parser)]
struct Fleet {
    /// For their journals
    directory: PathBuf,
    count: usize,
}

struct Simulated(Facts);

impl Machine for Simulated {
    fn program(&self) -> Option<Sha256> {
        None
    }

    fn facts(&self, _: &Host, _: &Journal) -> Facts {
        self.0.clone()
    }

    fn prepare(&self, _: &Context, _: &Command) -> Result<Option<File>> {
        Ok(None)
    }

    fn start_supervisor(&self, context: &Context, id: &CommandId) -> Result<()> {
        runner::supervise_with(&context.journal, id, |_| Outcome::without_output(StepState::Done, None))
    }
}

pub fn main() -> Result<()> {
    let Fleet { directory, count } = Fleet::parse();
    let token: JoinToken = std::io::read_to_string(std::io::stdin())?.parse().map_err(anyhow::Error::msg)?;
    let (live, directory) = (Host::new(None)?, std::path::absolute(directory)?);
    // Under a root, so that no assignment could touch this machine.
    let (host, machine) = (Host::new(Some(&directory))?, Arc::new(Simulated(facts::gather(&live))));
    let start = async |number| {
        let name = format!("node-{number}");
        let journal = Journal::new(live.clone(), directory.join(&name));
        link::enrol(&journal, &token, name.parse().map_err(anyhow::Error::msg)?).await?;
        let agent = Agent::open(host.clone(), Settled::load(&journal)?, journal, machine.clone()).await?;
        tokio::task::spawn_local(async move { eprintln!("{name} has ended: {:?}", agent.serve().await) });
        anyhow::Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        stream::iter(0..count).map(start).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        println!("{count} agents are enrolled");
        std::future::pending().await
    })
}
