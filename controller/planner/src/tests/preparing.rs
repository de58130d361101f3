//! Single nodes' settings, addresses and software.

use slipway_messages::command::{Containerd, Source};

use super::*;

fn with(nodes: &str) -> String {
    format!("{SPEC}\nnodes: [{nodes}]")
}

#[test]
fn a_nodes_own_settings_override_its_pools_and_make_it_the_one_chosen() {
    let mut world = World::new(&["cp1", "w1", "w2"]);
    let pool = "{role: w}, labels: {a: pool, b: pool}, taints: [{key: t, effect: NoSchedule}], volumes: [{mountPath: /data, format: xfs, disk: {size: 10Gi}}]";
    let own =
        "{name: w2, labels: {a: own}, taints: [], volumes: [{mountPath: /data, format: ext4, disk: {serial: s-vdc}}]}";
    let plan = world.apply(&with(own).replace("{role: w}", pool)).unwrap().to_string();
    assert!(
        plan.contains("+ w2  w  192.0.2.3\n    FORMAT  /dev/vdc (10Gi, serial s-vdc), blank, as ext4, at /data\n"),
        "{plan}"
    );
    let cluster = world.cluster();
    let marks = marks::reconcile(&cluster, &name("w2"), &cluster.members[&name("w2")], &KubeNode::default()).unwrap();
    assert_eq!(
        (marks.labels["a"].as_deref(), marks.labels["b"].as_deref(), marks.taints.len()),
        (Some("own"), Some("pool"), 0)
    );
}

#[test]
fn settings_for_a_node_that_would_not_be_in_the_cluster_are_refused() {
    let refusal = World::new(&["cp1", "w1", "w2", "x1"])
        .apply(&with("{name: x1}, {name: nobody}, {name: w1, address: 192.0.2.99}"));
    let expected = "spec.nodes[0].name: x1 would not be in the cluster: no pool with room selects it
spec.nodes[1].name: nobody would not be in the cluster: it is not enrolled
spec.nodes[2].name: w1 would not be in the cluster: it is passed over:
  w1: 192.0.2.99 is not among its addresses (192.0.2.2/24)";
    assert_eq!(refusal.unwrap_err(), expected);
}

#[test]
fn a_static_address_counts_before_it_is_set_and_then_cannot_be_taken_away() {
    let mut world = World::new(&["cp1"]);
    world.reported("cp1").facts.nics[0].default_route = true;
    world.reported("cp1").facts.nics.push(Nic { name: "eth1".into(), ..Nic::default() });
    let spec = |nic: &str, rest: &str| {
        format!(
            "controlPlane: {{selector: {{role: cp}}}}\nnodes: [{{name: cp1, interfaces: [{{nic: {nic}, addresses: [198.51.100.7/24]}}]{rest}}}]"
        )
    };
    assert!(world.apply(&spec("eth1", "")).unwrap_err().contains("it has several addresses"));
    assert!(world.apply(&spec("eth0", "")).unwrap_err().contains("eth0 carries the default route"));
    assert!(world.apply(&spec("eth2", "")).unwrap_err().contains("there is no NIC eth2"));
    assert_eq!(
        world.apply(&spec("eth1", ", address: 198.51.100.7")).unwrap().nodes[0].address.to_string(),
        "198.51.100.7"
    );
    assert!(
        world
            .apply("controlPlane: {selector: {role: cp}}")
            .unwrap_err()
            .contains("uses the address 198.51.100.7; first give it another")
    );
}

#[test]
fn dual_stack_takes_an_address_and_a_range_of_each_family() {
    let (mut world, spec) = (
        World::new(&["cp1"]),
        "network: {podCIDR: 'fd00:1::/56, 10.244.0.0/16', serviceCIDR: 'fd00:2::/112'}\ncontrolPlane: {selector: {role: cp}}",
    );
    assert!(world.apply(spec).unwrap_err().contains("it has no IPv6 address"));
    world.reported("cp1").facts.nics[0].addresses.push("2001:db8::1/64".parse().unwrap());
    world.apply(spec).unwrap();
    let routes: Vec<String> =
        routes(&world.cluster()).unwrap().routes.iter().map(|route| format!("{} {}", route.to, route.via)).collect();
    assert_eq!(routes, ["fd00:1::/64 2001:db8::1", "10.244.0.0/24 192.0.2.1"]);
    assert_eq!(world.cluster().endpoint(), "[2001:db8::1]:6443");
}

#[test]
fn what_a_node_lacks_is_installed_unless_it_must_be_preinstalled() {
    let mut world = World::new(&["cp1"]);
    let software = &mut world.reported("cp1").facts.software;
    (software.runc, software.kubeadm) = (None, Some("v1.33.4".into()));
    software.tools.retain(|tool| tool != "nft");
    assert!(
        world
            .apply("install: {from: preinstalled}\ncontrolPlane: {selector: {role: cp}}")
            .unwrap_err()
            .contains("kubeadm is v1.33.4, not v1.34.3")
    );
    assert_eq!(
        world.apply("controlPlane: {selector: {role: cp}}").unwrap().nodes[0].installs,
        ["runc", "kubeadm", "nftables"]
    );
}

#[test]
fn the_proxy_passes_over_the_clusters_own_addresses() {
    let proxy =
        "proxy: {httpsProxy: 'http://p:3128', noProxy: [.corp], login: {username: me, password: {content: 'a@b'}}}";
    let world = World::running(&format!("endpoint: {{host: api.example}}\n{proxy}\n{SPEC}"));
    let proxies = world.commands("w1").into_iter().filter_map(|command| match command {
        Command::Containerd(Containerd { proxy, .. }) => proxy,
        Command::Install(install) => {
            if let Source::Upstream { proxy } = install.source {
                proxy
            } else {
                None
            }
        }
        _ => None,
    });
    let exempt =
        "localhost,127.0.0.1,::1,.svc,.cluster.local,10.244.0.0/16,10.96.0.0/12,192.0.2.0/24,api.example,.corp";
    let expected = [("https_proxy", "http://me:a%40b@p:3128".to_owned()), ("no_proxy", exempt.into())];
    assert_eq!(proxies.map(|proxy| proxy.variables()).collect::<Vec<_>>(), [expected.clone(), expected]);
}

#[test]
fn a_node_with_a_duplicate_is_assigned_nothing() {
    let mut world = World::running(SPEC);
    let before = world.generation("w1");
    world.node("w1").duplicated = true;
    world.apply(&SPEC.replace("{role: w}", "{role: w}, files: [{path: /a, content: a}]")).unwrap();
    assert_eq!(world.generation("w1"), before);
    assert!(status(&world.cluster(), &world.0).nodes[1].message.to_string().starts_with("two live machines"));
}

#[test]
fn a_size_does_not_take_the_disk_that_user_data_names() {
    let ignition =
        r#"{"ignition": {"version": "3.4.0"}, "storage": {"filesystems": [{"device": "/dev/vdb", "format": "xfs"}]}}"#;
    let spec = format!(
        "controlPlane: {{selector: {{role: cp}}, ignition: {{content: '{ignition}'}}, volumes: [{{mountPath: /a, format: xfs, disk: {{size: 10Gi}}}}]}}"
    );
    let mut world = World::new(&["cp1"]);
    let plan = world.apply(&spec).unwrap().to_string();
    assert!(serde_json::to_string(&world.commands("cp1")).unwrap().contains(r#""planned":{"serial":"s-vdb"}"#));
    assert!(
        plan.contains("FORMAT  /dev/vdc (10Gi") && plan.contains("FORMAT  filesystem /dev/vdb, if it is blank"),
        "{plan}"
    );
}

#[test]
fn a_pools_own_containerd_file_is_what_the_settings_are_laid_over() {
    let mut world = World::new(&["cp1"]);
    world
        .apply(
            "controlPlane: {selector: {role: cp}, files: [{path: /etc/containerd/config.toml, content: version = 3}]}",
        )
        .unwrap();
    let is_based = |command: &Command| matches!(command, Command::Containerd(settings) if settings.config == Some("version = 3".into()));
    assert!(
        world.commands("cp1").iter().any(is_based)
            && !world.steps("cp1").contains(&"file /etc/containerd/config.toml".into())
    );
}

#[test]
fn time_servers_are_set_before_preflight_so_a_wrong_clock_does_not_keep_a_node_out() {
    let mut world = World::new(&["cp1"]);
    world.node("cp1").clock_skew = Some(jiff::SignedDuration::from_hours(1));
    assert!(world.apply("controlPlane: {selector: {role: cp}}").unwrap_err().contains("the clock is 3600 s ahead"));
    world.apply("ntp: {servers: [192.0.2.123]}\ncontrolPlane: {selector: {role: cp}}").unwrap();
    assert!(world.steps("cp1")[0].contains("timesyncd") && world.steps("cp1").contains(&"preflight".into()));
}

#[test]
fn a_setting_of_cloud_config_that_goes_back_to_an_earlier_value_is_made_again() {
    let spec = |version| {
        SPEC.replace("{role: w}", &format!("{{role: w}}, cloudConfig: {{content: 'packages: [jq={version}]'}}"))
    };
    let mut world = World::running(&spec(1));
    let ids = [1, 2, 1].map(|version| {
        world.apply(&spec(version)).unwrap();
        world.finish("w1");
        assert!(world.store_plan(&spec(version)).unwrap().empty);
        world.commands("w1").iter().find(|command| command.to_string() == "packages").unwrap().id().cloned()
    });
    assert_eq!(BTreeSet::from(ids).len(), 3);
}
