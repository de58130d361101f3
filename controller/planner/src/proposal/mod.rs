//! From a manifest to the next cluster record. Nodes, addresses and disks are chosen here and nowhere later.

pub mod builtin_addons;
pub mod consent;
pub mod differences;
pub mod network;
pub mod node_plan;

use std::collections::{BTreeMap, BTreeSet};

use slipway_messages::{
    Problem,
    command::Command,
    document::Fault,
    values::{CommandId, NodeName, digest},
};
use slipway_model::{
    manifest::{InstallFrom, Manifest, Plugin, Pool, Routing, Spec},
    pki::ClusterKeys,
    plan::{PassedOver, Plan, PlannedDisk},
    records::{self, Bundles, Cluster, Leaving, Trust, Uploaded, Work},
};
use uuid::Uuid;

use crate::{
    Observed, Presence, Refused, machines,
    membership::{
        addresses, endpoint,
        fitness::{self, Identities},
        leaving, readdressing, runtime, selection,
    },
    operations::{self, Intent},
    orders,
    render::{commands, pod_network::FreeRanges, userdata},
    status::conditions::Conditions,
    zones,
};

/// How many passed-over nodes a plan or a refusal names.
const MAX_PASSED_OVER: usize = 100;
const MAX_CONDITIONS: usize = 20;

/// What the planner cannot come by itself: what a new cluster is made with, and what is known of zones and of the
/// network.
#[derive(Clone, Default)]
pub struct Origin {
    pub uid: Uuid,
    pub keys: ClusterKeys,
    pub zones: zones::Request,
    pub trials: network::Trials,
}

/// The record to store, and what that will do. If the plan is empty, the record is not to be stored.
pub fn propose(manifest: &Manifest, observed: &Observed, origin: Origin) -> Result<(Cluster, Plan), Refused> {
    let (network, old) = (&manifest.spec.network, observed.clusters.get(&manifest.metadata.name));
    let with_vxlan = |vxlan| propose_with(manifest, observed, origin.clone(), vxlan);
    match (network.routing, old) {
        _ if network.plugin != Plugin::Bridge => with_vxlan(false),
        (Some(routing), _) => with_vxlan(routing == Routing::Vxlan),
        (None, Some(old)) => with_vxlan(old.vxlan),
        (None, None) if network::filtered(&origin.trials).is_some() => with_vxlan(true),
        // Direct routes are faster and easier to see through, so other subnets are drawn on only if one will not do.
        (None, None) => with_vxlan(false).or_else(|refused| match with_vxlan(true) {
            Ok((cluster, plan)) if !network::has_one_subnet(&cluster) => Ok((cluster, plan)),
            _ => Err(refused),
        }),
    }
}

fn propose_with(
    manifest: &Manifest,
    observed: &Observed,
    origin: Origin,
    vxlan: bool,
) -> Result<(Cluster, Plan), Refused> {
    let (name, mut spec) = (&manifest.metadata.name, manifest.spec.clone());
    let old = observed.clusters.get(name).map(|old| &**old);
    crate::fill_omitted(&mut spec, old, |name| observed.nodes.get(name)?.reported.clone());
    if old.is_some_and(|old| old.is_being_founded_anew() && old.spec.kubernetes_version != spec.kubernetes_version) {
        return Err(Refused::Edit(vec![Fault::new(
            "spec.kubernetesVersion",
            "a snapshot is being restored; change it once that is done",
        )]));
    }
    let is_adopted = old.is_some_and(|old| old.trust == Trust::Adopted);
    match old {
        Some(old) if old.deleting && !observed.is_frozen(old) => return fix_driver(old, spec),
        Some(old) => operations::admit(old, Intent::Apply, observed)?,
        None => observed.frozen(name).map_or(Ok(()), Err)?,
    }
    let mut cluster = match old {
        Some(old) => match differences::refused_changes(old, &spec, observed) {
            faults if faults.is_empty() => Cluster {
                spec,
                revision: old.revision + 1,
                retry: halted_commands(old.members.keys(), observed),
                trust: Trust::Sound,
                vxlan,
                rollout: orders::unstopped(&old.rollout),
                ..old.clone()
            },
            faults => return Err(Refused::Edit(faults)),
        },
        None => {
            let (uid, keys, members, retry) = (origin.uid, origin.keys, BTreeMap::new(), BTreeSet::new());
            Cluster {
                name: name.clone(),
                uid,
                revision: 1,
                uploaded: Uploaded::of(&spec, None),
                spec,
                members,
                provisioned: Default::default(),
                keys,
                bundles: None,
                retry,
                live: false,
                deleting: false,
                etcd_claim: None,
                etcd_epoch: 0,
                rollout: Default::default(),
                rotation: None,
                restore: None,
                restores: 0,
                defragmentation: None,
                endpoint_move: None,
                moved_names: Vec::new(),
                former_hosts: Vec::new(),
                has_moved: false,
                announced_endpoint: None,
                lost: Vec::new(),
                trust: Trust::Sound,
                operations: Vec::new(),
                vxlan,
                hardened: true,
                upgrades_runtime: true,
                enforces_policy: false,
                ended_pod_network: false,
                last_ready: None,
            }
        }
    };

    let ends_pod_network = old.is_some_and(|old| old.spec.network.plugin != cluster.spec.network.plugin);
    if ends_pod_network {
        network::end(&mut cluster, observed)?;
    }
    cluster.bundles = pin_bundles(&cluster.spec, observed)?;
    let policy = network::set_policy(&mut cluster, observed)?;
    note_settings(&mut cluster, old, observed);
    let zones = zones::edit(&mut cluster, &origin.zones).map_err(Refused::Edit)?;
    note_machines(&mut cluster, old);
    let kept = scale_back_up(&mut cluster, observed);
    if let Some(old) = old {
        refuse_changes_to_kept(old, &cluster.spec, &kept, observed)?;
    }
    scale_down(&mut cluster, old, observed);
    let mut disks = repin_disks(&mut cluster, old, observed)?;
    let mut moves = Vec::from_iter(old.map(|old| endpoint::follow(&mut cluster, old, observed)).transpose()?.flatten());
    moves.extend(readdressing::follow(&mut cluster, observed)?);
    let (passed_over, shortage) = fill_pools(&mut cluster, &kept, observed, &mut disks, |_| true);
    shortage.map_or(Ok(()), Err)?;
    let kept_programs = runtime::follow(&mut cluster, old, observed)?;
    addresses::note_others(&mut cluster, observed);
    let machines = machines::preview(&cluster, old, observed).map_err(|refused| match refused {
        Refused::State(why) => Refused::State(Problem {
            cause: passed_over.iter().fold(why.cause, |text, passed| format!("{text}\n{passed}")),
            ..why
        }),
        other => other,
    })?;
    refuse_idle_settings(&cluster, observed, &passed_over)?;
    let routing = network::check(&cluster, old, &origin.trials, observed)?;
    let (mut nodes, is_unedited) = (Vec::new(), old.is_some_and(|old| node_plan::renders_alike(old, &cluster)));
    for name in cluster.members.keys() {
        nodes.extend(node_plan::node_plan(
            &cluster,
            old,
            name,
            observed.nodes.get(name),
            disks.remove(name).unwrap_or_default(),
            is_unedited,
        )?);
    }
    if ends_pod_network && let Some(old) = old {
        // These are not left as they are.
        for node in nodes.iter_mut().filter(|node| !node.new) {
            let removed = crate::render::pod_network::commands(old, &old.members[&node.name]);
            node.released.retain(|step| removed.iter().all(|command| command.to_string() != *step));
        }
    }
    for node in &nodes {
        cluster.members.entry(node.name.clone()).and_modify(|member| {
            member.revision = cluster.revision;
            member.drift_to_fix =
                if node.takes_turn && !node.drift.is_empty() { cluster.revision } else { member.drift_to_fix };
        });
    }

    let changed_fields = old.map(|old| differences::changed_fields(&old.spec, &cluster.spec)).unwrap_or_default();
    // It leaves out whatever may differ between planning and applying without changing what is done.
    let digest = digest(&(
        &cluster.spec,
        &cluster.members,
        &cluster.bundles,
        &cluster.retry,
        cluster.vxlan,
        cluster.revision,
        &machines,
        &origin.zones.removes,
    ));
    let resumes = old.is_some_and(|old| old.rollout.stopped.is_some()) || is_adopted;
    let plan = Plan {
        creates: old.is_none(),
        empty: old.is_some()
            && nodes.is_empty()
            && changed_fields.is_empty()
            && zones.is_empty()
            && !resumes
            && policy.is_none(),
        changed_fields,
        upgrades_from: Some(cluster.uploaded.kubernetes_version.clone())
            .filter(|old| *old != cluster.spec.kubernetes_version),
        uploads: !cluster.is_uploaded(),
        builtin_addons: self::builtin_addons::notes(&cluster, observed),
        kept_programs,
        moves,
        routing,
        policy,
        ends_pod_network,
        conditions: old
            .map(|old| Conditions::of(old, observed).all().take(MAX_CONDITIONS).cloned().collect())
            .unwrap_or_default(),
        resumes,
        paused: cluster.rollout.paused,
        nodes,
        machines,
        zones,
        passed_over,
        digest,
        ..Plan::nothing(name)
    };
    Ok((cluster, plan))
}

/// All that can change during a deletion, which could not end with credentials that no longer work.
fn fix_driver(old: &Cluster, spec: Spec) -> Result<(Cluster, Plan), Refused> {
    let changed_fields = differences::changed_fields(&old.spec, &spec);
    if spec == old.spec || (Spec { infrastructure: old.spec.infrastructure.clone(), ..spec.clone() }) != old.spec {
        let help = if spec.infrastructure.is_some() { ", and only its driver's settings can change" } else { "" };
        return Err(Refused::State(format!("cluster {} is being deleted{help}", old.name).into()));
    }
    match machines::refused_changes(old, &spec) {
        faults if faults.is_empty() => {
            let plan = Plan { empty: false, changed_fields, digest: digest(&spec), ..Plan::nothing(&old.name) };
            Ok((Cluster { spec, ..old.clone() }, plan))
        }
        faults => Err(Refused::Edit(faults)),
    }
}

/// Until `kubeadm init` has begun, the manifest's settings are those that the cluster will hold.
fn note_settings(cluster: &mut Cluster, old: Option<&Cluster>, observed: &Observed) {
    let has_begun = |(name, _)| observed.nodes.get(name).is_some_and(|node| node.has_begun(cluster));
    let has_joined = |(name, _)| observed.nodes.get(name).is_some_and(|node| node.has_joined(cluster));
    // So they are in a restore from nothing, unless an upgrade was under way.
    let is_founding = cluster.is_being_founded_anew()
        && !cluster.control_planes().any(has_joined)
        && cluster.uploaded.kubernetes_version == cluster.spec.kubernetes_version;
    if is_founding || (!cluster.live && !cluster.control_planes().any(has_begun)) {
        cluster.uploaded = Uploaded::of(&cluster.spec, cluster.bundles.clone());
    } else if cluster.uploaded.kubernetes_version == cluster.spec.kubernetes_version {
        cluster.uploaded.bundles = cluster.bundles.clone();
    } else if old.is_some_and(|old| old.spec.kubernetes_version != cluster.spec.kubernetes_version) {
        cluster.rollout.snapshot_from = cluster.revision;
    }
}

fn note_machines(cluster: &mut Cluster, old: Option<&Cluster>) {
    if old.is_some_and(|old| old.spec.infrastructure != cluster.spec.infrastructure) {
        cluster.provisioned.balanced = None;
    }
    // A persistent disk that leaves its slot and comes back may be a new one.
    for slot in cluster.spec.all_pools().flat_map(|(_, pool)| &pool.machines).flat_map(|machines| &machines.slots) {
        let is_held = cluster.members.contains_key(&slot.hostname);
        if let Some(disks) = cluster.provisioned.disks.get_mut(&slot.hostname)
            && !is_held
        {
            disks.used.retain(|path| slot.persistent_disks.iter().any(|disk| disk.mount_path == *path));
        }
    }
}

pub(crate) fn halted_commands<'a>(
    names: impl Iterator<Item = &'a NodeName>,
    observed: &Observed,
) -> BTreeSet<CommandId> {
    names.filter_map(|name| observed.nodes.get(name)?.progress()?.halted_at()?.id.clone()).collect()
}

/// A pool that is short again keeps the nodes that a lower `replicas` sent away, unless their reset has begun.
fn scale_back_up(cluster: &mut Cluster, observed: &Observed) -> Vec<NodeName> {
    let mut leavers = Vec::new();
    for operation in cluster.operations.iter().filter(|operation| operation.end.is_none()) {
        if let Work::Removal { nodes, scales_down: true } = &operation.work {
            leavers.extend(
                nodes.iter().filter(|name| leaving::refuses_recall(cluster, name, observed).is_none()).cloned(),
            );
        }
    }
    // An enrolled node that an operator has removed by name since is no longer only scaled down. A VM leaves alike
    // in both cases, and stays.
    leavers.retain(|name| cluster.members[name].leaving == Some(how_to_scale_down(cluster, name, observed)));
    // One that still has its pods is the most worth keeping.
    leavers.sort_by_key(|name| observed.drains.contains_key(name));
    let mut all_kept = Vec::new();
    for (_, pool) in cluster.spec.clone().all_pools() {
        let present = cluster.staying(pool.name()).count() + machines::coming(cluster, pool.name()).len();
        let fitting = leavers
            .iter()
            .filter(|name| cluster.members[*name].pool == pool.name() && !is_unslotted(cluster, pool, name));
        let kept: Vec<_> = fitting.take(usize::from(pool.replicas()).saturating_sub(present)).collect();
        kept.iter().for_each(|name| leaving::recall(cluster, name));
        all_kept.extend(kept.into_iter().cloned());
    }
    all_kept
}

/// No edit is refused for a leaver's sake. One that is kept may have missed an upgrade, or have a volume that was edited.
fn refuse_changes_to_kept(old: &Cluster, new: &Spec, kept: &[NodeName], observed: &Observed) -> Result<(), Refused> {
    if kept.is_empty() {
        return Ok(());
    }
    let mut with_kept = old.clone();
    kept.iter().for_each(|name| leaving::recall(&mut with_kept, name));
    let faults = differences::refused_changes(&with_kept, new, observed);
    if faults.is_empty() { Ok(()) } else { Err(Refused::Edit(faults)) }
}

fn how_to_scale_down(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Leaving {
    match cluster.provisioned.machines.contains_key(name) {
        true if machines::is_retained(cluster, name, observed) => Leaving::Retained,
        true => Leaving::Removed,
        false => Leaving::ScaledDown,
    }
}

/// Gives a tombstone to each member beyond its pool's `replicas`: first to those that would be missed least.
fn scale_down(cluster: &mut Cluster, old: Option<&Cluster>, observed: &Observed) {
    let mut leavers = Vec::new();
    for (_, pool) in cluster.spec.all_pools() {
        let mut members: Vec<_> = cluster.staying(pool.name()).collect();
        members.sort_by_key(|(name, member)| {
            let node = observed.nodes.get(*name);
            let is_needed = member.origin == records::Origin::Founder && !cluster.live;
            let is_sound = node.is_some_and(|node| node.has_joined(cluster) && node.presence != Presence::Offline);
            let is_ready = observed.kube_node(cluster, name).is_some_and(|found| found.ready);
            let is_outdated = machines::is_outdated(cluster, name) || is_unslotted(cluster, pool, name);
            (!is_needed, cluster.spec.node(name).is_none(), !is_sound, !is_ready, is_outdated, member.since)
        });
        // A replacement that is under way goes on.
        let is_shrinking =
            old.and_then(|old| old.spec.pool(pool.name())).is_some_and(|old| old.replicas() > pool.replicas());
        let room = usize::from(pool.replicas()) + if is_shrinking { 0 } else { machines::surge_in_use(cluster, pool) };
        leavers.extend(members.into_iter().skip(room).map(|(name, _)| name.clone()));
    }
    for name in leavers {
        let how = how_to_scale_down(cluster, &name, observed);
        cluster.members.entry(name).and_modify(|member| member.leaving = Some(how));
    }
}

/// Whether the pool takes enrolled nodes only into its slots, and has none for this one.
fn is_unslotted(cluster: &Cluster, pool: &Pool, name: &NodeName) -> bool {
    !cluster.provisioned.machines.contains_key(name) && pool.machines.as_ref().is_some_and(|vm| vm.slot(name).is_none())
}

fn pin_bundles(spec: &Spec, observed: &Observed) -> Result<Option<Bundles>, Refused> {
    if spec.install.from != InstallFrom::Bundle {
        return Ok(None);
    }
    let Some((url, ca)) = observed.server.clone() else {
        return Ok(None);
    };
    let fitting = observed.bundles.iter().filter(|bundle| bundle.kubernetes_version == spec.kubernetes_version);
    let by_architecture: BTreeMap<_, _> = fitting.map(|bundle| (bundle.architecture, (**bundle).clone())).collect();
    if by_architecture.is_empty() {
        let help = "make one with `slipway bundle create`, and give it to `slipway bundle import`";
        return Err(Refused::State(
            Problem::new(format!("there is no bundle for {}", spec.kubernetes_version)).help(help),
        ));
    }
    Ok(Some(Bundles { url, ca, by_architecture }))
}

/// Settings for a node that is not a member would be ignored.
fn refuse_idle_settings(cluster: &Cluster, observed: &Observed, passed_over: &[PassedOver]) -> Result<(), Refused> {
    let idle = cluster.spec.nodes.iter().enumerate();
    let idle = idle.filter(|(_, node)| !cluster.members.contains_key(&node.name) && !cluster.spec.has_slot(&node.name));
    let faults = idle.map(|(index, node)| {
        let why = match passed_over.iter().find(|passed| passed.node == node.name) {
            Some(passed) => format!("it is passed over:\n{passed}"),
            None if observed.nodes.contains_key(&node.name) => "no pool with room selects it".into(),
            None => "it is not enrolled".into(),
        };
        Fault::new(format!("spec.nodes[{index}].name"), format!("{} would not be in the cluster: {why}", node.name))
    });
    Some(faults.collect::<Vec<_>>())
        .filter(|faults| !faults.is_empty())
        .map_or(Ok(()), |faults| Err(Refused::Edit(faults)))
}

/// Whether this edit may give a member another disk, or other software, so that its facts should be fresh.
pub fn may_choose_disks(old: &Spec, new: &Spec) -> bool {
    old.without_sizes_and_addons() != new.without_sizes_and_addons()
}

type PlannedDisks = BTreeMap<NodeName, Vec<PlannedDisk>>;

/// Chooses disks for the volumes that members do not have yet. One that was mounted keeps its pin, even if its
/// disk is gone: a missing volume is never a reason to format another.
fn repin_disks(cluster: &mut Cluster, old: Option<&Cluster>, observed: &Observed) -> Result<PlannedDisks, Refused> {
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

fn fill_pools(
    cluster: &mut Cluster,
    kept: &[NodeName],
    observed: &Observed,
    disks: &mut PlannedDisks,
    is_filled: fn(&Pool) -> bool,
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
