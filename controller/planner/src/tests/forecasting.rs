//! What a plan says of the pods that its drains would evict.

use slipway_model::plan::ForecastKind::{self, Blocks, Lost, NoRoom, Outage};

use super::{lapsing::show_ready, *};

const NODES: [&str; 4] = ["cp1", "w1", "w2", "w3"];

/// Of an edit to a pool of three, whose nodes have room for four units each.
fn forecast(edit: &str, pods: Vec<KubePod>, budgets: Vec<Budget>) -> Vec<(ForecastKind, String)> {
    let mut world = World::new(&NODES);
    world.apply(&SPEC.replace("name: w,", "name: w, replicas: 3,")).unwrap();
    NODES.iter().for_each(|node| world.finish(node));
    show_ready(&mut world, &NODES);
    let plan = world.store_plan(&SPEC.replace("name: w,", &format!("name: w, {edit},"))).unwrap();
    let nodes = NODES.map(|node| {
        let taints = world.api().nodes[node].taints.clone();
        (node.into(), Capacity { allocatable: [("cpu".into(), 4)].into(), labels: kube_node(node).labels, taints })
    });
    let all = Drains::of(&plan, &world.cluster()).unwrap().forecast(&Workloads { pods, budgets, nodes: nodes.into() });
    all.into_iter().map(|found| (found.kind, found.subject)).collect()
}

const SHRINK: &str = "replicas: 2";
const ROLL: &str = "volumes: [{mountPath: /var/lib/containerd, format: xfs, disk: {serial: s-vdb}}]";

/// A replica of the Deployment whose name is its own without the digits.
fn pod(name: &str, node: &str, cpu: i128) -> KubePod {
    KubePod {
        name: name.into(),
        node: node.into(),
        is_evicted: true,
        controller: Some(("Deployment".into(), name.trim_end_matches(char::is_numeric).into())),
        is_ready: true,
        requests: [("cpu".into(), cpu)].into(),
        ..KubePod::default()
    }
}

fn guarded(pod: KubePod) -> KubePod {
    KubePod { budgets: vec![0], ..pod }
}

fn budget(healthy: i32, desired: i32) -> Budget {
    Budget { name: "pdb".into(), healthy, desired, allowed: (healthy - desired).max(0), lets_unhealthy_go: false }
}

#[test]
fn a_budget_blocks_if_it_allows_nothing_or_what_it_allows_does_not_come_back() {
    let blocks = |pods: Vec<KubePod>, budgets| forecast(SHRINK, pods, budgets).iter().any(|(kind, _)| *kind == Blocks);
    let pair = |node, cpu| vec![guarded(pod("a1", "w3", cpu)), guarded(pod("a2", node, cpu))];
    assert!(blocks(pair("w1", 1), vec![budget(2, 2)]));
    assert!(!blocks(pair("w3", 1), vec![budget(2, 1)]));
    assert!(blocks(pair("w3", 5), vec![budget(2, 1)]));
    assert!(blocks(
        pair("w3", 1).into_iter().map(|pod| KubePod { controller: None, ..pod }).collect(),
        vec![budget(2, 1)]
    ));
    assert!(blocks(vec![KubePod { budgets: vec![0, 1], ..pod("a", "w3", 1) }], vec![budget(9, 1), budget(9, 1)]));

    let apart = |edit| forecast(edit, pair("w2", 5), vec![budget(2, 1)])[0].0;
    assert_eq!([apart("replicas: 1"), apart(ROLL)], [Blocks, NoRoom]);

    let unready = || vec![KubePod { is_ready: false, ..guarded(pod("a", "w3", 1)) }];
    assert!(blocks(unready(), vec![budget(0, 1)]) && !blocks(unready(), vec![budget(1, 1)]));
    assert!(!blocks(unready(), vec![Budget { lets_unhealthy_go: true, ..budget(0, 1) }]));
}

#[test]
fn it_names_what_is_lost_and_what_goes_down_at_once() {
    let pods = || {
        let (bare, daemon) =
            (KubePod { controller: None, ..pod("bare", "w2", 0) }, KubePod { is_evicted: false, ..pod("d", "w1", 0) });
        vec![bare, daemon, pod("a1", "w1", 0), pod("a2", "w1", 0), pod("b1", "w1", 0), pod("b2", "w2", 0)]
    };
    assert_eq!(forecast(SHRINK, pods(), vec![]), []);
    assert_eq!(forecast(ROLL, pods(), vec![]), [(Lost, "bare".into()), (Outage, "a".into())]);
    let in_pairs = forecast(&format!("{ROLL}, maxUnavailable: 2"), pods(), vec![]);
    assert_eq!(in_pairs[1..], [(Outage, "a".into()), (Outage, "b".into())]);
}

#[test]
fn room_is_counted_on_the_nodes_that_stay_and_would_take_the_pod() {
    let homeless = |edit, pods| {
        Vec::from_iter(
            forecast(edit, pods, vec![]).into_iter().filter(|(kind, _)| *kind == NoRoom).map(|found| found.1),
        )
    };
    let spread = |cpu| vec![pod("a1", "w1", cpu), pod("a2", "w2", cpu), pod("a3", "w3", cpu)];
    assert!(homeless(SHRINK, spread(2)).is_empty() && homeless(ROLL, spread(2)).is_empty());
    assert_eq!(homeless("replicas: 1", spread(2)).len(), 1);
    assert_eq!(homeless(SHRINK, spread(3)), ["a3"]);
    assert_eq!(homeless(ROLL, spread(3)), ["a1", "a2", "a3"]);

    let tolerations = vec![serde_json::from_value(serde_json::json!({"operator": "Exists"})).unwrap()];
    assert!(
        homeless(SHRINK, vec![pod("a1", "w1", 4), pod("a2", "w2", 4), KubePod { tolerations, ..pod("a3", "w3", 4) }])
            .is_empty()
    );
    let pinned = KubePod { node_selector: kube_node("w3").labels, ..pod("p", "w3", 0) };
    assert_eq!(homeless(SHRINK, vec![pinned]), ["p"]);
}
