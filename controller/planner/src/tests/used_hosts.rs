//! What a plan says of machines and networks that are not clean.

use slipway_messages::{
    cluster_network::{Lost, TrialResult},
    facts::CniConfig,
};

use super::*;

fn with_new_agents(nodes: &[&str]) -> World {
    let mut world = World::new(nodes);
    nodes.iter().for_each(|node| world.reported(node).agent.network = Some(String::new()));
    world
}

fn plan_after(world: &World, spec: &str, trials: Trials) -> Result<(Cluster, Plan), String> {
    propose(&manifest(spec), &world.0, Origin { trials, ..Origin::default() }).map_err(spell)
}

#[test]
fn what_is_left_on_a_machine_is_named_and_can_be_ignored() {
    fn config(path: &str) -> CniConfig {
        CniConfig { path: path.into(), delegates: false, subnets: vec!["10.88.0.0/16".parse().unwrap()] }
    }
    type Spoil = fn(&mut Facts);
    let cases: [(&str, &str, Spoil); 6] = [
        ("", "CNIConfig", |facts| {
            facts.leftovers.cni_configs.push(config("/etc/cni/net.d/10-containerd-net.conflist"))
        }),
        ("network: {plugin: none}", "CNIConfig", |facts| {
            facts.leftovers.cni_configs.push(config("/etc/cni/net.d/87-podman.conflist"))
        }),
        ("", "Interface", |facts| {
            facts.nics.push(Nic {
                name: "cni0".into(),
                addresses: vec!["10.244.3.1/24".parse().unwrap()],
                ..Nic::default()
            })
        }),
        ("", "Route", |facts| facts.leftovers.routes.push("10.244.7.0/26".parse().unwrap())),
        ("", "Firewalld", |facts| facts.leftovers.firewalld_trusts = Some(vec!["10.244.0.0/17".parse().unwrap()])),
        ("", "Resolver", |facts| facts.leftovers.resolver_is_local = true),
    ];
    for (network, fault, spoil) in cases {
        let mut world = World::new(&["cp1", "w1"]);
        spoil(&mut world.reported("w1").facts);
        let spec = format!("{network}\n{SPEC}");
        assert!(world.store_plan(&spec).unwrap_err().contains(&format!("w1: [{fault}]")), "{fault}");
        world.store_plan(&format!("{spec}\nkubeadm: {{ignorePreflightErrors: [{fault}]}}")).unwrap();
    }

    let mut world = World::new(&["cp1", "w1"]);
    let multus = CniConfig { delegates: true, ..config("/etc/cni/net.d/00-multus.conf") };
    world.reported("w1").facts.leftovers.cni_configs = vec![multus, config("/etc/cni/net.d/87-podman.conflist")];
    world.store_plan(SPEC).unwrap();
}

#[test]
fn cgroup_v1_is_refused_from_1_35_also_for_an_upgrade() {
    let mut world = World::new(&["cp1", "w1"]);
    world.reported("w1").facts.cgroup_version = Some(1);
    assert!(world.store_plan_of("v1.35.0", SPEC).unwrap_err().contains("w1: [CgroupV1]"));

    let mut world = World::running(SPEC);
    world.reported("w1").facts.cgroup_version = Some(1);
    assert!(world.store_plan_of("v1.35.0", SPEC).unwrap_err().contains("w1: [CgroupV1]"));
    world
        .store_plan_of("v1.35.0", &format!("{SPEC}\nkubeadm: {{kubeletConfiguration: {{failCgroupV1: false}}}}"))
        .unwrap();
}

#[test]
fn a_vip_that_the_controller_or_any_node_has_is_refused() {
    let mut world = World::new(&["cp1", "w1", "other1"]);
    world.0.own_addresses = vec![[192, 0, 2, 200].into()];
    world.reported("other1").facts.nics[0].addresses.push("192.0.2.50/32".parse().unwrap());
    let mut plan = |vip| world.store_plan(&format!("endpoint: {{vip: 192.0.2.{vip}}}\n{SPEC}"));
    assert!(plan(3).unwrap_err().contains("192.0.2.3 is an address of other1"));
    assert!(plan(50).unwrap_err().contains("is an address of other1"));
    assert!(plan(200).unwrap_err().contains("is an address of the controller"));
    plan(100).unwrap();
}

#[test]
fn a_new_cluster_gets_vxlan_only_if_direct_routes_will_not_do() {
    let mut world = with_new_agents(&["cp1", "w1", "w2"]);
    world.reported("w1").facts.nics[0].addresses = vec!["198.51.100.2/24".parse().unwrap()];
    let (cluster, plan) = plan_after(&world, SPEC, Trials::new()).unwrap();
    assert!(!cluster.vxlan && plan.routing.is_none() && cluster.members.contains_key(&name("w2")));

    let both = SPEC.replace("name: w,", "name: w, replicas: 2,");
    let (cluster, plan) = plan_after(&world, &both, Trials::new()).unwrap();
    assert!(cluster.vxlan && plan.to_string().contains("through VXLAN, since the nodes are on several subnets"));
    assert_eq!(cluster_network(&cluster, &cluster.members[&name("w1")]).mtu, 1450);

    let filtered = || Trials::from([(name("w2"), TrialResult { lost: Some(Lost::FromPod), ..TrialResult::default() })]);
    assert!(plan_after(&world, SPEC, filtered()).unwrap().0.vxlan);
    let direct = format!("network: {{routing: direct}}\n{SPEC}");
    assert!(plan_after(&world, &direct, filtered()).err().unwrap().contains("[PodTraffic]"));
}

#[test]
fn a_running_cluster_changes_its_routing_with_no_restart_once_its_agents_can() {
    let (mut world, vxlan) = (World::running(SPEC), format!("network: {{routing: vxlan}}\n{SPEC}"));
    assert!(world.store_plan(&vxlan).unwrap_err().contains("slipway agent upgrade"));
    ["cp1", "w1"].iter().for_each(|node| world.reported(node).agent.network = Some(String::new()));
    let (next, _) = plan_after(&world, &vxlan, Trials::new()).unwrap();
    assert!(trials(&next, &world.0, Uuid::nil())[&name("w1")].datagrams.is_some());
    let closed = Trials::from([(name("w1"), TrialResult { lost: Some(Lost::All), ..TrialResult::default() })]);
    assert!(plan_after(&world, &vxlan, closed).err().unwrap().contains("nothing reaches port 4789/udp of w1"));
    let plan = world.apply(&vxlan).unwrap();
    assert!(
        plan.routing.is_some() && plan.nodes.len() == 2 && plan.nodes.iter().all(|node| !node.takes_turn),
        "{plan}"
    );
    world.apply(SPEC).unwrap();
    assert!(world.cluster().vxlan, "a manifest that says nothing keeps it");
}

#[test]
fn new_members_try_the_ports_that_they_will_need() {
    let world = with_new_agents(&["cp1", "w1"]);
    let (cluster, _) = plan_after(&world, SPEC, Trials::new()).unwrap();
    let trials = trials(&cluster, &world.0, Uuid::nil());
    let targets = |node| Vec::from_iter(trials[&name(node)].connect_to.iter().map(ToString::to_string));
    assert_eq!(
        (targets("cp1"), targets("w1")),
        (vec!["192.0.2.2:10250".into()], vec!["192.0.2.1:6443".into(), "192.0.2.1:10250".into()])
    );

    let blocked = TrialResult { blocked: vec!["192.0.2.1:6443".parse().unwrap()], ..TrialResult::default() };
    let refusal = plan_after(&world, SPEC, [(name("w1"), blocked)].into()).err().unwrap();
    assert!(refusal.contains("[Firewall] w1 cannot reach port 6443/tcp of cp1"), "{refusal}");
}

#[test]
fn a_running_cluster_gives_up_the_pod_network_with_consent_and_cannot_have_it_back() {
    let (mut world, none) = (World::running(SPEC), format!("network: {{plugin: none}}\n{SPEC}"));
    assert!(world.store_plan(&none).unwrap_err().contains("slipway agent upgrade"));
    ["cp1", "w1"].iter().for_each(|node| world.reported(node).agent.network = Some(String::new()));
    let plan = world.apply(&none).unwrap();
    assert!(plan.ends_pod_network && plan.routing.is_none() && !plan.to_string().contains("leave "), "{plan}");
    assert_eq!(plan.nodes[0].restarts, ["kube-controller-manager"]);
    let cluster = world.cluster();
    let network = cluster_network(&cluster, &cluster.members[&name("w1")]);
    assert!(network.is_ended && network.pod_ranges.is_empty() && !network.enforces_policy);
    assert!(world.store_plan(SPEC).unwrap_err().contains("cannot change over to the default pod network"));
}

#[test]
fn a_new_cluster_audits_unless_its_manifest_does() {
    let commands = |flags: &str| {
        let mut world = World::new(&["cp1", "w1"]);
        let settings = format!("kubeadm: {{clusterConfiguration: {{apiServer: {{extraArgs: {{{flags}}}}}}}}}");
        world.apply(&format!("{settings}\n{SPEC}")).unwrap();
        let assigned = world.node("cp1").assigned.clone().unwrap();
        let settings = slipway_model::records::settings_in(&assigned.assignment.commands).unwrap();
        String::from_utf8(settings.input.config.bytes().into()).unwrap()
    };
    let (default, own) = (commands("audit-log-maxage: 7"), commands("audit-policy-file: /mine"));
    assert!(
        default.contains("/var/log/kubernetes-audit/audit.log") && default.matches("audit-log-maxage").count() == 1
    );
    assert!(!own.contains("audit-log") && own.matches("profiling").count() == 3, "{own}");
}

#[test]
fn a_cluster_of_the_release_gets_policy_by_its_next_plan_and_loses_it_only_with_new_agents() {
    let (mut world, without) = (World::running(SPEC), format!("network: {{policy: false}}\n{SPEC}"));
    assert!(world.store_plan(&without).unwrap_err().contains("would leave the rules"));
    Arc::make_mut(world.0.clusters.values_mut().next().unwrap()).enforces_policy = false;
    assert!(plan_after(&world, &without, Trials::new()).unwrap().1.policy.is_none());
    let plan = world.apply(SPEC).unwrap();
    assert!(!plan.empty && plan.nodes.is_empty() && plan.policy.is_some_and(|change| change.enforces));
    assert!(world.cluster().enforces_policy && world.store_plan(SPEC).unwrap().empty);
}
