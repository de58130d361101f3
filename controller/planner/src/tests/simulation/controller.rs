//! The controllers of a history: what they see, and how they carry out what the planner says.

use super::*;

impl History {
    pub(super) fn list_volumes(&mut self) {
        if self.world.0.apis.contains_key(&Uuid::max()) {
            let volumes = self.truth.volumes.iter().map(|(volume, node)| local_volume(volume, node.as_str()));
            self.world.list_volumes(if self.planted == Some(Fault::VolumesAreHidden) {
                Vec::new()
            } else {
                volumes.collect()
            });
        }
    }

    pub(super) fn look_at_etcd(&self) -> EtcdView {
        let mut view = EtcdView { epoch: self.world.cluster().etcd_epoch, ..EtcdView::default() };
        let is_misled = self.planted == Some(Fault::EveryMemberLooksHealthy);
        if self.truth.has_quorum_without(None) {
            let healthy = self.truth.machines.iter().filter(|(_, machine)| is_misled || self.truth.is_healthy(machine));
            view.healthy = healthy.map(|(name, machine)| (machine.address.unwrap(), name.clone())).collect();
            view.members = self.truth.etcd.clone();
        }
        view
    }

    pub(super) fn observe(&mut self) {
        let look = Some(self.look_at_etcd());
        let late = std::mem::replace(&mut self.look, look);
        self.world.0.etcds.extend(late.map(|view| (Uuid::max(), Arc::new(view))));
        let nodes = self.truth.kube_nodes.iter().map(|(name, uid)| {
            let ready = self.truth.machines.get(name).is_some_and(|machine| machine.is_node && machine.is_up());
            let (uid, cordoned) = (Some(uid.to_string()), self.truth.cordoned.contains(name));
            let before = self.world.0.apis.get(&Uuid::max()).and_then(|view| view.nodes.get(name.as_str()));
            let since = before.filter(|before| before.ready == ready).map_or(self.world.0.now, |before| before.since);
            (name.to_string(), Arc::new(KubeNode { uid, ready, cordoned, since, ..kube_node(name.as_str()) }))
        });
        let storage = self.world.0.apis.get(&Uuid::max()).and_then(|view| view.storage.clone());
        let view = Arc::new(ApiView { nodes: nodes.collect(), storage, ..ApiView::default() });
        self.world.0.apis.extend(self.world.cluster().live.then_some((Uuid::max(), view)));
    }

    /// The writes of the second controller fail unless the record is still the one that it saw.
    pub(super) fn reconcile_as_rival(&mut self) {
        let Some(seen) = self.rival.replace(self.world.0.clone()) else { return };
        let mut cluster = seen.clusters.values().next().unwrap().clone();
        for action in advance(&cluster.clone(), &seen) {
            match &action {
                Action::Assign(node, _) => {
                    let (then, Some(now)) = (&seen.nodes[node], self.world.0.nodes.get(node)) else { return };
                    if then.assigned != now.assigned || !Arc::ptr_eq(&then.record, &now.record) {
                        return;
                    }
                }
                Action::Record(change) if cluster == self.world.cluster() => {
                    cluster = change.record(Some(&cluster), self.world.0.now).unwrap().into()
                }
                Action::Record(_) => return,
                Action::RemoveEtcdMember { .. } if *seen.etcds[&Uuid::max()] == self.look_at_etcd() => {}
                Action::DeleteNode(_) => {}
                _ => continue,
            }
            self.carry_out(action, &seen);
        }
    }

    pub(super) fn reconcile(&mut self) {
        let (cluster, seen) = (self.world.cluster(), self.world.0.clone());
        let is_wanted = |name: &NodeName| {
            cluster.rollout.turns.contains_key(name)
                || cluster.members.get(name).is_some_and(|member| member.leaving.is_some())
        };
        self.world.0.drains.retain(|name, _| is_wanted(name));
        if matches!(cluster.ca_rotation, Some(CaRotation::Settling(_))) {
            self.world.0.now += jiff::SignedDuration::from_secs(30);
        }
        for action in advance(&cluster, &seen) {
            let action = self.with_planted_fence(action);
            if self.fault(60) {
                return self.crash();
            } else if let Action::Revoke(node) = &action {
                self.check_fenced(node);
            }
            self.carry_out(action, &seen);
        }
    }

    /// The controller keeps only what it has stored.
    pub(super) fn crash(&mut self) {
        let observed = &mut self.world.0;
        observed.drivers = Drivers { since: observed.now, ..Drivers::default() };
        (observed.etcds, observed.apis, observed.drains, observed.rewrites, observed.outcomes, self.look) =
            Default::default();
    }

    pub(super) fn carry_out(&mut self, action: Action, seen: &Observed) {
        let Some(action) = self.with_planted_fault(action) else { return };
        let cluster = self.world.cluster();
        match action {
            Action::RemoveEtcdMember { id, .. } => self.truth.etcd.retain(|member| member.id != id),
            Action::DeleteNode(node) => {
                let uid = &seen.kube_node(&cluster, &node).unwrap().uid;
                if self.truth.kube_nodes.get(&node).map(u64::to_string) == *uid {
                    self.truth.kube_nodes.remove(&node);
                    self.truth.cordoned.remove(&node);
                }
            }
            Action::Drain(node) => {
                let is_draining = |(other, member): (&NodeName, &Member)| {
                    *other != node
                        && member.leaving.is_some_and(|how| how != Leaving::Dead)
                        && member.pool == cluster.members[&node].pool
                        && self.world.0.drains.get(other).is_some_and(|drain| drain.waiting_for.is_some())
                };
                let leaves = cluster.members[&node].leaving.is_some();
                assert!(!leaves || !cluster.members.iter().any(is_draining), "two nodes of a pool leave at once");
                let waiting_for = self.fault(2).then(String::new);
                self.truth.cordoned.extend(self.truth.kube_nodes.contains_key(&node).then(|| node.clone()));
                self.world.0.drains.insert(node, Drain { since: self.world.0.now, at: self.world.0.now, waiting_for });
                // The watch shows the cordon before the drain has ended.
                self.observe_cordons();
            }
            Action::Revoke(node) => self.world.node(node.as_str()).revoked = true,
            Action::Drive(job) => self.drive(job),
            Action::Remedy { node, remedy, mark } => self.try_remedy(&node, &remedy, mark),
            Action::ListVolumes => self.list_volumes(),
            Action::Uncordon(node) => {
                self.truth.cordoned.remove(&node);
                self.world.0.drains.remove(&node);
            }
            Action::Snapshot(reason) => {
                self.truth.has_snapshot = self.planted != Some(Fault::SnapshotIsNotTaken);
                self.world.0.snapshots.insert("s".parse().unwrap(), Arc::new(snapshot_of(&cluster, reason)));
            }
            Action::Defragment { node, mark } => {
                let is_alone = self.truth.etcd.len() == 1;
                assert!(
                    is_alone || self.truth.has_quorum_without(Some(&node)),
                    "defragmenting {node} costs the quorum"
                );
                let outcome = if self.fault(4) { Err(String::new()) } else { Ok(()) };
                self.world.0.outcomes.insert(mark, outcome);
            }
            Action::UpdateTrust { mark } => {
                let outcome = if self.fault(4) { Err(String::new()) } else { Ok(()) };
                self.world.0.outcomes.insert(mark, outcome);
            }
            Action::RewriteSecrets => {
                self.truth.keys_in_use.clear();
                self.world.0.rewrites.insert(Uuid::max(), Ok(cluster.rewrite_mark()));
            }
            Action::Record(Change::Drop(node)) => {
                self.world.carry_out(Action::Record(Change::Drop(node.clone())));
                self.world.0.drains.remove(&node);
                if !self.is_vm(&node) && self.world.0.nodes[&node].revoked {
                    self.enrol(&node);
                }
            }
            action => self.world.carry_out(action),
        }
    }

    pub(super) fn observe_cordons(&mut self) {
        for (name, found) in self.world.0.apis.values_mut().flat_map(|view| &mut Arc::make_mut(view).nodes) {
            Arc::make_mut(found).cordoned = self.truth.cordoned.iter().any(|other| other.as_str() == name);
        }
    }
}
