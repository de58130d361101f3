//! The disks of nodes, and wiping one.

use slipway_messages::{
    command::{self, DiskIdentity},
    values::{Name, NodeName, Period},
};
use slipway_model::api::{
    disks::{List, Listed, ListedDisk, NodeDisks, Wipe},
    runs::Results,
};
use slipway_planner::Observed;

use super::{Api, Failure, Handle, nodes::unknown_node, not_now, runs::launch};
use crate::{
    fleet::{self, runs::Launch},
    paging::page,
};

fn disks_of(observed: &Observed, name: &NodeName) -> Option<NodeDisks> {
    let node = observed.nodes.get(name)?;
    let facts = node.facts()?;
    let disks = facts.disks.iter().map(|disk| ListedDisk {
        disk: disk.clone(),
        fingerprint: disk.fingerprint(),
        volume: observed.volume_on(name, disk),
    });
    Some(NodeDisks {
        node: name.clone(),
        fresh: node.clock_skew.is_some(),
        disks: disks.collect(),
        error: facts.disks_error.clone(),
    })
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        if let Some(name) = self.node.as_ref().filter(|name| api.store.nodes.get(name).is_none()) {
            return Err(unknown_node(name));
        }
        let is_wanted =
            |name: &NodeName| self.node.as_ref().is_none_or(|node| node == name) && Some(name) > self.after.as_ref();
        let names: Vec<NodeName> = api.store.nodes.matching(|name, _| is_wanted(name)).into_keys().collect();
        let observed = fleet::survey_facts(&api.fleet, names.clone()).await.lay_over(api.fleet.observe_all());
        let (nodes, next) = page(names.iter().filter_map(|name| disks_of(&observed, name)), None, |node| &node.node);
        Ok(Listed { nodes, next })
    }
}

impl Handle for Wipe {
    async fn handle(self, api: &Api, user: &Name) -> Result<Results, Failure> {
        let observed = fleet::survey_facts(&api.fleet, vec![self.node.clone()]).await.lay_over(api.fleet.observe_all());
        let node = observed.nodes.get(&self.node).ok_or_else(|| unknown_node(&self.node))?;
        let (Some(disks), Some(facts)) = (disks_of(&observed, &self.node), node.facts()) else {
            return Err(not_now(format!("{} has not reported yet", self.node)));
        };
        if let Some(why) = node.stale_reason(&self.node) {
            return Err(not_now(format!("{}: {why}", self.node)));
        }
        let found = disks.to_wipe(&self.disk)?;
        if found.fingerprint != self.seen {
            return Err(not_now(format!("the disk is not as it was seen, so nothing was erased:\n  {}", found.disk)));
        }
        let disk = DiskIdentity::of(&found.disk, &facts.disks, &facts.boot_id);
        let how = Launch { nodes: [self.node.clone()].into(), timeout: Period::seconds(600), queue: None };
        launch(api, user, how, true, |id| command::Wipe { id, disk, seen: self.seen }.into()).await
    }
}
