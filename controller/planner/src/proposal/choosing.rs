//! Chooses the nodes that fill a pool, and the disks for their volumes.

use std::collections::{BTreeMap, BTreeSet};

use slipway_messages::{Problem, command::Command, values::NodeName};
use slipway_model::{
    manifest::Pool,
    plan::{PassedOver, Plan, PlannedDisk},
    records::{self, Cluster},
};

use super::{node_plan, scaling::is_unslotted};
use crate::{
    Observed, Presence, Refused, machines,
    membership::{
        fitness::{self, Identities},
        selection,
    },
    render::{commands, pod_network::FreeRanges, userdata},
};

/// How many passed-over nodes a plan or a refusal names.
const MAX_PASSED_OVER: usize = 100;

type PlannedDisks = BTreeMap<NodeName, Vec<PlannedDisk>>;

/// Chooses disks for the volumes that members do not have yet. One that was mounted keeps its pin, even if its
/// disk is gone: a missing volume is never a reason to format another.
pub fn repin_disks(cluster: &mut Cluster, old: Option<&Cluster>, observed: &Observed) -> Result<PlannedDisks, Refused> {
    let mut planned = PlannedDisks::new();
    for (name, member) in old.iter().flat_map(|old| &old.members) {
        if cluster.members[name].leaving.is_some() {
            continue;
        }
        let Some((node, facts)) = observed.nodes.get(name).and_then(|node| Some((node, node.facts()?))) else {
            continue;
        };
        let before = old.map(|old| old.settings_of(name, member));
        let is_settled = |volume: &slipway_messages::command::Volume| {
            let was_mounted =
                node.assigned_in(cluster).is_some_and(|assigned| assigned.stage.mounted.contains(&volume.mount_path));
            let is_stuck = node.is_stuck_at(&volume.mount_path);
            let is_edited = before
                .iter()
                .flat_map(|before| &before.volumes)
                .all(|known| (&known.mount_path, &known.disk) != (&volume.mount_path, &volume.disk));
            member.disks.contains_key(&volume.mount_path) && (was_mounted || !(is_stuck || is_edited))
        };
        let (settled, open): (Vec<_>, Vec<_>) =
            commands::volumes(cluster, name, &cluster.settings_of(name, member)).into_iter().partition(is_settled);
        let mut kept: Vec<_> = settled.iter().map(|volume| member.disks[&volume.mount_path].clone()).collect();
        let mut named_disks = userdata::named_disks(&cluster.spec, cluster.pool_of(member), name, facts);
        // A name is looked up again only for a step that failed.
        let has_failed = |device: &String| match node.halted() {
            Some((Command::Partitions(partitions), _)) => partitions.device.to_string() == *device,
            Some((Command::Filesystem(filesystem), _)) => filesystem.device.to_string() == *device,
            _ => false,
        };
        named_disks.extend(
            member
                .named_disks
                .clone()
                .into_iter()
                .filter(|(device, _)| named_disks.contains_key(device) && !has_failed(device))
                .collect::<Vec<_>>(),
        );
        kept.extend(named_disks.values().cloned());
        let (mut pins, disks) = fitness::pin_disks(&open, facts, &kept)
            .map_err(|reason| Refused::State(format!("{name}: {reason}").into()))?;
        pins.extend(settled.iter().zip(kept).map(|(volume, pin)| (volume.mount_path.clone(), pin)));
        cluster
            .members
            .entry(name.clone())
            .and_modify(|member| (member.disks, member.named_disks) = (pins, named_disks));
        planned.insert(name.clone(), disks);
    }
    Ok(planned)
}

/// For a restore from nothing: takes as many nodes as there are, and says why those are too few, if they are.
pub(crate) fn fill_control_plane(
    cluster: &mut Cluster,
    onto: Option<&BTreeSet<NodeName>>,
    observed: &Observed,
) -> Result<(Plan, Option<Problem>), Refused> {
    let (mut usable, mut disks) = (observed.clone(), PlannedDisks::new());
    usable.nodes.retain(|name, node| {
        cluster.members.contains_key(name)
            || (node.presence != Presence::Offline && onto.is_none_or(|onto| onto.contains(name)))
    });
    let (passed_over, shortage) = fill_pools(cluster, &[], &usable, &mut disks, Pool::is_control_plane);
    if let Some(name) = onto
        .into_iter()
        .flatten()
        .find(|name| !cluster.members.get(*name).is_some_and(records::Member::is_control_plane))
    {
        let why = shortage.map(|why| format!(": {}", why.cause)).unwrap_or_default();
        return Err(Problem::new(format!("{name} is not taken as a control plane{why}")).into());
    }
    let mut nodes = Vec::new();
    for (name, disks) in disks {
        nodes.extend(node_plan::node_plan(cluster, None, &name, observed.nodes.get(&name), disks, false)?);
    }
    Ok((Plan { empty: false, nodes, passed_over, ..Plan::nothing(&cluster.name) }, shortage))
}

pub fn fill_pools(
    cluster: &mut Cluster,
    kept: &[NodeName],
    observed: &Observed,
    disks: &mut PlannedDisks,
    is_filled: impl Fn(&Pool) -> bool,
) -> (Vec<PassedOver>, Option<Problem>) {
    let mut identities = Identities::default();
    cluster.members.iter().for_each(|(name, member)| identities.add(name, member, observed));
    // A node that the manifest names is preferred, and then one that is there. One that is not gets its commands
    // when it returns.
    let is_made = |name| observed.clusters.values().any(|cluster| cluster.provisioned.machines.contains_key(name));
    let mut candidates: Vec<_> = observed.nodes.iter().filter(|(name, _)| !is_made(*name)).collect();
    candidates
        .sort_by_cached_key(|(name, node)| (cluster.spec.node(name).is_none(), node.presence == Presence::Offline));

    let (spec, mut free_ranges) = (cluster.spec.clone(), FreeRanges::of(cluster));
    // The choosiest go first, so that a pool that takes any node does not take theirs.
    let mut pools: Vec<&Pool> = spec.all_pools().map(|(_, pool)| pool).collect();
    pools[1..]
        .sort_by_key(|pool| std::cmp::Reverse((pool.machines.is_some(), pool.selector.len(), pool.require.len())));

    let (mut passed_over, mut shortages) = (Vec::new(), Vec::new());
    for pool in pools.into_iter().filter(|pool| is_filled(pool)) {
        let mut count = cluster.staying(pool.name()).count() + machines::coming(cluster, pool.name()).len();
        let (mut unfit, mut unselected) = (Vec::new(), Vec::new());
        let mut candidates = candidates.clone();
        candidates.sort_by_cached_key(|(_, node)| selection::is_last_choice(&spec, pool, &node.record.labels));
        for (name, node) in candidates {
            let pass = |reasons| PassedOver { node: name.clone(), pool: pool.name().into(), reasons };
            if count >= pool.replicas().into() {
                break;
            } else if is_unslotted(cluster, pool, name) {
                continue;
            } else if let Some(member) = cluster.members.get(name) {
                let elsewhere = (member.pool != pool.name()).then(|| format!("it goes to {}", member.pool));
                unselected
                    .extend(member.leaving.map(|_| "it is leaving".into()).or(elsewhere).map(|why| pass(vec![why])));
            } else if let Some(why) = selection::refusal(&spec, pool, name, &node.record.labels) {
                // One that has the name of a slot is worth a word even if the pool is filled otherwise.
                (if pool.machines.is_some() { &mut unfit } else { &mut unselected }).push(pass(vec![why]));
            } else if let Some(other) = observed.cluster_of(name) {
                unselected.push(pass(vec![format!("it is in cluster {}", other.name)]));
            } else {
                let assessed = fitness::assess(cluster, pool, name, node, &identities).and_then(|(member, planned)| {
                    let ranges = free_ranges.take(cluster, cluster.provisioned.zone_at(member.address()));
                    Ok((records::Member { pod_ranges: ranges.map_err(|why| vec![why])?, ..member }, planned))
                });
                match assessed {
                    Err(reasons) => unfit.push(pass(reasons)),
                    Ok((member, planned)) => {
                        identities.add(name, &member, observed);
                        cluster.members.insert(name.clone(), member);
                        disks.insert(name.clone(), planned);
                        count += 1;
                    }
                }
            }
        }
        // To refuse would let the nodes that can still be kept be reset too. The next apply takes the others back in.
        let in_pool = |name: &&NodeName| cluster.members[*name].pool == pool.name();
        let too_late: Vec<_> = cluster.rollout.cleared.iter().filter(in_pool).collect();
        let lacking = usize::from(pool.replicas()).saturating_sub(count);
        if lacking <= too_late.len() && kept.iter().any(|name| in_pool(&name)) {
            passed_over.extend(too_late.into_iter().take(lacking).map(|name| PassedOver {
                node: name.clone(),
                pool: pool.name().into(),
                reasons: vec!["its reset has begun; apply again when it has left".into()],
            }));
        } else if lacking > 0 && !machines::makes_machines(&spec, pool) {
            let slots = pool.machines.iter().flat_map(|vm| &vm.slots).map(|slot| slot.hostname.clone());
            unselected.extend(slots.filter(|name| !observed.nodes.contains_key(name)).map(|node| PassedOver {
                node,
                pool: pool.name().into(),
                reasons: vec!["no node of that name is enrolled".into()],
            }));
            shortages.push(shortage(pool, count, unfit.iter().chain(&unselected).collect()));
        }
        passed_over.extend(unfit);
    }
    passed_over.truncate(MAX_PASSED_OVER);
    (passed_over, shortages.into_iter().reduce(Problem::and))
}

fn shortage(pool: &Pool, count: usize, passed_over: Vec<&PassedOver>) -> Problem {
    let mut text = format!("too few fit nodes for {}: {} wanted, {count} found", pool.name(), pool.replicas());
    text.extend(passed_over.iter().take(MAX_PASSED_OVER).map(|passed| format!("\n{passed}")));
    match passed_over.len() {
        0 => Problem::new(text).help("enrol more with `slipway token create`"),
        all if all > MAX_PASSED_OVER => format!("{text}\n  and {} more", all - MAX_PASSED_OVER).into(),
        _ => text.into(),
    }
}
