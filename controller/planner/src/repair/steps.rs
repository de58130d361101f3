//! A repair that is under way: each step has its time, and then the next harsher one is taken.

use jiff::SignedDuration;
use slipway_messages::{repair::Remedy, values::first_line};
use slipway_model::records::{Cluster, Member, OperationOutcome, Repair, RepairStep};

use super::guards;
use crate::{Action, Change, Job, Observed, Presence, rollout::turns::is_ready};

/// For an agent that is just coming back from an outage of the broker's, and could then try the mild steps.
const AGENT_PATIENCE: SignedDuration = SignedDuration::from_secs(30);
const RESTART_PATIENCE: SignedDuration = SignedDuration::from_mins(2);
/// For a boot, it is the pool's `after` within these.
const BOOT_PATIENCE: [SignedDuration; 2] = [SignedDuration::from_mins(3), SignedDuration::from_mins(30)];
/// A step that is held up for so long past its time has failed. So none is carried out long after it was decided on,
/// and none keeps the other nodes waiting for ever.
const OVERDUE: SignedDuration = SignedDuration::from_mins(15);
/// What made a repair fail, such as a driver that did not answer, may be over by then.
const RETRY_AFTER: SignedDuration = SignedDuration::from_hours(3);

#[derive(Clone, Copy)]
pub struct Repairing<'a> {
    pub cluster: &'a Cluster,
    pub observed: &'a Observed,
    pub repair: &'a Repair,
}

impl Repairing<'_> {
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
        let why = || self.trouble().map(|why| format!(", since {why}")).unwrap_or_default();
        let is_overdue = self.has_lasted(self.patience() + OVERDUE);
        match step {
            // A controller that was down has yet to try.
            RepairStep::Undo { reason } if is_overdue && self.observed.drivers.since + OVERDUE <= self.observed.now => {
                self.end(OperationOutcome::Failed, format!("{reason}; its VM may be off"))
            }
            RepairStep::Undo { reason } => self.undo(reason),
            RepairStep::PowerOn if is_overdue && self.cannot_be_started() && self.hold(member).is_none() => {
                self.give_up(member)
            }
            _ if is_overdue => self.fail(format!("it has got no further than {step}{}", why())),
            RepairStep::PowerOff => self.power_off(member),
            RepairStep::PowerOn => self.power_on(member),
            RepairStep::Fence => self.fence(member),
            _ if let Some(end) = self.end_if_needless(member) => end,
            _ if self.hold(member).is_some() => Vec::new(),
            RepairStep::FindSpare => self.take_spare(member),
            _ if self.has_lasted(self.patience()) => self.escalate(member),
            RepairStep::RestartServices => self.ask(Remedy::RestartServices),
            RepairStep::Reboot { boot_id } => self.ask(Remedy::Reboot { boot_id: boot_id.clone() }),
            _ => Vec::new(),
        }
    }

    fn cannot_be_started(self) -> bool {
        let trouble = self.last_job().and_then(|done| done.lasting_trouble(self.cluster));
        trouble.is_some_and(|trouble| matches!(trouble.job, Job::Start(_)))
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

    pub(super) fn hold(self, member: &Member) -> Option<String> {
        let Self { cluster, observed, repair } = self;
        guards::hold(cluster, &repair.node, member, observed)
            .or_else(|| if member.is_control_plane() { guards::hold_for_etcd(cluster, member, observed) } else { None })
    }

    fn patience(self) -> SignedDuration {
        let is_online =
            self.observed.nodes.get(&self.repair.node).is_some_and(|node| node.presence == Presence::Online);
        match self.repair.step {
            RepairStep::Waiting if !is_online => AGENT_PATIENCE,
            RepairStep::RestartServices => RESTART_PATIENCE,
            RepairStep::Reboot { .. } | RepairStep::PowerOn => self.boot_patience(),
            _ => SignedDuration::ZERO,
        }
    }

    pub(super) fn boot_patience(self) -> SignedDuration {
        let policy = self.cluster.spec.pool(&self.repair.pool).and_then(|pool| pool.repair);
        let after = policy.and_then(|policy| policy.after.duration().try_into().ok()).unwrap_or(SignedDuration::ZERO);
        after.clamp(BOOT_PATIENCE[0], BOOT_PATIENCE[1])
    }

    pub(super) fn has_lasted(self, time: SignedDuration) -> bool {
        self.repair.since + time <= self.observed.now
    }

    pub(super) fn go_to(self, step: RepairStep) -> Vec<Action> {
        vec![Action::Record(Change::Repair(Repair { step, since: self.observed.now, ..self.repair.clone() }))]
    }

    pub(super) fn end(self, outcome: OperationOutcome, reason: String) -> Vec<Action> {
        let retry_at = (outcome == OperationOutcome::Failed).then(|| self.observed.now + RETRY_AFTER);
        vec![Action::Record(Change::EndRepair { node: self.repair.node.clone(), outcome, reason, retry_at })]
    }

    pub(super) fn fail(self, reason: String) -> Vec<Action> {
        if self.repair.has_its_power() {
            self.go_to(RepairStep::Undo { reason })
        } else {
            self.end(OperationOutcome::Failed, reason)
        }
    }

    pub(super) fn end_if_needless(self, member: &Member) -> Option<Vec<Action>> {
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
            // With it off no node would reach the API server, and nothing could be decided any more.
            _ if cluster.is_at_endpoint(member) => {
                return self.fail("nothing has helped, and the cluster's endpoint is its address".into());
            }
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
}
