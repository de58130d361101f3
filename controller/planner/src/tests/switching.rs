//! An operator's orders to start, stop and reboot a VM.

use slipway_messages::etcd;
use slipway_model::{
    manifest::CONTROL_PLANE,
    records::{Leaving, Trust, VmPhase},
};

use super::{
    cloud::{Cloud, SLOTS},
    *,
};

fn order(machine: &str, switch: Switch, force: bool) -> Order {
    Order::Power { machine: name(machine), switch, force, etcd: EtcdView::default() }
}

fn edit(world: &mut World, change: impl FnOnce(&mut Cluster)) {
    let mut cluster = (*world.cluster()).clone();
    change(&mut cluster);
    world.0.clusters.insert(cluster.name.clone(), cluster.into());
}

fn set_phase(world: &mut World, phase: VmPhase) {
    edit(world, |cluster| cluster.provisioned.machines.get_mut(&name("w1")).unwrap().phase = phase);
}

#[test]
fn a_stop_is_recorded_until_a_start_and_outlasts_an_apply() {
    let mut cloud = Cloud::with(SLOTS);
    cloud.world.order(order("w1", Switch::Stop, false)).unwrap();
    cloud.apply(&SLOTS.replace("replicas: 2", "replicas: 2\n    labels: {a: b}"));
    assert_eq!(cloud.status().stopped_machines, [name("w1")]);
    assert!(cloud.world.order(order("w1", Switch::Reboot, true)).unwrap_err().contains("has been stopped"));

    cloud.world.node("w1").presence = Presence::Offline;
    let remedies = Vec::from_iter(cloud.status().all_conditions().map(|condition| condition.remedy.clone()));
    assert_eq!(remedies, ["it was stopped; `slipway machine start w1`"]);
    cloud.world.order(order("w1", Switch::Start, false)).unwrap();
    assert_eq!(cloud.status().stopped_machines, []);
}

#[test]
fn not_even_force_starts_what_is_dead_or_being_deleted_or_in_a_frozen_cluster() {
    let refusal = |change: &dyn Fn(&mut World)| {
        let mut world = Cloud::with(SLOTS).world;
        change(&mut world);
        world.order(order("w1", Switch::Start, true)).unwrap_err()
    };
    assert!(refusal(&|world| set_phase(world, VmPhase::Ending)).contains("being deleted"));
    assert!(refusal(&|world| set_phase(world, VmPhase::Ordered)).contains("still being made"));
    assert!(refusal(&|world| world.record(Change::Dead(name("w1")))).contains("declared dead"));
    assert!(refusal(&|world| edit(world, |cluster| cluster.trust = Trust::FromBackup)).contains("is frozen"));
    let unmade = Cloud::with(SLOTS).world.order(order("cp1", Switch::Stop, true));
    assert!(unmade.unwrap_err().contains("has made no machine cp1"));
}

#[test]
fn a_node_that_is_being_drained_may_be_started_and_takes_force_to_stop() {
    let mut world = Cloud::with(SLOTS).world;
    world.store(world.cluster().with_leaving(&name("w1"), Leaving::Removed));
    assert!(world.order(order("w1", Switch::Stop, false)).unwrap_err().contains("must run to be drained"));
    world.order(order("w1", Switch::Stop, true)).unwrap();
    world.order(order("w1", Switch::Start, false)).unwrap();
}

#[test]
fn a_retained_vm_that_no_operator_stopped_takes_force_to_start() {
    let mut world = Cloud::with(SLOTS).world;
    edit(&mut world, |cluster| drop(cluster.members.remove(&name("w1"))));
    set_phase(&mut world, VmPhase::Retained);
    assert!(world.order(order("w1", Switch::Start, false)).unwrap_err().contains("perhaps as a dead node"));
    world.order(order("w1", Switch::Stop, false)).unwrap();
    world.order(order("w1", Switch::Start, false)).unwrap();
}

#[test]
fn a_control_plane_goes_down_only_if_a_fresh_look_shows_that_etcd_can_spare_it() {
    let mut world = Cloud::with(SLOTS).world;
    edit(&mut world, |cluster| cluster.members.values_mut().for_each(|member| member.pool = CONTROL_PLANE.into()));
    let look = |world: &World, down: &str| {
        let cluster = world.cluster();
        let mut view = EtcdView { epoch: cluster.etcd_epoch, ..EtcdView::default() };
        for ((node, member), id) in cluster.members.iter().zip(1..) {
            view.members.push(etcd::Member { id, address: Some(member.address()), is_learner: false });
            view.healthy.extend((node.as_str() != down).then(|| (member.address(), node.clone())));
        }
        view
    };
    let with = |machine, switch, etcd| Order::Power { machine: name(machine), switch, force: false, etcd };

    let whole = look(&world, "");
    world.order(with("w1", Switch::Stop, whole.clone())).unwrap();
    assert!(world.order(with("w2", Switch::Stop, whole)).unwrap_err().contains("is being changed"));
    for switch in [Switch::Stop, Switch::Reboot] {
        let refusal = world.order(with("w2", switch, look(&world, "w1"))).unwrap_err();
        assert!(refusal.contains("1 healthy of 3") && refusal.contains("--force"), "{refusal}");
    }
    world.order(order("w2", Switch::Stop, true)).unwrap();
}
