//! Addresses that change, and a restore with no control plane left.

use slipway_messages::command::KubeadmAction;
use slipway_model::records::Reason;

use super::{simulation::snapshot_of, *};

/// With current agents, and a spare control plane `cp2`.
fn running(spec: &str) -> World {
    let mut world = World::running(spec);
    world.enrol("cp2", "cp");
    for node in ["cp1", "cp2", "w1"] {
        world.reported(node).agent.network = Some(String::new());
    }
    world.api().nodes = ["cp1", "w1"].map(|node| (node.into(), kube_node(node).into())).into();
    world.0.snapshots.insert("s".parse().unwrap(), snapshot_of(&world.cluster(), Reason::Requested).into());
    world
}

fn lose_cp1(world: &mut World) {
    (world.node("cp1").presence, world.api().error) = (Presence::Offline, Some("gone".into()));
}

fn order_restore(world: &mut World, dead: &[&str]) -> Result<(), String> {
    let dead = dead.iter().map(|node| name(node)).collect();
    world
        .order(Order::Restore { id: "s".parse().unwrap(), dead, onto: None, token: Uuid::max() })
        .inspect(|()| world.settle())
}

fn told(world: &World, node: &str) -> Option<String> {
    cluster_network(&world.cluster(), &world.cluster().members[&name(node)]).api_server
}

#[test]
fn a_new_control_plane_starts_on_the_snapshot_and_the_workers_follow_it() {
    let mut world = running(SPEC);
    let worker = world.commands("w1");
    lose_cp1(&mut world);
    order_restore(&mut world, &["cp1"]).unwrap();
    assert_eq!(world.cluster().lost, ["cp1"]);
    let steps = world.steps("cp2");
    assert_eq!(
        steps[steps.len() - 4..],
        ["etcd unpack", "kubeadm init", "kubernetes settings", "cluster settings and add-ons"]
    );
    let founds = |command: &Command| matches!(command, Command::Kubeadm(own) if own.action == KubeadmAction::InitOnSnapshot { replaces: false });
    assert!(world.commands("cp2").iter().any(founds) && world.commands("w1") == worker);

    world.finish("cp2");
    let mut stale = kube_node("cp1");
    stale.labels.insert(marks::POOL_LABEL.into(), "control-plane".into());
    world.api().nodes.extend([("cp1".into(), stale.into()), ("cp2".into(), kube_node("cp2").into())]);
    world.api().error = None;
    assert_eq!(
        (advance(&world.cluster(), &world.0), told(&world, "w1")),
        (vec![Action::DeleteNode(name("cp1"))], None)
    );
    world.api().nodes.remove("cp1");
    world.settle();
    assert_eq!((&world.cluster().restore, told(&world, "w1").as_deref()), (&None, Some("192.0.2.3:6443")));
}

#[test]
fn nothing_is_done_without_a_machine_to_restore_on_or_an_agent_that_can_follow() {
    let mut world = running(SPEC);
    lose_cp1(&mut world);
    let before = world.cluster();
    world.reported("w1").agent.network = None;
    assert!(order_restore(&mut world, &["cp1"]).unwrap_err().contains("the agent of w1 is too old"));
    world.reported("w1").agent.network = Some(String::new());
    world.node("cp2").presence = Presence::Offline;
    assert!(order_restore(&mut world, &["cp1"]).unwrap_err().contains("enrol a machine that the manifest selects"));
    assert_eq!(world.cluster(), before);
}

#[test]
fn the_only_control_plane_gives_up_its_name_once_it_is_dead_and_has_left_a_snapshot() {
    let mut world = running(SPEC);
    let remove = || Order::Remove {
        node: name("cp1"),
        how: slipway_model::records::Leaving::Dead,
        given_up: BTreeSet::new(),
        etcd: EtcdView::default(),
    };
    world.node("cp1").presence = Presence::Offline;
    assert!(world.order(remove()).unwrap_err().contains("only control plane"));
    lose_cp1(&mut world);
    world.order(remove()).unwrap();
    assert!(status(&world.cluster(), &world.0).conditions.iter().all(|found| found.remedy.contains("etcd restore c`")));
    order_restore(&mut world, &[]).unwrap();
    assert!(world.cluster().founded_by(&name("cp2")).is_some());
}

#[test]
fn a_record_from_a_backup_is_restored_only_if_the_workers_agree_with_it() {
    let mut world = running(SPEC);
    Arc::make_mut(world.0.clusters.values_mut().next().unwrap()).distrust();
    assert!(order_restore(&mut world, &[]).unwrap_err().contains("frozen"));
    lose_cp1(&mut world);
    world.node("cp1").reported = None;
    world.reported("w1").progress.generation += 1;
    assert!(order_restore(&mut world, &["cp1"]).unwrap_err().contains("w1 has been given commands since the backup"));
    world.reported("w1").progress.generation -= 1;
    order_restore(&mut world, &["cp1"]).unwrap();
    assert!(!world.0.is_frozen(&world.cluster()) && world.steps("cp2").contains(&"etcd unpack".into()));
}

#[test]
fn the_old_endpoint_stays_until_the_new_one_has_answered() {
    let (mut world, moved) = (running(SPEC), format!("endpoint: {{vip: 192.0.2.100}}\n{SPEC}"));
    let plan = world.apply(&moved).unwrap();
    assert!(
        plan.to_string().contains("MOVES from 192.0.2.1:6443 to 192.0.2.100:6443") && plan.nodes[0].renews_certificates,
        "{plan}"
    );
    // Its own turn, and the upload.
    (0..2).for_each(|_| world.finish("cp1"));
    let mark = advance(&world.cluster(), &world.0).into_iter().find_map(|action| match action {
        Action::TryEndpoint { mark } => Some(mark),
        _ => None,
    });
    world.0.outcomes.insert(mark.clone().unwrap(), Err("refused".into()));
    world.settle();
    assert_eq!((world.cluster().endpoint().as_str(), told(&world, "w1")), ("192.0.2.1:6443", None));

    world.0.outcomes.insert(mark.unwrap(), Ok(()));
    world.settle();
    assert!(world.store_plan(SPEC).unwrap_err().contains("change it again once they have"));
    (0..2).for_each(|_| world.finish("cp1"));
    assert!(told(&world, "w1").as_deref() == Some("192.0.2.100:6443") && world.cluster().endpoint_move.is_some());
    ["cp1", "w1"].iter().for_each(|node| world.reported(node).agent.api_server = Some(Ok("192.0.2.100:6443".into())));
    world.settle();
    assert!(world.cluster().endpoint_move.is_none() && world.store_plan(&moved).unwrap().changed_fields.is_empty());
}

#[test]
fn a_node_moves_to_the_address_that_it_has_but_not_to_anothers() {
    let mut world = running(SPEC);
    let mut plan_with = |address: &str| {
        world.reported("w1").facts.nics[0].addresses = vec![address.parse().unwrap()];
        world.store_plan(SPEC)
    };
    assert!(plan_with("192.0.2.1/24").unwrap().moves.is_empty());
    let plan = plan_with("192.0.2.42/24").unwrap();
    assert!(
        plan.moves == ["w1 MOVES from 192.0.2.2 to 192.0.2.42."] && plan.nodes[0].restarts == ["kubelet"],
        "{plan}"
    );
    assert!(routes(&world.cluster()).unwrap().routes.iter().any(|route| route.via.to_string() == "192.0.2.42"));
}

#[test]
fn no_second_control_plane_is_founded_beside_one_that_answers() {
    let mut world = running(SPEC);
    world.node("cp1").presence = Presence::Offline;
    assert!(order_restore(&mut world, &["cp1"]).unwrap_err().contains("the API server still answers"));
}

#[test]
fn an_edit_reaches_the_new_control_plane_and_an_untried_endpoint_does_not() {
    let mut world = running(SPEC);
    world.apply(&format!("endpoint: {{host: mistyped.example}}\n{SPEC}")).unwrap();
    lose_cp1(&mut world);
    order_restore(&mut world, &["cp1"]).unwrap();
    assert_eq!(world.cluster().endpoint(), "192.0.2.3:6443");
    let edited = format!("kubeadm: {{clusterConfiguration: {{apiServer: {{extraArgs: {{mended: x}}}}}}}}\n{SPEC}");
    world.apply(&edited).unwrap();
    assert!(
        serde_json::to_string(&world.commands("cp2")).unwrap().contains("mended") && world.cluster().restore.is_some()
    );
    let refusal = world.apply(&format!("endpoint: {{vip: 192.0.2.100}}\n{SPEC}")).unwrap_err();
    assert!(refusal.contains("a snapshot is being restored"), "{refusal}");
}

#[test]
fn no_worker_has_an_address_that_is_or_was_the_api_servers() {
    let mut world = running(SPEC);
    assert!(
        world
            .store_plan(&format!("endpoint: {{host: 192.0.2.2}}\n{SPEC}"))
            .unwrap_err()
            .contains("the worker w1 has a certificate")
    );
    for (node, address, moves) in [("cp1", "192.0.2.41/24", 2), ("w1", "192.0.2.1/24", 0)] {
        world.reported(node).facts.nics[0].addresses = vec![address.parse().unwrap()];
        assert_eq!(world.store_plan(SPEC).unwrap().moves.len(), moves, "{node}");
    }
}

#[test]
fn a_member_of_etcd_is_found_under_the_address_that_its_node_had() {
    let mut world = running(SPEC);
    world.reported("cp1").facts.nics[0].addresses = vec!["192.0.2.41/24".parse().unwrap()];
    world.store_plan(SPEC).unwrap();
    let member = slipway_messages::etcd::Member { id: 1, address: "192.0.2.1".parse().ok(), is_learner: false };
    let (mut view, cluster) = (EtcdView { members: vec![member], ..EtcdView::default() }, world.cluster());
    view.follow_moves(&cluster);
    assert!(view.refuses_removal(&cluster.members[&name("cp1")]).unwrap().contains("no majority"));
}

#[test]
fn with_no_control_plane_left_an_apply_points_to_the_restore() {
    let mut world = running(SPEC);
    lose_cp1(&mut world);
    let (how, etcd) = (slipway_model::records::Leaving::Dead, EtcdView::default());
    world.order(Order::Remove { node: name("cp1"), how, given_up: BTreeSet::new(), etcd }).unwrap();
    assert!(world.apply(SPEC).unwrap_err().contains("`slipway etcd restore c`"));
    assert_eq!(world.commands("cp2"), []);
}

#[test]
fn an_endpoint_that_was_the_lost_control_planes_address_needs_a_machine_that_has_it() {
    let mut world = running(&format!("endpoint: {{host: 192.0.2.1}}\n{SPEC}"));
    lose_cp1(&mut world);
    assert!(order_restore(&mut world, &["cp1"]).unwrap_err().contains("was the address of a lost control plane"));
}
