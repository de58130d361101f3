//! What a manifest's `network.policy` comes to, beyond the add-on that it lists.

use jiff::Timestamp;
use slipway_addons::orders;
use slipway_messages::{Problem, values::Name};
use slipway_model::{
    addons::catalogue,
    manifest::Manifest,
    records::{
        Cluster,
        addons::{Action, Addons, Installation, Order, State},
    },
};

use super::{Api, Failure, not_now};
use crate::kubernetes;

/// The cluster's policies, if the manifest turns their enforcement on or off, and its API server answers.
pub async fn policies(api: &Api, Manifest { metadata, spec, .. }: &Manifest) -> Option<Vec<String>> {
    api.store.clusters.get(&metadata.name).filter(|cluster| cluster.enforces_policy != spec.enforces_policy())?;
    kubernetes::policies::names(&api.clusters.answering_client(&metadata.name)?.1).await.ok()
}

/// The release let a user's own add-on have that name, and to install the engine in its place would delete its objects.
pub fn refuse_namesake(cluster: &Cluster, addons: &Addons) -> Result<(), Failure> {
    let is_theirs = |addon: &Installation| !addon.spec.from_catalogue && addon.inventory.is_installed();
    match cluster.enforces_policy && addons.all.get(&catalogue::network_policy()).is_some_and(is_theirs) {
        true => Err(not_now(
            Problem::new("an add-on of your own has the name network-policy, which is that of Slipway's engine")
                .help("remove it, and install it under another name; or set `network.policy: false`"),
        )),
        false => Ok(()),
    }
}

/// The record with the order to remove the engine, if the cluster is no longer to have it.
pub fn removal(cluster: &Cluster, addons: &Addons) -> Result<Option<Addons>, Failure> {
    // A removal that has failed is ordered again.
    let is_there =
        |addon: &Installation| addon.spec.from_catalogue && (addon.is_wanted() || addon.state == State::Failed);
    if cluster.enforces_policy || !addons.all.get(&catalogue::network_policy()).is_some_and(is_there) {
        return Ok(None);
    }
    let order = Order { serial: 0, at: Timestamp::now(), action: Action::Remove { delete_data: false }, timeout: None };
    orders::remove(addons, &[catalogue::network_policy()], order).map(Some).map_err(not_now)
}

/// Agents take its rules away only when the manifest says so. Without that they would go on refusing, by old addresses.
pub fn refuse_removal_by_hand(cluster: &Cluster, names: &[Name]) -> Result<(), Failure> {
    match cluster.enforces_policy && names.contains(&catalogue::network_policy()) {
        true => Err(not_now(
            Problem::new("network-policy is part of the pod network").help("set `network.policy: false`, and apply"),
        )),
        false => Ok(()),
    }
}

/// A bundle that the release made has no image of the engine, and such a site has nowhere else to get one.
pub fn refuse_old_bundles(cluster: &Cluster, addons: &Addons, ordered: &[Name]) -> Result<(), Failure> {
    let name = catalogue::network_policy();
    let has_own_image = || addons.all[&name].spec.values.contains_key("image");
    let mut bundles = cluster.bundles.iter().flat_map(|bundles| bundles.by_architecture.values());
    match bundles.find(|bundle| bundle.images.iter().all(|image| !image.repository.ends_with("/kube-router"))) {
        Some(bundle) if ordered.contains(&name) && !has_own_image() => Err(not_now(
            Problem::new(format!(
                "the bundle {} has no image of kube-router, which enforces NetworkPolicy",
                bundle.name()
            ))
            .help("make and import it again; or set `network.policy: false`"),
        )),
        _ => Ok(()),
    }
}
