//! Follows the API server to a new address.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use slipway_messages::link::backoff;
use tokio::time::timeout;

use super::{network::Held, off_thread};
use crate::{commands::endpoint, service::Agent};

pub async fn follow(agent: &Arc<Agent>, held: &Held) -> Result<()> {
    let (mut networks, mut attempt) = (held.network.subscribe(), 0);
    loop {
        networks.mark_unchanged();
        let followed = match held.current(agent).0.and_then(|network| network.api_server.clone()) {
            Some(server) => {
                let followed = off_thread(agent, move |context| endpoint::follow(context, &server).map(|()| server));
                Some(followed.await.map_err(|error| format!("{error:#}")))
            }
            None => None,
        };
        attempt = if matches!(followed, Some(Err(_))) { attempt + 1 } else { 0 };
        if agent.reporter.current().agent.api_server != followed {
            agent.reporter.update(|report| report.agent.api_server = followed);
        }
        let pause =
            if attempt == 0 { Duration::MAX } else { backoff(attempt + 3, Duration::from_secs(10), rand::random()) };
        timeout(pause, networks.changed()).await.ok();
    }
}
