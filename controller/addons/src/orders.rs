//! From an order to a cluster's next record of add-ons. Nothing here touches the store or a cluster.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;
use slipway_messages::{document::Fault, values::Name};
use slipway_model::{
    addons::{SecretOrigin, Selection, catalogue},
    records::addons::{Action, AddonSpec, Addons, Installation, Order, State},
};

use crate::{Facts, sequence, unmet_requirement};

const MAX_ADDONS: usize = 100;
/// For trying the expressions of all the add-ons of an order.
const MAX_TIME: Duration = Duration::from_secs(10);
/// Leaves room in the record for inventories and messages.
const MAX_WISHES: usize = 600 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// Its values are all that there are, and what is installed so already is left alone.
    Manifest,
    /// Its values are laid over the earlier ones, and everything is applied again.
    Command,
}

/// The record, and the names of those that now have the order. A fault's field begins with its selection's index.
pub fn install(
    old: &Addons,
    selections: &[Selection],
    manner: Manner,
    order: Order,
) -> Result<(Addons, Vec<Name>), Vec<Fault>> {
    if selections.len() > MAX_ADDONS {
        return Err(vec![Fault::new("", format!("the limit is {MAX_ADDONS} add-ons"))]);
    }
    let mut next = Next { addons: Addons { serial: old.serial + 1, ..old.clone() }, ordered: Vec::new(), order };
    let (mut faults, mut asked) = (Vec::new(), Vec::<(usize, Name)>::new());
    let began = Instant::now();
    for (index, selection) in selections.iter().enumerate() {
        if began.elapsed() > MAX_TIME {
            let cause = format!("the expressions of the add-ons before it pass the limit of {} s", MAX_TIME.as_secs());
            faults.push(Fault::new(format!("[{index}]"), cause));
            break;
        }
        match spec(old, selection, manner) {
            Ok((name, _)) if asked.iter().any(|(_, earlier)| *earlier == name) => {
                faults.push(Fault::new(format!("[{index}]"), format!("{name} is named twice")))
            }
            Ok((name, spec)) => {
                let is_done = |own: &Installation| {
                    own.is_wanted()
                        && own.spec == spec
                        && (own.state.is_good() || own.state.is_busy() || own.has_lapsed)
                };
                if manner == Manner::Command || !old.all.get(&name).is_some_and(is_done) {
                    next.put(&name, spec);
                }
                asked.push((index, name));
            }
            Err(found) => faults.extend(found.into_iter().map(|fault| fault.under(&format!("[{index}]")))),
        }
    }
    if !faults.is_empty() {
        return Err(faults);
    }
    // Nothing is taken over for an add-on that was not asked for.
    next.order.action = Action::Install { take_over: false };
    while let Some((index, name)) = asked.pop() {
        for needed in next.addons.all[&name].spec.recipe.depends_on.clone() {
            let known = sequence::provider(&next.addons, &needed).cloned();
            let stands = |own: &Installation| own.has_lapsed || !matches!(own.state, State::Failed | State::Skipped);
            if known.as_ref().is_some_and(|known| stands(&next.addons.all[known])) {
                continue;
            }
            match spec(old, &Selection::named(known.unwrap_or(needed.clone())), Manner::Command) {
                Ok((name, spec)) => {
                    next.put(&name, spec);
                    asked.push((index, name));
                }
                Err(_) => faults.push(Fault::new(
                    format!("[{index}]"),
                    format!("{name} depends on {needed}, which is not in the catalogue, and is not given"),
                )),
            }
        }
    }
    faults.extend(conflict(&next.addons).map(|cause| Fault::new("", cause)));
    if faults.is_empty() { Ok((next.addons, next.ordered)) } else { Err(faults) }
}

/// Adds to an order those of a manifest's add-ons that would now be filled in otherwise, as one that lists the control
/// planes is after one of them has been replaced.
pub fn with_outdated(
    (addons, ordered): (Addons, Vec<Name>),
    selections: &[Selection],
    facts: &Facts,
    order: Order,
) -> (Addons, Vec<Name>) {
    let mut next = Next { addons, ordered, order };
    for name in selections.iter().filter_map(Selection::name) {
        let Installation { spec, applied_digest: Some(applied), .. } = &next.addons.all[name] else { continue };
        if crate::render(spec, facts).is_ok_and(|recipe| recipe.contents_digest() != *applied) {
            next.put(name, spec.clone());
        }
    }
    (next.addons, next.ordered)
}

/// A manifest's add-ons must be whole without any that the cluster has.
pub fn from_scratch(selections: &[Selection]) -> Result<Addons, Vec<Fault>> {
    let order =
        Order { serial: 0, at: Default::default(), action: Action::Install { take_over: false }, timeout: None };
    install(&Addons::default(), selections, Manner::Manifest, order).map(|(addons, _)| addons)
}

struct Next {
    addons: Addons,
    ordered: Vec<Name>,
    order: Order,
}

impl Next {
    fn put(&mut self, name: &Name, spec: AddonSpec) {
        let (inventory, pins) = self.addons.all.remove(name).map(|old| (old.inventory, old.pins)).unwrap_or_default();
        let (order, since) = (Order { serial: self.addons.serial, ..self.order }, self.order.at);
        let (state, message) = (State::Waiting, String::new());
        let (applied, was_present) = (false, false);
        let own = Installation {
            spec,
            order,
            state,
            message,
            since,
            applied,
            was_present,
            has_lapsed: false,
            inventory,
            pins,
            applied_digest: None,
        };
        self.addons.all.insert(name.clone(), own);
        self.addons.found.remove(name);
        self.ordered.push(name.clone());
    }
}

fn conflict(addons: &Addons) -> Option<String> {
    let wanted: Vec<_> = addons.all.iter().filter(|(_, addon)| addon.is_wanted()).collect();
    for (name, own) in &wanted {
        let Some(role) = &own.spec.recipe.provides else { continue };
        let is_rival = |(other, own): &&(&Name, &Installation)| {
            other != name && (*other == role || own.spec.recipe.provides.as_ref() == Some(role))
        };
        if let Some((rival, _)) = wanted.iter().find(is_rival) {
            return Some(format!("{name} and {rival} would both be the cluster's {role}"));
        }
    }
    if addons.all.len() > MAX_ADDONS
        || addons.all.values().map(|addon| json!(addon.spec).to_string().len()).sum::<usize>() > MAX_WISHES
    {
        return Some(format!(
            "a cluster's add-ons are limited to {MAX_ADDONS}, and to 600 KiB; give large manifests by url"
        ));
    }
    let cycle: Vec<&str> = sequence::cycle(addons)?.into_iter().map(Name::as_str).collect();
    Some(format!("these wait for each other: {}", cycle.join(" -> ")))
}

fn spec(old: &Addons, selection: &Selection, manner: Manner) -> Result<(Name, AddonSpec), Vec<Fault>> {
    let one = |field: &str, cause: String| vec![Fault::new(field, cause)];
    let name = match (&selection.name, &selection.definition, &selection.from_file) {
        (Some(name), None, None) => name,
        (None, Some(addon), None) => &addon.metadata.name,
        (None, None, Some(_)) => {
            return Err(one("fromFile", "only the `slipway` command reads fromFile; give definition".into()));
        }
        _ => return Err(one("", "give one of name, fromFile and definition".into())),
    };
    // Also of one that was removed, since its data may need the same values and keys.
    let earlier = old.all.get(name).map(|installed| &installed.spec);
    let kept = if manner == Manner::Command { earlier } else { None };
    let mut spec = match (&selection.definition, kept.filter(|kept| !kept.from_catalogue), catalogue::find(name)) {
        (Some(addon), ..) => match crate::faults(addon) {
            faults if faults.is_empty() => AddonSpec::of(addon.spec.clone(), false),
            faults => return Err(faults.into_iter().map(|fault| fault.under("definition")).collect()),
        },
        (None, Some(kept), _) => AddonSpec::of(kept.recipe.clone(), false),
        (None, None, Some(addon)) => AddonSpec::of(addon.spec.clone(), true),
        (None, None, None) => return Err(one("name", format!("there is no add-on {name}; see `slipway addon list`"))),
    };

    let (recipe, mut faults) = (&spec.recipe, Vec::new());
    let unknown = |field: &str, key: &String, known: Vec<&String>| {
        let known =
            if known.is_empty() { "none".into() } else { known.into_iter().cloned().collect::<Vec<_>>().join(", ") };
        Fault::new(format!("{field}.{key}"), format!("{name} has no such; it takes {known}"))
    };
    let strange = selection.values.keys().filter(|key| !recipe.values.contains_key(*key));
    faults.extend(strange.map(|key| unknown("values", key, recipe.values.keys().collect())));
    let strange = selection.secrets.keys().filter(|key| !recipe.secrets.contains_key(*key));
    faults.extend(strange.map(|key| unknown("secrets", key, recipe.secrets.keys().collect())));
    if recipe.chart.is_none() && !selection.chart_values.is_empty() {
        faults.push(Fault::new("chartValues", format!("{name} has no chart")));
    }
    spec.values = kept.iter().flat_map(|kept| kept.values.clone()).chain(selection.values.clone()).collect();
    spec.values.retain(|key, value| !value.is_null() && recipe.values.contains_key(key));
    spec.chart_values = match kept {
        Some(kept) if selection.chart_values.is_empty() => kept.chart_values.clone(),
        _ => selection.chart_values.clone(),
    };
    for (key, origin) in &recipe.secrets {
        // A file that holds a token ends with a newline, which is no part of it.
        let given = selection.secrets.get(key).map(|source| source.text().trim_end_matches('\n').to_owned().into());
        let secret = match (given.or_else(|| earlier?.secrets.get(key).cloned()), origin) {
            (Some(secret), _) => secret,
            (None, SecretOrigin::Random(length)) => {
                Alphanumeric.sample_string(&mut rand::rng(), (*length).into()).into()
            }
            (None, SecretOrigin::FromEnv(_)) => continue,
        };
        faults.extend(secret.expose().is_empty().then(|| Fault::new(format!("secrets.{key}"), "it has no content")));
        spec.secrets.insert(key.clone(), secret);
    }
    faults.extend(crate::render(&spec, &Facts::example()).err().map(|fault| match fault.field.starts_with("values") {
        true => fault,
        false => Fault::new("values", format!("{name} cannot use them: {}", fault.cause)),
    }));
    if faults.is_empty() { Ok((name.clone(), spec)) } else { Err(faults) }
}

/// Why this cannot be installed in that cluster, if it cannot.
pub fn refusal(spec: &AddonSpec, facts: &Facts) -> Option<String> {
    for (key, origin) in spec.recipe.secrets.iter().filter(|(key, _)| !spec.secrets.contains_key(*key)) {
        if let SecretOrigin::FromEnv(variable) = origin {
            return Some(format!(
                "its secret {key} is missing\nhelp: set {variable} in the environment of the `slipway` command"
            ));
        }
    }
    crate::render(spec, facts)
        .map_or_else(|fault| Some(fault.to_string()), |recipe| unmet_requirement(&recipe).map(Into::into))
}

/// The catalogue's standard ones, but for those that another stands in for, and all that the cluster is to have.
pub fn all(addons: &Addons) -> Vec<Name> {
    let standard = catalogue::ENTRIES.iter().filter(|entry| entry.is_standard).map(|entry| &entry.addon.metadata.name);
    let wanted = addons.all.iter().filter(|(_, addon)| addon.is_wanted()).map(|(name, _)| name);
    let mut seen = BTreeSet::new();
    let names = standard.map(|name| sequence::provider(addons, name).unwrap_or(name)).chain(wanted);
    names.filter(|name| seen.insert(*name)).cloned().collect()
}

pub fn remove(old: &Addons, names: &[Name], order: Order) -> Result<Addons, String> {
    let mut addons = Addons { serial: old.serial + 1, ..old.clone() };
    for name in names {
        let own = addons.all.get_mut(name).ok_or_else(|| format!("{name} was not installed by Slipway"))?;
        let is_gentle = order.action == Action::Remove { delete_data: false } && own.inventory.is_installed();
        if let Some(what) = own.spec.recipe.removal_deletes.as_ref()
            && is_gentle
        {
            return Err(format!("removing {name} deletes {what}\nhelp: pass --delete-data"));
        }
        (own.order, own.applied) = (Order { serial: old.serial + 1, ..order }, false);
        own.turn(State::Removing, "", order.at);
    }
    for name in
        names.iter().filter(|name| old.all[*name].state.is_good() || old.all[*name].inventory != Default::default())
    {
        if let Some(other) = sequence::dependents(&addons, name)
            .find(|other| old.all[name].is_wanted() && addons.all[*other].is_wanted())
        {
            return Err(format!("{other} depends on {name}\nhelp: remove them together"));
        }
    }
    Ok(addons)
}
