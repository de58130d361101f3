//! The store is lost, and comes back as it was at some earlier moment.

use super::*;

pub struct Backup {
    observed: Observed,
    machines_made: u8,
}

impl History {
    pub(super) fn back_up(&mut self) {
        self.backup = Some(Backup { observed: self.world.0.clone(), machines_made: self.machines_made });
    }

    /// Only while the cluster has the members and the version that the backup knows, and no node is in the midst of a
    /// change. Otherwise the manual has the operator see to that by hand first, which the model cannot.
    pub(super) fn return_to_backup(&mut self) {
        let Some(Backup { observed: then, machines_made }) = &self.backup else { return };
        let (old, now) = (then.clusters.values().next().unwrap(), self.world.cluster());
        let is_at_rest = |name| {
            let node = &self.world.0.nodes[name];
            node.has_joined(&now)
                && !node.is_resetting()
                && node.progress().is_some_and(Progress::is_complete)
                && !self.truth.machines[name].is_dead
        };
        let is_known = |(name, member): (&NodeName, &Member)| {
            old.members.get(name).is_some_and(|known| known.since == member.since)
        };
        let is_recoverable = *machines_made == self.machines_made
            && then.nodes.keys().eq(self.world.0.nodes.keys())
            && old.members.len() == now.members.len()
            && now.members.iter().all(is_known)
            && now.members.keys().all(is_at_rest)
            && old.spec.kubernetes_version == now.spec.kubernetes_version
            && (now.rollout.turns.is_empty() && now.rollout.cleared.is_empty() && now.restore.is_none());
        if !is_recoverable {
            return;
        }
        let (then, mut cluster) = (then.clone(), (**old).clone());
        if self.planted != Some(Fault::BackupIsTrusted) {
            cluster.distrust();
        }
        for (name, node) in &mut self.world.0.nodes {
            (node.assigned, node.kubeadm_granted) =
                (then.nodes[name].assigned.clone(), then.nodes[name].kubeadm_granted);
        }
        // These destroy nothing.
        let may_come_back = |work: &Work| matches!(work, Work::Rotation | Work::Defragmentation);
        let orders =
            cluster.operations.iter().filter(|operation| operation.end.is_none() && !may_come_back(&operation.work));
        self.orders_of_backup.extend(orders.map(|operation| operation.id.clone()));
        self.world.0.clusters.insert(cluster.name.clone(), cluster.into());
        (self.rival, self.followed) = (None, None);
        self.crash();
    }

    pub(super) fn adopt(&mut self) {
        let ahead = self.world.0.nodes.iter().filter(|(_, node)| node.is_ahead());
        let held = ahead.filter_map(|(name, _)| Some((name.clone(), self.truth.machines[name].assignment.clone()?)));
        self.give(Order::Adopt(held.collect()));
    }

    pub(super) fn check_orders_of_backup(&self) {
        let cluster = self.world.cluster();
        let mut open = cluster.operations.iter().filter(|operation| operation.end.is_none());
        // A rotation that the nodes had gone on with is to be finished.
        let is_begun =
            |work: &Work| *work == Work::CaRotation && !matches!(cluster.ca_rotation, Some(CaRotation::Trusting(_)));
        let is_back = open.any(|operation| self.orders_of_backup.contains(&operation.id) && !is_begun(&operation.work));
        assert!(!is_back || self.world.0.is_frozen(&cluster), "an order comes back with a backup");
    }
}
