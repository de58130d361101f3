//! A model of a cloud, which panics when a rule is broken.

use std::collections::{BTreeMap, BTreeSet};

use rand::{RngExt, rngs::StdRng};
use slipway_model::{
    infrastructure::{Found, Power},
    records::VmPhase,
};

use super::*;

pub const SLOTS: &str = "infrastructure: {exec: {program: p}}
controlPlane: {selector: {role: cp}}
pools:
  - name: w
    replicas: 2
    machines:
      template: {image: one}
      slots:
        - {hostname: w1, nics: [{address: 192.0.2.11}], persistentDisks: [{mountPath: /srv, format: xfs, size: 10Gi}]}
        - {hostname: w2, nics: [{address: 192.0.2.12}]}";
pub const ZONES: &str = "infrastructure: {exec: {program: p}}
canary: {echoURL: 'http://192.0.2.250/'}
zones: [{name: a, nodeCIDR: 192.0.2.0/24, podCIDR: 10.244.0.0/20}]
controlPlane: {selector: {role: cp}}
pools: [{name: w, replicas: 1, zones: [a], machines: {template: {flavors: [f]}}}]";

pub fn with_b(replicas: u8) -> String {
    let zones = ZONES.replace("/20}]", "/20}, {name: b, nodeCIDR: 198.51.100.0/24, podCIDR: 10.244.16.0/20}]");
    zones.replace("1, zones: [a]", &format!("{replicas}, zones: [a, b]"))
}

pub struct Cloud {
    pub world: World,
    /// By their names, with their host names.
    pub vms: BTreeMap<String, (NodeName, Found)>,
    pub disks: BTreeMap<String, DiskContent>,
    pub subnets: BTreeSet<String>,
    pub volumes: Vec<KubeVolume>,
    /// By node.
    pub attachments: BTreeMap<String, Vec<String>>,
    pub creates: usize,
    pub most_vms: usize,
    pub misplaces: bool,
    pub can_start: bool,
    /// With it, the controller dies before or after one job in four.
    pub chance: Option<StdRng>,
}

impl Cloud {
    pub fn with(spec: &str) -> Self {
        let (vms, disks, subnets, volumes, attachments) = Default::default();
        let world = World::new(&["cp1"]);
        let mut cloud = Self {
            world,
            vms,
            disks,
            subnets,
            volumes,
            attachments,
            creates: 0,
            most_vms: 0,
            misplaces: false,
            can_start: true,
            chance: None,
        };
        cloud.apply(spec);
        cloud
    }

    pub fn apply(&mut self, spec: &str) -> Plan {
        let plan = self.world.store_plan(spec).unwrap();
        self.run();
        plan
    }

    pub fn status(&self) -> ClusterStatus {
        status(&self.world.cluster(), &self.world.0)
    }

    fn dies(&mut self) -> bool {
        let dies = self.chance.as_mut().is_some_and(|chance| chance.random_ratio(1, 4));
        if dies {
            self.world.0.drivers.done.clear();
        }
        dies
    }

    pub fn run(&mut self) {
        if (0..500).any(|_| !self.take_a_step()) {
            return;
        }
        panic!("it does not come to rest: {:?}", advance(&self.world.cluster(), &self.world.0));
    }

    /// False if there was nothing to do.
    pub fn take_a_step(&mut self) -> bool {
        let Some(cluster) = self.world.0.clusters.values().next().cloned() else { return false };
        let has_worked = self.let_nodes_work(&cluster);
        let (at, volumes, attachments) = (self.world.0.now, self.volumes.clone(), self.attachments.clone());
        self.world.api().storage = Some(Storage { at, volumes, attachments }.into());
        let actions = advance(&cluster, &self.world.0);
        let is_idle = |action: &Action| matches!(action, Action::Snapshot(_) | Action::ListVolumes);
        if !has_worked && actions.iter().all(is_idle) {
            return false;
        }
        actions.into_iter().for_each(|action| self.carry_out(&cluster, action));
        true
    }

    pub fn nodes(&mut self) -> &mut BTreeMap<String, Arc<KubeNode>> {
        &mut Arc::make_mut(self.world.0.apis.entry(Uuid::max()).or_default()).nodes
    }

    fn let_nodes_work(&mut self, cluster: &Cluster) -> bool {
        let busy = self.world.0.nodes.iter().filter(|(_, node)| node.assigned.is_some() && node.progress().is_none());
        let busy: Vec<_> = busy.map(|(name, _)| name.to_string()).collect();
        for node in &busy {
            let assignment = self.world.node(node).assigned.as_ref().unwrap().assignment.clone();
            let steps = assignment.commands.iter().map(|command| Step {
                name: command.to_string(),
                state: StepState::Done,
                id: command.id().cloned(),
                detail: String::new(),
            });
            for command in &assignment.commands {
                match command {
                    Command::Kubeadm(_) => drop(self.nodes().insert(node.clone(), kube_node(node).into())),
                    Command::Volume(volume) if volume.mount_path.as_str() == "/srv" => {
                        let content = DiskContent::Signature {
                            format: "xfs".into(),
                            uuid: volume.uuid.map(Into::into),
                            label: None,
                        };
                        self.disks.entry(node.clone()).and_modify(|disk| *disk = content);
                    }
                    _ => {}
                }
            }
            let (steps, generation) = (steps.collect(), assignment.generation);
            self.world.reported(node).progress =
                Progress { generation, digest: assignment.digest, cluster: assignment.cluster, steps };
        }
        let digest = routes(cluster).map(|routes| routes.digest()).unwrap_or_default();
        for node in Vec::from_iter(self.world.0.nodes.keys().cloned()) {
            self.world.reported(node.as_str()).routes.digest = digest.clone();
        }
        !busy.is_empty()
    }

    fn carry_out(&mut self, cluster: &Cluster, action: Action) {
        match action {
            Action::Drive(_) if self.dies() => {}
            Action::Drive(job) => {
                let (answer, topic) = (self.drive(cluster, &job), job.topic(cluster));
                if !self.dies() {
                    let drivers = &mut self.world.0.drivers;
                    let done = Done::after(
                        drivers.done.get(&topic).map(|driver| &**driver),
                        cluster,
                        job,
                        Ok(answer),
                        self.world.0.now,
                    );
                    drivers.done.insert(topic, done.into());
                }
            }
            Action::Revoke(node) => {
                self.world.0.nodes.remove(&node);
                self.world.0.drains.remove(&node);
                self.nodes().remove(node.as_str());
                if self.world.cluster().members.contains_key(&node) {
                    self.world.carry_out(Action::Record(Change::Drop(node)));
                }
            }
            Action::Drain(node) => drop(
                self.world
                    .0
                    .drains
                    .insert(node, Drain { since: self.world.0.now, at: self.world.0.now, waiting_for: None }),
            ),
            Action::DeleteNode(node) => drop(self.nodes().remove(node.as_str())),
            Action::MarkNode(node, marks) => {
                let found = Arc::make_mut(self.nodes().get_mut(node.as_str()).unwrap());
                found.labels.extend(marks.labels.into_iter().filter_map(|(key, value)| Some((key, value?))));
                found.annotations.extend(marks.annotations.into_iter().filter_map(|(key, value)| Some((key, value?))));
                (found.taints, found.pod_ranges) = (marks.taints, vec![String::new()]);
            }
            other => self.world.carry_out(other),
        }
    }

    fn drive(&mut self, cluster: &Cluster, job: &Job) -> Answer {
        let host = match job {
            Job::Create(host)
            | Job::Find(host)
            | Job::Start(host)
            | Job::Detach(host)
            | Job::Delete(host)
            | Job::Stop { name: host, .. } => host,
            Job::DeleteDisks(host) => return self.disks.remove(host.as_str()).map_or(Answer::Done, |_| Answer::Done),
            Job::Balance { .. } | Job::Clear => return Answer::Done,
            Job::OpenZone(zone) => {
                self.subnets.insert(zone.to_string());
                return Answer::Opened(Default::default());
            }
            Job::Probe(_) => return Answer::Probed(Ok(Vec::new())),
            Job::CloseZone(zone) => {
                assert!(
                    self.vms.values().all(|(_, vm)| vm.zone.as_deref() != Some(zone.as_str())),
                    "a zone in use is closed"
                );
                self.subnets.remove(zone.as_str());
                return Answer::Closed(Vec::new());
            }
        };
        let (vm, name) = (&cluster.provisioned.machines[host], cluster.provisioned.machines[host].order.name());
        let is_repaired = cluster.repair.as_ref().is_some_and(|repair| repair.node == *host && repair.has_its_power());
        let is_its_repair = is_repaired && matches!(job, Job::Stop { .. } | Job::Start(_));
        if !is_its_repair && !matches!(job, Job::Create(_) | Job::Find(_)) {
            assert!(cluster.deleting || !cluster.members.contains_key(host), "{job:?} of a member");
            assert_eq!(vm.phase, VmPhase::Ending, "{job:?} with no tombstone");
        }
        match (job, self.vms.get_mut(&name).map(|(_, found)| found)) {
            (Job::Create(_), None) => self.create(vm),
            (Job::Stop { .. }, Some(found)) if found.power == Power::Running => found.power = Power::Changing,
            (Job::Find(_), Some(found)) if found.power == Power::Changing => found.power = Power::Stopped,
            (Job::Stop { force: true, .. }, Some(found)) => found.power = Power::Stopped,
            (Job::Start(_), Some(_)) if !self.can_start => return Answer::Unsupported,
            (Job::Start(_), Some(found)) => found.power = Power::Running,
            (Job::Detach(_), Some(found)) => {
                assert_eq!(found.power, Power::Stopped, "a disk is taken from a running VM");
                found.attached.clear();
            }
            (Job::Delete(_), Some(found)) => {
                assert!(found.power == Power::Stopped && found.attached.is_empty(), "deleted too soon: {found:?}");
                assert!(!self.attachments.contains_key(host.as_str()), "{host} is deleted with a volume attached");
                self.vms.remove(&name);
            }
            _ => {}
        }
        Answer::Seen(self.vms.get(&name).map(|(_, found)| found.clone()))
    }

    fn create(&mut self, vm: &slipway_model::records::Vm) {
        let (order, host) = (&vm.order, vm.order.slot.hostname.as_str());
        assert!(self.vms.values().all(|(other, _)| other.as_str() != host), "{host} has a duplicate");
        let found = Found {
            provider_id: format!("model://{}", order.name()),
            power: Power::Running,
            zone: if self.misplaces { Some("a".into()) } else { order.zone.clone() },
            address: order.slot.nics[0].address,
            attached: order.slot.persistent_disks.iter().map(|disk| disk.mount_path.clone()).collect(),
            disks: Default::default(),
        };
        self.world.enrol(host, "none");
        Arc::make_mut(&mut self.world.node(host).record).machine = Some(order.id);
        let content =
            (!found.attached.is_empty()).then(|| self.disks.entry(host.into()).or_insert(DiskContent::Blank).clone());
        let facts = &mut self.world.reported(host).facts;
        facts.nics[0].addresses = vec![ipnet::IpNet::new(found.address.unwrap(), 24).unwrap()];
        facts.disks = content.into_iter().map(|content| Disk { content, ..disk("vdb", 10) }).collect();
        self.vms.insert(order.name(), (order.slot.hostname.clone(), found));
        (self.creates, self.most_vms) = (self.creates + 1, self.most_vms.max(self.vms.len()));
    }

    pub fn zones(&self) -> Vec<&str> {
        let mut zones: Vec<_> = self.vms.values().filter_map(|(_, found)| found.zone.as_deref()).collect();
        zones.sort();
        zones
    }

    pub fn plan_zones(&mut self, spec: &str, zones: ZoneRequest) -> Result<(Cluster, Plan), String> {
        propose(&manifest(spec), &self.world.0, Origin { zones, ..Origin::default() })
            .map_err(|refused| format!("{refused:?}"))
    }
}

/// Carries out what the planner says, with each such job failing, until it only asks for those again.
pub fn run_failing(cloud: &mut Cloud, fails: impl Fn(&Job) -> bool) {
    for _ in 0..20 {
        let Some(cluster) = cloud.world.0.clusters.values().next().cloned() else { return };
        for action in advance(&cluster, &cloud.world.0) {
            match action {
                Action::Drive(job) if fails(&job) => {
                    let (drivers, topic) = (&mut cloud.world.0.drivers, job.topic(&cluster));
                    let last = drivers.done.get(&topic).map(|done| &**done);
                    let done = Done::after(last, &cluster, job, Err("refused".into()), cloud.world.0.now);
                    drivers.done.insert(topic, done.into());
                }
                action => cloud.carry_out(&cluster, action),
            }
        }
    }
}
