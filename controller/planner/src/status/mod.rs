//! How far a cluster has come, and what is stuck.

pub mod conditions;
pub mod judge;
pub mod remedies;

use std::collections::HashSet;

use slipway_messages::{
    Problem,
    assignment::Progress,
    facts::CertificateOwner,
    values::{NodeName, Version},
};
use slipway_model::{
    manifest::ZONE_LABEL,
    records::{Cluster, Rotation, VmPhase},
    status::{ClusterPhase, ClusterStatus, NodePhase, NodeStatus, ZoneStatus},
};

use self::{conditions::Conditions, judge::Judge};
use crate::{
    Action, Observed, ObservedNode, Presence,
    advance::{Next, next_steps},
    machines,
    membership::endpoint,
    operations::{Mode, failures},
    recovery::authorities,
    render::pod_network,
    rollout::turns::Turns,
    words::some_of,
};

const MAX_MACHINES: usize = 200;

/// With each node's steps, which are most of a large cluster's status.
pub fn status_with_steps(cluster: &Cluster, observed: &Observed) -> ClusterStatus {
    let mut status = status(cluster, observed);
    for node in &mut status.nodes {
        let progress = current_progress(cluster, &node.name, &observed.nodes[&node.name]);
        node.steps = progress.map(|progress| progress.steps.clone()).unwrap_or_default();
    }
    status
}

/// None while the record has more for it to do than its assignment says.
fn current_progress<'a>(cluster: &Cluster, name: &NodeName, node: &'a ObservedNode) -> Option<&'a Progress> {
    let is_current = node.assigned_in(cluster)?.revision >= cluster.members[name].revision;
    if is_current { node.progress() } else { None }
}

pub fn status(cluster: &Cluster, observed: &Observed) -> ClusterStatus {
    let mut status = as_it_stands(cluster, observed);
    // No command learns that its order is stuck before that order has been cancelled.
    if status.phase == ClusterPhase::Stuck && failures::untouched(cluster, observed).is_some() {
        status.phase = ClusterPhase::Working;
    }
    status
}

/// Whether it works, and has not been seen to since its last change.
pub(crate) fn has_become_ready(cluster: &Cluster, observed: &Observed) -> bool {
    let is_ready = |name| observed.kube_node(cluster, name).is_some_and(|found| found.ready);
    cluster.members.keys().all(is_ready)
        && conditions::is_unproven(cluster, observed)
        && as_it_stands(cluster, observed).works()
}

pub(crate) fn as_it_stands(cluster: &Cluster, observed: &Observed) -> ClusterStatus {
    let routes = pod_network::routes(cluster).map(|routes| routes.digest());
    let turns = Turns::new(cluster, observed);
    let (steps, conditions) = (next_steps(&turns), Conditions::of(cluster, observed));
    let about_to_change: HashSet<&NodeName> = steps.iter().filter_map(Next::assignee).collect();
    let actions: Vec<&Action> = steps.iter().filter_map(Next::action).collect();
    let expiry = |node: &ObservedNode, of_ca: bool| {
        let all = node.facts().into_iter().flat_map(|facts| &facts.certificates);
        all.filter(|found| (found.owner == CertificateOwner::Authority) == of_ca).map(|found| found.not_after).min()
    };

    let nodes = cluster.members.iter().filter_map(|(name, member)| {
        let is_ending = cluster.provisioned.machines.get(name).is_some_and(|vm| vm.phase == VmPhase::Ending);
        if is_ending {
            return None;
        }
        let node = observed.nodes.get(name)?;
        let progress = current_progress(cluster, name, node);
        let (phase, message) = match about_to_change.contains(name) {
            true => (NodePhase::Working, "being assigned".into()),
            false => Judge {
                cluster,
                name,
                member,
                node,
                observed,
                turns: &turns,
                routes: routes.as_deref(),
                conditions: &conditions,
            }
            .phase(),
        };
        Some(NodeStatus {
            name: name.clone(),
            pool: member.pool.clone(),
            address: member.address(),
            zone: observed.kube_node(cluster, name).and_then(|found| found.labels.get(ZONE_LABEL).cloned()),
            online: node.presence == Presence::Online,
            leaving: member.leaving.is_some(),
            joined: node.has_joined(cluster),
            phase,
            message,
            conditions: conditions.lasting(Some(name)).to_vec(),
            kubernetes_version: node.assigned_in(cluster).and_then(|assigned| assigned.kubernetes_version().cloned()),
            certificates_expire: expiry(node, false),
            drift: progress.iter().filter(|progress| progress.is_complete()).flat_map(|_| node.drift.clone()).collect(),
            generation: progress.map_or(0, |progress| progress.generation),
            steps: Vec::new(),
        })
    });
    let nodes: Vec<NodeStatus> = nodes.collect();

    let any = |phase| nodes.iter().any(|node| node.phase == phase);
    let wanted_nodes = cluster.spec.all_pools().map(|(_, pool)| usize::from(pool.replicas())).sum();
    let rewrite_error = observed.rewrites.get(&cluster.uid).and_then(|rewrite| rewrite.as_ref().err());
    let rewrite_error = if actions.contains(&&Action::RewriteSecrets) { rewrite_error } else { None };
    let is_moving = actions.iter().any(|action| match action {
        Action::RewriteSecrets => rewrite_error.is_none(),
        Action::UpdateTrust { .. } => authorities::trouble(cluster, observed).is_none(),
        other => matches!(other, Action::Record(_) | Action::DeleteNode(_)),
    });
    let mut made = machines::progress(cluster, observed, &actions);
    made.machines.sort_by_key(|vm| vm.problem.is_none());
    made.machines.truncate(MAX_MACHINES);
    let zones: Vec<ZoneStatus> = cluster.provisioned.zones.values().map(Into::into).collect();
    if !cluster.deleting {
        made.problems.extend(zones.iter().filter_map(ZoneStatus::problem));
    }
    let tries_endpoint =
        actions.iter().any(|action| matches!(action, Action::TryEndpoint { .. })) && turns.are_control_planes_idle();
    let is_working = any(NodePhase::Working)
        || is_moving
        || made.is_working
        || matches!(Mode::of(cluster), Mode::LettingGo)
        || (tries_endpoint && endpoint::trouble(&turns).is_none());
    let has_outage = conditions.all().any(|condition| condition.kind.is_outage());
    let is_stuck = any(NodePhase::Stuck)
        || (has_outage && cluster.last_ready.is_none())
        || made.machines.iter().any(|vm| vm.problem.is_some());
    let is_starting = |node: &NodeStatus| conditions.awaited(Some(&node.name)) == Some(&node.message.cause);
    let is_waiting = nodes.iter().any(|node| node.phase == NodePhase::Waiting && !is_starting(node))
        || made.outdated > 0
        || ((cluster.endpoint_move.is_some() || cluster.ca_rotation.is_some()) && !cluster.deleting)
        || cluster.provisioned.zones.values().any(|zone| zone.is_changing());
    let awaits_window = made.outdated > 0 || nodes.iter().any(|node| node.message.cause == judge::AWAITS_WINDOW);
    let window_opens = if awaits_window { turns.window_opens } else { None };
    let stopped = match &cluster.rollout.stopped {
        Some(why) if Mode::of(cluster).is_ordinary() => Some(
            Problem::new(format!("the rollout has stopped at {why}"))
                .help("fix the manifest and apply it; or `slipway rollout retry`"),
        ),
        _ => None,
    };
    let problem = stopped
        .or(rewrite_error
            .map(|why| Problem::new(format!("cannot rewrite the Secrets: {why}")).help("it is tried again by itself")))
        .or(endpoint::trouble(&turns))
        .or(authorities::trouble(cluster, observed))
        .or(made.problems.into_iter().reduce(Problem::and));
    let (phase, problem) = match observed.frozen(&cluster.name) {
        Some(why) => (ClusterPhase::Frozen, Some(why)),
        None if (is_stuck || problem.is_some()) && !is_working => (ClusterPhase::Stuck, problem),
        None if cluster.deleting => (ClusterPhase::Deleting, None),
        None if is_waiting && !is_working && cluster.rollout.paused => (ClusterPhase::Paused, None),
        // That may be for days, and must hide no fault meanwhile.
        None if window_opens.is_some() && !is_working && conditions.awaited(None).is_none() => {
            (if conditions.all().next().is_some() { ClusterPhase::Degraded } else { ClusterPhase::Paused }, None)
        }
        None if is_working || is_waiting => (ClusterPhase::Working, problem),
        None if has_outage => (ClusterPhase::Degraded, None),
        None if conditions.awaited(None).is_some() || any(NodePhase::Waiting) => (ClusterPhase::Working, None),
        None if nodes.len() < wanted_nodes => {
            let help = match cluster.takeover {
                Some(_) => crate::takeover::proposal::TO_REPLACE,
                None => "`slipway apply` chooses another, if one is free; otherwise enrol one, or lower `replicas`",
            };
            let has = |pool: &str| cluster.members.values().filter(|member| member.pool == pool).count();
            let pools = cluster.spec.all_pools().map(|(_, pool)| pool);
            let short = some_of(pools.filter(|pool| has(pool.name()) < pool.replicas().into()).map(|pool| pool.name()));
            (ClusterPhase::Stuck, Some(Problem::new(format!("a node was removed from {short}")).help(help)))
        }
        None if conditions.all().next().is_some() => (ClusterPhase::Degraded, None),
        None => (ClusterPhase::Ready, None),
    };
    // Whatever has become of a change, a node that serves is counted.
    let api = observed.api(cluster);
    let is_ready = |node: &&NodeStatus| {
        let has_served = node.phase == NodePhase::Ready
            || node.phase == NodePhase::Degraded
            || cluster.was_ready_with(&cluster.members[&node.name])
            || (node.phase == NodePhase::Waiting && !is_starting(node));
        (has_served && !node.leaving && !cluster.deleting)
            && api.and_then(|api| api.nodes.get(node.name.as_str())).is_some_and(|found| found.ready)
            && node.conditions.iter().all(|condition| !condition.kind.is_outage())
    };
    let stopped_machines =
        cluster.provisioned.machines.iter().filter(|(_, vm)| vm.is_stopped && vm.phase != VmPhase::Ending);
    let snapshots = crate::recovery::snapshots::of(cluster, observed);
    ClusterStatus {
        name: cluster.name.clone(),
        phase,
        deleting: cluster.deleting,
        kubernetes_version: cluster.spec.kubernetes_version.to_string(),
        running_versions: running_versions(cluster, observed),
        conditions: conditions.lasting(None).to_vec(),
        endpoint: cluster.endpoint(),
        revision: cluster.revision,
        ready_nodes: nodes.iter().filter(is_ready).count(),
        wanted_nodes,
        problem,
        activity: activity(cluster, made.outdated).or(conditions.awaited(None).map(Into::into)),
        cancelled: cluster.rollout.cancelled.clone(),
        paused: cluster.rollout.paused,
        window_opens,
        repair: crate::repair::describe(cluster, observed),
        recurring_maintenance: cluster.rollout.recurrence.as_ref().map(ToString::to_string),
        next_maintenance: cluster.rollout.recurrence.as_ref().and_then(|recurrence| recurrence.next),
        ca_expires: cluster.control_planes().find_map(|(name, _)| expiry(observed.nodes.get(name)?, true)),
        last_snapshot: snapshots.last().map(|(_, snapshot)| snapshot.source.taken_at),
        last_proven_snapshot: snapshots
            .iter()
            .rfind(|(_, snapshot)| snapshot.proven)
            .map(|(_, snapshot)| snapshot.source.taken_at),
        snapshot_error: observed.snapshot_errors.get(&cluster.uid).map(Problem::to_string),
        driver: cluster.spec.infrastructure.as_ref().map(|infrastructure| infrastructure.name().into()),
        driver_error: None,
        uncompared: Vec::new(),
        stopped_machines: stopped_machines.map(|(name, _)| name.clone()).collect(),
        machines: made.machines,
        zones,
        nodes,
    }
}

fn running_versions(cluster: &Cluster, observed: &Observed) -> Vec<String> {
    let all = cluster.members.keys().filter_map(|name| observed.kube_node(cluster, name));
    let distinct: HashSet<&str> = all.filter_map(|found| found.kubelet_version.split(['-', '+']).next()).collect();
    let mut versions: Vec<Version> = distinct.into_iter().filter_map(|version| version.parse().ok()).collect();
    versions.sort_by_key(Version::numbers);
    versions.iter().map(Version::to_string).collect()
}

fn activity(cluster: &Cluster, outdated: usize) -> Option<String> {
    let rotation = cluster.rotation.map(|phase| match phase {
        Rotation::Adding => "adding the new encryption key",
        Rotation::Switching => "switching to the new encryption key",
        Rotation::Rewriting => "rewriting the Secrets",
        Rotation::Retiring => "retiring the old encryption key",
    });
    let from = &cluster.uploaded.kubernetes_version;
    let all = [
        cluster.restore.as_ref().map(|restore| format!("restoring {}", restore.snapshot)),
        (*from != cluster.spec.kubernetes_version).then(|| format!("upgrading the control plane from {from}")),
        cluster
            .endpoint_move
            .as_ref()
            .map(|moving| format!("moving from {} to {}", moving.from_address, cluster.wanted_endpoint())),
        cluster.is_being_converted().then(|| "giving the nodes Slipway's settings".into()),
        cluster.release.map(|_| "releasing the cluster".into()),
        rotation.map(Into::into),
        cluster.ca_rotation.as_ref().map(|phase| authorities::activity(phase).into()),
        cluster.has_outdated_trust.then(|| "replacing what the snapshot has from earlier CAs".into()),
        cluster
            .defragmentation
            .as_ref()
            .map(|work| format!("defragmenting {} more member(s) of etcd", work.left.len())),
        (outdated > 0).then(|| format!("replacing {outdated} more machine(s)")),
        cluster
            .rollout
            .maintenance
            .as_ref()
            .map(|maintenance| format!("maintaining {} more node(s)", maintenance.nodes.len())),
    ];
    all.into_iter().flatten().reduce(|all, next| format!("{all}; {next}"))
}
