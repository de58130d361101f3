//! Seeded histories for the real planner, with crashes, a second controller that is behind, late, lost and repeated
//! messages, failed joins and restores, dead machines, new volumes, and edits and orders at any moment. No rule is ever broken, and each history
//! converges once its faults stop.

use std::sync::atomic::{AtomicU64, Ordering};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IteratorRandom};
use slipway_messages::values::Period;

use super::{
    machines::{BAD_FLAG, Machine, Truth},
    *,
};
use crate::store::{
    records::{Leaving, Member},
    upkeep::{Maintenance, Reason, Roll, Snapshot},
};

const NODES: [&str; 8] = ["cp1", "cp2", "cp3", "cp4", "cp5", "w1", "w2", "w3"];

/// What the operator's manifest says.
#[derive(Clone, Copy, Debug)]
struct Wish {
    control_planes: usize,
    workers: usize,
    minor: u8,
    /// The value of a flag of etcd's and of the workers' kubelets.
    flag: u8,
    is_bad: bool,
}

struct History {
    world: World,
    truth: Truth,
    random: StdRng,
    has_faults: bool,
    wish: Wish,
    /// A look at etcd that has been taken, and has yet to reach the planner.
    look: Option<EtcdView>,
    /// What a second controller has seen, and has yet to act on.
    rival: Option<Observed>,
    /// The restore that a command waits to see begun.
    followed: Option<Uuid>,
    machines_made: u8,
}

impl History {
    fn new(seed: u64) -> Self {
        let (world, mut truth, mut random) = (World::new(&[]), Truth::default(), StdRng::seed_from_u64(seed));
        truth.max_unavailable = random.random_range(1..3);
        let wish = Wish { control_planes: 3, workers: 3, minor: 34, flag: 0, is_bad: false };
        let mut history = Self {
            world,
            truth,
            random,
            has_faults: true,
            wish,
            look: None,
            rival: None,
            followed: None,
            machines_made: 0,
        };
        NODES.iter().for_each(|node| history.enrol(&name(node)));
        history.apply();
        history
    }

    fn fault(&mut self, one_in: u32) -> bool {
        self.has_faults && self.random.random_ratio(1, one_in)
    }

    fn enrol(&mut self, node: &NodeName) {
        self.machines_made += 1;
        self.truth.lose_volumes_of(node);
        let address: ipnet::IpNet = format!("192.0.2.{}/24", self.machines_made).parse().unwrap();
        self.world.enrol(node.as_str(), node.as_str().trim_end_matches(char::is_numeric));
        self.world.reported(node.as_str()).facts.nics[0].addresses = vec![address];
        self.truth.machines.insert(node.clone(), Machine { address: Some(address.addr()), ..Machine::default() });
    }

    fn apply(&mut self) {
        let Wish { control_planes, workers, minor, flag, is_bad } = self.wish;
        let flags = format!("{{{}: {flag}}}", if is_bad { BAD_FLAG } else { "v" });
        let spec = format!(
            "endpoint: {{host: api.example}}\ncontrolPlane: {{replicas: {control_planes}, selector: {{role: cp}}}}
kubeadm: {{clusterConfiguration: {{etcd: {{local: {{extraArgs: {flags}}}}}}}}}
pools: [{{name: w, replicas: {workers}, selector: {{role: w}}, maxUnavailable: {}, kubeletExtraArgs: {{v: {flag}}}}}]",
            self.truth.max_unavailable
        );
        // It is refused while too few nodes are free, or an upgrade is unfinished.
        let named = self.name_volumes();
        self.world.store_plan_giving_up(&format!("v1.{minor}.3"), &spec, &named).ok();
    }

    fn list_volumes(&mut self) {
        if self.world.0.apis.contains_key(&Uuid::max()) {
            let volumes = self.truth.volumes.iter().map(|(volume, node)| local_volume(volume, node.as_str()));
            self.world.list_volumes(volumes.collect());
        }
    }

    /// For an order: all that there are, unless the operator forgets to.
    fn name_volumes(&mut self) -> BTreeSet<String> {
        self.list_volumes();
        let named = if self.fault(3) { BTreeSet::new() } else { self.truth.volumes.keys().cloned().collect() };
        self.truth.given_up.extend(named.clone());
        named
    }

    /// For a pod, so only on a node that has not been drained.
    fn make_volume(&mut self, node: &NodeName) {
        let (cluster, machine) = (self.world.cluster(), &self.truth.machines[node]);
        let is_drained = self.truth.cordoned.contains(node)
            && self.world.0.drains.get(node).is_none_or(|drain| drain.waiting_for.is_none());
        let has_pods = machine.is_node && machine.is_up() && self.world.0.kube_node(&cluster, node).is_some();
        if has_pods && !is_drained && self.world.0.nodes[node].has_joined(&cluster) {
            self.truth.volumes.insert(format!("pv-{}", self.random.random::<u32>()), node.clone());
        }
    }

    /// Only while etcd has the members that it will have afterwards, so that the model need not replace it.
    fn order_restore(&mut self) {
        let (cluster, observed) = (self.world.cluster(), &self.world.0);
        let is_whole = cluster.etcd_claim.is_none()
            && cluster
                .control_planes()
                .all(|(name, member)| member.leaving.is_none() && observed.nodes[name].has_joined(&cluster));
        let (id, snapshot) = ("s".parse().unwrap(), snapshot_of(&cluster, Reason::Requested));
        let token = Uuid::from_u128(self.random.random());
        let next = may_order(&cluster, observed)
            .and_then(|()| restore(&cluster, (&id, &snapshot), &BTreeSet::new(), token, observed));
        next.into_iter().filter(|_| is_whole).for_each(|cluster| self.world.store(cluster));
    }

    /// As `slipway etcd restore` does, until etcd is touched.
    fn follow_restore(&mut self) {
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

    fn look_at_etcd(&self) -> EtcdView {
        let mut view = EtcdView { epoch: self.world.cluster().etcd_epoch, ..EtcdView::default() };
        if self.truth.has_quorum_without(None) {
            let healthy = self.truth.machines.iter().filter(|(_, machine)| self.truth.is_healthy(machine));
            view.healthy = healthy.map(|(name, machine)| (machine.address.unwrap(), name.clone())).collect();
            view.members = self.truth.etcd.clone();
        }
        view
    }

    fn observe(&mut self) {
        let look = Some(self.look_at_etcd());
        let late = std::mem::replace(&mut self.look, look);
        self.world.0.etcds.extend(late.map(|view| (Uuid::max(), Arc::new(view))));
        let nodes = self.truth.kube_nodes.iter().map(|(name, uid)| {
            let ready = self.truth.machines.get(name).is_some_and(|machine| machine.is_node && machine.is_up());
            let (uid, cordoned) = (Some(uid.to_string()), self.truth.cordoned.contains(name));
            (name.to_string(), Arc::new(KubeNode { uid, ready, cordoned, ..kube_node(name.as_str()) }))
        });
        let storage = self.world.0.apis.get(&Uuid::max()).and_then(|view| view.storage.clone());
        let view = Arc::new(ApiView { nodes: nodes.collect(), storage, ..ApiView::default() });
        self.world.0.apis.extend(self.world.cluster().live.then_some((Uuid::max(), view)));
    }

    /// The writes of the second controller fail unless the record is still the one that it saw.
    fn reconcile_as_rival(&mut self) {
        let Some(seen) = self.rival.replace(self.world.0.clone()) else { return };
        let mut cluster = seen.clusters.values().next().unwrap().clone();
        for action in advance(&cluster.clone(), &seen) {
            match &action {
                Action::Assign(node, _) => {
                    let (then, now) = (&seen.nodes[node], &self.world.0.nodes[node]);
                    if then.assigned != now.assigned || !Arc::ptr_eq(&then.record, &now.record) {
                        return;
                    }
                }
                Action::Record(change) if cluster == self.world.cluster() => cluster = change.apply(&cluster).into(),
                Action::Record(_) => return,
                Action::RemoveEtcdMember { .. } if *seen.etcds[&Uuid::max()] == self.look_at_etcd() => {}
                Action::DeleteNode(_) => {}
                _ => continue,
            }
            self.carry_out(action, &seen);
        }
    }

    fn reconcile(&mut self) {
        let (cluster, seen) = (self.world.cluster(), self.world.0.clone());
        let is_wanted = |name: &NodeName| {
            cluster.rollout.turns.contains_key(name)
                || cluster.members.get(name).is_some_and(|own| own.leaving.is_some())
        };
        self.world.0.drains.retain(|name, _| is_wanted(name));
        for action in advance(&cluster, &seen) {
            if self.fault(60) {
                // The controller crashes, and keeps only what it has stored.
                let observed = &mut self.world.0;
                (observed.etcds, observed.apis, observed.drains, observed.rewrites, self.look) = Default::default();
                return;
            }
            self.carry_out(action, &seen);
        }
    }

    fn carry_out(&mut self, action: Action, seen: &Observed) {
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
            Action::ListVolumes => self.list_volumes(),
            Action::Uncordon(node) => {
                self.truth.cordoned.remove(&node);
                self.world.0.drains.remove(&node);
            }
            Action::Snapshot(reason) => {
                self.truth.has_snapshot = true;
                self.world.0.snapshots.insert("s".parse().unwrap(), Arc::new(snapshot_of(&cluster, reason)));
            }
            Action::RewriteSecrets => {
                self.truth.keys_in_use.clear();
                self.world.0.rewrites.insert(Uuid::max(), Ok(cluster.rewrite_mark()));
            }
            Action::Record(Change::Drop(node)) => {
                self.world.carry_out(Action::Record(Change::Drop(node.clone())));
                self.world.0.drains.remove(&node);
                if cluster.members[&node].leaving != Some(Leaving::ScaledDown) {
                    self.enrol(&node);
                }
            }
            action => self.world.carry_out(action),
        }
    }

    fn observe_cordons(&mut self) {
        for (name, found) in self.world.0.apis.values_mut().flat_map(|view| &mut Arc::make_mut(view).nodes) {
            Arc::make_mut(found).cordoned = self.truth.cordoned.iter().any(|other| other.as_str() == name);
        }
    }

    /// An agent takes its assignment, does what takes no time and one step of what does, and reports. Either message
    /// may be lost, and each is sent again and again.
    fn work(&mut self, node: &NodeName) {
        let (is_delivered, is_reported) = (!self.fault(4), !self.fault(4));
        let (stored, machine) = (&self.world.0.nodes[node].assigned, self.truth.machines.get_mut(node).unwrap());
        if machine.is_dead {
            return;
        }
        let held = machine.assignment.as_ref().map_or(0, |assignment| assignment.generation);
        if let Some(new) = stored.as_ref().filter(|new| is_delivered && new.assignment.generation > held)
            && machine.state != Some(StepState::Running)
        {
            (machine.assignment, machine.done, machine.state) = (Some(new.assignment.clone()), 0, None);
        }
        let next = machine.assignment.as_ref().and_then(|assignment| assignment.commands.get(machine.done));
        // The agent tries that again by itself.
        if matches!(next, Some(Command::EtcdUnpack(_))) {
            machine.state = None;
        }
        loop {
            let machine = &self.truth.machines[node];
            let next = machine.assignment.as_ref().and_then(|assignment| assignment.commands.get(machine.done));
            let Some(command) = next.filter(|_| !machine.state.is_some_and(StepState::halts)).cloned() else { break };
            let state = self.run(node, &command);
            let machine = self.truth.machines.get_mut(node).unwrap();
            machine.journal.extend(command.id().cloned().zip(state));
            machine.state = state.filter(|state| !state.succeeded());
            if !state.is_some_and(StepState::succeeded) {
                break;
            }
            machine.done += 1;
        }
        if is_reported {
            self.world.reported(node.as_str()).progress = self.truth.machines[node].progress();
        }
    }

    /// None if its grant is withheld.
    fn run(&mut self, node: &NodeName, command: &Command) -> Option<StepState> {
        let (cluster, machine) = (self.world.cluster(), &self.truth.machines[node]);
        let known = command.id().and_then(|id| machine.journal.get(id)).copied();
        let generation = machine.assignment.as_ref()?.generation;
        if known.is_some_and(|state| state != StepState::Running) {
            return known;
        } else if command.id().is_some()
            && known.is_none()
            && !(self.world.0.nodes[node].holds_newest(&cluster, node, generation)
                && cluster.restore.as_ref().is_none_or(|restore| is_unpacked(restore, &self.world.0)))
        {
            return None;
        } else if matches!(command, Command::EtcdUnpack(_)) && self.fault(4) {
            return Some(StepState::Failed);
        }
        restore_begun_by(&cluster, command).into_iter().for_each(|begun| self.world.store(begun));
        let fault =
            [StepState::Failed, StepState::Interrupted].into_iter().find(|_| command.id().is_some() && self.fault(16));
        let (is_cordoned, machine) = (self.truth.cordoned.contains(node), self.truth.machines.get_mut(node).unwrap());
        Some(match command {
            Command::Kubeadm(kubeadm) if known.is_none() => {
                assert!(!machine.is_node && !machine.runs_etcd, "kubeadm runs on {node}, which was not reset");
                (machine.stamps, machine.version) = (kubeadm.stamps.clone(), None);
                self.world.node(node.as_str()).kubeadm_granted = true;
                StepState::Running
            }
            Command::Kubeadm(kubeadm) => fault.unwrap_or_else(|| match self.truth.run_kubeadm(node, &kubeadm.action) {
                true => StepState::Done,
                false => StepState::Running,
            }),
            Command::KubeadmReset(_) => {
                assert!(
                    !machine.is_node || cluster.members[node].leaving.is_some(),
                    "{node} is reset with no tombstone"
                );
                let is_member = self.truth.etcd.iter().any(|member| member.address == machine.address);
                assert!(!is_member, "{node} is reset while it is a member of etcd");
                (machine.is_node, machine.runs_etcd, machine.is_broken) = (false, false, false);
                self.truth.lose_volumes_of(node);
                // The planner relies on its watch to show a new Node before a whole reset is over.
                if self.truth.kube_nodes.contains_key(node) && self.world.0.kube_node(&cluster, node).is_none() {
                    self.observe();
                }
                StepState::Done
            }
            Command::KubeadmSettings(settings) => self.truth.apply_settings(node, settings, is_cordoned),
            Command::Reboot(_) => {
                assert!(is_cordoned || machine.is_broken, "{node} reboots with its pods on it");
                machine.is_restarting = known.is_none();
                if machine.is_restarting { StepState::Running } else { StepState::Done }
            }
            Command::EtcdRestore(restore) => {
                assert!(
                    !self.truth.failed_restores.contains(&restore.token),
                    "a restore that has failed is carried out"
                );
                machine.keys = machine.key_file.clone();
                StepState::Done
            }
            Command::Shell(_) => fault.unwrap_or(StepState::Done),
            Command::File(file) => {
                let keys = rotation::keys_in(file).map(|keys| keys.iter().map(|key| key.number).collect());
                machine.key_file = keys.unwrap_or(std::mem::take(&mut machine.key_file));
                StepState::Done
            }
            _ => StepState::Done,
        })
    }

    /// As the `node-remove` verb does.
    fn remove(&mut self, node: &NodeName) {
        let named = self.name_volumes();
        let (cluster, observed) = (self.world.cluster(), &self.world.0);
        let how = if self.truth.machines[node].is_dead { Leaving::Dead } else { Leaving::Removed };
        match cluster.members.get(node) {
            Some(member) if observed.nodes[node].can_be_dropped(&cluster, member) => {
                self.world.store(Change::Drop(node.clone()).apply(&cluster));
                self.world.0.drains.remove(node);
                self.enrol(node);
            }
            Some(_) if may_leave(&cluster, node, how, observed, &self.look_at_etcd()).is_ok() => {
                let mut next = with_tombstone(&cluster, node, how, observed);
                let losses = give_up_volumes(&mut next, &[node].into(), &named, observed);
                if losses.map_or(how == Leaving::Dead, |losses| volume_refusal(&losses).is_none()) {
                    self.world.store(next);
                }
            }
            Some(_) => {}
            None => self.enrol(node),
        }
    }

    /// No planner could survive a death that itself costs the quorum, or one just as another member comes, goes or
    /// restarts.
    fn kill(&mut self, node: &NodeName) {
        let cluster = self.world.cluster();
        let is_calm = cluster.etcd_claim.is_none()
            && cluster.restore.is_none()
            && cluster.rollout.turns.keys().all(|other| other == node || !cluster.members[other].is_control_plane());
        if cluster.live && is_calm && self.truth.has_quorum_without(Some(node)) {
            self.truth.machines.get_mut(node).unwrap().is_dead = true;
            self.world.node(node.as_str()).presence = Presence::Offline;
        }
    }

    fn order(&mut self) {
        let (cluster, observed) = (self.world.cluster(), &self.world.0);
        let joined =
            cluster.members.keys().filter(|name| observed.nodes[*name].has_joined(&cluster)).cloned().collect();
        let (id, script) = (Uuid::from_u128(self.random.random()), Some(String::from("true").into()));
        let next = may_order(&cluster, observed).and_then(|()| match self.random.random_range(0..7) {
            0 => Ok(paused(&cluster, true)),
            1..3 => Ok(paused(&cluster, false)),
            3 => Ok(retry(&cluster, observed)),
            4 => rotate(&cluster, id.to_string().into()),
            5 => cancel_maintenance(&cluster),
            _ => maintain(
                &cluster,
                Maintenance { id, script, timeout: Period::seconds(1), reboots: true, nodes: joined, author: None },
                observed,
            ),
        });
        next.into_iter().for_each(|cluster| self.world.store(cluster));
    }

    fn edit(&mut self) {
        let wish = &mut self.wish;
        match self.random.random_range(0..6) {
            0 => wish.control_planes = self.random.random_range(0..3) * 2 + 1,
            1 => wish.workers = self.random.random_range(0..4),
            2 => wish.minor = self.world.cluster().spec.kubernetes_version.minor() as u8 + 1,
            // Before that, kubeadm itself would fail.
            3 => wish.is_bad = self.truth.is_initialized && !wish.is_bad,
            _ => (wish.flag, wish.is_bad) = (wish.flag + 1, false),
        }
        self.apply();
    }

    fn step(&mut self) {
        let node = name(NODES.iter().choose(&mut self.random).unwrap());
        match self.random.random_range(0..500) {
            0 => self.kill(&node),
            1 => self.remove(&node),
            2..8 if self.truth.machines[&node].is_dead => self.remove(&node),
            8..11 => self.edit(),
            11..14 => self.apply(),
            14..18 => self.order(),
            18..20 => self.make_volume(&node),
            20 => self.order_restore(),
            21..25 if self.world.cluster().members.contains_key(&node) => {
                let called_back = cancel_removal(&self.world.cluster(), &node, &self.world.0);
                called_back.into_iter().for_each(|change| self.world.carry_out(Action::Record(change)));
            }
            21..90 => self.observe(),
            90..120 => self.reconcile_as_rival(),
            120..240 => self.reconcile(),
            _ => self.work(&node),
        }
        self.world.0.now += jiff::SignedDuration::from_micros(1);
        self.follow_restore();
        self.truth.check();
    }

    fn has_converged(&self) -> bool {
        let (cluster, truth, wish) = (self.world.cluster(), &self.truth, self.wish);
        let live = || truth.machines.iter().filter(|(_, machine)| machine.is_node && machine.is_up());
        let healthy = truth.machines.values().filter(|machine| truth.is_healthy(machine)).count();
        let has_the_manifest = |(name, machine): (&NodeName, &Machine)| {
            let stage = &self.world.0.nodes[name].assigned.as_ref().unwrap().stage;
            let subject = commands::Subject { cluster: &cluster, name, member: &cluster.members[name], stage };
            stage.roll == Roll::Settled && machine.stamps == stamps::stamps(subject, &[])
        };
        cluster.members.len() == wish.control_planes + wish.workers
            && cluster.members.values().all(|member| member.leaving.is_none())
            && cluster.members.keys().eq(live().map(|(name, _)| name))
            && cluster.members.keys().eq(truth.kube_nodes.keys())
            && (truth.etcd.len(), healthy, &cluster.etcd_claim) == (wish.control_planes, wish.control_planes, &None)
            && (cluster.rollout.turns.len(), truth.cordoned.len(), cluster.keys.encryption_keys.len()) == (0, 0, 1)
            && (cluster.rollout.maintenance.is_none()
                && cluster.rotation.is_none()
                && cluster.restore.is_none()
                && cluster.is_uploaded())
            && cluster.spec.kubernetes_version.minor() == u16::from(wish.minor)
            && live().all(has_the_manifest)
    }

    /// The operator takes the bad flag out, resumes, declares the dead, applies and moves data, and does nothing else.
    fn converge(&mut self) {
        (self.has_faults, self.wish.is_bad) = (false, false);
        self.wish.minor = self.world.cluster().spec.kubernetes_version.minor() as u8;
        self.world.store(paused(&self.world.cluster(), false));
        for round in 0..600 {
            self.observe();
            for node in NODES.map(name) {
                if self.truth.machines[&node].is_dead {
                    self.remove(&node);
                }
                self.work(&node);
                self.truth.check();
            }
            // The last control plane leaves only when another has joined, and there is no sixth machine.
            if self.world.cluster().control_planes().all(|(_, member)| member.leaving.is_some()) {
                self.wish.control_planes = self.wish.control_planes.min(3);
            }
            // No manifest that wants more nodes than there are can give up a volume.
            if round == 100 {
                self.truth.volumes.clear();
            }
            if round % 20 == 0 {
                self.apply();
            }
            self.reconcile();
            self.truth.check();
            if self.has_converged() {
                return;
            }
        }
        let cluster = self.world.cluster();
        for node in status(&cluster, &self.world.0).nodes {
            let (leaving, is_dead) = (cluster.members[&node.name].leaving, self.truth.machines[&node.name].is_dead);
            println!("{} {} leaving: {leaving:?}, dead: {is_dead}, {:?}", node.name, node.address, node.message);
        }
        println!("{:?}\n{:?}, cordoned: {:?}", cluster.rollout, cluster.rotation, self.truth.cordoned);
        panic!("no convergence on {:?}: {:?}, claimed by {:?}", self.wish, self.truth.etcd, cluster.etcd_claim);
    }
}

pub fn snapshot_of(cluster: &Cluster, reason: Reason) -> Snapshot {
    Snapshot {
        cluster: cluster.name.clone(),
        cluster_uid: cluster.uid,
        revision: cluster.revision,
        restores: cluster.restores,
        taken_at: Default::default(),
        reason,
        kubernetes_version: cluster.spec.kubernetes_version.clone(),
        sha256: slipway_messages::values::Sha256::of(std::io::empty()).unwrap(),
        size_bytes: 0,
        encryption_keys: cluster.keys.encryption_keys.clone(),
    }
}

fn simulate(mut seeds: impl Iterator<Item = u64>) {
    let live = |seed| {
        let mut history = History::new(seed);
        (0..history.random.random_range(100..3000)).for_each(|_| history.step());
        history.converge();
    };
    let failed = seeds.find(|&seed| std::panic::catch_unwind(|| live(seed)).is_err());
    assert_eq!(failed, None, "the history of this seed has failed");
}

#[test]
fn histories_keep_the_rules_and_converge() {
    simulate(0..46);
}

#[test]
#[ignore = "long"]
fn thousands_of_histories_keep_the_rules_and_converge() {
    let (next, end) = (AtomicU64::new(46), 3000);
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end);
        let result = std::panic::catch_unwind(|| simulate(seeds));
        next.store(end, Ordering::Relaxed);
        result.is_ok()
    };
    let halves = std::thread::scope(|scope| [scope.spawn(work), scope.spawn(work)].map(|half| half.join().unwrap()));
    assert_eq!(halves, [true; 2]);
}
