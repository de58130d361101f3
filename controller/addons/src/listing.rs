//! The catalogue, with the state that each add-on has in a cluster.

use slipway_messages::values::Name;
use slipway_model::{
    addons::{Recipe, catalogue},
    api::addons::{Listing, Summary},
    records::addons::{Addons, State},
};

use crate::orders;

/// The catalogue, and then the cluster's other add-ons.
pub fn listing(cluster: Option<Name>, addons: &Addons) -> Listing {
    let known = catalogue::ENTRIES.iter().map(|entry| (&entry.addon.metadata.name, &entry.addon.spec));
    let own = addons.all.iter().filter(|(name, _)| catalogue::find(name).is_none());
    let all = orders::all(addons);
    let summaries = known.chain(own.map(|(name, installed)| (name, &installed.spec.recipe))).map(|(name, recipe)| {
        let own = addons.all.get(name);
        let Recipe { description, version, depends_on, .. } = own.map_or(recipe, |installed| &installed.spec.recipe);
        let (state, message, since) = match (own, addons.found.get(name)) {
            (Some(own), _) => (own.state, own.message.clone(), Some(own.since)),
            (None, Some(since)) => (State::Present, "the cluster has its own".into(), Some(*since)),
            (None, None) => (State::NotInstalled, String::new(), None),
        };
        Summary {
            name: name.clone(),
            description: description.clone(),
            version: version.clone(),
            depends_on: depends_on.clone(),
            in_all: all.contains(name),
            state,
            message,
            since,
            unwanted: own.is_some_and(|own| !own.is_wanted()),
        }
    });
    Listing { cluster, addons: summaries.collect() }
}
