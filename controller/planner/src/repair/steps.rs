//! A repair that is under way: each step has its time, and then the next harsher one is taken.

use jiff::SignedDuration;
use slipway_messages::{repair::Remedy, values::first_line};
use slipway_model::{
    infrastructure::Power,
    records::{Cluster, Member, OperationOutcome, Repair, RepairStep},
};

use super::guards;
use crate::{Action, Answer, Change, Done, Job, Observed, Presence, rollout::turns::is_ready};

const RESTART_PATIENCE: SignedDuration = SignedDuration::from_mins(2);
/// A machine that hangs does not shut down when it is asked to.
const SHUTDOWN_PATIENCE: SignedDuration = SignedDuration::from_mins(1);
/// For a boot, it is the pool's `after` within these.
const BOOT_PATIENCE: [SignedDuration; 2] = [SignedDuration::from_mins(3), SignedDuration::from_mins(30)];
/// A step that is held up for so long past its time has failed. So none is carried out long after it was decided on,
/// and none keeps the other nodes waiting for ever.
const OVERDUE: SignedDuration = SignedDuration::from_mins(15);
/// How old the driver's word may be when a machine is given up on it.
const MAX_AGE: SignedDuration = SignedDuration::from_secs(20);

#[derive(Clone, Copy)]
pub struct Repairing<'a> {
    pub cluster: &'a Cluster,
    pub observed: &'a Observed,
    pub repair: &'a Repair,
}

impl<'a> Repairing<'a> {
    pub fn next(self) -> Vec<Action> {
        let (cluster, name, step) = (self.cluster, &self.repair.node, &self.repair.step);
        match step {
            RepairStep::Replace { revision } => return self.await_successor(*revision),
            RepairStep::Join { spare } => return self.await_spare(spare),
            _ => {}
        }
        let is_revoked = self.observed.nodes.get(name).is_none_or(|node| node.revoked);
        let member = match cluster.members.get(name).filter(|member| member.leaving.is_none() && !is_revoked) {
            Some(member) => member,
            None if is_revoked && *step == RepairStep::Fence => {
                return self.go_to(RepairStep::Replace { revision: cluster.revision });
            }
            None => return self.end(OperationOutcome::Cancelled, "the node is being removed".into()),
        };
        if self.has_lasted(self.patience() + OVERDUE) {
            let why = self.trouble().map(|why| format!(", since {why}")).unwrap_or_default();
            return self.end(OperationOutcome::Failed, format!("it has got no further than {step}{why}"));
        }
        match step {
            RepairStep::PowerOff | RepairStep::Fence => self.power_off(member),
            RepairStep::PowerOn if self.power() != Some(Power::Running) && !self.cannot_start() => {
                vec![Action::Drive(Job::Start(name.clone()))]
            }
            _ if let Some(end) = self.end_if_needless(member) => end,
            _ if self.hold(member).is_some() => Vec::new(),
            RepairStep::FindSpare => self.take_spare(member),
            RepairStep::PowerOn if self.cannot_start() => self.escalate(member),
            _ if self.has_lasted(self.patience()) => self.escalate(member),
            RepairStep::RestartServices => self.ask(Remedy::RestartServices),
            RepairStep::Reboot { boot_id } => self.ask(Remedy::Reboot { boot_id: boot_id.clone() }),
            _ => Vec::new(),
        }
    }

    /// What keeps it from going on, if anything does.
    pub fn trouble(self) -> Option<String> {
        let member = self.cluster.members.get(&self.repair.node).filter(|member| member.leaving.is_none())?;
        if matches!(self.repair.step, RepairStep::Replace { .. } | RepairStep::Join { .. }) {
            return None;
        }
        let of_driver = self.last_job().and_then(|done| done.lasting_trouble(self.cluster));
        of_driver
            .map(|trouble| format!("the driver fails: {}", first_line(&trouble.why.cause)))
            .or_else(|| self.hold(member))
    }

    fn hold(self, member: &Member) -> Option<String> {
        let Self { cluster, observed, repair } = self;
        guards::hold(cluster, &repair.node, member, observed)
            .or_else(|| if member.is_control_plane() { guards::hold_for_etcd(cluster, member, observed) } else { None })
    }

    fn patience(self) -> SignedDuration {
        let policy = self.cluster.spec.pool(&self.repair.pool).and_then(|pool| pool.repair);
        let after = policy.and_then(|policy| policy.after.duration().try_into().ok()).unwrap_or(SignedDuration::ZERO);
        match self.repair.step {
            RepairStep::RestartServices => RESTART_PATIENCE,
            RepairStep::Reboot { .. } | RepairStep::PowerOn => after.clamp(BOOT_PATIENCE[0], BOOT_PATIENCE[1]),
            _ => SignedDuration::ZERO,
        }
    }

    pub(super) fn has_lasted(self, time: SignedDuration) -> bool {
        self.repair.since + time <= self.observed.now
    }

    pub(super) fn go_to(self, step: RepairStep) -> Vec<Action> {
        vec![Action::Record(Change::Repair(Repair { step, since: self.observed.now, ..self.repair.clone() }))]
    }

    pub(super) fn end(self, outcome: OperationOutcome, reason: String) -> Vec<Action> {
        vec![Action::Record(Change::EndRepair { node: self.repair.node.clone(), outcome, reason })]
    }

    fn end_if_needless(self, member: &Member) -> Option<Vec<Action>> {
        let (cluster, name) = (self.cluster, &self.repair.node);
        let (outcome, reason) = if is_ready(cluster, name, self.observed) {
            let reason = match &self.repair.step {
                step @ (RepairStep::RestartServices | RepairStep::Reboot { .. } | RepairStep::PowerOn) => {
                    format!("it is Ready after {step}")
                }
                _ => "it is Ready again by itself".into(),
            };
            (OperationOutcome::Done, reason)
        } else if cluster.pool_of(member).repair.is_none() {
            (OperationOutcome::Cancelled, "its pool asks for no repairs any more".into())
        } else if cluster.rollout.turns.contains_key(name) {
            (OperationOutcome::Cancelled, "it has its turn in a rollout, which may be what it needs".into())
        } else {
            return None;
        };
        Some(self.end(outcome, reason))
    }

    fn escalate(self, member: &Member) -> Vec<Action> {
        let (cluster, node) = (self.cluster, &self.observed.nodes[&self.repair.node]);
        let facts = node.facts().filter(|_| node.presence == Presence::Online && !node.has_outdated_agent());
        self.go_to(match (&self.repair.step, facts) {
            (RepairStep::Waiting, Some(_)) => RepairStep::RestartServices,
            (RepairStep::RestartServices, Some(facts)) => RepairStep::Reboot { boot_id: facts.boot_id.clone() },
            (RepairStep::PowerOn, _) => RepairStep::Fence,
            _ if cluster.provisioned.machines.contains_key(&self.repair.node) => RepairStep::PowerOff,
            // etcd takes no member while one is down, and only an operator can say that this one is gone.
            _ if member.is_control_plane() || cluster.takeover.is_some() => {
                return self.end(OperationOutcome::Failed, "nothing has helped, and no driver can replace it".into());
            }
            _ => RepairStep::FindSpare,
        })
    }

    /// Once. Whatever the agent answers, it is the Node that shows whether that has helped.
    fn ask(self, remedy: Remedy) -> Vec<Action> {
        let (node, mark) = (self.repair.node.clone(), format!("repair {} {}", self.repair.node, self.repair.since));
        Vec::from_iter((!self.observed.outcomes.contains_key(&mark)).then_some(Action::Remedy { node, remedy, mark }))
    }

    /// Of this step.
    fn last_job(self) -> Option<&'a Done> {
        self.cluster.provisioned.machines.get(&self.repair.node)?;
        let last = self.observed.drivers.last(self.cluster, &Job::Find(self.repair.node.clone()));
        last.filter(|done| done.at >= self.repair.since)
    }

    /// What the driver has said in this step. A VM that it says is gone runs nothing either.
    fn power(self) -> Option<Power> {
        let done = self
            .last_job()
            .filter(|done| matches!(done.job, Job::Start(_)) == (self.repair.step == RepairStep::PowerOn))?;
        match done.answer.as_ref()? {
            Answer::Seen(found) => Some(found.as_ref().map_or(Power::Stopped, |found| found.power)),
            _ => None,
        }
    }

    /// The VM may be gone, or the driver have no such verb.
    fn cannot_start(self) -> bool {
        let trouble = self.last_job().and_then(|done| done.lasting_trouble(self.cluster));
        trouble.is_some_and(|trouble| matches!(trouble.job, Job::Start(_)))
    }

    fn power_off(self, member: &Member) -> Vec<Action> {
        let (name, is_for_good) = (&self.repair.node, self.repair.step == RepairStep::Fence);
        let look = vec![Action::Drive(Job::Find(name.clone()))];
        match (self.power(), self.end_if_needless(member)) {
            (None, _) => return look,
            (Some(Power::Stopped), end) if end.is_some() || !is_for_good => return self.go_to(RepairStep::PowerOn),
            // It may be shutting down already, and would then be left off.
            (Some(Power::Running), Some(end)) if self.has_lasted(SHUTDOWN_PATIENCE * 3) => return end,
            (_, Some(_)) => return look,
            _ if self.hold(member).is_some() => return Vec::new(),
            _ => {}
        }
        if is_for_good && let Some(instead) = self.check_replacement(member) {
            return instead;
        }
        let is_fresh = self.last_job().is_some_and(|done| done.at + MAX_AGE >= self.observed.now);
        match self.power() {
            // From here it is dead like one that an operator has declared so. Its Node and its volumes are let go, and
            // its VM is looked at once more before its disks are detached.
            Some(Power::Stopped) if is_fresh => vec![Action::Revoke(name.clone())],
            Some(Power::Stopped) => look,
            _ => vec![Action::Drive(Job::Stop { name: name.clone(), force: self.has_lasted(SHUTDOWN_PATIENCE) })],
        }
    }
}
