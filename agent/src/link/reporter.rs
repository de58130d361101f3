//! Keeps the controller told of this node's state, and that it is alive.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use slipway_messages::{
    assignment::{AgentState, Progress, Report, ReportStored, RoutesState},
    facts::Facts,
    link::{HEARTBEAT_INTERVAL, backoff, verb},
    subject,
};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use uuid::Uuid;

use super::Uplink;
use crate::{commands, service::Agent};

/// Gathering runs several programs, so an idle agent does it seldom. A plan asks for fresh facts itself.
const FACTS_INTERVAL: Duration = Duration::from_secs(15 * 60);

const MAX_UNANSWERED: u32 = 3;

pub struct Reporter {
    report: watch::Sender<Report>,
    facts_are_stale: Notify,
}

impl Reporter {
    pub fn new(progress: Progress, agent: AgentState, facts: Facts) -> Self {
        let report = Report {
            session: Uuid::new_v4(),
            number: 0,
            progress,
            routes: RoutesState::default(),
            agent,
            facts,
            health: None,
        };
        Self { report: watch::Sender::new(report), facts_are_stale: Notify::new() }
    }

    pub fn current(&self) -> watch::Ref<'_, Report> {
        self.report.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<Report> {
        self.report.subscribe()
    }

    pub fn update(&self, change: impl FnOnce(&mut Report)) {
        self.report.send_modify(|report| {
            change(report);
            report.number += 1;
        });
    }

    pub fn refresh_facts(&self) {
        self.facts_are_stale.notify_one();
    }

    pub async fn run(&self, agent: &Arc<Agent>) -> Result<()> {
        tokio::select! {
            result = self.send_reports(agent) => result,
            result = self.send_heartbeats(&agent.uplink) => result,
            result = self.gather_facts(agent) => result,
        }
    }

    /// Only the latest state matters, so changes that come faster than they can be sent are merged.
    async fn send_reports(&self, agent: &Agent) -> Result<()> {
        let (uplink, mut changes, mut program) = (&agent.uplink, self.report.subscribe(), agent.machine.program());
        let mut attempt = 1;
        loop {
            let report = changes.borrow_and_update().clone();
            if let Ok(ReportStored { now }) = uplink.ask_once(verb::REPORT, &report).await {
                uplink.set_clock_skew(jiff::Timestamp::now().duration_since(now));
                program.take().map_or(Ok(()), |program| commands::pass_trial(&agent.context.journal, &program))?;
                attempt = 1;
                changes.changed().await?;
            } else {
                attempt += 1;
                let pause = backoff(attempt, Duration::from_secs(30), rand::random());
                tokio::time::timeout(pause, changes.changed()).await.ok();
            }
        }
    }

    async fn send_heartbeats(&self, uplink: &Uplink) -> Result<()> {
        let (mut roll_calls, mut unanswered) = (uplink.client.subscribe(subject::ROLL_CALL).await?, 0);
        loop {
            tokio::select! {
                () = sleep(HEARTBEAT_INTERVAL.mul_f64(rand::random_range(0.7..1.0))) => {
                    unanswered = if uplink.heartbeat().await { 0 } else { unanswered + 1 };
                    // Its broker may be cut off from the others.
                    if unanswered == MAX_UNANSWERED {
                        unanswered = 0;
                        uplink.try_another_broker().await?;
                    }
                }
                () = uplink.connected.notified() => self.update(|_| {}),
                Some(_) = roll_calls.next() => {
                    // The whole fleet hears this at once.
                    sleep(Duration::from_millis(rand::random_range(0..1000))).await;
                    self.update(|_| {});
                }
            }
        }
    }

    async fn gather_facts(&self, agent: &Arc<Agent>) -> Result<()> {
        loop {
            tokio::time::timeout(FACTS_INTERVAL, self.facts_are_stale.notified()).await.ok();
            let agent = agent.clone();
            let facts = tokio::task::spawn_blocking(move || agent.facts()).await?;
            self.update(|report| report.facts = facts);
        }
    }
}
