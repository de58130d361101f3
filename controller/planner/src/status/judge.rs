//! What one member is doing, or why it is stuck and what to try.

use jiff::{SignedDuration, Timestamp};
use slipway_messages::{
    Problem,
    assignment::{Step, StepState},
    command::Command,
    health::ConditionKind,
    values::NodeName,
};
use slipway_model::{
    plan::{VolumeLoss, volume_refusal},
    records::{Assigned, Cluster, Leaving, Member, Reported, Roll},
    status::{Condition, NodePhase},
};

use super::conditions::{Conditions, awaits_pod_network};
use crate::{
    Drain, EtcdView, KubeNode, MarkError, Observed, ObservedNode, Presence,
    membership::{
        etcd,
        leaving::{self, LeaveStep},
        marks,
    },
    operations::Mode,
    render::pod_network,
    rollout::{
        member::{Rolling, TurnStep as Turn},
        turns::{Hold, Turns},
    },
};

/// How long after its last command a node may take to be given its labels, and to probe.
const PATIENCE: SignedDuration = SignedDuration::from_mins(3);
/// How long a drain, etcd or the API server may hold things up before that is called stuck.
const SHORT_PATIENCE: SignedDuration = SignedDuration::from_mins(1);

/// How many of a node's volumes its status names.
const MAX_NAMED: usize = 100;

const REBOOT_PATIENCE: SignedDuration = SignedDuration::from_mins(15);

pub const AWAITS_WINDOW: &str = "waiting for the maintenance window";

pub struct Judge<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a NodeName,
    pub member: &'a Member,
    pub node: &'a ObservedNode,
    pub observed: &'a Observed,
    pub turns: &'a Turns<'a>,
    pub routes: Option<&'a str>,
    pub conditions: &'a Conditions,
}

impl Judge<'_> {
    pub fn phase(&self) -> (NodePhase, Problem) {
        // A dead node's key is revoked, and it leaves with no help from its agent.
        if self.member.leaving != Some(Leaving::Dead)
            && let Some(why) = self.node.blocked_reason(self.name)
        {
            return (NodePhase::Stuck, why);
        }
        let mode = Mode::of(self.cluster);
        match (mode, self.member.leaving) {
            (Mode::Restoring(restore), _) if !restore.members.contains(self.name) => {
                return (NodePhase::Waiting, format!("waiting for {} to be restored", restore.snapshot).into());
            }
            (Mode::Ordinary, Some(how)) if let Some(phase) = self.leaving(how) => return phase,
            _ => {}
        }
        let Some(assigned) = self.node.assigned_in(self.cluster) else {
            return match mode {
                Mode::Deleting | Mode::LettingGo => (NodePhase::Released, Problem::default()),
                _ if crate::takeover::awaits_snapshot(self.cluster, self.observed) => self.awaiting_snapshot(),
                _ => (NodePhase::Stuck, "the store has no assignment for it, and nothing is run on a guess".into()),
            };
        };
        let Some(progress) = self.node.progress() else { return self.needs_agent("receiving its assignment") };
        let rolls = mode.is_ordinary() && assigned.stage.joined && self.member.leaving.is_none();
        if let Some(phase) = rolls.then(|| self.rolling(assigned)).flatten() {
            return phase;
        }
        if let Some((command, step)) = self.node.halted() {
            return (NodePhase::Stuck, self.halted(command, step));
        }
        match progress.steps.iter().find(|step| !step.state.succeeded()) {
            Some(step) => self.needs_agent(&step.name),
            None if !assigned.stage.joined && self.member.is_control_plane() && self.cluster.live => {
                self.awaiting_turn()
            }
            None if !assigned.stage.joined => (NodePhase::Waiting, "waiting for the control plane".into()),
            None => self.after_kubeadm(),
        }
    }

    /// None while it runs a command, which is then what there is to tell.
    fn leaving(&self, how: Leaving) -> Option<(NodePhase, Problem)> {
        let working = |what: &str| (NodePhase::Working, Problem::new(what));
        Some(match leaving::step(self.cluster, self.name, self.member, how, self.node, self.observed) {
            LeaveStep::Reset => return None,
            LeaveStep::AwaitKubeadm => self.needs_agent("waiting for kubeadm to end"),
            LeaveStep::Paused => (NodePhase::Waiting, "waiting for the rollout to go on".into()),
            LeaveStep::ListVolumes => {
                match self.observed.api(self.cluster).and_then(|api| api.storage_error.as_ref()) {
                    Some((since, why)) => {
                        let what = format!("cannot list the PersistentVolumes: {why}");
                        self.waiting(*since, SHORT_PATIENCE, what, "it is tried again by itself")
                    }
                    None => working("looking for its volumes"),
                }
            }
            LeaveStep::HoldsVolumes(losses) => (NodePhase::Stuck, self.held_by(&losses, how)),
            LeaveStep::Clear => working("leaving"),
            LeaveStep::Queued => (NodePhase::Waiting, "waiting for its turn to leave".into()),
            LeaveStep::AwaitApi => self.without_api().unwrap_or_else(|| working("reaching the API server")),
            LeaveStep::Drain => self.draining(),
            LeaveStep::AwaitAgent => self.needs_agent("waiting for its agent"),
            LeaveStep::LeaveEtcd | LeaveStep::AwaitEtcd => match etcd::view(self.cluster, self.observed)
                .and_then(|view| Some((view, view.refuses_removal(self.member)?)))
            {
                Some((view, why)) => self.held_up_by_etcd(view, why),
                None if self.cluster.etcd_claim.as_ref().is_some_and(|other| other != self.name) => {
                    (NodePhase::Waiting, "waiting for its turn to leave etcd".into())
                }
                None => working("leaving etcd"),
            },
            LeaveStep::DeleteNode | LeaveStep::Release | LeaveStep::Drop => working("deleting its Node"),
        })
    }

    fn held_by(&self, losses: &[VolumeLoss], how: Leaving) -> Problem {
        let command = match how {
            Leaving::Dead => format!("node remove {} --dead", self.name),
            Leaving::Retained => format!("node retain {}", self.name),
            Leaving::Removed => format!("node remove {}", self.name),
            Leaving::ScaledDown => "apply".into(),
        };
        let refusal = volume_refusal(&losses[..losses.len().min(MAX_NAMED)]).unwrap_or_default();
        Problem { help: refusal.help.map(|help| format!("{help} to `slipway {command}`")), ..refusal }
    }

    fn draining(&self) -> (NodePhase, Problem) {
        match self.observed.drains.get(self.name) {
            Some(Drain { since, waiting_for: Some(pod), .. })
                if self.cluster.pool_of(self.member).node_drain_timeout.is_none() =>
            {
                let help =
                    "the drain goes on by itself; let that pod or volume move, or give the pool a nodeDrainTimeout";
                self.waiting(*since, SHORT_PATIENCE, format!("draining: {pod}"), help)
            }
            Some(Drain { waiting_for: Some(pod), .. }) => (NodePhase::Working, format!("draining: {pod}").into()),
            _ => (NodePhase::Working, "draining".into()),
        }
    }

    /// None if its commands or its Node are what there is to tell.
    fn rolling(&self, assigned: &Assigned) -> Option<(NodePhase, Problem)> {
        let working = |what: &str| (NodePhase::Working, Problem::new(what));
        let current = self.node.steps().find(|(_, step)| !step.state.succeeded());
        let Self { turns, name, member, node, .. } = *self;
        Some(match (Rolling { turns, name, member, node, assigned }).step() {
            Turn::Idle | Turn::Wait(Hold::Fetching) => return None,
            Turn::Wait(Hold::Halted) => (NodePhase::Waiting, "waiting for the rollout to go on".into()),
            Turn::Wait(Hold::Window) => (NodePhase::Waiting, AWAITS_WINDOW.into()),
            Turn::Wait(Hold::Queued) => (NodePhase::Waiting, "waiting for its turn".into()),
            Turn::Wait(Hold::Offline | Hold::Looking)
            | Turn::Withdraw
            | Turn::Judge
            | Turn::AwaitTurn
            | Turn::Begin => self.needs_agent("preparing for its turn"),
            Turn::Wait(Hold::Snapshot) => self.awaiting_snapshot(),
            Turn::Wait(Hold::Unhealthy { why, since }) => {
                let help =
                    "it goes on by itself; fix that, or `slipway node remove --dead` a node that is gone for good";
                self.waiting(since, SHORT_PATIENCE, why, help)
            }
            Turn::Drain => self.draining(),
            Turn::Work => match current {
                Some((Command::Reboot(_), _)) => {
                    let (since, help) =
                        (self.node.reported.as_ref()?.progressed_at, "see why the machine does not come back");
                    self.waiting(since, REBOOT_PATIENCE, "rebooting".into(), help)
                }
                Some((_, step)) if assigned.stage.roll == Roll::RollingBack => {
                    self.needs_agent(&format!("rolling back: {}", step.name))
                }
                Some((_, step)) => self.needs_agent(&step.name),
                None => self.without_api().unwrap_or_else(|| working("waiting for the Node to be Ready")),
            },
            Turn::Fail(_) | Turn::RollBack => working("being put back"),
            Turn::Broken => {
                let (step, help) =
                    (current?.1, "fix the machine or the manifest, and `slipway apply`; or remove the node");
                (
                    NodePhase::Stuck,
                    Problem::new(format!("it could not be rolled back: {}: {}", step.name, step.detail)).help(help),
                )
            }
            Turn::Uncordon => self.without_api().unwrap_or_else(|| working("uncordoning")),
            Turn::Finish | Turn::GiveUp | Turn::EndTurn => working("ending its turn"),
        })
    }

    fn awaiting_snapshot(&self) -> (NodePhase, Problem) {
        match self.observed.snapshot_errors.get(&self.cluster.uid) {
            Some(error) => {
                (NodePhase::Stuck, error.clone().about("no snapshot of etcd").or_help("it is tried again by itself"))
            }
            None => (NodePhase::Working, "taking a snapshot of etcd".into()),
        }
    }

    fn awaiting_turn(&self) -> (NodePhase, Problem) {
        match etcd::view(self.cluster, self.observed).and_then(|view| Some((view, view.refuses_addition()?))) {
            _ if self.cluster.etcd_claim.is_some() => (NodePhase::Waiting, "waiting for its turn to join etcd".into()),
            Some((view, why)) => self.held_up_by_etcd(view, why),
            None => self.needs_agent("waiting for its turn to join etcd"),
        }
    }

    fn held_up_by_etcd(&self, view: &EtcdView, why: String) -> (NodePhase, Problem) {
        let help = "it goes on when etcd allows; bring those nodes back, or `slipway node remove --dead` one that is gone for good";
        self.waiting(view.since, SHORT_PATIENCE, why, help)
    }

    /// Working at first, and stuck once it has lasted.
    fn waiting(&self, since: Timestamp, patience: SignedDuration, what: String, help: &str) -> (NodePhase, Problem) {
        match self.observed.now.duration_since(since) > patience {
            true => (NodePhase::Stuck, Problem::new(what).help(help)),
            false => (NodePhase::Working, what.into()),
        }
    }

    /// The virtual address may just be moving to another node.
    fn without_api(&self) -> Option<(NodePhase, Problem)> {
        let api = self.observed.apis.get(&self.cluster.uid)?;
        let what = format!("the controller cannot reach the API server: {}", api.error.as_ref()?);
        let help = format!("check that it runs, and that {} is open to the controller", self.cluster.endpoint());
        Some(self.waiting(api.failing_since.max(self.turns.last_progress_at), SHORT_PATIENCE, what, &help))
    }

    fn needs_agent(&self, doing: &str) -> (NodePhase, Problem) {
        let if_gone = match self.node.can_be_dropped(self.cluster, self.member) {
            true => format!("if the machine is gone for good, `slipway node remove {}`", self.name),
            false => super::remedies::if_gone(self.cluster, Some(self.name)),
        };
        let help = format!("it goes on by itself when it returns; {if_gone}");
        match self.node.presence {
            Presence::Offline => (NodePhase::Stuck, Problem::new(self.node.silence()).help(help)),
            _ => (NodePhase::Working, doing.into()),
        }
    }

    fn halted(&self, command: &Command, step: &Step) -> Problem {
        let mode = Mode::of(self.cluster);
        let again = match mode {
            Mode::Deleting => "slipway delete",
            Mode::Restoring(_) => "slipway rollout retry",
            Mode::Ordinary | Mode::LettingGo => "slipway apply",
        };
        step.problem().or_help(match (&step.id, step.state) {
            (Some(_), StepState::Interrupted) => format!("see what it left behind; `{again}` runs it again"),
            (Some(_), _) if matches!(command, Command::Kubeadm(_) | Command::KubeadmReset(_)) => {
                format!(
                    "see `slipway logs {} --unit kubelet.service`; fix the cause, and `{again}` tries again",
                    self.name
                )
            }
            (Some(_), _) => format!("fix the cause; `{again}` runs it again"),
            (None, _) if matches!(mode, Mode::Restoring(_)) => format!("fix the cause; `{again}` tries again"),
            (None, _) => "fix the cause; the agent tries again by itself".into(),
        })
    }

    fn after_kubeadm(&self) -> (NodePhase, Problem) {
        let Some(reported) = &self.node.reported else { return self.needs_agent("reporting") };
        let outage = |node| self.conditions.lasting(node).iter().find(|condition| condition.kind.is_outage());
        let faulty = |condition: &Condition| match self.cluster.was_ready_with(self.member) {
            true => (NodePhase::Degraded, condition.problem()),
            false => (NodePhase::Stuck, condition.problem()),
        };
        if self.observed.api(self.cluster).is_none() {
            return match outage(None).filter(|condition| condition.kind == ConditionKind::ApiUnreachable) {
                Some(condition) => faulty(condition),
                // There are no conditions during a restore.
                None if !Mode::of(self.cluster).is_ordinary()
                    && let Some(phase) = self.without_api() =>
                {
                    phase
                }
                None => (NodePhase::Working, "reaching the API server".into()),
            };
        }
        let found = self.observed.kube_node(self.cluster, self.name);
        if let Some(phase) = found.and_then(|found| self.marking(found, reported.progressed_at)) {
            return phase;
        }
        // What it was last seen to do stands.
        let is_excused = self.node.presence == Presence::Offline && self.cluster.was_ready_with(self.member);
        if self.routes.is_some_and(|digest| reported.routes.digest != digest) && !is_excused {
            return self.needs_agent("receiving pod routes");
        }
        if let Some(what) = crate::membership::endpoint::behind(self.cluster, self.node).filter(|_| !is_excused) {
            let since = reported.progressed_at.max(reported.probing_since.unwrap_or_default());
            return self.waiting(
                since,
                PATIENCE,
                what,
                "it goes on by itself; open the way from this node to that address",
            );
        }
        if let Some(condition) = outage(Some(self.name)) {
            return faulty(condition);
        } else if found.is_some_and(|found| !found.ready && awaits_pod_network(self.cluster, self.member, found)) {
            return (NodePhase::Joined, "not Ready until you install a pod network".into());
        } else if let Some(awaited) = self.conditions.awaited(Some(self.name)) {
            let phase =
                if self.conditions.may_await_another(self.name) { NodePhase::Waiting } else { NodePhase::Working };
            return (phase, awaited.into());
        } else if !is_excused && !self.has_probed(reported) {
            // Its time for that begins when it has the settings to go by.
            if self.node.presence == Presence::Offline || reported.agent.network != Some(self.network_digest()) {
                return self.needs_agent("probing the network");
            }
            let (since, help) = (reported.progressed_at, format!("see `slipway logs {}`", self.name));
            // An agent that has only been restarted takes a moment, too.
            let since = since.max(reported.probing_since.unwrap_or_default());
            return self.waiting(since, PATIENCE, "probing the network".into(), &help);
        }
        match self.conditions.lasting(Some(self.name)).first() {
            Some(warning) => (NodePhase::Degraded, warning.problem()),
            None => (NodePhase::Ready, Problem::default()),
        }
    }

    /// None if its Node has the labels and taints that it should.
    fn marking(&self, found: &KubeNode, since: Timestamp) -> Option<(NodePhase, Problem)> {
        marks::reconcile(self.cluster, self.name, self.member, found)?;
        Some(match self.observed.mark_errors.get(self.name) {
            Some(MarkError { refused: true, message }) => {
                (NodePhase::Stuck, format!("the API server refuses its labels or taints: {message}").into())
            }
            Some(MarkError { message, .. }) => {
                let what = format!("its labels and taints are not set yet: {message}");
                self.waiting(since, PATIENCE, what, "look at the API server and its admission webhooks")
            }
            None => (NodePhase::Working, "setting labels and taints".into()),
        })
    }

    fn network_digest(&self) -> String {
        pod_network::cluster_network(self.cluster, self.member).digest
    }

    /// Whether its probes are from after its last change. A released agent has none, and is taken on its Node's word.
    fn has_probed(&self, reported: &Reported) -> bool {
        reported.agent.is_outdated()
            || reported.health.as_ref().is_some_and(|health| {
                health.generation == reported.progress.generation && health.network == self.network_digest()
            })
    }
}
