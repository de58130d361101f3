//! Probes the node and its cluster for as long as it is a member, and reports what lasts.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use slipway_messages::health::{ConditionKind, Health};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{network::Held, off_thread};
use crate::{probes::Prober, service::Agent};

const INTERVAL: Duration = Duration::from_secs(10);
/// While a fault is new, so that an `apply` ends as soon as it is gone.
const SHORT_INTERVAL: Duration = Duration::from_millis(300);
/// Less than an add-on takes to pass its checks, so that the `apply` which brings the engine back sees it run.
const ENGINE_INTERVAL: Duration = Duration::from_secs(2);
const HURRY: Duration = Duration::from_secs(180);
/// A fault that is over sooner is a lost packet or a restart, and is not reported.
const CONFIRMATION: Duration = Duration::from_secs(10);

pub async fn follow(agent: &Arc<Agent>, held: &Held) -> Result<()> {
    let prober = Arc::new(Mutex::new(Prober::default()));
    let mut reports = agent.reporter.subscribe();
    // Since when it has found a fault that it has not reported, and since when all has been as it is.
    let (mut unconfirmed, mut changed_at) = (None::<Instant>, Instant::now());
    loop {
        let inputs = Inputs::of(agent);
        let (machine, shared, (network, routes)) = (agent.machine.clone(), prober.clone(), held.current(agent));
        let is_at_rest = inputs.generation.is_some();
        let found = off_thread(agent, move |context| {
            let mut prober = shared.lock().expect("nothing panics with this lock");
            Ok(machine.probe(context, &mut prober, network.as_deref(), routes.as_deref(), is_at_rest))
        });
        let found = found.await?.zip(inputs.generation).map(|(health, generation)| Health { generation, ..health });
        if prober.lock().expect("nothing panics with this lock").clock_has_jumped() {
            // The answer to a report has the controller's time.
            agent.reporter.update(|_| {});
        }

        let reported = agent.reporter.current().health.clone();
        let is_worse = found.as_ref().is_some_and(|found| has_new_fault(found, reported.as_ref()));
        if is_worse && unconfirmed.is_none() {
            held.doubted.notify_one();
        }
        unconfirmed = is_worse.then(|| unconfirmed.unwrap_or_else(Instant::now));
        if found != reported && unconfirmed.is_none_or(|since| since.elapsed() >= CONFIRMATION) {
            log(found.as_ref(), reported.as_ref());
            let lost =
                |health: &Option<Health>| health.as_ref().is_some_and(|health| health.has(ConditionKind::AddressLost));
            if lost(&found) != lost(&reported) {
                agent.reporter.refresh_facts();
            }
            (unconfirmed, changed_at) = (None, Instant::now());
            agent.reporter.update(|report| report.health = found.clone());
        }

        let has_outage = found.iter().flat_map(|health| &health.faults).any(|fault| fault.kind.is_outage());
        let pause = match found {
            _ if unconfirmed.is_some() || (has_outage && changed_at.elapsed() < HURRY) => SHORT_INTERVAL,
            Some(health) if health.has(ConditionKind::NetworkPolicy) => ENGINE_INTERVAL,
            None if inputs.network.is_empty() => Duration::MAX,
            _ => INTERVAL.mul_f64(rand::random_range(0.8..1.0)),
        };
        let inputs_change = async { while Inputs::of(agent) == inputs && reports.changed().await.is_ok() {} };
        tokio::select! {
            () = sleep(pause) => {}
            () = inputs_change => {}
        }
        if is_released(agent) {
            held.forget();
        }
    }
}

/// What makes the last probes out of date when it changes.
#[derive(PartialEq)]
struct Inputs {
    /// None while the node is being changed, when a probe would say nothing.
    generation: Option<u64>,
    /// The digests of what is in place.
    network: String,
    routes: String,
}

impl Inputs {
    fn of(agent: &Agent) -> Self {
        let report = agent.reporter.current();
        let is_at_rest = report.progress.is_complete() || report.progress.halted_at().is_some();
        Self {
            generation: is_at_rest.then_some(report.progress.generation),
            network: report.agent.network.clone().unwrap_or_default(),
            routes: report.routes.digest.clone(),
        }
    }
}

fn is_released(agent: &Agent) -> bool {
    let report = agent.reporter.current();
    report.progress.generation > 0 && report.progress.cluster.is_none()
}

/// Another cause counts as new, so that one which flips is not reported each time.
fn has_new_fault(found: &Health, reported: Option<&Health>) -> bool {
    found.faults.iter().any(|fault| reported.is_none_or(|reported| !reported.faults.contains(fault)))
}

fn log(found: Option<&Health>, reported: Option<&Health>) {
    let Some(found) = found else { return };
    let known = reported.map_or(&[][..], |reported| &reported.faults);
    for fault in found.faults.iter().filter(|fault| !known.contains(fault)) {
        warn!("{:?}: {}{}", fault.kind, fault.peer.map(|peer| format!("to {peer}: ")).unwrap_or_default(), fault.cause);
    }
    if found.faults.is_empty() && !known.is_empty() {
        info!("every probe passes");
    }
}
