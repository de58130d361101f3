//! Operations: their entries, what they exclude, and cancelling them.

use slipway_messages::values::{Name, Period};
use slipway_model::{
    api::{
        operations::{Kind, Phase, Summary},
        runs::State,
    },
    records::{AgentRollout, Author, Leaving, Maintenance, OperationOutcome, Reason},
};

use super::{simulation::snapshot_of, *};

fn listed(world: &World) -> Vec<Summary> {
    operations(&world.cluster(), &world.0)
}

fn cancel(id: &Name) -> Order {
    Order::Cancel(Cancellation::Operation(id.clone()))
}

fn restore_order(world: &mut World) -> Order {
    let snapshot = snapshot_of(&world.cluster(), Reason::Requested).into();
    world.0.snapshots.insert("s".parse().unwrap(), snapshot);
    Order::Restore { id: "s".parse().unwrap(), dead: BTreeSet::new(), onto: None, token: Uuid::max() }
}

fn order_restore(world: &mut World) -> Result<(), String> {
    let order = restore_order(world);
    world.order(order)
}

fn maintenance(author: Option<Author>) -> Order {
    let (id, nodes) = (Uuid::max(), [name("w1")].into());
    Order::Maintain(Maintenance {
        unchecked: false,
        if_required: false,
        id,
        script: None,
        timeout: Period::seconds(1),
        reboots: true,
        nodes,
        author,
    })
}

fn with_workers(replicas: usize) -> String {
    SPEC.replace("name: w,", &format!("name: w, replicas: {replicas},"))
}

/// With a free node `w3` beside its workers, and an API server that answers.
fn two_workers() -> World {
    let mut world = World::new(&["cp1", "w1", "w2", "w3"]);
    world.apply(&with_workers(2)).unwrap();
    for node in ["cp1", "w1", "w2"] {
        world.finish(node);
        world.api().nodes.insert(node.into(), kube_node(node).into());
    }
    world.list_volumes(Vec::new());
    world
}

#[test]
fn an_operation_has_an_author_a_phase_and_an_outcome() {
    let mut world = World::running(SPEC);
    order_restore(&mut world).unwrap();
    let [ordered] = &listed(&world)[..] else { panic!() };
    assert_eq!((ordered.kind, ordered.phase, ordered.cancellable), (Kind::Restore, Phase::Unpacking, true));
    assert_eq!((ordered.author.as_ref().unwrap().as_str(), ordered.subject.as_str()), ("op", "s"));

    world.order(cancel(&ordered.id)).unwrap();
    let [ended] = &listed(&world)[..] else { panic!() };
    assert_eq!((&ended.id, ended.phase, ended.outcome), (&ordered.id, Phase::Ended, Some(OperationOutcome::Cancelled)));
    assert!(world.cluster().restore.is_none() && world.order(cancel(&ended.id)).unwrap_err().contains("has ended"));
}

#[test]
fn a_restore_that_may_have_stopped_etcd_is_not_cancelled() {
    let mut world = World::running(SPEC);
    order_restore(&mut world).unwrap();
    world.begin_restore();
    let begun = listed(&world).remove(0);
    assert_eq!((begun.phase, begun.cancellable), (Phase::Restoring, false));
    assert!(world.order(cancel(&begun.id)).unwrap_err().contains("being replaced already"));
}

#[test]
fn a_restore_excludes_what_would_change_etcd_or_its_keys_and_a_deletion_ends_it() {
    let mut world = World::running(SPEC);
    order_restore(&mut world).unwrap();
    for order in [Order::RotateKey(Default::default()), maintenance(None)] {
        assert!(world.order(order).unwrap_err().contains("being restored"));
    }
    assert!(world.store_plan(SPEC).unwrap_err().contains("being restored"));
    assert!(admit(&world.cluster(), Intent::Addons, &world.0).is_err());
    world.order(Order::Pause).unwrap();

    world.order(Order::Delete { deletes_disks: false, dead: false, given_up: BTreeSet::new() }).unwrap();
    let outcomes = Vec::from_iter(listed(&world).iter().map(|operation| (operation.kind, operation.outcome)));
    assert_eq!(outcomes, [(Kind::Restore, Some(OperationOutcome::Cancelled)), (Kind::Deletion, None)]);
    assert!(world.order(Order::Resume).unwrap_err().contains("being deleted"));
}

#[test]
fn the_earlier_replicas_keep_a_node_whose_reset_has_not_begun() {
    let mut world = two_workers();
    world.apply(&with_workers(1)).unwrap();
    assert_eq!(listed(&world)[0].subject, "w2");
    let plan = world.apply(&with_workers(2)).unwrap();
    assert!(plan.to_string().contains("cancel its removal") && !plan.destroys, "{plan}");
    assert!(matches!(&plan.nodes[..], [kept] if kept.name == name("w2") && kept.steps.is_empty()), "{plan}");
    assert!(world.cluster().members.values().all(|member| member.leaving.is_none()));
    assert!(!world.cluster().members.contains_key(&name("w3")));
    assert_eq!(listed(&world)[0].outcome, Some(OperationOutcome::Cancelled));
}

#[test]
fn the_earlier_replicas_take_another_node_once_the_reset_has_begun() {
    let mut world = two_workers();
    world.apply(&with_workers(1)).unwrap();
    world.record(Change::Clear(name("w2")));
    world.apply(&with_workers(2)).unwrap();
    assert_eq!(world.steps("w2"), ["kubeadm reset"]);
    assert!(world.cluster().members.contains_key(&name("w3")));
}

#[test]
fn applying_does_not_keep_a_node_that_was_removed_by_name() {
    for is_scaled_down_first in [false, true] {
        let mut world = two_workers();
        if is_scaled_down_first {
            world.apply(&with_workers(1)).unwrap();
        }
        let (given_up, etcd) = Default::default();
        world.order(Order::Remove { node: name("w2"), how: Leaving::Removed, given_up, etcd }).unwrap();
        world.apply(&with_workers(2)).unwrap();
        assert_eq!(world.cluster().members[&name("w2")].leaving, Some(Leaving::Removed));
    }
}

#[test]
fn a_maintenance_ends_with_the_user_who_ordered_it() {
    let mut world = World::running(SPEC);
    let author = Author { user: "op".parse().unwrap(), at: world.0.now };
    world.0.users.insert(author.user.clone(), world.0.now);
    world.order(maintenance(Some(author))).unwrap();
    world.settle();
    assert!(world.cluster().rollout.maintenance.is_some());
    world.0.users.clear();
    world.settle();
    assert!(world.cluster().rollout.maintenance.is_none());
    assert!(listed(&world)[0].reason.as_ref().unwrap().contains("op ordered it, and is revoked"));
}

#[test]
fn a_node_that_another_cluster_has_taken_meanwhile_is_not_stored() {
    let mut world = World::new(&["cp1", "w1"]);
    let seen = world.0.clone();
    world.store_plan(SPEC).unwrap();
    let rival = Cluster { name: "rival".parse().unwrap(), uid: Uuid::nil(), ..(*world.cluster()).clone() };
    assert!(ensure_still_free(None, &rival, &seen, &seen).is_ok());
    assert!(ensure_still_free(None, &rival, &seen, &world.0).unwrap_err().cause.contains("cp1 changed meanwhile"));

    let mut revoked = seen.clone();
    revoked.nodes.get_mut(&name("w1")).unwrap().revoked = true;
    assert!(ensure_still_free(None, &rival, &seen, &revoked).unwrap_err().cause.contains("w1 changed meanwhile"));
}

#[test]
fn nodes_that_get_the_same_are_one_entry_of_a_plan() {
    let workers = Vec::from_iter((1..=30).map(|number| format!("w{number}")));
    let mut world = World::new(&Vec::from_iter(workers.iter().map(String::as_str).chain(["cp1"])));
    let plan = world.store_plan(&with_workers(30)).unwrap();
    let text = plan.to_string();
    assert_eq!((plan.nodes.len(), text.matches("kubeadm join").count()), (31, 1), "{text}");
    assert!(text.contains("and 20 more of w"), "{text}");
}

#[test]
fn a_restart_that_only_a_new_release_asks_for_is_planned() {
    let mut world = World::running(SPEC);
    assert!(world.store_plan(SPEC).unwrap().empty);
    let assigned = Arc::make_mut(world.node("w1").assigned.as_mut().unwrap());
    for command in &mut assigned.assignment.commands {
        if let Command::KubeadmSettings(settings) = command {
            settings.stamps.values_mut().for_each(|stamp| *stamp = "as an earlier release made it".into());
        }
    }
    let plan = world.store_plan(SPEC).unwrap();
    assert!(matches!(&plan.nodes[..], [node] if node.takes_turn && node.restarts == ["kubelet"]), "{plan}");
}

fn agent_rollout(nodes: &[&str]) -> AgentRollout {
    AgentRollout {
        author: Author { user: "op".parse().unwrap(), at: Default::default() },
        programs: Default::default(),
        wait: Period::seconds(1),
        reconnect_timeout: Period::seconds(1),
        batch_size: 2,
        waiting: nodes.iter().map(|node| name(node)).collect(),
        batch: BTreeSet::new(),
        upgraded: 0,
        runs: Vec::new(),
        batch_began: Default::default(),
        cancelled: None,
        end: None,
    }
}

fn after_batch(old: &AgentRollout, state: State) -> Option<AgentRollout> {
    agents::advance(&"r".parse().unwrap(), old, |_| state, Default::default())
}

#[test]
fn agents_are_upgraded_one_first_and_then_in_batches_until_one_fails() {
    let canary = after_batch(&agent_rollout(&["a", "b", "c", "d"]), State::Pending).unwrap();
    assert_eq!((&canary.batch, after_batch(&canary, State::Running)), (&[name("a")].into(), None));
    let second = after_batch(&canary, State::Succeeded).unwrap();
    assert_eq!(second.batch, [name("b"), name("c")].into());
    let failed = after_batch(&second, State::Failed).unwrap();
    assert_eq!((failed.end.unwrap().outcome, failed.waiting), (OperationOutcome::Failed, vec![name("d")]));
}

#[test]
fn a_cancelled_upgrade_of_agents_excludes_another_until_its_batch_has_ended() {
    let canary = after_batch(&agent_rollout(&["a", "b"]), State::Pending).unwrap();
    let (id, cancelled) = ("r".parse().unwrap(), agents::cancel(&canary, "no").unwrap());
    assert!(agents::admit(&canary, [(&id, &cancelled)].into_iter()).is_err());
    let ended = after_batch(&cancelled, State::Succeeded).unwrap();
    assert!(agents::admit(&canary, [(&id, &ended)].into_iter()).is_ok());
    assert_eq!((ended.end.unwrap().outcome, ended.upgraded, ended.runs.len()), (OperationOutcome::Cancelled, 1, 1));
}

#[test]
fn an_upgrade_of_agents_skips_a_removed_node_and_does_not_begin_an_old_batch_again() {
    let canary = after_batch(&agent_rollout(&["a", "b", "c"]), State::Pending).unwrap();
    assert_eq!(after_batch(&agents::without(&canary, &name("b")), State::Succeeded).unwrap().batch, [name("c")].into());
    let after = |hours| agents::lapsed(&canary, canary.batch_began + jiff::SignedDuration::from_hours(hours));
    assert!(after(0).is_none() && after(200).is_some_and(|lapsed| lapsed.end.is_some()));
}

#[test]
fn the_earlier_replicas_keep_what_they_can_though_no_node_can_replace_one_that_is_being_reset() {
    let mut world = World::new(&["cp1", "w1", "w2"]);
    world.apply(&with_workers(2)).unwrap();
    ["cp1", "w1", "w2"].iter().for_each(|node| world.finish(node));
    world.api().nodes.extend(["cp1", "w1", "w2"].map(|node| (node.into(), kube_node(node).into())));
    world.list_volumes(Vec::new());
    world.apply(&with_workers(0)).unwrap();
    world.record(Change::Clear(name("w1")));
    let plan = world.apply(&with_workers(2)).unwrap();
    assert!(plan.to_string().contains("w1: its reset has begun"), "{plan}");
    assert_eq!(world.cluster().members[&name("w2")].leaving, None);
    let all = Vec::from_iter(listed(&world).into_iter().map(|operation| (operation.subject, operation.outcome)));
    assert_eq!(all, [("w1".into(), None), ("w2".into(), Some(OperationOutcome::Cancelled))]);
}

#[test]
fn a_node_that_is_kept_does_not_escape_what_an_edit_may_not_change() {
    let with = |replicas: u8, format: &str| {
        let volumes = format!("volumes: [{{mountPath: /data, format: {format}, disk: {{path: /dev/vdb}}}}]");
        SPEC.replace("name: w,", &format!("name: w, replicas: {replicas}, {volumes},"))
    };
    let mut world = World::running(&with(1, "xfs"));
    world.api().nodes.extend(["cp1", "w1"].map(|node| (node.into(), kube_node(node).into())));
    world.list_volumes(Vec::new());
    world.apply(&with(0, "xfs")).unwrap();
    assert!(world.apply(&with(1, "ext4")).unwrap_err().contains("format"));
}

#[test]
fn a_node_that_is_declared_dead_is_leaving_and_not_stuck() {
    let mut world = two_workers();
    world.node("w2").revoked = true;
    world.settle();
    let status = status(&world.cluster(), &world.0);
    let dead = status.nodes.iter().find(|node| node.name == name("w2")).unwrap();
    assert!(dead.leaving && !dead.message.cause.contains("has been removed"), "{dead:?}");
}

#[test]
fn a_cancelled_scale_down_does_not_name_a_node_that_had_left() {
    let mut world = two_workers();
    world.apply(&with_workers(0)).unwrap();
    world.record(Change::Drop(name("w1")));
    world.order(cancel(&listed(&world)[0].id)).unwrap();
    let ended = listed(&world).remove(0);
    assert_eq!((&*ended.subject, ended.reason.as_deref()), ("w2", Some("op said so; its other nodes had left")));
}

#[test]
fn a_deletion_takes_no_node_for_alive_of_which_it_is_not_known_yet() {
    let mut world = two_workers();
    let delete = || Order::Delete { deletes_disks: false, dead: true, given_up: BTreeSet::new() };
    world.node("w2").presence = Presence::Unknown;
    assert!(world.order(delete()).unwrap_err().contains("whether w2 is offline"));
    world.node("w2").presence = Presence::Offline;
    assert!(world.decide(delete()).unwrap().actions.contains(&Action::Revoke(name("w2"))));
}
