//! Clusters decide side by side, so two may choose the same node, name or address. Each choice is checked once more as
//! it is stored, under the lock that they share.

use std::collections::BTreeSet;

use slipway_messages::{Problem, values::NodeName};
use slipway_model::records::Cluster;

use crate::Observed;

/// The names that `new` has for members or machines, and `old` has not.
pub fn claimed<'a>(old: Option<&Cluster>, new: &'a Cluster) -> BTreeSet<&'a NodeName> {
    let members = new.members.keys().filter(|name| old.is_none_or(|old| !old.members.contains_key(*name)));
    let machines = new
        .provisioned
        .machines
        .keys()
        .filter(|name| old.is_none_or(|old| !old.provisioned.machines.contains_key(*name)));
    members.chain(machines).collect()
}

/// Refuses a record that was decided on `seen`, if what it claims is otherwise by `now`.
pub fn ensure_still_free(old: Option<&Cluster>, new: &Cluster, seen: &Observed, now: &Observed) -> Result<(), Problem> {
    let changed =
        |what: String| Err(Problem::new(format!("{what} changed meanwhile, so nothing was done")).help("plan again"));
    let others = || now.clusters.values().filter(|other| other.uid != new.uid);
    for name in claimed(old, new) {
        let identity = |observed: &Observed| {
            let node = observed.nodes.get(name)?;
            Some((node.record.public_key.clone(), node.record.labels.clone(), node.record.approved, node.revoked))
        };
        let is_taken =
            others().any(|other| other.members.contains_key(name) || other.provisioned.machines.contains_key(name));
        if is_taken || identity(seen) != identity(now) {
            return changed(format!("the node {name}"));
        }
    }
    // A machine's address must be one that no other cluster's has.
    let orders_machines = new.provisioned.serial > old.map_or(0, |old| old.provisioned.serial);
    let serial_seen = |other: &Cluster| seen.clusters.get(&other.name).map_or(0, |known| known.provisioned.serial);
    if orders_machines && let Some(other) = others().find(|other| other.provisioned.serial != serial_seen(other)) {
        return changed(format!("the machines of {}", other.name));
    }
    let is_pinned_anew = old.is_none_or(|old| old.bundles != new.bundles);
    let mut pinned = new.bundles.iter().flat_map(|bundles| bundles.by_architecture.values());
    match pinned.find(|bundle| !now.bundles.iter().any(|known| **known == **bundle)) {
        Some(bundle) if is_pinned_anew => changed(format!("the bundle {}", bundle.name())),
        _ => Ok(()),
    }
}
