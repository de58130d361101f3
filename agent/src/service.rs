//! `slipway-agent run`: the long-lived service.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, Result};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, info};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    commands::Context,
    facts,
    host::Host,
    journal::Journal,
    link::{self, Reporter, Settled, Uplink},
    runner,
};

pub struct Agent {
    pub context: Context,
    pub uplink: Arc<Uplink>,
    pub reporter: Reporter,
    /// This program, which also supervises once-only commands.
    pub program: PathBuf,
}

pub async fn run(directory: &Path, root: Option<&Path>) -> Result<()> {
    start_logging();
    let (host, journal) = (Host::new(root)?, Journal::on_this_machine(directory)?);
    let settled = Settled::load(&journal)?;
    let alone = journal.lock_file("service")?;
    alone.try_lock().ok().with_context(|| format!("another agent is running with {}", directory.display()))?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let reporter = Reporter::new(runner::stored_progress(&journal)?, facts::gather(&host));
    let uplink = Arc::new(Uplink::open(&journal, settled).await?);
    let context = Context { host, journal, controller: Some(uplink.clone()) };
    let agent = Arc::new(Agent { context, uplink, reporter, program: std::env::current_exe()? });

    // Ready means running, not connected: an absent broker must not fail the unit or hold up the boot.
    info!("slipway-agent {} is running as {}", env!("CARGO_PKG_VERSION"), agent.uplink.name);
    sd_notify::notify(&[NotifyState::Ready])?;
    // In this order, so that the subscriptions are made before the first report brings an answer.
    tokio::select! {
        biased;
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        result = runner::run(&agent) => result,
        result = link::answer_queries(&agent) => result,
        result = agent.reporter.run(&agent.uplink, &agent.context.host) => result,
        result = feed_watchdog() => result,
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

fn start_logging() {
    let journald = std::env::var_os("JOURNAL_STREAM").and_then(|_| tracing_journald::layer().ok());
    let terminal =
        journald.is_none().then(|| tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr));
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    tracing_subscriber::registry().with(journald).with(terminal).with(own).init();
}
