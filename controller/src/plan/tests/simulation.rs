//! Seeded histories for the real planner, with crashes, late and lost messages, failed joins, dead machines and edits
//! at any moment. No rule is ever broken, and each history converges once its faults stop.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IteratorRandom};

use super::{
    machines::{Machine, Truth},
    *,
};
use crate::store::records::Leaving;

const NODES: [&str; 8] = ["cp1", "cp2", "cp3", "cp4", "cp5", "w1", "w2", "w3"];

struct History {
    world: World,
    truth: Truth,
    random: StdRng,
    has_faults: bool,
    replicas: (usize, usize),
    /// A look at etcd that has been taken, and has yet to reach the planner.
    look: Option<EtcdView>,
    machines_made: u8,
}

impl History {
    fn new(seed: u64) -> Self {
        let (world, truth, random) = (World::new(&[]), Truth::default(), StdRng::seed_from_u64(seed));
        let mut history =
            Self { world, truth, random, has_faults: true, replicas: (3, 2), look: None, machines_made: 0 };
        NODES.iter().for_each(|node| history.enrol(&name(node)));
        history.apply();
        history
    }

    fn fault(&mut self, one_in: u32) -> bool {
        self.has_faults && self.random.random_ratio(1, one_in)
    }

    fn enrol(&mut self, node: &NodeName) {
        self.machines_made += 1;
        let address: ipnet::IpNet = format!("192.0.2.{}/24", self.machines_made).parse().unwrap();
        self.world.enrol(node.as_str(), node.as_str().trim_end_matches(char::is_numeric));
        self.world.reported(node.as_str()).facts.nics[0].addresses = vec![address];
        self.truth.machines.insert(node.clone(), Machine::new(address.addr()));
    }

    fn apply(&mut self) {
        let (control_planes, workers) = self.replicas;
        let spec = format!(
            "endpoint: {{host: api.example}}\ncontrolPlane: {{replicas: {control_planes}, selector: {{role: cp}}}}
pools: [{{name: w, replicas: {workers}, selector: {{role: w}}}}]"
        );
        // It is refused while too few nodes are free.
        self.world.store_plan(&spec).ok();
    }

    fn look_at_etcd(&self) -> EtcdView {
        let healthy = self.truth.machines.iter().filter(|(_, machine)| self.truth.is_healthy(machine));
        EtcdView {
            epoch: self.world.cluster().etcd_epoch,
            members: self.truth.etcd.clone(),
            healthy: healthy.map(|(name, machine)| (machine.address, name.clone())).collect(),
            ..EtcdView::default()
        }
    }

    fn observe(&mut self) {
        let look = Some(self.look_at_etcd());
        let late = std::mem::replace(&mut self.look, look);
        self.world.0.etcds.extend(late.map(|view| (Uuid::max(), Arc::new(view))));
        let nodes = self.truth.kube_nodes.iter().map(|name| {
            let ready = self.truth.machines.get(name).is_some_and(|machine| machine.is_node && !machine.is_dead);
            (name.to_string(), Arc::new(KubeNode { ready, ..KubeNode::default() }))
        });
        let view = Arc::new(ApiView { nodes: nodes.collect(), ..ApiView::default() });
        self.world.0.apis.extend(self.world.cluster().live.then_some((Uuid::max(), view)));
    }

    fn reconcile(&mut self) {
        let cluster = self.world.cluster();
        for action in advance(&cluster, &self.world.0) {
            if self.fault(40) {
                // The controller crashes, and keeps only what it has stored.
                (self.world.0.etcds, self.world.0.apis, self.world.0.drains, self.look) = Default::default();
                return;
            }
            match action {
                Action::RemoveEtcdMember { id, .. } => self.truth.etcd.retain(|member| member.id != id),
                Action::DeleteNode(node) => drop(self.truth.kube_nodes.remove(&node)),
                Action::Drain(node) => {
                    let is_draining = |(other, member): (&NodeName, &crate::store::records::Member)| {
                        let is_alive = member.leaving.is_some_and(|how| how != Leaving::Dead);
                        *other != node
                            && is_alive
                            && member.pool == cluster.members[&node].pool
                            && self.world.0.drains.get(other).is_some_and(|drain| drain.waiting_for.is_some())
                    };
                    assert!(!cluster.members.iter().any(is_draining), "two nodes of a pool are drained at once");
                    let waiting_for = self.fault(2).then(String::new);
                    self.world.0.drains.insert(node, Drain { since: self.world.0.now, waiting_for });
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
    }

    /// An agent takes its assignment, does a step of it, and reports. Either message may be lost.
    fn work(&mut self, node: &NodeName) {
        let (is_delivered, is_reported) = (!self.fault(4), !self.fault(4));
        let fault = [StepState::Failed, StepState::Interrupted].into_iter().find(|_| self.fault(12));
        let (cluster, observed) = (self.world.cluster(), self.world.node(node.as_str()));
        let machine = self.truth.machines.get_mut(node).unwrap();
        if machine.is_dead {
            return;
        } else if is_delivered && machine.running.is_none() {
            machine.assignment = observed.assigned.as_ref().map(|assigned| assigned.assignment.clone());
        }
        let generation = machine.assignment.as_ref().map_or(0, |assignment| assignment.generation);
        let is_granted = observed.holds_newest(&cluster, node, generation);
        match machine.next_command().filter(|_| is_granted && machine.running.is_none()).cloned() {
            Some(Command::Kubeadm(kubeadm)) => {
                assert!(!machine.is_node && !machine.runs_etcd, "kubeadm runs on {node}, which was not reset");
                machine.journal.insert(kubeadm.id.clone(), StepState::Running);
                (machine.running, observed.kubeadm_granted) = (Some((kubeadm.id, kubeadm.action)), true);
            }
            Some(Command::KubeadmReset(reset)) => {
                assert!(
                    !machine.is_node || cluster.members[node].leaving.is_some(),
                    "{node} is reset with no tombstone"
                );
                let is_member = self.truth.etcd.iter().any(|member| member.address == Some(machine.address));
                assert!(!is_member, "{node} is reset while it is a member of etcd");
                machine.journal.insert(reset.id, StepState::Done);
                (machine.is_node, machine.runs_etcd) = (false, false);
            }
            Some(other) => panic!("{other} is not simulated"),
            None => self.truth.run_kubeadm(node, fault),
        }
        if is_reported {
            self.world.reported(node.as_str()).progress = self.truth.machines[node].progress();
        }
    }

    /// As the `node-remove` verb does.
    fn remove(&mut self, node: &NodeName) {
        let (cluster, observed) = (self.world.cluster(), &self.world.0);
        let how = if self.truth.machines[node].is_dead { Leaving::Dead } else { Leaving::Removed };
        match cluster.members.get(node) {
            Some(member) if observed.nodes[node].can_be_dropped(&cluster, member) => {
                self.world.store(Change::Drop(node.clone()).apply(&cluster));
                self.world.0.drains.remove(node);
                self.enrol(node);
            }
            Some(_) if may_leave(&cluster, node, how, observed, &self.look_at_etcd()).is_ok() => {
                self.world.store(with_tombstone(&cluster, node, how, observed))
            }
            Some(_) => {}
            None => self.enrol(node),
        }
    }

    /// No planner could survive a death that itself costs the quorum, or one in the midst of a change of members.
    fn kill(&mut self, node: &NodeName) {
        let cluster = self.world.cluster();
        if cluster.live && cluster.etcd_claim.is_none() && self.truth.has_quorum_without(Some(node)) {
            self.truth.machines.get_mut(node).unwrap().is_dead = true;
            self.world.node(node.as_str()).presence = Presence::Offline;
        }
    }

    fn step(&mut self) {
        let node = name(NODES.iter().choose(&mut self.random).unwrap());
        match self.random.random_range(0..200) {
            0 => self.kill(&node),
            1 => self.remove(&node),
            2..5 if self.truth.machines[&node].is_dead => self.remove(&node),
            5..7 => self.replicas = (self.random.random_range(0..3) * 2 + 1, self.random.random_range(0..4)),
            7..11 => self.apply(),
            11..35 => self.observe(),
            35..70 => self.reconcile(),
            _ => self.work(&node),
        }
        self.truth.check();
    }

    fn has_converged(&self) -> bool {
        let (cluster, truth) = (self.world.cluster(), &self.truth);
        let live = truth.machines.iter().filter(|(_, machine)| machine.is_node && !machine.is_dead);
        let healthy = truth.machines.values().filter(|machine| truth.is_healthy(machine)).count();
        cluster.members.len() == self.replicas.0 + self.replicas.1
            && cluster.members.values().all(|member| member.leaving.is_none())
            && cluster.members.keys().eq(live.map(|(name, _)| name))
            && cluster.members.keys().eq(&truth.kube_nodes)
            && (truth.etcd.len(), healthy, &cluster.etcd_claim) == (self.replicas.0, self.replicas.0, &None)
    }

    /// The operator declares the dead and applies the manifest, and does nothing else.
    fn converge(&mut self) {
        self.has_faults = false;
        for round in 0..200 {
            self.observe();
            for node in NODES.map(name) {
                if self.truth.machines[&node].is_dead {
                    self.remove(&node);
                }
                self.work(&node);
                self.truth.check();
            }
            if round % 10 == 0 {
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
        panic!("no convergence on {:?}: {:?}, claimed by {:?}", self.replicas, self.truth.etcd, cluster.etcd_claim);
    }
}

fn simulate(seeds: std::ops::Range<u64>) {
    let live = |seed| {
        let mut history = History::new(seed);
        (0..history.random.random_range(100..1500)).for_each(|_| history.step());
        history.converge();
    };
    let failed: Vec<_> = seeds.filter(|&seed| std::panic::catch_unwind(|| live(seed)).is_err()).take(5).collect();
    assert!(failed.is_empty(), "in the histories of the seeds {failed:?}");
}

#[test]
fn histories_keep_the_rules_and_converge() {
    simulate(0..50);
}

#[test]
#[ignore = "long"]
fn thousands_of_histories_keep_the_rules_and_converge() {
    simulate(50..2000);
}
