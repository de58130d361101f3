//! The one lifecycle of machines, for every driver: ordered, made, admitted, replaced and deleted.
//!
//! A pass either changes the record or asks for jobs, never both. So whatever a driver is asked to do is stored first.

mod admission;
mod jobs;
mod life;
mod offers;
mod pools;
mod preview;
mod slots;
mod status;

pub use jobs::{Answer, Done, Drivers, Failures, Job};
pub use life::{end, is_retained, note_departure};
pub use offers::{needs_inventory, unknown_names};
pub(super) use pools::is_in_service;
pub use pools::{coming, is_outdated, makes_machines, surge_in_use};
pub use preview::{preview, refused_changes};
use slipway_messages::values::NodeName;
use slipway_model::records::{Cluster, VmPhase, ZonePhase};
pub(super) use slots::order_canary;
pub use status::{machine_status, progress};

use crate::{Action, Change, Observed, zones};

/// What an event is to tell of a change to the record.
#[derive(Debug, PartialEq)]
pub struct Note {
    pub node: Option<NodeName>,
    pub text: String,
}

/// One pass over a cluster.
pub(crate) struct Pass<'a> {
    /// The record as it is to be.
    pub cluster: Cluster,
    pub observed: &'a Observed,
    pub notes: Vec<Note>,
    pub actions: Vec<Action>,
}

impl<'a> Pass<'a> {
    fn new(cluster: &Cluster, observed: &'a Observed) -> Self {
        Self { cluster: cluster.clone(), observed, notes: Vec::new(), actions: Vec::new() }
    }

    pub fn note(&mut self, node: Option<&NodeName>, text: impl Into<String>) {
        self.notes.push(Note { node: node.cloned(), text: text.into() });
    }

    /// What came of the last job about the same thing as this one.
    pub fn last(&self, job: &Job) -> Option<&'a Done> {
        self.observed.drivers.last(&self.cluster, job)
    }

    /// Its answer, if it has succeeded. Until then it is asked for.
    pub fn need(&mut self, job: Job) -> Option<&'a Answer> {
        let answer = self.last(&job).filter(|done| done.job == job).and_then(|done| done.answer.as_ref());
        if answer.is_none() {
            self.actions.push(Action::Drive(job));
        }
        answer
    }
}

pub fn advance(cluster: &Cluster, observed: &Observed) -> Vec<Action> {
    if cluster.spec.infrastructure.is_none() {
        return Vec::new();
    }
    let mut pass = Pass::new(cluster, observed);
    cluster.provisioned.machines.keys().for_each(|name| life::advance(&mut pass, name));
    if cluster.deleting {
        take_down(&mut pass);
    } else {
        zones::advance(&mut pass);
        pools::advance(&mut pass);
        balance(&mut pass);
    }
    match pass.cluster == *cluster {
        true => pass.actions,
        false => vec![Action::Record(Change::Machines(Box::new(pass.cluster), pass.notes))],
    }
}

/// A control plane that is all on enrolled nodes has a load balancer of its operator's.
fn balance(pass: &mut Pass) {
    let (cluster, made) = (&pass.cluster, &pass.cluster.provisioned);
    let is_ours = made.machines.values().any(|vm| vm.order.pool == slipway_model::manifest::CONTROL_PLANE);
    let backends: Vec<_> = cluster.control_planes().map(|(_, member)| member.address()).collect();
    if (is_ours || made.balanced.is_some())
        && made.balanced.as_ref() != Some(&backends)
        && pass.need(Job::Balance { backends: backends.clone(), revision: cluster.revision }).is_some()
    {
        pass.cluster.provisioned.balanced = Some(backends);
    }
}

/// What is left once the machines are gone.
fn take_down(pass: &mut Pass) {
    let made = pass.cluster.provisioned.clone();
    if made.machines.values().any(|vm| vm.phase != VmPhase::Retained) {
        return;
    }
    for name in made.disks.keys().filter(|name| made.deletes_disks && !made.machines.contains_key(*name)) {
        if pass.need(Job::DeleteDisks(name.clone())).is_some() {
            pass.cluster.provisioned.disks.remove(name);
            pass.note(Some(name), "its persistent disks are deleted");
        }
    }
    if made.serial > 0 && pass.need(Job::Clear).is_none() {
        return;
    }
    for (name, _) in made.zones.iter().filter(|(_, zone)| zone.phase != ZonePhase::Closed) {
        zones::close(pass, name);
    }
}

/// Whether a cluster that is being deleted has nothing left for its driver to do.
pub fn is_taken_down(cluster: &Cluster, actions: &[Action]) -> bool {
    actions.is_empty() && cluster.provisioned.machines.values().all(|vm| vm.phase == VmPhase::Retained)
}
