//! An imported cluster through its takeover, its conversion and its release.

use slipway_messages::command::TakeoverStage;
use slipway_model::{
    manifest::Spec,
    records::{Leaving, Reason, Takeover, settings_in, takeover_in},
};

use super::{describing::Running, simulation::snapshot_of, *};

const NODES: [&str; 2] = ["cp1", "w1"];

impl Running {
    fn apply(&mut self, edit: impl FnOnce(&mut Spec)) -> Result<Plan, String> {
        let (description, mut manifest) = (self.describe(), manifest(SPEC));
        let known = self.world.0.clusters.values().next().map(|cluster| cluster.spec.clone());
        manifest.spec = known.or(description.spec.clone()).unwrap();
        edit(&mut manifest.spec);
        let keys = ClusterKeys {
            encryption_keys: vec![EncryptionKey { number: 1, secret: Default::default() }],
            ..Default::default()
        };
        let origin = Origin { uid: Uuid::max(), keys, description: Some(description.into()), ..Origin::default() };
        let order = Order::Apply { manifest: manifest.into(), origin: origin.into(), given_up: BTreeSet::new() };
        let decision = self.world.decide(order)?;
        decision.actions.into_iter().for_each(|action| self.world.carry_out(action));
        self.world.settle();
        Ok(decision.plan.unwrap())
    }

    fn snapshot(&mut self) {
        let snapshot = snapshot_of(&self.world.cluster(), Reason::Takeover);
        self.world.0.snapshots.insert("s".parse().unwrap(), snapshot.into());
        self.world.settle();
    }

    fn taken_over() -> Self {
        let mut running = Self::new(&NODES);
        running.apply(|_| {}).unwrap();
        running.world.api().nodes = NODES.map(|node| (node.into(), kube_node(node).into())).into();
        running.snapshot();
        NODES.iter().for_each(|node| running.world.finish(node));
        running
    }

    /// The control plane has had its turn, and the worker is in its own.
    fn half_converted() -> Self {
        let mut running = Self::taken_over();
        running.apply(|spec| spec.as_found = None).unwrap();
        assert!(running.world.cluster().rollout.turns.is_empty(), "a turn begins before the snapshot");
        running.snapshot();
        running.world.finish("cp1");
        running
    }

    fn stages(&self) -> [TakeoverStage; 2] {
        NODES.map(|node| takeover_in(&self.world.commands(node)).unwrap())
    }

    fn key_numbers(&self) -> Vec<u32> {
        self.world.cluster().keys.encryption_keys.iter().map(|key| key.number).collect()
    }
}

fn has_setting(world: &World, text: &str) -> bool {
    String::from_utf8_lossy(settings_in(&world.commands("cp1")).unwrap().input.config.bytes()).contains(text)
}

#[test]
fn nothing_is_assigned_before_the_snapshot_and_then_nothing_that_writes() {
    let mut running = Running::new(&NODES);
    assert!(running.apply(|_| {}).unwrap().takes_over);
    assert_eq!(advance(&running.world.cluster(), &running.world.0), [Action::Snapshot(Reason::Takeover)]);
    running.snapshot();
    assert_eq!(NODES.map(|node| running.world.steps(node)), [["takeover", "kubernetes settings"]; 2]);
    NODES.iter().for_each(|node| running.world.finish(node));
    assert!(running.world.cluster().takeover == Some(Takeover::AsFound) && running.apply(|_| {}).unwrap().empty);
}

#[test]
fn a_manifest_that_says_something_else_than_is_there_is_refused() {
    let pools = |text: &str| manifest(&format!("controlPlane: {{}}\npools: {text}")).spec.pools;
    let refusal = |edit: &dyn Fn(&mut Spec)| Running::new(&["cp1", "w1", "w2"]).apply(edit).unwrap_err();
    assert!(refusal(&|spec| spec.kubernetes_version = "v1.35.0".parse().unwrap()).contains("spec.kubernetesVersion"));
    assert!(refusal(&|spec| spec.pools = pools("[{name: workers, replicas: 1}]")).contains("spec.pools[0].replicas"));
    assert!(refusal(&|spec| spec.pools.clear()).contains("spec.pools"));
    let grown = Running::taken_over().apply(|spec| spec.pools = pools("[{name: workers, replicas: 2}]"));
    assert!(grown.unwrap_err().contains("spec.pools[0].replicas"));
}

#[test]
fn kubelets_are_verified_and_secrets_encrypted_only_when_every_node_is_converted() {
    let mut running = Running::half_converted();
    assert_eq!((running.stages(), running.key_numbers()), ([TakeoverStage::Converting; 2], vec![0, 1]));
    assert!(!has_setting(&running.world, "kubelet-certificate-authority"));
    assert!(running.world.steps("cp1").iter().all(|step| step != "cluster settings and add-ons"));

    running.world.finish("w1");
    assert_eq!((running.stages(), running.key_numbers()), ([TakeoverStage::Converted; 2], vec![1, 0]));
    assert!(has_setting(&running.world, "kubelet-certificate-authority"));
    let as_found = running.describe().spec.unwrap().as_found;
    assert!(running.apply(|spec| spec.as_found = as_found).unwrap_err().contains("has been converted"));
}

#[test]
fn a_node_that_fails_is_as_found_again_and_the_earlier_manifest_puts_the_rest_back() {
    let mut running = Running::half_converted();
    running.world.work_until("w1", "kubernetes settings", StepState::Failed);
    running.world.finish("w1");
    assert_eq!(running.stages(), [TakeoverStage::Converting, TakeoverStage::AsFound]);
    assert_eq!(running.world.steps("w1"), ["takeover", "kubernetes settings", "health check"]);

    let as_found = running.describe().spec.unwrap().as_found;
    running.apply(|spec| spec.as_found = as_found).unwrap();
    assert!(running.apply(|spec| spec.as_found = None).unwrap_err().contains("put back or removed: cp1"));
    running.world.finish("cp1");
    assert_eq!((running.stages(), running.key_numbers()), ([TakeoverStage::AsFound; 2], vec![0]));
}

#[test]
fn a_conversion_names_an_edit_by_hand_since_the_import_and_needs_consent() {
    let mut running = Running::taken_over();
    running.add_flag("cp1", "--event-ttl=2h");
    let plan = running.apply(|spec| spec.as_found = None).unwrap();
    assert!(plan.destroys && plan.losses[0].starts_with("spec.kubeadm.clusterConfiguration.apiServer.extraArgs"));
}

#[test]
fn a_backup_from_before_the_conversion_cannot_put_a_converted_cluster_back() {
    let (before, mut running) = (Running::taken_over().world, Running::half_converted());
    running.world.finish("w1");
    let held = NODES.map(|node| (name(node), running.world.node(node).assigned.as_ref().unwrap().assignment.clone()));
    let mut old = (*before.cluster()).clone();
    old.distrust();
    let Adoption { cluster, .. } =
        adopt(&old, held.into(), &Observed { clusters: [(old.name.clone(), old.clone().into())].into(), ..before.0 })
            .unwrap();
    assert!(cluster.takeover.is_none() && cluster.keys.encryption_keys[0].number == 1);
}

#[test]
fn a_release_reverts_the_control_plane_and_then_lets_go_with_no_reset() {
    let mut world = World::running(SPEC);
    world.api().nodes = NODES.map(|node| (node.into(), kube_node(node).into())).into();
    let worker = world.generation("w1");
    world.order(Order::Release { as_is: false }).unwrap();
    world.settle();
    for setting in ["kubelet-certificate-authority", "enable-bootstrap-token-auth", "tlsCertFile"] {
        assert!(!has_setting(&world, setting), "{setting}");
    }
    assert!(world.store_plan(SPEC).unwrap_err().contains("is being released"));
    world.finish("cp1");
    assert!(world.steps("cp1").contains(&"cluster settings and add-ons".into()) && world.generation("w1") == worker);
    world.finish("cp1");
    assert!(world.0.clusters.is_empty() && NODES.iter().all(|node| world.commands(node).is_empty()));
}

#[test]
fn a_cancelled_release_gives_the_control_plane_its_settings_again() {
    let mut world = World::running(SPEC);
    world.api().nodes = NODES.map(|node| (node.into(), kube_node(node).into())).into();
    world.order(Order::Release { as_is: false }).unwrap();
    world.settle();
    let id = world.cluster().operations.last().unwrap().id.clone();
    world.order(Order::Cancel(Cancellation::Operation(id))).unwrap();
    (0..3).for_each(|_| world.finish("cp1"));
    assert!(has_setting(&world, "kubelet-certificate-authority") && world.cluster().is_uploaded());
}

#[test]
fn a_restore_is_refused_beside_a_control_plane_that_was_joined_by_hand() {
    let mut world = Running::taken_over().world;
    let stranger = KubeNode {
        labels: [("node-role.kubernetes.io/control-plane".into(), String::new())].into(),
        ..kube_node("cp2")
    };
    world.api().nodes.insert("cp2".into(), stranger.into());
    let order = Order::Restore { id: "s".parse().unwrap(), dead: BTreeSet::new(), onto: None, token: Uuid::max() };
    assert!(world.order(order).unwrap_err().contains("cp2 has been joined by hand"));
}

#[test]
fn an_endpoint_that_was_moved_by_hand_is_followed_and_its_control_plane_is_not_removed() {
    let mut running = Running::new(&["cp1", "cp2", "cp3"]);
    running.apply(|_| {}).unwrap();
    running.snapshot();
    running.found.cluster_configuration["controlPlaneEndpoint"] = "192.0.2.3".into();
    let endpoint = running.describe().spec.unwrap().endpoint;
    running.apply(|spec| spec.endpoint = endpoint).unwrap();
    let cluster = running.world.cluster();
    assert!(cluster.endpoint() == "192.0.2.3:6443" && cluster.endpoint_move.is_none());
    let refusal = may_leave(&cluster, &name("cp3"), Leaving::Removed, &running.world.0, &EtcdView::default());
    assert!(refusal.unwrap_err().cause.contains("endpoint is the address of cp3"));
}

#[test]
fn a_restore_deletes_the_node_of_one_that_has_left_and_gives_a_new_control_plane_its_role() {
    let mut world = Running::taken_over().world;
    world.record(Change::Drop(name("w1")));
    let order = Order::Restore { id: "s".parse().unwrap(), dead: BTreeSet::new(), onto: None, token: Uuid::max() };
    world.order(order).unwrap();
    world.settle();
    world.begin_restore();
    world.finish("cp1");
    let cluster = world.cluster();
    assert_eq!(advance(&cluster, &world.0), [Action::DeleteNode(name("w1"))]);
    let marks = marks::reconcile(&cluster, &name("cp1"), &cluster.members[&name("cp1")], &kube_node("cp1")).unwrap();
    assert!(marks.labels.contains_key(marks::CONTROL_PLANE_LABEL));
}

#[test]
fn a_conversion_names_a_setting_that_was_edited_by_hand_whatever_else_the_manifest_changes() {
    let mut running = Running::taken_over();
    running.inspection("cp1").kubelet_configuration.found["evictionHard"] = serde_json::json!({"a": "1"});
    let plan = running.apply(|spec| {
        spec.as_found = None;
        spec.control_plane.kubelet_configuration.insert("evictionHard".into(), serde_json::json!({"b": "2"}));
    });
    assert!(plan.unwrap().losses[0].starts_with("spec.controlPlane.kubeletConfiguration.evictionHard"));
}

#[test]
fn a_cluster_that_is_imported_again_keeps_the_labels_that_slipway_once_gave_it() {
    let cluster = Running::taken_over().world.cluster();
    let mut found = kube_node("w1");
    found.labels.insert("team".into(), "a".into());
    found.annotations.insert("slipway.dev/managed".into(), r#"{"labels":["team"]}"#.into());
    let marks = marks::reconcile(&cluster, &name("w1"), &cluster.members[&name("w1")], &found).unwrap();
    assert!(!marks.labels.contains_key("team"));
}

#[test]
fn plain_kubeadm_can_join_a_cluster_that_is_as_found() {
    let world = Running::taken_over().world;
    assert!(!has_setting(&world, "enable-bootstrap-token-auth") && !has_setting(&world, "tlsCertFile"));
}

/// The store is put back to before the cluster was released.
fn backup_of_released() -> World {
    let (mut world, mut before) = (World::running(SPEC), World::running(SPEC));
    world.order(Order::Release { as_is: true }).unwrap();
    world.settle();
    for node in NODES {
        world.finish(node);
        before.node(node).reported = world.node(node).reported.clone();
    }
    Arc::make_mut(before.0.clusters.values_mut().next().unwrap()).distrust();
    before
}

#[test]
fn a_backup_from_before_a_release_is_released_again_and_never_resets_a_node() {
    let mut world = backup_of_released();
    assert!(world.order(Order::Release { as_is: false }).unwrap_err().contains("`slipway release c --as-is`"));
    world.order(Order::Release { as_is: true }).unwrap();
    assert!(world.0.clusters.is_empty() && NODES.iter().all(|node| !world.node(node).is_ahead()));

    let mut world = backup_of_released();
    world.order(Order::Delete { deletes_disks: false, dead: false, given_up: BTreeSet::new() }).unwrap();
    world.settle();
    assert!(world.0.clusters.is_empty() && NODES.iter().all(|node| world.commands(node).is_empty()));
}

#[test]
fn a_release_as_it_is_names_what_is_half_done() {
    let world = Running::half_converted().world;
    let duties = crate::duties(&world.cluster(), false, &world.0);
    assert!(duties[0].contains("conversion is half done") && duties[1].ends_with("a change: w1."), "{duties:?}");
}

#[test]
fn a_rollback_names_the_restarts_of_a_node_whose_turn_has_begun() {
    let mut running = Running::half_converted();
    let as_found = running.describe().spec.unwrap().as_found;
    let plan = running.apply(|spec| spec.as_found = as_found).unwrap();
    assert!(
        plan.nodes.len() == 2 && plan.nodes.iter().all(|node| !node.restarts.is_empty() && node.released.is_empty()),
        "{plan}"
    );
}

#[test]
fn no_refusal_of_an_edit_advises_a_reset_of_nodes_that_were_found() {
    let refusal = Running::taken_over().apply(|spec| spec.pools[0].name = "general".parse().ok()).unwrap_err();
    assert!(refusal.contains("to rename it, `slipway release`") && !refusal.contains("replicas: 0"), "{refusal}");
}

#[test]
fn a_record_whose_found_nodes_have_all_been_released_is_not_adopted() {
    let (mut before, mut world) = (Running::taken_over().world, Running::taken_over().world);
    world.order(Order::Release { as_is: false }).unwrap();
    world.settle();
    for node in NODES {
        world.finish(node);
        before.node(node).reported = world.node(node).reported.clone();
    }
    assert!(before.order(Order::Adopt(Default::default())).unwrap_err().contains("`slipway release c --as-is`"));
}
