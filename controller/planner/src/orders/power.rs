//! An operator's order to start, stop or reboot a VM.

use slipway_messages::{Problem, values::NodeName};
use slipway_model::records::{Cluster, Leaving, Member, RepairStep, Vm, VmPhase};

use crate::{EtcdView, Observed, membership::etcd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Switch {
    Start,
    Stop,
    Reboot,
}

/// The record to store before the driver is called, so that a VM is never off on purpose without it saying so.
pub fn switch(
    old: &Cluster,
    name: &NodeName,
    switch: Switch,
    force: bool,
    etcd: &EtcdView,
    observed: &Observed,
) -> Result<Cluster, Problem> {
    let vm = old.provisioned.machines.get(name).ok_or_else(|| format!("Slipway has made no machine {name}"))?;
    // An old record does not know which machines have been declared dead since.
    if let Some(why) = observed.frozen(&old.name) {
        return Err(why.about(format!("cluster {} is frozen, so no VM is touched", old.name)));
    }
    ensure_possible(old, name, vm, switch, observed)?;
    if !force && let Some(why) = risk(old, name, vm, switch, etcd, observed) {
        return Err(Problem::new(why).help("--force does it all the same"));
    }
    let mut cluster = old.clone();
    let vm = Vm { is_stopped: switch == Switch::Stop, switched_at: Some(observed.now), ..vm.clone() };
    cluster.provisioned.machines.insert(name.clone(), vm);
    // The operator has taken over.
    cluster.repair.take_if(|repair| repair.node == *name && !matches!(repair.step, RepairStep::Replace { .. }));
    // Whatever was seen of etcd until now counts on this member.
    cluster.etcd_epoch += u64::from(old.members.get(name).is_some_and(Member::is_control_plane));
    Ok(cluster)
}

/// Refuses what not even force may do.
fn ensure_possible(
    cluster: &Cluster,
    name: &NodeName,
    vm: &Vm,
    switch: Switch,
    observed: &Observed,
) -> Result<(), Problem> {
    let is_dead = cluster.members.get(name).is_some_and(|member| {
        member.leaving == Some(Leaving::Dead) || observed.nodes.get(name).is_some_and(|node| node.revoked)
    });
    match (vm.phase, switch) {
        (VmPhase::Ordered, _) => Err(format!("{name} is still being made").into()),
        (VmPhase::Ending, _) => Err(format!("{name} is being deleted").into()),
        // Its volumes and its place in etcd may be another's by now.
        (_, Switch::Start | Switch::Reboot) if is_dead => Err(format!("{name} has been declared dead").into()),
        (_, Switch::Reboot) if vm.is_stopped => {
            Err(Problem::new(format!("{name} has been stopped")).help(format!("`slipway machine start {name}`")))
        }
        _ => Ok(()),
    }
}

/// The harm that this may do, beyond taking the node's pods down.
fn risk(
    cluster: &Cluster,
    name: &NodeName,
    vm: &Vm,
    switch: Switch,
    view: &EtcdView,
    observed: &Observed,
) -> Option<String> {
    if switch == Switch::Start {
        return (vm.phase == VmPhase::Retained && !vm.is_stopped).then(|| {
            format!("{name} has left the cluster, perhaps as a dead node, and would boot as the node it was")
        });
    }
    let member = cluster.members.get(name).filter(|member| member.leaving != Some(Leaving::Dead))?;
    if member.leaving.is_some() {
        Some(format!("{name} is leaving the cluster, and must run to be drained"))
    } else if !observed.nodes.get(name).is_some_and(|node| node.has_joined(cluster)) {
        Some(format!("{name} is still joining the cluster"))
    } else if cluster.rollout.turns.contains_key(name) {
        Some(format!("{name} has its turn in a rollout"))
    } else if member.is_control_plane() {
        risk_to_control_plane(cluster, name, member, view, observed)
    } else {
        None
    }
}

fn risk_to_control_plane(
    cluster: &Cluster,
    name: &NodeName,
    member: &Member,
    view: &EtcdView,
    observed: &Observed,
) -> Option<String> {
    let is_changing = view.epoch != cluster.etcd_epoch
        || etcd::is_changing(cluster, observed)
        || cluster.restore.is_some()
        || cluster.is_defragmenting_a_member()
        || cluster.repair_of_control_plane().is_some_and(|repair| repair.node != *name && repair.disrupts())
        || etcd::is_member_being_changed(cluster, observed);
    if cluster.is_only_control_plane(name) {
        Some(format!("{name} is the only control plane, so etcd and the API server would be down"))
    } else if is_changing {
        Some(format!("a member of etcd is being changed, so its quorum may depend on {name}"))
    } else if let Some(why) = view.refuses_restart(member) {
        Some(format!("etcd cannot spare {name}: {why}"))
    } else {
        cluster.is_at_endpoint(member).then(|| format!("the cluster's endpoint is the address of {name}"))
    }
}
