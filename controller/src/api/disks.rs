//! The disks of nodes, and wiping one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{self, DiskIdentity, DiskSelector},
    disk_choice,
    facts::Disk,
    values::{CommandId, MountPath, Name, NodeName, Period},
};

use super::{
    Failure, Verb, bad_request,
    nodes::unknown_node,
    not_found, not_now, page,
    runs::{Launch, Results, launch},
};
use crate::{controller::Controller, fleet, plan::Observed};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub node: Option<NodeName>,
    pub after: Option<NodeName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub nodes: Vec<NodeDisks>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NodeName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NodeDisks {
    pub node: NodeName,
    /// False if the node did not answer, and these are as it last reported them.
    pub fresh: bool,
    pub disks: Vec<ListedDisk>,
    /// Why there are none, if they could not be listed.
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListedDisk {
    #[serde(flatten)]
    pub disk: Disk,
    /// What a wipe must give as `seen`.
    pub fingerprint: String,
    /// Set if a cluster's manifest has a volume on it.
    pub volume: Option<MountPath>,
}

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

impl Verb for List {
    const NAME: &str = "disk-list";
    const ABOUT: &str = "List the disks of nodes, and what is on them: {node?, after?}";
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        if let Some(name) = self.node.as_ref().filter(|name| controller.store.nodes.get(name).is_none()) {
            return Err(unknown_node(name));
        }
        let is_wanted =
            |name: &NodeName| self.node.as_ref().is_none_or(|node| node == name) && Some(name) > self.after.as_ref();
        let names: Vec<NodeName> = controller.store.nodes.matching(|name, _| is_wanted(name)).into_keys().collect();
        let observed = fleet::survey_facts(controller, names.clone()).await.lay_over(controller.observe());
        let (nodes, next) = page(names.iter().filter_map(|name| disks_of(&observed, name)), None, |node| &node.node);
        Ok(Listed { nodes, next })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wipe {
    pub node: NodeName,
    pub disk: DiskSelector,
    pub seen: String,
}

impl NodeDisks {
    /// The one disk that `selector` names, if it may be wiped.
    pub fn to_wipe(&self, selector: &DiskSelector) -> Result<&ListedDisk, Failure> {
        let (node, named) =
            (&self.node, self.disks.iter().filter(|listed| disk_choice::is_named(selector, &listed.disk)));
        let listing: String = self.disks.iter().map(|listed| format!("\n  {}", listed.disk)).collect();
        match named.collect::<Vec<_>>()[..] {
            _ if matches!(selector, DiskSelector::Size(_)) => Err(bad_request("name the disk by serial, wwn or path")),
            _ if !self.fresh => Err(not_now(format!("{node} does not answer, and a wipe is never queued"))),
            [] => Err(not_found(format!("{node} has no disk with {selector}{listing}"))),
            [ListedDisk { volume: Some(path), .. }] => Err(not_now(format!(
                "that disk is the volume {path} of {node}\nhelp: take the volume out of the manifest and apply it, or delete the cluster"
            ))),
            [listed] => Ok(listed),
            _ => Err(not_now(format!("{node} has several disks with {selector}; name it in another way{listing}"))),
        }
    }
}

impl Verb for Wipe {
    const NAME: &str = "disk-wipe";
    const ABOUT: &str = "Make a disk blank, if it still has the fingerprint that was seen: {node, disk, seen}";
    type Reply = Results;

    fn run_of(reply: &Results) -> Option<CommandId> {
        Some(reply.id.clone())
    }

    fn audit(&self) -> Option<String> {
        Some(format!("wipe the disk with {} of {}", self.disk, self.node))
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Results, Failure> {
        let observed = fleet::survey_facts(controller, vec![self.node.clone()]).await.lay_over(controller.observe());
        let node = observed.nodes.get(&self.node).ok_or_else(|| unknown_node(&self.node))?;
        let (Some(disks), Some(facts)) = (disks_of(&observed, &self.node), node.facts()) else {
            return Err(not_now(format!("{} has not reported yet", self.node)));
        };
        if let Some(why) = node.doubt(&self.node) {
            return Err(not_now(format!("{}: {why}", self.node)));
        }
        let found = disks.to_wipe(&self.disk)?;
        if found.fingerprint != self.seen {
            return Err(not_now(format!("the disk is not as it was seen, so nothing was erased:\n  {}", found.disk)));
        }
        let disk = DiskIdentity::of(&found.disk, &facts.disks, &facts.boot_id);
        let how = Launch { nodes: [self.node.clone()].into(), timeout: Period::seconds(600), queue: None, wait: true };
        launch(controller, user, how, |id| command::Wipe { id, disk, seen: self.seen }.into()).await
    }
}
