//! When a cluster is Ready, and what is said of one that no longer works.

use jiff::{SignedDuration, Timestamp};
use slipway_messages::{
    facts::{Certificate, CertificateOwner},
    health::{ConditionKind as Kind, Fault, Health},
};
use slipway_model::status::NodePhase;

use super::{
    lapsing::{show_nodes, show_ready},
    *,
};

const NODES: [&str; 3] = ["cp1", "w1", "w2"];
const TWO_WORKERS: &str = "controlPlane: {selector: {role: cp}}\npools: [{name: w, replicas: 2, selector: {role: w}}]";

impl World {
    /// Every Node is Ready, and no agent has probed yet.
    fn joined() -> Self {
        let mut world = Self::new(&NODES);
        world.apply(TWO_WORKERS).unwrap();
        NODES.iter().for_each(|node| world.finish(node));
        show_ready(&mut world, &NODES);
        NODES.iter().for_each(|node| world.reported(node).agent.network = Some(String::new()));
        world
    }

    /// For an hour now.
    fn working() -> Self {
        let mut world = Self::joined();
        NODES.iter().for_each(|node| world.probe(node, []));
        world.settle();
        world.wait(3600);
        world
    }

    fn wait(&mut self, seconds: i64) {
        self.0.now += SignedDuration::from_secs(seconds);
    }

    fn probe<const N: usize>(&mut self, node: &str, faults: [Fault; N]) {
        let (cluster, now, generation) = (self.cluster(), self.0.now, self.generation(node));
        let others = cluster.members.iter().filter(|(other, _)| other.as_str() != node);
        let health = Health {
            generation,
            network: cluster_network(&cluster, &cluster.members[&name(node)]).digest,
            peers: others.map(|(_, member)| member.address()).collect(),
            is_etcd_fragmented: false,
            etcd_members: Vec::new(),
            faults: faults.into(),
        };
        let reported = self.reported(node);
        let old = reported.clone();
        reported.health = Some(health);
        reported.date(Some(&old), now);
    }

    fn unreached(&self, node: &str) -> Fault {
        Fault { peer: Some(self.cluster().members[&name(node)].address()), ..Fault::new(Kind::PodTraffic, "no answer") }
    }

    fn status(&self) -> ClusterStatus {
        status(&self.cluster(), &self.0)
    }

    /// The phase, the number of Ready nodes, and each condition.
    fn summary(&self) -> String {
        let status = self.status();
        let conditions = status
            .all_conditions()
            .map(|found| format!(" {}:{:?}", found.node.as_ref().map_or("cluster", NodeName::as_str), found.kind));
        format!("{:?} {}{}", status.phase, status.ready_nodes, conditions.collect::<String>())
    }

    pub fn set_ready(&mut self, node: &str, ready: bool) {
        let now = self.0.now;
        let found = Arc::make_mut(self.api().nodes.get_mut(node).unwrap());
        (found.ready, found.since) = (ready, now);
    }
}

fn fault(kind: Kind) -> Fault {
    Fault::new(kind, "why")
}

#[test]
fn a_new_cluster_is_ready_only_once_pods_have_traffic_and_dns_answers() {
    let mut world = World::joined();
    assert_eq!(world.summary(), "Working 0");
    world.probe("cp1", [world.unreached("w1"), fault(Kind::Dns)]);
    ["w1", "w2"].iter().for_each(|node| world.probe(node, [fault(Kind::Dns)]));
    assert_eq!(world.status().nodes[0].message.cause, "waiting for pod traffic");
    world.probe("cp1", [fault(Kind::Dns)]);
    world.settle();
    assert_eq!((world.status().phase, world.cluster().last_ready), (ClusterPhase::Working, None));

    world.wait(100);
    world.probe("w1", [Fault::new(Kind::Dns, "another cause does not make it young again")]);
    world.wait(81);
    assert_eq!(world.summary(), "Stuck 3 cluster:Dns");
    NODES.iter().for_each(|node| world.probe(node, []));
    world.settle();
    assert!(world.summary() == "Ready 3" && world.cluster().last_ready.is_some());
}

#[test]
fn an_offline_node_fails_a_new_cluster_only_once_the_others_have_started() {
    let mut world = World::new(&NODES);
    world.apply(TWO_WORKERS).unwrap();
    world.node("w2").presence = Presence::Offline;
    for node in ["cp1", "w1"] {
        world.finish(node);
        world.reported(node).agent.network = Some(String::new());
    }
    show_nodes(&mut world, &["cp1", "w1"]);
    world.probe("cp1", []);
    for starting in [fault(Kind::Services), world.unreached("cp1")] {
        world.probe("w1", [starting]);
        assert_eq!(world.summary(), "Working 1");
    }
    world.probe("w1", []);
    assert_eq!(world.summary(), "Stuck 2");
}

#[test]
fn a_rotation_of_the_cas_is_stuck_at_an_offline_member_and_rests_in_a_pause() {
    let work = |world: &mut World, nodes: &[&str]| {
        for node in nodes.iter().cycle().take(nodes.len() * 5) {
            world.finish(node);
            world.probe(node, []);
        }
        world.status().phase
    };
    let mut world = World::working();
    world.node("w2").presence = Presence::Offline;
    world.order(Order::RotateCa(authorities(1, &[]).into())).unwrap();
    assert_eq!(work(&mut world, &["cp1", "w1"]), ClusterPhase::Stuck);
    world.order(Order::Pause).unwrap();
    world.node("w2").presence = Presence::Online;
    assert_eq!(work(&mut world, &NODES), ClusterPhase::Paused);
}

#[test]
fn probes_from_before_a_change_do_not_count() {
    let mut world = World::working();
    world.apply(&TWO_WORKERS.replace("replicas: 2", "replicas: 2, files: [{path: /a, content: b}]")).unwrap();
    for node in ["w1", "w2"] {
        world.finish(node);
        world.reported(node).progressed_at = world.0.now;
    }
    assert_eq!(world.summary(), "Working 3");
    ["w1", "w2"].iter().for_each(|node| world.probe(node, []));
    assert_eq!(world.summary(), "Ready 3");
}

#[test]
fn lost_pod_traffic_is_laid_at_the_node_that_has_none() {
    let mut world = World::working();
    ["cp1", "w1"].iter().for_each(|node| world.probe(node, [world.unreached("w2")]));
    world.probe("w2", [world.unreached("cp1"), world.unreached("w1")]);
    assert_eq!(world.summary(), "Degraded 2 w2:PodTraffic");
    assert!(world.status().nodes[2].message.cause.contains("with those on cp1, w1: no answer"));
}

#[test]
fn a_released_agent_answers_no_probe_and_that_is_no_fault() {
    let mut world = World::working();
    let reported = world.reported("w2");
    (reported.agent.network, reported.health) = (None, None);
    ["cp1", "w1"].iter().for_each(|node| world.probe(node, [world.unreached("w2")]));
    assert_eq!(world.summary(), "Ready 3");
}

#[test]
fn a_powered_off_node_is_silent_since_a_time_and_the_way_out_needs_no_agent() {
    let mut world = World::working();
    (world.node("w2").presence, world.node("w2").last_heard) = (Presence::Offline, Some(world.0.now));
    assert_eq!(world.summary(), "Ready 3", "its agent may only be restarting");
    world.wait(50);
    world.set_ready("w2", false);
    ["cp1", "w1"].iter().for_each(|node| world.probe(node, [world.unreached("w2")]));

    assert_eq!(world.summary(), "Degraded 2 w2:NodeNotReady w2:AgentSilent");
    let conditions = &world.status().nodes[2].conditions;
    assert!(conditions[1].cause.ends_with("silent since 1970-01-01T01:00:00Z"), "{conditions:?}");
    assert!(conditions.iter().all(|found| found.remedy.contains("remove --dead w2") && !found.remedy.contains("logs")));
}

#[test]
fn a_moment_of_not_ready_is_not_stuck_and_a_lost_api_counts_no_node_as_ready() {
    let mut world = World::working();
    world.set_ready("w1", false);
    assert_eq!(
        (world.summary().as_str(), world.status().nodes[1].phase),
        ("Degraded 2 w1:NodeNotReady", NodePhase::Degraded)
    );
    world.set_ready("w1", true);
    (world.api().error, world.api().failing_since) = (Some("timed out".into()), world.0.now);
    assert_eq!(world.summary(), "Degraded 0 cluster:ApiUnreachable");
}

#[test]
fn what_will_fail_degrades_a_cluster_that_still_works() {
    for kind in [Kind::Clock, Kind::DiskSpace, Kind::EtcdSize] {
        let mut world = World::working();
        world.probe("cp1", [fault(kind)]);
        assert!(world.summary() == format!("Degraded 3 cp1:{kind:?}") && world.status().works());
    }
    let mut world = World::working();
    let (path, not_after) = ("/a.crt".into(), Timestamp::UNIX_EPOCH + SignedDuration::from_hours(365 * 24));
    let certificate =
        Certificate { path, owner: CertificateOwner::Kubelet, not_before: Timestamp::UNIX_EPOCH, not_after };
    world.reported("w1").facts.certificates.push(certificate);
    world.wait(330 * 24 * 3600);
    assert_eq!(world.summary(), "Ready 3");
    world.wait(10 * 24 * 3600);
    assert_eq!(world.summary(), "Degraded 3 w1:Certificate");
}

#[test]
fn a_lost_address_is_named_alone_and_a_plan_says_so_too() {
    let mut world = World::working();
    world.probe("w1", [world.unreached("cp1"), fault(Kind::Services), fault(Kind::AddressLost)]);
    world.probe("cp1", [world.unreached("w1")]);
    assert_eq!(world.summary(), "Degraded 2 w1:AddressLost");
    assert!(world.store_plan(TWO_WORKERS).unwrap().to_string().starts_with("warning: w1: [AddressLost]"));
}

#[test]
fn a_member_of_etcd_that_is_no_control_plane_is_named() {
    let mut world = World::working();
    world.reported("cp1").health.as_mut().unwrap().etcd_members = vec![[192, 0, 2, 1].into(), [192, 0, 2, 99].into()];
    assert_eq!(world.summary(), "Degraded 3 cluster:EtcdMember");
}

#[test]
fn a_deleted_node_is_made_again_only_for_a_machine_that_is_there() {
    let made = |world: &World| {
        let mut actions = advance(&world.cluster(), &world.0).into_iter();
        actions.find_map(|action| if let Action::CreateNode(_, node) = action { Some(node) } else { None })
    };
    let mut world = World::working();
    world.api().nodes.remove("cp1");
    let node = made(&world).unwrap();
    assert!(node.labels.contains_key("node-role.kubernetes.io/control-plane") && node.taints.len() == 1);
    world.node("cp1").presence = Presence::Offline;
    assert_eq!(made(&world), None);

    let mut world = World::joined();
    world.api().nodes.remove("w1");
    assert_eq!(made(&world), None, "its kubelet has yet to register it");
}

#[test]
fn a_stopped_upgrade_shows_what_runs_and_counts_the_nodes_that_serve() {
    let mut world = World::working();
    world.api().nodes.values_mut().for_each(|node| Arc::make_mut(node).kubelet_version = "v1.34.3".into());
    world.store_plan_of("v1.35.0", TWO_WORKERS).unwrap();
    world.settle();
    NODES.iter().for_each(|node| world.work_until(node, "prefetch", StepState::Failed));
    let status = world.status();
    assert_eq!((status.phase, status.ready_nodes), (ClusterPhase::Stuck, 3));
    assert_eq!((status.running_versions, status.kubernetes_version), (vec!["v1.34.3".to_owned()], "v1.35.0".into()));
}

#[test]
fn an_agent_that_stops_takes_its_probe_along_and_that_is_no_outage() {
    let mut world = World::working();
    ["cp1", "w1"].iter().for_each(|node| world.probe(node, [world.unreached("w2")]));
    assert_eq!(world.summary(), "Ready 3");
    world.wait(31);
    assert!(world.summary().contains("PodTraffic"), "it is still online, so it is there to answer");
}

#[test]
fn a_new_node_whose_agent_ends_before_it_has_probed_is_not_ready() {
    let mut world = World::joined();
    ["cp1", "w1"].iter().for_each(|node| world.probe(node, []));
    world.node("w2").presence = Presence::Offline;
    world.settle();
    assert_eq!((world.status().phase, world.cluster().last_ready), (ClusterPhase::Stuck, None));
}

#[test]
fn an_agent_that_was_just_upgraded_has_time_for_its_first_probe() {
    let mut world = World::working();
    let (now, reported) = (world.0.now, world.reported("w1"));
    reported.health = None;
    let mut released = reported.clone();
    released.agent.network = None;
    reported.date(Some(&released), now);
    assert_eq!(world.summary(), "Working 3");
}

#[test]
fn a_node_that_has_yet_to_get_new_network_settings_is_not_stuck() {
    let mut world = World::working();
    world.apply(&format!("network: {{policy: false}}\n{TWO_WORKERS}")).unwrap();
    assert!(world.status().nodes.iter().all(|node| node.phase == NodePhase::Working));
}
