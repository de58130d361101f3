//! What a change to a running cluster restarts, and what holds it back.

use jiff::{SignedDuration, Timestamp};
use slipway_messages::facts::{Certificate, CertificateOwner};
use slipway_model::records::{Reason, Trust};

use super::{simulation::snapshot_of, *};

const AUDITED: &str = "kubeadm: {clusterConfiguration: {apiServer: {extraVolumes: [{name: a, hostPath: /etc/audit, mountPath: /a}]}}}
controlPlane: {selector: {role: cp}, files: [{path: /etc/audit/policy, content: one}, {path: /etc/auditor, content: two}]}
pools: [{name: w, selector: {role: w}}]";

/// With an API server that says that both are Ready.
fn ready(spec: &str) -> World {
    let mut world = World::running(spec);
    let nodes = ["cp1", "w1"].map(|name| (name.into(), Arc::new(KubeNode { ready: true, ..KubeNode::default() })));
    world.0.apis.insert(Uuid::max(), Arc::new(ApiView { nodes: nodes.into(), ..ApiView::default() }));
    world
}

fn restarts(old: &str, new: &str) -> String {
    let plan = ready(old).store_plan(new).unwrap();
    let nodes = plan.nodes.iter().filter(|node| node.takes_turn);
    nodes
        .map(|node| format!("{}{}: {};", node.name, if node.drains { " drained" } else { "" }, node.restarts.join(" ")))
        .collect()
}

#[test]
fn a_plan_names_all_that_restarts_and_nothing_else() {
    let in_pool = |setting: &str| SPEC.replace("{role: w}", &format!("{{role: w}}, {setting}"));
    let with = |settings: &str| format!("kubeadm: {settings}\n{SPEC}");
    assert_eq!(restarts(AUDITED, &AUDITED.replace("one", "new")), "cp1: kube-apiserver;");
    assert_eq!(restarts(AUDITED, &AUDITED.replace("two", "new")), "");
    assert_eq!(
        restarts(SPEC, &with("{clusterConfiguration: {scheduler: {extraArgs: {v: 2}}}}")),
        "cp1: kube-scheduler;"
    );
    assert_eq!(restarts(SPEC, &with("{kubeletConfiguration: {maxPods: 9}}")), "cp1: kubelet;w1: kubelet;");
    assert_eq!(restarts(SPEC, &with("{kubeProxyConfiguration: {mode: nftables}}")), "");
    assert_eq!(restarts(SPEC, &in_pool("kubeletExtraArgs: {v: 2}")), "w1: kubelet;");
    let volume = |path: &str| in_pool(&format!("volumes: [{{mountPath: {path}, format: xfs, disk: {{size: 10Gi}}}}]"));
    assert_eq!(restarts(SPEC, &volume("/var/lib/kubelet")), "w1 drained: every pod;");
    assert_eq!(restarts(SPEC, &volume("/data")), "");
}

#[test]
fn kubeadm_is_always_told_the_version_so_that_it_asks_nobody() {
    let mut world = ready(SPEC);
    world.store_plan_of("v1.35.0", SPEC).unwrap();
    world.settle();
    let configs = ["cp1", "w1"].into_iter().flat_map(|node| world.commands(node)).filter_map(|command| match command {
        Command::KubeadmSettings(settings) => Some(settings.input.config),
        Command::Prefetch(prefetch) => prefetch.images,
        _ => None,
    });
    let named = configs.map(|config| String::from_utf8_lossy(config.bytes()).contains(r#""kubernetesVersion": "v1.3"#));
    assert_eq!(named.collect::<Vec<_>>(), [true; 3]);
}

#[test]
fn refuses_a_downgrade_a_skipped_minor_and_an_upgrade_that_it_cannot_install() {
    let refusal = |version: &str, spec: &str| ready(SPEC).store_plan_of(version, spec).unwrap_err();
    assert!(refusal("v1.34.2", SPEC).contains("cannot be downgraded"));
    assert!(refusal("v1.36.0", SPEC).contains("bring all of it to v1.35 first"));
    assert!(refusal("v1.35.0", &format!("install: {{from: preinstalled}}\n{SPEC}")).contains("first set install.from"));
}

#[test]
fn an_upgrade_fetches_and_takes_a_snapshot_before_it_touches_anything() {
    let mut world = ready(SPEC);
    world.store_plan_of("v1.35.0", SPEC).unwrap();
    world.settle();
    let wants_snapshot =
        |world: &World| advance(&world.cluster(), &world.0).contains(&Action::Snapshot(Reason::Upgrade));
    assert!(world.steps("cp1")[0] == "prefetch" && !wants_snapshot(&world));
    ["cp1", "w1"].iter().for_each(|node| world.finish(node));
    assert!(wants_snapshot(&world) && world.cluster().rollout.turns.is_empty());

    world.0.snapshots.insert("s".parse().unwrap(), Arc::new(snapshot_of(&world.cluster(), Reason::Upgrade)));
    world.settle();
    assert_eq!(Vec::from_iter(world.cluster().rollout.turns.keys()), [&name("cp1")]);
    assert!(advance(&world.cluster(), &world.0).contains(&Action::Drain(name("cp1"))));
}

#[test]
fn a_node_that_stays_unready_is_rolled_back_with_its_new_drop_in_emptied() {
    let mut world = ready(SPEC);
    let unit = "{name: kubelet.service, dropins: [{name: mine.conf, contents: bad}]}";
    let ignition = format!("ignition: {{content: \"ignition: {{version: 3.4.0}}\\nsystemd: {{units: [{unit}]}}\"}}");
    world.apply(&SPEC.replace("{role: w}", &format!("{{role: w}}, {ignition}"))).unwrap();
    Arc::make_mut(world.0.apis.get_mut(&Uuid::max()).unwrap()).nodes.insert("w1".into(), Arc::default());
    world.finish("w1");
    assert_eq!(world.cluster().rollout.stopped, None);

    world.0.now += SignedDuration::from_mins(4);
    world.settle();
    assert!(world.cluster().rollout.stopped.as_ref().unwrap().starts_with("w1: its Node is not Ready"));
    assert!(serde_json::to_string(&world.commands("w1")).unwrap().contains(r#""mine.conf":"""#));
}

#[test]
fn a_command_that_never_worked_holds_up_neither_a_restore_nor_putting_back() {
    let broken = SPEC.replace("{role: cp}", "{role: cp}, files: [{path: /never, content: a}]");
    let mut world = ready(SPEC);
    world.apply(&broken).unwrap();
    world.work_until("cp1", "file /never", StepState::Failed);
    let comes_last = |world: &World| {
        let place = |name: &str| world.steps("cp1").iter().position(|step| step == name).unwrap();
        place("health check") < place("file /never")
    };
    world.apply(&format!("kubeadm: {{kubeletConfiguration: {{maxPods: 9}}}}\n{broken}")).unwrap();
    world.work_until("cp1", "file /never", StepState::Failed);
    assert!(comes_last(&world));

    let (id, snapshot) = ("s".parse().unwrap(), snapshot_of(&world.cluster(), Reason::Requested));
    world.store(restore(&world.cluster(), (&id, &snapshot), &Default::default(), Uuid::max(), &world.0).unwrap());
    world.settle();
    let may_stop = |world: &World| is_unpacked(world.cluster().restore.as_ref().unwrap(), &world.0);
    world.work_until("cp1", "etcd unpack", StepState::Running);
    assert!(comes_last(&world) && !may_stop(&world));
    world.work_until("cp1", "etcd restore", StepState::Pending);
    assert!(may_stop(&world));
    world.begin_restore();
    world.work_until("cp1", "file /never", StepState::Failed);
    assert_eq!((&world.cluster().restore, &world.cluster().rollout.cancelled), (&None, &None));
}

#[test]
fn a_node_that_could_not_be_rolled_back_is_fixed_before_it_is_upgraded() {
    let mut world = ready(SPEC);
    world.apply(&SPEC.replace("{role: w}", "{role: w}, kubeletExtraArgs: {bad: 1}")).unwrap();
    (0..2).for_each(|_| world.work_until("w1", "kubernetes settings", StepState::Failed));
    let generation = world.generation("w1");
    world.store_plan_of("v1.35.0", SPEC).unwrap();
    world.settle();
    assert!(
        world.generation("w1") > generation && !serde_json::to_string(&world.commands("w1")).unwrap().contains("1.35")
    );
    world.finish("w1");
    assert_eq!(world.steps("w1")[0], "prefetch");
}

#[test]
fn a_control_planes_certificates_are_renewed_once_when_two_thirds_have_passed() {
    let (mut world, day) = (ready(SPEC), |days: i64| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24 * days));
    let certificate = Certificate {
        path: String::new(),
        owner: CertificateOwner::ControlPlane,
        not_before: day(0),
        not_after: day(300),
    };
    world.reported("cp1").facts.certificates = vec![certificate];
    for (days, generation) in [(199, 1), (200, 2), (201, 2)] {
        world.0.now = day(days);
        world.settle();
        world.finish("cp1");
        assert_eq!(world.generation("cp1"), generation);
    }
}

#[test]
fn scheduled_snapshots_come_on_time_and_only_the_oldest_of_them_go() {
    let mut world = ready(&format!("etcdSnapshots: {{every: 1h, keep: 1}}\n{SPEC}"));
    let after = |world: &mut World, id: &str, reason| {
        let mut snapshot = snapshot_of(&world.cluster(), reason);
        snapshot.source.taken_at = world.0.now;
        world.0.snapshots.insert(id.parse().unwrap(), Arc::new(snapshot));
        snapshots::scheduled(&world.cluster(), &world.0)
    };
    assert_eq!(after(&mut world, "asked", Reason::Requested), Some(Action::Snapshot(Reason::Scheduled)));
    assert_eq!(after(&mut world, "first", Reason::Scheduled), None);
    world.0.now += SignedDuration::from_hours(1);
    assert_eq!(snapshots::scheduled(&world.cluster(), &world.0), Some(Action::Snapshot(Reason::Scheduled)));
    assert_eq!(after(&mut world, "second", Reason::Scheduled), Some(Action::DropSnapshot("first".parse().unwrap())));
}

#[test]
fn a_backups_tombstone_resets_nothing_and_adopting_drops_it() {
    let mut world = ready(SPEC);
    world.store(Cluster { trust: Trust::FromBackup, ..propose_deletion(&world.cluster(), false, &world.0) });
    assert_eq!(advance(&world.cluster(), &world.0), []);
    assert!(world.0.frozen(&world.cluster().name).unwrap().to_string().contains("every node would be reset"));

    world.store(adopt(&world.cluster(), Default::default(), &world.0).unwrap().cluster);
    assert_eq!(advance(&world.cluster(), &world.0), []);
    assert!(world.apply(SPEC).unwrap().resumes);
    assert!(!world.steps("w1").contains(&"kubeadm reset".into()) && world.0.frozen(&world.cluster().name).is_none());
}

#[test]
fn a_backup_is_believed_once_every_node_has_agreed_with_it() {
    let mut world = ready(SPEC);
    world.store(Cluster { trust: Trust::FromBackup, ..(*world.cluster()).clone() });
    let report = world.node("w1").reported.take();
    world.settle();
    assert!(world.0.frozen(&world.cluster().name).unwrap().to_string().contains("w1 has not reported yet"));
    world.node("w1").reported = report;
    world.settle();
    assert_eq!(world.cluster().trust, Trust::Sound);
}

#[test]
fn a_backup_of_a_cluster_that_was_adopted_and_not_applied_is_not_believed() {
    let mut world = World::running(SPEC);
    world.api();
    for (trust, is_believed) in [(Trust::Sound, true), (Trust::Adopted, false)] {
        let mut cluster = Cluster { trust, ..(*world.cluster()).clone() };
        cluster.distrust();
        assert_eq!(advance(&cluster, &world.0).contains(&Action::Record(Change::Confirm)), is_believed);
    }
}
