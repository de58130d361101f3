//! `scale`.

use slipway_messages::values::Name;
use slipway_model::{
    api::scaling::{Scale, Scaled},
    manifest,
};
use slipway_planner::Order;

use super::{
    Api, Failure, Handle,
    clusters::find,
    orders::{Ordering, Volumes},
};
use crate::fleet;

impl Handle for Scale {
    async fn handle(self, api: &Api, user: &Name) -> Result<Scaled, Failure> {
        let known = find(api, self.cluster.as_ref())?;
        // Disks are chosen from what the nodes have now.
        let grown = known
            .spec
            .pool(self.pool.as_str())
            .filter(|pool| pool.autoscale.is_some() && pool.replicas() < self.replicas);
        let free = api
            .store
            .nodes
            .matching(|_, node| grown.is_some_and(|pool| manifest::matches(&pool.selector, &node.labels)));
        let free = free.into_keys().filter(|name| api.store.cluster_of(name).is_none()).collect();
        let (survey, volumes) = tokio::join!(fleet::survey(&api.fleet, free), Volumes::of(api, &known.name));
        let ordering = Ordering { survey: Some(survey), volumes, ..Ordering::new(&known.name, user) };
        let (_, observed) =
            ordering.give(api, Order::Scale { pool: self.pool.clone(), replicas: self.replicas }).await?;
        let from = observed.clusters[&known.name].spec.pool(self.pool.as_str()).map_or(0, |pool| pool.replicas());
        let scaled = find(api, Some(&known.name))?;
        let leaving =
            scaled.members.iter().filter(|(_, member)| member.pool == self.pool.as_str() && member.leaving.is_some());
        let leaving = leaving.map(|(name, _)| name.clone()).collect();
        Ok(Scaled { cluster: known.name.clone(), pool: self.pool, from, to: self.replicas, leaving })
    }
}
