//! Bounds what nodes say, so that no one node can make a list or a plan too large for a message.

use anyhow::{Result, ensure};
use serde::Serialize;
use slipway_messages::{
    assignment::{Report, StepState},
    facts::Facts,
    link::Outcome,
    query::Finding,
    values::{first_line, shorten},
};

const MAX_FACTS: usize = 256 << 10;
const MAX_PROGRESS: usize = 256 << 10;
/// Two streams of 32 KiB in which JSON must escape every byte.
const MAX_OUTCOME: usize = 400 << 10;
/// The nodes of one run share this much output.
const MAX_RUN_OUTPUT: usize = 32 << 20;
const MAX_ERROR: usize = 4000;
const MAX_FINDINGS: usize = 50;
const MAX_FAULTS: usize = 20;
const MAX_CAUSE: usize = 300;
const MAX_TEXT: usize = 1000;

fn fits(value: &impl Serialize, limit: usize) -> bool {
    serde_json::to_vec(value).is_ok_and(|json| json.len() <= limit)
}

fn cut(text: &mut String) {
    *text = shorten(text, MAX_TEXT);
}

pub fn facts(facts: Facts) -> Facts {
    match fits(&facts, MAX_FACTS) {
        true => facts,
        false => Facts { disks_error: Some("this node's facts pass the limit of 256 KiB".into()), ..Facts::default() },
    }
}

pub fn report(mut report: Report) -> Result<Report> {
    if !fits(&report.progress, MAX_PROGRESS) {
        report.progress.steps.iter_mut().filter(|step| !step.state.halts()).for_each(|step| step.detail.clear());
    }
    ensure!(
        fits(&(&report.progress, &report.routes, &report.agent), MAX_PROGRESS),
        "the report passes the limit of 256 KiB"
    );
    if let Some(health) = &mut report.health {
        health.faults.truncate(MAX_FAULTS);
        health.faults.iter_mut().for_each(|fault| fault.cause = shorten(first_line(&fault.cause), MAX_CAUSE));
        health.peers.truncate(MAX_FAULTS);
        health.etcd_members.truncate(MAX_FAULTS);
        cut(&mut health.network);
    }
    report.routes.error.iter_mut().for_each(cut);
    report.agent.api_server.iter_mut().for_each(|(Ok(text) | Err(text))| cut(text));
    Ok(Report { facts: facts(report.facts), ..report })
}

pub fn findings(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.truncate(MAX_FINDINGS);
    for Finding { name, message, remedy } in &mut findings {
        [name, message, remedy].into_iter().for_each(cut);
    }
    findings
}

/// Of a run on so many nodes.
pub fn outcome(mut outcome: Outcome, nodes: usize) -> Outcome {
    for stream in [&mut outcome.stdout, &mut outcome.stderr] {
        let surplus = stream.len().saturating_sub(MAX_RUN_OUTPUT / 2 / nodes.max(1));
        outcome.truncated |= surplus > 0;
        *stream = stream[stream.ceil_char_boundary(surplus)..].into();
    }
    outcome.error = outcome.error.map(|error| shorten(&error, MAX_ERROR));
    match fits(&outcome, MAX_OUTCOME) {
        true => outcome,
        false => Outcome::without_output(StepState::Failed, Some("the node sent more output than is allowed".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nodes_of_a_large_run_each_keep_the_end_of_their_output() {
        let stdout = "é".repeat(16_000) + "end";
        let sent = Outcome { stdout, ..Outcome::without_output(StepState::Done, None) };
        assert_eq!(outcome(sent.clone(), 512), sent);
        let kept = outcome(sent, 10_000);
        assert!(kept.truncated && kept.stdout.ends_with("éend") && kept.stdout.len() * 10_000 <= MAX_RUN_OUTPUT);
    }
}
