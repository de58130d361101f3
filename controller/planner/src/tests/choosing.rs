//! Which nodes and disks a plan chooses, and which edits it refuses.

use slipway_messages::facts::{KeptEtcd, Verdict, Virtualization};

use super::*;

const WITH_VOLUME: &str = "controlPlane: {selector: {role: cp}}
pools: [{name: w, selector: {role: w}, volumes: [{mountPath: /data, format: xfs, disk: {size: 10Gi}}]}]";

#[test]
fn the_plan_is_empty_after_apply_at_every_stage() {
    let mut world = World::new(&["cp1", "w1"]);
    assert!(!world.apply(WITH_VOLUME).unwrap().empty);
    for node in ["w1", "cp1", "w1"] {
        assert!(world.apply(WITH_VOLUME).unwrap().empty);
        world.finish(node);
    }
    assert!(world.apply(WITH_VOLUME).unwrap().empty);
    assert_eq!(world.cluster().revision, 1);
}

#[test]
fn prints_the_disk_that_it_will_format_and_who_gets_the_keys() {
    let plan = World::new(&["cp1", "w1"]).apply(WITH_VOLUME).unwrap().to_string();
    assert!(plan.contains("+ cp1  control-plane  192.0.2.1\n    give    the cluster's CA keys\n"), "{plan}");
    assert!(
        plan.contains(
            "+ w1  w  192.0.2.2\n    FORMAT  /dev/vdb (10Gi, serial s-vdb), blank, as xfs, at /data\n    write "
        ),
        "{plan}"
    );
}

#[test]
fn a_size_does_not_take_the_disk_that_another_volume_names() {
    let volumes =
        "[{mountPath: /a, format: xfs, disk: {size: 10Gi}}, {mountPath: /b, format: xfs, disk: {serial: s-vdb}}]";
    let plan =
        World::new(&["cp1"]).apply(&format!("controlPlane: {{selector: {{role: cp}}, volumes: {volumes}}}")).unwrap();
    let disks: Vec<_> =
        plan.nodes[0].disks.iter().map(|disk| (disk.mount_path.as_str(), disk.device.as_str())).collect();
    assert_eq!(disks, [("/b", "/dev/vdb"), ("/a", "/dev/vdc")]);
}

#[test]
fn never_plans_another_disk_for_a_volume_that_was_mounted() {
    let mut world = World::running(WITH_VOLUME);
    world.reported("w1").facts.disks.remove(0);
    world.work_until("w1", "volume /data", StepState::Failed);
    let plan = world.apply(WITH_VOLUME).unwrap();
    assert_eq!((plan.nodes[0].retries.as_deref(), plan.nodes[0].disks.len()), (Some("volume /data"), 0));
}

#[test]
fn says_why_each_node_was_passed_over() {
    let mut world = World::new(&["cp1", "w1", "w2", "w3", "w4", "w5", "x1"]);
    for node in ["w1", "w3", "w4", "w5"] {
        world.reported(node).facts.virtualization.verdict = Verdict::Usable;
    }
    world.reported("w2").facts.virtualization =
        Virtualization { reason: "no KVM".into(), remedy: Some("turn it on".into()), ..Default::default() };
    world.reported("w3").facts.nics[0].addresses.push("198.51.100.3/24".parse().unwrap());
    world.reported("w4").facts.nics[0].addresses = vec!["192.0.2.1/24".parse().unwrap()];
    world.reported("w5").facts.nics[0].addresses = vec!["203.0.113.5/24".parse().unwrap()];
    let spec = "controlPlane: {selector: {role: cp}}\npools: [{name: w, replicas: 2, selector: {role: w}, require: [virtualization]}]";
    let expected = "too few fit nodes for w: 2 wanted, 1 found
  w2: [Virtualization] no KVM; turn it on
  w3: it has several addresses (192.0.2.4/24, 198.51.100.3/24); pick one with network.nodeCIDRs or nodes[].address
  w4: it shares the address 192.0.2.1 with cp1; a clone needs its own
  w5: direct routes between pods need one subnet, and 203.0.113.5/24 is not on cp1's 192.0.2.0/24; set network.routing: vxlan
  cp1: it goes to control-plane
  x1: its labels (role=x) do not match role=w";
    assert_eq!(world.apply(spec).unwrap_err(), expected);
    assert!(world.0.clusters.is_empty());
}

#[test]
fn no_worker_gets_a_certificate_for_the_endpoint_or_a_service() {
    let mut world = World::new(&["cp1", "w1"]);
    ["kubernetes", "hook.kube-system.svc", "api.example.org"].iter().for_each(|node| world.enrol(node, "w"));
    world.reported("w1").facts.nics[0].addresses = vec!["10.96.0.1/32".parse().unwrap()];
    let refusal = world.apply(&format!("endpoint: {{host: api.example.org}}\n{SPEC}")).unwrap_err();
    assert_eq!(refusal.matches("its name is that of the API server or of a Service").count(), 3, "{refusal}");
    assert!(refusal.contains("w1: its network 10.96.0.1/32 overlaps serviceCIDR"), "{refusal}");

    let refusal = World::new(&["cp1", "w1"]).apply(&format!("endpoint: {{host: 192.0.2.2}}\n{SPEC}")).unwrap_err();
    assert!(refusal.contains("w1: its address 192.0.2.2 is the API server's"), "{refusal}");
}

#[test]
fn node_cidrs_pick_among_addresses() {
    let mut world = World::new(&["cp1"]);
    world.reported("cp1").facts.nics[0].addresses.push("198.51.100.3/24".parse().unwrap());
    let plan = world.apply("network: {nodeCIDRs: [198.51.100.0/24]}\ncontrolPlane: {selector: {role: cp}}").unwrap();
    assert_eq!(plan.nodes[0].address.to_string(), "198.51.100.3");
}

#[test]
fn prefers_a_node_that_is_online_and_then_sticks_to_its_choice() {
    let mut world = World::new(&["cp1", "w1", "w2"]);
    world.node("w1").presence = Presence::Offline;
    world.apply(SPEC).unwrap();
    (world.node("w1").presence, world.node("w2").presence) = (Presence::Online, Presence::Offline);
    Arc::make_mut(&mut world.node("w2").record).labels.clear();
    assert!(world.apply(SPEC).unwrap().empty);
    assert_eq!(world.cluster().members.keys().collect::<Vec<_>>(), [&name("cp1"), &name("w2")]);
}

#[test]
fn a_new_worker_gets_its_own_range_and_leaves_other_assignments_alone() {
    let mut world = World::running(SPEC);
    let before = [world.generation("cp1"), world.generation("w1")];
    world.enrol("w2", "w");
    let plan = world.apply(&SPEC.replace("name: w,", "name: w, replicas: 2,")).unwrap();
    assert_eq!((plan.nodes.len(), &plan.changed_fields[..]), (1, &["spec.pools[0].replicas".to_owned()][..]));
    assert_eq!([world.generation("cp1"), world.generation("w1")], before);
    let routes: Vec<String> =
        routes(&world.cluster()).unwrap().routes.iter().map(|route| format!("{} {}", route.to, route.via)).collect();
    assert_eq!(routes, ["10.244.0.0/24 192.0.2.1", "10.244.1.0/24 192.0.2.2", "10.244.2.0/24 192.0.2.3"]);
}

#[test]
fn names_each_field_that_a_running_cluster_cannot_change() {
    let spec = "network: {podCIDR: 10.200.0.0/16}
endpoint: {host: api.example}
kubeadm: {clusterConfiguration: {imageRepository: other}}
controlPlane: {selector: {role: cp}, volumes: [{mountPath: /var/lib/etcd, format: xfs, disk: {size: 10Gi}}]}
pools: [{name: w, replicas: 0, kubeletExtraArgs: {v: 2}}]";
    let refusal = World::running(SPEC).apply(spec).unwrap_err();
    let fields: Vec<&str> = refusal.lines().map(|line| line.split(':').next().unwrap()).collect();
    let expected = ["spec.network.podCIDR"];
    assert_eq!(fields, expected);
}

#[test]
fn a_volume_that_is_left_out_is_only_released() {
    let mut world = World::running(WITH_VOLUME);
    assert_eq!(world.apply(SPEC).unwrap().nodes[0].released, ["volume /data"]);
    assert!(world.commands("w1").iter().all(|command| command.id().is_none()));
}

#[test]
fn a_name_and_an_address_do_not_make_a_control_plane() {
    let slot = "{machines: {slots: [{hostname: master-1, nics: [{address: 192.0.2.1}]}]}}";
    for spec in [format!("controlPlane: {slot}"), "controlPlane: {}\nnodes: [{name: master-1}]".into()] {
        let mut world = World::new(&[]);
        world.enrol("master-1", "worker");
        let refusal = world.apply(&spec).unwrap_err();
        assert!(refusal.contains("master-1: its labels (role=worker) lack role=control-plane"), "{refusal}");

        let mut world = World::new(&[]);
        world.enrol("master-1", "control-plane");
        assert!(world.apply(&spec).unwrap().to_string().contains("+ master-1  control-plane"));
    }
}

#[test]
fn a_wide_selector_does_not_give_the_keys_to_a_worker_whose_name_comes_first() {
    for (role, pools) in [
        ("worker", "[]"),
        ("gpu", "[{name: w, selector: {site: a, role: gpu}}]"),
        ("gpu", "[{name: w, selector: {role: gpu}}]"),
    ] {
        let mut world = World::new(&[]);
        for (node, role) in [("aaa", role), ("zzz", "other")] {
            world.enrol(node, role);
            Arc::make_mut(&mut world.node(node).record).labels.insert("site".parse().unwrap(), "a".parse().unwrap());
        }
        let plan = world.apply(&format!("controlPlane: {{selector: {{site: a}}}}\npools: {pools}")).unwrap();
        assert!(plan.to_string().contains("+ zzz  control-plane"), "{plan}");
    }
}

#[test]
fn a_node_that_keeps_etcds_data_is_only_a_control_plane_of_that_cluster_again() {
    let from = |uid| Some(slipway_messages::assignment::ClusterRef { name: "old".parse().unwrap(), uid });
    for (node, cluster, is_taken) in [
        ("cp1", from(Uuid::max()), true),
        ("cp1", from(Uuid::nil()), false),
        ("cp1", None, false),
        ("w1", from(Uuid::max()), false),
    ] {
        let mut world = World::new(&["cp1", "w1"]);
        let kept = KeptEtcd { before: "reset-1".parse().unwrap(), path: "/kept".into(), cluster };
        world.reported(node).facts.kept_etcd.push(kept);
        match world.apply(SPEC) {
            Ok(_) => assert!(is_taken),
            Err(why) => assert!(!is_taken && why.contains(&format!("`slipway node erase {node}`")), "{why}"),
        }
    }
}
