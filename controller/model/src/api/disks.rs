//! The disks of nodes, and wiping one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    Problem,
    command::DiskSelector,
    disk_choice,
    facts::Disk,
    query::Error,
    values::{CommandId, MountPath, NodeName},
};

use super::{Verb, bad_request, not_found, not_now, runs::Results};
use crate::role::UserRole;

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

impl Verb for List {
    const NAME: &str = "disk-list";
    const ABOUT: &str = "List the disks of nodes, and what is on them: {node?, after?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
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
    pub fn to_wipe(&self, selector: &DiskSelector) -> Result<&ListedDisk, Error> {
        let (node, named) =
            (&self.node, self.disks.iter().filter(|listed| disk_choice::is_named(selector, &listed.disk)));
        let listing: String = self.disks.iter().map(|listed| format!("\n  {}", listed.disk)).collect();
        match named.collect::<Vec<_>>()[..] {
            _ if matches!(selector, DiskSelector::Size(_)) => Err(bad_request("name the disk by serial, wwn or path")),
            _ if !self.fresh => Err(not_now(format!("{node} does not answer, and a wipe is never queued"))),
            [] => Err(not_found(format!("{node} has no disk with {selector}{listing}"))),
            [ListedDisk { volume: Some(path), .. }] => Err(not_now(
                Problem::new(format!("that disk is the volume {path} of {node}"))
                    .help("take the volume out of the manifest and apply it, or delete the cluster"),
            )),
            [listed] => Ok(listed),
            _ => Err(not_now(format!("{node} has several disks with {selector}; name it in another way{listing}"))),
        }
    }
}

impl Verb for Wipe {
    const NAME: &str = "disk-wipe";
    const ABOUT: &str = "Make a disk blank, if it still has the fingerprint that was seen: {node, disk, seen}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Results;

    fn run_of(reply: &Results) -> Option<CommandId> {
        Some(reply.id.clone())
    }

    fn audit(&self) -> Option<String> {
        Some(format!("wipe the disk with {} of {}", self.disk, self.node))
    }
}
