//! `slipway-controller`: starts the tasks, and the broker if asked.

use std::{
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use clap::{CommandFactory, Parser, Subcommand};
use nix::{
    sys::{
        prctl,
        resource::{Resource, getrlimit, setrlimit},
        signal::{Signal, kill},
    },
    unistd::Pid,
};
use slipway_installation::{
    accounts::Role,
    backup, broker,
    directory::Directory,
    disk::Disk,
    renewal,
    store::{Damage, Lease, Store, Witness, export},
};
use slipway_logging::Logging;
use slipway_messages::subject;
use tokio::{
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
    sync::Notify,
    time::timeout,
};
use tracing::{error, info, warn};

use crate::{
    addons, agent_rollouts, agents, alibaba_ack,
    api::{self, Api},
    audit::Audit,
    clusters::Clusters,
    drivers::Drivers,
    events::Events,
    fleet::{self, Fleet, Revoker},
    housekeeping, https,
    metrics::Metrics,
    monitoring::{self, Watched},
    offsite::Copier,
    services,
    setup::Setup,
    snapshots::Snapshots,
    supervisor,
};

/// How often a damaged store is looked at, in case it has been fixed.
const RECHECK_EVERY: Duration = Duration::from_secs(5);
/// What systemd is asked to allow for reading the store.
const READ_WITHIN: Duration = Duration::from_secs(1800);

/// Slipway's controller.
#[derive(Parser)]
#[command(name = "slipway-controller", version)]
struct Cli {
    #[command(flatten)]
    directory: Directory,
    /// Start nats-server as a child, for a trial
    #[arg(long)]
    with_broker: bool,
    /// Serve /metrics, /healthz and /readyz here, over plain HTTP and to anyone
    #[arg(long, env = "SLIPWAY_METRICS_LISTEN", value_name = "ADDRESS:PORT")]
    metrics_listen: Option<SocketAddr>,
    #[command(flatten)]
    logging: Logging,
    #[command(subcommand)]
    instead: Option<Instead>,
}

#[derive(Subcommand)]
enum Instead {
    /// Make an installation, bring nats-server, and start the broker and the controller as services
    Setup(Setup),
    /// Run only the broker: check nats-server's version and files, and run it
    Broker {
        /// End when the parent process does
        #[arg(long, hide = true)]
        with_parent: bool,
        /// Become nats-server, with this configuration
        #[arg(long, hide = true)]
        exec: Option<PathBuf>,
    },
    /// Put the programs in /usr/local/bin, and make the services and their users, as the package does
    Install,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages
    #[command(hide = true)]
    Manual { directory: PathBuf },
}

pub fn main() -> ExitCode {
    let mut cli = Cli::parse();
    let result = match cli.instead.take() {
        Some(Instead::Setup(setup)) => setup.run(&cli.directory),
        Some(Instead::Broker { with_parent, exec }) => run_broker(&cli.directory, with_parent, exec.as_deref()),
        Some(Instead::Install) => services::install(),
        Some(Instead::Completions { shell }) => slipway_cli::print_completions(shell, Cli::command()),
        Some(Instead::Manual { directory }) => clap_mangen::generate_to(Cli::command(), directory).map_err(Into::into),
        None => tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
            let result = runtime.block_on(run(&cli));
            runtime.shutdown_background();
            result
        }),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run_broker(directory: &Directory, with_parent: bool, exec: Option<&Path>) -> Result<()> {
    if let Some(config) = exec {
        // At once, or it would share its files with the next one.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        return broker::exec_server(directory, config);
    } else if with_parent {
        prctl::set_pdeathsig(Signal::SIGTERM)?;
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(supervisor::run(directory))
}

async fn run(cli: &Cli) -> Result<()> {
    cli.logging.start();
    let (directory, (keys, _alone)) = (&cli.directory, cli.directory.claim_keys()?);
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files.min(65_536), most_files)?;
    let bind = |address| TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"));
    let listener = cli.metrics_listen.map(bind).transpose()?;
    let watched = Arc::new(Watched {
        directory: directory.clone(),
        disk: Disk::new(directory, keys.site.replicas()),
        keys: keys.into(),
        damage: Default::default(),
        api: OnceLock::new(),
    });
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut child = cli.with_broker.then(|| start_broker(directory)).transpose()?;
    let result = tokio::select! {
        biased;
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        result = outlive(child.as_mut()) => result,
        result = monitoring::serve(listener, watched.clone()) => result,
        () = renewal::keep_renewing(directory, &watched.keys) => Ok(()),
        never = watched.disk.keep_reserve() => never,
        result = take_over(&watched) => result,
    };
    if let Some(api) = watched.api.get() {
        api.store.lease.give_up().await;
    }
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

async fn take_over(watched: &Watched) -> Result<()> {
    let (Watched { directory, keys, .. }, connected) = (watched, Arc::new(Notify::new()));
    let state = broker::connect(directory, keys, Role::Store, connected.clone()).await?;
    while timeout(Duration::from_secs(5), connected.notified()).await.is_err() {
        warn!("waiting for the broker at {}; start it, or pass --with-broker", keys.site.own_brokers().join(" or "));
    }
    broker::ensure_recent(&state.server_info().version)?;
    let (witness, jetstream) =
        (Arc::new(Witness::open(&directory.witness())?), async_nats::jetstream::new(state.clone()));
    tokio::spawn({
        let witness = witness.clone();
        async move { witness.keep_synced().await }
    });
    let lease = Arc::new(if keys.site.servers.is_empty() {
        Lease::default()
    } else {
        info!("standing by");
        sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
        // A server that has seen the store does not wait for it: if it is gone, that must be said.
        if !directory.restored_records().exists() && witness.revision() == 0 {
            export::await_import(&jetstream, keys).await;
        }
        tokio::select! {
            lease = Lease::take(state.clone(), keys.site.replicas()) => lease,
            never = witness.follow(&jetstream) => never,
            never = https::mirror::follow(directory, keys) => never,
        }
    });
    // On a task of its own, so that nothing else that the controller is busy with delays a renewal.
    let keeping = tokio::spawn({
        let lease = lease.clone();
        async move { lease.keep().await }
    });
    tokio::select! {
        lost = keeping => Err(lost?),
        result = serve(watched, jetstream, lease, witness) => result,
    }
}

/// While it is damaged, this waits, and tells whoever asks why.
async fn open_store(
    watched: &Watched,
    state: &async_nats::jetstream::Context,
    for_users: &async_nats::Client,
    revoker: &Revoker,
    lease: &Arc<Lease>,
    witness: &Arc<Witness>,
) -> Result<Store> {
    let Watched { directory, keys, damage: told, .. } = watched;
    sd_notify::notify(&[sd_notify::NotifyState::ExtendTimeoutUsec(READ_WITHIN.as_micros() as u32)])?;
    let opening = async {
        loop {
            match Store::open(state, directory, keys, lease.clone(), witness.clone()).await {
                Ok(store) => return Ok(store),
                Err(error) => match error.downcast_ref::<Damage>().map(|damage| backup::recovery(damage, directory)) {
                    Some(why) if told.borrow().as_ref() != Some(&why) => {
                        if let Err(error) = revoker.close_if_untold(&keys.accounts).await {
                            warn!("{error:#}");
                        }
                        error!("{why}");
                        told.send_replace(Some(why));
                        sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
                    }
                    None if told.borrow().is_none() => return Err(error),
                    _ => {}
                },
            }
            tokio::time::sleep(RECHECK_EVERY).await;
        }
    };
    let refusing = async {
        told.subscribe().wait_for(Option::is_some).await?;
        api::refuse_all(for_users, || told.borrow().clone().unwrap_or_default()).await
    };
    tokio::select! {
        store = opening => store.inspect(|_| drop(told.send_replace(None))),
        ended = refusing => bail!("the connection to the broker was closed: {ended:?}"),
    }
}

async fn serve(
    watched: &Watched,
    state: async_nats::jetstream::Context,
    lease: Arc<Lease>,
    witness: Arc<Witness>,
) -> Result<()> {
    let Watched { directory, keys, disk, .. } = watched;
    let (connected, replicas) = (Arc::new(Notify::new()), keys.site.replicas());
    let client = broker::connect(directory, keys, Role::Controller, connected.clone()).await?;
    let for_users = broker::connect(directory, keys, Role::Api, Arc::default()).await?;
    let revoker = Revoker::new(broker::connect(directory, keys, Role::System, Arc::default()).await?);
    let store = open_store(watched, &state, &for_users, &revoker, &lease, &witness).await?;
    let (events, audit) =
        tokio::try_join!(Events::open(client.clone(), state.clone(), replicas), Audit::open(state.clone(), replicas))?;
    if let Err(error) = audit.keep_unfinished().await {
        warn!("{error:#}");
    }
    let (store, metrics) = (Arc::new(store), Metrics::new()?);
    let fleet = Arc::new(Fleet::new(directory, keys.clone(), store.clone(), client.clone(), events.into(), revoker)?);
    let (drivers, snapshots) =
        (Drivers::new(directory.drivers()), Snapshots::new(fleet.clone(), directory.snapshots()));
    let offsite = Copier::new(fleet.clone(), directory.clone(), state.clone());
    let clusters = Arc::new(Clusters::new(
        fleet.clone(),
        drivers.into(),
        snapshots.into(),
        offsite,
        metrics.failed_passes.clone(),
    ));
    let api = Arc::new(Api {
        store: store.clone(),
        fleet: fleet.clone(),
        clusters: clusters.clone(),
        audit,
        admission: Default::default(),
        viewers_plan: Default::default(),
        disk: disk.clone(),
        blobs: directory.blobs(),
        metrics,
    });

    // Nothing else decides yet. The fleet's own loop tries again.
    if let Err(error) = fleet::update_broker(&fleet).await {
        warn!("{error:#}");
    }
    let (answers, from_agents) =
        (fleet.listen().await?, agents::listen(&clusters, api.metrics.agent_messages.clone()).await?);
    let from_operators = api::listen(&api, &for_users).await?;
    tokio::try_join!(client.flush(), for_users.flush())?;
    watched.api.get_or_init(|| api.clone());
    info!("slipway-controller {} is ready, with {} nodes", env!("CARGO_PKG_VERSION"), store.nodes.all().len());
    sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
    tokio::select! {
        _ = tokio::spawn(answers) => {}
        _ = tokio::spawn(from_agents) => {}
        _ = tokio::spawn(from_operators) => {}
        damage = store.bucket.scrub() => bail!(backup::recovery(&damage, directory)),
        never = housekeeping::run(&fleet, &api.blobs, &clusters.snapshots.blobs) => never,
        never = fleet.keep() => never,
        never = clusters.run() => never,
        never = clusters.offsite.run() => never,
        never = agent_rollouts::run(&fleet) => never,
        () = https::serve(&api) => {}
        () = fleet::keepers::run(&fleet) => {}
        never = addons::keep_checking(&clusters, &api.blobs) => never,
        () = addons::run(&clusters, &api.blobs) => {}
        () = alibaba_ack::run(&clusters) => {}
        () = stay_together([state.client(), client.clone(), for_users.clone()]) => {}
        () = call_the_roll(&fleet, &connected) => {}
    }
    bail!("the connection to the broker was closed")
}

/// At each connection, so that what was missed meanwhile is learnt at once.
async fn call_the_roll(fleet: &Fleet, connected: &Notify) {
    loop {
        connected.notified().await;
        fleet.roster.listen_anew();
        fleet.revoker.send_again().await;
        fleet.wakers.fleet.notify_one();
        fleet.client.publish(subject::ROLL_CALL, Default::default()).await.ok();
    }
}

/// The lease shows only that the broker of the store's connection is with the majority. The others must use the same one.
async fn stay_together(clients: [async_nats::Client; 3]) {
    let is_apart = || clients.iter().any(|client| client.server_info().server_id != clients[0].server_info().server_id);
    loop {
        let was_apart = is_apart();
        tokio::time::sleep(Duration::from_secs(10)).await;
        if was_apart && is_apart() {
            for client in &clients {
                client.force_reconnect().await.ok();
            }
        }
    }
}
