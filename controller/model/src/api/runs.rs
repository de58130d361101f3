//! Ad-hoc scripts: stored, sent, and run at most once on each node.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{CommandId, Name, NodeName, Period, Secret};

use super::Verb;
use crate::{
    manifest::{self, Labels},
    role::UserRole,
};

pub const DEFAULT_TIMEOUT: Period = Period::seconds(60);

pub const DEFAULT_QUEUE: Period = Period::seconds(24 * 3600);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Start {
    /// A script for /bin/sh.
    pub command: Secret,
    #[serde(default)]
    pub nodes: BTreeSet<NodeName>,
    #[serde(default)]
    pub selector: Labels,
    #[serde(default)]
    pub all: bool,
    pub timeout: Option<Period>,
    /// How long to keep it for nodes that are offline.
    pub queue: Option<Period>,
    /// False answers as soon as the run is stored and offered.
    pub wait: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Pending,
    /// The node is offline, and runs it if it returns in time.
    Queued,
    Running,
    Succeeded,
    Failed,
    /// It started, and no result came.
    Interrupted,
    /// It did not start, and never will.
    Unanswered,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeResult {
    pub node: NodeName,
    pub state: State,
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Results {
    pub id: CommandId,
    /// Whether every node that is there has finished.
    pub settled: bool,
    pub expires: Timestamp,
    pub results: Vec<NodeResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NodeName>,
}

pub fn spell_targets(nodes: &BTreeSet<NodeName>, selector: &Labels, all: bool) -> String {
    let named: Vec<&str> = nodes.iter().take(20).map(NodeName::as_str).collect();
    format!("{}{}{}", named.join(","), manifest::spell(selector), if all { "all nodes" } else { "" })
}

impl Verb for Start {
    const NAME: &str = "run";
    const ABOUT: &str = "Run a script once on nodes: {command, nodes | selector | all, timeout?, queue?, wait?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Results;

    fn run_of(reply: &Results) -> Option<CommandId> {
        Some(reply.id.clone())
    }

    fn audit(&self) -> Option<String> {
        Some(format!("run a script on {}", spell_targets(&self.nodes, &self.selector, self.all)))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Show {
    pub id: CommandId,
    pub after: Option<NodeName>,
}

impl Verb for Show {
    const NAME: &str = "run-show";
    const ABOUT: &str = "Show the results of a run: {id, after?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Results;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub node: NodeName,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub runs: Vec<OnOneNode>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OnOneNode {
    pub id: CommandId,
    pub user: Name,
    pub created_at: Timestamp,
    /// The script, or the start of a long one.
    #[serde(default)]
    pub command: String,
    #[serde(flatten)]
    pub result: NodeResult,
}

impl Verb for List {
    const NAME: &str = "run-list";
    const ABOUT: &str = "List a node's last runs with their output, newest first: {node}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Listed;
}
