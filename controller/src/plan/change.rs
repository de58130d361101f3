//! The changes that the planner makes to a cluster's own record.

use slipway_messages::values::NodeName;
use uuid::Uuid;

use super::{
    lapses::Order,
    machines::{Note, note_departure},
};
use crate::store::{
    made::VmPhase,
    records::{Cluster, Trust},
    upkeep::{Rotation, Turn, Uploaded},
};

#[derive(Debug, PartialEq)]
pub enum Change {
    Live,
    ClaimEtcd(Option<NodeName>),
    /// This leaver is past recall.
    Clear(NodeName),
    Drop(NodeName),
    /// With what an operator is to be told.
    CallOff(Order, String),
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
    Rotate(Option<Rotation>),
    Restored,
    /// The whole record, as a pass over its machines and zones has left it.
    Machines(Box<Cluster>, Vec<Note>),
}

impl Change {
    pub fn apply(&self, old: &Cluster) -> Cluster {
        let mut cluster = old.clone();
        let is_control_plane = |node: &NodeName| old.members.get(node).is_some_and(|member| member.is_control_plane());
        match self {
            Self::Live => cluster.live = true,
            Self::ClaimEtcd(node) => (cluster.etcd_claim, cluster.etcd_epoch) = (node.clone(), old.etcd_epoch + 1),
            Self::Drop(node) => {
                cluster = Self::EndTurn(node.clone()).apply(old);
                let how = cluster.members.remove(node).and_then(|member| member.leaving);
                note_departure(&mut cluster, node, how);
                cluster.spare_maintenance(node);
                cluster.rollout.cleared.remove(node);
                if cluster.made.machines.get(node).is_none_or(|vm| vm.phase != VmPhase::Retained) {
                    cluster.rollout.forfeited.remove(node);
                }
                cluster.revision += 1;
            }
            Self::Clear(node) => drop(cluster.rollout.cleared.insert(node.clone())),
            Self::CallOff(order, what) => {
                match order {
                    Order::Restore => cluster = super::restore::undone(old),
                    Order::Maintenance => cluster = super::without_maintenance(old),
                    Order::Removal(nodes) => {
                        for node in nodes {
                            cluster.members.entry(node.clone()).and_modify(|member| member.leaving = None);
                            cluster.rollout.forfeited.remove(node);
                        }
                        cluster.revise(|name, _| nodes.contains(name));
                    }
                }
                cluster.rollout.called_off = Some(what.clone());
            }
            Self::Machines(next, _) => cluster = (**next).clone(),
            Self::Confirm => cluster.trust = Trust::Sound,
            Self::BeginTurns(turns) => {
                cluster.rollout.last_turn += 1;
                cluster.rollout.turns.extend(turns.iter().cloned());
                cluster.etcd_epoch += u64::from(turns.iter().any(|(node, _)| is_control_plane(node)));
            }
            Self::Fail(node, why) => {
                cluster.rollout.stopped.get_or_insert_with(|| format!("{node}: {why}"));
                cluster.rollout.turns.entry(node.clone()).and_modify(|turn| turn.has_failed = true);
            }
            Self::EndTurn(node) => {
                let had_one = cluster.rollout.turns.remove(node).is_some();
                cluster.etcd_epoch += u64::from(had_one && is_control_plane(node));
            }
            Self::BeginUpload => cluster.rollout.must_upload = true,
            Self::Uploaded(uploaded, joiners) => {
                (cluster.uploaded, cluster.rollout.must_upload) = ((**uploaded).clone(), false);
                cluster.revise(|name, _| joiners.contains(name));
            }
            Self::Maintained(node, id) => {
                if old.rollout.maintenance.as_ref().is_some_and(|maintenance| maintenance.id == *id) {
                    cluster.spare_maintenance(node);
                }
            }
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
            Self::Restored => {
                (cluster.restore, cluster.etcd_claim, cluster.etcd_epoch) = (None, None, old.etcd_epoch + 1);
                cluster.rollout.turns.retain(|node, _| !is_control_plane(node));
                cluster.revise(|_, _| true);
            }
        }
        cluster
    }
}
