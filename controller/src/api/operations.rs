//! Listing and cancelling operations.

use anyhow::Context;
use slipway_messages::{Problem, query::Error, values::Name};
use slipway_model::api::operations::{Cancel, List, Listed, Summary};
use slipway_planner::{self as planner, Cancellation, Order, agents};

use super::{Api, Failure, Handle, not_found, not_now, orders::Ordering};
use crate::clusters::Scope;

fn listed(api: &Api, List { cluster, id }: &List) -> Vec<Summary> {
    let is_wanted = |name: &Name, other: &Name| {
        cluster.as_ref().is_none_or(|cluster| cluster == name) && id.as_ref().is_none_or(|id| id == other)
    };
    let mut all = Vec::new();
    let concerned = api
        .store
        .clusters
        .matching(|name, cluster| cluster.operations.iter().any(|operation| is_wanted(name, &operation.id)));
    for name in concerned.keys() {
        let observed = api.clusters.observe(name, Scope::Members);
        let operations =
            observed.clusters.get(name).into_iter().flat_map(|cluster| planner::operations(cluster, &observed));
        all.extend(operations.filter(|operation| is_wanted(name, &operation.id)));
    }
    // A crash may have come between storing these and forgetting their cluster.
    let past = api
        .store
        .past_operations
        .matching(|id, past| is_wanted(&past.cluster, id) && all.iter().all(|listed| listed.id != *id));
    all.extend(past.values().map(|past| Summary::of(&past.cluster, &past.operation)));
    let of_agents =
        api.store.agent_rollouts.matching(|other, _| cluster.is_none() && id.as_ref().is_none_or(|id| id == other));
    all.extend(of_agents.iter().map(|(id, rollout)| agents::summary(id, rollout)));
    all.sort_by_key(|operation| operation.began);
    all
}

fn find(api: &Api, id: &Name) -> Result<Summary, Failure> {
    let unknown =
        || not_found(Problem::new(format!("there is no operation {id}")).help("see `slipway operation list`"));
    listed(api, &List { cluster: None, id: Some(id.clone()) }).pop().ok_or_else(unknown)
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        let operations = listed(api, &self);
        if operations.is_empty() {
            self.id.iter().try_for_each(|id| find(api, id).map(drop))?;
            self.cluster.iter().try_for_each(|name| super::clusters::find(api, Some(name)).map(drop))?;
        }
        Ok(Listed { operations })
    }
}

impl Handle for Cancel {
    async fn handle(self, api: &Api, user: &Name) -> Result<Summary, Failure> {
        let (id, operation) = (&self.id, find(api, &self.id)?);
        if api.store.role_of(user) < Some(operation.kind.role()) {
            return Err(Failure(Error::new(403, format!("only an administrator may cancel {id}"))));
        } else if let Some(outcome) = operation.outcome {
            return Err(not_now(format!("{id} has ended: {}", format!("{outcome:?}").to_lowercase())));
        }
        match &operation.cluster {
            Some(cluster) => {
                drop(Ordering::new(cluster, user).give(api, Order::Cancel(Cancellation::Operation(id.clone()))).await?)
            }
            None => {
                let _alone = api.store.lock_fleet().await?;
                let old = api.store.agent_rollouts.get(id).context("it is gone")?;
                let cancelled = agents::cancel(&old, &format!("{user} said so"));
                api.store.agent_rollouts.put(id, cancelled.map_err(|why| not_now(why.about(id)))?).await?;
            }
        }
        find(api, id)
    }
}
