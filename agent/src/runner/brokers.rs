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
        let error = match brokers == old.brokers {
            true => None,
            false => agent.uplink.move_to(&agent.context.journal, brokers.clone()).await.err(),
        };
        let error = error.map(|error| format!("{error:#}"));
        let brokers = if error.is_none() { brokers } else { old.brokers.clone() };
        if brokers != old.brokers || error != old.brokers_error {
            agent.reporter.update(|report| (report.agent.brokers, report.agent.brokers_error) = (brokers, error));
        }
        tokio::time::sleep(PAUSE).await;
    }
}
