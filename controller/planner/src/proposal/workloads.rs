//! What a plan's drains would do to the pods that run now.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::api::core::v1::{NodeSelectorTerm, Taint, Toleration};
use slipway_messages::values::{NodeName, Size};
use slipway_model::{
    plan::{Forecast, ForecastKind, MachineAction, Plan},
    records::Cluster,
};

use crate::membership::volumes::meets_affinity;

/// Of each kind.
const MAX_TOLD: usize = 20;

/// What a cluster's API server said of its pods and their room.
#[derive(Default)]
pub struct Workloads {
    /// Those that are on a node, and have not ended.
    pub pods: Vec<KubePod>,
    pub budgets: Vec<Budget>,
    /// By name, the nodes that are Ready and not cordoned.
    pub nodes: BTreeMap<String, Capacity>,
}

#[derive(Clone, Default)]
pub struct KubePod {
    /// `NAMESPACE/NAME`.
    pub name: String,
    pub node: String,
    /// False for a static pod and a DaemonSet's.
    pub is_evicted: bool,
    /// Its kind, and `NAMESPACE/NAME`.
    pub controller: Option<(String, String)>,
    pub is_ready: bool,
    /// Indices of those whose leave it needs to be evicted.
    pub budgets: Vec<usize>,
    pub requests: Resources,
    pub node_selector: BTreeMap<String, String>,
    pub node_affinity: Vec<NodeSelectorTerm>,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Default)]
pub struct Budget {
    /// `NAMESPACE/NAME`.
    pub name: String,
    pub healthy: i32,
    pub desired: i32,
    pub allowed: i32,
    /// Whether a pod that is not Ready may go, however few are healthy.
    pub lets_unhealthy_go: bool,
}

#[derive(Clone, Default)]
pub struct Capacity {
    pub allocatable: Resources,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

/// By name, in thousandths.
pub type Resources = BTreeMap<String, i128>;

/// The nodes that a plan drains.
#[derive(Default)]
pub struct Drains {
    /// Those that are without pods at the same time, and come back. They are taken in the order of their names.
    batches: Vec<Vec<String>>,
    /// Those that leave for good, one at a time.
    leavers: Vec<String>,
    /// Whether nodes come, whose room is not known yet.
    adds_nodes: bool,
}

impl Drains {
    /// None if it drains none. `cluster` is the record that the plan would store.
    pub fn of(plan: &Plan, cluster: &Cluster) -> Option<Self> {
        let replaced = plan.machines.iter().filter(|machine| machine.action == MachineAction::Replace);
        let replaced = BTreeSet::from_iter(replaced.map(|machine| &machine.name));
        let drained = plan.nodes.iter().filter(|node| node.drains).map(|node| &node.name);
        let drained: BTreeSet<&NodeName> = drained.chain(replaced.iter().copied()).collect();
        let mut drains = Self {
            leavers: plan.nodes.iter().filter(|node| node.leaves).map(|node| node.name.to_string()).collect(),
            adds_nodes: plan.nodes.iter().any(|node| node.new)
                || plan.machines.iter().any(|machine| machine.action == MachineAction::Create),
            ..Self::default()
        };
        for (_, pool) in cluster.spec.all_pools() {
            let names = Vec::from_iter(
                cluster.staying(pool.name()).map(|(name, _)| name).filter(|name| drained.contains(name)),
            );
            let surges = pool.machines.as_ref().is_some_and(|machines| machines.max_surge > 0);
            drains.adds_nodes |= surges && names.iter().any(|name| replaced.contains(name));
            let batches = names.chunks(pool.max_unavailable.of(pool.replicas()).max(1));
            drains.batches.extend(batches.map(|batch| Vec::from_iter(batch.iter().map(|name| name.to_string()))));
        }
        (!drains.batches.is_empty() || !drains.leavers.is_empty()).then_some(drains)
    }

    pub fn forecast(&self, workloads: &Workloads) -> Vec<Forecast> {
        let mut by_node = HashMap::<&str, Vec<&KubePod>>::new();
        for pod in workloads.pods.iter().filter(|pod| pod.is_evicted) {
            by_node.entry(&pod.node).or_default().push(pod);
        }
        let on = |nodes: &[String]| {
            Vec::from_iter(nodes.iter().filter_map(|node| by_node.get(node.as_str())).flatten().copied())
        };
        let steps = self.leavers.chunks(1).chain(self.batches.iter().map(Vec::as_slice));
        let steps: Vec<Vec<&KubePod>> = steps.map(on).collect();
        let evicted = steps.concat();

        let (mut room, mut homeless) = (Room::without(&self.leavers, workloads), Vec::new());
        if !self.adds_nodes {
            homeless = room.place(on(&self.leavers), &[]).1;
            for batch in &self.batches {
                let (placed, unplaced) = room.place(on(batch), batch);
                room.give_back(placed);
                homeless.extend(unplaced);
            }
        }

        let mut all = blocking_budgets(&evicted, &homeless, &self.leavers, &workloads.budgets);
        all.extend(evicted.iter().filter(|pod| pod.controller.is_none()).map(|KubePod { name, node, .. }| Forecast {
            kind: ForecastKind::Lost,
            subject: name.clone(),
            message: format!("the pod {name} on {node} has no controller, so nothing makes it again"),
        }));
        all.extend(outages(&steps, workloads));
        all.extend(homeless.iter().map(|pod| no_room(pod, self.leavers.contains(&pod.node))));
        limited(all)
    }
}

/// What is free on the nodes that take pods.
struct Room<'a>(Vec<(&'a str, &'a Capacity, Resources)>);

impl<'a> Room<'a> {
    fn without(leavers: &[String], workloads: &'a Workloads) -> Self {
        let staying = workloads.nodes.iter().filter(|(name, _)| !leavers.contains(name));
        let mut room = Self(staying.map(|(name, node)| (name.as_str(), node, node.allocatable.clone())).collect());
        for pod in &workloads.pods {
            if let Ok(index) = room.0.binary_search_by_key(&pod.node.as_str(), |(name, ..)| name) {
                room.add(index, pod, -1);
            }
        }
        room
    }

    fn add(&mut self, index: usize, pod: &KubePod, sign: i128) {
        for (resource, amount) in &pod.requests {
            *self.0[index].2.entry(resource.clone()).or_default() += sign * amount;
        }
    }

    /// The largest first, each on the first node that fits. Gives where they went, and those that fit nowhere.
    fn place(
        &mut self,
        mut pods: Vec<&'a KubePod>,
        cordoned: &[String],
    ) -> (Vec<(usize, &'a KubePod)>, Vec<&'a KubePod>) {
        pods.retain(|pod| pod.controller.is_some());
        pods.sort_by_key(|pod| std::cmp::Reverse((pod.requests.get("memory"), pod.requests.get("cpu"))));
        let (mut placed, mut unplaced) = (Vec::new(), Vec::new());
        for pod in pods {
            let fits = |(name, node, free): &(&str, &Capacity, Resources)| {
                pod.requests
                    .iter()
                    .all(|(resource, amount)| *amount == 0 || free.get(resource).is_some_and(|free| free >= amount))
                    && cordoned.iter().all(|other| other != name)
                    && may_run(pod, name, node)
            };
            match self.0.iter().position(fits) {
                Some(index) => {
                    self.add(index, pod, -1);
                    placed.push((index, pod));
                }
                None => unplaced.push(pod),
            }
        }
        (placed, unplaced)
    }

    fn give_back(&mut self, placed: Vec<(usize, &KubePod)>) {
        placed.into_iter().for_each(|(index, pod)| self.add(index, pod, 1));
    }
}

fn may_run(pod: &KubePod, name: &str, node: &Capacity) -> bool {
    let tolerates = |taint: &Taint, toleration: &Toleration| {
        let is_any_or = |given: &Option<String>, value: &str| {
            given.as_deref().is_none_or(|given| given.is_empty() || given == value)
        };
        let has_value = toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
        is_any_or(&toleration.key, &taint.key)
            && is_any_or(&toleration.effect, &taint.effect)
            && (toleration.operator.as_deref() == Some("Exists") || has_value)
    };
    let mut barring = node.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
    pod.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
        && meets_affinity(&pod.node_affinity, Some(name), &node.labels)
        && barring.all(|taint| pod.tolerations.iter().any(|toleration| tolerates(taint, toleration)))
}

/// A budget lets the next pod go once the last one runs again. So it holds a drain up if it allows none now, or if those
/// that it allows do not come back.
fn blocking_budgets(
    evicted: &[&KubePod],
    homeless: &[&KubePod],
    leavers: &[String],
    budgets: &[Budget],
) -> Vec<Forecast> {
    let homeless = BTreeSet::from_iter(homeless.iter().map(|pod| &pod.name));
    // By budget, how many have gone for good, or until their node is back.
    let (mut gone, mut waiting, mut found) = (vec![0; budgets.len()], HashMap::new(), BTreeMap::new());
    for KubePod { name, node, budgets: own, is_ready, controller, .. } in evicted.iter().copied() {
        let Some((index, budget)) = own.first().map(|index| (*index, &budgets[*index])) else { continue };
        let waiting: &mut i32 = waiting.entry((index, node)).or_default();
        let Budget { healthy, desired, allowed, .. } = *budget;
        let why = if let Some(other) = own.get(1) {
            format!("{} selects the pod {name} too, and Kubernetes evicts no pod that has two", budgets[*other].name)
        } else if !is_ready && (budget.lets_unhealthy_go || (healthy >= desired && desired > 0)) {
            continue;
        } else if allowed <= 0 {
            format!("it allows no eviction of the pod {name}, with {healthy} healthy and {desired} needed")
        } else if gone[index] + *waiting >= allowed {
            format!("it allows {allowed} eviction(s), and those pods will not run again before {name} must go")
        } else {
            if controller.is_none() || (homeless.contains(name) && leavers.contains(node)) {
                gone[index] += 1;
            } else if homeless.contains(name) {
                *waiting += 1;
            }
            continue;
        };
        found.entry(index).or_insert_with(|| Forecast {
            kind: ForecastKind::Blocks,
            subject: budget.name.clone(),
            message: format!("the disruption budget {} will hold up the drain of {node}: {why}", budget.name),
        });
    }
    found.into_values().collect()
}

/// A budget that needs any of them healthy keeps them from going at once.
fn outages(steps: &[Vec<&KubePod>], workloads: &Workloads) -> Vec<Forecast> {
    let mut ready = HashMap::<_, usize>::new();
    for controller in workloads.pods.iter().filter(|pod| pod.is_ready).flat_map(|pod| &pod.controller) {
        *ready.entry(controller).or_default() += 1;
    }
    let is_guarded = |pod: &KubePod| pod.budgets.iter().any(|index| workloads.budgets[*index].desired > 0);
    let mut found = Vec::new();
    for pods in steps {
        let mut by_controller = BTreeMap::<_, Vec<&str>>::new();
        for pod in pods.iter().filter(|pod| pod.is_ready && !is_guarded(pod)) {
            pod.controller.iter().for_each(|controller| by_controller.entry(controller).or_default().push(&pod.node));
        }
        for ((kind, name), mut nodes) in
            by_controller.into_iter().filter(|(controller, nodes)| nodes.len() == ready[controller])
        {
            let replicas =
                if nodes.len() == 1 { "its only replica".into() } else { format!("all {} replicas", nodes.len()) };
            nodes.dedup();
            let message = format!("the {kind} {name} loses {replicas} with the drain of {}", nodes.join(" and "));
            found.push(Forecast { kind: ForecastKind::Outage, subject: name.clone(), message });
        }
    }
    found
}

fn no_room(KubePod { name, node, requests, .. }: &KubePod, leaves: bool) -> Forecast {
    let asked = requests.iter().filter(|(resource, amount)| *resource != "pods" && **amount > 0);
    let asked = asked.map(|(resource, amount)| match resource.as_str() {
        "cpu" => format!("{amount}m of CPU"),
        "memory" | "ephemeral-storage" => format!("{} of {resource}", Size((amount / 1000) as u64).rounded()),
        _ => format!("{} {resource}", amount / 1000),
    });
    let asked = Vec::from_iter(asked).join(", ");
    let asked = if asked.is_empty() { asked } else { format!(", which asks for {asked},") };
    let until = if leaves { "stays Pending".into() } else { format!("waits until {node} is back") };
    let message = format!("the pod {name} on {node}{asked} fits on no other node, and {until}");
    Forecast { kind: ForecastKind::NoRoom, subject: name.clone(), message }
}

fn limited(mut all: Vec<Forecast>) -> Vec<Forecast> {
    let (total, mut told) = (all.len(), BTreeMap::<ForecastKind, usize>::new());
    all.retain(|forecast| *told.entry(forecast.kind).and_modify(|count| *count += 1).or_insert(1) <= MAX_TOLD);
    if let more @ 1.. = total - all.len() {
        all.push(Forecast { kind: ForecastKind::More, subject: String::new(), message: format!("and {more} more") });
    }
    all
}
