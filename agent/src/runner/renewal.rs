//! Renews the kubelet's serving certificate. That restarts nothing, so it needs no turn in a rollout.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use slipway_messages::command::Command;
use tracing::{info, warn};

use super::{assigned_commands, off_thread};
use crate::service::Agent;

const INTERVAL: Duration = Duration::from_secs(3600);

pub async fn follow(agent: &Arc<Agent>) -> Result<()> {
    loop {
        let progress = agent.reporter.current().progress.clone();
        let mut commands = assigned_commands(&agent.context.journal)?.into_iter();
        let issued = commands.find(|command| matches!(command, Command::KubeletCertificate(_))).filter(|command| {
            progress.steps.iter().any(|step| step.name == command.to_string() && step.state.succeeded())
        });
        if let Some(command) = issued {
            match off_thread(agent, move |context| context.apply(&command)).await {
                Ok(changes) if changes.is_empty() => {}
                Ok(changes) => {
                    info!("{}", changes.join("; "));
                    agent.reporter.refresh_facts();
                }
                Err(error) => warn!("cannot renew the kubelet's certificate: {error:#}"),
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
