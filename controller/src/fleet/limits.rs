//! Bounds what nodes say, so that no one node can make a list or a plan too large for a message.

use anyhow::{Result, ensure};
use serde::Serialize;
use slipway_messages::{
    assignment::{Report, StepState},
    facts::Facts,
    link::Outcome,
    query::Finding,
};

const MAX_FACTS: usize = 256 << 10;
const MAX_PROGRESS: usize = 256 << 10;
/// Two streams of 32 KiB in which JSON must escape every byte.
const MAX_OUTCOME: usize = 400 << 10;
const MAX_FINDINGS: usize = 50;
const MAX_TEXT: usize = 1000;

fn fits(value: &impl Serialize, limit: usize) -> bool {
    serde_json::to_vec(value).is_ok_and(|json| json.len() <= limit)
}

fn cut(text: &mut String) {
    text.truncate(text.floor_char_boundary(MAX_TEXT));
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
    Ok(Report { facts: facts(report.facts), ..report })
}

pub fn findings(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.truncate(MAX_FINDINGS);
    for Finding { name, message, remedy } in &mut findings {
        [name, message, remedy].into_iter().for_each(cut);
    }
    findings
}

pub fn outcome(outcome: Outcome) -> Outcome {
    match fits(&outcome, MAX_OUTCOME) {
        true => outcome,
        false => Outcome::without_output(StepState::Failed, Some("the node sent more output than is allowed".into())),
    }
}
