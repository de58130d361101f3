//! Which add-on goes when. Nothing here does I/O.

use slipway_messages::values::Name;
use slipway_model::records::addons::{Addons, State};

#[derive(Debug, PartialEq)]
pub enum AddonStep {
    Begin,
    /// And why.
    Wait(String),
    /// Because of this one.
    Skip(Name),
}

/// The add-on of the cluster that has this name, or provides it.
pub fn provider<'a>(addons: &'a Addons, name: &Name) -> Option<&'a Name> {
    let mut wanted = addons.all.iter().filter(|(_, addon)| addon.is_wanted());
    wanted
        .find(|(other, installation)| *other == name || installation.spec.recipe.provides.as_ref() == Some(name))
        .map(|(other, _)| other)
}

/// Those that go before this one when they are installed together.
fn predecessors<'a>(addons: &'a Addons, name: &Name) -> Vec<&'a Name> {
    let recipe = &addons.all[name].spec.recipe;
    let named = recipe.depends_on.iter().chain(&recipe.after).filter_map(|other| provider(addons, other));
    let early = addons
        .all
        .iter()
        .filter(|(_, addon)| addon.is_wanted() && addon.spec.recipe.before_ready && !recipe.before_ready);
    named.chain(early.map(|(other, _)| other)).collect()
}

/// Those that depend on this one, by its name or by what it provides.
pub fn dependents<'a>(addons: &'a Addons, name: &Name) -> impl Iterator<Item = &'a Name> {
    let names = [Some(name.clone()), addons.all[name].spec.recipe.provides.clone()];
    let depends = move |other: &Name| names.contains(&Some(other.clone()));
    addons
        .all
        .iter()
        .filter(move |(_, installed)| installed.spec.recipe.depends_on.iter().any(&depends))
        .map(|(other, _)| other)
}

/// Names that lead back to the first of them, if there are such.
pub fn cycle(addons: &Addons) -> Option<Vec<&Name>> {
    let mut left: Vec<&Name> = addons.all.iter().filter(|(_, addon)| addon.is_wanted()).map(|(name, _)| name).collect();
    let blocked_reason =
        |left: &[&Name], name| predecessors(addons, name).into_iter().find(|other| left.contains(other));
    while let Some(free) = left.iter().position(|name| blocked_reason(&left, name).is_none()) {
        left.remove(free);
    }
    let mut path = vec![*left.first()?];
    loop {
        let next = blocked_reason(&left, path.last()?)?;
        let start = path.iter().position(|name| *name == next);
        path.push(next);
        if let Some(start) = start {
            return Some(path.split_off(start));
        }
    }
}

/// For an add-on that is busy.
pub fn step(addons: &Addons, name: &Name) -> AddonStep {
    let own = &addons.all[name];
    let state = |other: &Name| addons.all[other].state;
    if !own.is_wanted() {
        let mut first = dependents(addons, name).filter(|other| *other != name && !addons.all[*other].is_wanted());
        return match first.find(|other| state(other) != State::Removed) {
            Some(other) if state(other).is_busy() => AddonStep::Wait(format!("{other} goes first")),
            Some(other) => AddonStep::Skip(other.clone()),
            None => AddonStep::Begin,
        };
    }
    let mut needed = own.spec.recipe.depends_on.iter().filter_map(|other| provider(addons, other));
    let failed = needed.find(|other| matches!(state(other), State::Failed | State::Skipped));
    let busy = predecessors(addons, name).into_iter().find(|other| state(other).is_busy());
    match (own.state, failed, busy) {
        (State::Waiting, Some(other), _) => AddonStep::Skip(other.clone()),
        (State::Waiting, _, Some(other)) => AddonStep::Wait(format!("{other} goes first")),
        _ => AddonStep::Begin,
    }
}
