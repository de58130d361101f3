//! The operator of a history. Each order goes through the function that the API calls.

use super::*;

impl History {
    pub(super) fn apply(&mut self) {
        self.try_to_apply().ok();
    }

    pub(super) fn try_to_apply(&mut self) -> Result<Plan, String> {
        let Desired { control_planes, workers, minor, flag, is_bad } = self.desired;
        // A cluster that is founded anew takes the manifest's settings at once, and the model's kubeadm cannot fail by them.
        let is_bad = is_bad && !self.world.cluster().is_being_founded_anew();
        let flags = format!("{{{}: {flag}}}", if is_bad { BAD_FLAG } else { "v" });
        let (driver, repair, nodes) = match self.hypervisor {
            Some(_) => {
                ("infrastructure: {exec: {program: p}}\n", ", repair: {after: 30s}", Hypervisor::manifest_of_pool())
            }
            None => ("", "", "selector: {role: w}".into()),
        };
        let spec = format!(
            "{driver}endpoint: {{host: api.example}}\ncontrolPlane: {{replicas: {control_planes}, selector: {{role: cp}}{repair}}}
kubeadm: {{clusterConfiguration: {{etcd: {{local: {{extraArgs: {flags}}}}}}}}}
pools: [{{name: w, replicas: {workers}, {nodes}, maxUnavailable: {}, kubeletExtraArgs: {{v: {flag}}}}}]",
            self.truth.max_unavailable + usize::from(self.planted == Some(Fault::OneMoreUnavailable))
        );
        // It is refused while too few nodes are free, or an upgrade is unfinished.
        let named = self.name_volumes();
        self.world.store_plan_giving_up(&format!("v1.{minor}.3"), &spec, &named)
    }

    /// For an order: all that there are, unless the operator forgets to.
    pub(super) fn name_volumes(&mut self) -> BTreeSet<String> {
        self.list_volumes();
        let named = if self.fault(3) { BTreeSet::new() } else { self.truth.volumes.keys().cloned().collect() };
        self.truth.given_up.extend(named.clone());
        named
    }

    /// As `slipway etcd restore` does, until etcd is touched.
    pub(super) fn follow_restore(&mut self) {
        let cluster = self.world.cluster();
        match cluster.restore.as_ref() {
            Some(restore) if restore.undo.is_some() => {
                self.followed = Some(restore.token);
                if status(&cluster, &self.world.0).phase == ClusterPhase::Stuck {
                    self.truth.failed_restores.insert(restore.token);
                }
            }
            standing => {
                let ended = self.followed.take().filter(|token| standing.is_none_or(|restore| restore.token != *token));
                self.truth.failed_restores.extend(ended);
            }
        }
    }

    pub(super) fn edit(&mut self) {
        let desired = &mut self.desired;
        match self.random.random_range(0..6) {
            0 => desired.control_planes = self.random.random_range(0..3) * 2 + 1,
            1 => desired.workers = self.random.random_range(0..4),
            2 => desired.minor = self.world.cluster().spec.kubernetes_version.minor() as u8 + 1,
            // Before that, kubeadm itself would fail.
            3 => desired.is_bad = self.truth.is_initialized && !desired.is_bad,
            _ => (desired.flag, desired.is_bad) = (desired.flag + 1, false),
        }
        self.apply();
    }

    /// Most orders are refused at some moment or other.
    pub(super) fn give(&mut self, order: Order) {
        let (seen, Ok(decision)) = (self.world.0.clone(), self.world.decide(order)) else { return };
        decision.actions.into_iter().for_each(|action| self.carry_out(action, &seen));
    }

    /// Only while etcd has the members that it will have afterwards, so that the model need not replace it.
    pub(super) fn order_restore(&mut self) {
        let cluster = self.world.cluster();
        let is_whole = cluster.etcd_claim.is_none()
            && cluster
                .control_planes()
                .all(|(name, member)| member.leaving.is_none() && self.world.0.nodes[name].has_joined(&cluster));
        if is_whole {
            let (snapshot, token) =
                (snapshot_of(&cluster, Reason::Requested).into(), Uuid::from_u128(self.random.random()));
            // It is taken away again, or it would count as the one that an upgrade waits for.
            let id: Name = "old".parse().unwrap();
            self.world.0.snapshots.insert(id.clone(), snapshot);
            self.give(Order::Restore { id: id.clone(), dead: BTreeSet::new(), onto: None, token });
            self.world.0.snapshots.remove(&id);
        }
    }

    /// Every control plane is destroyed at once, whatever was under way, if there is a machine to restore the cluster on.
    pub(super) fn lose_the_control_plane(&mut self) {
        let (cluster, before, id) = (self.world.cluster(), self.world.0.clone(), "old".parse::<Name>().unwrap());
        let dead: BTreeSet<_> = cluster.control_planes().map(|(name, _)| name.clone()).collect();
        self.world.0.snapshots.insert(id.clone(), snapshot_of(&cluster, Reason::Requested).into());
        dead.iter().for_each(|name| self.world.node(name.as_str()).presence = Presence::Offline);
        // The model's agents are those of the first release, which probe nothing, and cannot found an etcd.
        let spare = NODES
            .iter()
            .filter(|node| !cluster.members.contains_key(&name(node)) && before.nodes.contains_key(&name(node)));
        spare.for_each(|node| self.world.reported(node).agent.network = Some(String::new()));
        self.world.0.apis.clear();
        let token = Uuid::from_u128(self.random.random());
        let decided = self.world.decide(Order::Restore { id, dead: dead.clone(), onto: None, token });
        self.world.0 = before;
        let Ok(decision) = decided else { return };
        decision.actions.into_iter().for_each(|action| self.world.carry_out(action));
        self.truth.etcd.clear();
        for name in &dead {
            self.truth.volumes.retain(|_, node| node != name);
            self.truth.kube_nodes.remove(name);
            self.truth.cordoned.remove(name);
            self.enrol(name);
        }
        self.crash();
    }

    pub(super) fn remove(&mut self, node: &NodeName) {
        let cluster = self.world.cluster();
        if !cluster.members.contains_key(node) && self.is_vm(node) {
            return self.give(Order::DeleteMachine { machine: node.clone(), given_up: BTreeSet::new() });
        } else if !cluster.members.contains_key(node) {
            return self.enrol(node);
        } else if self.world.0.nodes[node].is_ahead() {
            // The manual would have the operator delete its Node and its member of etcd by hand.
            return;
        }
        let how = if self.truth.machines[node].is_dead { Leaving::Dead } else { Leaving::Removed };
        let (given_up, etcd) = (self.name_volumes(), self.look_at_etcd());
        self.give(Order::Remove { node: node.clone(), how, given_up, etcd });
    }

    pub(super) fn order(&mut self) {
        let (cluster, observed) = (self.world.cluster(), &self.world.0);
        let nodes = cluster.members.keys().filter(|name| observed.nodes[*name].has_joined(&cluster)).cloned().collect();
        let (id, script) = (Uuid::from_u128(self.random.random()), Some(String::from("true").into()));
        let order = match self.random.random_range(0..8) {
            0 => Order::Pause,
            1..3 => Order::Resume,
            3 => Order::Retry,
            4 => Order::RotateKey(id.to_string().into()),
            5 => Order::Cancel(Cancellation::Maintenance),
            6 => Order::Defragment,
            _ => Order::Maintain(Maintenance {
                unchecked: false,
                if_required: false,
                id,
                script,
                timeout: Period::seconds(1),
                reboots: true,
                nodes,
                author: None,
            }),
        };
        self.give(order);
    }

    pub(super) fn rotate_cas(&mut self) {
        let earlier = &self.world.cluster().keys.authorities.cross_signed;
        let successors = authorities(self.random.random_range(1..u32::MAX), earlier);
        self.give(Order::RotateCa(successors.into()));
    }

    /// Any one that is under way. It is taken just if the list says that it would be.
    pub(super) fn cancel_operation(&mut self) {
        let all = operations(&self.world.cluster(), &self.world.0);
        let Some(chosen) = all.iter().filter(|operation| operation.outcome.is_none()).choose(&mut self.random) else {
            return;
        };
        let order = || Order::Cancel(Cancellation::Operation(chosen.id.clone()));
        assert_eq!(self.world.decide(order()).is_ok(), chosen.cancellable, "the list is wrong about {chosen:?}");
        self.give(order());
    }
}
