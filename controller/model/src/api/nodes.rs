//! Enrolled nodes.

use std::collections::BTreeSet;

use ipnet::IpNet;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    assignment::Step,
    facts::{Facts, Verdict},
    query::Finding,
    values::{Name, NodeName},
};

use super::Verb;
use crate::{
    manifest::{self, Key, Labels},
    role::UserRole,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: NodeName,
    pub online: bool,
    pub approved: bool,
    /// Whether a driver made it.
    pub made: bool,
    /// Whether two live machines hold its key.
    #[serde(rename = "twinned")]
    pub duplicated: bool,
    /// Another node with the same machine id or product UUID.
    pub shares_ids_with: Option<NodeName>,
    /// Whether it holds etcd's data that a reset or a restore has moved aside.
    #[serde(default)]
    pub keeps_etcd: bool,
    pub public_key: String,
    pub labels: Labels,
    pub cluster: Option<Name>,
    pub pool: Option<String>,
    pub enrolled_at: Timestamp,
    pub addresses: Vec<IpNet>,
    pub os: String,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub virtualization: Verdict,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    #[serde(default)]
    pub selector: Labels,
    pub after: Option<NodeName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub nodes: Vec<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NodeName>,
}

impl Verb for List {
    const NAME: &str = "node-list";
    const ABOUT: &str = "List enrolled nodes: {selector?, after?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Names {
    #[serde(default)]
    pub selector: Labels,
    pub after: Option<NodeName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Named {
    pub nodes: Vec<NodeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NodeName>,
}

impl Verb for Names {
    const NAME: &str = "node-names";
    const ABOUT: &str = "Name enrolled nodes, which is quicker than to list them: {selector?, after?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Named;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Show {
    pub node: NodeName,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Shown {
    #[serde(flatten)]
    pub summary: Summary,
    /// Whether it has given its facts and its drift just now. One that hangs stays online until its heartbeats are missed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "bool")]
    pub answered: Option<bool>,
    /// As it last reported them, unless it has answered.
    pub facts: Option<Facts>,
    pub steps: Vec<Step>,
    pub drift: Vec<Finding>,
    /// Of one that is offline. Unset if it has gone while no controller listened.
    #[serde(default, rename = "lastSeen")]
    pub last_seen: Option<Timestamp>,
}

impl Verb for Show {
    const NAME: &str = "node-show";
    const ABOUT: &str = "Show a node's facts, commands and drift: {node}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Shown;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Label {
    pub node: NodeName,
    #[serde(default)]
    pub set: Labels,
    #[serde(default)]
    pub remove: BTreeSet<Key>,
}

impl Verb for Label {
    const NAME: &str = "node-label";
    const ABOUT: &str = "Change the labels that selectors match: {node, set?, remove?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        let removed: String = self.remove.iter().map(|key| format!(" {key}-")).collect();
        Some(format!("label {} {}{removed}", self.node, manifest::spell(&self.set)))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approve {
    pub node: NodeName,
    /// The key that the machine printed when it joined. If given, no other is approved.
    pub key: Option<String>,
}

impl Verb for Approve {
    const NAME: &str = "node-approve";
    const ABOUT: &str = "Let a node whose token required approval be given work: {node, key?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("approve node {}", self.node))
    }
}

/// For HTTP. Over NATS, a node can be asked with the controller down.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Logs {
    pub node: NodeName,
    /// The agent's own, if unset.
    pub unit: Option<String>,
    pub lines: Option<u16>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Logged {
    pub lines: Vec<String>,
}

impl Verb for Logs {
    const NAME: &str = "node-logs";
    const ABOUT: &str = "Give the end of a unit's journal on a node: {node, unit?, lines?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Logged;
}
