//! In some histories the workers are VMs with a persistent disk each, and nodes are repaired. The hypervisor has no locks,
//! so only the planner keeps a disk from being on two machines.

use slipway_messages::repair::Remedy;
use slipway_model::{
    infrastructure::{Found, Power},
    records::{RepairStep, Vm},
};

use super::*;

const DISK: &str = "/srv";

#[derive(Default)]
pub struct Hypervisor {
    /// By their own names.
    vms: BTreeMap<String, Guest>,
    /// By slot.
    pub disks: BTreeMap<NodeName, DiskContent>,
}

struct Guest {
    host: NodeName,
    is_running: bool,
    /// A guest goes on writing to a disk that is taken from it, for as long as it runs.
    is_attached: bool,
    /// Whether it stays out of reach when it is started again.
    is_cut_off: bool,
}

impl Hypervisor {
    pub fn manifest_of_pool() -> String {
        let slot = |number| {
            let disk = format!("{{mountPath: {DISK}, format: xfs, size: 10Gi}}");
            format!("{{hostname: w{number}, nics: [{{address: 192.0.2.24{number}}}], persistentDisks: [{disk}]}}")
        };
        format!("repair: {{after: 30s}}, machines: {{slots: [{}]}}", [1, 2, 3].map(slot).join(", "))
    }

    pub fn check(&self) {
        let mut running = Vec::from_iter(self.vms.values().filter(|vm| vm.is_running).map(|vm| &vm.host));
        running.sort();
        assert!(running.windows(2).all(|pair| pair[0] != pair[1]), "a disk is on two running machines: {running:?}");
    }
}

impl History {
    pub(super) fn is_vm(&self, node: &NodeName) -> bool {
        self.hypervisor.is_some() && node.as_str().starts_with('w')
    }

    /// It has just died: it is off, hangs, or runs on out of reach.
    pub(super) fn break_vm(&mut self, node: &NodeName) {
        for vm in self.hypervisor.iter_mut().flat_map(|own| own.vms.values_mut()).filter(|vm| vm.host == *node) {
            match self.random.random_range(0..4) {
                0 => vm.is_running = false,
                1 => {}
                _ => vm.is_cut_off = true,
            }
        }
    }

    pub(super) fn try_remedy(&mut self, node: &NodeName, remedy: &Remedy, mark: String) {
        let is_member = self.truth.etcd.iter().any(|member| member.address == self.truth.machines[node].address);
        assert!(!is_member || self.truth.has_quorum_without(Some(node)), "{remedy:?} of {node} costs the quorum");
        self.world.0.outcomes.insert(mark, Ok(()));
    }

    /// An operator answers for a node that they declare dead, and a repair does not.
    pub(super) fn check_fenced(&self, node: &NodeName) {
        let is_fenced = self
            .world
            .cluster()
            .repair
            .as_ref()
            .is_some_and(|repair| repair.node == *node && repair.step == RepairStep::Fence);
        let runs = self.hypervisor.iter().flat_map(|own| own.vms.values()).any(|vm| vm.host == *node && vm.is_running);
        let is_misled = self.planted == Some(Fault::CutOffLooksOff);
        assert!(!is_fenced || !runs || is_misled, "{node} is given up while it runs");
    }

    /// As the controller's housekeeping does.
    pub(super) fn drop_removed_vms(&mut self) {
        let cluster = self.world.cluster();
        let nodes = self.world.0.nodes.iter();
        let removed =
            nodes.filter(|(name, node)| node.revoked && self.is_vm(name) && !cluster.members.contains_key(*name));
        for name in Vec::from_iter(removed.map(|(name, _)| name.clone())) {
            self.world.0.nodes.remove(&name);
            self.truth.machines.get_mut(&name).unwrap().is_dead = true;
        }
    }

    /// A call may fail before or after it has done its work.
    pub(super) fn drive(&mut self, job: Job) {
        let cluster = self.world.cluster();
        let answer = if self.fault(8) { None } else { self.call(&cluster, &job) };
        let result = answer.filter(|_| !self.fault(8)).ok_or_else(|| "the hypervisor fails".into());
        let (drivers, topic) = (&mut self.world.0.drivers, job.topic(&cluster));
        let done = Done::after(drivers.done.get(&topic).map(Arc::as_ref), &cluster, job, result, self.world.0.now);
        drivers.done.insert(topic, done.into());
    }

    fn call(&mut self, cluster: &Cluster, job: &Job) -> Option<Answer> {
        let (Job::Create(host)
        | Job::Find(host)
        | Job::Stop { name: host, .. }
        | Job::Start(host)
        | Job::Detach(host)
        | Job::Delete(host)) = job
        else {
            return Some(Answer::Done);
        };
        let (record, is_planted) = (&cluster.provisioned.machines[host], self.planted == Some(Fault::CutOffLooksOff));
        let (own_name, vms) = (record.order.name(), &mut self.hypervisor.as_mut()?.vms);
        let is_hidden = |vm: &Guest| is_planted && vm.is_cut_off;
        let was_running = vms.get(&own_name).is_some_and(|vm| vm.is_running);
        match (job, vms.get_mut(&own_name)) {
            (Job::Create(_), None) => self.create(record),
            (Job::Start(_), Some(vm)) => {
                vm.is_running = true;
                if !was_running && !vm.is_cut_off {
                    self.set_dead(host, false);
                }
            }
            // One that hangs or is cut off ignores the button.
            (Job::Stop { force, .. }, Some(vm)) if !is_hidden(vm) && (*force || !self.truth.machines[host].is_dead) => {
                vm.is_running = false;
                self.set_dead(host, true);
            }
            (Job::Detach(_), Some(vm)) => vm.is_attached = false,
            (Job::Delete(_), Some(vm)) => {
                assert!(!vm.is_attached, "a persistent disk is deleted with its VM");
                let left_running = vms.remove(&own_name).filter(|vm| vm.is_running);
                vms.extend(left_running.map(|vm| (format!("lost {own_name}"), vm)));
            }
            _ => {}
        }
        Some(Answer::Seen(self.hypervisor.as_ref()?.vms.get(&own_name).map(|vm| Found {
            provider_id: format!("model://{own_name}"),
            power: if vm.is_running && (!is_hidden(vm) || matches!(job, Job::Start(_))) {
                Power::Running
            } else {
                Power::Stopped
            },
            zone: None,
            address: record.order.slot.nics[0].address,
            attached: Vec::from_iter(vm.is_attached.then(|| DISK.parse().unwrap())),
            disks: Default::default(),
        })))
    }

    fn set_dead(&mut self, host: &NodeName, is_dead: bool) {
        self.truth.machines.get_mut(host).unwrap().is_dead = is_dead;
        if let Some(node) = self.world.0.nodes.get_mut(host) {
            node.presence = if is_dead { Presence::Offline } else { Presence::Online };
        }
    }

    fn create(&mut self, Vm { order, .. }: &Vm) {
        let (host, address) = (&order.slot.hostname, order.slot.nics[0].address.unwrap());
        self.enrol(host);
        self.truth.machines.get_mut(host).unwrap().address = Some(address);
        Arc::make_mut(&mut self.world.node(host.as_str()).record).machine = Some(order.id);
        let hypervisor = self.hypervisor.as_mut().unwrap();
        let content = hypervisor.disks.get(host).cloned().unwrap_or(DiskContent::Blank);
        let guest = Guest { host: host.clone(), is_running: true, is_attached: true, is_cut_off: false };
        hypervisor.vms.insert(order.name(), guest);
        let facts = &mut self.world.reported(host.as_str()).facts;
        facts.nics[0].addresses = vec![ipnet::IpNet::new(address, 24).unwrap()];
        facts.disks = vec![Disk { content, ..disk("vdb", 10) }];
    }
}
