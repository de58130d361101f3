//! What goes with a version of Kubernetes, and upgrades of containerd, runc and the CNI plugins.

use slipway_messages::command::Component::{self, Containerd, Runc};
use slipway_model::records::{Roll, runtime_in};

use super::*;

fn has(world: &mut World, node: &str, component: Component, version: &str) {
    let reported = world.reported(node);
    reported.agent.network = Some(String::new());
    reported.facts.software.unpackaged.insert(component, version.parse().unwrap());
    if component == Containerd {
        reported.facts.software.containerd = Some(version.into());
    }
}

fn wanting(version: &str) -> String {
    format!("install: {{containerdVersion: {version}}}\n{SPEC}")
}

/// As the release left it, with what it installed by default on the control plane, and a package's on the worker.
fn released() -> World {
    let mut world = World::running(&wanting("v2.2.10"));
    Arc::make_mut(world.0.clusters.values_mut().next().unwrap()).upgrades_runtime = false;
    has(&mut world, "cp1", Containerd, "v2.2.10");
    world.reported("w1").agent.network = Some(String::new());
    world
}

fn pinned(world: &World, node: &str) -> Option<String> {
    world.cluster().members[&name(node)].runtime.get(&Containerd).map(ToString::to_string)
}

#[test]
fn a_minor_outside_the_table_is_named() {
    let said = |version: &str| {
        let mut manifest = manifest(SPEC);
        manifest.spec.kubernetes_version = version.parse().unwrap();
        let found = validate(&manifest);
        [found.faults, found.warnings].map(|all| all.iter().map(|one| one.cause.clone()).collect::<String>())
    };
    assert_eq!([said("v1.33.0"), said("v1.37.9")], [["", ""]; 2]);
    assert_eq!(said("v1.38.0"), ["", "v1.38.0 is untested: this Slipway knows v1.33 to v1.37"]);
    assert!(said("v1.32.4")[1].contains("no longer tested") && said("v1.30.4")[0].contains("not supported"));
    assert!(said("v2.34.0")[0].contains("not supported"));
}

#[test]
fn a_new_default_waits_for_the_next_minor() {
    let mut world = released();
    has(&mut world, "cp1", Runc, "v1.1.0");
    assert!(world.apply(SPEC).unwrap().empty);
    assert!(
        world.store_plan_of("v1.34.4", SPEC).unwrap().nodes[0].installs.iter().all(|name| name.starts_with("kube"))
    );

    let plan = world.store_plan_of("v1.35.0", SPEC).unwrap();
    assert!(plan.nodes[0].installs.ends_with(&["containerd v2.3.7".into(), "runc v1.3.6".into()]), "{plan}");
    assert_eq!(
        plan.kept_programs,
        ["containerd v2.3.7 will not be installed where the node has a package's, or one of no known version: w1."]
    );
}

#[test]
fn an_upgrade_of_containerd_is_fetched_first_drains_and_is_undone_if_it_fails() {
    let mut world = released();
    let plan = world.apply(&wanting("v2.3.7")).unwrap();
    assert!(plan.nodes[0].drains && plan.nodes[0].restarts == ["containerd"] && !plan.nodes[1].takes_turn, "{plan}");
    assert!(world.cluster().rollout.turns.is_empty() && runtime_in(&world.commands("cp1")).is_empty());
    assert!(
        matches!(&world.commands("cp1")[0], Command::Prefetch(fetch) if fetch.runtime.is_some() && fetch.images.is_none())
    );

    world.finish("cp1");
    assert!(world.cluster().rollout.turns[&name("cp1")].drains);
    world.0.drains.insert(name("cp1"), Drain { since: world.0.now, at: world.0.now, waiting_for: None });
    world.settle();
    assert_eq!(runtime_in(&world.commands("cp1"))[&Containerd].as_str(), "v2.3.7");
    world.work_until("cp1", "health check", StepState::Failed);
    assert!(matches!(&world.commands("cp1")[0], Command::Runtime(runtime) if runtime.versions.is_empty()));

    world.api().nodes.insert("cp1".into(), kube_node("cp1").into());
    world.0.drains.clear();
    world.finish("cp1");
    let plan = world.apply(&wanting("v2.2.10")).unwrap();
    assert!(plan.nodes.iter().all(|node| !node.takes_turn) && pinned(&world, "cp1").is_none(), "{plan}");
    assert_eq!(world.node("cp1").assigned.as_ref().unwrap().stage.roll, Roll::Settled);
}

#[test]
fn only_the_manifests_own_version_is_taken_back_and_only_within_its_series() {
    let mut world = released();
    let plan = world.store_plan(&wanting("v2.1.5")).unwrap();
    assert!(pinned(&world, "cp1").is_none() && plan.kept_programs[0].contains("a newer one is installed: cp1"));
    world.store_plan(&wanting("v2.2.9")).unwrap();
    assert_eq!(pinned(&world, "cp1"), None);

    let mut world = released();
    world.store_plan(&wanting("v2.2.9")).unwrap();
    assert!(world.store_plan(&wanting("v2.2.9")).unwrap().changed_fields.is_empty());
    assert_eq!(pinned(&world, "cp1").unwrap(), "v2.2.9");
}

#[test]
fn containerd_skips_no_series() {
    let mut world = released();
    has(&mut world, "cp1", Containerd, "v2.1.5");
    let plan = world.store_plan(&wanting("v2.3.7")).unwrap();
    assert!(pinned(&world, "cp1").is_none() && plan.to_string().contains("would skip a series"), "{plan}");
    assert!(world.store_plan(&wanting("v23.7.0")).unwrap_err().contains("cp1 has v2.1.5, and containerd goes only"));
    world.store_plan(&wanting("v2.2.9")).unwrap();
    assert_eq!(pinned(&world, "cp1").unwrap(), "v2.2.9");
}

#[test]
fn a_version_that_reached_no_node_goes_with_its_line() {
    let mut world = released();
    world.store_plan(&wanting("v2.3.77")).unwrap();
    let plan = world.store_plan(SPEC).unwrap();
    assert!(plan.changed_fields == ["spec.install.containerdVersion"] && pinned(&world, "cp1").is_none(), "{plan}");
}

#[test]
fn an_old_agent_keeps_its_containerd_until_it_is_upgraded() {
    let mut world = World::running(&wanting("v2.2.10"));
    assert!(world.apply(&wanting("v2.3.7")).unwrap().kept_programs[0].contains("slipway agent upgrade"));
    has(&mut world, "w1", Containerd, "v2.2.10");
    assert!(world.apply(&wanting("v2.3.7")).unwrap().nodes[0].drains);
}

#[test]
fn a_containerd_that_is_too_old_for_the_minor_is_refused_unless_it_is_upgraded() {
    let mut world = World::new(&["cp1", "w1"]);
    world.reported("w1").facts.software.containerd = Some("v1.7.24~ds1".into());
    let refusal = world.store_plan_of("v1.36.0", SPEC).unwrap_err();
    assert!(refusal.contains("w1: [ContainerdVersion] Kubernetes v1.36.0 needs containerd 2.2 or later"), "{refusal}");
    world.store_plan_of("v1.35.0", SPEC).unwrap();
    assert!(world.store_plan_of("v1.36.0", SPEC).unwrap_err().contains("upgrade its package"));
    has(&mut world, "w1", Containerd, "v1.7.24");
    assert!(
        world.store_plan_of("v1.36.0", &wanting("v2.1.5")).unwrap_err().contains("raise install.containerdVersion")
    );
    world.store_plan_of("v1.36.0", SPEC).unwrap();
}

#[test]
fn containerd_is_adapted_on_new_members_unless_the_manifest_has_its_own_way() {
    let settings = |spec: &str, is_new_agent: bool| {
        let mut world = World::new(&["cp1", "w1"]);
        world.reported("w1").agent.network = is_new_agent.then(String::new);
        world.apply(&format!("{spec}\n{SPEC}")).unwrap();
        world.commands("w1").into_iter().find_map(|command| match command {
            Command::Containerd(settings) => Some((settings.systemd_cgroups, settings.standard_cni_directory)),
            _ => None,
        })
    };
    assert_eq!([settings("", true), settings("", false)], [Some((true, true)), Some((false, false))]);
    let mut world = World::new(&["cp1", "w1"]);
    world.reported("w1").agent.network = Some(String::new());
    let file = "name: w, files: [{path: /etc/containerd/config.toml, content: 'version = 2'}],";
    world.apply(&SPEC.replace("name: w,", file)).unwrap();
    assert!(!world.cluster().members[&name("w1")].adapts_containerd);
    assert_eq!(settings("kubeadm: {kubeletConfiguration: {cgroupDriver: cgroupfs}}", true), Some((false, true)));
}

#[test]
fn under_a_clouds_controller_a_kubelets_certificate_has_its_other_addresses_and_nobody_elses() {
    let mut world = World::running(SPEC);
    for address in ["198.51.100.7/32", "192.0.2.1/32", "10.96.0.1/32", "::ffff:192.0.2.1/128", "127.0.0.1/8"] {
        let nic = Nic { name: "eth1".into(), up: true, addresses: vec![address.parse().unwrap()], ..Nic::default() };
        world.reported("w1").facts.nics.push(nic);
    }
    assert!(world.apply(SPEC).unwrap().empty);
    let plan =
        world.apply(&SPEC.replace("name: w,", "name: w, kubeletExtraArgs: {cloud-provider: external},")).unwrap();
    assert!(plan.nodes[0].steps.contains(&"kubelet certificate".into()), "{plan}");
    let addresses: Vec<_> =
        world.cluster().members[&name("w1")].serving_addresses().map(|one| one.to_string()).collect();
    assert_eq!(addresses, ["192.0.2.2", "198.51.100.7"]);

    let theirs = world.reported("w1").facts.nics[1..].to_vec();
    world.reported("cp1").facts.nics.extend(theirs);
    let flag = "kubeletExtraArgs: {cloud-provider: external},";
    world
        .store_plan(
            &SPEC
                .replace("name: w,", &format!("name: w, {flag}"))
                .replace("controlPlane: {", &format!("controlPlane: {{{flag}")),
        )
        .unwrap();
    let others = |node| world.cluster().members[&name(node)].other_addresses.len();
    assert!(world.cluster().spec.control_plane.kubelet_extra_args.position("cloud-provider").is_some());
    assert_eq!((others("cp1"), others("w1")), (0, 1));
}

#[test]
fn longhorn_has_the_nodes_readied_for_it() {
    let mut manifest = manifest(&format!("addons: [{{name: longhorn}}]\n{SPEC}"));
    manifest.spec.take_addons();
    let mut world = World::new(&["cp1", "w1"]);
    world.reported("w1").facts.software.tools.retain(|tool| tool != "iscsiadm");
    // An agent that does not look for it.
    assert!(propose(&manifest, &world.0, Origin::default()).unwrap().1.nodes[1].installs.is_empty());
    world.reported("w1").agent.network = Some(String::new());
    let plan = propose(&manifest, &world.0, Origin::default()).unwrap().1;
    assert_eq!(plan.nodes[1].installs, ["open-iscsi"]);
    assert!(format!("{plan:#}").contains("/etc/multipath/conf.d/slipway-longhorn.conf"), "{plan:#}");
}
