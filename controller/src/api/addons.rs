//! Add-ons.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use slipway_addons::{
    Facts,
    orders::{self, Manner},
};
use slipway_messages::{
    Problem,
    document::Fault,
    query::Error,
    values::{Name, Period},
};
use slipway_model::{
    addons::Selection,
    api::addons::{Check, Install, List, Listing, Remove},
    records::addons::{Action, Addons, Order},
    role::UserRole,
};

use super::{Api, Failure, Handle, bad_request, clusters, not_found, not_now};
use crate::addons::{self, Depth, Review, Target};

const LONGEST: Period = Period::seconds(3600);

fn find(api: &Api, name: Option<&Name>) -> Result<Target, Failure> {
    clusters::pick(Target::all(&api.store).into_iter().map(|target| (target.name().clone(), target)).collect(), name)
}

fn record(api: &Api, target: &Target) -> Arc<Addons> {
    api.store.addons.get(&target.uid()).unwrap_or_default()
}

fn order(action: Action, timeout: Option<Period>) -> Result<Order, Failure> {
    match timeout > Some(LONGEST) {
        true => Err(bad_request("the limit of timeout is 1h")),
        false => Ok(Order { serial: 0, at: Timestamp::now(), action, timeout }),
    }
}

/// What a manifest's add-ons come to: the next record, and those that are to be installed.
pub(super) fn for_manifest(
    old: &Addons,
    selections: &[Selection],
    facts: &Facts,
) -> Result<(Addons, Vec<Name>), Vec<Fault>> {
    let order = Order { serial: 0, at: Timestamp::now(), action: Action::Install { take_over: false }, timeout: None };
    let under = |faults: Vec<Fault>| faults.into_iter().map(|fault| fault.under("spec.addons")).collect::<Vec<_>>();
    let edited = orders::install(old, selections, Manner::Manifest, order).map_err(under)?;
    let (addons, ordered) = orders::with_outdated(edited, selections, facts, order);
    let refusals = selections.iter().enumerate().filter_map(|(index, selection)| {
        let name = selection.name().filter(|name| ordered.contains(name))?;
        Some(Fault::new(format!("[{index}]"), format!("{name}: {}", orders::refusal(&addons.all[name].spec, facts)?)))
    });
    match refusals.collect::<Vec<_>>() {
        faults if faults.is_empty() => Ok((addons, ordered)),
        faults => Err(under(faults)),
    }
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listing, Failure> {
        match find(api, self.cluster.as_ref()) {
            Ok(target) => Ok(slipway_addons::listing(Some(target.name().clone()), &record(api, &target))),
            Err(_) if self.cluster.is_none() => Ok(slipway_addons::listing(None, &Addons::default())),
            Err(failure) => Err(failure),
        }
    }
}

impl Handle for Install {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listing, Failure> {
        if self.addons.is_empty() && !self.all {
            return Err(bad_request("give addons, or all"));
        }
        let (target, mut selections) = (find(api, self.cluster.as_ref())?, self.addons);
        let order = order(Action::Install { take_over: self.take_over }, self.timeout)?;
        let facts = target.connect(&api.clusters).await.map_err(|error| not_now(format!("{error:#}")))?.facts;
        let named: Vec<Name> = selections.iter().filter_map(Selection::name).cloned().collect();
        let provided: Vec<Name> =
            selections.iter().filter_map(|selection| selection.addon()?.spec.provides.clone()).collect();

        let _lock = api.store.lock_cluster(target.name()).await?;
        let old = record(api, &find(api, Some(target.name()))?);
        let others =
            orders::all(&old).into_iter().filter(|name| self.all && !named.contains(name) && !provided.contains(name));
        selections.extend(others.map(Selection::named));
        let (addons, ordered) = orders::install(&old, &selections, Manner::Command, order)
            .map_err(|faults| super::wrong_manifest(faults.into_iter().map(|fault| fault.under("addons")).collect()))?;
        // Of "all", one that cannot be installed fails alone.
        for name in &named {
            let spec = &addons.all[name].spec;
            if let Some(why) =
                orders::refusal(spec, &facts).or_else(|| target.unmet_need(&api.store, name, &spec.recipe))
            {
                return Err(not_now(format!("{name}: {why}")));
            }
        }
        api.store.addons.put(&target.uid(), addons.clone()).await?;
        Ok(listing_of(&target, &addons, &ordered))
    }
}

impl Handle for Remove {
    async fn handle(self, api: &Api, user: &Name) -> Result<Listing, Failure> {
        if self.delete_data && api.store.role_of(user) != Some(UserRole::Admin) {
            return Err(Failure(Error::new(403, "only an administrator may delete an add-on's data")));
        }
        let name = find(api, self.cluster.as_ref())?.name().clone();
        let (_lock, target) = (api.store.lock_cluster(&name).await?, find(api, Some(&name))?);
        if let Target::Own(cluster) = &target {
            super::network_policy::refuse_removal_by_hand(cluster, &self.addons)?;
        }
        let order = order(Action::Remove { delete_data: self.delete_data }, self.timeout)?;
        let addons = orders::remove(&record(api, &target), &self.addons, order).map_err(not_now)?;
        api.store.addons.put(&target.uid(), addons.clone()).await?;
        Ok(listing_of(&target, &addons, &self.addons))
    }
}

impl Handle for Check {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listing, Failure> {
        let target = find(api, self.cluster.as_ref())?;
        let addons = record(api, &target);
        let names = if self.addons.is_empty() { orders::all(&addons) } else { self.addons.into_iter().collect() };
        let mut listing = listing_of(&target, &addons, &names);
        if let Some(name) = names.iter().find(|name| listing.addons.iter().all(|addon| addon.name != **name)) {
            return Err(not_found(Problem::new(format!("there is no add-on {name}")).help("see `slipway addon list`")));
        }
        let connection = target.connect(&api.clusters).await.map_err(|error| not_now(format!("{error:#}")))?;
        addons::ensure_reachable(&connection)
            .await
            .map_err(|error| not_now(format!("{}: {error:#}", target.name())))?;
        let review =
            Review { clusters: &api.clusters, blobs: &api.blobs, target: &target, addons: &addons, connection };
        let checks = listing.addons.iter_mut().map(async |summary| {
            let Some(verdict) = review.check(&summary.name, Depth::WithPods).await? else { return Ok(()) };
            review.store(&summary.name, &verdict, Depth::WithPods).await?;
            (summary.state, summary.message) = (verdict.state, verdict.message);
            Ok(())
        });
        join_all(checks).await.into_iter().collect::<anyhow::Result<()>>()?;
        Ok(listing)
    }
}

fn listing_of(target: &Target, addons: &Addons, names: &[Name]) -> Listing {
    let mut listing = slipway_addons::listing(Some(target.name().clone()), addons);
    listing.addons.retain(|addon| names.contains(&addon.name));
    listing
}
