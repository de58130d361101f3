//! Renews the kubelet's serving certificate. That restarts the kubelet for a moment and no pod, so it takes no turn
//! in a rollout, where one that is paused could let the certificate expire.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use slipway_messages::command::Command;
use tracing::{info, warn};

use super::{assigned_commands, off_thread};
use crate::service::Agent;

/// Each wait is a random part of this, so that nodes which joined together do not renew together.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

pub async fn follow(agent: &Arc<Agent>) -> Result<()> {
    loop {
        let progress = agent.reporter.current().progress.clone();
        let mut commands = assigned_commands(&agent.context.journal).unwrap_or_default().into_iter();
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
        tokio::time::sleep(LONGEST_WAIT.mul_f64(rand::random_range(0.1..1.0))).await;
    }
}
