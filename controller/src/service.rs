//! `slipway-controller`: starts the tasks, and the broker if asked.

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use slipway_messages::subject;
use tokio::{
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
    sync::Notify,
    time::timeout,
};
use tracing::{Level, info, warn};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    api,
    broker::{self, Role},
    controller::Controller,
    events::Events,
    fleet::{self, Revoker, Roster, Twins, snapshots::Snapshots},
    https::{self, Agents},
    installation::{Directory, Keys},
    kubernetes::Watches,
    reconcile,
    store::Store,
};

/// Slipway's controller.
#[derive(Parser)]
#[command(name = "slipway-controller", version)]
struct Cli {
    #[command(flatten)]
    directory: Directory,
    /// Start nats-server as a child, for a trial
    #[arg(long)]
    with_broker: bool,
    #[command(subcommand)]
    instead: Option<Instead>,
}

#[derive(Subcommand)]
enum Instead {
    /// Run only the broker: check nats-server's version, and become it
    Broker {
        /// End when the parent process does
        #[arg(long, hide = true)]
        with_parent: bool,
    },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = match cli.instead {
        Some(Instead::Broker { with_parent }) => broker::exec_server(&cli.directory, with_parent),
        None => tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| runtime.block_on(run(&cli))),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run(cli: &Cli) -> Result<()> {
    let journald = std::env::var_os("JOURNAL_STREAM").and_then(|_| tracing_journald::layer().ok());
    let terminal =
        journald.is_none().then(|| tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr));
    tracing_subscriber::registry()
        .with(journald)
        .with(terminal)
        .with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO))
        .init();

    let (keys, _alone) = cli.directory.claim_keys()?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut child = cli.with_broker.then(|| start_broker(&cli.directory)).transpose()?;
    let result = tokio::select! {
        biased;
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        result = outlive(child.as_mut()) => result,
        result = serve(&cli.directory, keys) => result,
    };
    if let Some((id, child)) = child.as_mut().and_then(|child| Some((child.id()?, child))) {
        kill(Pid::from_raw(id as i32), Signal::SIGTERM)?;
        child.wait().await?;
    }
    result
}

fn start_broker(directory: &Directory) -> Result<Child> {
    broker::find_server()?;
    let mut command = Command::new(std::env::current_exe()?);
    Ok(command
        .args(["broker", "--with-parent", "--dir"])
        .arg(directory.path())
        .env_remove("NOTIFY_SOCKET")
        .process_group(0)
        .spawn()?)
}

async fn outlive(broker: Option<&mut Child>) -> Result<()> {
    let Some(broker) = broker else { return std::future::pending().await };
    bail!("nats-server ended ({}); its own words are above", broker.wait().await?)
}

async fn serve(directory: &Directory, keys: Keys) -> Result<()> {
    let (store_connected, connected) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let state = broker::connect(directory, &keys, Role::Store, store_connected.clone()).await?;
    while timeout(Duration::from_secs(5), store_connected.notified()).await.is_err() {
        warn!("waiting for the broker at {}; start it, or pass --with-broker", keys.local_broker());
    }
    broker::ensure_recent(&state.server_info().version)?;
    let state = async_nats::jetstream::new(state);
    let store = Store::open(&state, &keys.store_key, &directory.restored_records()).await?;

    let client = broker::connect(directory, &keys, Role::Controller, connected.clone()).await?;
    let revoker = Revoker::new(broker::connect(directory, &keys, Role::Revoker, Arc::default()).await?);
    let (events, changed) = (Events::open(client.clone(), state).await?, Arc::new(Notify::new()));
    let (roster, watches, decisions) = (Roster::new(), Watches::new(changed.clone()), Default::default());
    let (twins, shelf, agents) = (Twins::default(), directory.shelf(), Agents::new(directory.agents()));
    let controller = Arc::new(Controller {
        keys,
        store,
        client,
        events,
        roster,
        twins,
        etcds: Default::default(),
        snapshots: Snapshots::new(directory.snapshots()),
        shelf,
        agents,
        revoker,
        watches,
        changed,
        decisions,
    });

    let (agents, operators) = (fleet::listen(&controller).await?, api::listen(&controller).await?);
    controller.client.flush().await?;
    info!(
        "slipway-controller {} is ready, with {} nodes",
        env!("CARGO_PKG_VERSION"),
        controller.store.nodes.all().len()
    );
    sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
    tokio::select! {
        () = agents => {}
        () = operators => {}
        () = https::serve(&controller) => {}
        () = fleet::etcd::watch(&controller) => {}
        () = reconcile::run(&controller) => {}
        () = call_the_roll(&controller, &connected) => {}
    }
    bail!("the connection to the broker was closed")
}

/// At each connection, so that what was missed meanwhile is learnt at once.
async fn call_the_roll(controller: &Controller, connected: &Notify) {
    loop {
        connected.notified().await;
        controller.roster.listen_anew();
        controller.revoker.send_again();
        controller.client.publish(subject::ROLL_CALL, Default::default()).await.ok();
    }
}
