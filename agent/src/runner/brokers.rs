//! Takes the list of brokers that the controller announces.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;

use crate::service::Agent;

/// The controller answers each report with the list, for as long as it has not been taken.
const PAUSE: Duration = Duration::from_secs(5);

pub async fn follow(agent: &Agent, mut next: watch::Receiver<Vec<String>>) -> Result<()> {
    loop {
        next.changed().await?;
        let (brokers, old) = (next.borrow_and_update().clone(), agent.reporter.current().agent.clone());
        let mut state = old.clone();
        state.brokers_error = match brokers == old.brokers {
            true => None,
            false => agent
                .uplink
                .move_to(&agent.context.journal, brokers.clone())
                .await
                .err()
                .map(|error| format!("{error:#}")),
        };
        if state.brokers_error.is_none() {
            state.brokers = brokers;
        }
        if state != old {
            agent.reporter.update(|report| report.agent = state);
        }
        tokio::time::sleep(PAUSE).await;
    }
}
