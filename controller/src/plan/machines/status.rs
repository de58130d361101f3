//! What the machines that are no members are doing, and what holds a pool up.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_machines::Power;
use slipway_messages::values::NodeName;

use super::{
    Answer, Job,
    admission::{Outside, admit},
    is_outdated, life, makes_machines, pools, slots,
};
use crate::{
    plan::{Action, Observed},
    store::{
        made::{Vm, VmPhase},
        records::Cluster,
    },
};

const ENROL_PATIENCE: SignedDuration = SignedDuration::from_mins(10);
/// A machine that has just booted may still be finding its disks, or the time.
const FIT_PATIENCE: SignedDuration = SignedDuration::from_mins(2);
/// Kubernetes waits six minutes for a node that is gone to unmount a volume, and then detaches it all the same.
const DETACH_PATIENCE: SignedDuration = SignedDuration::from_mins(8);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineStatus {
    pub name: NodeName,
    pub pool: String,
    /// What the infrastructure calls it.
    pub vm: String,
    pub zone: Option<String>,
    pub phase: MachinePhase,
    /// Why it cannot go on, and what to try.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum MachinePhase {
    Creating,
    Enrolling,
    #[serde(rename = "VMStopPending")]
    VmStopPending,
    Deleting,
    Retained,
}

impl std::fmt::Display for MachinePhase {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl MachineStatus {
    pub fn of(cluster: &Cluster, name: &NodeName, vm: &Vm, observed: &Observed) -> Self {
        let last = observed.drivers.last(cluster, &Job::Find(name.clone()));
        let is_moot = |failed: &Job| vm.phase == VmPhase::Ending && matches!(failed, Job::Create(_));
        let trouble = last.and_then(|done| done.lasting_trouble(cluster));
        let trouble = trouble.filter(|trouble| !is_moot(&trouble.job)).map(|trouble| again(&trouble.why));
        let is_late = |patience| vm.since.max(observed.drivers.since) + patience < observed.now;
        let anew = format!("help: `slipway machine delete {name}` has another made");
        let (phase, problem) = match vm.phase {
            VmPhase::Ordered => (MachinePhase::Creating, trouble),
            VmPhase::Made => {
                let problem = match admit(cluster, name, observed) {
                    Err(Outside::Enrolling) if is_late(ENROL_PATIENCE) => Some(format!(
                        "it has not enrolled; check that its image runs user data, and that it can reach the broker\n{anew}"
                    )),
                    Err(Outside::Unfit(why)) if is_late(FIT_PATIENCE) => Some(why),
                    Err(Outside::Wrong(why)) if why.contains("\nhelp: ") => Some(why),
                    Err(Outside::Wrong(why)) => Some(format!("{why}\n{anew}")),
                    _ => None,
                };
                (MachinePhase::Enrolling, problem)
            }
            VmPhase::Ending => match last.and_then(|done| done.answer.as_ref()) {
                Some(Answer::Seen(found)) if found.as_ref().is_none_or(|own| own.power == Power::Stopped) => {
                    let stopped_at = last.filter(|_| found.is_some()).map(|done| done.at);
                    let is_late = stopped_at.is_some_and(|at| at + DETACH_PATIENCE < observed.now);
                    (
                        MachinePhase::Deleting,
                        trouble.or_else(|| awaited_volumes(cluster, name, observed).filter(|_| is_late)),
                    )
                }
                _ => (MachinePhase::VmStopPending, trouble),
            },
            VmPhase::Retained => (MachinePhase::Retained, None),
        };
        let zone = vm.found.as_ref().and_then(|found| found.zone.clone()).or(vm.order.zone.clone());
        Self { name: name.clone(), pool: vm.order.pool.clone(), vm: vm.order.name(), zone, phase, problem }
    }
}

fn awaited_volumes(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Option<String> {
    let storage = crate::plan::departures::storage(cluster, observed);
    match storage.map(|storage| storage.attachments.get(name.as_str())) {
        _ if life::is_detached(cluster, name, observed) => None,
        None => Some(again("it is stopped, and the API server does not say whether volumes are attached to it")),
        Some(attachments) => attachments.map(|names| {
            let help = "see to their CSI driver; or detach them yourself, and delete those objects";
            format!("it is stopped, and still has the VolumeAttachments {}\nhelp: {help}", names.join(", "))
        }),
    }
}

fn again(why: &str) -> String {
    if why.contains("\nhelp: ") { why.into() } else { format!("{why}\nhelp: it is tried again by itself") }
}

/// How the driver's part of a cluster stands.
#[derive(Default)]
pub struct Progress {
    /// Those that are no members, or are being deleted with their cluster.
    pub machines: Vec<MachineStatus>,
    pub is_working: bool,
    /// What is not about one machine.
    pub problems: Vec<String>,
    pub outdated: usize,
}

pub fn progress(cluster: &Cluster, observed: &Observed, actions: &[Action]) -> Progress {
    let outside =
        cluster.made.machines.iter().filter(|(name, vm)| !(vm.is_wanted() && cluster.members.contains_key(*name)));
    let mut progress = Progress {
        machines: outside.map(|(name, vm)| MachineStatus::of(cluster, name, vm, observed)).collect(),
        outdated: cluster.members.keys().filter(|name| is_outdated(cluster, name)).count(),
        ..Progress::default()
    };
    // One that is only ordered may be waiting for a job that fails. Its own job shows that it is not.
    progress.is_working = progress
        .machines
        .iter()
        .any(|own| own.problem.is_none() && !matches!(own.phase, MachinePhase::Retained | MachinePhase::Creating));
    for job in actions.iter().filter_map(|action| if let Action::Drive(job) = action { Some(job) } else { None }) {
        let is_of_a_machine =
            matches!(job, Job::Create(_) | Job::Find(_) | Job::Stop { .. } | Job::Detach(_) | Job::Delete(_));
        match observed.drivers.last(cluster, job).and_then(|done| done.lasting_trouble(cluster)) {
            Some(_) if is_of_a_machine => {}
            Some(trouble) => progress.problems.push(format!("{job}: {}", again(&trouble.why))),
            None => progress.is_working |= !matches!(job, Job::Find(_)),
        }
    }
    for (_, pool) in cluster.spec.all_pools().filter(|(_, pool)| makes_machines(&cluster.spec, pool)) {
        if !cluster.deleting && pools::lacks(cluster, pool, observed) > 0 {
            progress.problems.extend(slots::order(&mut cluster.clone(), pool, observed).err());
        }
    }
    progress
}
