//! Every change that is made to a cluster's record.

use jiff::Timestamp;
use slipway_messages::values::{Name, NodeName};
use slipway_model::records::{
    CaRotation, Cluster, Defragmentation, LastReady, Leaving, Maintenance, Member, OperationOutcome, Release, Repair,
    RepairStep, Rotation, Takeover, Trust, Turn, Uploaded, VmPhase, Work,
};
use uuid::Uuid;

use crate::{
    machines::{Note, note_departure},
    operations::{
        self,
        ledger::{self, Entries},
    },
    recovery::authorities,
};

#[derive(Debug, PartialEq)]
pub enum Change {
    Live,
    /// It has been seen to work, at this time.
    Ready(Timestamp),
    ClaimEtcd(Option<NodeName>),
    /// This leaver is past recall.
    Clear(NodeName),
    Drop(NodeName),
    /// Its key has been revoked, and the cluster has something of it to clear away.
    Dead(NodeName),
    Cancel {
        work: Work,
        outcome: OperationOutcome,
        /// It has no output of a program in it, so that viewers and events may have it.
        summary: String,
        reason: String,
    },
    /// Only gives entries to the operations that have none.
    ListOperations,
    /// The nodes agree with the backup that the store came from.
    Confirm,
    BeginTurns(Vec<(NodeName, Turn)>),
    /// Stops the rollout, and says why.
    Fail(NodeName, String),
    EndTurn(NodeName),
    BeginUpload,
    /// With the members that have yet to join, and are now to do so with these settings.
    Uploaded(Box<Uploaded>, Vec<NodeName>),
    Maintained(NodeName, Uuid),
    /// The recurring maintenance was due. There is no round if no node needed it.
    Recur {
        round: Option<Maintenance>,
        /// What is not done, and why.
        left_out: Option<String>,
        next: Timestamp,
    },
    /// Its author has been revoked.
    EndRecurrence,
    /// What was let past the maintenance window has come to rest.
    ObeyWindow,
    Rotate(Option<Rotation>),
    RotateCa(Option<CaRotation>),
    /// The restored data names no earlier CA as trusted any more.
    TrustUpdated,
    /// A member is granted leave to stop its etcd, so the restore can no longer be cancelled.
    BeginRestore,
    /// This member is to make the new etcd, in a restore from nothing.
    Found(NodeName),
    Restored,
    /// The API server answers at the new endpoint.
    SwitchEndpoint,
    /// Every node uses that, so the old one can go.
    Moved,
    Defragment(Option<Defragmentation>),
    /// There is a snapshot of the imported cluster, and each of its nodes has an assignment.
    TakenOver,
    /// Every node has Slipway's files.
    Converted,
    /// The cluster is ready for plain kubeadm.
    LetGo,
    /// It begins, or takes its next step.
    Repair(Repair),
    TakeSpare {
        spare: NodeName,
        member: Box<Member>,
        at: Timestamp,
    },
    EndRepair {
        node: NodeName,
        outcome: OperationOutcome,
        reason: String,
        /// Of one that has failed.
        retry_at: Option<Timestamp>,
    },
    /// A node that was left alone has been Ready, or has gone.
    MayRepair(NodeName),
    /// The whole record, as an order has left it.
    Ordered {
        cluster: Box<Cluster>,
        author: Option<Name>,
        /// Whether the order was a manifest, so that a removal which it begins is a scale-down.
        is_manifest: bool,
        /// Why an operation that it ends was cancelled.
        overtaken: &'static str,
    },
    /// The whole record, as a pass over its machines and zones has left it.
    Machines(Box<Cluster>, Vec<Note>),
}

impl Change {
    /// The record to store in the place of `old`. Only an order can make one where there is none.
    pub fn record(&self, old: Option<&Cluster>, now: Timestamp) -> Option<Cluster> {
        let mut cluster = match self {
            Self::Ordered { cluster, .. } => (**cluster).clone(),
            _ => self.apply(old?),
        };
        let done = Entries { now, author: None, scales_down: false, outcome: OperationOutcome::Done, reason: None };
        let entries = match self {
            Self::Cancel { outcome, reason, .. } | Self::EndRepair { outcome, reason, .. } => {
                Entries { outcome: *outcome, reason: Some(reason.clone()), ..done }
            }
            Self::Ordered { author, is_manifest, overtaken, .. } => Entries {
                now,
                author: author.as_ref(),
                scales_down: *is_manifest,
                outcome: OperationOutcome::Cancelled,
                reason: Some((*overtaken).into()),
            },
            Self::Recur { round: Some(Maintenance { author: Some(author), .. }), .. } => {
                Entries { author: Some(&author.user), ..done }
            }
            _ => done,
        };
        ledger::update(&mut cluster, entries);
        Some(cluster)
    }

    pub(crate) fn apply(&self, old: &Cluster) -> Cluster {
        let mut cluster = old.clone();
        let is_control_plane = |node: &NodeName| old.members.get(node).is_some_and(|member| member.is_control_plane());
        match self {
            Self::TakenOver => cluster.takeover = Some(Takeover::AsFound),
            Self::Converted => cluster = crate::takeover::end_conversion(old),
            Self::LetGo => cluster.release = Some(Release::LettingGo),
            Self::Repair(repair) => {
                cluster.repair = Some(repair.clone());
                cluster.etcd_epoch += u64::from(is_control_plane(&repair.node));
            }
            Self::TakeSpare { spare, member, at } => {
                cluster.members.insert(spare.clone(), (**member).clone());
                cluster.revise(|name, _| name == spare);
                let step = RepairStep::Join { spare: spare.clone() };
                cluster.repair = cluster.repair.map(|repair| Repair { step, since: *at, ..repair });
            }
            Self::MayRepair(node) => drop(cluster.left_alone.remove(node)),
            Self::EndRepair { node, retry_at, .. } => {
                let has_spare =
                    cluster.repair.take().is_some_and(|repair| matches!(repair.step, RepairStep::Join { .. }));
                if has_spare || retry_at.is_some() {
                    cluster.left_alone.insert(node.clone(), *retry_at);
                }
                cluster.etcd_epoch += u64::from(is_control_plane(node));
            }
            Self::Live => cluster.live = true,
            Self::Ready(at) => cluster.last_ready = Some(LastReady { revision: old.revision, at: *at }),
            Self::ClaimEtcd(node) => (cluster.etcd_claim, cluster.etcd_epoch) = (node.clone(), old.etcd_epoch + 1),
            Self::Drop(node) => {
                cluster = Self::EndTurn(node.clone()).apply(old);
                let member = cluster.members.remove(node);
                if member.as_ref().is_some_and(|member| member.found_with.is_some()) {
                    cluster.departed.insert(node.to_string());
                }
                let how = member.and_then(|member| member.leaving);
                note_departure(&mut cluster, node, how);
                cluster.spare_maintenance(node);
                cluster.rollout.cleared.remove(node);
                if cluster.provisioned.machines.get(node).is_none_or(|vm| vm.phase != VmPhase::Retained) {
                    cluster.rollout.forfeited.remove(node);
                }
                cluster.revision += 1;
            }
            Self::Clear(node) => drop(cluster.rollout.cleared.insert(node.clone())),
            Self::Dead(node) => cluster = old.with_leaving(node, Leaving::Dead),
            Self::Cancel { work, summary, reason, .. } => {
                cluster = operations::cancelled(work, old);
                // It may have begun by itself, and must not fail a command that follows something else.
                if !matches!(work, Work::Defragmentation | Work::Repair { .. }) {
                    cluster.rollout.cancelled = Some(format!("{summary}\n{reason}"));
                }
            }
            Self::ListOperations => {}
            Self::Machines(next, _) | Self::Ordered { cluster: next, .. } => cluster = (**next).clone(),
            Self::BeginRestore => cluster.restore.iter_mut().for_each(|restore| restore.undo = None),
            Self::Confirm => cluster.trust = Trust::Sound,
            Self::BeginTurns(turns) => {
                cluster.rollout.last_turn += 1;
                cluster.rollout.turns.extend(turns.iter().cloned());
                cluster.etcd_epoch += u64::from(turns.iter().any(|(node, _)| is_control_plane(node)));
            }
            Self::Fail(node, why) => {
                cluster.rollout.stopped.get_or_insert_with(|| format!("{node}: {why}"));
                cluster.rollout.turns.entry(node.clone()).and_modify(|turn| turn.has_failed = true);
                cluster.etcd_epoch += u64::from(is_control_plane(node));
            }
            Self::EndTurn(node) => {
                let had_one = cluster.rollout.turns.remove(node).is_some();
                cluster.etcd_epoch += u64::from(had_one && is_control_plane(node));
            }
            Self::BeginUpload => cluster.rollout.must_upload = true,
            Self::Uploaded(uploaded, joiners) => {
                (cluster.uploaded, cluster.rollout.must_upload) = ((**uploaded).clone(), false);
                cluster.announced_endpoint = old.has_moved.then(|| old.endpoint());
                cluster.revise(|name, _| joiners.contains(name));
            }
            Self::Maintained(node, id) => {
                if old.rollout.maintenance.as_ref().is_some_and(|maintenance| maintenance.id == *id) {
                    cluster.spare_maintenance(node);
                }
            }
            Self::Recur { round, next, .. } => {
                if let Some(recurrence) = &mut cluster.rollout.recurrence {
                    cluster.rollout.ignores_window &= !recurrence.has_begun || round.is_none();
                    (recurrence.next, recurrence.has_begun) = (Some(*next), true);
                }
                if let Some(round) = round {
                    cluster.revise(|name, _| round.nodes.contains(name));
                    (cluster.rollout.maintenance, cluster.rollout.cancelled) = (Some(round.clone()), None);
                }
            }
            Self::EndRecurrence => cluster.rollout.recurrence = None,
            Self::ObeyWindow => cluster.rollout.ignores_window = false,
            Self::Rotate(phase) => {
                let keys = &mut cluster.keys.encryption_keys;
                match phase {
                    Some(Rotation::Switching) => keys.sort_by_key(|key| std::cmp::Reverse(key.number)),
                    Some(Rotation::Retiring) => keys.truncate(1),
                    _ => {}
                }
                cluster.rotation = *phase;
                if cluster.keys != old.keys {
                    cluster.revise(|_, member| member.is_control_plane());
                }
            }
            Self::RotateCa(phase) => authorities::enter(&mut cluster, phase.clone()),
            Self::TrustUpdated => cluster.has_outdated_trust = false,
            Self::Defragment(work) => {
                (cluster.defragmentation, cluster.etcd_epoch) = (work.clone(), old.etcd_epoch + 1)
            }
            Self::Found(node) => {
                cluster.restore.iter_mut().for_each(|restore| restore.members = [node.clone()].into());
                cluster.revise(|name, _| name == node);
            }
            Self::SwitchEndpoint => {
                cluster.endpoint_move.iter_mut().for_each(|moving| moving.is_switched = true);
                (cluster.has_moved, cluster.rollout.must_upload) = (true, true);
                cluster.revise(|_, member| member.leaving.is_none());
            }
            Self::Moved => {
                cluster.endpoint_move = None;
                cluster.revise(|_, member| member.is_control_plane() && member.leaving.is_none());
            }
            Self::Restored => {
                cluster.announced_endpoint = old.has_moved.then(|| old.endpoint());
                (cluster.restore, cluster.etcd_claim, cluster.etcd_epoch) = (None, None, old.etcd_epoch + 1);
                cluster.rollout.turns.retain(|node, _| !is_control_plane(node));
                cluster.defragmentation = None;
                cluster.has_outdated_trust = old.keys.authorities.are_successors();
                cluster.revise(|_, _| true);
            }
        }
        cluster
    }
}
