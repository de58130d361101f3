//! Taking nodes out.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, NodeName, shorten};

use super::{Verb, nodes::Summary};
use crate::role::UserRole;

/// For the audit trail.
pub fn spell_given_up(volumes: &BTreeSet<String>) -> String {
    let names = Vec::from_iter(volumes.iter().map(String::as_str)).join(", ");
    if volumes.is_empty() {
        names
    } else {
        format!(", giving up {} volume(s): {}", volumes.len(), shorten(&names, 500))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remove {
    pub node: NodeName,
    /// Says that the machine is gone for good, so that it is neither drained nor reset.
    #[serde(default)]
    pub dead: bool,
    /// The PersistentVolumes that may be lost or stranded.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
    /// Calls back a node that is leaving, instead.
    #[serde(default)]
    pub cancel: bool,
}

impl Verb for Remove {
    const NAME: &str = "node-remove";
    const ABOUT: &str = "Take a node out of its cluster, revoke its credentials and free its name: {node, dead?, giveUpVolumes?, cancel?}";
    const ROLE: UserRole = UserRole::Operator;
    const ON_A_FULL_DISK: bool = true;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        let (node, dead) = (&self.node, if self.dead { "dead " } else { "" });
        Some(match self.cancel {
            true => format!("cancel the removal of node {node}"),
            false => format!("remove {dead}node {node}{}", spell_given_up(&self.give_up_volumes)),
        })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retain {
    pub node: NodeName,
    /// The PersistentVolumes that may be lost or stranded.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
}

impl Verb for Retain {
    const NAME: &str = "node-retain";
    const ABOUT: &str = "Take a node out of its cluster, and leave the machine as it is: {node, giveUpVolumes?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("retain node {}{}", self.node, spell_given_up(&self.give_up_volumes)))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Discard {
    /// Its host name, or the name of its VM.
    pub machine: NodeName,
    /// The PersistentVolumes that may be lost or stranded.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Discarded {
    pub cluster: Name,
    /// What the infrastructure calls it.
    pub vm: String,
}

impl Verb for Discard {
    const NAME: &str = "machine-delete";
    const ABOUT: &str =
        "Delete a VM that was retained, or that has not become a node of its cluster: {machine, giveUpVolumes?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Discarded;

    fn audit(&self) -> Option<String> {
        Some(format!("delete machine {}{}", self.machine, spell_given_up(&self.give_up_volumes)))
    }
}
