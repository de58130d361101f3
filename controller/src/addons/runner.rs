//! Carries out what the records of add-ons say: a task for each add-on whose turn it is.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use slipway_messages::values::Name;
use tokio::task::JoinHandle;
use tracing::warn;
use uuid::Uuid;

use super::{
    Target,
    definition::SecretOrigin,
    install, removal,
    sequence::{self, Step},
};
use crate::{
    controller::Controller,
    events::Event,
    scrub::Scrubber,
    store::addons::{Action, Installation, State, Wish},
};

const TICK: Duration = Duration::from_millis(250);
/// Keeps a cluster's record within a message.
const MAX_MESSAGE: usize = 3000;

pub async fn run(controller: &Arc<Controller>) {
    let mut tasks: HashMap<(Uuid, Name), JoinHandle<()>> = HashMap::new();
    loop {
        tokio::time::sleep(TICK).await;
        // Before the records are read, so that a task that has ended is not begun again.
        tasks.retain(|_, task| !task.is_finished());
        let busy = controller.store.addons.matching(|_, addons| addons.all.values().any(|own| own.state.is_busy()));
        for target in Target::all(controller) {
            let Some(addons) = busy.get(&target.uid()) else { continue };
            let hindrance =
                (!target.is_up(controller)).then(|| "the control plane is not up; see `slipway status`".to_owned());
            for (name, installation) in addons.all.iter().filter(|(_, own)| own.state.is_busy()) {
                let step = hindrance.clone().map_or_else(|| sequence::step(addons, name), Step::Wait);
                if matches!(&step, Step::Wait(why) if installation.message == *why) {
                    continue;
                }
                tasks.entry((target.uid(), name.clone())).or_insert_with(|| {
                    let (controller, target) = (controller.clone(), target.clone());
                    tokio::spawn(
                        Task { controller, target, name: name.clone(), installation: installation.clone() }.run(step),
                    )
                });
            }
        }
    }
}

pub struct Task {
    pub controller: Arc<Controller>,
    pub target: Target,
    pub name: Name,
    /// As it was when the task began.
    pub installation: Installation,
}

impl Task {
    async fn run(self, step: Step) {
        let ended = match (step, self.installation.order.action) {
            (Step::Wait(why), Action::Remove { .. })
                if !self.target.is_up(&self.controller) && self.installation.inventory != Default::default() =>
            {
                Err(anyhow::anyhow!("its removal was called off: {why}\nhelp: give the order again"))
            }
            (Step::Wait(why), _) => Ok((self.installation.state, why)),
            (Step::Skip(other), _) => Ok((State::Skipped, format!("{other} had to go first, and did not succeed"))),
            (Step::Begin, Action::Remove { delete_data }) => removal::remove(&self, delete_data).await,
            (Step::Begin, Action::Install { take_over }) => match self.tell(State::Installing, "applying").await {
                Ok(()) => install::install(&self, take_over).await,
                Err(error) => Err(error),
            },
        };
        let (state, message) = ended.unwrap_or_else(|error| (State::Failed, format!("{error:#}")));
        if let Err(error) = self.tell(state, &message).await {
            warn!("add-on {}: {error:#}; trying again", self.name);
            tokio::time::sleep(TICK * 20).await;
        }
    }

    fn current(&self) -> Option<Installation> {
        self.controller.store.addons.get(&self.target.uid())?.all.get(&self.name).cloned()
    }

    /// Whether a newer order has come.
    pub fn is_outdated(&self) -> bool {
        self.current().is_none_or(|own| own.order != self.installation.order)
    }

    /// For what is true whatever the order now is.
    pub async fn note(&self, change: impl FnOnce(&mut Installation)) -> Result<()> {
        let _alone = self.controller.decide().await?;
        let uid = self.target.uid();
        let updated = self.controller.store.addons.update(&uid, |old| {
            let mut new = old?.clone();
            change(new.all.get_mut(&self.name)?);
            new.all.retain(|_, own| own.state != State::NotInstalled);
            Some(new)
        });
        updated.await.map(drop)
    }

    /// Does nothing if a newer order has come.
    pub async fn tell(&self, state: State, message: &str) -> Result<()> {
        let mut message = Scrubber::of_secrets(self.installation.wish.secrets.values()).scrub(message);
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        let mut is_news = false;
        let change = |own: &mut Installation| {
            if own.order == self.installation.order {
                is_news = own.state != state;
                own.turn(state, message, Timestamp::now());
                if matches!(state, State::Removed) {
                    let Wish { recipe, secrets, .. } = &mut own.wish;
                    secrets.retain(|key, _| matches!(recipe.secrets.get(key), Some(SecretOrigin::Random(_))));
                }
            }
        };
        self.note(change).await?;
        if is_news {
            let state = if state == State::NotInstalled { State::Removed } else { state };
            self.controller
                .events
                .emit(Event::new("addon", format!("{}: {state:?}", self.name)).cluster(self.target.name()));
        }
        Ok(())
    }

    /// Why the kubelets are not fit for it, if Slipway sets them up.
    pub fn lacking_flag(&self) -> Option<String> {
        self.target.lacking_flag(&self.name, &self.installation.wish.recipe)
    }

    pub fn namespaces_of_others(&self) -> Vec<String> {
        let addons = self.controller.store.addons.get(&self.target.uid()).unwrap_or_default();
        let others = addons.all.iter().filter(|(name, own)| **name != self.name && own.inventory != Default::default());
        let namespaces = others.flat_map(|(_, own)| {
            let all = own.inventory.objects.iter().chain(&own.inventory.released);
            all.map(|identity| identity.namespace.clone()).chain([own.wish.recipe.namespace.to_string()])
        });
        namespaces.collect()
    }
}

/// Stores what a check has found of an add-on that is at rest.
pub async fn note_verdict(
    controller: &Controller,
    target: &Target,
    name: &Name,
    own: &Installation,
    state: State,
    message: &str,
) -> Result<()> {
    let controller = controller.this.upgrade().expect("it is in use");
    Task { controller, target: target.clone(), name: name.clone(), installation: own.clone() }
        .tell(state, message)
        .await
}
