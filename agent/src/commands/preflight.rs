//! Stops an assignment before it changes a machine that could not become a node.

use anyhow::{Result, bail};
use slipway_messages::{command::Preflight, preflight};

use super::Pass;
use crate::facts;

pub fn converge(pass: &mut Pass, needs: &Preflight) -> Result<()> {
    let skew = pass.controller.and_then(|controller| controller.clock_skew());
    let faults = preflight::faults(needs, &facts::gather(pass.host), skew);
    if !faults.is_empty() {
        bail!(
            "this machine cannot become a node:{}",
            faults.iter().map(|fault| format!("\n  {fault}")).collect::<String>()
        );
    }
    Ok(())
}
