//! Keeps the node's certificates from expiring, and replaces those that have. That restarts no pod of a user's, so it
//! takes no turn in a rollout, where one that is paused could hold it up.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use slipway_messages::{command::Command, link::backoff, preflight::MAX_SKEW};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{assigned_commands, off_thread};
use crate::{
    commands::{Context, renewal},
    facts,
    service::Agent,
};

/// A timer stands still while a VM is suspended.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// Over this much at most, nodes that joined together renew apart.
const SPREAD: SignedDuration = SignedDuration::from_hours(24);

pub async fn follow(agent: &Arc<Agent>) -> Result<()> {
    let (mut reports, part, mut attempt) = (agent.reporter.subscribe(), rand::random::<f64>(), 0);
    loop {
        let progress = reports.borrow_and_update().progress.clone();
        let left = off_thread(agent, move |context| time_left(context, part)).await.unwrap_or(LONGEST_WAIT);
        if !left.is_zero() {
            attempt = 0;
            let has_worked = async { drop(reports.wait_for(|report| report.progress != progress).await) };
            timeout(left.min(LONGEST_WAIT), has_worked).await.ok();
            continue;
        }
        match off_thread(agent, renew).await {
            Ok(changes) if changes.is_empty() => {}
            Ok(changes) => {
                info!("{}", changes.join("; "));
                agent.reporter.refresh_facts();
            }
            Err(error) if attempt > 0 => warn!("cannot renew the node's certificates: {error:#}"),
            // At a boot, the controller has not answered yet.
            Err(_) => {}
        }
        attempt += 1;
        let has_spoken =
            || agent.context.controller.as_ref().is_some_and(|controller| controller.clock_skew().is_some());
        while !has_spoken() {
            sleep(Duration::from_secs(2)).await;
        }
        sleep(backoff(attempt + 5, Duration::from_secs(600), rand::random())).await;
    }
}

/// Until the first is due. `part` is this agent's place in the spread.
fn time_left(context: &Context, part: f64) -> Result<Duration> {
    if context.journal.get::<bool>(renewal::UNREAD)?.is_some() {
        return Ok(Duration::ZERO);
    }
    let left = facts::certificates(&context.host).into_iter().map(|found| {
        let spread = SPREAD.min(found.not_after.duration_since(found.not_before) / 100).mul_f64(part);
        renewal::due(&found).duration_since(Timestamp::now()) + spread
    });
    Ok(left.min().map_or(LONGEST_WAIT, |left| left.max(SignedDuration::ZERO).unsigned_abs()))
}

fn renew(context: &Context) -> Result<Vec<String>> {
    // With a wrong clock, sound certificates would look expired, and kubeadm would issue ones that nobody takes.
    let skew = context.controller.as_ref().and_then(|controller| controller.clock_skew());
    ensure!(skew.is_some_and(|skew| skew.abs() <= MAX_SKEW), "its clock is not known to agree with the controller's");
    let mut changes = Vec::new();
    if !facts::traces(&context.host).configured {
        return Ok(changes);
    }
    // The control plane's come first, so that the kubelet's restart ends the back-off of its pods.
    for command in assigned_commands(&context.journal)?.iter().rev() {
        match command {
            Command::KubeadmSettings(settings) if renewal::renew_control_plane(context, settings)? => {
                changes.push("renew the control plane's certificates".into())
            }
            Command::KubeletCertificate(_) => changes.extend(context.apply(command)?),
            _ => {}
        }
    }
    Ok(changes)
}
