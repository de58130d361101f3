//! Which agent each node runs, and replacing it.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{AgentUpgrade, Architecture},
    values::{CommandId, Name, NodeName, Period, Sha256},
};

use super::{
    Failure, Verb, bad_request, not_now, page,
    runs::{self, Launch, Results},
};
use crate::{
    controller::Controller,
    manifest::{self, Labels},
    plan::Presence,
};

pub const DEFAULT_WAIT: Period = Period::seconds(30 * 60);
pub const DEFAULT_RECONNECT_TIMEOUT: Period = Period::seconds(90);
const LONGEST: Period = Period::seconds(24 * 3600);

pub type Programs = BTreeMap<Architecture, Sha256>;

async fn programs(controller: &Controller) -> Programs {
    controller.agents.list().await.into_iter().map(|agent| (agent.architecture, agent.sum)).collect()
}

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
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        let programs = programs(controller).await;
        let selected = controller.store.nodes.matching(|_, node| manifest::matches(&self.selector, &node.labels));
        let summaries = selected.into_keys().map(|node| {
            let reported = controller.store.reports.get(&node);
            let sha256 = reported.as_ref().and_then(|reported| reported.agent.program.clone());
            Summary {
                online: controller.roster.presence(&node) == Presence::Online,
                version: reported.iter().flat_map(|reported| reported.facts.agent_version.chars().take(40)).collect(),
                current: programs.values().any(|sum| Some(sum) == sha256.as_ref()),
                node,
                sha256,
            }
        });
        let (nodes, next) = page(summaries, self.after.as_ref(), |summary| &summary.node);
        Ok(Listed { programs, nodes, next })
    }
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
    type Reply = Results;

    fn run_of(reply: &Results) -> Option<CommandId> {
        Some(reply.id.clone())
    }

    fn audit(&self) -> Option<String> {
        let sums: Vec<_> = self.programs.values().map(|sum| &sum.as_str()[..12]).collect();
        Some(format!(
            "upgrade the agent of {} to {}",
            runs::spell_targets(&self.nodes, &Labels::new(), false),
            sums.join(" or ")
        ))
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Results, Failure> {
        if self.wait.max(self.reconnect_timeout) > Some(LONGEST) {
            return Err(bad_request("the limit of wait and reconnectTimeout is 24h"));
        }
        let (nodes, known) =
            (runs::targets(controller, &self.nodes, &Labels::new(), false)?, programs(controller).await);
        if let Some((_, sum)) = self.programs.iter().find(|(architecture, sum)| known.get(architecture) != Some(sum)) {
            return Err(not_now(format!("the controller has no agent with the SHA-256 {sum}")));
        }
        let (wait, reconnect_timeout) =
            (self.wait.unwrap_or(DEFAULT_WAIT), self.reconnect_timeout.unwrap_or(DEFAULT_RECONNECT_TIMEOUT));
        // The rest is for the download and the restarts.
        let timeout = Period::seconds((wait.duration() + reconnect_timeout.duration() * 2).as_secs() as u32 + 900);
        let (server, programs) = (controller.keys.site.https(), self.programs);
        let command = |id| AgentUpgrade { id, server, programs, wait, reconnect_timeout }.into();
        runs::launch(controller, user, Launch { nodes, timeout, queue: None, wait: false }, command).await
    }
}
