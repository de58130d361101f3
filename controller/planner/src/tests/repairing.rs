//! Nodes that stay unhealthy, and pools that a program sizes.

use jiff::SignedDuration;
use slipway_model::{
    infrastructure::Power,
    records::{OperationOutcome, RepairStep},
};

use super::{
    cloud::{Cloud, SLOTS},
    *,
};

const REPAIR: &str = "repair: {after: 10m}";

impl World {
    fn pass(&mut self, minutes: i64) {
        self.0.now += SignedDuration::from_mins(minutes);
    }

    fn step_after(&mut self, minutes: i64) -> Option<RepairStep> {
        self.pass(minutes);
        self.settle();
        self.cluster().repair.clone().map(|repair| repair.step)
    }

    fn said_of_repair(&self) -> String {
        status(&self.cluster(), &self.0).repair.unwrap_or_default()
    }

    fn last_repair(&self) -> slipway_model::api::operations::Summary {
        operations(&self.cluster(), &self.0).into_iter().rfind(|operation| operation.evidence.is_some()).unwrap()
    }

    /// Three control planes and three workers, which have worked for an hour, and a spare worker.
    fn at_work(of_workers: &str) -> Self {
        let nodes = ["cp1", "cp2", "cp3", "w1", "w2", "w3"];
        let mut world = Self::new(&[&nodes[..], &["w4"]].concat());
        nodes.iter().for_each(|node| world.reported(node).agent.network = Some(String::new()));
        world.apply(&spec_with(of_workers)).unwrap();
        for (index, node) in nodes.into_iter().enumerate() {
            for _ in 0..2 {
                world.finish(node);
                world.see_etcd(&nodes[..index.clamp(1, 3)], &[]);
                world.settle();
            }
            world.api().nodes.insert(node.into(), kube_node(node).into());
        }
        world.record(Change::Ready(world.0.now));
        world.pass(60);
        world
    }

    pub(super) fn see_etcd(&mut self, members: &[&str], down: &[&str]) {
        let (cluster, mut view) = (self.cluster(), EtcdView::default());
        for (id, node) in (1..).zip(members) {
            let address = cluster.members[&name(node)].address();
            view.members.push(slipway_messages::etcd::Member { id, address: Some(address), is_learner: false });
            view.healthy.extend((!down.contains(node)).then(|| (address, name(node))));
        }
        self.0.etcds.insert(cluster.uid, EtcdView { epoch: cluster.etcd_epoch, ..view }.into());
    }
}

fn spec_with(of_workers: &str) -> String {
    format!(
        "endpoint: {{host: api.example}}\ncontrolPlane: {{replicas: 3, selector: {{role: cp}}, {REPAIR}}}
pools: [{{name: w, replicas: 3, selector: {{role: w}}, {of_workers}}}]"
    )
}

/// The VM of w1 has not been Ready for ten minutes, and its agent is silent.
fn with_a_silent_vm() -> Cloud {
    let mut cloud = Cloud::with(&SLOTS.replace("replicas: 2", &format!("replicas: 2\n    {REPAIR}")));
    cloud.world.record(Change::Ready(cloud.world.0.now));
    cloud.world.pass(60);
    cloud.world.set_ready("w1", false);
    cloud.world.node("w1").presence = Presence::Offline;
    cloud.world.pass(10);
    cloud
}

fn run_for(cloud: &mut Cloud, minutes: usize) {
    for _ in 0..minutes * 6 {
        cloud.take_a_step();
        cloud.world.0.now += SignedDuration::from_secs(10);
    }
}

#[test]
fn a_pool_that_does_not_ask_for_it_is_never_repaired() {
    let mut world = World::at_work("maxUnavailable: 1");
    world.set_ready("w1", false);
    assert_eq!((world.step_after(600), world.said_of_repair()), (None, String::new()));
}

#[test]
fn an_enrolled_node_is_restarted_and_rebooted_and_then_a_spare_joins_beside_it() {
    let mut world = World::at_work(REPAIR);
    world.set_ready("w1", false);
    assert_eq!([world.step_after(9), world.step_after(1)], [None, Some(RepairStep::RestartServices)]);
    assert!(matches!(world.step_after(2), Some(RepairStep::Reboot { .. })));
    assert!(advance(&world.cluster(), &world.0).iter().any(|action| matches!(action, Action::Remedy { .. })));
    assert_eq!(world.step_after(10), Some(RepairStep::Join { spare: name("w4") }));
    (0..2).for_each(|_| world.finish("w4"));
    world.api().nodes.insert("w4".into(), kube_node("w4").into());
    assert_eq!((world.step_after(1), world.step_after(600)), (None, None));
    assert!(world.cluster().members[&name("w1")].leaving.is_none() && !world.node("w1").revoked);
    assert!(world.last_repair().evidence.unwrap().contains("has not been Ready since"));
}

#[test]
fn the_first_step_that_helps_is_the_last() {
    let mut world = World::at_work(REPAIR);
    world.set_ready("w1", false);
    world.step_after(10);
    world.set_ready("w1", true);
    assert_eq!(world.step_after(1), None);
    assert_eq!(world.last_repair().reason.unwrap(), "it is Ready after restarting containerd and the kubelet");
}

#[test]
fn nothing_is_done_while_the_fault_may_be_anothers_and_status_says_why() {
    type Edit = fn(&mut World);
    let cases: [(Edit, &str); 4] = [
        (|world| world.set_ready("w2", false), "2 of the 3 workers are unhealthy"),
        (|world| world.api().error = Some("timed out".into()), "cannot reach the API server"),
        (
            |world| ["cp1", "w2", "w3"].iter().for_each(|node| world.node(node).presence = Presence::Offline),
            "hears 2 of the 5",
        ),
        (|world| world.order(Order::Pause).unwrap(), "paused"),
    ];
    for (edit, why) in cases {
        let mut world = World::at_work("repair: {after: 10m, maxUnhealthy: 100%}");
        world.set_ready("w1", false);
        edit(&mut world);
        assert!(
            world.step_after(60).is_none() && world.said_of_repair().contains(why),
            "{why}: {}",
            world.said_of_repair()
        );
    }
}

#[test]
fn the_last_to_come_back_from_an_outage_has_its_full_time() {
    let mut world = World::at_work(REPAIR);
    ["w1", "w2", "w3"].iter().for_each(|node| world.set_ready(node, false));
    world.pass(60);
    ["w2", "w3"].iter().for_each(|node| world.set_ready(node, true));
    assert_eq!([world.step_after(9), world.step_after(1)], [None, Some(RepairStep::RestartServices)]);
}

#[test]
fn a_control_plane_is_not_restarted_while_etcd_needs_its_member() {
    let mut world = World::at_work(REPAIR);
    world.set_ready("cp1", false);
    assert_eq!(world.step_after(10), Some(RepairStep::Waiting));
    world.see_etcd(&["cp1", "cp2", "cp3"], &["cp2"]);
    assert!(world.step_after(1) == Some(RepairStep::Waiting) && world.said_of_repair().contains("1 healthy of 3"));
    world.see_etcd(&["cp1", "cp2", "cp3"], &[]);
    assert_eq!(world.step_after(1), Some(RepairStep::RestartServices));
}

#[test]
fn a_cancelled_repair_stays_cancelled_and_a_flapping_node_meets_the_limit() {
    let mut world = World::at_work("repair: {after: 1m}");
    world.set_ready("w1", false);
    world.step_after(1);
    world.order(Order::Cancel(Cancellation::Operation(world.last_repair().id))).unwrap();
    world.pass(1);
    world.set_ready("w1", false);
    assert_eq!(world.step_after(600), None, "it has only gone from False to Unknown");
    let repaired = (0..7).map(|_| {
        world.set_ready("w1", true);
        world.step_after(1);
        world.pass(1);
        world.set_ready("w1", false);
        world.step_after(1).is_some()
    });
    assert_eq!(repaired.filter(|is_repaired| *is_repaired).count(), 5);
    assert!(world.said_of_repair().contains("the limit is 5"));
}

#[test]
fn a_vm_that_a_power_cycle_does_not_help_is_replaced_with_its_disk() {
    let mut cloud = with_a_silent_vm();
    run_for(&mut cloud, 5);
    assert_eq!((cloud.world.cluster().repair.clone().unwrap().step, cloud.creates), (RepairStep::PowerOn, 2));
    run_for(&mut cloud, 20);
    assert_eq!((cloud.status().phase, cloud.creates, cloud.vms.len()), (ClusterPhase::Ready, 3, 2));
    assert_eq!(cloud.world.last_repair().reason.unwrap(), "its VM is replaced");
}

#[test]
fn a_vm_that_an_operator_has_stopped_is_left_off() {
    let mut cloud = with_a_silent_vm();
    run_for(&mut cloud, 1);
    let stop = Order::Power { machine: name("w1"), switch: Switch::Stop, force: false, etcd: EtcdView::default() };
    cloud.world.order(stop).unwrap();
    cloud.world.set_ready("w1", true);
    cloud.world.pass(1);
    cloud.world.set_ready("w1", false);
    assert_eq!(
        (cloud.world.step_after(600), cloud.world.last_repair().outcome),
        (None, Some(OperationOutcome::Cancelled))
    );
}

#[test]
fn a_vm_whose_agent_answers_is_not_given_up_on_the_drivers_word() {
    let mut cloud = with_a_silent_vm();
    cloud.world.node("w1").presence = Presence::Online;
    cloud.vms.retain(|_, (host, _)| host.as_str() != "w1");
    run_for(&mut cloud, 30);
    assert!(cloud.creates == 2 && cloud.world.last_repair().reason.unwrap().contains("and yet its agent answers"));
}

#[test]
fn a_vm_that_is_shutting_down_is_started_again_whatever_holds_the_repair_by_then() {
    let mut cloud = with_a_silent_vm();
    let power = |cloud: &Cloud| cloud.vms.values().find(|(host, _)| host.as_str() == "w1").unwrap().1.power;
    assert!((0..20).any(|_| {
        cloud.take_a_step();
        cloud.world.0.now += SignedDuration::from_secs(10);
        power(&cloud) == Power::Changing
    }));
    cloud.world.order(Order::Pause).unwrap();
    run_for(&mut cloud, 2);
    assert_eq!(power(&cloud), Power::Running);
}

#[test]
fn a_pool_that_lacks_a_machine_loses_no_other() {
    let mut world = World::at_work(REPAIR);
    world.record(Change::Drop(name("w2")));
    world.set_ready("w1", false);
    assert!(world.step_after(60).is_none() && world.said_of_repair().contains("2 nodes of w are missing"));
}

#[test]
fn a_vm_is_not_replaced_at_the_cost_of_a_volume() {
    for can_start in [true, false] {
        let mut cloud = with_a_silent_vm();
        (cloud.volumes, cloud.can_start) = (vec![local_volume("pv", "w1")], can_start);
        run_for(&mut cloud, 30);
        let repair = cloud.world.last_repair();
        assert!(
            repair.outcome == Some(OperationOutcome::Failed) && repair.reason.unwrap().contains("PersistentVolumes pv")
        );
        assert!(cloud.creates == 2 && cloud.vms.values().all(|(_, vm)| vm.power == Power::Running));
    }
}

fn scale(world: &mut World, replicas: u16) -> Result<(), String> {
    world.list_volumes(Vec::new());
    world.order(Order::Scale { pool: "w".parse().unwrap(), replicas }).inspect(|()| world.settle())
}

#[test]
fn scale_changes_only_the_size_and_a_later_manifest_leaves_that_alone() {
    let range = "autoscale: {min: 1, max: 4}";
    let mut world = World::at_work(range);
    world.record(Change::Fail(name("w1"), "it failed".into()));
    let generation = world.generation("w1");
    assert!(scale(&mut world, 5).unwrap_err().contains("from 1 to 4"));
    scale(&mut world, 4).unwrap();
    assert!(
        world.cluster().rollout.stopped.is_some()
            && world.generation("w1") == generation
            && !world.steps("w4").is_empty()
    );
    world.apply(&spec_with(range)).unwrap();
    assert_eq!(world.cluster().staying("w").count(), 4);
    scale(&mut world, 2).unwrap();
    assert_eq!(world.cluster().staying("w").count(), 2);
    assert!(scale(&mut World::at_work(REPAIR), 4).unwrap_err().contains("has no autoscale"));
}

#[test]
fn scale_gives_up_no_volume() {
    let mut world = World::at_work("autoscale: {min: 0, max: 4}");
    world.list_volumes(vec![local_volume("pv", "w1")]);
    assert!(world.order(Order::Scale { pool: "w".parse().unwrap(), replicas: 0 }).unwrap_err().contains("pv"));
    world.node("w2").presence = Presence::Offline;
    assert!(scale(&mut world, 2).unwrap_err().contains("w2 would be the first to leave"));
}
