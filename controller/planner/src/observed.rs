//! All that the planner may know of the world, at one instant.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Taint;
use slipway_messages::{
    Problem,
    assignment::{Progress, Step, StepState},
    command::Command,
    facts::{Disk, Facts},
    query::Finding,
    values::{MountPath, Name, NodeName, Url},
};
use slipway_model::{
    bundle::Bundle,
    records::{Assigned, Author, Cluster, Member, Node, Origin, Reported, Roll, Snapshot, Stage, Trust},
};
use uuid::Uuid;

use crate::{EtcdView, Storage, render::commands::KUBEADM_STEP};

#[derive(Clone, Default)]
pub struct Observed {
    pub now: Timestamp,
    pub nodes: BTreeMap<NodeName, ObservedNode>,
    pub clusters: BTreeMap<Name, Arc<Cluster>>,
    /// When each user who is not revoked was made.
    pub users: BTreeMap<Name, Timestamp>,
    pub bundles: Vec<Arc<Bundle>>,
    /// Where the controller serves them, and its CA.
    pub server: Option<(Url, String)>,
    /// Those of the controller's own machine. They are looked up only for a plan.
    pub own_addresses: Vec<std::net::IpAddr>,
    /// By cluster UID. A cluster is absent until its API server has been tried.
    pub apis: BTreeMap<Uuid, Arc<ApiView>>,
    /// By cluster UID, while a control plane is to come, go or restart.
    pub etcds: BTreeMap<Uuid, Arc<EtcdView>>,
    pub drains: BTreeMap<NodeName, Drain>,
    pub mark_errors: BTreeMap<NodeName, MarkError>,
    pub snapshots: BTreeMap<Name, Arc<Snapshot>>,
    /// How many bytes more the controller's disk could take of them.
    pub snapshot_room: Option<u64>,
    /// By cluster UID, why the last snapshot failed, if it did.
    pub snapshot_errors: BTreeMap<Uuid, Problem>,
    /// Why the last copy off the site failed, if it did.
    pub offsite_error: Option<String>,
    /// By cluster UID, the mark of the last rewrite of its Secrets, or why that failed.
    pub rewrites: BTreeMap<Uuid, Result<String, String>>,
    /// How each action ended that has a mark, by that mark.
    pub outcomes: BTreeMap<String, Result<(), String>>,
    pub drivers: crate::Drivers,
}

#[derive(Clone, Debug)]
pub struct Drain {
    pub since: Timestamp,
    /// When its last round ended.
    pub at: Timestamp,
    /// The pod or volume that has yet to go, and why. Unset once none is left.
    pub waiting_for: Option<String>,
}

/// Why the last try to change a Node failed.
#[derive(Clone)]
pub struct MarkError {
    /// The API server said no, so another try will not help.
    pub refused: bool,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Online,
    Offline,
    /// The controller has only just started listening.
    Unknown,
}

#[derive(Clone)]
pub struct ObservedNode {
    pub record: Arc<Node>,
    pub reported: Option<Arc<Reported>>,
    pub assigned: Option<Arc<Assigned>>,
    pub presence: Presence,
    /// For one that is offline, if this controller has ever heard it.
    pub last_heard: Option<Timestamp>,
    /// Whether its key has a tombstone.
    pub revoked: bool,
    /// Whether two live machines hold its key.
    pub duplicated: bool,
    /// Whether the kubeadm command of its assignment has been granted.
    pub kubeadm_granted: bool,
    /// These two are known only when the node has just been asked, as it is for a plan.
    pub clock_skew: Option<SignedDuration>,
    pub drift: Vec<Finding>,
}

/// What a cluster's API server says.
#[derive(Clone, Default, PartialEq)]
pub struct ApiView {
    /// Why it cannot be reached now. `nodes` is then what it last said.
    pub error: Option<String>,
    /// When it last went from answering to not answering.
    pub failing_since: Timestamp,
    pub nodes: BTreeMap<String, Arc<KubeNode>>,
    /// Members' Nodes as they were when somebody deleted them.
    pub deleted: BTreeMap<String, Arc<KubeNode>>,
    /// Asked for only while a node or a VM is to go.
    pub storage: Option<Arc<Storage>>,
    /// Since when that has failed, and why.
    pub storage_error: Option<(Timestamp, String)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KubeNode {
    pub uid: Option<String>,
    pub ready: bool,
    /// The message of the Ready condition.
    pub reason: String,
    /// When `ready` last changed.
    pub since: Timestamp,
    /// By Slipway. Somebody else's cordon stays.
    pub cordoned: bool,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub pod_ranges: Vec<String>,
    pub kubelet_version: String,
    pub has_disk_pressure: bool,
    pub provider_id: Option<String>,
    pub resource_version: String,
}

impl ApiView {
    pub fn note_storage(&mut self, listed: Result<Storage, String>, now: Timestamp) {
        let since = self.storage_error.take().map_or(now, |(since, _)| since);
        (self.storage, self.storage_error) = match listed {
            Ok(storage) => (Some(storage.into()), None),
            Err(why) => (None, Some((since, why))),
        };
    }
}

impl ObservedNode {
    pub fn facts(&self) -> Option<&Facts> {
        self.reported.as_ref().map(|reported| &reported.facts)
    }

    pub fn has_outdated_agent(&self) -> bool {
        self.reported.as_ref().is_some_and(|reported| reported.agent.is_outdated())
    }

    /// Whether its facts say if it has this tool.
    pub fn looks_for(&self, tool: &str) -> bool {
        self.reported.as_ref().is_none_or(|reported| reported.looks_for(tool))
    }

    /// Without the tools that its agent would neither find nor install.
    pub fn as_far_as_known(
        &self,
        mut install: slipway_messages::command::Install,
    ) -> slipway_messages::command::Install {
        install.tools.retain(|tool| self.looks_for(tool));
        install
    }

    /// For one that is offline.
    pub fn silence(&self) -> String {
        match self.last_heard {
            Some(heard) => format!("its agent is offline, and has been silent since {heard:.0}"),
            None => "its agent is offline, and has been silent since before the controller started".into(),
        }
    }

    /// Why it is given nothing to do, if it is not.
    pub fn blocked_reason(&self, name: &NodeName) -> Option<Problem> {
        if self.revoked {
            Some("it has been removed".into())
        } else if self.duplicated {
            let help = "on the copy, stop slipway-agent and remove /var/lib/slipway-agent, then enrol it under a name of its own";
            Some(Problem::new("two live machines hold its key, so neither is granted anything").help(help))
        } else {
            (!self.record.approved)
                .then(|| Problem::new("it awaits approval").help(format!("`slipway node approve {name}`")))
        }
    }

    /// Why the store cannot be trusted to know what this node's disks are for, if it cannot.
    pub fn stale_reason(&self, name: &NodeName) -> Option<Problem> {
        self.blocked_reason(name)
            .or_else(|| self.is_ahead().then(|| "it has had an assignment that the store does not know".into()))
    }

    pub fn assigned_in(&self, cluster: &Cluster) -> Option<&Assigned> {
        self.assigned
            .as_deref()
            .filter(|assigned| assigned.assignment.cluster.as_ref().is_some_and(|owner| owner.uid == cluster.uid))
    }

    /// Whether this generation is its newest list, and no edit or tombstone has outdated that. An edit waits for a
    /// change that is under way.
    pub fn holds_newest(&self, cluster: &Cluster, name: &NodeName, generation: u64) -> bool {
        self.assigned_in(cluster).zip(cluster.members.get(name)).is_some_and(|(assigned, member)| {
            let is_changing = matches!(assigned.stage.roll, Roll::Changing { .. })
                && cluster.rollout.turns.contains_key(name)
                && !cluster.deleting;
            (assigned.revision == member.revision || is_changing)
                && assigned.assignment.generation == generation
                && !self.holds_void_order(cluster)
        })
    }

    /// Its progress, if that is with the stored assignment.
    pub fn progress(&self) -> Option<&Progress> {
        let (reported, assigned) = (self.reported.as_ref()?, self.assigned.as_ref()?);
        Some(&reported.progress).filter(|progress| progress.is_of(&assigned.assignment))
    }

    /// Its commands, each with how far it has come. There are none until it has reported on the stored assignment.
    pub fn steps(&self) -> impl Iterator<Item = (&Command, &Step)> {
        let commands = self.assigned.iter().flat_map(|assigned| &assigned.assignment.commands);
        commands.zip(self.progress().into_iter().flat_map(|progress| &progress.steps))
    }

    pub fn halted(&self) -> Option<(&Command, &Step)> {
        self.steps().find(|(_, step)| step.state.halts())
    }

    /// Whether the command for this volume has failed.
    pub fn is_stuck_at(&self, mount_path: &MountPath) -> bool {
        matches!(self.halted(), Some((Command::Volume(volume), _)) if volume.mount_path == *mount_path)
    }

    /// The commands whose work was changed by hand. An agent gives a finding the name that it gave the step.
    pub fn drifted(&self) -> impl Iterator<Item = &Command> {
        let has_drifted = |step: &Step| self.drift.iter().any(|finding| finding.name == step.name);
        self.steps().filter(move |(_, step)| has_drifted(step)).map(|(command, _)| command)
    }

    pub fn kubeadm_state(&self) -> Option<StepState> {
        self.reported.as_ref()?.progress.state_of(self.assigned.as_ref()?.kubeadm_id()?)
    }

    /// Whether its assignment is a reset and nothing else.
    pub fn is_resetting(&self) -> bool {
        self.assigned
            .as_ref()
            .is_some_and(|assigned| matches!(assigned.assignment.commands[..], [Command::KubeadmReset(_)]))
    }

    pub fn is_reset(&self) -> bool {
        self.is_resetting() && self.progress().is_some_and(Progress::is_complete)
    }

    pub fn has_joined(&self, cluster: &Cluster) -> bool {
        self.assigned_in(cluster).is_some_and(|assigned| assigned.stage.joined)
    }

    /// Whether kubeadm has been granted, and has not been seen to end.
    pub fn runs_kubeadm(&self) -> bool {
        self.kubeadm_granted && !self.kubeadm_state().is_some_and(|state| state.halts() || state.succeeded())
    }

    /// Whether kubeadm is running, or has succeeded: its settings can no longer change.
    pub fn has_begun(&self, cluster: &Cluster) -> bool {
        let in_flight = self.kubeadm_granted && !self.kubeadm_state().is_some_and(StepState::halts);
        self.assigned_in(cluster).is_some_and(|assigned| assigned.stage.joined || in_flight)
    }

    /// Whether it can simply be dropped from its cluster: the cluster has nothing of it to clear away, or it is a
    /// worker that keeps the cluster frozen or whose key has got out.
    pub fn can_be_dropped(&self, cluster: &Cluster, member: &Member) -> bool {
        // A join that was undone may have left a Node.
        let has_tried = |stage: &Stage| {
            cluster.live && (stage.tries.contains_key(KUBEADM_STEP) || (stage.may_start && self.is_resetting()))
        };
        let is_untouched = !self
            .assigned_in(cluster)
            .is_some_and(|assigned| assigned.stage.joined || self.kubeadm_granted || has_tried(&assigned.stage));
        // They are taken back if they can be.
        let is_reachable = self.presence != Presence::Offline && !self.is_ahead() && !self.duplicated;
        let holds_keys = is_reachable && self.assigned_in(cluster).is_some();
        match member.is_control_plane() {
            _ if cluster.deleting => true,
            true => is_untouched && !holds_keys && (cluster.live || member.origin != Origin::Founder),
            false => is_untouched || self.is_ahead() || self.duplicated,
        }
    }

    /// Whether it has had an assignment that the store never made, as after a restore from an old backup.
    pub fn is_ahead(&self) -> bool {
        self.reported.as_ref().is_some_and(|reported| reported.is_ahead_of(self.assigned.as_deref()))
    }

    /// Whether it has been released since the store's backup was taken, and is its owner's again.
    pub fn was_let_go(&self) -> bool {
        self.is_ahead() && self.reported.as_ref().is_some_and(|reported| reported.progress.cluster.is_none())
    }
}

impl Observed {
    pub fn cluster_of(&self, node: &NodeName) -> Option<&Cluster> {
        self.clusters.values().map(Arc::as_ref).find(|cluster| cluster.members.contains_key(node))
    }

    /// The volume that a cluster's manifest has on this disk, unless that has failed before it was ever mounted.
    pub fn volume_on(&self, name: &NodeName, disk: &Disk) -> Option<MountPath> {
        let (cluster, node) = (self.cluster_of(name)?, self.nodes.get(name)?);
        let (member, boot_id) = (&cluster.members[name], &node.facts()?.boot_id);
        let mut volumes =
            crate::render::commands::volumes(cluster, name, &cluster.settings_of(name, member)).into_iter();
        let volume = volumes.find(|volume| {
            let is_there = disk.used_by.iter().any(|user| user == volume.mount_path.as_str())
                || volume.uuid.is_some_and(|uuid| disk.uuid() == Some(&uuid.to_string()))
                || member.disks.get(&volume.mount_path).is_some_and(|pin| pin.is(disk, boot_id));
            let was_mounted =
                node.assigned_in(cluster).is_some_and(|assigned| assigned.stage.mounted.contains(&volume.mount_path));
            is_there && (was_mounted || !node.is_stuck_at(&volume.mount_path))
        });
        volume.map(|volume| volume.mount_path)
    }

    pub fn is_revoked(&self, author: &Author) -> bool {
        author.is_revoked(self.users.get(&author.user).copied())
    }

    /// None unless it answers.
    pub fn api(&self, cluster: &Cluster) -> Option<&ApiView> {
        self.apis.get(&cluster.uid).map(Arc::as_ref).filter(|api| api.error.is_none())
    }

    /// Whether a member's pods have gone, or have had their time.
    pub fn is_drained(&self, cluster: &Cluster, name: &NodeName) -> bool {
        let timeout = cluster.pool_of(&cluster.members[name]).node_drain_timeout;
        self.drains.get(name).is_some_and(|drain| {
            drain.waiting_for.is_none() || timeout.is_some_and(|timeout| drain.since + timeout.duration() <= self.now)
        })
    }

    pub fn kube_node(&self, cluster: &Cluster, node: &NodeName) -> Option<&KubeNode> {
        self.apis.get(&cluster.uid)?.nodes.get(node.as_str()).map(Arc::as_ref)
    }

    /// Whether nothing may be done to it. A deletion that an operator orders goes on all the same.
    pub fn is_frozen(&self, cluster: &Cluster) -> bool {
        match cluster.trust {
            Trust::FromBackup => true,
            _ if cluster.deleting => false,
            Trust::Adopted => true,
            Trust::Sound => self.first_ahead(&cluster.name).is_some(),
        }
    }

    /// Why nothing may be done to the cluster of this name, whether or not the store has one.
    pub fn frozen(&self, cluster: &Name) -> Option<Problem> {
        let known = self.clusters.get(cluster);
        if known.is_some_and(|known| !self.is_frozen(known)) {
            return None;
        }
        let adopt = format!("`slipway adopt {cluster}` takes the nodes as they are, and drops what was under way");
        let (why, help) = match known.map(|known| (known, known.trust)) {
            Some((known, Trust::FromBackup)) => {
                let stale_reasons: String = crate::recovery::backup::stale_reasons(known, self)
                    .iter()
                    .map(|why| format!("\n  {why}"))
                    .collect();
                let is_silent =
                    |name: &NodeName| self.nodes.get(name).is_none_or(|node| node.presence == Presence::Offline);
                let help = if known.live && known.control_planes().all(|(name, _)| is_silent(name)) {
                    let restore = crate::status::remedies::restore(known);
                    format!("start its control planes; if they are gone for good, {restore}")
                } else if known
                    .control_planes()
                    .any(|(name, _)| self.nodes.get(name).is_some_and(|node| node.was_let_go()))
                {
                    format!(
                        "if it has been released since, `slipway release {cluster} --as-is`; or restore a newer backup; or {adopt}"
                    )
                } else if known.members.keys().any(is_silent) {
                    format!("start the members that are offline; or restore a newer backup; or {adopt}")
                } else {
                    format!("restore a newer backup; or {adopt}")
                };
                (format!("its record is from a backup{stale_reasons}"), help)
            }
            _ if let Some(name) = self.first_ahead(cluster) => (
                format!(
                    "{name} has had an assignment that the store does not know, so the store is probably an old copy"
                ),
                match known {
                    Some(_) => format!("put the newer store back; or {adopt}"),
                    None => "restore a backup from after the cluster was made; only that has its keys".into(),
                },
            ),
            Some((_, Trust::Adopted)) => {
                ("it has been adopted".into(), "`slipway apply` the manifest that it was last given".into())
            }
            _ => return None,
        };
        Some(Problem::new(format!("cluster {cluster} is frozen: {why}")).help(help))
    }

    pub fn first_ahead(&self, cluster: &Name) -> Option<&NodeName> {
        let known = self.clusters.get(cluster);
        let is_member = |name| known.is_some_and(|known| known.members.contains_key(name));
        // Any node can report any name, but only one that was given the cluster knows its UID.
        let claims = |node: &ObservedNode| {
            let mut claimed = node.reported.iter().flat_map(|reported| &reported.progress.cluster);
            claimed.any(|owner| owner.name == *cluster && known.is_none_or(|known| known.uid == owner.uid))
        };
        let mut ahead = self.nodes.iter().filter(|(name, node)| node.is_ahead() && (is_member(name) || claims(node)));
        ahead.next().map(|(name, _)| name)
    }
}
