//! The rotation of a cluster's CAs. The simulation has it beside all else that can happen.

use slipway_messages::{command::KubePart, paths};
use slipway_model::records::{CaRotation, Reason, Roll, settings_in};

use super::{simulation::snapshot_of, *};
use crate::render::keys;

const NODES: [&str; 2] = ["cp1", "w1"];

fn running() -> World {
    let mut world = World::running(SPEC);
    NODES.iter().for_each(|node| world.reported(node).agent.network = Some(String::new()));
    world.api().nodes = NODES.map(|node| (node.into(), kube_node(node).into())).into();
    world.settle();
    world
}

fn rotate(world: &mut World) -> Result<(), String> {
    world.order(Order::RotateCa(authorities(1, &[]).into())).inspect(|()| world.settle())
}

/// The nodes do what they are given, and the cluster's objects are updated, until the record is in such a phase.
fn work_until(world: &mut World, is_reached: fn(&Option<CaRotation>) -> bool) {
    for _ in 0..30 {
        for node in NODES {
            if is_reached(&world.cluster().ca_rotation) {
                return;
            }
            world.finish(node);
        }
        for action in advance(&world.cluster(), &world.0) {
            if let Action::UpdateTrust { mark } = action {
                world.0.outcomes.insert(mark, Ok(()));
            }
        }
        if matches!(world.cluster().ca_rotation, Some(CaRotation::Settling(_)))
            && !is_reached(&world.cluster().ca_rotation)
        {
            world.0.now += jiff::SignedDuration::from_secs(90);
        }
    }
    panic!("it stays at {:?}", world.cluster().ca_rotation);
}

fn trusted_by(world: &World, node: &str) -> String {
    let file = world.commands(node).into_iter().find_map(|command| match command {
        Command::File(file) if file.path.as_str() == paths::CA_CERTIFICATE => file.contents,
        _ => None,
    });
    String::from_utf8_lossy(file.unwrap().bytes()).replace("-----BEGIN CA ", "").replace('\n', "")
}

fn kubelet_stamp(world: &World, node: &str) -> String {
    settings_in(&world.commands(node)).unwrap().stamps[&KubePart::Kubelet].clone()
}

fn last_operation(world: &World) -> slipway_model::api::operations::Summary {
    operations(&world.cluster(), &world.0).pop().unwrap()
}

#[test]
fn no_node_gets_a_new_key_before_all_trust_it_and_no_worker_ever_does() {
    let mut world = running();
    world.node("w1").presence = Presence::Offline;
    rotate(&mut world).unwrap();
    (0..5).for_each(|_| world.finish("cp1"));
    assert_eq!((trusted_by(&world, "cp1"), trusted_by(&world, "w1")), ("01".into(), "0".into()));
    assert_eq!(keys::held_in(&world.commands("cp1")), Some((authorities(0, &[]), Some(authorities(1, &[]).public()))));
    assert!(status(&world.cluster(), &world.0).nodes[1].message.cause.contains("offline"));
    assert!(rotate(&mut world).unwrap_err().contains("the CAs are being rotated"));

    world.node("w1").presence = Presence::Online;
    work_until(&mut world, Option::is_none);
    assert_eq!(NODES.map(|node| trusted_by(&world, node)), ["1", "1"]);
    assert_eq!(keys::held_in(&world.commands("cp1")), Some((authorities(1, &[]), None)));
    assert!(world.steps("w1").iter().all(|step| !step.ends_with(".key")));
    assert!(world.store_plan(SPEC).unwrap().empty);
}

#[test]
fn kubelets_restart_for_new_tokens_only_once_the_control_plane_signs_them_and_the_old_key_outlasts_that() {
    let mut world = running();
    rotate(&mut world).unwrap();
    work_until(&mut world, |phase| *phase == Some(CaRotation::Switching));
    let before = NODES.map(|node| kubelet_stamp(&world, node));
    work_until(&mut world, |phase| *phase == Some(CaRotation::RenewingTokens));
    assert_eq!(NODES.map(|node| kubelet_stamp(&world, node)), before);

    work_until(&mut world, |phase| matches!(phase, Some(CaRotation::Settling(_))));
    assert!(NODES.iter().zip(&before).all(|(node, before)| kubelet_stamp(&world, node) != *before));
    world.0.now += jiff::SignedDuration::from_secs(89);
    world.settle();
    assert_eq!(NODES.map(|node| trusted_by(&world, node)), ["10", "10"]);
    assert_eq!(status(&world.cluster(), &world.0).phase, ClusterPhase::Working);
}

#[test]
fn it_can_be_cancelled_until_the_new_cas_sign() {
    let mut world = running();
    let (keys, before) = (world.cluster().keys.clone(), NODES.map(|node| kubelet_stamp(&world, node)));
    rotate(&mut world).unwrap();
    world.finish("cp1");
    world.order(Order::Cancel(Cancellation::Operation(last_operation(&world).id))).unwrap();
    (0..5).for_each(|_| NODES.iter().for_each(|node| world.finish(node)));
    assert_eq!((&world.cluster().keys, NODES.map(|node| kubelet_stamp(&world, node))), (&keys, before));
    assert_eq!(world.node("cp1").assigned.as_ref().unwrap().stage.roll, Roll::Settled);

    rotate(&mut world).unwrap();
    work_until(&mut world, |phase| *phase == Some(CaRotation::Switching));
    let refusal = world.order(Order::Cancel(Cancellation::Operation(last_operation(&world).id))).unwrap_err();
    assert!(refusal.contains("the new CAs sign already"), "{refusal}");
}

#[test]
fn an_agent_of_the_first_release_is_neither_rotated_nor_taken_in_afterwards() {
    let mut world = running();
    world.reported("w1").agent.network = None;
    assert!(rotate(&mut world).unwrap_err().contains("the agent of w1 is too old"));

    world.reported("w1").agent.network = Some(String::new());
    rotate(&mut world).unwrap();
    work_until(&mut world, Option::is_none);
    world.enrol("w2", "w");
    let refusal = world.store_plan(&SPEC.replace("name: w,", "name: w, replicas: 2,")).unwrap_err();
    assert!(refusal.contains("its agent knows nothing of rotated CAs"), "{refusal}");
}

#[test]
fn a_snapshot_from_before_has_the_old_cas_purged_from_it() {
    let mut world = running();
    world.0.snapshots.insert("s".parse().unwrap(), snapshot_of(&world.cluster(), Reason::Requested).into());
    rotate(&mut world).unwrap();
    work_until(&mut world, Option::is_none);
    let id = "s".parse().unwrap();
    world.order(Order::Restore { id, dead: BTreeSet::new(), onto: None, token: Uuid::max() }).unwrap();
    world.settle();
    world.begin_restore();
    world.node("w1").presence = Presence::Offline;
    (0..3).for_each(|_| world.finish("cp1"));
    assert!(advance(&world.cluster(), &world.0).iter().any(|action| matches!(action, Action::UpdateTrust { .. })));
    assert_eq!(last_operation(&world).kind, slipway_model::api::operations::Kind::Restore);
    assert_eq!(NODES.map(|node| trusted_by(&world, node)), ["1", "1"]);
}

#[test]
fn a_backup_from_before_or_from_the_midst_brings_no_old_ca_back() {
    let moments: [fn(&Option<CaRotation>) -> bool; 3] = [
        |_| true,
        |phase| matches!(phase, Some(CaRotation::Trusting(_))),
        |phase| *phase == Some(CaRotation::Reissuing),
    ];
    for (index, moment) in moments.into_iter().enumerate() {
        let mut world = running();
        let mut backup = world.0.clone();
        rotate(&mut world).unwrap();
        if index > 0 {
            work_until(&mut world, moment);
            backup = world.0.clone();
        }
        work_until(&mut world, Option::is_none);
        let held = NODES.map(|node| (name(node), world.node(node).assigned.as_ref().unwrap().assignment.clone()));
        let mut cluster = (**backup.clusters.values().next().unwrap()).clone();
        cluster.distrust();
        world.0.clusters.insert(cluster.name.clone(), cluster.into());
        NODES.iter().for_each(|node| world.node(node).assigned = backup.nodes[&name(node)].assigned.clone());

        world.order(Order::Adopt(held.into())).unwrap();
        let keys = &world.cluster().keys;
        assert_eq!((&keys.authorities, &keys.also_trusted), (&authorities(1, &[]), &None), "{index}");
        world.apply(SPEC).unwrap();
        work_until(&mut world, Option::is_none);
        assert_eq!(NODES.map(|node| trusted_by(&world, node)), ["1", "1"]);
    }
}

#[test]
fn a_pause_keeps_it_where_it_can_be_cancelled() {
    let mut world = running();
    rotate(&mut world).unwrap();
    while !world.cluster().rollout.turns.contains_key(&name("w1")) {
        world.finish("cp1");
    }
    world.order(Order::Pause).unwrap();
    (0..3).for_each(|_| world.finish("w1"));
    assert!(world.cluster().rollout.turns.is_empty() && last_operation(&world).cancellable);
    world.order(Order::Resume).unwrap();
    world.settle();
    assert_eq!(world.cluster().ca_rotation, Some(CaRotation::Switching));
}

#[test]
fn it_is_refused_where_the_controller_manager_has_a_signer_of_its_own() {
    let flag = "kubeadm: {clusterConfiguration: {controllerManager: {extraArgs: {cluster-signing-key-file: /k}}}}";
    let mut world = running();
    world.apply(&format!("{SPEC}\n{flag}")).unwrap();
    assert!(rotate(&mut world).unwrap_err().contains("with its flag cluster-signing-key-file"));
}

#[test]
fn one_control_plane_alone_cannot_bring_in_a_ca() {
    let mut cluster = (*running().cluster()).clone();
    let (honest, thiefs) = (authorities(1, &[]), authorities(2, &authorities(1, &[]).cross_signed));
    let held = vec![(honest.clone(), None), (thiefs, Some(honest.public()))];
    assert!(recovery::authorities::adopt(&mut cluster, held).unwrap_err().cause.contains("cannot be of one cluster"));
}

#[test]
fn with_the_new_keys_lost_the_workers_get_certificates_from_those_of_the_backup() {
    let mut world = running();
    let backup = world.0.clone();
    rotate(&mut world).unwrap();
    work_until(&mut world, Option::is_none);
    let held = world.node("w1").assigned.as_ref().unwrap().assignment.clone();
    let mut cluster = (**backup.clusters.values().next().unwrap()).clone();
    cluster.distrust();
    world.0.clusters.insert(cluster.name.clone(), cluster.into());
    world.node("w1").assigned = backup.nodes[&name("w1")].assigned.clone();
    *world.node("cp1") = backup.nodes[&name("cp1")].clone();

    world.order(Order::Adopt([(name("w1"), held.clone())].into())).unwrap();
    assert!(has_lost_cas(&world.cluster(), [&held].into_iter()));
    world.apply(SPEC).unwrap();
    (0..4).for_each(|_| NODES.iter().for_each(|node| world.finish(node)));
    assert!(world.cluster().operations.is_empty());
    let binds = |command: &Command| matches!(command, Command::KubeletCertificate(own) if own.only_first_ca);
    assert!(trusted_by(&world, "w1") == "0" && world.commands("w1").iter().any(binds));
}

#[test]
fn a_join_and_a_restart_of_the_only_control_plane_wait_for_each_other() {
    let mut world = running();
    let join = |world: &mut World, node: &str, replicas: u8| {
        world.enrol(node, "w");
        world.reported(node).agent.network = Some(String::new());
        world.apply(&SPEC.replace("name: w,", &format!("name: w, replicas: {replicas},"))).unwrap();
    };
    let grant = |world: &mut World, node: &str| {
        let assigned = world.node(node).assigned.clone().unwrap();
        let (command, generation) = (assigned.kubeadm_id().unwrap().clone(), assigned.assignment.generation);
        world.order(Order::Grant { node: name(node), command, generation })
    };
    join(&mut world, "w2", 2);
    world.work_until("w2", "kubeadm join", StepState::Running);
    rotate(&mut world).unwrap();
    assert!(world.cluster().rollout.turns.is_empty());

    world.finish("w2");
    assert!(world.cluster().rollout.turns.contains_key(&name("cp1")));
    join(&mut world, "w3", 3);
    assert_eq!(grant(&mut world, "w3"), Err("the only control plane is being restarted".into()));
    (0..3).for_each(|_| world.finish("cp1"));
    grant(&mut world, "w3").unwrap();
}
