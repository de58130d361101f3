//! Does what the controller sends: the assignment, jobs and the cluster's network.

mod answers;
mod assignment;
mod brokers;
mod endpoint;
mod health;
mod jobs;
mod network;
mod once;
mod renewal;
mod stored;
mod supervisor;

use std::sync::Arc;

use anyhow::Result;
use futures::StreamExt;
use slipway_messages::{command::Command, link::verb, routes::PackedRoutes, subject};
pub use stored::{assigned_commands, forget_assignment, stored_progress};
pub use supervisor::{supervise, supervise_with};
use tokio::sync::watch;
use tracing::warn;

use crate::{link, service::Agent};

/// Returns only if the journal cannot be written, since nothing is safe to do without it.
pub async fn run(agent: &Arc<Agent>) -> Result<()> {
    let (assignments, next_assignment) = watch::channel(None);
    let held = network::Held::load(agent);
    let (brokers, next_brokers) = watch::channel(Vec::new());
    let (credentials, next_credentials) = watch::channel(None);
    let jobs = jobs::Jobs::resume(agent.clone())?;
    let uplink = &agent.uplink;
    let mut deliveries = uplink.client.subscribe(subject::deliver(&uplink.name, "*")).await?;

    let receive = async {
        while let Some(message) = deliveries.next().await {
            let taken = match subject::verb_of(&message.subject) {
                verb::ETCD
                | verb::DEFRAGMENT
                | verb::REPAIR
                | verb::INSPECT
                | verb::NETWORK_TRIAL
                | verb::SNAPSHOT
                | verb::PROVE_SNAPSHOT
                | verb::RECALL
                | verb::KEEP_REVOCATIONS
                | verb::RECALL_REVOCATIONS => {
                    tokio::spawn(answers::answer(agent.clone(), message));
                    continue;
                }
                verb::ASSIGNMENT => {
                    uplink.open_message(&message).map(|next| assignment::offer(&assignments, agent, next))
                }
                verb::ROUTES => {
                    uplink.open_message(&message).map(|next| drop(held.routes.send_replace(Some(Arc::new(next)))))
                }
                verb::PACKED_ROUTES => uplink
                    .open_message(&message)
                    .and_then(|packed: PackedRoutes| packed.unpack().map_err(anyhow::Error::msg))
                    .map(|next| drop(held.routes.send_replace(Some(Arc::new(next))))),
                verb::ROUTE_CHANGES => uplink.open_message(&message).map(|changes| held.change_routes(&changes)),
                verb::NETWORK => {
                    uplink.open_message(&message).map(|next| drop(held.network.send_replace(Some(Arc::new(next)))))
                }
                verb::BROKERS => uplink.open_message(&message).map(|next| drop(brokers.send_replace(next))),
                verb::CREDENTIALS => {
                    uplink.open_message(&message).map(|next| drop(credentials.send_replace(Some(next))))
                }
                verb::JOB => uplink.open_message(&message).map(|job| jobs.start(job)),
                _ => Ok(()),
            };
            match (taken, message.reply) {
                (Err(error), _) => warn!("dropped a message on {}: {error}", message.subject),
                (Ok(()), Some(reply)) if subject::is_in_inbox(&reply, subject::CONTROLLER_INBOX) => {
                    uplink.client.publish(reply, Default::default()).await.ok();
                }
                (Ok(()), _) => {}
            }
        }
        Ok(())
    };
    tokio::select! {
        result = receive => result,
        result = assignment::follow(agent, next_assignment) => result,
        result = network::follow(agent, &held) => result,
        result = endpoint::follow(agent, &held) => result,
        result = health::follow(agent, &held) => result,
        result = brokers::follow(agent, next_brokers) => result,
        result = link::credentials::follow(agent, next_credentials) => result,
        result = renewal::follow(agent) => result,
    }
}

/// The error names the command or field that this agent does not know, and nothing of the contents.
fn understand(command: &serde_json::Value) -> Result<Command, String> {
    serde::Deserialize::deserialize(command).map_err(|error: serde_json::Error| {
        let error = error.to_string();
        let what =
            error.split(',').next().filter(|what| what.starts_with("unknown ")).unwrap_or("a value of an unknown kind");
        format!(
            "slipway-agent {} does not understand this command: {what}\nhelp: upgrade the agent",
            env!("CARGO_PKG_VERSION")
        )
    })
}

/// Runs host work off the thread that serves the broker and the watchdog.
async fn off_thread<T: Send + 'static>(
    agent: &Arc<Agent>,
    work: impl FnOnce(&crate::commands::Context) -> Result<T> + Send + 'static,
) -> Result<T> {
    let agent = agent.clone();
    tokio::task::spawn_blocking(move || work(&agent.context)).await?
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_the_command_or_field_that_it_does_not_know() {
        assert!(understand(&json!({"type": "teleport"})).unwrap_err().contains("unknown variant `teleport`"));
        assert!(
            understand(&json!({"type": "file", "path": "/a", "shred": true}))
                .unwrap_err()
                .contains("unknown field `shred`")
        );
        assert!(
            !understand(&json!({"type": "file", "path": "/a", "overwrite": "hunter2"}))
                .unwrap_err()
                .contains("hunter2")
        );
    }
}
