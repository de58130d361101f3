//! What an edit does to one member, for the plan.

use slipway_messages::{command::Command, document::Fault, paths, sealed::MAX_MESSAGE, values::NodeName};

use super::{
    ObservedNode, Refused,
    advance::with_retries,
    commands::Subject,
    disruption::{Disruption, restarted_by},
    summary::{NodePlan, PlannedDisk},
    userdata,
};
use crate::{
    manifest::Pool,
    store::records::{Cluster, Stage, Trust},
};

/// Of one node, so that the report of them stays within its own limit.
const MAX_COMMANDS: usize = 1000;

/// What the new record has for one member to do, if anything.
pub fn node_plan(
    cluster: &Cluster,
    old: Option<&Cluster>,
    name: &NodeName,
    node: Option<&ObservedNode>,
    disks: Vec<PlannedDisk>,
) -> Result<Option<NodePlan>, Refused> {
    let member = &cluster.members[name];
    let assigned = node.and_then(|node| node.assigned_in(cluster));
    if member.leaving.is_some() {
        let is_new = old.and_then(|old| old.members.get(name)).is_some_and(|known| known.leaving.is_none());
        let retries = node
            .filter(|node| node.is_resetting())
            .and_then(|node| node.progress()?.halted_at())
            .map(|step| step.name.clone());
        return Ok((is_new || retries.is_some()).then(|| NodePlan {
            leaves: true,
            retries,
            ..NodePlan::idle(name, member, node)
        }));
    }
    let stage = Stage { may_start: true, ..assigned.map(|assigned| assigned.stage.clone()).unwrap_or_default() };
    let earlier =
        old.and_then(|old| Some(Subject { cluster: old, name, member: old.members.get(name)?, stage: &stage }));
    let mut before = earlier.map(|subject| subject.render().commands).unwrap_or_default();
    let proven = assigned.filter(|assigned| assigned.stage.joined).map(|assigned| assigned.proven());
    let is_adopted = old.is_some_and(|old| old.trust == Trust::Adopted);
    let is_stopped = old.is_some_and(|old| old.rollout.stopped.is_some());
    // Then the stored manifest does not say what the node has.
    if let Some(proven) = proven.clone().filter(|_| is_adopted || is_stopped) {
        let known = node.iter().flat_map(|node| node.assigned.iter()).flat_map(|own| &own.assignment.commands);
        before =
            [proven, before.iter().chain(known).filter(|command| command.id().is_some()).cloned().collect()].concat();
    }
    let subject = Subject { cluster, name, member, stage: &stage };
    let after = Subject { stage: &with_retries(subject), ..subject }.render().commands;

    let mut faults: Vec<Fault> = userdata::lower(subject).1;
    if after.len() > MAX_COMMANDS || serde_json::to_vec(&after).map_or(0, |json| json.len()) > MAX_MESSAGE - 4096 {
        faults.push(Fault::new(
            "",
            format!("with its files, this passes the limit of {MAX_COMMANDS} commands or 1000 KiB"),
        ));
    }
    if let Some((field, _)) =
        cluster.spec.all_pools().find(|(_, pool)| pool.name() == member.pool && !faults.is_empty())
    {
        let for_node = |fault: Fault| Fault { cause: format!("for {name}, {}", fault.cause), ..fault }.under(&field);
        return Err(Refused::Edit(faults.into_iter().map(for_node).collect()));
    }
    let is_known = |command: &Command| {
        before.iter().any(|known| known == command || (command.id().is_some() && known.id() == command.id()))
    };
    let is_dropped = |known: &&Command| {
        known.id().is_none() && !after.iter().any(|command| command.to_string() == known.to_string())
    };
    let changed: Vec<&Command> = after.iter().filter(|command| !is_known(command)).collect();
    let restarts = changed.iter().filter_map(|command| match command {
        _ if proven.is_some() && restarted_by(command).is_some() => None,
        Command::Unit(unit) if earlier.is_some() && !unit.files().is_empty() => Some(unit.name.to_string()),
        Command::Containerd(_) if earlier.is_some() => Some("containerd".into()),
        Command::Volume(volume)
            if volume.mount_path.overlaps(paths::CONTAINERD_DIR) && !stage.mounted.contains(&volume.mount_path) =>
        {
            Some("containerd".into())
        }
        _ => None,
    });
    let installs = changed.iter().flat_map(|command| match (command, node.and_then(ObservedNode::facts)) {
        (Command::Install(install), Some(facts)) => install.lacking(facts),
        _ => Vec::new(),
    });
    let marks = |pool: &Pool| (pool.labels.clone(), pool.annotations.clone(), pool.taints());
    let kept = changed.iter().filter_map(|command| match command {
        Command::Volume(volume) if stage.mounted.contains(&volume.mount_path) => Some(volume.mount_path.clone()),
        _ => None,
    });
    let is_complete = node.and_then(ObservedNode::progress).is_some_and(|progress| progress.is_complete());
    let halted = node.and_then(|node| node.progress()?.halted_at()).filter(|_| assigned.is_some());
    let drift: Vec<_> = node.iter().filter(|_| is_complete && earlier.is_some()).flat_map(|node| &node.drift).collect();
    let mut found = proven.as_ref().map(|proven| Disruption::between(proven, &after, &stage)).unwrap_or_default();
    let drifted = proven.iter().flatten().filter(|command| drift.iter().any(|drift| drift.name == command.to_string()));
    found
        .restarts
        .extend(drifted.filter_map(restarted_by).filter(|name| !found.restarts.contains(name)).collect::<Vec<_>>());
    let plan = NodePlan {
        takes_turn: !found.is_none(),
        drains: found.drains,
        renews_certificates: found.renews,
        new: earlier.is_none(),
        disks,
        installs: installs.map(Into::into).collect(),
        kept: kept.collect(),
        marks: earlier.is_some_and(|earlier| marks(&earlier.pool()) != marks(&subject.pool())),
        steps: changed.iter().map(ToString::to_string).collect(),
        restarts: found.restarts.iter().map(ToString::to_string).chain(restarts).collect(),
        retries: halted
            .filter(|step| after.iter().any(|command| command.to_string() == step.name))
            .map(|step| step.name.clone()),
        drift: drift.iter().map(|drift| format!("{}: {}", drift.name, drift.message)).collect(),
        released: before.iter().filter(is_dropped).map(ToString::to_string).collect(),
        ..NodePlan::idle(name, member, node)
    };
    let has_work = plan.marks
        || [&plan.steps, &plan.drift, &plan.released].iter().any(|list| !list.is_empty())
        || halted.is_some()
        || is_adopted
        || earlier.is_some_and(|earlier| earlier.render().commands != after);
    Ok(has_work.then_some(plan))
}
