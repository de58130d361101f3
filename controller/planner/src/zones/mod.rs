//! A zone opens to pools once a canary has proven it and is gone again, and closes once its machines have left.

mod edit;
pub mod life;
mod ranges;

pub use edit::{Edit, Request, edit, flavors, to_be_added};
use jiff::SignedDuration;
pub use ranges::Survey;
use slipway_messages::values::{HostName, NodeName};
use slipway_model::{
    infrastructure::Zone,
    manifest::{Pool, Spec, ZONE_LABEL},
    records::{Cluster, Leaving, Vm, VmPhase, ZonePhase},
};

use self::life::{ZoneTask, zone_after};
use crate::{
    Observed, Presence,
    machines::{self, Answer, Job, Pass, machine_status},
};

/// From when a canary's VM is made until its Node is Ready.
pub const CANARY_PATIENCE: SignedDuration = SignedDuration::from_mins(15);

/// The pool that a zone's canary is made like: one of workers, and one that will use the zone if there is such a one.
fn model<'a>(spec: &'a Spec, zone: &HostName) -> Option<&'a Pool> {
    spec.pools.iter().filter(|pool| pool.machines.is_some()).min_by_key(|pool| !pool.zones.contains(zone))
}

pub fn canary_of<'a>(cluster: &'a Cluster, zone: &HostName) -> Option<&'a NodeName> {
    let mut all = cluster.provisioned.machines.iter();
    all.find(|(_, vm)| vm.is_canary && vm.order.zone.as_deref() == Some(zone.as_str())).map(|(name, _)| name)
}

fn note(pass: &mut Pass, name: &HostName, answer: &Answer) {
    let (zone, news) = zone_after(&pass.cluster.provisioned.zones[name], answer);
    match zone {
        Some(zone) => pass.cluster.provisioned.zones.insert(name.clone(), zone),
        None => pass.cluster.provisioned.zones.remove(name),
    };
    pass.note(None, news);
}

pub(crate) fn advance(pass: &mut Pass) {
    let zones = pass.cluster.provisioned.zones.clone();
    // A cloud may refuse to make two subnets at once.
    let first = zones.iter().find(|(_, record)| record.phase == ZonePhase::Opening).map(|(name, _)| name);
    for (name, record) in &zones {
        let canary = canary_of(&pass.cluster, name).cloned();
        let is_there = |vm: &Vm| vm.phase != VmPhase::Retained && vm.order.zone.as_deref() == Some(name.as_str());
        let answer = match ZoneTask::of(record) {
            Some(ZoneTask::Open) if first == Some(name) => pass.need(Job::OpenZone(name.clone())).cloned(),
            Some(ZoneTask::Prove) => prove(pass, &record.zone, canary.as_ref()).map(Answer::Probed),
            Some(ZoneTask::Clear | ZoneTask::Close) if let Some(canary) = &canary => {
                dismiss(pass, canary);
                None
            }
            Some(ZoneTask::Clear) => Some(Answer::Done),
            Some(ZoneTask::Close) if !pass.cluster.provisioned.machines.values().any(is_there) => {
                pass.need(Job::CloseZone(name.clone())).cloned()
            }
            Some(ZoneTask::Open | ZoneTask::Close) | None => None,
        };
        if let Some(answer) = answer {
            note(pass, name, &answer);
        }
    }
}

/// For a cluster that is being deleted, whatever the zone's phase.
pub(crate) fn close(pass: &mut Pass, name: &HostName) {
    if let Some(answer) = pass.need(Job::CloseZone(name.clone())) {
        note(pass, name, answer);
    }
}

/// None until there is a verdict.
fn prove(pass: &mut Pass, zone: &Zone, canary: Option<&NodeName>) -> Option<Result<Vec<String>, String>> {
    let Some(name) = canary else {
        let Some(pool) = model(&pass.cluster.spec, &zone.name).cloned() else {
            return Some(Err("no pool of workers has machines for a canary to be made like".into()));
        };
        let ordered = machines::order_canary(&mut pass.cluster, &pool, zone, pass.observed);
        return ordered
            .map(|name| pass.note(Some(&name), format!("it is the canary of zone {}", zone.name)))
            .err()
            .map(Err);
    };
    let mut proofs = match is_ready(&pass.cluster, name, zone, pass.observed) {
        Ok(proofs) => proofs?,
        Err(why) => return Some(Err(format!("the canary {name}: {why}"))),
    };
    match pass.need(Job::Probe(zone.name.clone()))? {
        Answer::Probed(Ok(more)) => proofs.extend(more.clone()),
        Answer::Probed(Err(why)) => return Some(Err(format!("a pod on the canary {name}: {why}"))),
        _ => return None,
    }
    Some(Ok(proofs))
}

/// What its Node shows, once that is Ready.
fn is_ready(
    cluster: &Cluster,
    name: &NodeName,
    zone: &Zone,
    observed: &Observed,
) -> Result<Option<Vec<String>>, String> {
    let (vm, member) = (&cluster.provisioned.machines[name], cluster.members.get(name));
    if !vm.is_wanted() || member.is_some_and(|member| member.leaving.is_some()) {
        return Err("it was removed".into());
    }
    let Some(member) = member else {
        return machine_status(cluster, name, vm, observed).problem.map_or(Ok(None), |problem| Err(problem.cause));
    };
    let halted = observed.nodes.get(name).and_then(|node| node.progress()?.halted_at());
    if let Some(step) =
        halted.filter(|step| step.id.is_some() && step.state != slipway_messages::assignment::StepState::Interrupted)
    {
        return Err(step.problem().cause);
    }
    let found = observed
        .kube_node(cluster, name)
        .filter(|found| found.ready && machines::is_in_service(cluster, name, observed));
    match found.and_then(|found| found.labels.get(ZONE_LABEL)) {
        Some(label) => judge_node(zone, label, member.address()).map(Some),
        None if vm.since.max(observed.drivers.since) + CANARY_PATIENCE < observed.now => {
            Err(halted.map_or("it is not Ready after 15 min".into(), |step| step.problem().cause))
        }
        None => Ok(None),
    }
}

/// What a canary's Node proves, or what is wrong with it.
pub fn judge_node(zone: &Zone, label: &str, address: std::net::IpAddr) -> Result<Vec<String>, String> {
    if label != zone.name.as_str() {
        Err(format!("it was asked for in zone {}, and is in zone {label}", zone.name))
    } else if !zone.node_cidr.contains(&address) {
        Err(format!("its address {address} is not in {}", zone.node_cidr))
    } else {
        Ok(vec![
            format!("the canary's {ZONE_LABEL} is {label}"),
            format!("its address {address} is in {}", zone.node_cidr),
        ])
    }
}

fn dismiss(pass: &mut Pass, name: &NodeName) {
    let is_offline = pass.observed.nodes.get(name).is_none_or(|node| node.presence == Presence::Offline);
    let how = if is_offline { Leaving::Dead } else { Leaving::Removed };
    match pass.cluster.members.get(name).map(|member| member.leaving) {
        Some(Some(known)) if known == how || known == Leaving::Dead => {}
        Some(_) => pass.cluster = pass.cluster.with_leaving(name, how),
        None if pass.cluster.provisioned.machines[name].phase == VmPhase::Ending => {}
        None => machines::end(&mut pass.cluster, name),
    }
}
