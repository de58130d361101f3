//! What an edit does to one member, for the plan.

use slipway_messages::{command::Command, document::Fault, paths, sealed::MAX_MESSAGE, values::NodeName};
use slipway_model::{
    manifest::Pool,
    plan::{NodePlan, PlannedDisk, StepKind},
    records::{Cluster, Member, Roll, Stage, Trust, runtime_in},
};

use crate::{
    ObservedNode, Presence, Refused,
    render::{assignment::with_retries, commands::Subject, userdata},
    rollout::disruption::{Disruption, restarted_by},
};

/// Of one node, so that the report of them stays within its own limit.
const MAX_COMMANDS: usize = 1000;

/// Whether the two records render every member alike that is itself the same in both.
pub fn renders_alike(old: &Cluster, new: &Cluster) -> bool {
    let is_plain = |cluster: &Cluster| cluster.retry.is_empty() && !cluster.deleting;
    (is_plain(old) && is_plain(new))
        && (&old.spec, &old.provisioned, &old.keys, &old.bundles, &old.uploaded)
            == (&new.spec, &new.provisioned, &new.keys, &new.bundles, &new.uploaded)
        && (old.endpoint(), old.vxlan) == (new.endpoint(), new.vxlan)
        && old.endpoint_move == new.endpoint_move
        && old.control_planes().eq(new.control_planes())
}

/// What the new record has for one member to do, if anything. `is_unedited` is what [`renders_alike`] says.
pub fn node_plan(
    cluster: &Cluster,
    old: Option<&Cluster>,
    name: &NodeName,
    node: Option<&ObservedNode>,
    disks: Vec<PlannedDisk>,
    is_unedited: bool,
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
            ..idle(name, member, node)
        }));
    }
    let stage = Stage { may_start: true, ..assigned.map(|assigned| assigned.stage.clone()).unwrap_or_default() };
    let earlier =
        old.and_then(|old| Some(Subject { cluster: old, name, member: old.members.get(name)?, stage: &stage }));
    let subject = Subject { cluster, name, member, stage: &stage };
    let after = Subject { stage: &with_retries(subject), ..subject }.render().commands;
    let stays = earlier.is_some_and(|earlier| earlier.member.leaving.is_some());
    let earlier_member = earlier.map(|earlier| Member { leaving: None, ..earlier.member.clone() });
    let earlier = earlier.zip(earlier_member.as_ref()).map(|(earlier, member)| Subject { member, ..earlier });
    let is_same = is_unedited && earlier_member.as_ref() == Some(member);
    let is_settled =
        assigned.is_some_and(|assigned| assigned.stage.roll == Roll::Settled && assigned.revision == member.revision);
    let is_adopted = old.is_some_and(|old| old.trust == Trust::Adopted);
    let is_stopped = old.is_some_and(|old| old.rollout.stopped.is_some());
    // Nearly every member of a large cluster is so, and needs none of the comparisons below.
    let is_at_rest = is_same && is_settled && !(stays || is_adopted || is_stopped);
    if is_at_rest && node.is_some_and(|node| has_carried_out(node, &after)) {
        return Ok(None);
    }
    let rendered_before =
        if is_same { after.clone() } else { earlier.map(|earlier| earlier.render().commands).unwrap_or_default() };
    let is_edited = earlier.is_some() && rendered_before != after;
    let mut before = rendered_before;
    let proven = assigned.filter(|assigned| assigned.stage.joined).map(|assigned| assigned.proven());
    // Then the stored manifest does not say what the node has.
    if let Some(proven) = proven.clone()
        && (is_adopted || is_stopped)
    {
        let known =
            node.iter().flat_map(|node| node.assigned.iter()).flat_map(|assigned| &assigned.assignment.commands);
        before =
            [proven, before.iter().chain(known).filter(|command| command.id().is_some()).cloned().collect()].concat();
    }
    let mut found = proven.as_ref().map(|proven| Disruption::between(proven, &after, &stage)).unwrap_or_default();
    // One whose turn has begun may have Slipway's files already, though they have not been proven.
    let is_put_back = cluster.is_as_found() && old.is_some_and(Cluster::is_being_converted);
    if let Some(assigned) =
        assigned.filter(|assigned| is_put_back && matches!(assigned.stage.roll, Roll::Changing { .. }))
    {
        found = Disruption::between(&assigned.assignment.commands, &after, &stage);
    }
    // The manifest is as it was, so it is a new release of Slipway that asks for this. It must not wait unseen for a turn.
    if let Some(proven) = &proven
        && is_settled
        && !is_edited
        && !found.is_none()
    {
        before = proven.iter().chain(before.iter().filter(|command| !command.is_lasting())).cloned().collect();
    }
    if !is_same {
        check(subject, &after)?;
    }
    let is_known = |command: &Command| {
        before.iter().any(|known| known == command || (command.id().is_some() && known.id() == command.id()))
    };
    let is_dropped = |known: &&Command| {
        let is_managed = known.id().is_none() && !matches!(known, Command::Runtime(_));
        is_managed && !is_put_back && !after.iter().any(|command| command.has_same_target(known))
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
    let installs =
        changed.iter().flat_map(|command| match (command, node.and_then(|node| Some((node, node.facts()?)))) {
            (Command::Install(install), Some((node, facts))) => {
                node.as_far_as_known(install.clone()).lacking(facts).into_iter().map(String::from).collect()
            }
            (Command::Runtime(runtime), Some((_, facts))) => {
                let had = runtime_in(&before);
                let new = runtime.versions.iter().filter(|(one, version)| {
                    facts.software.unpackaged.get(one) != Some(version) && had.get(one) != Some(version)
                });
                new.map(|(component, version)| format!("{} {version}", component.as_str())).collect()
            }
            _ => Vec::new(),
        });
    let marks = |pool: &Pool| (pool.labels.clone(), pool.annotations.clone(), pool.taints());
    let kept = changed.iter().filter_map(|command| match command {
        Command::Volume(volume) if stage.mounted.contains(&volume.mount_path) => Some(volume.mount_path.clone()),
        _ => None,
    });
    let is_complete = node.and_then(ObservedNode::progress).is_some_and(|progress| progress.is_complete());
    let halted = if assigned.is_some() { node.and_then(ObservedNode::halted) } else { None };
    let compared = if is_complete && earlier.is_some() { node } else { None };
    let drift: Vec<_> = compared.iter().flat_map(|node| &node.drift).collect();
    let drifted =
        compared.iter().flat_map(|node| node.drifted()).filter(|command| proven.is_some() && command.is_lasting());
    found
        .restarts
        .extend(drifted.filter_map(restarted_by).filter(|name| !found.restarts.contains(name)).collect::<Vec<_>>());
    let plan = NodePlan {
        takes_turn: !found.is_none(),
        drains: found.drains,
        renews_certificates: found.renews,
        new: earlier.is_none(),
        stays,
        step_kinds: changed.iter().map(|command| step_kind(command, &disks, &stage)).collect(),
        disks,
        installs: installs.collect(),
        kept: kept.collect(),
        marks: earlier.is_some_and(|earlier| marks(&earlier.pool()) != marks(&subject.pool())),
        steps: changed.iter().map(ToString::to_string).collect(),
        restarts: found.restarts.iter().map(ToString::to_string).chain(restarts).collect(),
        retries: halted
            .filter(|(failed, _)| after.iter().any(|command| command.has_same_target(failed)))
            .map(|(_, step)| step.name.clone()),
        drift: drift.iter().map(|drift| format!("{}: {}", drift.name, drift.message)).collect(),
        released: before.iter().filter(is_dropped).map(ToString::to_string).collect(),
        ..idle(name, member, node)
    };
    let has_work = plan.marks
        || [&plan.steps, &plan.drift, &plan.released].iter().any(|list| !list.is_empty())
        || halted.is_some()
        || is_adopted
        || is_edited
        || stays;
    Ok(has_work.then_some(plan))
}

/// Whether its assignment has these commands in this order, all have succeeded, and none has drifted.
fn has_carried_out(node: &ObservedNode, commands: &[Command]) -> bool {
    let mut assigned = node.assigned.iter().flat_map(|assigned| &assigned.assignment.commands);
    node.drift.is_empty()
        && node.progress().is_some_and(|progress| progress.is_complete())
        && commands.iter().all(|command| assigned.any(|known| known == command))
}

/// With nothing to do.
fn idle(name: &NodeName, member: &Member, node: Option<&ObservedNode>) -> NodePlan {
    NodePlan {
        name: name.clone(),
        pool: member.pool.clone(),
        address: member.address(),
        new: false,
        leaves: false,
        stays: false,
        offline: node.is_some_and(|node| node.presence == Presence::Offline),
        disks: Vec::new(),
        installs: Vec::new(),
        kept: Vec::new(),
        marks: false,
        steps: Vec::new(),
        step_kinds: Vec::new(),
        restarts: Vec::new(),
        takes_turn: false,
        drains: false,
        renews_certificates: false,
        retries: None,
        drift: Vec::new(),
        released: Vec::new(),
    }
}

/// Refuses a list that has a fault of this node's own, or that would not reach it.
fn check(subject: Subject, commands: &[Command]) -> Result<(), Refused> {
    let Subject { cluster, name, member, .. } = subject;
    let mut faults: Vec<Fault> = userdata::lower(subject).1;
    if commands.len() > MAX_COMMANDS || !fits(commands, 0) {
        faults.push(Fault::new(
            "",
            format!("with its files, this passes the limit of {MAX_COMMANDS} commands or 1000 KiB"),
        ));
    }
    match cluster.spec.all_pools().find(|(_, pool)| pool.name() == member.pool) {
        Some((field, _)) if !faults.is_empty() => {
            let for_node =
                |fault: Fault| Fault { cause: format!("for {name}, {}", fault.cause), ..fault }.under(&field);
            Err(Refused::Edit(faults.into_iter().map(for_node).collect()))
        }
        _ => Ok(()),
    }
}

/// Whether these commands fit in a message, with so many bytes more.
pub fn fits(commands: &[Command], more: usize) -> bool {
    serde_json::to_vec(commands).map_or(0, |json| json.len()) + more <= MAX_MESSAGE - 4096
}

fn step_kind(command: &Command, disks: &[PlannedDisk], stage: &Stage) -> StepKind {
    match command {
        Command::Partitions(_) | Command::Filesystem(_) => StepKind::Formats,
        Command::Install(_) | Command::Runtime(_) | Command::KubeadmSettings(_) => StepKind::Implied,
        Command::Volume(volume)
            if stage.mounted.contains(&volume.mount_path)
                || disks.iter().any(|disk| disk.mount_path == volume.mount_path) =>
        {
            StepKind::Implied
        }
        Command::File(file) if file.path.as_str() == paths::CA_CERTIFICATE => StepKind::Implied,
        Command::File(file) if file.path.as_path().starts_with(paths::PKI_DIR) => StepKind::GivesKeys,
        Command::File(_) | Command::Directory(_) | Command::Link(_) => StepKind::File,
        _ => StepKind::Other,
    }
}
