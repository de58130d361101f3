//! The steps of a repair that turn a VM off and on. However it ends by itself, it leaves none off that it could start.

use jiff::SignedDuration;
use slipway_model::{
    infrastructure::Power,
    records::{Member, OperationOutcome, RepairStep},
};

use super::steps::Repairing;
use crate::{Action, Answer, Done, Job, Presence};

/// A machine that hangs does not shut down when it is asked to.
const SHUTDOWN_PATIENCE: SignedDuration = SignedDuration::from_mins(1);
/// How old the driver's word may be when a machine is given up on it.
const MAX_AGE: SignedDuration = SignedDuration::from_secs(20);

impl<'a> Repairing<'a> {
    /// Of this step.
    pub(super) fn last_job(self) -> Option<&'a Done> {
        self.cluster.provisioned.machines.get(&self.repair.node)?;
        let last = self.observed.drivers.last(self.cluster, &Job::Find(self.repair.node.clone()));
        last.filter(|done| done.at >= self.repair.since)
    }

    /// A VM that the driver says is gone runs nothing either.
    fn power(self) -> Option<Power> {
        match self.last_job()?.answer.as_ref()? {
            Answer::Seen(found) => Some(found.as_ref().map_or(Power::Stopped, |found| found.power)),
            _ => None,
        }
    }

    /// The answer to a start: it runs, is gone, or cannot be started by this driver. One that fails is tried again.
    pub(super) fn started(self) -> Option<&'a Done> {
        self.last_job().filter(|done| matches!(done.job, Job::Start(_)) && done.answer.is_some())
    }

    fn start(self) -> Vec<Action> {
        vec![Action::Drive(Job::Start(self.repair.node.clone()))]
    }

    fn look(self) -> Vec<Action> {
        vec![Action::Drive(Job::Find(self.repair.node.clone()))]
    }

    fn stop(self, force: bool) -> Vec<Action> {
        vec![Action::Drive(Job::Stop { name: self.repair.node.clone(), force })]
    }

    pub(super) fn power_off(self, member: &Member) -> Vec<Action> {
        let answer = self.started().and_then(|done| done.answer.as_ref());
        match self.power() {
            // It could not be turned on again, so it is stopped only if it can be replaced.
            None if answer == Some(&Answer::Unsupported) => {
                self.end_if_needless(member).unwrap_or_else(|| self.give_up(member))
            }
            None => self.look(),
            Some(Power::Stopped) => self.go_to(RepairStep::PowerOn),
            Some(_) if let Some(instead) = self.instead_of_stop(member) => instead,
            // To start one that runs does nothing, and shows that the driver can.
            Some(Power::Running) if self.last_job().is_some_and(|done| matches!(done.job, Job::Find(_))) => {
                self.start()
            }
            Some(_) => self.stop(self.has_lasted(SHUTDOWN_PATIENCE)),
        }
    }

    /// It may be shutting down already, so it is watched meanwhile.
    fn instead_of_stop(self, member: &Member) -> Option<Vec<Action>> {
        match self.end_if_needless(member) {
            // Even one that still runs, since a start also has it come back with its host again.
            Some(_) if self.power() == Some(Power::Stopped) || self.has_lasted(SHUTDOWN_PATIENCE * 3) => {
                Some(self.go_to(RepairStep::PowerOn))
            }
            Some(_) => Some(self.look()),
            None => self.hold(member).map(|_| self.look()),
        }
    }

    /// No guard holds the start itself, which only undoes the stop.
    pub(super) fn power_on(self, member: &Member) -> Vec<Action> {
        let Some(started) = self.started() else { return self.start() };
        let is_booting = self.power() == Some(Power::Running) && started.at + self.boot_patience() > self.observed.now;
        self.end_if_needless(member).unwrap_or_else(|| if is_booting { Vec::new() } else { self.give_up(member) })
    }

    pub(super) fn give_up(self, member: &Member) -> Vec<Action> {
        if self.hold(member).is_some() {
            return Vec::new();
        }
        self.check_replacement().unwrap_or_else(|| self.go_to(RepairStep::Fence))
    }

    pub(super) fn fence(self, member: &Member) -> Vec<Action> {
        if let Some(instead) = self.instead_of_stop(member).or_else(|| self.check_replacement()) {
            return instead;
        }
        let (name, is_off) = (&self.repair.node, self.power() == Some(Power::Stopped));
        let is_cut =
            |done: &Done| matches!(done.job, Job::Stop { force: true, .. }) && done.at + MAX_AGE >= self.observed.now;
        if !(is_off && self.last_job().is_some_and(is_cut)) {
            self.stop(is_off || self.has_lasted(SHUTDOWN_PATIENCE))
        } else if self.observed.nodes[name].presence == Presence::Offline {
            // From here it is dead like one that an operator has declared so. Its Node and its volumes are let go, and
            // its VM is looked at once more before its disks are detached.
            vec![Action::Revoke(name.clone())]
        } else if self.has_lasted(SHUTDOWN_PATIENCE * 3) {
            self.fail("the driver says that its VM is off or gone, and yet its agent answers".into())
        } else {
            Vec::new()
        }
    }

    pub(super) fn undo(self, reason: &str) -> Vec<Action> {
        match self.started() {
            None => self.start(),
            Some(_) if self.power() == Some(Power::Running) => self.end(OperationOutcome::Failed, reason.into()),
            Some(_) => self.end(OperationOutcome::Failed, format!("{reason}; the driver cannot start its VM")),
        }
    }
}
