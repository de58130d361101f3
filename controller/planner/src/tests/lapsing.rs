//! Orders that destroy: which need consent, what holds them, and that one which has failed does not come back.

use jiff::SignedDuration;
use slipway_messages::values::Period;
use slipway_model::records::{Leaving, Maintenance, Reason, Snapshot, Trust};

use super::{simulation::snapshot_of, *};

const NO_WORKER: &str = "controlPlane: {selector: {role: cp}}\npools: [{name: w, replicas: 0, selector: {role: w}}]";

type Event = fn(&mut World);

fn ready() -> World {
    let mut world = World::running(SPEC);
    show_ready(&mut world, &["cp1", "w1"]);
    world
}

pub fn show_ready(world: &mut World, nodes: &[&str]) {
    show_nodes(world, nodes);
    assert_eq!(status(&world.cluster(), &world.0).phase, ClusterPhase::Ready);
}

/// Their Nodes are Ready and have their labels, and they have their routes.
pub fn show_nodes(world: &mut World, nodes: &[&str]) {
    world.api().nodes = nodes.iter().map(|node| (node.to_string(), kube_node(node).into())).collect();
    for action in advance(&world.cluster(), &world.0) {
        let Action::MarkNode(node, marks) = action else { continue };
        let found = Arc::make_mut(world.api().nodes.get_mut(node.as_str()).unwrap());
        found.labels.extend(marks.labels.into_iter().filter_map(|(key, value)| Some((key, value?))));
        found.annotations.extend(marks.annotations.into_iter().filter_map(|(key, value)| Some((key, value?))));
        (found.taints, found.pod_ranges) = (marks.taints, vec![String::new()]);
    }
    for node in nodes {
        world.reported(node).routes.digest = routes(&world.cluster()).unwrap().digest();
    }
    world.list_volumes(Vec::new());
}

/// Of a snapshot that has a key which the cluster has retired.
fn order_restore(world: &mut World, token: u128) {
    let (id, mut snapshot) = ("s".parse().unwrap(), snapshot_of(&world.cluster(), Reason::Requested));
    snapshot.source.encryption_keys = vec![EncryptionKey { number: 0, secret: Default::default() }];
    let ordered = restore(&world.cluster(), (&id, &snapshot), &BTreeSet::new(), Uuid::from_u128(token), &world.0);
    world.store(ordered.unwrap());
    world.settle();
}

fn begin_restore(world: &mut World) {
    world.work_until("cp1", "etcd restore", StepState::Pending);
    world.begin_restore();
}

fn order_maintenance(world: &mut World) {
    let script = Some(String::from("true").into());
    let order = Maintenance {
        unchecked: false,
        if_required: false,
        id: Uuid::max(),
        script,
        timeout: Period::seconds(1),
        reboots: true,
        author: None,
        nodes: [name("w1")].into(),
    };
    world.store(maintain(&world.cluster(), order, &world.0).unwrap());
}

fn drain(world: &mut World, node: &str) {
    world.0.drains.insert(name(node), Drain { since: world.0.now, at: world.0.now, waiting_for: None });
    world.settle();
}

fn cancelled(world: &World) -> String {
    status(&world.cluster(), &world.0).cancelled.expect("it is cancelled")
}

fn may_start(world: &mut World, node: &str) -> bool {
    let generation = world.generation(node);
    world.0.nodes[&name(node)].holds_newest(&world.cluster(), &name(node), generation)
}

#[test]
fn a_restore_that_fails_before_it_has_begun_leaves_the_cluster_as_it_was() {
    let failures: [(Event, &str); 5] = [
        (|world| world.work_until("cp1", "etcd unpack", StepState::Failed), "cp1: etcd unpack failed"),
        (
            |world| world.work_until("cp1", "file /etc/kubernetes/encryption/config.yaml", StepState::Failed),
            "cp1: file",
        ),
        (|world| world.node("cp1").presence = Presence::Offline, "cp1: its agent is offline"),
        (|world| world.0.drivers.since += SignedDuration::from_secs(1), "the controller has restarted"),
        (|world| world.0.now += SignedDuration::from_mins(61), "within an hour"),
    ];
    for (fail, why) in failures {
        let mut world = ready();
        let (before, commands) = (world.cluster(), world.node("cp1").assigned.as_ref().unwrap().proven());
        order_restore(&mut world, 1);
        fail(&mut world);
        world.settle();
        let after = world.cluster();
        assert!(cancelled(&world).contains(why), "{}", cancelled(&world));
        assert_eq!((&after.restore, &after.keys, after.rotation, after.restores), (&None, &before.keys, None, 0));
        assert_eq!(world.commands("cp1"), commands);
        world.node("cp1").presence = Presence::Online;
        world.finish("cp1");
        assert!(world.apply(SPEC).unwrap().empty);
    }
}

#[test]
fn a_restore_that_has_begun_is_neither_cancelled_nor_forgotten_for_one_that_fails() {
    let mut world = ready();
    order_restore(&mut world, 1);
    begin_restore(&mut world);
    world.work_until("cp1", "etcd restore", StepState::Failed);
    assert!(world.order(Order::Cancel(Cancellation::Restore("s".parse().unwrap()))).is_err());
    order_restore(&mut world, 2);
    world.work_until("cp1", "etcd unpack", StepState::Failed);
    assert!(matches!(&world.commands("cp1")[0], Command::EtcdUnpack(unpack) if unpack.token == Uuid::from_u128(1)));
    assert_eq!(world.cluster().restore.as_ref().unwrap().undo, None);
}

#[test]
fn a_snapshot_from_amid_a_restore_is_counted_as_older_than_it() {
    let mut world = ready();
    order_restore(&mut world, 1);
    begin_restore(&mut world);
    assert_eq!(world.cluster().finished_restores(), 0);
    world.finish("cp1");
    assert_eq!(world.cluster().finished_restores(), 1);
}

#[test]
fn a_restore_or_a_maintenance_that_comes_back_with_a_backup_is_not_granted() {
    let restoring: Event = |world| {
        order_restore(world, 1);
        world.work_until("cp1", "etcd restore", StepState::Pending);
    };
    let maintaining: Event = |world| {
        order_maintenance(world);
        drain(world, "w1");
        world.work_until("w1", "reboot", StepState::Pending);
    };
    for (node, order, step) in [("cp1", restoring, "etcd restore"), ("w1", maintaining, "reboot")] {
        let mut world = ready();
        order(&mut world);
        assert!(world.steps(node).contains(&step.into()) && may_start(&mut world, node));
        let backup = Cluster { trust: Trust::FromBackup, ..(*world.cluster()).clone() };
        let Adoption { cluster, assignments, .. } = adopt(&backup, Default::default(), &world.0).unwrap();
        world.store(cluster);
        assignments.into_iter().for_each(|(node, assigned)| world.carry_out(Action::Assign(node, assigned)));
        assert!(!may_start(&mut world, node));
        // An edit that needs a turn keeps a node's old list.
        world.store_plan(&format!("kubeadm: {{kubeletConfiguration: {{maxPods: 9}}}}\n{SPEC}")).unwrap();
        world.store(paused(&world.cluster(), true));
        world.settle();
        assert!(!world.steps(node).contains(&step.into()), "{:?}", world.steps(node));
    }
}

#[test]
fn a_maintenance_does_not_wait_for_a_node_that_is_offline() {
    let mut world = ready();
    world.node("w1").presence = Presence::Offline;
    order_maintenance(&mut world);
    world.settle();
    assert!(cancelled(&world).contains("maintenance of w1") && cancelled(&world).contains("offline"));
    world.node("w1").presence = Presence::Online;
    world.settle();
    world.finish("w1");
    assert!(world.cluster().rollout.turns.is_empty() && !world.steps("w1").contains(&"reboot".into()));
}

#[test]
fn a_plan_that_would_run_a_failed_maintenance_again_needs_consent() {
    let mut world = ready();
    order_maintenance(&mut world);
    drain(&mut world, "w1");
    world.work_until("w1", "reboot", StepState::Failed);
    let plan = world.store_plan(SPEC).unwrap();
    assert!(plan.destroys && plan.to_string().contains("MAINTENANCE of 1 node"), "{plan}");
}

#[test]
fn a_removal_that_is_stuck_before_its_drain_is_over_and_one_that_is_draining_is_not() {
    for is_draining in [false, true] {
        let mut world = ready();
        assert!(world.apply(NO_WORKER).unwrap().destroys);
        let begun = Drain { since: world.0.now, at: world.0.now, waiting_for: Some("a pod".into()) };
        world.0.drains.extend(is_draining.then(|| (name("w1"), begun)));
        world.api().error = Some("connection refused".into());
        world.0.now += SignedDuration::from_mins(2);
        let phase = status(&world.cluster(), &world.0).phase;
        assert_eq!(phase, if is_draining { ClusterPhase::Stuck } else { ClusterPhase::Working });
        world.settle();
        assert_eq!(world.cluster().members[&name("w1")].leaving.is_some(), is_draining);
    }
}

#[test]
fn a_pause_holds_a_removal_which_can_be_cancelled_until_its_drain_is_over() {
    let mut world = ready();
    world.store(paused(&world.cluster(), true));
    world.apply(NO_WORKER).unwrap();
    assert_eq!(advance(&world.cluster(), &world.0), []);
    assert_eq!(status(&world.cluster(), &world.0).phase, ClusterPhase::Paused);
    world.order(Order::Cancel(Cancellation::Removal(name("w1")))).unwrap();
    world.store(paused(&world.cluster(), false));
    world.settle();
    assert!(!advance(&world.cluster(), &world.0).contains(&Action::Drain(name("w1"))));

    assert!(world.apply(NO_WORKER).unwrap().destroys);
    drain(&mut world, "w1");
    assert_eq!(world.steps("w1"), ["kubeadm reset"]);
    assert!(world.order(Order::Cancel(Cancellation::Removal(name("w1")))).unwrap_err().contains("past recall"));
}

#[test]
fn a_volume_that_appears_after_the_plan_holds_the_node() {
    let mut world = ready();
    world.apply(NO_WORKER).unwrap();
    world.list_volumes(vec![local_volume("late", "w1")]);
    world.settle();
    assert!(cancelled(&world).contains("late (claim default/late): STRANDED without w1"));

    world.list_volumes(Vec::new());
    world.apply(NO_WORKER).unwrap();
    world.0.now += SignedDuration::from_secs(1);
    drain(&mut world, "w1");
    assert_eq!(advance(&world.cluster(), &world.0), [Action::ListVolumes], "a list from before the drain is too old");
    world.list_volumes(vec![local_volume("later", "w1")]);
    world.settle();
    assert!(status(&world.cluster(), &world.0).nodes[1].message.to_string().contains("--give-up-volume later"));
    assert!(world.apply(NO_WORKER).unwrap().empty && world.steps("w1") != ["kubeadm reset"]);
    assert!(world.store_plan_giving_up("v1.34.3", NO_WORKER, &["later".into()].into()).unwrap().destroys);
    world.settle();
    assert_eq!(world.steps("w1"), ["kubeadm reset"]);
}

#[test]
fn a_dead_node_keeps_its_place_until_its_volumes_are_given_up() {
    let mut world = ready();
    world.list_volumes(vec![local_volume("data", "w1")]);
    world.store(world.cluster().with_leaving(&name("w1"), Leaving::Dead));
    assert_eq!(advance(&world.cluster(), &world.0), [Action::ListVolumes]);
}

#[test]
fn a_cluster_whose_agents_are_all_offline_is_not_deleted_behind_their_backs() {
    let mut world = ready();
    for (node, is_allowed) in [("w1", true), ("cp1", false)] {
        world.node(node).presence = Presence::Offline;
        assert_eq!(may_delete(&propose_deletion(&world.cluster(), false, &world.0), &world.0).is_ok(), is_allowed);
    }
}

#[test]
fn a_missing_replicas_keeps_the_size_of_a_pool() {
    let mut world = World::new(&["cp1", "cp2", "cp3", "w1", "w2"]);
    let spec = format!("endpoint: {{host: api.example}}\n{SPEC}");
    let plan =
        world.apply(&spec.replace("{role: cp}", "{role: cp}, replicas: 3").replace("name: w", "name: w, replicas: 2"));
    assert!(!plan.unwrap().destroys);
    assert!(world.apply(&spec).unwrap().empty);
}

#[test]
fn a_schedule_that_erases_snapshots_sooner_is_known() {
    let with = |schedule: &str| format!("etcdSnapshots: {schedule}\n{SPEC}");
    for (old, new, shortens, erases) in [
        ("{every: 6h, keep: 4}", "{every: 6h, keep: 1}", true, 2),
        ("{every: 6h, keep: 4}", "{every: 1m, keep: 4}", true, 0),
        ("null", "{every: 6h, keep: 2}", true, 1),
        ("{every: 6h, keep: 4}", "{every: 3h, keep: 8}", false, 0),
        ("{every: 6h, keep: 4}", "{every: 6h, keep: 4, enabled: false}", false, 0),
        ("{every: 6h, keep: 99}", "null", true, 0),
        ("{enabled: false}", "null", true, 0),
        ("null", "{maxSize: 1Gi}", true, 0),
    ] {
        let mut world = World::running(&with(old));
        let snapshot: Arc<Snapshot> = snapshot_of(&world.cluster(), Reason::Scheduled).into();
        world.0.snapshots = ["a", "b", "c"].map(|id| (id.parse().unwrap(), snapshot.clone())).into();
        let plan = world.store_plan(&with(new)).unwrap();
        assert_eq!(
            (plan.shortens_retention, plan.destroys, plan.erases_snapshots),
            (shortens, shortens, erases),
            "{new}"
        );
    }
}

#[test]
fn a_node_that_is_offline_is_not_reset_when_it_returns_nor_for_a_missing_replicas() {
    let mut world = World::new(&["cp1", "w1", "w2"]);
    world.apply(&SPEC.replace("name: w", "name: w, replicas: 2")).unwrap();
    ["cp1", "w1", "w2"].into_iter().for_each(|node| world.finish(node));
    show_ready(&mut world, &["cp1", "w1", "w2"]);
    world.node("w2").presence = Presence::Offline;
    world.apply(&SPEC.replace("name: w", "name: w, replicas: 1")).unwrap();
    drain(&mut world, "w2");
    assert!(cancelled(&world).contains("w2: its agent is offline") && world.steps("w2") != ["kubeadm reset"]);
    assert!(!world.apply(SPEC).unwrap().destroys);
}

#[test]
fn no_removal_is_stored_while_the_rollout_is_paused() {
    let world = ready();
    let refusal =
        may_leave(&paused(&world.cluster(), true), &name("w1"), Leaving::Removed, &world.0, &EtcdView::default());
    assert!(refusal.unwrap_err().cause.contains("paused"));
}
