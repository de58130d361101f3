//! The jobs that the planner has for a cluster's driver, and what came of each.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use slipway_drivers::{
    Driver, Unsupported,
    http::{jittered, wait_for},
};
use slipway_messages::values::{HostName, Secret};
use slipway_model::{
    infrastructure::{Balancer, Found, Machine, Owner, Power, Zone},
    manifest::API_PORT,
    records::{Cluster, ZonePhase},
};
use slipway_planner::{self as planner, Answer, Done, Job};
use tracing::warn;

use super::worker::Worker;
use crate::{errors::problem_of, fleet, kubernetes};

/// Of one cluster.
pub const CALLS_AT_ONCE: usize = 16;
/// What the controller before this one asked for may take so long to show.
const SETTLING: SignedDuration = SignedDuration::from_secs(15);

const MEMORY: SignedDuration = SignedDuration::from_hours(1);

type Work = Box<dyn FnOnce(&dyn Driver) -> Result<Answer> + Send>;

/// Ends when the next job about the same thing may begin.
pub async fn drive(worker: &Worker, cluster: &Cluster, job: Job) {
    let result = run(worker, cluster, &job).await.map_err(|error| problem_of(&error));
    if let Err(why) = &result {
        warn!("{}: {job}: {why}", cluster.name);
    }
    let pause = {
        let (mut seen, now, topic) = (worker.seen(), Timestamp::now(), job.topic(cluster));
        let done = Done::after(seen.jobs.get(&topic).map(Arc::as_ref), cluster, job, result, now);
        let pause = match &done.trouble {
            Some(trouble) if done.answer.is_none() => jittered(trouble.failures.pause()),
            _ if matches!(done.job, Job::Find(_) | Job::Stop { .. }) => Duration::from_millis(500),
            _ => Duration::ZERO,
        };
        seen.jobs.retain(|_, old| old.at + MEMORY > now);
        seen.jobs.insert(topic, done.into());
        pause
    };
    worker.waker.notify_one();
    // An edit may have done away with the cause of a failure.
    let edited = async {
        while worker.fleet.store.clusters.get(&cluster.name).is_some_and(|now| now.revision == cluster.revision) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::time::timeout(pause, edited).await.ok();
}

async fn run(worker: &Worker, cluster: &Cluster, job: &Job) -> Result<Answer> {
    let (drivers, made, owner) = (&worker.drivers, &cluster.provisioned, Owner::new(&cluster.name, cluster.uid));
    let infrastructure = cluster.spec.infrastructure.as_ref().context("the cluster has no infrastructure")?;
    let since = drivers.since;
    if let Job::Create(name) | Job::Delete(name) = job
        && made.machines[name].found.is_none()
        && made.machines[name].since < since
    {
        tokio::time::sleep(Timestamp::now().duration_until(since + SETTLING).try_into().unwrap_or_default()).await;
    }
    let _turn = worker.driver_calls.acquire().await?;
    worker.fleet.store.lease.ensure_held()?;

    let machine = |name| made.machines[name].order.clone();
    let zone = |name: &HostName| made.zones[name].zone.clone();
    let work: Work = match job.clone() {
        Job::Create(name) => {
            let (machine, join) = (machine(&name), join_line(worker, &made.machines[&name].order).await?);
            Box::new(move |driver| create(driver, &machine, &join))
        }
        Job::Find(name) => then_look(machine(&name), |_, _| Ok(())),
        Job::Stop { name, force } => then_look(machine(&name), move |driver, machine| {
            driver.stop(machine, force)?;
            // A guest may count as running while it shuts down, and need not be asked twice a second.
            let has_heard = || Ok(driver.find(machine)?.is_none_or(|vm| vm.power != Power::Running).then_some(()));
            wait_for("the VM to stop", Duration::from_secs(30), has_heard).or(Ok(()))
        }),
        Job::Start(name) => {
            let machine = machine(&name);
            Box::new(move |driver| start(driver, &machine))
        }
        Job::Detach(name) => then_look(machine(&name), |driver, machine| driver.detach(machine)),
        Job::Delete(name) => then_look(machine(&name), |driver, machine| driver.delete(machine)),
        Job::DeleteDisks(name) => {
            let holder = made.disks[&name].holder.clone();
            Box::new(move |driver| driver.delete_disks(&holder).map(|()| Answer::Done))
        }
        Job::Balance { backends, .. } => {
            let port = cluster.spec.endpoint.as_ref().map_or(API_PORT, |endpoint| endpoint.port);
            Box::new(move |driver| driver.balance(&Balancer { owner, port, backends }).map(|()| Answer::Done))
        }
        Job::Clear => Box::new(move |driver| driver.clear(&owner).map(|()| Answer::Done)),
        Job::OpenZone(name) => {
            let open = made.zones.values().filter(|zone| zone.phase == ZonePhase::Open);
            let (zone, others): (_, Vec<Zone>) = (zone(&name), open.map(|record| record.zone.clone()).collect());
            Box::new(move |driver| driver.open_zone(&owner, &zone, &others).map(Answer::Opened))
        }
        Job::CloseZone(name) => {
            let zone = zone(&name);
            Box::new(move |driver| driver.close_zone(&owner, &zone).map(Answer::Closed))
        }
        Job::Probe(name) => {
            let client = worker.client().context("the API server has not been reached")?;
            let (spec, record) = (&cluster.spec, &made.zones[&name]);
            let probe = kubernetes::Probe {
                canary: planner::canary_of(cluster, &name).context("the canary is gone")?,
                record,
                settings: spec.canary.as_ref().context("the manifest has no spec.canary")?,
                dns_domain: &spec.network.dns_domain,
            };
            return probe.run(&client).await.map(Answer::Probed);
        }
    };
    drivers.call(infrastructure, work).await
}

fn then_look(machine: Machine, work: impl FnOnce(&dyn Driver, &Machine) -> Result<()> + Send + 'static) -> Work {
    Box::new(move |driver| work(driver, &machine).and_then(|()| driver.find(&machine)).map(Answer::Seen))
}

fn await_running(driver: &dyn Driver, machine: &Machine) -> Result<Found> {
    let running = || Ok(driver.find(machine)?.filter(|found| found.power == Power::Running));
    wait_for(&format!("{} to run", machine.name()), Duration::from_secs(120), running)
}

fn start(driver: &dyn Driver, machine: &Machine) -> Result<Answer> {
    if driver.find(machine)?.is_none() {
        return Ok(Answer::Seen(None));
    }
    match driver.start(machine) {
        Err(error) if error.is::<Unsupported>() => Ok(Answer::Unsupported),
        started => started.and_then(|()| await_running(driver, machine)).map(|found| Answer::Seen(Some(found))),
    }
}

fn create(driver: &dyn Driver, machine: &Machine, join: &Secret) -> Result<Answer> {
    driver.create(machine, join)?;
    let found = await_running(driver, machine)?;
    // It becomes a flag of the kubelet's.
    let is_plain = |b: u8| b.is_ascii_alphanumeric() || b":/._-@=+".contains(&b);
    let id = &found.provider_id;
    ensure!((1..=256).contains(&id.len()) && id.bytes().all(is_plain), "the driver gave the providerID {id:?}");
    Ok(Answer::Seen(Some(found)))
}

async fn join_line(worker: &Worker, machine: &Machine) -> Result<Secret> {
    let now = Timestamp::now();
    let known = {
        let mut seen = worker.seen();
        seen.joins.retain(|(_, at, _)| *at + MEMORY > now);
        seen.joins.iter().find(|(id, ..)| *id == machine.id).map(|(.., line)| line.clone())
    };
    if let Some(line) = known {
        return Ok(line);
    }
    let line = fleet::tokens::for_machine(&worker.fleet, machine).await?;
    worker.seen().joins.push((machine.id, now, line.clone()));
    Ok(line)
}
