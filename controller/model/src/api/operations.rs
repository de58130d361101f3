//! Operations: what is under way, how the last ones ended, and cancelling one.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{CommandId, Name};

use super::Verb;
use crate::{
    records::{Operation, OperationOutcome, Work},
    role::UserRole,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Restore,
    Rotation,
    CaRotation,
    Maintenance,
    Removal,
    Deletion,
    Defragmentation,
    Move,
    Takeover,
    Conversion,
    Release,
    Repair,
    AgentUpgrade,
}

impl Kind {
    pub fn of(work: &Work) -> Self {
        match work {
            Work::Restore { .. } => Self::Restore,
            Work::Rotation => Self::Rotation,
            Work::CaRotation => Self::CaRotation,
            Work::Maintenance { .. } => Self::Maintenance,
            Work::Removal { .. } => Self::Removal,
            Work::Deletion => Self::Deletion,
            Work::Move => Self::Move,
            Work::Takeover => Self::Takeover,
            Work::Conversion => Self::Conversion,
            Work::Release => Self::Release,
            Work::Repair { .. } => Self::Repair,
            Work::Defragmentation => Self::Defragmentation,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Restore => "restore",
            Self::Rotation => "rotation",
            Self::CaRotation => "ca-rotation",
            Self::Maintenance => "maintenance",
            Self::Removal => "removal",
            Self::Deletion => "deletion",
            Self::Defragmentation => "defragmentation",
            Self::Move => "move",
            Self::Takeover => "takeover",
            Self::Conversion => "conversion",
            Self::Release => "release",
            Self::Repair => "repair",
            Self::AgentUpgrade => "agent-upgrade",
        }
    }

    /// For "the NOUN of SUBJECT".
    pub fn noun(self) -> &'static str {
        if self == Self::CaRotation { "rotation" } else { self.as_str() }
    }

    /// Whoever may order one may cancel one.
    pub fn role(self) -> UserRole {
        match self {
            Self::Rotation
            | Self::Maintenance
            | Self::Removal
            | Self::Defragmentation
            | Self::Move
            | Self::Takeover
            | Self::Repair
            | Self::Conversion => UserRole::Operator,
            Self::Restore | Self::CaRotation | Self::Deletion | Self::Release | Self::AgentUpgrade => UserRole::Admin,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub id: Name,
    pub kind: Kind,
    /// Unset for an upgrade of agents.
    pub cluster: Option<Name>,
    pub subject: String,
    /// Unset if Slipway began it by itself, or that was not recorded.
    pub author: Option<Name>,
    pub began: Timestamp,
    pub phase: Phase,
    /// Whether `operation-cancel` would be taken now.
    pub cancellable: bool,
    /// This and the next are set once it has ended.
    pub outcome: Option<OperationOutcome>,
    pub ended: Option<Timestamp>,
    /// Why it was cancelled, or has failed. Of a repair, also what has helped.
    pub reason: Option<String>,
    /// Of a repair: what was seen of the node as it began.
    #[serde(default)]
    pub evidence: Option<String>,
    /// Of an upgrade of agents: one for each batch that has begun.
    pub runs: Vec<CommandId>,
}

impl Summary {
    /// As far as the entry itself says, which is all there is to one that has ended.
    pub fn of(cluster: &Name, Operation { id, work, subject, author, began, end }: &Operation) -> Self {
        Self {
            id: id.clone(),
            kind: Kind::of(work),
            cluster: Some(cluster.clone()),
            subject: subject.clone(),
            author: author.clone(),
            began: *began,
            phase: if end.is_some() { Phase::Ended } else { Phase::Waiting },
            cancellable: false,
            outcome: end.as_ref().map(|end| end.outcome),
            ended: end.as_ref().map(|end| end.at),
            reason: end.as_ref().and_then(|end| end.reason.clone()),
            evidence: if let Work::Repair { evidence, .. } = work { Some(evidence.clone()) } else { None },
            runs: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// For its turn, or for the rollout to go on.
    Waiting,
    Unpacking,
    Restoring,
    AddingKey,
    SwitchingKey,
    RewritingSecrets,
    RetiringKey,
    TrustingCas,
    SwitchingCas,
    Reissuing,
    RetiringCas,
    Maintaining,
    Draining,
    Leaving,
    Deleting,
    Defragmenting,
    AddingEndpoint,
    SwitchingEndpoint,
    TakingOver,
    Converting,
    Reverting,
    LettingGo,
    Restarting,
    Rebooting,
    CyclingPower,
    Fencing,
    Replacing,
    Canary,
    Batches,
    Ended,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub cluster: Option<Name>,
    pub id: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub operations: Vec<Summary>,
}

impl Verb for List {
    const NAME: &str = "operation-list";
    const ABOUT: &str = "List the operations under way and the last that have ended, oldest first: {cluster?, id?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    pub id: Name,
}

impl Verb for Cancel {
    const NAME: &str = "operation-cancel";
    const ABOUT: &str = "Cancel an operation, unless it is too late for that: {id}";
    const ROLE: UserRole = UserRole::Operator;
    const ON_A_FULL_DISK: bool = true;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("cancel the operation {}", self.id))
    }
}
