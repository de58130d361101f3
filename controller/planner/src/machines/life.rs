//! One machine, from its order until it is seen to be gone.

use jiff::SignedDuration;
use slipway_messages::values::NodeName;
use slipway_model::{
    infrastructure::Power,
    manifest::{CONTROL_PLANE, RETAIN_ANNOTATION},
    records::{Cluster, Leaving, PersistentDisks, Vm, VmPhase, ZonePhase},
};

use super::{Answer, Job, Pass, admission};
use crate::{Action, Observed, membership::departures};

/// How long a VM has to shut down before its power is cut.
const STOP_PATIENCE: SignedDuration = SignedDuration::from_mins(5);

pub fn advance(pass: &mut Pass, name: &NodeName) {
    let vm = pass.cluster.provisioned.machines[name].clone();
    match vm.phase {
        VmPhase::Ordered => make(pass, name, &vm),
        VmPhase::Made if pass.cluster.members.contains_key(name) => serve(pass, name),
        VmPhase::Made => admission::try_to_admit(pass, name),
        VmPhase::Ending => delete(pass, name, &vm),
        VmPhase::Retained => {}
    }
}

fn make(pass: &mut Pass, name: &NodeName, vm: &Vm) {
    let made = &pass.cluster.provisioned;
    let zone = made.zones.values().find(|zone| Some(zone.zone.node_cidr) == vm.order.subnet);
    // kubeadm needs the load balancer from its first moment.
    if zone.is_some_and(|zone| zone.phase == ZonePhase::Opening)
        || (vm.order.pool == CONTROL_PLANE && made.balanced.is_none())
    {
        return;
    }
    if vm.is_untouched {
        if pass.need(Job::Find(name.clone())).is_some() {
            let made = &mut pass.cluster.provisioned;
            made.machines.insert(name.clone(), Vm { is_untouched: false, ..vm.clone() });
            if !vm.order.slot.persistent_disks.is_empty() {
                let disks = PersistentDisks::with(made.disks.remove(name), &vm.order);
                made.disks.insert(name.clone(), disks);
            }
        }
    } else if let Some(Answer::Seen(found)) = pass.need(Job::Create(name.clone())) {
        if let Some(disks) = pass.cluster.provisioned.disks.get_mut(name) {
            disks.unmade.retain(|path| vm.order.slot.persistent_disks.iter().all(|disk| disk.mount_path != *path));
        }
        let vm = Vm { phase: VmPhase::Made, since: pass.observed.now, found: found.clone(), ..vm.clone() };
        pass.note(Some(name), format!("its VM {} is made", vm.order.name()));
        pass.cluster.provisioned.machines.insert(name.clone(), vm);
    }
}

fn serve(pass: &mut Pass, name: &NodeName) {
    let (cluster, observed) = (&mut pass.cluster, pass.observed);
    let Some(node) = observed.nodes.get(name) else { return };
    let mounted = node.assigned_in(cluster).map(|assigned| assigned.stage.mounted.clone()).unwrap_or_default();
    if let Some(disks) = cluster.provisioned.disks.get_mut(name) {
        let own =
            cluster.provisioned.machines[name].order.slot.persistent_disks.iter().map(|disk| disk.mount_path.clone());
        disks.used.extend(own.filter(|path| mounted.contains(path)));
    }
    let is_to_stay = is_retained(cluster, name, observed);
    cluster.provisioned.machines.entry(name.clone()).and_modify(|vm| vm.is_to_stay = is_to_stay);
    // It is spared the reset too, unless that has begun.
    let is_going = matches!(cluster.members[name].leaving, Some(Leaving::ScaledDown | Leaving::Removed));
    if is_going && !node.is_resetting() && is_to_stay {
        *cluster = cluster.with_leaving(name, Leaving::Retained);
    }
}

/// Whether its Node or its settings say that its VM is to be left running.
pub fn is_retained(cluster: &Cluster, name: &NodeName, observed: &Observed) -> bool {
    if cluster.provisioned.is_canary(name) {
        return false;
    }
    let Some(member) = cluster.members.get(name) else { return false };
    let settings = cluster.settings_of(name, member);
    let given = settings.annotations.iter().find(|(key, _)| key.as_str() == RETAIN_ANNOTATION).map(|(_, value)| value);
    let found = observed.kube_node(cluster, name);
    let on_node = found.and_then(|found| found.annotations.get(RETAIN_ANNOTATION));
    let was = cluster.provisioned.machines.get(name).is_some_and(|vm| vm.is_to_stay);
    (was && (found.is_none() || member.leaving.is_some()))
        || member.leaving == Some(Leaving::Retained)
        || given.into_iter().chain(on_node).any(|value| value != "false")
}

/// Stores the tombstone of a machine that is no member.
pub fn end(cluster: &mut Cluster, name: &NodeName) {
    cluster.provisioned.machines.entry(name.clone()).and_modify(|vm| vm.phase = VmPhase::Ending);
}

/// As a member is dropped, its tombstone passes to its machine.
pub fn note_departure(cluster: &mut Cluster, name: &NodeName, how: Option<Leaving>) {
    if let Some(vm) = cluster.provisioned.machines.get_mut(name).filter(|vm| vm.is_wanted()) {
        vm.phase = if vm.is_to_stay || how == Some(Leaving::Retained) { VmPhase::Retained } else { VmPhase::Ending };
    }
}

/// Whether Kubernetes has nothing attached to it, which its infrastructure might delete with it. A cluster that is
/// being deleted has nothing left to detach them.
pub(crate) fn is_detached(cluster: &Cluster, name: &NodeName, observed: &Observed) -> bool {
    let storage = departures::fresh_storage(cluster, observed, None);
    // No API server can say so until this VM has made room for another.
    let is_in_the_way = cluster.is_being_founded_anew()
        && cluster.provisioned.machines.get(name).is_some_and(|vm| vm.order.pool == CONTROL_PLANE)
        && cluster.control_planes().next().is_none()
        && super::coming(cluster, CONTROL_PLANE).is_empty();
    !cluster.live
        || cluster.deleting
        || is_in_the_way
        || storage.is_some_and(|storage| !storage.attachments.contains_key(name.as_str()))
}

fn delete(pass: &mut Pass, name: &NodeName, vm: &Vm) {
    let (observed, look) = (pass.observed, Job::Find(name.clone()));
    let is_enrolled = observed.nodes.get(name).is_some_and(|node| node.record.machine == Some(vm.order.id));
    if is_enrolled {
        pass.actions.push(Action::Revoke(name.clone()));
    }
    let last = pass.last(&look);
    // It is looked for all the same, since the record may be a backup's. But a platform that never answered has nothing.
    if vm.is_untouched && !is_enrolled && last.is_some_and(|done| done.job == look && done.answer.is_none()) {
        pass.cluster.provisioned.machines.remove(name);
        return pass.note(Some(name), format!("its VM {} was never made", vm.order.name()));
    }
    let job = match last.and_then(|done| Some((&done.job, done.answer.as_ref()?))) {
        Some((Job::Delete(_), Answer::Seen(None))) => {
            if !is_enrolled {
                pass.cluster.provisioned.machines.remove(name);
                pass.cluster.rollout.forfeited.remove(name);
                pass.note(Some(name), format!("its VM {} is deleted", vm.order.name()));
            }
            return;
        }
        Some((_, Answer::Seen(None))) => Job::Delete(name.clone()),
        Some((_, Answer::Seen(Some(found)))) => {
            let is_late = last.and_then(|done| done.stopping_since).is_some_and(|at| at + STOP_PATIENCE < observed.now);
            match found.power {
                // One that is paused or locked stays so until it is stopped.
                Power::Changing if !is_late && last.is_some_and(|done| done.stopping_since.is_some()) => look,
                Power::Running | Power::Changing => Job::Stop { name: name.clone(), force: is_late },
                Power::Stopped if !is_detached(&pass.cluster, name, observed) => {
                    return pass.actions.push(Action::ListVolumes);
                }
                Power::Stopped if found.attached.is_empty() => Job::Delete(name.clone()),
                Power::Stopped => Job::Detach(name.clone()),
            }
        }
        _ => look,
    };
    pass.actions.push(Action::Drive(job));
}
