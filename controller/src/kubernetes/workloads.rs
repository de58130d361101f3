//! Asks an API server what runs, what guards it, and what room there is.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::{
    api::{
        core::v1::{Container, Node, Pod, PodSpec},
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{
    Api, Client, ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
};
use slipway_planner::{Budget, Capacity, KubePod, Resources, Workloads};

use super::{drain::belongs_to_its_node, is_ready, pages};

pub async fn list(client: &Client) -> Result<Workloads> {
    let (mut budgets, mut selectors) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for budget in pages::all(Api::<PodDisruptionBudget>::all(client.clone())).await? {
        let (namespace, name) = (budget.namespace().unwrap_or_default(), budget.name_any());
        let (spec, status) = (budget.spec.unwrap_or_default(), budget.status.unwrap_or_default());
        // With no selector it has no pods, and with an empty one it has all.
        if let Some(selector) = spec.selector.and_then(|selector| Selector::try_from(selector).ok()) {
            selectors.entry(namespace.clone()).or_default().push((budgets.len(), selector));
            budgets.push(Budget {
                name: format!("{namespace}/{name}"),
                healthy: status.current_healthy,
                desired: status.desired_healthy,
                allowed: status.disruptions_allowed,
                lets_unhealthy_go: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
            });
        }
    }
    let running = ListParams::default().fields("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed");
    let pods = pages::list(Api::all(client.clone()), running, |pod| digest(pod, &selectors)).await?;
    let nodes = pages::list(Api::all(client.clone()), ListParams::default(), capacity).await?;
    Ok(Workloads { pods, budgets, nodes: nodes.into_iter().collect() })
}

/// `selectors` are those of the budgets, by namespace.
fn digest(pod: Pod, selectors: &BTreeMap<String, Vec<(usize, Selector)>>) -> Option<KubePod> {
    let (namespace, status) = (pod.namespace()?, pod.status.as_ref()?);
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true)).map(|owner| {
        // A Deployment names its ReplicaSets so, and its pods may be of two of them.
        let hash = pod.labels().get("pod-template-hash");
        match hash.and_then(|hash| owner.name.strip_suffix(&format!("-{hash}"))) {
            Some(name) if owner.kind == "ReplicaSet" => ("Deployment".into(), format!("{namespace}/{name}")),
            _ => (owner.kind.clone(), format!("{namespace}/{}", owner.name)),
        }
    });
    // No budget is asked about a pod that has not started.
    let guards = if status.phase.as_deref() == Some("Pending") { None } else { selectors.get(&namespace) };
    let known = KubePod {
        name: format!("{namespace}/{}", pod.name_any()),
        is_evicted: !belongs_to_its_node(&pod) && pod.metadata.deletion_timestamp.is_none(),
        controller,
        is_ready: status.conditions.iter().flatten().any(|found| found.type_ == "Ready" && found.status == "True"),
        budgets: guards
            .into_iter()
            .flatten()
            .filter(|(_, selector)| selector.matches(pod.labels()))
            .map(|(index, _)| *index)
            .collect(),
        ..KubePod::default()
    };
    let spec = pod.spec?;
    let requests = requests(&spec);
    let affinity = spec.affinity.and_then(|all| all.node_affinity?.required_during_scheduling_ignored_during_execution);
    Some(KubePod {
        node: spec.node_name?,
        requests,
        node_selector: spec.node_selector.unwrap_or_default(),
        node_affinity: affinity.map(|affinity| affinity.node_selector_terms).unwrap_or_default(),
        tolerations: spec.tolerations.unwrap_or_default(),
        ..known
    })
}

/// As the scheduler adds them up: an init container runs alone but for the sidecars that have started before it.
fn requests(spec: &PodSpec) -> Resources {
    let of = |container: &Container| resources(container.resources.as_ref().and_then(|own| own.requests.as_ref()));
    let plus = |mut sum: Resources, more: Resources| {
        more.into_iter().for_each(|(name, amount)| *sum.entry(name).or_default() += amount);
        sum
    };
    let (mut sidecars, mut peaks) = (Resources::new(), Vec::new());
    for container in spec.init_containers.iter().flatten() {
        match container.restart_policy.as_deref() {
            Some("Always") => sidecars = plus(sidecars, of(container)),
            _ => peaks.extend(plus(sidecars.clone(), of(container))),
        }
    }
    let mut most = spec.containers.iter().map(of).fold(sidecars, plus);
    for (name, amount) in peaks {
        most.entry(name).and_modify(|most| *most = amount.max(*most)).or_insert(amount);
    }
    most.insert("pods".into(), 1000);
    plus(most, resources(spec.overhead.as_ref()))
}

fn capacity(node: Node) -> Option<(String, Capacity)> {
    let (name, is_ready, spec) = (node.name_any(), is_ready(&node), node.spec?);
    let capacity = Capacity {
        allocatable: resources(node.status?.allocatable.as_ref()),
        labels: node.metadata.labels.unwrap_or_default(),
        taints: spec.taints.unwrap_or_default(),
    };
    (is_ready && spec.unschedulable != Some(true)).then_some((name, capacity))
}

fn resources(quantities: Option<&BTreeMap<String, Quantity>>) -> Resources {
    quantities
        .into_iter()
        .flatten()
        .filter_map(|(name, amount)| Some((name.clone(), thousandths(&amount.0)?)))
        .collect()
}

fn thousandths(quantity: &str) -> Option<i128> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let (number, suffix) = quantity.split_at(quantity.trim_end_matches(char::is_alphabetic).len());
    let factor = match DECIMAL.iter().position(|known| *known == suffix) {
        Some(index) => 1000f64.powi(index as i32 - 2),
        None => 1000.0 * 1024f64.powi(BINARY.iter().position(|known| *known == suffix)? as i32 + 1),
    };
    Some((number.parse::<f64>().ok()? * factor).round() as i128)
}

#[test]
fn a_pod_asks_for_its_largest_moment() {
    let container = |cpu: &str, memory: &str, restart: Option<&str>| serde_json::json!({"name": "c", "restartPolicy": restart, "resources": {"requests": {"cpu": cpu, "memory": memory}}});
    let spec = serde_json::json!({
        "initContainers": [container("100m", "1Mi", Some("Always")), container("2", "1e3", None)],
        "containers": [container("0.5", "1Gi", None), container("250m", "1M", None)],
    });
    let found = requests(&serde_json::from_value(spec).unwrap());
    assert_eq!((found["cpu"], found["memory"] / 1000, found["pods"]), (2100, (1 << 30) + (1 << 20) + 1_000_000, 1000));
}
