//! The manifest that `slipway example` writes can be planned as it is.

use slipway_model::api::example::Example;

use super::*;

fn world(control_planes: usize, workers: &[(&str, &str)]) -> World {
    let mut world = World::new(&[]);
    (1..=control_planes).for_each(|number| world.enrol(&format!("cp{number}"), "control-plane"));
    workers.iter().for_each(|(node, role)| world.enrol(node, role));
    world
}

/// The text, and each node that its plan takes, as `NODE POOL`.
fn planned(world: &World, wish: Example) -> (String, Vec<String>) {
    let text = example(&wish, &world.0).unwrap();
    let manifest: Manifest = document::Node::parse(&text).and_then(|tree| tree.read()).expect(&text);
    assert_eq!(validate(&manifest).faults, [], "{text}");
    let plan = propose(&manifest, &world.0, Origin::default()).map_err(spell).expect(&text).1;
    assert_eq!(plan.destructive_steps(), [""; 0]);
    (text, plan.nodes.iter().map(|node| format!("{} {}", node.name, node.pool)).collect())
}

#[test]
fn each_role_is_a_pool_and_what_is_left_out_is_named() {
    let mut world = world(1, &[("w1", "worker"), ("w2", "worker"), ("db", "true"), ("off", "worker"), ("odd", "A_b")]);
    world.node("off").presence = Presence::Offline;
    let (text, nodes) = planned(&world, Example::default());
    assert_eq!(nodes, ["cp1 control-plane", "db true", "w1 workers", "w2 workers"]);
    for words in ["# Left out: off, offline.", "# Left out: odd, with a role", "v1.34.3", "disk: {size: 10Gi}"] {
        assert!(text.contains(words), "{text}");
    }
    let with_volumes = text.replace("#volumes", "volumes").replace("#  - ", "  - ");
    let manifest: Manifest = document::Node::parse(&with_volumes).and_then(|tree| tree.read()).expect(&with_volumes);
    assert!(manifest.spec.pools.iter().all(|pool| pool.volumes.len() == 1), "{with_volumes}");
}

#[test]
fn several_control_planes_are_an_odd_number_and_need_an_address() {
    let with_vip = || Example { vip: "192.0.2.200".parse().ok(), ..Example::default() };
    let counts = [1, 2, 3, 4, 6].map(|count| planned(&world(count, &[]), with_vip()).1.len());
    assert_eq!(counts, [1, 1, 3, 3, 5]);
    let (text, nodes) = planned(&world(3, &[]), Example::default());
    assert!(nodes.len() == 1 && text.contains("# 3 would outlive a failure"), "{text}");
}

#[test]
fn it_fits_second_nics_ranges_that_are_in_use_and_old_kernels() {
    let mut world = world(1, &[("w1", "worker")]);
    let facts = &mut world.reported("w1").facts;
    facts.nics[0].default_route = true;
    let second = Nic { name: "eth1".into(), default_route: false, ..facts.nics[0].clone() };
    facts.nics.insert(0, Nic { addresses: vec!["10.100.0.5/8".parse().unwrap()], ..second });
    facts.software.kubeadm = None;
    let (text, nodes) = planned(&world, Example::default());
    assert_eq!(nodes.len(), 2);
    for words in [r#"nodeCIDRs: ["192.0.2.0/24"]"#, "podCIDR: 172.20.", "serviceCIDR: 172.21.", "v1.37."] {
        assert!(text.contains(words), "{text}");
    }
    world.reported("w1").facts.cgroup_version = Some(1);
    assert!(planned(&world, Example::default()).0.contains("v1.34."));
}

#[test]
fn no_node_is_made_a_control_plane_unasked() {
    let why = example(&Example::default(), &world(0, &[("w1", "worker")]).0).unwrap_err();
    assert_eq!(why.cause, "no free node has the label role=control-plane");
}
