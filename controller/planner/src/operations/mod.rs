//! The rules of each kind of operation: what it excludes, until when it can be cancelled, and what becomes of it after a
//! backup is restored. Every match here is exhaustive, so a new kind must answer all three.

pub mod agents;
pub mod failures;
pub mod ledger;

use std::collections::BTreeSet;

use slipway_messages::{
    Problem,
    values::{NodeName, shorten},
};
use slipway_model::{
    api::operations::{Kind, Phase},
    records::{
        CaRotation, Cluster, Leaving, OperationOutcome, Release, Repair, RepairStep, Restore, Rotation, Takeover,
        Trust, Work,
    },
};

use crate::{
    Change, Observed,
    membership::leaving,
    recovery::{authorities, restore},
};

/// What an operator may want of a cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    Apply,
    /// To pause, resume or retry.
    SteerRollout,
    Snapshot,
    Restore,
    Rotation,
    CaRotation,
    Maintenance,
    RemoveWorker,
    RemoveControlPlane,
    DeleteMachine,
    Deletion,
    Addons,
    Kubeconfig,
    /// To erase the data that a reset or a restore has moved aside.
    EraseEtcd,
    Defragmentation,
    Release,
}

/// What has the cluster to itself.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    Ordinary,
    Restoring(&'a Restore),
    Deleting,
    LettingGo,
}

impl<'a> Mode<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        match &cluster.restore {
            _ if cluster.deleting => Self::Deleting,
            _ if cluster.release == Some(Release::LettingGo) => Self::LettingGo,
            Some(restore) => Self::Restoring(restore),
            None => Self::Ordinary,
        }
    }

    pub fn is_ordinary(self) -> bool {
        matches!(self, Self::Ordinary)
    }
}

/// By the record's own state, with all removals as one. A deletion ends whatever else was under way.
pub fn under_way(cluster: &Cluster) -> Vec<Work> {
    if cluster.deleting {
        return vec![Work::Deletion];
    }
    let leavers = cluster.members.iter().filter(|(_, member)| member.leaving.is_some());
    let nodes: BTreeSet<NodeName> = leavers.map(|(name, _)| name.clone()).collect();
    let all = [
        cluster.restore.as_ref().map(|restore| Work::Restore { token: restore.token }),
        cluster.rotation.is_some().then_some(Work::Rotation),
        cluster.ca_rotation.is_some().then_some(Work::CaRotation),
        cluster.rollout.maintenance.as_ref().map(|maintenance| Work::Maintenance { id: maintenance.id }),
        cluster.defragmentation.is_some().then_some(Work::Defragmentation),
        cluster.endpoint_move.is_some().then_some(Work::Move),
        (cluster.takeover == Some(Takeover::Beginning)).then_some(Work::Takeover),
        cluster.is_being_converted().then_some(Work::Conversion),
        cluster.release.is_some().then_some(Work::Release),
        cluster.repair.as_ref().map(Repair::work),
        (!nodes.is_empty()).then_some(Work::Removal { nodes, scales_down: false }),
    ];
    all.into_iter().flatten().collect()
}

fn excludes(work: &Work, intent: Intent) -> bool {
    use Intent::*;
    match (work, intent) {
        // Only `--as-is` gets past the others, and it leaves each node with what it has. These two leave no cluster.
        (Work::Restore { .. } | Work::Deletion, Release) => true,
        (
            Work::Rotation
            | Work::CaRotation
            | Work::Maintenance { .. }
            | Work::Removal { .. }
            | Work::Move
            | Work::Defragmentation
            | Work::Takeover
            | Work::Conversion
            | Work::Release
            | Work::Repair { .. },
            Release,
        ) => false,

        // Nobody has ordered it, so it gives way: it ends if its node gets a turn or leaves, and with a restore.
        (
            Work::Repair { .. },
            Apply | SteerRollout | Snapshot | Restore | Rotation | CaRotation | Maintenance | RemoveWorker
            | RemoveControlPlane | DeleteMachine | Deletion | Addons | Kubeconfig | EraseEtcd | Defragmentation,
        ) => false,

        // Until a node has its assignment, nothing that is asked of it would be done.
        (
            Work::Takeover,
            Apply | Restore | Rotation | CaRotation | Maintenance | RemoveWorker | RemoveControlPlane | Deletion
            | Defragmentation,
        ) => true,
        (Work::Takeover, SteerRollout | Snapshot | DeleteMachine | Addons | Kubeconfig | EraseEtcd) => false,

        // The nodes that it has yet to reach would take no new key.
        (Work::Conversion, Rotation | CaRotation) => true,
        (
            Work::Conversion,
            Apply | SteerRollout | Snapshot | Restore | Maintenance | RemoveWorker | RemoveControlPlane | DeleteMachine
            | Deletion | Addons | Kubeconfig | EraseEtcd | Defragmentation,
        ) => false,

        // The record may go at any moment, and would take what had begun with it.
        (
            Work::Release,
            Apply | Restore | Rotation | CaRotation | Maintenance | RemoveWorker | RemoveControlPlane | DeleteMachine
            | Deletion | Addons | Defragmentation,
        ) => true,
        (Work::Release, SteerRollout | Snapshot | Kubeconfig | EraseEtcd) => false,

        // It waits for turns and claims, and they for the member that it is at.
        (Work::Restore { .. } | Work::Deletion | Work::Defragmentation, Defragmentation) => true,
        (
            Work::Rotation | Work::CaRotation | Work::Maintenance { .. } | Work::Removal { .. } | Work::Move,
            Defragmentation,
        ) => false,
        (
            // A move is an edit, and is rolled out like one.
            Work::Defragmentation | Work::Move,
            Apply | SteerRollout | Snapshot | Restore | Rotation | CaRotation | Maintenance | RemoveWorker
            | RemoveControlPlane | DeleteMachine | Deletion | Addons | Kubeconfig | EraseEtcd,
        ) => false,

        // These would write to an etcd that is about to be replaced, change its members or keys, or erase the way back.
        (
            Work::Restore { .. },
            Apply | Rotation | CaRotation | Maintenance | RemoveControlPlane | Addons | EraseEtcd,
        ) => true,
        // A second restore is the way out of one that has failed. A worker's removal waits for the restore to end.
        (
            Work::Restore { .. },
            SteerRollout | Snapshot | Restore | RemoveWorker | DeleteMachine | Deletion | Kubeconfig,
        ) => false,

        // Its steps are turns of the rollout, so whatever else restarts a node queues with them.
        (Work::Rotation, Rotation) | (Work::CaRotation, CaRotation) | (Work::Maintenance { .. }, Maintenance) => true,
        (Work::Rotation, CaRotation | Maintenance)
        | (Work::CaRotation, Rotation | Maintenance)
        | (Work::Maintenance { .. }, Rotation | CaRotation) => false,
        (
            Work::Rotation | Work::CaRotation | Work::Maintenance { .. },
            Apply | SteerRollout | Snapshot | Restore | RemoveWorker | RemoveControlPlane | DeleteMachine | Deletion
            | Addons | Kubeconfig | EraseEtcd,
        ) => false,

        // One node of a pool leaves at a time, no turn begins in its pool meanwhile, and etcd's claim guards the quorum.
        (
            Work::Removal { .. },
            Apply | SteerRollout | Snapshot | Restore | Rotation | CaRotation | Maintenance | RemoveWorker
            | RemoveControlPlane | DeleteMachine | Deletion | Addons | Kubeconfig | EraseEtcd,
        ) => false,

        (
            Work::Deletion,
            Apply | SteerRollout | Snapshot | Restore | Rotation | CaRotation | Maintenance | RemoveWorker
            | RemoveControlPlane | Addons | Kubeconfig,
        ) => true,
        // Ordering it again retries the resets that failed.
        (Work::Deletion, DeleteMachine | Deletion | EraseEtcd) => false,
    }
}

/// Refuses what the cluster is in no state for.
pub fn admit(cluster: &Cluster, intent: Intent, observed: &Observed) -> Result<(), Problem> {
    use Intent::*;
    let name = &cluster.name;
    let (needs_sound_record, needs_control_plane) = match intent {
        // With its control planes gone, a record from a backup could never be confirmed. The restore sees to that.
        Restore => (cluster.trust != Trust::FromBackup, true),
        SteerRollout | Snapshot | Rotation | CaRotation | Maintenance | Addons | Defragmentation => (true, true),
        RemoveWorker | RemoveControlPlane | DeleteMachine | Release => (true, false),
        // Applying is what thaws a cluster that has been adopted.
        Apply => (cluster.trust != Trust::Adopted || observed.first_ahead(name).is_some(), false),
        Kubeconfig => (false, true),
        Deletion | EraseEtcd => (false, false),
    };
    if needs_sound_record && let Some(why) = observed.frozen(name) {
        return Err(why);
    }
    // The new control plane is made from the manifest, so an edit may be the only way to get it up.
    let is_spared =
        |work: &Work| matches!((work, intent), (Work::Restore { .. }, Apply)) && cluster.is_being_founded_anew();
    if let Some(work) = under_way(cluster).iter().find(|work| excludes(work, intent) && !is_spared(work)) {
        let cause = match work {
            Work::Restore { .. } => "a snapshot of etcd is being restored".into(),
            Work::Rotation => "the encryption key is being rotated".into(),
            Work::CaRotation => "the CAs are being rotated".into(),
            Work::Maintenance { .. } => "nodes are being maintained already".into(),
            Work::Removal { .. } => "nodes are being removed".into(),
            Work::Deletion => format!("cluster {name} is being deleted"),
            Work::Defragmentation => "etcd is being defragmented already".into(),
            Work::Move => "the endpoint is being changed".into(),
            Work::Takeover => format!("cluster {name} is being taken over"),
            Work::Conversion => format!("cluster {name} is being converted"),
            Work::Release => format!("cluster {name} is being released"),
            Work::Repair { node, .. } => format!("{node} is being repaired"),
        };
        return Err(Problem::new(cause).help("see `slipway operation list`"));
    }
    if cluster.is_as_found() && matches!(intent, Rotation | CaRotation) {
        let cause = format!("cluster {name} is managed as it was found, so its keys stay");
        return Err(Problem::new(cause).help("apply its manifest without asFound first"));
    }
    if needs_control_plane && !cluster.live {
        return Err(Problem::new(format!("the control plane of {name} is not up")).help("see `slipway status`"));
    }
    Ok(())
}

/// The part of this work that can still be cancelled, or why none can.
pub fn cancellable(work: &Work, cluster: &Cluster, observed: &Observed) -> Result<Work, Problem> {
    match work {
        // Until a member is granted leave to stop its etcd, the snapshot has only been unpacked beside the real data.
        Work::Restore { .. } if cluster.restore.as_ref().is_some_and(|restore| restore.undo.is_some()) => {
            Ok(work.clone())
        }
        Work::Restore { .. } => Err(Problem::new("etcd is being replaced already").help("see `slipway status`")),
        // No key may go while a Secret could be under it, and finding that out is the rest of the rotation.
        Work::Rotation => Err(Problem::new("a rotation cannot be cancelled, since Secrets may be under either key")
            .help("`slipway rollout pause` holds it")),
        // Until then the new ones have signed nothing, and no node has their keys.
        Work::CaRotation if is_only_trusting(cluster) => {
            admit(cluster, Intent::SteerRollout, observed).map(|()| work.clone())
        }
        Work::CaRotation => Err(Problem::new("the new CAs sign already").help("`slipway rollout pause` holds it")),
        // A node whose turn has begun finishes it, and the others are untouched.
        Work::Maintenance { .. } => admit(cluster, Intent::SteerRollout, observed).map(|()| work.clone()),
        // Until a node is cleared for its reset it has only been drained, and an uncordon undoes that.
        Work::Removal { nodes, scales_down } => {
            if let Some(why) = observed.frozen(&cluster.name) {
                return Err(why);
            }
            let refusal = |name| leaving::refuses_recall(cluster, name, observed);
            let recalled: BTreeSet<NodeName> = nodes.iter().filter(|name| refusal(*name).is_none()).cloned().collect();
            match nodes.first().and_then(refusal) {
                Some(why) if recalled.is_empty() => Err(why),
                _ => Ok(Work::Removal { nodes: recalled, scales_down: *scales_down }),
            }
        }
        Work::Deletion => Err("a deletion cannot be cancelled, since it resets every node at once".into()),
        Work::Move => Err(Problem::new("the manifest has the new endpoint").help("apply the earlier one")),
        Work::Takeover => Err(Problem::new("the cluster is Slipway's already").help("`slipway release` lets go of it")),
        Work::Conversion => Err(Problem::new("the manifest asks for it")
            .help("`slipway rollback` to the last manifest with asFound puts the nodes back")),
        // The control planes get Slipway's settings again, as after any edit.
        Work::Release if cluster.release == Some(Release::Reverting) => {
            admit(cluster, Intent::SteerRollout, observed).map(|()| work.clone())
        }
        Work::Release => {
            Err(Problem::new("the nodes are being let go").help("`slipway import` takes the cluster in again"))
        }
        // Until its key is revoked, the node has at worst been restarted or turned off.
        Work::Repair { node, .. } => match cluster.repair.as_ref().map(|repair| &repair.step) {
            Some(RepairStep::Join { spare }) => Err(format!("{spare} is being taken in already").into()),
            Some(RepairStep::Replace { .. }) => Err(format!("{node} is being replaced already").into()),
            _ if observed.nodes.get(node).is_none_or(|node| node.revoked) => {
                Err(format!("{node} has been declared dead").into())
            }
            _ => Ok(work.clone()),
        },
        // A member that has begun finishes by itself, and counts as down until then.
        Work::Defragmentation => Ok(work.clone()),
    }
}

fn is_only_trusting(cluster: &Cluster) -> bool {
    matches!(cluster.ca_rotation, Some(CaRotation::Trusting(_)))
}

/// The record without work that [`cancellable`] has allowed.
pub(crate) fn cancelled(work: &Work, old: &Cluster) -> Cluster {
    let mut cluster = old.clone();
    match work {
        Work::Restore { .. } => return restore::undone(old),
        Work::Maintenance { .. } => {
            let nodes = cluster.rollout.maintenance.take().map(|maintenance| maintenance.nodes).unwrap_or_default();
            cluster.revise(|name, member| nodes.contains(name) && member.leaving.is_none());
        }
        Work::Removal { nodes, .. } => {
            nodes.iter().for_each(|name| leaving::recall(&mut cluster, name));
            cluster.revise(|name, _| nodes.contains(name));
        }
        Work::CaRotation => authorities::enter(&mut cluster, None),
        Work::Defragmentation => return Change::Defragment(None).apply(old),
        Work::Repair { node, .. } => {
            (cluster.repair, cluster.etcd_epoch) = (None, old.etcd_epoch + 1);
            cluster.left_alone.insert(node.clone(), None);
        }
        Work::Release => return crate::takeover::release::with_release(old, None),
        Work::Rotation | Work::Deletion | Work::Move | Work::Takeover | Work::Conversion => {}
    }
    cluster
}

pub(crate) fn cancel(cluster: &Cluster, work: Work, outcome: OperationOutcome, reason: &str) -> Change {
    /// Of the reason that the record keeps.
    const MAX_REASON: usize = 2000;
    let (kind, subject) = (Kind::of(&work).noun(), ledger::subject(&work, cluster));
    let when = match work {
        Work::Restore { .. } => " before it touched etcd",
        Work::Maintenance { .. } => " before it began there",
        Work::CaRotation => " before the new ones signed anything",
        Work::Repair { .. } if cluster.repair.as_ref().is_some_and(Repair::has_its_power) => ", and its VM may be off",
        Work::Repair { .. }
        | Work::Removal { .. }
        | Work::Rotation
        | Work::Deletion
        | Work::Defragmentation
        | Work::Move
        | Work::Takeover
        | Work::Conversion
        | Work::Release => "",
    };
    let (summary, reason) = (format!("the {kind} of {subject} was cancelled{when}"), shorten(reason, MAX_REASON));
    Change::Cancel { work, outcome, summary, reason }
}

/// What becomes of an operation that was under way when a backup was taken, once that is restored.
pub(crate) enum AfterBackup {
    /// It goes on when the nodes have confirmed the record.
    GoesOn,
    /// It may have ended or been cancelled since. So it keeps the cluster frozen, for this reason, and `adopt` drops it.
    Dropped(String),
}

pub(crate) fn after_backup(work: &Work, cluster: &Cluster) -> AfterBackup {
    AfterBackup::Dropped(match work {
        Work::CaRotation if is_only_trusting(cluster) => {
            "the CAs were to be replaced, and every kubeconfig ended".into()
        }
        // Had it got any further, a control plane would hold newer commands, and the cluster would stay frozen.
        Work::Rotation | Work::CaRotation | Work::Move | Work::Defragmentation | Work::Takeover => {
            return AfterBackup::GoesOn;
        }
        Work::Conversion => "the nodes were being converted, which may have been put back since".into(),
        Work::Release => "the cluster was being released".into(),
        Work::Repair { node, .. } => format!("{node} was being repaired"),
        Work::Restore { .. } => "a snapshot of etcd was being restored".into(),
        Work::Maintenance { .. } => "nodes were to be maintained".into(),
        Work::Removal { .. } => {
            format!("{} was being taken out, and would be drained and reset", ledger::subject(work, cluster))
        }
        Work::Deletion => "the cluster was being deleted, and every node would be reset".into(),
    })
}

/// Of one that is under way.
fn phase(work: &Work, cluster: &Cluster, observed: &Observed) -> Phase {
    let rollout = &cluster.rollout;
    match work {
        Work::Deletion => Phase::Deleting,
        _ if observed.is_frozen(cluster) => Phase::Waiting,
        Work::Restore { .. } if cluster.restore.as_ref().is_some_and(|restore| restore.undo.is_some()) => {
            Phase::Unpacking
        }
        Work::Restore { .. } => Phase::Restoring,
        _ if cluster.restore.is_some() => Phase::Waiting,
        Work::Rotation => match cluster.rotation {
            Some(Rotation::Adding) => Phase::AddingKey,
            Some(Rotation::Switching) => Phase::SwitchingKey,
            Some(Rotation::Rewriting) => Phase::RewritingSecrets,
            Some(Rotation::Retiring) | None => Phase::RetiringKey,
        },
        Work::CaRotation => match cluster.ca_rotation {
            Some(CaRotation::Trusting(_)) => Phase::TrustingCas,
            Some(CaRotation::Switching) => Phase::SwitchingCas,
            Some(CaRotation::RenewingTokens | CaRotation::Reissuing | CaRotation::Settling(_)) => Phase::Reissuing,
            Some(CaRotation::Retiring | CaRotation::Purging) | None => Phase::RetiringCas,
        },
        Work::Maintenance { .. } if rollout.turns.keys().any(|name| cluster.maintenance_of(name).is_some()) => {
            Phase::Maintaining
        }
        Work::Move if cluster.endpoint_move.as_ref().is_some_and(|moving| moving.is_switched) => {
            Phase::SwitchingEndpoint
        }
        Work::Move => Phase::AddingEndpoint,
        Work::Repair { .. } => match cluster.repair.as_ref().map(|repair| &repair.step) {
            Some(RepairStep::Waiting | RepairStep::FindSpare) | None => Phase::Waiting,
            Some(RepairStep::RestartServices) => Phase::Restarting,
            Some(RepairStep::Reboot { .. }) => Phase::Rebooting,
            Some(RepairStep::PowerOff | RepairStep::PowerOn | RepairStep::Undo { .. }) => Phase::CyclingPower,
            Some(RepairStep::Fence) => Phase::Fencing,
            Some(RepairStep::Replace { .. } | RepairStep::Join { .. }) => Phase::Replacing,
        },
        Work::Takeover => Phase::TakingOver,
        Work::Conversion => Phase::Converting,
        Work::Release if cluster.release == Some(Release::Reverting) => Phase::Reverting,
        Work::Release => Phase::LettingGo,
        Work::Defragmentation if cluster.is_defragmenting_a_member() => Phase::Defragmenting,
        Work::Maintenance { .. } | Work::Defragmentation => Phase::Waiting,
        Work::Removal { nodes, .. } => {
            let is_going = |name| {
                leaving::is_cleared(cluster, name, observed)
                    || cluster.members.get(name).is_some_and(|member| member.leaving == Some(Leaving::Dead))
            };
            if nodes.iter().any(is_going) {
                Phase::Leaving
            } else if nodes.iter().any(|name| observed.drains.contains_key(name)) {
                Phase::Draining
            } else {
                Phase::Waiting
            }
        }
    }
}
