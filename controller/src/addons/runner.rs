//! Carries out what the records of add-ons say: a task for each add-on whose turn it is.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use slipway_addons::sequence::{self, AddonStep};
use slipway_installation::{blobs::BlobStore, store::Store};
use slipway_messages::values::{Name, shorten};
use slipway_model::{
    addons::SecretOrigin,
    events::Event,
    records::addons::{Action, AddonSpec, Installation, State},
};
use tracing::{debug, warn};

use super::{Target, install, removal};
use crate::{clusters::Clusters, effects::Effects, scrub::Scrubber};

const TICK: Duration = Duration::from_millis(250);
/// Keeps a cluster's record within a message.
const MAX_MESSAGE: usize = 3000;

pub async fn run(clusters: &Arc<Clusters>, blobs: &BlobStore) {
    let (store, effects) = (&clusters.fleet.store, Effects::new(Arc::default()));
    loop {
        tokio::time::sleep(TICK).await;
        // Before the records are read, so that a task that has ended meanwhile is not begun again.
        let running = effects.busy();
        let busy = store.addons.matching(|_, addons| addons.all.values().any(|addon| addon.state.is_busy()));
        for target in Target::all(store) {
            let Some(addons) = busy.get(&target.uid()) else { continue };
            let blocked = target.blocked_reason(clusters);
            for (name, installation) in addons.all.iter().filter(|(_, addon)| addon.state.is_busy()) {
                let (key, step) = (
                    (target.uid(), name.clone()),
                    blocked.clone().map_or_else(|| sequence::step(addons, name), AddonStep::Wait),
                );
                if running.contains(&key) || matches!(&step, AddonStep::Wait(why) if installation.message == *why) {
                    continue;
                }
                debug!("add-on {name}: {step:?}");
                let (clusters, blobs, target) = (clusters.clone(), blobs.clone(), target.clone());
                effects.begin(
                    key,
                    Task { clusters, blobs, target, name: name.clone(), installation: installation.clone() }.run(step),
                );
            }
        }
    }
}

pub struct Task {
    pub clusters: Arc<Clusters>,
    pub blobs: BlobStore,
    pub target: Target,
    pub name: Name,
    /// As it was when the task began.
    pub installation: Installation,
}

impl Task {
    /// Gives the time before the next try.
    async fn run(self, step: AddonStep) -> Duration {
        let ended = match (step, self.installation.order.action) {
            (AddonStep::Wait(why), Action::Remove { .. })
                if self.target.blocked_reason(&self.clusters).is_some()
                    && self.installation.inventory != Default::default() =>
            {
                Err(anyhow::anyhow!("its removal was cancelled: {why}\nhelp: give the order again"))
            }
            (AddonStep::Wait(why), _) => Ok((self.installation.state, why)),
            (AddonStep::Skip(other), _) => {
                Ok((State::Skipped, format!("{other} had to go first, and did not succeed")))
            }
            (AddonStep::Begin, Action::Remove { delete_data }) => removal::remove(&self, delete_data).await,
            (AddonStep::Begin, Action::Install { take_over }) => match self.tell(State::Installing, "applying").await {
                Ok(()) => install::install(&self, take_over).await,
                Err(error) => Err(error),
            },
        };
        let (state, message) = ended.unwrap_or_else(|error| (State::Failed, format!("{error:#}")));
        if let Err(error) = self.tell(state, &message).await {
            warn!("add-on {}: {error:#}; trying again", self.name);
            return TICK * 20;
        }
        Duration::ZERO
    }

    pub fn store(&self) -> &Store {
        &self.clusters.fleet.store
    }

    fn current(&self) -> Option<Installation> {
        self.store().addons.get(&self.target.uid())?.all.get(&self.name).cloned()
    }

    /// Whether a newer order has come.
    pub fn is_outdated(&self) -> bool {
        self.current().is_none_or(|record| record.order != self.installation.order)
    }

    /// For what is true whatever the order now is.
    pub async fn note(&self, change: impl FnOnce(&mut Installation)) -> Result<()> {
        let _alone = self.store().lock_cluster(self.target.name()).await?;
        let uid = self.target.uid();
        let updated = self.store().addons.update(&uid, |old| {
            let mut new = old?.clone();
            change(new.all.get_mut(&self.name)?);
            new.all.retain(|_, record| record.state != State::NotInstalled);
            Some(new)
        });
        updated.await.map(drop)
    }

    /// Does nothing if a newer order has come.
    pub async fn tell(&self, state: State, message: &str) -> Result<()> {
        let message =
            shorten(&Scrubber::of_secrets(self.installation.spec.secrets.values()).scrub(message), MAX_MESSAGE);
        let mut is_news = false;
        let change = |own: &mut Installation| {
            if own.order == self.installation.order {
                is_news = own.state != state;
                own.turn(state, message, Timestamp::now());
                if matches!(state, State::Removed) {
                    let AddonSpec { recipe, secrets, .. } = &mut own.spec;
                    secrets.retain(|key, _| matches!(recipe.secrets.get(key), Some(SecretOrigin::Random(_))));
                }
            }
        };
        self.note(change).await?;
        if is_news {
            let state = if state == State::NotInstalled { State::Removed } else { state };
            self.clusters
                .fleet
                .events
                .emit(Event::new("addon", format!("{}: {state:?}", self.name)).cluster(self.target.name()));
        }
        Ok(())
    }

    /// Why the kubelets are not fit for it, if Slipway sets them up.
    pub fn unmet_need(&self) -> Option<String> {
        self.target.unmet_need(self.store(), &self.name, &self.installation.spec.recipe)
    }

    pub fn namespaces_of_others(&self) -> Vec<String> {
        let addons = self.store().addons.get(&self.target.uid()).unwrap_or_default();
        let others =
            addons.all.iter().filter(|(name, addon)| **name != self.name && addon.inventory != Default::default());
        let namespaces = others.flat_map(|(_, record)| {
            let all = record.inventory.objects.iter().chain(&record.inventory.released);
            all.map(|identity| identity.namespace.clone()).chain([record.spec.recipe.namespace.to_string()])
        });
        namespaces.collect()
    }
}
