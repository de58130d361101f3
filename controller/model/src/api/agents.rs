//! Which agent each node runs, and replacing it.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::Architecture,
    values::{CommandId, NodeName, Period, Sha256},
};

use super::{
    Verb, operations,
    runs::{self, Results},
};
use crate::{manifest::Labels, role::UserRole};

pub const DEFAULT_BATCH: NonZeroUsize = NonZeroUsize::new(20).unwrap();
pub const DEFAULT_WAIT: Period = Period::seconds(30 * 60);

pub const DEFAULT_RECONNECT_TIMEOUT: Period = Period::seconds(90);

pub type Programs = BTreeMap<Architecture, Sha256>;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    #[serde(default)]
    pub selector: Labels,
    pub after: Option<NodeName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub node: NodeName,
    pub online: bool,
    pub version: String,
    pub sha256: Option<Sha256>,
    /// Whether that is a program which the controller hands out.
    pub current: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    /// Those that the controller hands out.
    pub programs: Programs,
    pub nodes: Vec<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NodeName>,
}

impl Verb for List {
    const NAME: &str = "agent-list";
    const ABOUT: &str = "List the agent that each node runs: {selector?, after?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Upgrade {
    /// All of them are upgraded at once.
    pub nodes: BTreeSet<NodeName>,
    pub programs: Programs,
    pub wait: Option<Period>,
    pub reconnect_timeout: Option<Period>,
}

impl Verb for Upgrade {
    const NAME: &str = "agent-upgrade";
    const ABOUT: &str = "Replace the agent of these nodes: {nodes, programs, wait?, reconnectTimeout?}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Results;

    fn run_of(reply: &Results) -> Option<CommandId> {
        Some(reply.id.clone())
    }

    fn audit(&self) -> Option<String> {
        Some(format!(
            "upgrade the agent of {} to {}",
            runs::spell_targets(&self.nodes, &Labels::new(), false),
            spell_programs(&self.programs)
        ))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rollout {
    /// The first is the canary.
    pub nodes: Vec<NodeName>,
    pub programs: Programs,
    /// How many nodes at a time, after the first.
    pub batch: Option<NonZeroUsize>,
    pub wait: Option<Period>,
    pub reconnect_timeout: Option<Period>,
}

impl Verb for Rollout {
    const NAME: &str = "agent-rollout";
    const ABOUT: &str = "Replace the agent of one node, and then of a batch at a time: \
                         {nodes, programs, batch?, wait?, reconnectTimeout?}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = operations::Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("upgrade the agent of {} node(s) to {}", self.nodes.len(), spell_programs(&self.programs)))
    }
}

fn spell_programs(programs: &Programs) -> String {
    Vec::from_iter(programs.values().map(|sum| &sum.as_str()[..12])).join(" or ")
}
