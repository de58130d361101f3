//! Maintenance windows, and maintenance that recurs. The world begins on a Thursday at midnight.

use jiff::SignedDuration;
use slipway_messages::values::Period;
use slipway_model::records::{Maintenance, Recurrence};

use super::{lapsing::show_ready, *};

const WINDOW: &str = "maintenanceWindow: {days: [Thu], hours: 02:00-04:00}";
const RESTART: &str = "kubeadm: {kubeletConfiguration: {maxPods: 50}}";
const NODES: [&str; 2] = ["cp1", "w1"];

fn ready(more: &str) -> World {
    let mut world = World::running(&format!("{SPEC}\n{more}"));
    show_ready(&mut world, &NODES);
    world
}

fn wait(world: &mut World, hours: i64) {
    world.0.now += SignedDuration::from_hours(hours);
    world.settle();
}

fn turns(world: &World) -> Vec<String> {
    world.cluster().rollout.turns.keys().map(ToString::to_string).collect()
}

fn phase(world: &World) -> ClusterPhase {
    status(&world.cluster(), &world.0).phase
}

fn reboot_of(nodes: &[&str]) -> Maintenance {
    Maintenance {
        id: Uuid::max(),
        script: None,
        timeout: Period::seconds(1),
        reboots: true,
        unchecked: false,
        if_required: false,
        nodes: nodes.iter().map(|node| name(node)).collect(),
        author: None,
    }
}

#[test]
fn a_turn_begins_only_in_the_window_and_is_finished_after_it() {
    let mut world = ready(WINDOW);
    let opens = Some(world.0.now + SignedDuration::from_hours(2));
    assert_eq!(world.apply(&format!("{SPEC}\n{WINDOW}\n{RESTART}")).unwrap().window_opens, opens);
    assert!(turns(&world).is_empty());
    assert_eq!((phase(&world), status(&world.cluster(), &world.0).window_opens), (ClusterPhase::Paused, opens));

    wait(&mut world, 3);
    assert_eq!(turns(&world), ["cp1"]);
    wait(&mut world, 1);
    world.finish("cp1");
    assert!(turns(&world).is_empty() && phase(&world) == ClusterPhase::Paused);
    wait(&mut world, 7 * 24 - 2);
    assert_eq!(turns(&world).len(), 1);
}

#[test]
fn leave_to_ignore_the_window_ends_when_the_work_is_stuck_and_with_the_next_order() {
    let mut world = ready(WINDOW);
    world.apply(&format!("{SPEC}\n{WINDOW}\n{RESTART}")).unwrap();
    world.order(Order::IgnoreWindow).unwrap();
    world.order(Order::Resume).unwrap();
    world.settle();
    assert!(turns(&world).is_empty());

    world.node("w1").presence = Presence::Offline;
    world.order(Order::IgnoreWindow).unwrap();
    world.settle();
    assert_eq!(turns(&world), ["cp1"]);
    (0..3).for_each(|_| world.finish("cp1"));
    assert!(world.cluster().is_uploaded());
    world.node("w1").presence = Presence::Online;
    world.settle();
    assert!(turns(&world).is_empty());
}

#[test]
fn an_outage_before_the_window_shows_and_cancels_no_maintenance() {
    let mut world = ready(WINDOW);
    world.settle();
    world.order(Order::Maintain(reboot_of(&["w1"]))).unwrap();
    world.node("w1").presence = Presence::Offline;
    wait(&mut world, 1);
    assert_eq!(phase(&world), ClusterPhase::Degraded);
    world.node("w1").presence = Presence::Online;
    wait(&mut world, 1);
    assert_eq!(turns(&world), ["w1"]);
}

#[test]
fn a_recurring_reboot_takes_the_nodes_that_ask_for_it_and_makes_up_for_one_round() {
    let mut world = ready("");
    NODES.iter().for_each(|node| world.reported(node).agent.network = Some(String::new()));
    let (work, began) = (Maintenance { if_required: true, ..reboot_of(&[]) }, world.0.now);
    let recurrence = Recurrence {
        work,
        selector: Default::default(),
        every: Period::seconds(3600),
        next: Some(began),
        has_begun: false,
    };
    world.order(Order::Schedule(recurrence)).unwrap();
    world.settle();
    world.reported("w1").facts.reboot_required = true;
    world.settle();
    assert!(world.cluster().operations.is_empty());

    wait(&mut world, 5);
    let rollout = world.cluster().rollout.clone();
    assert_eq!(rollout.maintenance.unwrap().nodes, [name("w1")].into());
    assert_eq!(rollout.recurrence.unwrap().next, Some(began + SignedDuration::from_hours(6)));

    let round = world.cluster().operations[0].id.clone();
    world.order(Order::Cancel(Cancellation::Operation(round))).unwrap();
    wait(&mut world, 1);
    assert_eq!(world.cluster().operations.len(), 2);
    world.order(Order::Cancel(Cancellation::Maintenance)).unwrap();
    wait(&mut world, 1);
    assert!(world.cluster().rollout.recurrence.is_none() && world.cluster().rollout.maintenance.is_none());
}

#[test]
fn leave_to_ignore_the_window_holds_for_the_first_round_of_a_schedule_alone() {
    let mut world = ready(WINDOW);
    let (work, every, next) = (reboot_of(&["w1"]), Period::seconds(60), Some(world.0.now));
    world
        .order(Order::Schedule(Recurrence { work, selector: Default::default(), every, next, has_begun: false }))
        .unwrap();
    world.order(Order::IgnoreWindow).unwrap();
    world.settle();
    assert_eq!(turns(&world), ["w1"]);
    wait(&mut world, 1);
    world.order(Order::Cancel(Cancellation::Operation(world.cluster().operations[0].id.clone()))).unwrap();
    world.order(Order::IgnoreWindow).unwrap();
    world.settle();
    assert!(world.cluster().rollout.maintenance.is_none());
}
