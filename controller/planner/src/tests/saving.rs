//! The snapshots and the defragmentation that a cluster gets unasked.

use jiff::SignedDuration;
use slipway_messages::{etcd, health::Health};
use slipway_model::records::{LastReady, Reason, Snapshot};

use super::{simulation::snapshot_of, *};

fn once_ready(spec: &str) -> World {
    let mut world = World::running(spec);
    world.store(Cluster { last_ready: Some(LastReady { revision: 1, at: world.0.now }), ..(*world.cluster()).clone() });
    world
}

/// Takes so many in their time, and gives the numbers of those that are left.
fn take(world: &mut World, count: usize, edit: impl Fn(usize, &mut Snapshot)) -> Vec<usize> {
    for number in 0..count {
        assert_eq!(snapshots::scheduled(&world.cluster(), &world.0), Some(Action::Snapshot(Reason::Scheduled)));
        let mut snapshot = snapshot_of(&world.cluster(), Reason::Scheduled);
        snapshot.source.taken_at = world.0.now;
        edit(number, &mut snapshot);
        world.0.snapshots.insert(format!("{number:03}").parse().unwrap(), snapshot.into());
        while let Some(action) = snapshots::scheduled(&world.cluster(), &world.0) {
            let Action::DropSnapshot(id) = action else { panic!("{action} before its time") };
            world.0.snapshots.remove(&id);
        }
        world.0.now += SignedDuration::from_hours(6);
    }
    world.0.snapshots.keys().map(|id| id.as_str().parse().unwrap()).collect()
}

#[test]
fn the_first_is_taken_when_the_cluster_is_ready_unless_they_are_turned_off() {
    let next = |world: World| snapshots::scheduled(&world.cluster(), &world.0);
    assert_eq!(next(World::running(SPEC)), None);
    assert_eq!(next(once_ready(SPEC)), Some(Action::Snapshot(Reason::Scheduled)));
    assert_eq!(next(once_ready(&format!("etcdSnapshots: {{enabled: false}}\n{SPEC}"))), None);
}

#[test]
fn a_week_is_kept_within_ten_gibibytes_or_half_of_the_room() {
    assert_eq!(take(&mut once_ready(SPEC), 30, |_, _| {}), Vec::from_iter(2..30));
    let large = |_, snapshot: &mut Snapshot| snapshot.size_bytes = 3 << 30;
    assert_eq!(take(&mut once_ready(SPEC), 5, large), [2, 3, 4]);
    let mut world = once_ready(SPEC);
    world.0.snapshot_room = Some(1 << 30);
    assert_eq!(take(&mut world, 5, large), [4]);
    assert_eq!(take(&mut once_ready(&format!("etcdSnapshots: {{keep: 4}}\n{SPEC}")), 5, large), [1, 2, 3, 4]);
}

#[test]
fn the_newest_proven_one_and_those_of_the_first_release_outlast_the_default_limits() {
    let left = take(&mut once_ready(SPEC), 5, |number, snapshot| {
        (snapshot.size_bytes, snapshot.proven) = (11 << 30, number == 2);
        snapshot.plain_sha256.take_if(|_| number == 0);
    });
    assert_eq!(left, [0, 2, 4]);
}

#[test]
fn a_fragmented_etcd_is_defragmented_unasked_and_not_again_at_once() {
    let mut world = World::running(SPEC);
    world.reported("cp1").agent.network = Some(String::new());
    world.reported("cp1").health = Some(Health { is_etcd_fragmented: true, ..Health::default() });
    world.settle();
    let address = world.cluster().members[&name("cp1")].address();
    let members = vec![etcd::Member { id: 1, address: Some(address), is_learner: false }];
    let view = EtcdView {
        epoch: world.cluster().etcd_epoch,
        members,
        healthy: [(address, name("cp1"))].into(),
        ..EtcdView::default()
    };
    world.0.etcds.insert(Uuid::max(), view.into());
    world.settle();
    let actions = advance(&world.cluster(), &world.0);
    let [Action::Defragment { mark, .. }] = &actions[..] else { panic!("{actions:?}") };

    world.0.outcomes.insert(mark.clone(), Ok(()));
    world.settle();
    assert_eq!((&world.cluster().defragmentation, world.cluster().operations.len()), (&None, 1));
    world.0.now += SignedDuration::from_mins(61);
    world.settle();
    assert!(world.cluster().defragmentation.is_some());
}
