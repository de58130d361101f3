//! What is assigned when, and what is never assigned.

use super::*;

const WITH_SCRIPTS: &str = "controlPlane: {selector: {role: cp}}
pools: [{name: w, selector: {role: w}, preKubeadmCommands: [before], postKubeadmCommands: [after]}]";

fn ids(world: &World, node: &str) -> Vec<String> {
    world.commands(node).iter().filter_map(|command| command.id().map(ToString::to_string)).collect()
}

fn phase(world: &World) -> ClusterPhase {
    status(&world.cluster(), &world.0).phase
}

#[test]
fn a_worker_is_prepared_at_once_and_joins_only_when_the_cluster_is_live() {
    let mut world = World::new(&["cp1", "w1"]);
    world.apply(WITH_SCRIPTS).unwrap();
    assert_eq!(world.steps("w1").last().unwrap(), "preKubeadmCommands[0]");
    let before = ids(&world, "w1");

    world.work_until("cp1", "kubeadm init", StepState::Running);
    assert!(!world.cluster().live && world.generation("w1") == 1);
    world.finish("cp1");
    assert!(world.cluster().live);
    assert!(
        world.steps("w1").ends_with(&["kubeadm join", "kubernetes settings", "postKubeadmCommands[0]"].map(Into::into))
    );
    assert_eq!(ids(&world, "w1")[0], before[0]);
}

#[test]
fn only_the_control_plane_receives_the_ca_key() {
    let world = World::running(SPEC);
    let has_key = |node| serde_json::to_string(&world.commands(node)).unwrap().contains("THE CA KEY");
    assert!(has_key("cp1") && !has_key("w1"));
}

#[test]
fn a_failed_script_runs_again_only_when_an_operator_applies() {
    let mut world = World::new(&["cp1", "w1"]);
    world.apply(WITH_SCRIPTS).unwrap();
    let first = ids(&world, "w1");
    world.work_until("w1", "preKubeadmCommands[0]", StepState::Interrupted);
    world.finish("cp1");
    assert_eq!(ids(&world, "w1")[0], first[0]);

    world.work_until("w1", "preKubeadmCommands[0]", StepState::Interrupted);
    assert_eq!(world.apply(WITH_SCRIPTS).unwrap().nodes[0].retries.as_deref(), Some("preKubeadmCommands[0]"));
    assert_ne!(ids(&world, "w1")[0], first[0]);
}

#[test]
fn a_failed_init_waits_for_an_operator_who_may_change_its_settings() {
    let mut world = World::new(&["cp1", "w1"]);
    world.apply(SPEC).unwrap();
    world.finish("w1");
    world.work_until("cp1", "kubeadm init", StepState::Failed);
    assert_eq!((world.generation("cp1"), phase(&world)), (1, ClusterPhase::Stuck));

    world.apply(&format!("kubeadm: {{clusterConfiguration: {{imageRepository: other}}}}\n{SPEC}")).unwrap();
    assert_eq!((world.steps("cp1")[0].as_str(), phase(&world)), ("kubeadm reset", ClusterPhase::Working));
}

#[test]
fn an_interrupted_init_is_undone_and_tried_again_twice() {
    let mut world = World::new(&["cp1", "w1"]);
    world.apply(SPEC).unwrap();
    let mut seen = std::collections::BTreeSet::new();
    for generation in [2, 3, 3] {
        seen.extend(ids(&world, "cp1"));
        world.work_until("cp1", "kubeadm init", StepState::Interrupted);
        assert_eq!((world.generation("cp1"), world.steps("cp1")[0].as_str()), (generation, "kubeadm reset"));
    }
    assert_eq!(seen.len(), 5, "three inits and two resets, each with an id of its own");
}

#[test]
fn a_joined_node_is_never_reset_whatever_it_reports() {
    for (node, step) in [("cp1", "kubeadm init"), ("w1", "kubeadm join")] {
        let mut world = World::running(SPEC);
        world.work_until(node, step, StepState::Interrupted);
        world.apply(SPEC).unwrap();
        assert!(!world.steps(node).iter().any(|step| step.starts_with("kubeadm")), "{:?}", world.steps(node));
    }
}

#[test]
fn an_edit_waits_for_a_running_kubeadm() {
    let mut world = World::new(&["cp1", "w1"]);
    world.apply(SPEC).unwrap();
    world.work_until("cp1", "kubeadm init", StepState::Running);
    world.apply(&SPEC.replace("{role: cp}", "{role: cp}, files: [{path: /a, content: a}]")).unwrap();
    assert_eq!(world.generation("cp1"), 1);
    world.finish("cp1");
    assert_eq!((world.generation("cp1"), world.steps("cp1")[1].as_str()), (2, "file /a"));
}

#[test]
fn a_lost_record_is_no_order_to_init_again() {
    let mut world = World::running(SPEC);
    world.node("cp1").assigned = None;
    world.node("cp1").reported = None;
    assert_eq!(advance(&world.cluster(), &world.0), []);
}

#[test]
fn a_node_that_is_ahead_of_the_store_freezes_its_cluster() {
    let mut world = World::running(SPEC);
    let newer = world.reported("w1").clone();
    let mut restored = World::new(&["cp1", "w1"]);
    *restored.reported("w1") = newer.clone();
    assert!(restored.apply(SPEC).unwrap_err().contains("frozen"), "a cluster that the store has lost is not made anew");

    let mut restored = World::new(&["cp1", "w1"]);
    restored.apply(SPEC).unwrap();
    *restored.reported("w1") = newer;
    restored.work_until("cp1", "kubeadm init", StepState::Interrupted);
    assert_eq!((restored.generation("cp1"), phase(&restored)), (1, ClusterPhase::Frozen));
}

#[test]
fn a_silent_node_is_stuck_and_nothing_more() {
    let mut world = World::new(&["cp1", "w1"]);
    world.apply(SPEC).unwrap();
    world.finish("w1");
    world.node("cp1").presence = Presence::Offline;
    assert_eq!(advance(&world.cluster(), &world.0), []);
    let status = status(&world.cluster(), &world.0);
    assert!(
        status.phase == ClusterPhase::Stuck && status.nodes[0].message.to_string().starts_with("its agent is offline")
    );
}

#[test]
fn a_deleted_cluster_is_forgotten_only_when_every_node_has_reset() {
    let mut world = World::running(SPEC);
    world.store(propose_deletion(&world.cluster(), false, &world.0));
    world.settle();
    assert_eq!(world.steps("w1"), ["kubeadm reset"]);
    world.finish("cp1");
    world.work_until("w1", "kubeadm reset", StepState::Failed);
    assert_eq!(phase(&world), ClusterPhase::Stuck);

    let failed = ids(&world, "w1");
    world.store(propose_deletion(&world.cluster(), false, &world.0));
    world.settle();
    assert_ne!(ids(&world, "w1"), failed);
    world.finish("w1");
    assert!(world.0.clusters.is_empty() && world.commands("w1").is_empty());
    assert!(world.apply(SPEC).unwrap().creates);
}

#[test]
fn removes_only_the_marks_that_it_made() {
    let world = World::running(&SPEC.replace("{role: w}", "{role: w}, labels: {new: a}"));
    let taint = |key: &str| k8s_openapi::api::core::v1::Taint {
        key: key.into(),
        effect: "NoSchedule".into(),
        ..Default::default()
    };
    let found = KubeNode {
        labels: [("old", "a"), ("theirs", "a"), ("slipway.dev/pool", "w")]
            .map(|(key, value)| (key.into(), value.into()))
            .into(),
        annotations: [("slipway.dev/managed".into(), r#"{"labels":["old"],"taints":["old:NoSchedule"]}"#.into())]
            .into(),
        taints: vec![taint("old"), taint("theirs")],
        ..KubeNode::default()
    };
    let cluster = world.cluster();
    let marks = marks::reconcile(&cluster, &name("w1"), &cluster.members[&name("w1")], &found).unwrap();
    assert_eq!(marks.labels, [("new".into(), Some("a".into())), ("old".into(), None)].into());
    assert_eq!((marks.taints, marks.pod_ranges), (vec![taint("theirs")], vec!["10.244.1.0/24".into()]));
}

#[test]
fn a_stranger_cannot_freeze_a_cluster_by_naming_it() {
    let mut world = World::running(SPEC);
    world.enrol("x1", "x");
    let mut claim = world.reported("w1").progress.clone();
    claim.cluster.as_mut().unwrap().uid = Uuid::nil();
    world.reported("x1").progress = claim;
    assert_eq!(world.0.frozen(&world.cluster().name), None);
}

#[test]
fn a_frozen_cluster_can_be_deleted() {
    let mut world = World::running(SPEC);
    world.store(propose_deletion(&world.cluster(), false, &world.0));
    world.settle();
    world.reported("w1").progress.generation = 40;
    world.settle();
    assert_eq!((world.generation("w1"), world.steps("w1")), (41, vec!["kubeadm reset".to_owned()]));
}

#[test]
fn an_edit_during_a_kubeadm_that_then_fails_is_retried_with_a_reset() {
    let (mut world, edited) =
        (World::new(&["cp1", "w1"]), SPEC.replace("{role: cp}", "{role: cp}, files: [{path: /a, content: a}]"));
    world.apply(SPEC).unwrap();
    world.finish("w1");
    world.work_until("cp1", "kubeadm init", StepState::Running);
    world.apply(&edited).unwrap();
    world.work_until("cp1", "kubeadm init", StepState::Failed);
    assert_eq!((world.generation("cp1"), phase(&world)), (1, ClusterPhase::Stuck));
    world.apply(&edited).unwrap();
    assert_eq!(world.steps("cp1")[..4], ["kubeadm reset", "preflight", "install", "file /a"]);
}

#[test]
fn a_ready_node_stands_for_a_join_only_on_the_first_try_and_only_if_the_api_answers() {
    let mut world = World::new(&["cp1", "w1"]);
    world.apply(SPEC).unwrap();
    world.finish("cp1");
    world.work_until("w1", "kubeadm join", StepState::Interrupted);
    assert_ne!(world.steps("w1")[0], "kubeadm reset", "nothing is reset on a guess");

    let mut view = ApiView::default();
    world.0.apis.insert(Uuid::max(), Arc::new(view.clone()));
    world.settle();
    assert_eq!(world.steps("w1")[0], "kubeadm reset");
    view.nodes.insert("w1".into(), Arc::new(KubeNode { ready: true, ..KubeNode::default() }));
    world.0.apis.insert(Uuid::max(), Arc::new(view));
    world.work_until("w1", "kubeadm join", StepState::Failed);
    assert!(!world.node("w1").assigned.as_ref().unwrap().stage.joined);
}
