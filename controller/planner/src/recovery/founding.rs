//! A restore with no control plane left. One new member unpacks the snapshot and runs `kubeadm init` on it. The others
//! join afterwards, like any control plane.

use std::collections::BTreeSet;

use slipway_messages::{Problem, command::Command, values::NodeName};
use slipway_model::{
    manifest::CONTROL_PLANE,
    plan::Plan,
    records::{Cluster, Leaving, Member, Restore, Trust},
};

use super::{backup, restore};
use crate::{
    Action, Change, KubeNode, Observed, Presence, Refused, machines,
    membership::{joining::Joining, marks},
    proposal,
};

/// Drops the dead at once, since their names, slots and pod ranges may be needed, and chooses new control planes.
pub fn begin(
    mut cluster: Cluster,
    onto: Option<&BTreeSet<NodeName>>,
    observed: &Observed,
) -> Result<(Cluster, Plan), Refused> {
    // Nothing has shown that the new one would work.
    if let Some(moving) = cluster.endpoint_move.take_if(|moving| !moving.is_switched) {
        cluster.spec.endpoint = moving.from;
    }
    if cluster.spec.endpoint.is_none() {
        let lost = cluster.endpoint();
        crate::membership::endpoint::retire(&mut cluster, &lost);
    }
    let dead = cluster.control_planes().filter(|(_, member)| member.leaving == Some(Leaving::Dead));
    let was_at_endpoint = cluster.control_planes().any(|(_, member)| cluster.is_at_endpoint(member));
    for name in dead.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        cluster = Change::Drop(name).apply(&cluster);
    }
    if cluster.trust == Trust::FromBackup {
        cluster.trust = Trust::Sound;
        if let Some(why) = backup::stale_reasons_without_control_plane(&cluster, observed).first() {
            let help =
                format!("`slipway adopt {}`, apply its manifest with --no-wait, and restore again", cluster.name);
            return Err(Problem::new(format!("the cluster's record is from a backup, and {why}")).help(help).into());
        }
    }
    // The old one has gone with them.
    cluster.has_moved |= cluster.spec.endpoint.is_none() || cluster.endpoint_move.take().is_some();
    if cluster.has_moved {
        crate::membership::endpoint::refuse_outdated_agents(&cluster, observed)?;
    }
    cluster.retry.extend(proposal::halted_commands(
        cluster.control_planes().map(|(name, _)| name).collect::<Vec<_>>().into_iter(),
        observed,
    ));
    (cluster.etcd_claim, cluster.endpoint_move, cluster.defragmentation) = (None, None, None);
    cluster.revise(|_, member| member.is_control_plane());

    let (plan, shortage) = proposal::choosing::fill_control_plane(&mut cluster, onto, observed)?;
    let founder = choose(&cluster, observed).cloned();
    if founder.is_none() && !machines::makes_machines(&cluster.spec, &cluster.spec.control_plane) {
        let why =
            shortage.map_or("none of its other control planes is online with a current agent".into(), |why| why.cause);
        let help = "enrol a machine that the manifest selects as a control plane, and restore again";
        return Err(Problem::new(format!("no control plane is left, and {why}")).help(help).into());
    }
    if was_at_endpoint && founder.as_ref().is_some_and(|name| !cluster.is_at_endpoint(&cluster.members[name])) {
        let cause = format!(
            "the endpoint {} was the address of a lost control plane, and no node would reach the new one",
            cluster.endpoint()
        );
        return Err(Problem::new(cause).help("enrol a machine that has that address, and restore --onto it").into());
    }
    cluster.restore.iter_mut().for_each(|restore| restore.members.extend(founder.clone()));
    Ok((cluster, plan))
}

fn choose<'a>(cluster: &'a Cluster, observed: &Observed) -> Option<&'a NodeName> {
    let able = cluster.staying(CONTROL_PLANE).filter(|(name, _)| {
        observed.nodes.get(*name).is_some_and(|node| {
            node.presence == Presence::Online && !node.has_outdated_agent() && node.blocked_reason(name).is_none()
        })
    });
    able.min_by_key(|(_, member)| !cluster.is_at_endpoint(member)).map(|(name, _)| name)
}

pub fn advance(cluster: &Cluster, restore: &Restore, observed: &Observed) -> Vec<Action> {
    let founder =
        restore.members.first().and_then(|name| Some((name, cluster.members.get(name)?, observed.nodes.get(name)?)));
    let actions = match founder {
        None => Vec::from_iter(choose(cluster, observed).map(|name| Action::Record(Change::Found(name.clone())))),
        Some((.., node)) if node.duplicated => Vec::new(),
        Some((name, member, node)) if !node.has_joined(cluster) => Vec::from_iter(
            Joining { cluster, name, member, node, observed }.next().map(crate::advance::Next::into_action),
        ),
        Some((name, member, node)) => {
            let has_uploaded = node
                .steps()
                .any(|(command, step)| matches!(command, Command::KubeadmUpload(_)) && step.state.succeeded());
            match observed.api(cluster) {
                Some(api) if has_uploaded && !api.nodes.contains_key(name.as_str()) => {
                    let provider_id = provider_id(cluster, name).cloned();
                    vec![Action::CreateNode(
                        name.clone(),
                        KubeNode { provider_id, ..marks::replacement(cluster, name, member, None) }.into(),
                    )]
                }
                Some(_) if has_uploaded => restore::finish(cluster, observed),
                _ => Vec::new(),
            }
        }
    };
    // Its change is a whole record, which would undo any other of this pass.
    if actions.is_empty() { machines::advance(cluster, observed) } else { actions }
}

fn provider_id<'a>(cluster: &'a Cluster, name: &NodeName) -> Option<&'a String> {
    Some(&cluster.provisioned.machines.get(name)?.found.as_ref()?.provider_id)
}

/// Whether the snapshot's Node of this name is an earlier machine's, in what Kubernetes lets nobody change.
pub fn is_predecessors(cluster: &Cluster, name: &NodeName, member: &Member, found: &KubeNode) -> bool {
    let ranges = Vec::from_iter(member.pod_ranges.iter().map(ToString::to_string));
    (!ranges.is_empty() && !found.pod_ranges.is_empty() && ranges != found.pod_ranges)
        || provider_id(cluster, name).zip(found.provider_id.as_ref()).is_some_and(|(own, found)| own != found)
}
