//! Seeded histories for the real planner, with crashes, a second controller that is behind, late, lost and repeated
//! messages, failed joins and restores, dead machines, new volumes, new CAs, backups that come back, VMs that are repaired, and edits, orders and cancellations at any moment. No rule is ever broken, and each history
//! converges once its faults stop.

mod agents;
mod backups;
mod controller;
mod hypervisor;
mod operator;
mod planted;

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IteratorRandom};
use slipway_messages::{
    command::KubeadmReset,
    values::{Name, Period},
};
use slipway_model::records::{CaRotation, Leaving, Maintenance, Member, Reason, Roll, Rotation, Snapshot, Work};

use self::{backups::Backup, hypervisor::Hypervisor, planted::Fault};
use super::{
    machines::{BAD_FLAG, Machine, Truth},
    *,
};

const SEEDS: u64 = 3000;
const NODES: [&str; 8] = ["cp1", "cp2", "cp3", "cp4", "cp5", "w1", "w2", "w3"];

/// What the operator's manifest says.
#[derive(Clone, Copy, Debug)]
struct Desired {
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
    desired: Desired,
    /// A look at etcd that has been taken, and has yet to reach the planner.
    look: Option<EtcdView>,
    /// What a second controller has seen, and has yet to act on.
    rival: Option<Observed>,
    /// The restore that a command waits to see begun.
    followed: Option<Uuid>,
    machines_made: u8,
    backup: Option<Backup>,
    /// Those that were under way in a backup that has come back.
    orders_of_backup: BTreeSet<Name>,
    /// Only some histories have new CAs, and with them the current agent; the others have that of the first release.
    rotates_cas: bool,
    hypervisor: Option<Hypervisor>,
    planted: Option<Fault>,
}

impl History {
    fn new(seed: u64, planted: Option<Fault>) -> Self {
        let (world, mut truth, mut random) = (World::new(&[]), Truth::default(), StdRng::seed_from_u64(seed));
        truth.max_unavailable = random.random_range(1..3);
        let desired = Desired { control_planes: 3, workers: 3, minor: 34, flag: 0, is_bad: false };
        let mut history = Self {
            world,
            truth,
            random,
            has_faults: true,
            desired,
            look: None,
            rival: None,
            followed: None,
            machines_made: 0,
            backup: None,
            orders_of_backup: BTreeSet::new(),
            rotates_cas: seed.is_multiple_of(3),
            hypervisor: (seed % 4 == 2).then(Hypervisor::default),
            planted,
        };
        for node in NODES.map(name) {
            if history.is_vm(&node) {
                history.truth.machines.insert(node, Machine { is_dead: true, ..Machine::default() });
            } else {
                history.enrol(&node);
            }
        }
        history.apply();
        if planted == Some(Fault::EveryControlPlaneFounds) {
            let mut cluster = (*history.world.cluster()).clone();
            let control_planes = cluster.members.values_mut().filter(|member| member.is_control_plane());
            control_planes.for_each(|member| member.origin = slipway_model::records::Origin::Founder);
            history.world.store(cluster);
        }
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
        self.world.reported(node.as_str()).agent.network = self.rotates_cas.then(String::new);
        self.truth.machines.insert(node.clone(), Machine { address: Some(address.addr()), ..Machine::default() });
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

    /// No planner could survive a death that itself costs the quorum, or one just as another member comes, goes or
    /// restarts.
    fn kill(&mut self, node: &NodeName) {
        let cluster = self.world.cluster();
        let is_calm = cluster.etcd_claim.is_none()
            && cluster.restore.is_none()
            && cluster.defragmentation.is_none()
            && cluster.rollout.turns.keys().all(|other| other == node || !cluster.members[other].is_control_plane());
        if cluster.live && is_calm && self.truth.has_quorum_without(Some(node)) {
            self.truth.machines.get_mut(node).unwrap().is_dead = true;
            self.world.node(node.as_str()).presence = Presence::Offline;
            self.break_vm(node);
        }
    }

    fn step(&mut self) {
        let node = name(NODES.iter().choose(&mut self.random).unwrap());
        match self.random.random_range(0..500) {
            _ if !self.world.0.nodes.contains_key(&node) => self.reconcile(),
            0 => self.kill(&node),
            // These are mostly left to their repair.
            2..8 if self.is_vm(&node) => self.kill(&node),
            1 => self.remove(&node),
            2..8 if self.truth.machines[&node].is_dead => self.remove(&node),
            8..11 => self.edit(),
            11..14 => self.apply(),
            14..18 => self.order(),
            18..20 => self.make_volume(&node),
            20 => self.order_restore(),
            21..24 => self.give(Order::Cancel(Cancellation::Removal(node))),
            24 => self.cancel_operation(),
            25..27 => self.back_up(),
            27..30 => self.return_to_backup(),
            30..36 => self.adopt(),
            36 if self.fault(3) => self.lose_the_control_plane(),
            37..40 if self.rotates_cas => self.rotate_cas(),
            36..90 => self.observe(),
            90..120 => self.reconcile_as_rival(),
            120..240 => self.reconcile(),
            _ => self.work(&node),
        }
        self.world.0.now += jiff::SignedDuration::from_micros(1);
        self.let_time_pass();
        self.follow_restore();
        self.check_orders_of_backup();
        self.check();
    }

    /// Only repairs wait for the clock. They begin once the cluster has worked, which the model's agents never report.
    fn let_time_pass(&mut self) {
        if self.hypervisor.is_some() {
            self.world.0.now += jiff::SignedDuration::from_secs(2);
            self.drop_removed_vms();
            if self.world.cluster().live && self.world.cluster().last_ready.is_none() {
                self.world.record(Change::Ready(self.world.0.now));
            }
        }
    }

    fn check(&mut self) {
        self.hypervisor.iter().for_each(Hypervisor::check);
        self.truth.check();
        self.truth.check_trust(self.world.cluster().members.keys());
    }

    fn has_converged(&self) -> bool {
        let (cluster, truth, desired) = (self.world.cluster(), &self.truth, self.desired);
        let live = || truth.machines.iter().filter(|(_, machine)| machine.is_node && machine.is_up());
        let healthy = truth.machines.values().filter(|machine| truth.is_healthy(machine)).count();
        let has_the_manifest = |(name, machine): (&NodeName, &Machine)| {
            let stage = &self.world.0.nodes[name].assigned.as_ref().unwrap().stage;
            let subject = commands::Subject { cluster: &cluster, name, member: &cluster.members[name], stage };
            stage.roll == Roll::Settled
                && machine.cas == [cluster.keys.authorities.ca.certificate.clone()]
                && machine.stamps == stamps::stamps(subject, &[])
        };
        cluster.members.len() == desired.control_planes + desired.workers
            && cluster.members.values().all(|member| member.leaving.is_none())
            && cluster.members.keys().eq(live().map(|(name, _)| name))
            && cluster.members.keys().eq(truth.kube_nodes.keys())
            && (truth.etcd.len(), healthy, &cluster.etcd_claim)
                == (desired.control_planes, desired.control_planes, &None)
            && (cluster.rollout.turns.len(), truth.cordoned.len(), cluster.keys.encryption_keys.len()) == (0, 0, 1)
            && (cluster.rollout.maintenance.is_none()
                && cluster.rotation.is_none()
                && cluster.ca_rotation.is_none()
                && !cluster.has_outdated_trust
                && cluster.restore.is_none()
                && cluster.is_uploaded())
            && cluster.operations.iter().all(|operation| operation.end.is_some())
            && cluster.spec.kubernetes_version.minor() == u16::from(desired.minor)
            && live().all(has_the_manifest)
    }

    /// The operator takes the bad flag out, resumes, declares the dead, enrols again a spare node that a backup does not know,
    /// adopts, applies, upgrades a founder's agent and moves data, and does nothing else.
    fn converge(&mut self) {
        (self.has_faults, self.desired.is_bad) = (false, false);
        self.desired.minor = self.world.cluster().spec.kubernetes_version.minor() as u8;
        self.world.store(paused(&self.world.cluster(), false));
        for round in 0..600 {
            self.observe();
            for node in NODES.map(name) {
                self.let_time_pass();
                let Some(known) = self.world.0.nodes.get(&node) else { continue };
                let is_unknown = known.is_ahead() && self.world.0.cluster_of(&node).is_none();
                let awaits_repair = self.is_vm(&node) && round < 100;
                if (self.truth.machines[&node].is_dead && !awaits_repair) || is_unknown {
                    self.remove(&node);
                }
                self.work(&node);
                self.check();
            }
            // The last control plane leaves only when another has joined, and there is no sixth machine.
            if self.world.cluster().control_planes().all(|(_, member)| member.leaving.is_some()) {
                self.desired.control_planes = self.desired.control_planes.min(3);
            }
            // No manifest that wants more nodes than there are can give up a volume.
            if round == 100 {
                self.truth.volumes.clear();
            }
            if round % 20 == 0 {
                self.adopt();
                self.apply();
                // That is refused while the dead have left too few nodes for the manifest.
                if self.world.cluster().is_being_founded_anew() {
                    self.give(Order::Retry);
                    // The founder may have been removed, and an agent of the first release cannot take its place.
                    for name in self.world.cluster().control_planes().map(|(name, _)| name) {
                        self.world.reported(name.as_str()).agent.network = Some(String::new());
                    }
                }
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
        for (name, node) in self.world.0.nodes.iter().filter(|(name, _)| cluster.members.contains_key(*name)) {
            node.halted().iter().for_each(|(command, step)| println!("{name} has halted at {command}: {step:?}"));
        }
        println!("{:?}\n{:?}, cordoned: {:?}", cluster.rollout, cluster.rotation, self.truth.cordoned);
        println!("{:?}, Nodes: {:?}", (cluster.trust, &cluster.ca_rotation), self.truth.kube_nodes.keys());
        println!("apply: {:?}", self.try_to_apply().err());
        panic!("no convergence on {:?}: {:?}, claimed by {:?}", self.desired, self.truth.etcd, cluster.etcd_claim);
    }
}

pub fn snapshot_of(cluster: &Cluster, reason: Reason) -> Snapshot {
    let source = slipway_model::records::SnapshotSource {
        cluster: cluster.name.clone(),
        cluster_uid: cluster.uid,
        revision: cluster.revision,
        restores: cluster.restores,
        taken_at: Default::default(),
        kubernetes_version: cluster.spec.kubernetes_version.clone(),
        encryption_keys: cluster.keys.encryption_keys.clone(),
    };
    let sha256 = slipway_messages::values::Sha256::of(std::io::empty()).unwrap();
    Snapshot { source, reason, plain_sha256: Some(sha256.clone()), sha256, size_bytes: 0, proven: true }
}

fn live(seed: u64, planted: Option<Fault>) {
    let mut history = History::new(seed, planted);
    (0..history.random.random_range(100..3000)).for_each(|_| history.step());
    history.converge();
}

fn simulate(mut seeds: impl Iterator<Item = u64>) {
    let failed = seeds.find(|&seed| std::panic::catch_unwind(|| live(seed, None)).is_err());
    assert_eq!(failed, None, "the history of this seed has failed");
}

#[test]
fn histories_keep_the_rules_and_converge() {
    // In 255, etcd is to be defragmented while a member is rolled back. In 1411, a control plane that was about to join
    // is scaled away and back. In 338, a backup has VMs that were being deleted, and the pool needs their slots.
    // In 2142, a worker is told to leave before the watch shows its Node.
    simulate((0..46).chain([255, 338, 1411, 2142]));
}

#[test]
#[ignore = "long"]
fn thousands_of_histories_keep_the_rules_and_converge() {
    let next = AtomicU64::new(46);
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < SEEDS);
        Vec::from_iter(seeds.filter(|&seed| {
            std::panic::catch_unwind(|| live(seed, None)).inspect_err(|_| eprintln!("seed {seed} has failed")).is_err()
        }))
    };
    let halves = std::thread::scope(|scope| [scope.spawn(work), scope.spawn(work)].map(|half| half.join().unwrap()));
    assert_eq!(halves.concat(), [0_u64; 0], "the histories of these seeds have failed");
}
