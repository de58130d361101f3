//! Machines and zones, against a model of a cloud that panics when a rule is broken.

use std::collections::{BTreeMap, BTreeSet};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use slipway_model::{
    infrastructure::{Found, Power, Stock, Subnet, Vpc},
    records::{Leaving, Trust, VmPhase, ZonePhase},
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
    disks: BTreeMap<String, DiskContent>,
    subnets: BTreeSet<String>,
    pub volumes: Vec<KubeVolume>,
    /// By node.
    pub attachments: BTreeMap<String, Vec<String>>,
    pub creates: usize,
    most_vms: usize,
    misplaces: bool,
    pub can_start: bool,
    /// With it, the controller dies before or after one job in four.
    chance: Option<StdRng>,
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

    fn nodes(&mut self) -> &mut BTreeMap<String, Arc<KubeNode>> {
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

    fn zones(&self) -> Vec<&str> {
        let mut zones: Vec<_> = self.vms.values().filter_map(|(_, found)| found.zone.as_deref()).collect();
        zones.sort();
        zones
    }

    pub fn plan_zones(&mut self, spec: &str, zones: ZoneRequest) -> Result<(Cluster, Plan), String> {
        propose(&manifest(spec), &self.world.0, Origin { zones, ..Origin::default() })
            .map_err(|refused| format!("{refused:?}"))
    }
}

#[test]
fn no_crash_makes_a_duplicate_leaks_a_vm_or_loses_a_persistent_disk() {
    for seed in 0..30 {
        let mut cloud = Cloud::with(&SLOTS.replace("replicas: 2", "replicas: 0"));
        cloud.chance = Some(StdRng::seed_from_u64(seed));
        assert_eq!(cloud.apply(SLOTS).machines.len(), 2);
        let (old, edited) = (Vec::from_iter(cloud.vms.keys().cloned()), SLOTS.replace("image: one", "image: two"));
        assert!(cloud.apply(&edited).to_string().contains("REPLACE w1"));
        assert_eq!((cloud.status().phase, cloud.creates, cloud.most_vms), (ClusterPhase::Ready, 4, 2), "seed {seed}");
        assert!(old.iter().all(|name| !cloud.vms.contains_key(name)) && cloud.apply(&edited).empty);

        cloud.world.store(propose_deletion(&cloud.world.cluster(), false, &cloud.world.0));
        cloud.run();
        assert!(cloud.vms.is_empty() && cloud.world.0.clusters.is_empty(), "seed {seed}");
        assert_ne!(cloud.disks["w1"], DiskContent::Blank);
    }
}

#[test]
fn with_a_surge_the_new_machine_is_in_service_before_the_old_one_goes() {
    let spec = ZONES.replace("replicas: 1", "replicas: 2").replace("[f]}", "[f]}, maxSurge: 1");
    let mut cloud = Cloud::with(&spec);
    cloud.world.store_plan(&spec.replace("[f]", "[g]")).unwrap();
    cloud.world.settle();
    assert!(cloud.world.cluster().members.values().all(|member| member.leaving.is_none()));
    cloud.run();
    assert_eq!((cloud.status().phase, cloud.creates, cloud.most_vms, cloud.vms.len()), (ClusterPhase::Ready, 4, 3, 2));
}

#[test]
fn a_vm_that_is_neither_running_nor_off_is_asked_to_stop() {
    let mut cloud = Cloud::with(SLOTS);
    cloud.world.store(propose_deletion(&cloud.world.cluster(), false, &cloud.world.0));
    let (cluster, look) = (cloud.world.cluster(), Job::Find(name("w1")));
    let paused = Found { power: Power::Changing, ..cluster.provisioned.machines[&name("w1")].found.clone().unwrap() };
    let done = Done::after(None, &cluster, look.clone(), Ok(Answer::Seen(Some(paused))), cloud.world.0.now);
    cloud.world.0.drivers.done.insert(look.topic(&cluster), done.into());
    assert!(advance(&cluster, &cloud.world.0).contains(&Action::Drive(Job::Stop { name: name("w1"), force: false })));
}

#[test]
fn a_retained_vm_runs_on_and_holds_its_slot() {
    let mut cloud = Cloud::with(SLOTS);
    Arc::make_mut(cloud.nodes().get_mut("w1").unwrap()).annotations.insert("cpaas.io/retain-vm".into(), "true".into());
    cloud.apply(&SLOTS.replace("image: one", "image: two"));
    assert_eq!(cloud.vms.values().find(|(host, _)| host.as_str() == "w1").unwrap().1.power, Power::Running);
    let status = cloud.status();
    assert!(status.phase == ClusterPhase::Stuck && status.problem.unwrap().to_string().contains("w1: its retained VM"));

    cloud.vms.retain(|_, (host, _)| host.as_str() != "w1");
    cloud.world.0.now += jiff::SignedDuration::from_mins(1);
    cloud.run();
    assert_eq!(cloud.status().phase, ClusterPhase::Stuck, "its absence is no order");
    let mut cluster = (*cloud.world.cluster()).clone();
    crate::machines::end(&mut cluster, &"w1".parse().unwrap());
    cloud.world.store(cluster);
    cloud.run();
    assert_eq!(cloud.status().phase, ClusterPhase::Ready);
}

#[test]
fn the_order_to_retain_holds_while_the_api_server_is_down_and_for_a_dead_node() {
    let (mut cloud, w1) = (Cloud::with(SLOTS), "w1".parse().unwrap());
    Arc::make_mut(cloud.nodes().get_mut("w1").unwrap()).annotations.insert("cpaas.io/retain-vm".into(), "true".into());
    cloud.run();
    cloud.nodes().clear();
    let cluster = cloud.world.cluster();
    let dead = Change::Drop(w1).apply(&cluster.with_leaving(&"w1".parse().unwrap(), Leaving::Dead));
    let phases = |own: Cluster| Vec::from_iter(own.provisioned.machines.values().map(|vm| vm.phase));
    assert_eq!(phases(dead), [VmPhase::Retained, VmPhase::Made]);
    assert_eq!(phases(propose_deletion(&cluster, false, &cloud.world.0)), [VmPhase::Retained, VmPhase::Ending]);
}

#[test]
fn a_ready_machine_is_not_given_up_because_a_step_of_its_own_is_unfinished() {
    let spec = ZONES.replace("[f]}", "[f]}, maxSurge: 1");
    let mut cloud = Cloud::with(&spec);
    cloud.world.store_plan(&spec.replace("[f]", "[g]").replace("zones: [a]", "zones: [a], sysctls: {a.b: 1}")).unwrap();
    cloud.world.settle();
    assert!(cloud.world.cluster().members.values().all(|member| member.leaving.is_none()));
}

#[test]
fn a_deletion_takes_new_credentials_and_no_other_edit() {
    let mut cloud = Cloud::with(SLOTS);
    cloud.world.store(propose_deletion(&cloud.world.cluster(), false, &cloud.world.0));
    let fixed = SLOTS.replace("program: p", "program: p, secrets: {key: {content: new}}");
    assert!(cloud.world.store_plan(&fixed.replace("image: one", "image: two")).unwrap_err().contains("being deleted"));
    assert!(cloud.world.store_plan(&SLOTS.replace("program: p", "program: q")).unwrap_err().contains("the program p"));
    assert!(!cloud.apply(&fixed).empty && cloud.vms.is_empty());
}

#[test]
fn a_backup_does_not_take_a_slots_newer_machine_for_its_own() {
    let mut cloud = Cloud::with(SLOTS);
    Arc::make_mut(cloud.nodes().get_mut("w1").unwrap()).provider_id = Some("model://newer".into());
    let cluster = Cluster { trust: slipway_model::records::Trust::FromBackup, ..(*cloud.world.cluster()).clone() };
    let refusal = adopt(&cluster, BTreeMap::new(), &cloud.world.0).err().unwrap();
    assert!(refusal.cause.contains("w1 has joined since the backup: drain it, delete its VM"), "{refusal}");
}

#[test]
fn a_zone_that_a_template_names_is_not_removed() {
    let mut cloud = Cloud::with(&with_b(1));
    let pinned =
        ZONES.replace("zones: [a], machines: {template: {", "machines: {slots: [{hostname: w1}], template: {zone: b, ");
    let said = cloud.plan_zones(&pinned, ZoneRequest { removes: "b".parse().ok(), ..Default::default() }).unwrap_err();
    assert!(said.contains("template.zone") && said.contains("b is to be removed"), "{said}");
}

#[test]
fn a_blank_disk_in_the_place_of_a_persistent_one_is_not_formatted() {
    let mut cloud = Cloud::with(SLOTS);
    cloud.disks.clear();
    cloud.apply(&SLOTS.replace("image: one", "image: two"));
    cloud.world.0.now += jiff::SignedDuration::from_mins(3);
    assert!(cloud.status().machines[0].problem.as_ref().unwrap().to_string().contains("has held a volume"));
    assert_eq!((&cloud.disks["w1"], cloud.creates), (&DiskContent::Blank, 3), "and w2 is not replaced meanwhile");
}

#[test]
fn a_slot_binds_to_the_enrolled_node_that_has_its_name_and_address() {
    let mut world = World::new(&["cp1", "w1", "w2"]);
    let spec = SLOTS.replace(".11", ".2");
    assert!(world.store_plan(&spec).unwrap_err().contains("192.0.2.12 is not among its addresses"));
    let plan = world.apply(&spec.replace(".12", ".3")).unwrap();
    assert!(plan.machines.is_empty() && world.steps("w1").contains(&"volume /srv".into()));
    assert!(!advance(&world.cluster(), &world.0).iter().any(|action| matches!(action, Action::Drive(_))));
}

#[test]
fn a_backup_orders_and_deletes_nothing() {
    let mut cloud = Cloud::with(SLOTS);
    cloud.world.store_plan(&SLOTS.replace("image: one", "image: two")).unwrap();
    cloud.world.store(Cluster { trust: Trust::FromBackup, ..(*cloud.world.cluster()).clone() });
    cloud.run();
    assert!(cloud.creates == 2 && cloud.status().problem.unwrap().to_string().contains("machines were being replaced"));
}

#[test]
fn what_would_strand_or_resize_a_persistent_disk_is_refused() {
    let mut cloud = Cloud::with(SLOTS);
    for (old, new, why) in [
        ("size: 10Gi", "size: 20Gi", "persistentDisks[0]: the size"),
        ("image: one", "zone: b", "slots[0]: its persistent disks are in no named zone"),
        ("program: p", "program: q", "has machines, disks or zones in the program p"),
    ] {
        let said = cloud.world.store_plan(&SLOTS.replace(old, new)).unwrap_err();
        assert!(said.contains(why), "{said}");
    }
}

#[test]
fn a_libvirt_host_stays_while_it_has_machines_and_others_come_and_go() {
    let (a, b) = ("{name: a, uri: 'qemu+ssh://one/system'}", "{name: b, uri: 'qemu+ssh://two/system'}");
    let on = |hosts: &str| {
        let spec = SLOTS.replace("exec: {program: p}", &format!("libvirt: {{hosts: [{hosts}]}}"));
        spec.replace("one}", "one, cpus: 1, memory: 1Gi}").replace("address:", "prefixLength: 24, address:")
    };
    let mut cloud = Cloud::with(&on(a));
    for hosts in [format!("{a}, {b}"), a.replace("+ssh", "+tls")] {
        cloud.world.store_plan(&on(&hosts)).unwrap();
    }
    for hosts in [format!("{b}, {a}"), a.replace("one", "three")] {
        let said = cloud.world.store_plan(&on(&hosts)).unwrap_err();
        assert!(said.contains("w1 has its VM or disks on one, which must stay the first host"), "{said}");
    }
}

#[test]
fn a_zone_opens_after_its_canary_and_only_new_nodes_go_there() {
    for seed in 0..20 {
        let mut cloud = Cloud::with(ZONES);
        cloud.chance = Some(StdRng::seed_from_u64(seed));
        cloud.apply(&with_b(4));
        assert_eq!((cloud.zones(), cloud.creates), (vec!["a", "a", "b", "b"], 5), "seed {seed}");
        assert!(cloud.apply(&with_b(4)).empty);

        let without = ZONES.replace("replicas: 1", "replicas: 4");
        assert!(cloud.world.store_plan(&without).unwrap_err().contains("slipway zone remove b"));
        let removal = ZoneRequest { removes: "b".parse().ok(), ..Default::default() };
        let (cluster, _) = cloud.plan_zones(&without, removal).unwrap();
        cloud.world.store(cluster);
        cloud.run();
        assert_eq!((cloud.zones(), cloud.subnets.len()), (vec!["a"; 4], 1), "seed {seed}");
        assert!(cloud.apply(&without).empty);
    }
}

#[test]
fn a_canary_in_the_wrong_zone_leaves_the_pools_as_they_were() {
    let mut cloud = Cloud::with(ZONES);
    cloud.misplaces = true;
    cloud.apply(&with_b(1));
    let status = cloud.status();
    assert_eq!((status.zones[1].phase, cloud.zones()), (ZonePhase::Failed, vec!["a"]));
    assert!(status.problem.unwrap().to_string().contains("asked for in zone b, and is in zone a"));
}

#[test]
fn a_range_that_is_taken_or_a_zone_with_no_stock_is_refused_with_free_ranges() {
    let mut cloud = Cloud::with(ZONES);
    let subnets = vec![Subnet { id: "theirs".into(), zone: None, range: "198.51.100.0/23".parse().unwrap() }];
    let ranges = ["198.51.100.0/22", "10.244.128.0/17"].map(|range| range.parse().unwrap()).into();
    let stock = [("b".parse().unwrap(), vec![Stock { flavor: "f".into(), usable: false, state: "SoldOut".into() }])];
    let survey =
        Survey { vpc: Some(Vpc { ranges, subnets, reserved_addresses: 4 }), stock: stock.into(), advised_flavors: 0 };
    let said = cloud.plan_zones(&with_b(1), ZoneRequest { survey, removes: None }).unwrap_err();
    for part in [
        "b has no stock: f (SoldOut)",
        "the subnet theirs",
        "free are 198.51.102.0/24, 198.51.103.0/24",
        "not in the VPC",
        "free are 10.244.128.0/20",
    ] {
        assert!(said.contains(part), "{part}: {said}");
    }
}

/// Carries out what the planner says, with each such job failing, until it only asks for those again.
fn run_failing(cloud: &mut Cloud, fails: impl Fn(&Job) -> bool) {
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

#[test]
fn a_platform_that_has_never_answered_can_be_corrected_and_one_that_has_begun_a_vm_cannot() {
    let mut cloud = Cloud::with(&SLOTS.replace("replicas: 2", "replicas: 0"));
    cloud.world.store_plan(SLOTS).unwrap();
    run_failing(&mut cloud, |_| true);
    assert_eq!(cloud.status().phase, ClusterPhase::Stuck);
    cloud.world.store_plan(&SLOTS.replace("replicas: 2", "replicas: 1")).unwrap();
    run_failing(&mut cloud, |_| true);
    assert_eq!(cloud.world.cluster().provisioned.machines.len(), 1);

    cloud.world.store_plan(&SLOTS.replace("program: p", "program: q")).unwrap();
    run_failing(&mut cloud, |job| matches!(job, Job::Create(_)));
    assert!(cloud.world.store_plan(SLOTS).unwrap_err().contains("in the program q"));
}

#[test]
fn a_persistent_disk_can_be_corrected_until_a_vm_is_made_with_it() {
    let mut cloud = Cloud::with(&SLOTS.replace("replicas: 2", "replicas: 0"));
    let on = |storage: &str| SLOTS.replace("size: 10Gi", &format!("size: 10Gi, storage: {storage}"));
    cloud.world.store_plan(&on("wrong")).unwrap();
    run_failing(&mut cloud, |job| matches!(job, Job::Create(_)));
    cloud.apply(&on("right"));
    assert_eq!(cloud.status().phase, ClusterPhase::Ready);
    assert!(cloud.world.store_plan(&on("wrong")).unwrap_err().contains("fixed once it is made"));

    let plan = cloud.world.store_plan(&on("right").replace("/srv", "/sr")).unwrap().to_string();
    assert!(
        plan.contains("/srv (10Gi, xfs): persistent, and DETACHED")
            && plan.contains("/sr (10Gi, xfs): persistent, and BLANK"),
        "{plan}"
    );
}

#[test]
fn scale_takes_no_healthy_node_in_the_place_of_one_that_was_just_stopped() {
    for stopped in ["w1", "w2"] {
        let mut cloud = Cloud::with(&SLOTS.replace("replicas: 2", "replicas: 2\n    autoscale: {min: 1, max: 2}"));
        let stop =
            Order::Power { machine: name(stopped), switch: Switch::Stop, force: true, etcd: EtcdView::default() };
        cloud.world.order(stop).unwrap();
        let why = cloud.world.order(Order::Scale { pool: "w".parse().unwrap(), replicas: 1 }).unwrap_err();
        assert!(why.contains(&format!("{stopped} would be the first to leave")), "{why}");
    }
}
