//! What nodes are told to do, and what they have reported.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    assignment::{AgentState, Assignment, Progress, RoutesState},
    command::{Command, Component, KubeadmSettings, TakeoverStage, Volume},
    facts::Facts,
    health::{ConditionKind, Health},
    link::Outcome,
    values::{CommandId, MountPath, Name, NodeName, Period, Version},
};
use uuid::Uuid;

use super::{Author, Roll};

/// What a node last said of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reported {
    pub progress: Progress,
    pub routes: RoutesState,
    pub agent: AgentState,
    pub facts: Facts,
    /// When `progress` last changed, by the controller's clock.
    pub progressed_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// When the node last had to begin its probes anew, by the controller's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probing_since: Option<Timestamp>,
    /// When it began to report each kind of fault that it has.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub faulty_since: BTreeMap<ConditionKind, Timestamp>,
}

impl Reported {
    /// Whether its facts say if it has this tool. The first release's agent knows fewer.
    pub fn looks_for(&self, tool: &str) -> bool {
        !(self.agent.is_outdated() && ["conntrack", "iscsiadm"].contains(&tool))
    }

    /// Keeps the times of what is as it was in the `old` report.
    pub fn date(&mut self, old: Option<&Self>, now: Timestamp) {
        self.progressed_at = old.filter(|old| old.progress == self.progress).map_or(now, |old| old.progressed_at);
        self.probing_since = old.and_then(|old| {
            let begins_anew =
                old.agent.network != self.agent.network || (old.health.is_some() && self.health.is_none());
            if begins_anew { Some(now) } else { old.probing_since }
        });
        let found = self.health.iter().flat_map(|health| &health.faults).map(|fault| fault.kind);
        let kinds = found.chain(self.routes.error.is_some().then_some(ConditionKind::PodNetwork));
        let since = |kind| old.and_then(|old| old.faulty_since.get(&kind).copied()).unwrap_or(now);
        self.faulty_since = kinds.map(|kind| (kind, since(kind))).collect();
    }
}

/// A node's assignment, and what it was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assigned {
    pub assignment: Assignment,
    /// The member's revision when this was made.
    pub revision: u64,
    pub stage: Stage,
}

/// How far a member has come. With the cluster's record, it fixes the ids of the member's once-only commands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    /// Whether kubeadm is in the list yet. A node is prepared while it waits for the control plane, or for its turn.
    pub may_start: bool,
    /// Set for good once kubeadm has succeeded.
    pub joined: bool,
    /// Volumes that have been mounted, and so are never given another disk.
    pub mounted: BTreeSet<MountPath>,
    /// Set for good once an assignment has held network settings.
    pub has_network_settings: bool,
    /// By step, how many tries have come before the current one.
    pub tries: BTreeMap<String, u32>,
    /// By name, the scripts that stand for a setting of cloud-config: the digest of the last, and how often it has changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub editions: BTreeMap<String, (String, u32)>,
    pub roll: Roll,
    /// The last turn that it has released. A turn ends only once this says so, so a controller that is behind cannot
    /// begin a change under it.
    #[serde(rename = "givenUp")]
    pub released_turn: u64,
    /// The member's `drift_to_fix` as of its last turn.
    #[serde(rename = "mended")]
    pub drift_fixed: u64,
    /// When the control plane's certificates that were last found due for renewal expire.
    pub renewed: Option<Timestamp>,
}

/// What became of one once-only command on one node. While there is no record, it is pending.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Execution {
    Started {
        nonce: Uuid,
        at: Timestamp,
    },
    /// For jobs only; an assignment's outcomes are in the node's report.
    Ended(Outcome),
    /// A job that was not to be queued, for a node that was not there.
    Missed,
}

/// A once-only command for some nodes, outside their assignments: a script, or a wipe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub command: Command,
    pub timeout: Period,
    pub nodes: BTreeSet<NodeName>,
    pub user: Name,
    pub created_at: Timestamp,
    /// No grant is given after this.
    pub expires: Timestamp,
    pub queued: bool,
}

impl Run {
    pub fn author(&self) -> Author {
        Author { user: self.user.clone(), at: self.created_at }
    }
}

impl Assigned {
    pub fn kubeadm_id(&self) -> Option<&CommandId> {
        self.assignment.commands.iter().find(|command| matches!(command, Command::Kubeadm(_)))?.id()
    }

    /// The lasting commands that the member had before any change that is under way.
    pub fn proven(&self) -> Vec<Command> {
        let commands = match &self.stage.roll {
            Roll::Changing { fallback, .. } => fallback,
            _ => &self.assignment.commands,
        };
        let lasting = commands.iter().filter(|command| command.is_lasting()).cloned();
        let as_now = lasting.map(|command| match command {
            Command::Volume(volume) => {
                Volume { bound: volume.bound || self.stage.mounted.contains(&volume.mount_path), ..volume }.into()
            }
            Command::KubeadmSettings(settings) => KubeadmSettings { puts_back: false, ..settings }.into(),
            other => other,
        });
        as_now.collect()
    }

    /// The version that it runs, or is being brought to.
    pub fn kubernetes_version(&self) -> Option<&Version> {
        settings_in(&self.assignment.commands).map(|settings| &settings.kubernetes_version)
    }
}

pub fn settings_in(commands: &[Command]) -> Option<&KubeadmSettings> {
    commands.iter().find_map(|command| if let Command::KubeadmSettings(found) = command { Some(found) } else { None })
}

pub fn takeover_in(commands: &[Command]) -> Option<TakeoverStage> {
    commands.iter().find_map(|command| if let Command::Takeover(found) = command { Some(found.stage) } else { None })
}

impl Reported {
    /// Of a node that has said nothing else.
    pub fn only(facts: Facts, at: Timestamp) -> Self {
        let (progress, routes, agent) = Default::default();
        Self {
            progress,
            routes,
            agent,
            facts,
            progressed_at: at,
            health: None,
            probing_since: None,
            faulty_since: BTreeMap::new(),
        }
    }

    /// Whether the node has had an assignment that the store never made, as after a restore from an old backup.
    pub fn is_ahead_of(&self, assigned: Option<&Assigned>) -> bool {
        let stored = assigned.map_or((0, ""), |assigned| (assigned.assignment.generation, &assigned.assignment.digest));
        let Progress { generation, digest, .. } = &self.progress;
        *generation > stored.0 || (*generation == stored.0 && digest != stored.1)
    }
}

/// The versions that these commands bring containerd, runc and the CNI plugins to.
pub fn runtime_in(commands: &[Command]) -> BTreeMap<Component, Version> {
    let mut versions = commands.iter().filter_map(|command| match command {
        Command::Runtime(runtime) => Some(runtime.versions.clone()),
        _ => None,
    });
    versions.next().unwrap_or_default()
}
