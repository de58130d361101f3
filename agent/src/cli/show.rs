//! `slipway-agent facts` and `slipway-agent check`.

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use slipway_messages::{
    facts::Virtualization,
    query::{self, CheckName},
};

use super::Output;
use crate::{checks, commands::Context, facts, runner};

#[derive(Clone, Copy, ValueEnum)]
pub enum Check {
    /// Can KVM be used?
    Virtualization,
    /// Could this machine join a cluster?
    Preflight,
}

pub fn facts(context: &Context, output: Output) -> Result<()> {
    let facts = facts::of_node(&context.host, &context.journal);
    output.print(&facts, || facts.to_string())
}

pub fn check(check: Check, context: &Context, output: Output) -> Result<bool> {
    match check {
        Check::Virtualization => {
            #[derive(Serialize)]
            struct Shown<'a> {
                #[serde(flatten)]
                check: &'a query::Check,
                #[serde(flatten)]
                found: &'a Virtualization,
            }
            let (check, found) =
                (checks::run(CheckName::Virtualization, context, &[]), facts::virtualization(&context.host));
            output.print(&Shown { check: &check, found: &found }, || found.to_string())?;
            Ok(check.passed)
        }
        Check::Preflight => {
            let assigned = runner::assigned_commands(&context.journal).unwrap_or_default();
            let check = checks::run(CheckName::Preflight, context, &assigned);
            let faults: String = check.faults.iter().map(|fault| format!("\n  {fault}")).collect();
            output.print(&check, || format!("preflight {}{faults}", if check.passed { "passed" } else { "failed" }))?;
            Ok(check.passed)
        }
    }
}
