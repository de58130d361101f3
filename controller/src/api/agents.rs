//! Which agent each node runs, and replacing it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use slipway_messages::{
    command::AgentUpgrade,
    values::{Name, Period},
};
use slipway_model::{
    api::{
        agents::{
            DEFAULT_BATCH, DEFAULT_RECONNECT_TIMEOUT, DEFAULT_WAIT, List, Listed, Programs, Rollout, Summary, Upgrade,
        },
        operations,
        runs::Results,
    },
    manifest::{self, Labels},
    records::{AgentRollout, Author},
};
use slipway_planner::{Presence, agents};

use super::{Api, Failure, Handle, bad_request, not_now, runs};
use crate::{agent_rollouts, fleet::runs::Launch, paging::page};

const LONGEST: Period = Period::seconds(24 * 3600);

async fn programs(api: &Api) -> Programs {
    api.fleet.programs.list().await.into_iter().map(|agent| (agent.architecture, agent.sum)).collect()
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        let programs = programs(api).await;
        let selected = api.store.nodes.matching(|_, node| manifest::matches(&self.selector, &node.labels));
        let summaries = selected.into_keys().map(|node| {
            let reported = api.store.reports.get(&node);
            let sha256 = reported.as_ref().and_then(|reported| reported.agent.program.clone());
            Summary {
                online: api.fleet.roster.presence(&node) == Presence::Online,
                version: reported.iter().flat_map(|reported| reported.facts.agent_version.chars().take(40)).collect(),
                current: programs.values().any(|sum| Some(sum) == sha256.as_ref()),
                node,
                sha256,
            }
        });
        let (nodes, next) = page(summaries, self.after.as_ref(), |summary| &summary.node);
        Ok(Listed { programs, nodes, next })
    }
}

/// Gives `wait` and `reconnectTimeout`, with their defaults.
async fn check(
    api: &Api,
    wanted: &Programs,
    wait: Option<Period>,
    reconnect_timeout: Option<Period>,
) -> Result<(Period, Period), Failure> {
    if wait.max(reconnect_timeout) > Some(LONGEST) {
        return Err(bad_request("the limit of wait and reconnectTimeout is 24h"));
    }
    let known = programs(api).await;
    if let Some((_, sum)) = wanted.iter().find(|(architecture, sum)| known.get(architecture) != Some(sum)) {
        return Err(not_now(format!("the controller has no agent with the SHA-256 {sum}")));
    }
    Ok((wait.unwrap_or(DEFAULT_WAIT), reconnect_timeout.unwrap_or(DEFAULT_RECONNECT_TIMEOUT)))
}

impl Handle for Upgrade {
    async fn handle(self, api: &Api, user: &Name) -> Result<Results, Failure> {
        let (wait, reconnect_timeout) = check(api, &self.programs, self.wait, self.reconnect_timeout).await?;
        let nodes = runs::targets(api, &self.nodes, &Labels::new(), false)?;
        let (server, programs) = (api.fleet.keys.site.https(), self.programs);
        let launch = Launch { nodes, timeout: agent_rollouts::timeout(wait, reconnect_timeout), queue: None };
        runs::launch(api, user, launch, false, |id| {
            AgentUpgrade { id, server, programs, wait, reconnect_timeout }.into()
        })
        .await
    }
}

impl Handle for Rollout {
    async fn handle(self, api: &Api, user: &Name) -> Result<operations::Summary, Failure> {
        let (wait, reconnect_timeout) = check(api, &self.programs, self.wait, self.reconnect_timeout).await?;
        if self.nodes.is_empty() || self.programs.is_empty() {
            return Err(bad_request("give nodes and programs"));
        }
        let mut named = runs::targets(api, &self.nodes.iter().cloned().collect(), &Labels::new(), false)?;
        let rollout = AgentRollout {
            author: Author::now(user),
            programs: self.programs,
            wait,
            reconnect_timeout,
            batch_size: self.batch.unwrap_or(DEFAULT_BATCH).get(),
            waiting: self.nodes.into_iter().filter(|name| named.remove(name)).collect(),
            batch: BTreeSet::new(),
            upgraded: 0,
            runs: Vec::new(),
            batch_began: Timestamp::now(),
            cancelled: None,
            end: None,
        };
        let _alone = api.store.lock_fleet().await?;
        let others = api.store.agent_rollouts.all();
        let id = agents::admit(&rollout, others.iter().map(|(id, other)| (id, &**other))).map_err(not_now)?;
        api.store.agent_rollouts.put(&id, rollout.clone()).await?;
        Ok(agents::summary(&id, &rollout))
    }
}
