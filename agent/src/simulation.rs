//! A fleet in one process. Each agent has the real link, runner and journal, and a connection of its own. Only the
//! machine is simulated: its facts are this one's with an address of its own, and a command, a check or a probe succeeds without running.

use std::{fs::File, path::PathBuf, sync::Arc};

use anyhow::Result;
use clap::Parser;
use futures::{StreamExt, TryStreamExt, stream};
use slipway_messages::{
    assignment::StepState,
    cluster_network::ClusterNetwork,
    command::Command,
    enrolment::JoinToken,
    facts::{Facts, Nic},
    health::Health,
    link::Outcome,
    query::{Check, CheckName},
    routes::Routes,
    values::{CommandId, Sha256},
};

use crate::{
    commands::Context,
    facts,
    host::Host,
    journal::Journal,
    link::{self, Settled},
    machine::Machine,
    probes::{self, Prober},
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
    count: u16,
    /// The number of the first, which gives its name and address
    #[arg(default_value_t = 0)]
    first: u16,
}

struct Simulated(Facts);

impl Simulated {
    fn new(real: &Facts, name: &str, number: u16) -> Result<Self> {
        let [high, low] = (number + 256).to_be_bytes();
        let nic = Nic {
            name: "eth0".into(),
            mac: format!("02:00:00:00:{high:02x}:{low:02x}"),
            mtu: 1500,
            up: true,
            default_route: true,
            addresses: vec![format!("10.10.{high}.{low}/16").parse()?],
        };
        Ok(Self(Facts {
            hostname: name.into(),
            machine_id: Some(format!("{number:032x}")),
            product_uuid: None,
            systemd: true,
            kubernetes: Default::default(),
            leftovers: Default::default(),
            nics: vec![nic],
            ..real.clone()
        }))
    }
}

impl Machine for Simulated {
    fn program(&self) -> Option<Sha256> {
        None
    }

    fn facts(&self, _: &Host, _: &Journal) -> Facts {
        let mut facts = self.0.clone();
        facts.clock.now = jiff::Timestamp::now();
        facts
    }

    fn check(&self, name: CheckName, _: &Context, _: &[Command]) -> Check {
        Check::new(name, Vec::new())
    }

    fn probe(
        &self,
        _: &Context,
        _: &mut Prober,
        network: Option<&ClusterNetwork>,
        routes: Option<&Routes>,
        _: bool,
    ) -> Option<Health> {
        let (network, routes) = network.zip(routes)?;
        let peers = probes::peers(network, routes).iter().map(|route| route.via).collect();
        Some(Health { network: network.digest.clone(), peers, ..Health::default() })
    }

    /// Only a cluster's CA is really written, so that a stand-in for its API server can be given a certificate.
    fn converge(&self, context: &Context, command: &Command) -> Result<Vec<String>> {
        match command {
            Command::File(file) if file.path.as_str().starts_with("/etc/kubernetes/pki/ca.") => context.apply(command),
            _ => Ok(Vec::new()),
        }
    }

    fn prepare(&self, _: &Context, _: &Command) -> Result<Option<File>> {
        Ok(None)
    }

    fn start_supervisor(&self, context: &Context, id: &CommandId) -> Result<()> {
        runner::supervise_with(&context.journal, id, |_| Outcome::without_output(StepState::Done, None))
    }
}

pub fn main() -> Result<()> {
    let Fleet { directory, count, first } = Fleet::parse();
    let token: JoinToken = std::io::read_to_string(std::io::stdin())?.parse().map_err(anyhow::Error::msg)?;
    let (live, directory) = (Host::new(None)?, std::path::absolute(directory)?);
    // Under a root, so that no assignment could touch this machine.
    let (host, real) = (Host::new(Some(&directory))?, facts::gather(&live));
    let start = async |number| {
        let name = format!("node-{number}");
        let machine = Arc::new(Simulated::new(&real, &name, number)?);
        let journal = Journal::new(live.clone(), directory.join(&name));
        link::enrol(&journal, &token, name.parse().map_err(anyhow::Error::msg)?).await?;
        let agent = Agent::open(host.clone(), Settled::load(&journal)?, journal, machine).await?;
        tokio::task::spawn_local(async move { eprintln!("{name} has ended: {:?}", agent.serve().await) });
        anyhow::Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        stream::iter(first..first + count).map(start).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        println!("{count} agents are enrolled");
        std::future::pending().await
    })
}
