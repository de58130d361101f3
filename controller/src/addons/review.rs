//! Checks add-ons that no order is under way for, when asked and from time to time, and stores what it finds.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;
use slipway_installation::blobs::BlobStore;
use slipway_messages::values::Name;
use slipway_model::{
    addons::{Check, catalogue},
    records::addons::{AddonSpec, Addons, State},
};
use tracing::debug;
use uuid::Uuid;

use super::{
    checks::{ensure_reachable, examine},
    runner::Task,
    target::{Connection, Target},
};
use crate::{clusters::Clusters, scrub::Scrubber};

const EVERY: Duration = Duration::from_secs(60);

/// One cluster's add-ons, as they were stored when it began.
pub struct Review<'a> {
    pub clusters: &'a Arc<Clusters>,
    pub blobs: &'a BlobStore,
    pub target: &'a Target,
    pub addons: &'a Addons,
    pub connection: Connection,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    WithPods,
    /// Nothing is started in a cluster unasked.
    OnlyReading,
}

pub struct Verdict {
    pub state: State,
    pub message: String,
}

impl Review<'_> {
    /// None if its state says more than this check could.
    pub async fn check(&self, name: &Name, depth: Depth) -> Result<Option<Verdict>> {
        let own = self.addons.all.get(name);
        let is_settled = own.is_some_and(|record| record.applied && !record.state.is_busy());
        let spec = match (own, catalogue::find(name)) {
            (Some(own), _) if is_settled || (own.was_present && !own.state.is_busy()) => own.spec.clone(),
            (None, Some(addon)) => AddonSpec::of(addon.spec.clone(), true),
            _ => return Ok(None),
        };
        let recipe = slipway_addons::render(&spec, &self.connection.facts)?;
        let checks = if is_settled || recipe.present_if.is_empty() { &recipe.checks } else { &recipe.present_if };
        if depth == Depth::OnlyReading && checks.iter().any(|check| matches!(check, Check::Pod(_))) {
            return Ok(None);
        }
        let outcome = examine(&self.connection.client, &recipe.namespace, checks).await;
        let outcome = outcome.map_err(|error| Scrubber::of_secrets(spec.secrets.values()).scrub(&format!("{error:#}")));
        let (state, message) = match (is_settled, outcome) {
            (true, Ok(())) => (State::Ready, "its checks pass".into()),
            (true, Err(why)) => (State::Failed, why),
            (false, Ok(())) => (State::Present, "the cluster has its own".into()),
            (false, Err(why)) if own.is_some() => (State::Failed, format!("the cluster's own fails: {why}")),
            (false, Err(why)) => (State::NotInstalled, why),
        };
        Ok(Some(Verdict { state, message }))
    }

    pub async fn store(&self, name: &Name, Verdict { state, message }: &Verdict, depth: Depth) -> Result<()> {
        match self.addons.all.get(name) {
            Some(own) if own.state != *state || (own.state == State::Failed && own.message != *message) => {
                let (clusters, blobs, target) = (self.clusters.clone(), self.blobs.clone(), self.target.clone());
                let task = Task { clusters, blobs, target, name: name.clone(), installation: own.clone() };
                if depth == Depth::OnlyReading && own.state.is_good() {
                    task.note(|record| record.has_lapsed |= record.order == own.order).await?;
                }
                task.tell(*state, message).await
            }
            None if self.addons.found.contains_key(name) != (*state == State::Present) => {
                self.note_found(name, *state == State::Present).await
            }
            _ => Ok(()),
        }
    }

    async fn note_found(&self, name: &Name, is_there: bool) -> Result<()> {
        let (store, uid) = (&self.clusters.fleet.store, self.target.uid());
        let _alone = store.lock_cluster(self.target.name()).await?;
        let mut addons = (*store.addons.get(&uid).unwrap_or_default()).clone();
        // An order may have come meanwhile, or the cluster gone.
        if addons.all.contains_key(name) || Target::all(store).iter().all(|target| target.uid() != uid) {
            return Ok(());
        }
        match is_there {
            true => addons.found.insert(name.clone(), Timestamp::now()),
            false => addons.found.remove(name),
        };
        store.addons.put(&uid, addons).await
    }
}

/// A failure counts only if the round before saw it too, so that a pod which restarts is no news.
pub async fn keep_checking(clusters: &Arc<Clusters>, blobs: &BlobStore) -> ! {
    let mut failing = BTreeSet::new();
    loop {
        tokio::time::sleep(EVERY).await;
        let rounds = Target::all(&clusters.fleet.store).into_iter().map(async |target| {
            let round = check_all(clusters, blobs, &target, &failing).await;
            round
                .inspect_err(|error| debug!("{}: its add-ons are not checked: {error:#}", target.name()))
                .unwrap_or_default()
        });
        failing = join_all(rounds).await.into_iter().flatten().collect();
    }
}

/// Gives those that fail.
async fn check_all(
    clusters: &Arc<Clusters>,
    blobs: &BlobStore,
    target: &Target,
    failed_before: &BTreeSet<(Uuid, Name)>,
) -> Result<Vec<(Uuid, Name)>> {
    let addons = clusters.fleet.store.addons.get(&target.uid()).unwrap_or_default();
    let wanted = addons.all.iter().filter(|(_, addon)| addon.is_wanted()).map(|(name, _)| name);
    let names = Vec::from_iter(wanted.chain(addons.found.keys()));
    if names.is_empty() || target.blocked_reason(clusters).is_some() {
        return Ok(Vec::new());
    }
    let connection = target.connect(clusters).await?;
    ensure_reachable(&connection).await?;
    let (review, mut failing) = (Review { clusters, blobs, target, addons: &addons, connection }, Vec::new());
    for name in names {
        let Some(verdict) = review.check(name, Depth::OnlyReading).await? else { continue };
        let key = (target.uid(), name.clone());
        if verdict.state.is_good() || failed_before.contains(&key) {
            review.store(name, &verdict, Depth::OnlyReading).await?;
        }
        failing.extend((!verdict.state.is_good()).then_some(key));
    }
    Ok(failing)
}
