//! A change of `endpoint`. The control planes first serve both. Only when the controller has reached the new one do
//! the cluster's own settings and the nodes change over, and only then does the old one go.

use slipway_messages::{Problem, document::Fault, values::NodeName};
use slipway_model::{
    manifest::Spec,
    records::{Cluster, EndpointMove, Member, Roll},
};

use super::addresses;
use crate::{Action, Change, Observed, ObservedNode, Presence, Refused, render::vip::router_id, rollout::turns::Turns};

pub const MAX_FORMER: usize = 8;

pub fn add_names(spec: &mut Spec, names: &[String]) {
    let known = &mut spec.kubeadm.cluster_configuration.api_server.cert_sans;
    known.extend(names.iter().filter(|name| !known.contains(name)).cloned().collect::<Vec<_>>());
}

fn host_of(address: &str) -> String {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']).into()
}

/// Notes an endpoint that is given up.
pub fn retire(cluster: &mut Cluster, address: &str) {
    let host = host_of(address);
    if !host.is_empty() && !cluster.former_hosts.contains(&host) {
        cluster.former_hosts.insert(0, host);
        cluster.former_hosts.truncate(MAX_FORMER);
    }
}

/// Begins, redirects or calls off a move, as the manifest has it, and says so.
pub fn follow(cluster: &mut Cluster, old: &Cluster, observed: &Observed) -> Result<Option<String>, Refused> {
    let has_begun = |(name, _)| observed.nodes.get(name).is_some_and(|node| node.has_begun(old));
    if cluster.spec.endpoint == old.spec.endpoint || !(old.live || old.control_planes().any(has_begun)) {
        return Ok(None);
    }
    let moving = old.endpoint_move.clone().unwrap_or(EndpointMove {
        from: old.spec.endpoint.clone(),
        from_address: old.endpoint(),
        is_switched: false,
    });
    if let Some(why) = refusal(cluster, old, &moving, observed) {
        return Err(Refused::Edit(vec![Fault::new("spec.endpoint", why)]));
    } else if moving.from == cluster.spec.endpoint {
        cluster.endpoint_move = None;
        return Ok(Some(format!("The endpoint stays {}.", moving.from_address)));
    }
    refuse_outdated_agents(cluster, observed)?;
    let (from, to) = (moving.from_address.clone(), cluster.wanted_endpoint());
    retire(cluster, &from);
    (cluster.moved_names, cluster.endpoint_move) = (vec![host_of(&from), host_of(&to)], Some(moving));
    // In the order in which the next plan will add them.
    let given = &mut cluster.spec.kubeadm.cluster_configuration.api_server.cert_sans;
    given.retain(|name| !old.moved_names.contains(name));
    add_names(&mut cluster.spec, &cluster.moved_names);
    Ok(Some(format!(
        "The endpoint MOVES from {from} to {to}. Both serve until every node has changed over, for which each kubelet and \
         kube-proxy restarts. Then fetch new kubeconfigs."
    )))
}

fn refusal(cluster: &Cluster, old: &Cluster, moving: &EndpointMove, observed: &Observed) -> Option<String> {
    let (from, to) = (moving.from.as_ref(), cluster.spec.endpoint.as_ref());
    let is_balanced = old.provisioned.balanced.is_some()
        && old.spec.infrastructure.as_ref().is_some_and(|driver| driver.name() == "hcs");
    let routers = [from, to].map(|endpoint| endpoint.and_then(router_id));
    let host = host_of(&cluster.wanted_endpoint());
    let is_there = |(name, member): &(&NodeName, &Member)| {
        !member.is_control_plane()
            && (name.as_str().eq_ignore_ascii_case(&host)
                || member.serving_addresses().any(|own| own.to_string() == host))
    };
    Some(if old.restore.is_some() {
        "a snapshot is being restored; change it once that is done".into()
    } else if !old.live {
        "the control plane is being made with the earlier one; change it once that is up".into()
    } else if moving.is_switched {
        "the nodes are changing over to the last one; change it again once they have".into()
    } else if from == to {
        return None;
    } else if let Some((worker, _)) = cluster.members.iter().find(is_there) {
        format!("the worker {worker} has a certificate for {host}, with which it could pose as the API server")
    } else if is_balanced {
        "the driver has set up a load balancer for it, so it stays".into()
    } else if to.is_none() && cluster.control_planes().count() != 1 {
        "it can be left out only once the cluster has a single control plane".into()
    } else if cluster.wanted_endpoint() == moving.from_address && routers != [None, None] {
        "the old and the new one serve side by side for a while, so they need different addresses".into()
    } else if routers[0].is_some() && routers[0] == routers[1] {
        "the old and the new vip serve side by side for a while, so they need different routerIds".into()
    } else {
        return cluster.control_planes().find_map(|(name, member)| {
            let facts = observed.nodes.get(name)?.facts()?;
            let own = facts.nics.iter().find(|nic| nic.name == member.nic)?;
            Some(format!("{name}: {}", addresses::refuses_vip(&cluster.spec, name, facts, own)?))
        });
    })
}

pub fn refuse_outdated_agents(cluster: &Cluster, observed: &Observed) -> Result<(), Problem> {
    let is_outdated = |name: &&NodeName| observed.nodes.get(*name).is_some_and(ObservedNode::has_outdated_agent);
    match cluster.members.iter().filter(|(_, member)| member.leaving.is_none()).map(|(name, _)| name).find(is_outdated)
    {
        Some(name) => {
            Err(Problem::new(format!("the agent of {name} is too old to follow the API server to another address"))
                .help(format!("`slipway agent upgrade`; if it is gone for good, `slipway node remove --dead {name}`")))
        }
        None => Ok(()),
    }
}

fn mark(cluster: &Cluster) -> String {
    format!("try {} {}", cluster.wanted_endpoint(), cluster.revision)
}

/// Why the new endpoint cannot be used, though every control plane should serve it.
pub fn trouble(turns: &Turns) -> Option<Problem> {
    let cluster = turns.cluster;
    let why = turns.observed.outcomes.get(&mark(cluster))?.as_ref().err()?;
    let is_overdue = turns.observed.now.duration_since(turns.last_progress_at).as_secs() > 30;
    (turns.are_control_planes_idle() && is_overdue && cluster.endpoint_move.is_some()).then(|| {
        Problem::new(format!("the controller cannot reach the API server at {}: {why}", cluster.wanted_endpoint()))
            .help("the old endpoint stays in use, and it goes on by itself; or apply the earlier endpoint")
    })
}

pub fn next(turns: &Turns) -> Option<Action> {
    let (cluster, observed) = (turns.cluster, turns.observed);
    if cluster.endpoint_move.as_ref()?.is_switched {
        // One that is offline changes over when it returns, and needs no old endpoint for that.
        let is_awaited = |name| {
            observed
                .nodes
                .get(name)
                .is_some_and(|node| node.presence != Presence::Offline && behind(cluster, node).is_some())
        };
        let is_over = cluster.is_uploaded()
            && cluster.announced_endpoint == Some(cluster.endpoint())
            && !cluster.members.keys().any(is_awaited);
        return is_over.then_some(Action::Record(Change::Moved));
    }
    // An upload that is under way has the old endpoint, and must not count for the new.
    let uploads = |(name, _)| {
        let roll =
            observed.nodes.get(name).and_then(|node| node.assigned_in(cluster)).map(|assigned| &assigned.stage.roll);
        matches!(roll, Some(Roll::Changing { uploads: Some(_), .. }))
    };
    // The old one may be gone already. Then no turn could end before the switch.
    let is_old_gone = observed.apis.get(&cluster.uid).is_some_and(|api| api.error.is_some());
    if !(turns.are_control_planes_idle() || is_old_gone) || cluster.control_planes().any(uploads) {
        return None;
    }
    Some(match observed.outcomes.get(&mark(cluster)) {
        Some(Ok(())) => Action::Record(Change::SwitchEndpoint),
        _ => Action::TryEndpoint { mark: mark(cluster) },
    })
}

/// What it lacks, if it does not yet use the endpoint that has been announced.
pub fn behind(cluster: &Cluster, node: &ObservedNode) -> Option<String> {
    let announced =
        cluster.announced_endpoint.as_ref().filter(|_| node.has_joined(cluster) && !node.has_outdated_agent())?;
    match &node.reported.as_ref()?.agent.api_server {
        Some(Ok(used)) if used == announced => None,
        Some(Err(why)) => Some(format!("changing over to {announced}: {why}")),
        _ => Some(format!("changing over to {announced}")),
    }
}
