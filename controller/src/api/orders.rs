//! The way from a request to the planner, and from its decision to the store.

use std::{sync::Arc, time::Duration};

use slipway_messages::values::Name;
use slipway_planner::{Action, Decision, Observed, Order, Storage};
use uuid::Uuid;

use super::{Api, Failure};
use crate::{
    clusters::{self, Scope},
    fleet, kubernetes,
};

/// A request waits no longer than this for a cluster's volumes.
const PATIENCE: Duration = Duration::from_secs(15);

/// A fresh list of a cluster's volumes, which is asked for before a request takes the lock.
#[derive(Default)]
pub struct Volumes(Option<(Uuid, Result<Storage, String>)>);

impl Volumes {
    pub async fn of(api: &Api, name: &Name) -> Self {
        let Some((uid, client)) = api.clusters.answering_client(name) else { return Self(None) };
        let listed = match tokio::time::timeout(PATIENCE, kubernetes::storage::list(&client)).await {
            Ok(listed) => listed.map_err(|error| format!("{error:#}")),
            Err(_) => Err("the API server does not answer".into()),
        };
        api.clusters.forget_volumes(name);
        Self(Some((uid, listed)))
    }

    pub fn lay_over(&self, mut observed: Observed) -> Observed {
        if let Some((uid, listed)) = &self.0
            && let Some(view) = observed.apis.get_mut(uid)
        {
            Arc::make_mut(view).note_storage(listed.clone(), observed.now);
        }
        observed
    }
}

/// An order, with all but what it says.
pub struct Ordering<'a> {
    pub cluster: &'a Name,
    pub user: &'a Name,
    pub volumes: Volumes,
    /// Set if it may choose among the nodes that are in no cluster.
    pub survey: Option<fleet::Survey>,
    pub dry_run: bool,
}

impl<'a> Ordering<'a> {
    pub fn new(cluster: &'a Name, user: &'a Name) -> Self {
        Self { cluster, user, volumes: Volumes::default(), survey: None, dry_run: false }
    }

    /// Stores what the planner makes of it, and gives that with what it was decided on. The cluster's worker does the rest.
    pub async fn give(self, api: &Api, order: Order) -> Result<(Decision, Observed), Failure> {
        let lock = api.store.lock_cluster(self.cluster).await?;
        let observed = self.volumes.lay_over(match &self.survey {
            Some(survey) => survey.lay_over(api.clusters.observe(self.cluster, Scope::Fleet)),
            None => api.clusters.observe(self.cluster, Scope::Members),
        });
        let decision = clusters::decide(&lock, order, Some(self.user), &observed)?;
        if !self.dry_run {
            api.clusters.carry_out(&lock, &decision.actions, &observed).await?;
            // A key is shut out by the time that the operator is told so.
            if decision.actions.iter().any(|action| matches!(action, Action::Revoke(_))) {
                let _alone = api.store.lock_fleet().await?;
                fleet::finish_removals(&api.fleet).await?;
            }
        }
        Ok((decision, observed))
    }
}
