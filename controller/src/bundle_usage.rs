//! Which of the controller's files are still needed.

use std::collections::BTreeSet;

use slipway_installation::store::Store;
use slipway_messages::values::{Name, Sha256};
use slipway_model::{bundle::Bundle, records::Cluster};

/// Those that its plan chose, and those that it ran before an upgrade which is under way.
fn pinned_by(cluster: &Cluster) -> impl Iterator<Item = &Bundle> {
    cluster.bundles.iter().chain(&cluster.uploaded.bundles).flat_map(|bundles| bundles.by_architecture.values())
}

pub fn pinner_of(store: &Store, bundle: &Bundle) -> Option<Name> {
    let pins = |_: &Name, cluster: &Cluster| pinned_by(cluster).any(|pinned| pinned.name() == bundle.name());
    store.clusters.matching(pins).into_keys().next()
}

/// A cluster that installs from this bundle, or has a node that does or may be rolled back to it. It reads every
/// assignment, so it is not for under a lock.
pub fn user_of(store: &Store, bundle: &Bundle) -> Option<Name> {
    let others: Vec<_> = store.bundles.all().into_values().filter(|other| other.name() != bundle.name()).collect();
    let own: Vec<_> =
        bundle.components.values().filter(|sum| others.iter().all(|other| !other.files().contains(sum))).collect();
    // An assignment names files by their sums, in several kinds of command.
    let is_installed_by = |node| {
        let assigned = store.assignments.get(node).and_then(|assigned| serde_json::to_string(&*assigned).ok());
        assigned.is_some_and(|text| own.iter().any(|sum| text.contains(sum.as_str())))
    };
    let clusters =
        store.clusters.matching(|_, cluster| cluster.bundles.is_some() || cluster.uploaded.bundles.is_some());
    let mut users = clusters.values().filter(|cluster| cluster.members.keys().any(is_installed_by));
    pinner_of(store, bundle).or_else(|| Some(users.next()?.name.clone()))
}

/// The files of bundles, also of those that a cluster still has and a newer import has replaced.
pub fn files_of_bundles(store: &Store) -> BTreeSet<Sha256> {
    let (bundles, clusters) = (store.bundles.all(), store.clusters.all());
    let all = bundles.values().map(|bundle| &**bundle).chain(clusters.values().flat_map(|cluster| pinned_by(cluster)));
    all.flat_map(Bundle::files).cloned().collect()
}

/// Those, and what add-ons have downloaded.
pub fn files_in_use(store: &Store) -> BTreeSet<Sha256> {
    let mut files = files_of_bundles(store);
    for addons in store.addons.all().values() {
        files.extend(addons.all.values().flat_map(|installation| installation.pins.values()).cloned());
    }
    files
}
