//! Carries out the upgrades of agents, a batch at a time.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use slipway_messages::{
    command::AgentUpgrade,
    values::{CommandId, Name, Period},
};
use slipway_model::{api::runs::State, records::AgentRollout};
use slipway_planner::agents;
use tracing::{debug, warn};

use crate::fleet::{
    Fleet,
    runs::{self, Launch},
};

const TICK: Duration = Duration::from_millis(200);
/// How long a batch waits for a node that is offline, as all are for a moment when the broker restarts.
const QUEUE: Period = Period::seconds(60);

pub async fn run(fleet: &Arc<Fleet>) -> ! {
    loop {
        tokio::time::sleep(TICK).await;
        for id in fleet.store.agent_rollouts.matching(|_, rollout| rollout.end.is_none()).keys() {
            if let Err(error) = step(fleet, id).await {
                warn!("{id}: {error:#}; trying again");
                tokio::time::sleep(TICK * 25).await;
            }
        }
    }
}

async fn step(fleet: &Arc<Fleet>, id: &Name) -> Result<()> {
    let (store, now) = (&fleet.store, Timestamp::now());
    let _alone = store.lock_fleet().await?;
    let Some(rollout) = store.agent_rollouts.get(id).filter(|rollout| rollout.end.is_none()) else { return Ok(()) };
    let last = rollout.runs.last().map(|run_id| (run_id, store.runs.get(run_id)));
    let next = match last {
        _ if store.is_disowned(&rollout.author) => Some(agents::disowned(&rollout, now)),
        Some((_, None)) if let Some(failed) = agents::lapsed(&rollout, now) => Some(failed),
        // A batch is recorded first, so this is also how one goes on after a crash.
        Some((run_id, None)) => return begin_batch(fleet, run_id, &rollout).await,
        Some((run_id, Some(run))) => {
            agents::advance(id, &rollout, |name| runs::state_on(fleet, run_id, &run, name), now)
        }
        None => agents::advance(id, &rollout, |_| State::Pending, now),
    };
    let Some(next) = next else { return Ok(()) };
    debug!("{id}: {}", agents::summary(id, &next).subject);
    store.agent_rollouts.put(id, next.clone()).await?;
    match next.runs.get(rollout.runs.len()) {
        Some(run_id) => begin_batch(fleet, run_id, &next).await,
        None => Ok(()),
    }
}

async fn begin_batch(fleet: &Arc<Fleet>, id: &CommandId, rollout: &AgentRollout) -> Result<()> {
    let AgentRollout { author, programs, wait, reconnect_timeout, batch, .. } = rollout.clone();
    let command = AgentUpgrade { id: id.clone(), server: fleet.keys.site.https(), programs, wait, reconnect_timeout };
    let launch = Launch { nodes: batch, timeout: timeout(wait, reconnect_timeout), queue: Some(QUEUE) };
    let run = runs::store(&fleet.store, id, &author.user, command.into(), launch).await?;
    tokio::spawn(runs::offer(fleet.clone(), id.clone(), run));
    Ok(())
}

pub fn timeout(wait: Period, reconnect_timeout: Period) -> Period {
    // The rest is for the download and the restarts.
    Period::seconds((wait.duration() + reconnect_timeout.duration() * 2).as_secs() as u32 + 900)
}
