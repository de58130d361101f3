//! What the machines that are no members are doing, and what holds a pool up.

use jiff::SignedDuration;
use slipway_messages::{Problem, values::NodeName};
use slipway_model::{
    infrastructure::Power,
    records::{Cluster, Vm, VmPhase},
    status::{MachinePhase, MachineStatus},
};

use super::{
    Answer, Job,
    admission::{Outside, admit},
    is_outdated, life, makes_machines, pools, slots,
};
use crate::{Action, Observed};

const ENROL_PATIENCE: SignedDuration = SignedDuration::from_mins(10);
/// A machine that has just booted may still be finding its disks, or the time.
const FIT_PATIENCE: SignedDuration = SignedDuration::from_mins(2);
/// Kubernetes waits six minutes for a node that is gone to unmount a volume, and then detaches it all the same.
const DETACH_PATIENCE: SignedDuration = SignedDuration::from_mins(8);

fn awaited_volumes(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Option<Problem> {
    let storage = crate::membership::departures::storage(cluster, observed);
    match storage.map(|storage| storage.attachments.get(name.as_str())) {
        _ if life::is_detached(cluster, name, observed) => None,
        None => Some(again("it is stopped, and the API server does not say whether volumes are attached to it".into())),
        Some(attachments) => attachments.map(|names| {
            let help = "see to their CSI driver; or detach them yourself, and delete those objects";
            Problem::new(format!("it is stopped, and still has the VolumeAttachments {}", names.join(", "))).help(help)
        }),
    }
}

fn again(why: Problem) -> Problem {
    why.or_help("it is tried again by itself")
}

/// How the driver's part of a cluster stands.
#[derive(Default)]
pub struct Progress {
    /// Those that are no members, or are being deleted with their cluster.
    pub machines: Vec<MachineStatus>,
    pub is_working: bool,
    /// What is not about one machine.
    pub problems: Vec<Problem>,
    pub outdated: usize,
}

pub fn progress(cluster: &Cluster, observed: &Observed, actions: &[&Action]) -> Progress {
    let outside = cluster
        .provisioned
        .machines
        .iter()
        .filter(|(name, vm)| !(vm.is_wanted() && cluster.members.contains_key(*name)));
    let mut progress = Progress {
        machines: outside.map(|(name, vm)| machine_status(cluster, name, vm, observed)).collect(),
        outdated: cluster.members.keys().filter(|name| is_outdated(cluster, name)).count(),
        ..Progress::default()
    };
    // One that is only ordered may be waiting for a job that fails. Its own job shows that it is not.
    progress.is_working = progress
        .machines
        .iter()
        .any(|vm| vm.problem.is_none() && !matches!(vm.phase, MachinePhase::Retained | MachinePhase::Creating));
    for job in actions.iter().filter_map(|action| if let Action::Drive(job) = action { Some(job) } else { None }) {
        let is_of_a_machine = matches!(
            job,
            Job::Create(_) | Job::Find(_) | Job::Stop { .. } | Job::Start(_) | Job::Detach(_) | Job::Delete(_)
        );
        match observed.drivers.last(cluster, job).and_then(|done| done.lasting_trouble(cluster)) {
            Some(_) if is_of_a_machine => {}
            Some(trouble) => progress.problems.push(again(trouble.why.clone()).about(job)),
            None => {
                progress.is_working |=
                    !matches!(job, Job::Find(name) if !cluster.provisioned.machines[name].is_untouched)
            }
        }
    }
    for (_, pool) in cluster.spec.all_pools().filter(|(_, pool)| makes_machines(&cluster.spec, pool)) {
        if !cluster.deleting && pools::lacks(cluster, pool, observed) > 0 {
            progress.problems.extend(slots::order(&mut cluster.clone(), pool, observed).err().map(Problem::from));
        }
    }
    progress
}

pub fn machine_status(cluster: &Cluster, name: &NodeName, vm: &Vm, observed: &Observed) -> MachineStatus {
    let last = observed.drivers.last(cluster, &Job::Find(name.clone()));
    let is_moot = |failed: &Job| vm.phase == VmPhase::Ending && matches!(failed, Job::Create(_));
    let trouble = last.and_then(|done| done.lasting_trouble(cluster));
    let trouble = trouble.filter(|trouble| !is_moot(&trouble.job)).map(|trouble| again(trouble.why.clone()));
    let is_late = |patience| vm.switched_at.unwrap_or(vm.since).max(observed.drivers.since) + patience < observed.now;
    let anew = format!("`slipway machine delete {name}` has another made");
    let (phase, problem) = match vm.phase {
        VmPhase::Ordered => (MachinePhase::Creating, trouble),
        VmPhase::Made => {
            let problem = match admit(cluster, name, observed) {
                _ if vm.is_stopped => {
                    Some(Problem::new("it was stopped").help(format!("`slipway machine start {name}`")))
                }
                Err(Outside::Enrolling) if is_late(ENROL_PATIENCE) => Some(
                    Problem::new(
                        "it has not enrolled; check that its image runs user data, and that it can reach the broker",
                    )
                    .help(anew),
                ),
                Err(Outside::Unfit(why)) if is_late(FIT_PATIENCE) => Some(why),
                Err(Outside::Wrong(why)) => Some(why.or_help(anew)),
                _ => None,
            };
            (MachinePhase::Enrolling, problem)
        }
        VmPhase::Ending => match last.and_then(|done| done.answer.as_ref()) {
            Some(Answer::Seen(found)) if found.as_ref().is_none_or(|vm| vm.power == Power::Stopped) => {
                let stopped_at = if found.is_some() { last.map(|done| done.at) } else { None };
                let is_late = stopped_at.is_some_and(|at| at + DETACH_PATIENCE < observed.now);
                (
                    MachinePhase::Deleting,
                    trouble.or_else(|| if is_late { awaited_volumes(cluster, name, observed) } else { None }),
                )
            }
            _ => (MachinePhase::VmStopPending, trouble),
        },
        VmPhase::Retained => (MachinePhase::Retained, None),
    };
    let zone = vm.found.as_ref().and_then(|found| found.zone.clone()).or(vm.order.zone.clone());
    MachineStatus { name: name.clone(), pool: vm.order.pool.clone(), vm: vm.order.name(), zone, phase, problem }
}
