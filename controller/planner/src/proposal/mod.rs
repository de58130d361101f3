//! From a manifest to the next cluster record. Nodes, addresses and disks are chosen here and nowhere later.

pub mod builtin_addons;
pub mod choosing;
pub mod consent;
pub mod differences;
pub mod history;
pub mod network;
pub mod node_plan;
pub mod scaling;
pub mod workloads;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use slipway_messages::{
    Problem,
    document::Fault,
    values::{CommandId, NodeName, digest},
};
use slipway_model::{
    infrastructure::Inventory,
    manifest::{InstallFrom, Manifest, Plugin, Pool, Routing, Spec},
    pki::ClusterKeys,
    plan::{MachineAction, Outline, PassedOver, Plan},
    records::{Bundles, Cluster, Trust, Uploaded},
};
use uuid::Uuid;

use crate::{
    Description, Observed, Refused, machines,
    membership::{addresses, endpoint, readdressing, runtime},
    operations::{self, Intent},
    orders,
    recovery::backup,
    status::conditions::Conditions,
    takeover, zones,
};

const MAX_CONDITIONS: usize = 20;

/// What the planner cannot come by itself: what a new cluster is made with, and what is known of zones and of the
/// network.
#[derive(Clone, Default)]
pub struct Origin {
    pub uid: Uuid,
    pub keys: ClusterKeys,
    pub zones: zones::Request,
    pub trials: network::Trials,
    /// Empty unless [`crate::needs_inventory`] says so, and the driver has answered.
    pub inventory: Arc<Inventory>,
    /// Set if [`crate::needs_description`] says so.
    pub description: Option<Arc<Description>>,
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
    // A new one would be given the keys, and wait to join an etcd that is gone. An edit may be needed to find one.
    if let Some(old) = old.filter(|old| old.live && old.restore.is_none() && !is_adopted)
        && old.control_planes().next().is_none()
        && old.spec.control_plane == spec.control_plane
    {
        let help = format!("`slipway etcd restore {name}` takes a new one, and starts it on the newest snapshot");
        return Err(Refused::State(Problem::new("no control plane is left").help(help)));
    }
    // Before the adoption, the controller may have had only CAs that the API server no longer trusts.
    if is_adopted && let Some(why) = old.and_then(|old| backup::strangers(old, observed).next()) {
        return Err(Refused::State(why.into()));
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
            let (uid, keys, members, retry) = (origin.uid, origin.keys.clone(), BTreeMap::new(), BTreeSet::new());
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
                ca_rotation: None,
                has_outdated_trust: false,
                has_lost_cas: false,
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
                imported: false,
                departed: BTreeSet::new(),
                takeover: None,
                release: None,
                repair: None,
                left_alone: BTreeMap::new(),
            }
        }
    };

    let takeover = takeover::proposal::follow(&mut cluster, old, &origin, observed)?;
    let ends_pod_network = old.is_some_and(|old| old.spec.network.plugin != cluster.spec.network.plugin);
    if ends_pod_network {
        network::end(&mut cluster, observed)?;
    }
    cluster.bundles = pin_bundles(&cluster.spec, observed)?;
    let policy = network::set_policy(&mut cluster, observed)?;
    note_settings(&mut cluster, old, observed);
    let zones = zones::edit(&mut cluster, &origin.zones).map_err(Refused::Edit)?;
    note_machines(&mut cluster, old);
    let kept = scaling::scale_back_up(&mut cluster, |_| true, observed);
    if let Some(old) = old {
        scaling::refuse_changes_to_kept(old, &cluster.spec, &kept, observed)?;
    }
    scaling::scale_down(&mut cluster, old, |_| true, observed);
    let mut disks = choosing::repin_disks(&mut cluster, old, observed)?;
    // As found, the manifest only says where its owner has put the endpoint.
    let moving = if cluster.is_as_found() { None } else { old };
    let mut moves =
        Vec::from_iter(moving.map(|old| endpoint::follow(&mut cluster, old, observed)).transpose()?.flatten());
    moves.extend(readdressing::follow(&mut cluster, observed)?);
    // A node joins with the settings that the cluster holds, and until it is converted those are not Slipway's.
    let is_filled: fn(&Pool) -> bool = if cluster.takeover.is_none() { |_| true } else { |_| false };
    let (passed_over, shortage) = choosing::fill_pools(&mut cluster, &kept, observed, &mut disks, is_filled);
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
    if let faults @ [_, ..] = &machines::unknown_names(&cluster, old, &machines, &origin.inventory)[..] {
        return Err(Refused::Edit(faults.to_vec()));
    }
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
        &takeover.losses,
    ));
    let resumes = old.is_some_and(|old| old.rollout.stopped.is_some()) || is_adopted;
    let is_replaced = machines.iter().any(|machine| machine.action == MachineAction::Replace);
    let takes_turns = nodes.iter().any(|node| node.takes_turn) || is_replaced || !cluster.is_uploaded();
    let plan = Plan {
        creates: old.is_none(),
        takes_over: old.is_none() && cluster.imported,
        takeover: takeover.notes,
        losses: takeover.losses,
        outline: old.is_none().then(|| outline(&cluster)),
        window_opens: if takes_turns { cluster.window_opens(observed.now) } else { None },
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

fn outline(cluster: &Cluster) -> Outline {
    let endpoint = cluster.endpoint();
    Outline {
        kubernetes_version: cluster.spec.kubernetes_version.clone(),
        endpoint: (!endpoint.is_empty()).then(|| format!("https://{endpoint}")),
        pod_cidr: cluster.spec.network.pod_cidr.clone(),
        service_cidr: cluster.spec.network.service_cidr.clone(),
    }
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
