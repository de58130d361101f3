//! What a manifest does to a cluster that was imported: takes it over, converts it, or puts it back.

use std::collections::BTreeMap;

use slipway_messages::{
    Problem,
    command::TakeoverStage,
    document::{Fault, is_within},
    facts::CertificateOwner,
    values::NodeName,
};
use slipway_model::{
    manifest::{CONTROL_PLANE, Spec},
    pki::EncryptionKey,
    records::{Cluster, Member, Origin, Takeover, Uploaded, takeover_in},
};

use super::describe::{Description, FoundMember};
use crate::{Observed, Refused, proposal, proposal::differences::changed_fields, words::some_of};

/// For a node that is lost before the cluster is converted.
pub const TO_REPLACE: &str =
    "join another with kubeadm, enrol it, and apply the manifest with asFound; or lower replicas";

/// For the plan.
#[derive(Default)]
pub struct Outcome {
    pub notes: Vec<String>,
    pub losses: Vec<String>,
}

/// Whether the cluster must be read before this manifest can be planned.
pub fn needs_description(old: Option<&Cluster>, spec: &Spec) -> bool {
    match old {
        None => spec.as_found.is_some(),
        Some(old) if !old.is_as_found() || old.deleting || old.is_being_founded_anew() => false,
        Some(old) => {
            // Its owner may have joined a node in the place of one that was lost.
            let is_short = spec.all_pools().any(|(_, pool)| old.staying(pool.name()).count() < pool.replicas().into());
            spec.as_found.is_none() || is_short || !untrue_fields(spec, &old.spec).is_empty()
        }
    }
}

/// Those in which a manifest says something else of the nodes than `found` does.
fn untrue_fields(spec: &Spec, found: &Spec) -> Vec<String> {
    changed_fields(&spec.describing(found), spec)
}

/// The `replicas` that ask for more nodes than before.
fn grown(old: &Cluster, spec: &Spec) -> Vec<String> {
    let had = |name| old.spec.pool(name).map_or(0, |pool| pool.replicas().into()).max(old.staying(name).count());
    let pools = spec.all_pools().filter(|(_, pool)| usize::from(pool.replicas()) > had(pool.name()));
    pools.map(|(field, _)| format!("{field}.replicas")).collect()
}

fn refuse(fields: Vec<String>, cause: &str) -> Result<(), Refused> {
    let faults: Vec<Fault> = fields.into_iter().map(|field| Fault::new(field, cause)).collect();
    if faults.is_empty() { Ok(()) } else { Err(Refused::Edit(faults)) }
}

/// `cluster` has the new manifest, and the members of the `old` record.
pub fn follow(
    cluster: &mut Cluster,
    old: Option<&Cluster>,
    origin: &proposal::Origin,
    observed: &Observed,
) -> Result<Outcome, Refused> {
    let is_as_found = cluster.spec.as_found.is_some();
    let found =
        || origin.description.as_deref().ok_or_else(|| Refused::State("the cluster has changed; plan again".into()));
    let Some(old) = old else {
        return if is_as_found { take_over(cluster, found()?, observed) } else { Ok(Outcome::default()) };
    };
    let Some(takeover) = &old.takeover else {
        let cause = match old.imported {
            true => "the cluster has been converted, and its Secrets are under Slipway's key\nhelp: take this out",
            false => "Slipway has built this cluster\nhelp: take this out",
        };
        return refuse(Vec::from_iter(is_as_found.then(|| "spec.asFound".into())), cause).map(|()| Outcome::default());
    };
    // No cluster is left to read, and an edit may be the only way to get a new control plane up.
    if old.is_being_founded_anew() {
        return Ok(Outcome::default());
    } else if !is_as_found {
        // Each would have nodes rely on what not all of them have yet.
        let is_fixed = |field: &String| {
            ["spec.endpoint", "spec.kubernetesVersion", "spec.infrastructure"]
                .iter()
                .any(|fixed| is_within(field, fixed))
        };
        let fixed =
            changed_fields(&old.spec, &cluster.spec).into_iter().filter(is_fixed).chain(grown(old, &cluster.spec));
        refuse(
            fixed.collect(),
            "this can change once the cluster is converted\nhelp: first take only asFound out, and apply that",
        )?;
    }
    match takeover {
        Takeover::Converting(before) if is_as_found => put_back(cluster, old, before),
        Takeover::Converting(_) => {
            add_key(cluster, origin);
            Ok(Outcome::default())
        }
        _ if !needs_description(Some(old), &cluster.spec) => Ok(Outcome::default()),
        _ if is_as_found => {
            ensure_at_rest(old, observed)?;
            match_nodes(cluster, Some(old), found()?, observed).map(|()| Outcome::default())
        }
        _ => {
            ensure_at_rest(old, observed)?;
            let outcome = convert(cluster, old, found()?)?;
            add_key(cluster, origin);
            Ok(outcome)
        }
    }
}

/// What is read of a node that still has Slipway's files would pass for its own.
fn ensure_at_rest(old: &Cluster, observed: &Observed) -> Result<(), Problem> {
    let is_as_found = |name: &NodeName| {
        let assigned = observed.nodes.get(name).and_then(|node| node.assigned_in(old));
        assigned.is_some_and(|assigned| {
            [&assigned.proven(), &assigned.assignment.commands]
                .iter()
                .all(|list| takeover_in(list) == Some(TakeoverStage::AsFound))
        })
    };
    let busy = old.members.iter().filter(|(name, member)| member.found_with.is_some() && !is_as_found(name));
    match Vec::from_iter(busy.map(|(name, _)| name)) {
        busy if busy.is_empty() => Ok(()),
        busy => Err(Problem::new(format!("these have yet to be taken over, put back or removed: {}", some_of(&busy)))
            .help("see `slipway status`")),
    }
}

/// The description's manifest and key, unless something stands in the way.
fn usable(found: &Description) -> Result<(&Spec, &EncryptionKey), Problem> {
    found.ensure_no_obstacles()?;
    found.spec.as_ref().zip(found.encryption.as_ref()).ok_or_else(|| "the cluster could not be read".into())
}

fn take_over(cluster: &mut Cluster, found: &Description, observed: &Observed) -> Result<Outcome, Refused> {
    (cluster.live, cluster.imported, cluster.takeover) = (true, true, Some(Takeover::Beginning));
    (cluster.hardened, cluster.upgrades_runtime) = (false, false);
    cluster.keys.authorities = found.authorities.clone();
    match_nodes(cluster, None, found, observed)?;
    let notes = [
        "A snapshot of etcd is taken first. Nothing restarts, and no file of Kubernetes changes.",
        "Slipway keeps a copy of the cluster's keys, and labels each Node with its pool.",
        "From then on, `slipway delete` and lower replicas RESET these nodes; `slipway release` lets go of them.",
    ];
    let is_due = |name: &&NodeName| {
        let mut all =
            observed.nodes.get(*name).and_then(|node| node.facts()).into_iter().flat_map(|facts| &facts.certificates);
        all.any(|found| found.owner == CertificateOwner::ControlPlane && found.last_renewal() <= observed.now)
    };
    let due: Vec<_> = cluster.members.keys().filter(is_due).collect();
    let renewal = (!due.is_empty()).then(|| {
        let effect = "are RENEWED at once, which restarts the controller manager and the scheduler there";
        format!("But the certificates of {} are about to expire, and {effect}.", some_of(&due))
    });
    Ok(Outcome { notes: notes.map(Into::into).into_iter().chain(renewal).collect(), losses: Vec::new() })
}

/// Refuses a manifest that says anything else than what is there, since nothing would make it true.
fn match_nodes(
    cluster: &mut Cluster,
    old: Option<&Cluster>,
    found: &Description,
    observed: &Observed,
) -> Result<(), Refused> {
    let (spec, key) = usable(found)?;
    ensure_same_keys(cluster, found)?;
    let mut untrue = untrue_fields(&cluster.spec, spec);
    let is_lacking = |pool: &str| cluster.spec.pool(pool).is_none();
    untrue.extend(found.members.values().any(|member| is_lacking(&member.pool)).then(|| "spec.pools".into()));
    for (field, pool) in cluster.spec.all_pools() {
        let there = spec.pool(pool.name()).map_or(0, |there| there.replicas());
        // A lower number would have a takeover reset nodes.
        let has_new =
            found.members.iter().any(|(name, own)| own.pool == pool.name() && !cluster.members.contains_key(name));
        if pool.replicas() > there || (pool.replicas() < there && (old.is_none() || has_new)) {
            untrue.push(format!("{field}.replicas"));
        }
    }
    let help = match old {
        None => "`slipway import` prints what it has; apply that as it is, and change this in a later edit",
        Some(_) => "`slipway import` prints what it has now; to change it, take asFound out",
    };
    refuse(untrue, &format!("the cluster has something else here\nhelp: {help}"))?;

    cluster.keys.encryption_keys = vec![key.clone()];
    cluster.uploaded = Uploaded::of(&cluster.spec, None);
    for (name, own) in &found.members {
        let new =
            member(cluster, own, observed.nodes.get(name).and_then(|node| node.facts()?.architecture.parse().ok()));
        let known = cluster.members.entry(name.clone()).or_insert(new);
        known.found_with.iter_mut().for_each(|version| *version = own.version.clone());
    }
    Ok(())
}

fn ensure_same_keys(cluster: &Cluster, found: &Description) -> Result<(), Problem> {
    if cluster.keys.authorities == found.authorities {
        return Ok(());
    }
    Err(Problem::new("the cluster's CAs have been replaced since it was taken over")
        .help(format!("`slipway release {}`, and import it again", cluster.name)))
}

fn member(
    cluster: &Cluster,
    found: &FoundMember,
    architecture: Option<slipway_messages::command::Architecture>,
) -> Member {
    Member {
        pool: found.pool.clone(),
        since: cluster.revision,
        revision: cluster.revision,
        drift_to_fix: 0,
        addresses: found.addresses.clone(),
        mtu: found.nic.mtu,
        pod_ranges: Vec::new(),
        disks: BTreeMap::new(),
        named_disks: BTreeMap::new(),
        architecture,
        nic: found.nic.name.clone(),
        runtime: BTreeMap::new(),
        adapts_containerd: false,
        other_addresses: Vec::new(),
        former_addresses: Vec::new(),
        origin: Origin::Joiner,
        found_with: Some(found.version.clone()),
        leaving: None,
    }
}

fn convert(cluster: &mut Cluster, old: &Cluster, found: &Description) -> Result<Outcome, Refused> {
    let (spec, key) = usable(found)?;
    ensure_same_keys(cluster, found)?;
    let is_news = |(name, own): &(&NodeName, &FoundMember)| {
        old.members.get(*name).is_none_or(|known| known.found_with.as_ref().is_some_and(|had| *had != own.version))
    };
    let news: Vec<&NodeName> = found.members.iter().filter(is_news).map(|(name, _)| name).collect();
    if !news.is_empty() || spec.endpoint != old.spec.endpoint {
        let what = if news.is_empty() { "the endpoint".into() } else { some_of(&news) };
        let cause = format!("these were joined, upgraded or moved by hand since the manifest was applied: {what}");
        return Err(Problem::new(cause)
            .help("apply what `slipway import` prints now, and then take asFound out")
            .into());
    }
    if old.staying(CONTROL_PLANE).count() == 2 && cluster.spec.control_plane.replicas() > 1 {
        return Err(Problem::new("etcd has two members, and would lose its quorum as either restarts")
            .help(TO_REPLACE)
            .into());
    }
    // With the pools in the new manifest's order, since a field names a pool by its place.
    let edited = untrue_fields(&cluster.spec.describing(&old.spec), spec);
    let was_edited = |field: &String| edited.iter().any(|other| is_within(field, other) || is_within(other, field));
    let overruled = untrue_fields(&cluster.spec, spec).into_iter().filter(was_edited);
    let overruled = overruled.map(|field| format!("{field}: it was changed by hand since; `slipway import` prints it"));
    let losses = overruled.chain(found.remarks.losses.clone()).collect();

    (cluster.takeover, cluster.hardened) = (Some(Takeover::Converting(old.spec.clone().into())), true);
    cluster.keys.encryption_keys = vec![key.clone()];
    cluster.rollout.snapshot_from = cluster.revision;
    let secrets = if key.is_plain() { "encrypted" } else { "moved from the cluster's own keys to one of Slipway's" };
    let notes = vec![
        "The cluster is CONVERTED, after a snapshot of etcd. Each kubelet gets Slipway's unit, and a certificate from the CA.".into(),
        "Unless the manifest sets those flags, the control planes get an audit log, and lose profiling and bootstrap tokens.".into(),
        "A node that fails gets its own files back.".into(),
        "Until the last has had its turn, `slipway rollback` to the last manifest with asFound puts all back.".into(),
        format!("Then the API servers restart twice more: they verify kubelets, and the Secrets are {secrets}."),
    ];
    Ok(Outcome { notes, losses })
}

/// Last, so that it reads and does not write.
fn add_key(cluster: &mut Cluster, origin: &proposal::Origin) {
    if let [found] = &cluster.keys.encryption_keys[..] {
        let secret = origin.keys.encryption_keys.first().map(|key| key.secret.clone()).unwrap_or_default();
        cluster.keys.encryption_keys.push(EncryptionKey { number: found.next_number(), secret });
    }
}

/// No Secret is under Slipway's key yet, and the cluster still holds its own settings.
fn put_back(cluster: &mut Cluster, old: &Cluster, before: &Spec) -> Result<Outcome, Refused> {
    let untrue = untrue_fields(&cluster.spec, before).into_iter().chain(grown(old, &cluster.spec)).collect();
    refuse(untrue, "the cluster was found with something else here\nhelp: `slipway rollback` has that manifest")?;
    (cluster.takeover, cluster.hardened) = (Some(Takeover::AsFound), false);
    // The cluster's own may look like Slipway's, if the record is from a backup.
    if cluster.keys.encryption_keys.len() > 1 {
        cluster.keys.encryption_keys.pop();
    }
    let note = "The conversion is PUT BACK: each node that has had its turn gets its own files again.";
    Ok(Outcome { notes: vec![note.into()], losses: Vec::new() })
}
