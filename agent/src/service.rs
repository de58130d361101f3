//! `slipway-agent run`: the long-lived service.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use sd_notify::NotifyState;
use slipway_messages::{assignment::AgentState, facts::Facts};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};

use crate::{
    commands::Context,
    host::Host,
    journal::{Damaged, Journal},
    link::{self, Reporter, Settled, Uplink},
    machine::{Machine, ThisMachine},
    runner,
};

pub struct Agent {
    pub context: Context,
    pub uplink: Arc<Uplink>,
    pub reporter: Reporter,
    pub machine: Arc<dyn Machine>,
}

impl Agent {
    pub async fn open(host: Host, settled: Settled, journal: Journal, machine: Arc<dyn Machine>) -> Result<Arc<Self>> {
        let brokers = settled.identity.installation.brokers.clone();
        let state = AgentState {
            program: machine.program(),
            brokers,
            brokers_error: None,
            issuer: Some(settled.identity.issuer),
            revocations: link::revocations::kept(&journal).map(|kept| kept.digest),
            takes_route_changes: true,
            network: Some(String::new()),
            api_server: None,
        };
        let reporter = Reporter::new(runner::stored_progress(&journal), state, machine.facts(&host, &journal));
        let uplink = Arc::new(Uplink::open(&journal, settled).await?);
        let context = Context { host, journal, controller: Some(uplink.clone()) };
        Ok(Arc::new(Self { context, uplink, reporter, machine }))
    }

    pub async fn serve(self: &Arc<Self>) -> Result<()> {
        // In this order, so that the subscriptions are made before the first report brings an answer.
        tokio::select! {
            biased;
            result = runner::run(self) => result,
            result = link::answer_queries(self) => result,
            result = self.reporter.run(self) => result,
        }
    }

    pub fn facts(&self) -> Facts {
        self.machine.facts(&self.context.host, &self.context.journal)
    }
}

pub async fn run(directory: &Path, root: Option<&Path>) -> Result<()> {
    let (host, journal) = (Host::new(root)?, Journal::on_this_machine(directory)?);
    if let Some(error) = Settled::load(&journal).err().filter(|error| !error.is::<Damaged>()) {
        return Err(error);
    }
    let alone = journal.lock_file("service")?;
    alone.try_lock().ok().with_context(|| format!("another agent is running with {}", directory.display()))?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let work = async {
        let agent = open_when_possible(host, journal).await?;
        // Ready means running, not connected: an absent broker must not fail the unit or hold up the boot.
        info!("slipway-agent {} is running as {}", env!("CARGO_PKG_VERSION"), agent.uplink.name);
        sd_notify::notify(&[NotifyState::Ready, NotifyState::Status("")])?;
        agent.serve().await
    };
    tokio::select! {
        biased;
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        result = work => result,
        result = feed_watchdog() => result,
    }
}

/// With no whole copy of its identity the agent can reach nobody, so it says so here, and waits for an operator.
async fn open_when_possible(host: Host, journal: Journal) -> Result<Arc<Agent>> {
    let (machine, mut has_said) = (Arc::new(ThisMachine::new()?), false);
    journal.damaged().iter().for_each(|damaged| warn!("{damaged}"));
    loop {
        let opened =
            async { Agent::open(host.clone(), Settled::load(&journal)?, journal.clone(), machine.clone()).await };
        let error = match opened.await {
            Ok(agent) => return journal.refresh_spare_identity().map(|()| agent),
            Err(error) => error,
        };
        if Settled::load(&journal).err().is_none_or(|error| error.is::<Damaged>()) && journal.use_spare_identity()? {
            warn!("the node's identity was damaged, and its spare copy has taken its place");
            continue;
        }
        let damaged = error.downcast::<Damaged>()?;
        if !std::mem::replace(&mut has_said, true) {
            error!("{damaged}");
            sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&damaged.fault)])?;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

/// Shares its task with all the other loops, so systemd restarts the agent if any of them blocks.
async fn feed_watchdog() -> Result<()> {
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        sd_notify::notify(&[NotifyState::Watchdog])?;
        tokio::time::sleep(limit / 3).await;
    }
}
