//! What a node is told to do, and what it reports of that.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Problem,
    command::Command,
    credentials::Issuer,
    facts::Facts,
    health::Health,
    values::{CommandId, Name, Sha256, digest},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterRef {
    pub name: Name,
    /// Tells a cluster from an earlier one of the same name.
    pub uid: Uuid,
}

/// A node's commands, in order. The agent reads them as plain JSON first, so that it can name the one that it
/// does not understand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment<C = Command> {
    /// Rises with each change, for as long as the node is enrolled.
    pub generation: u64,
    pub digest: String,
    pub cluster: Option<ClusterRef>,
    pub commands: Vec<C>,
}

impl Assignment {
    pub fn new(generation: u64, cluster: Option<ClusterRef>, mut commands: Vec<Command>) -> Self {
        // The controller keeps one for each node.
        commands.shrink_to_fit();
        Self { generation, digest: digest(&(&cluster, &commands)), cluster, commands }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StepState {
    Pending,
    Running,
    /// It was already so.
    Unchanged,
    Done,
    Failed,
    /// Started, with no result: it may have done all, some or none of its work.
    Interrupted,
    /// This agent does not know the command or one of its fields.
    Unsupported,
}

impl StepState {
    pub fn succeeded(self) -> bool {
        matches!(self, Self::Unchanged | Self::Done)
    }

    /// Whether the commands after it wait.
    pub fn halts(self) -> bool {
        matches!(self, Self::Failed | Self::Interrupted | Self::Unsupported)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Unchanged => "unchanged",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
            Self::Unsupported => "unsupported",
        }
    }
}

/// The state of one command of an assignment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub name: String,
    pub state: StepState,
    /// Set once a once-only command has been started. A failure with no id came before that, and is tried again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<CommandId>,
    /// What was changed, or why it failed and what to try.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

impl Step {
    /// For one that has halted.
    pub fn problem(&self) -> Problem {
        Problem::decode(&self.detail).about(format_args!("{} {}", self.name, self.state.as_str()))
    }
}

/// How far a node is with its assignment. Generation 0 is that of a node that never had one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub generation: u64,
    pub digest: String,
    pub cluster: Option<ClusterRef>,
    pub steps: Vec<Step>,
}

impl Progress {
    /// Whether this is the progress of `assignment`, rather than of an older or newer one.
    pub fn is_of<C>(&self, assignment: &Assignment<C>) -> bool {
        self.generation == assignment.generation && self.digest == assignment.digest
    }

    pub fn is_complete(&self) -> bool {
        self.steps.iter().all(|step| step.state.succeeded())
    }

    pub fn halted_at(&self) -> Option<&Step> {
        self.steps.iter().find(|step| step.state.halts())
    }

    pub fn state_of(&self, id: &CommandId) -> Option<StepState> {
        self.steps.iter().find(|step| step.id.as_ref() == Some(id)).map(|step| step.state)
    }
}

/// Which pod routes a node has been given, and whether they are in place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoutesState {
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Which agent runs, and how it reaches the controller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentState {
    pub program: Option<Sha256>,
    pub brokers: Vec<String>,
    /// Why it has not taken the list that it was last sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brokers_error: Option<String>,
    /// Of the JWT that it holds. Unset if this agent cannot take another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<Issuer>,
    /// The digest of the revocations that it keeps for the controller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revocations: Option<String>,
    /// Whether it can be sent the pod routes packed, or only what has changed in them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_route_changes: bool,
    /// The digest of the cluster's network that it holds, which is empty for none. Unset if this agent takes none, and
    /// so probes nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// The API server's new address once the node uses it, or why it does not yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_server: Option<Result<String, String>>,
}

impl AgentState {
    /// Whether it is the agent of release 0.1, which refuses every field that commands have gained since.
    pub fn is_outdated(&self) -> bool {
        self.network.is_none()
    }
}

/// All that a node says of itself. Sent at start, on reconnect and on change, until it is acknowledged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Differs for each agent process. Numbers count within it, so that a reverted disk cannot set them back.
    pub session: Uuid,
    pub number: u64,
    pub progress: Progress,
    pub routes: RoutesState,
    pub agent: AgentState,
    pub facts: Facts,
    /// Unset until it has joined and probed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
}

/// Says that a report is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportStored {
    /// The controller's clock.
    pub now: Timestamp,
}
