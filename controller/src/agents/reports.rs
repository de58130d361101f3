//! Stores what nodes report.

use anyhow::Result;
use jiff::Timestamp;
use slipway_messages::{
    assignment::{AgentState, Progress, Report, ReportStored, StepState},
    values::NodeName,
};
use slipway_model::{events::Event, records::Reported};

use crate::fleet::Fleet;

pub async fn store(fleet: &Fleet, name: &NodeName, report: Report) -> Result<ReportStored> {
    fleet.heard(name);
    if fleet.roster.is_newest(name, report.session, report.number) {
        let Report { progress, routes, agent, facts, health, .. } = report;
        let old = fleet.store.reports.get(name);
        let (progressed_at, probing_since, faulty_since) = Default::default();
        let mut new = Reported { progress, routes, agent, facts, health, progressed_at, probing_since, faulty_since };
        new.date(old.as_deref(), Timestamp::now());

        // The time on the node's clock is no reason for a write.
        let clock = old.as_ref().map_or(Timestamp::MIN, |old| old.facts.clock.now);
        let fresh_clock = std::mem::replace(&mut new.facts.clock.now, clock);
        if old.as_deref() != Some(&new) {
            new.facts.clock.now = fresh_clock;
            fleet.store.reports.put(name, new.clone()).await?;
            announce(fleet, name, old.as_ref().map(|old| &old.progress), &new.progress);
            fleet.note_report(name);
            let without_network = |agent: &AgentState| AgentState { network: None, ..agent.clone() };
            if old.is_none_or(|old| without_network(&old.agent) != without_network(&new.agent)) {
                fleet.wakers.fleet.notify_one();
            }
        } else {
            // An earlier try may have been stored with no word of it.
            fleet.note_if_ahead(name);
        }
    }
    Ok(ReportStored { now: Timestamp::now() })
}

/// Names come from the stored assignment, and details are left out: a script's output may be secret.
fn announce(fleet: &Fleet, name: &NodeName, old: Option<&Progress>, new: &Progress) {
    let Some(assigned) = fleet.store.assignments.get(name).filter(|assigned| new.is_of(&assigned.assignment)) else {
        return;
    };
    let before = old.filter(|old| old.generation == new.generation).map_or(&[][..], |old| &old.steps);
    for (index, (command, step)) in assigned.assignment.commands.iter().zip(&new.steps).enumerate() {
        let is_news = before.get(index).is_none_or(|known| known.state != step.state);
        let is_notable = step.state == StepState::Done
            || step.state.halts()
            || (step.state == StepState::Running && command.id().is_some());
        if is_news && is_notable {
            let cluster = assigned.assignment.cluster.as_ref().map(|cluster| &cluster.name);
            fleet
                .events
                .emit(Event::new("step", format!("{command}: {}", step.state.as_str())).node(name).cluster(cluster));
        }
    }
}
