//! What is counted as it happens.

use anyhow::Result;
use prometheus::{IntCounter, IntCounterVec, Opts};

/// The rest is read off at each scrape.
pub struct Metrics {
    pub agent_messages: IntCounter,
    pub failed_passes: IntCounter,
    pub requests: IntCounterVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        Ok(Self {
            agent_messages: IntCounter::new("agent_messages_total", "Messages from agents.")?,
            failed_passes: IntCounter::new("reconcile_failures_total", "Passes of the reconciler that failed.")?,
            requests: IntCounterVec::new(Opts::new("api_requests_total", "Requests from users."), &["verb", "code"])?,
        })
    }
}
