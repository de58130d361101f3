//! The routes to other nodes' pods.

use std::{
    collections::HashSet,
    io::{Read, Write},
    net::IpAddr,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::values::digest;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    pub to: IpNet,
    pub via: IpAddr,
}

/// Where each node's pods are. These travel apart from assignments, or each new node would rewrite them all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routes {
    pub cluster: Uuid,
    /// The receiver's own route is among them, so that the list is the same for all.
    pub routes: Vec<Route>,
    /// Whether a node on another subnet is reached through the default gateway, and so needs no route.
    #[serde(default)]
    pub zoned: bool,
}

impl Routes {
    pub fn digest(&self) -> String {
        digest(self)
    }

    /// None unless these are the routes that the changes were made from.
    pub fn changed(&self, changes: &RouteChanges) -> Option<Self> {
        let removed: HashSet<&Route> = changes.removed.iter().collect();
        let mut routes: Vec<Route> = self.routes.iter().filter(|route| !removed.contains(route)).cloned().collect();
        for (place, route) in &changes.added {
            routes.insert((*place).min(routes.len()), route.clone());
        }
        let changed = Self { routes, ..*self };
        (changed.digest() == changes.digest).then_some(changed)
    }
}

/// Routes as deflated JSON, in base64. Each node of a cluster is sent all of them, so they are worth packing once.
#[derive(Debug, Serialize, Deserialize)]
pub struct PackedRoutes(String);

impl PackedRoutes {
    pub fn of(routes: &Routes) -> Self {
        let mut packer = DeflateEncoder::new(Vec::new(), Compression::default());
        packer.write_all(&serde_json::to_vec(routes).expect("routes are JSON")).expect("it writes to memory");
        Self(BASE64_STANDARD.encode(packer.finish().expect("it writes to memory")))
    }

    pub fn unpack(&self) -> Result<Routes, String> {
        /// Several times what a cluster of the largest size has.
        const MAX_UNPACKED: u64 = 8 << 20;
        let (packed, mut json) = (BASE64_STANDARD.decode(&self.0).map_err(|error| error.to_string())?, Vec::new());
        DeflateDecoder::new(&packed[..])
            .take(MAX_UNPACKED)
            .read_to_end(&mut json)
            .map_err(|error| error.to_string())?;
        serde_json::from_slice(&json).map_err(|error| error.to_string())
    }
}

/// Spares each node the whole list when one node comes or goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteChanges {
    pub removed: Vec<Route>,
    /// Each with its place in the new list, in that order.
    pub added: Vec<(usize, Route)>,
    /// Of the new list.
    pub digest: String,
}

impl RouteChanges {
    /// None if they differ in more than which routes they have.
    pub fn between(old: &Routes, new: &Routes) -> Option<Self> {
        let (had, has): (HashSet<_>, HashSet<_>) = (old.routes.iter().collect(), new.routes.iter().collect());
        let changes = Self {
            removed: old.routes.iter().filter(|route| !has.contains(route)).cloned().collect(),
            added: new.routes.iter().cloned().enumerate().filter(|(_, route)| !had.contains(route)).collect(),
            digest: new.digest(),
        };
        old.changed(&changes).is_some().then_some(changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes(nodes: &[u8]) -> Routes {
        let route = |node| Route { to: format!("10.244.{node}.0/24").parse().unwrap(), via: [192, 0, 2, node].into() };
        Routes { cluster: Uuid::max(), routes: nodes.iter().copied().map(route).collect(), zoned: false }
    }

    #[test]
    fn changes_give_the_new_list_from_the_old_one_and_from_no_other() {
        let (old, new) = (routes(&[2, 3, 5, 8]), routes(&[1, 2, 4, 5, 9]));
        let changes = RouteChanges::between(&old, &new).unwrap();
        assert_eq!((changes.removed.len(), changes.added.len()), (2, 3));
        assert_eq!(old.changed(&changes), Some(new));
        assert_eq!(routes(&[2, 3, 8]).changed(&changes), None);
    }

    #[test]
    fn packed_routes_are_the_same_routes_and_smaller() {
        let all = routes(&Vec::from_iter(1..=250));
        let packed = PackedRoutes::of(&all);
        assert!(packed.0.len() * 4 < serde_json::to_vec(&all).unwrap().len());
        assert_eq!(packed.unpack(), Ok(all));
    }

    #[test]
    fn a_cluster_that_gets_zones_needs_the_whole_list() {
        assert_eq!(RouteChanges::between(&routes(&[1]), &Routes { zoned: true, ..routes(&[1]) }), None);
    }
}
