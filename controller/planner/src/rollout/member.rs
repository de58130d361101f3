//! Takes a joined member from the list that it has to the one that it should have. If that disrupts it, it waits for
//! a turn, is drained if need be, is changed, and must be healthy afterwards, or else it is rolled back.

use jiff::SignedDuration;
use slipway_messages::{command::Command, facts::CertificateOwner, values::NodeName};
use slipway_model::records::{
    Assigned, Cluster, Leaving, Member, Reason, Roll, Stage, Turn, Uploaded, Wait, settings_in,
};

use super::{
    disruption::Disruption,
    fallback::Fallback,
    turns::{Hold, TO_GO_ON, Turns},
};
use crate::{
    Action, Change, ObservedNode,
    recovery::rotation,
    render::{
        assignment::{assign_list, with_retries},
        commands::Subject,
        kubeadm,
    },
};

/// How long after its last command a node may take to be Ready.
const PATIENCE: SignedDuration = SignedDuration::from_mins(3);

#[derive(Debug, PartialEq)]
pub enum TurnStep {
    /// It has nothing to do with the rollout.
    Idle,
    /// Its list has an order that no longer stands.
    Withdraw,
    /// Its list is to be compared with the manifest.
    Judge,
    Wait(Hold),
    /// Nothing holds it, and its turn is about to be stored.
    AwaitTurn,
    Drain,
    Begin,
    /// Its agent is at work, or its Node is not Ready yet.
    Work,
    Fail(String),
    RollBack,
    /// Not even its old list has made it healthy. It keeps its turn.
    Broken,
    Finish,
    GiveUp,
    Uncordon,
    EndTurn,
}

/// A member that has joined, in a live cluster.
pub struct Rolling<'a> {
    pub turns: &'a Turns<'a>,
    pub name: &'a NodeName,
    pub member: &'a Member,
    pub node: &'a ObservedNode,
    /// With all that the node has reported noted in its stage.
    pub assigned: &'a Assigned,
}

impl Rolling<'_> {
    fn turn(&self) -> Option<&Turn> {
        self.turns.cluster.rollout.turns.get(self.name)
    }

    pub fn step(&self) -> TurnStep {
        let (assigned, progress) = (self.assigned, self.node.progress());
        let halted = progress.and_then(|progress| progress.halted_at());
        let is_complete = progress.is_some_and(|progress| progress.is_complete());
        let has_failed = self.turn().is_some_and(|turn| turn.has_failed);
        match &assigned.stage.roll {
            _ if self.node.holds_void_order(self.turns.cluster) => TurnStep::Withdraw,
            _ if let Some(turn) = self.turn().filter(|turn| turn.number == assigned.stage.released_turn) => {
                self.end_turn(turn)
            }
            Roll::Changing { .. } if self.turn().is_none() => {
                self.turns.hold(self.name, self.member, TO_GO_ON).map_or(TurnStep::AwaitTurn, TurnStep::Wait)
            }
            Roll::Changing { .. } if has_failed => TurnStep::RollBack,
            Roll::Changing { .. } => match halted {
                Some(step) => TurnStep::Fail(step.problem().to_string()),
                None if !is_complete => TurnStep::Work,
                None if self.turns.is_ready(self.name) => TurnStep::Finish,
                None => self.overdue().map_or(TurnStep::Work, TurnStep::Fail),
            },
            Roll::RollingBack if self.node.is_back() => TurnStep::Judge,
            Roll::RollingBack if halted.is_none() => TurnStep::Work,
            Roll::RollingBack if has_failed || self.turns.cluster.rollout.paused => TurnStep::Broken,
            // It is down already, so it needs no drain, and the other nodes' health is no reason to wait.
            Roll::RollingBack => match self.turns.hold_for_etcd(self.name, self.member) {
                Some(hold) if self.member.is_control_plane() => TurnStep::Wait(hold),
                _ => TurnStep::Begin,
            },
            Roll::Unjudged => TurnStep::Judge,
            _ if assigned.revision < self.member.revision || self.renewal() != assigned.stage.renewed => {
                TurnStep::Judge
            }
            Roll::Waiting(wait) => match (self.turn(), self.turns.hold(self.name, self.member, *wait)) {
                (None, hold) => hold.map_or(TurnStep::AwaitTurn, TurnStep::Wait),
                (Some(turn), _) if turn.has_failed || turn.drains != wait.drains => TurnStep::GiveUp,
                (Some(_), Some(Hold::Looking)) => TurnStep::Wait(Hold::Looking),
                (Some(_), Some(_)) => TurnStep::GiveUp,
                (Some(turn), None) if turn.drains && !self.is_drained() => TurnStep::Drain,
                (Some(_), None) => TurnStep::Begin,
            },
            Roll::Settled => match self.turn() {
                Some(_) => TurnStep::GiveUp,
                // A snapshot or a backup has lost the turn that did that.
                None if self
                    .turns
                    .observed
                    .kube_node(self.turns.cluster, self.name)
                    .is_some_and(|found| found.cordoned) =>
                {
                    TurnStep::Uncordon
                }
                None => TurnStep::Idle,
            },
        }
    }

    /// Also asked of one that seems to have no Node, since the watch may be behind.
    fn is_drained(&self) -> bool {
        self.turns.observed.is_drained(self.turns.cluster, self.name)
    }

    fn is_unregistered(&self) -> bool {
        self.turns.observed.api(self.turns.cluster).is_some_and(|api| !api.nodes.contains_key(self.name.as_str()))
    }

    fn end_turn(&self, turn: &Turn) -> TurnStep {
        let (cluster, observed) = (self.turns.cluster, self.turns.observed);
        let found = observed.api(cluster).and_then(|api| api.nodes.get(self.name.as_str()));
        // A drain that has just begun may be about to cordon it.
        let is_open = found.is_some_and(|found| !found.cordoned) && !observed.drains.contains_key(self.name);
        if !turn.drains || is_open || self.is_unregistered() { TurnStep::EndTurn } else { TurnStep::Uncordon }
    }

    /// Why it counts as unhealthy, once that has lasted.
    fn overdue(&self) -> Option<String> {
        let (cluster, observed) = (self.turns.cluster, self.turns.observed);
        let (api, reported) = (observed.apis.get(&cluster.uid)?, self.node.reported.as_ref()?);
        let (why, since) = match (&api.error, api.nodes.get(self.name.as_str())) {
            (Some(_), _) if !self.member.is_control_plane() => return None,
            (Some(error), _) => (format!("the controller cannot reach the API server: {error}"), api.failing_since),
            (None, Some(found)) => (format!("its Node is not Ready: {}", found.reason), found.since),
            (None, None) => ("it has no Node".into(), reported.progressed_at),
        };
        (observed.now.duration_since(since.max(reported.progressed_at)) > PATIENCE).then_some(why)
    }

    /// The expiry that the last renewal of its certificates was for, or the next one is.
    fn renewal(&self) -> Option<jiff::Timestamp> {
        let all = self.node.facts().into_iter().flat_map(|facts| &facts.certificates);
        let own = all.filter(|found| found.owner == CertificateOwner::ControlPlane && self.member.is_control_plane());
        let due = own.filter(|found| found.renewal() <= self.turns.observed.now).map(|found| found.not_after).min();
        due.or(self.assigned.stage.renewed)
    }

    pub fn actions(&self, step: TurnStep) -> Vec<Action> {
        let (name, assigned) = (self.name, self.assigned);
        let assign = |next| Action::Assign(name.clone(), next);
        match step {
            TurnStep::Wait(Hold::Snapshot) => vec![Action::Snapshot(Reason::Upgrade)],
            TurnStep::Idle | TurnStep::Wait(_) | TurnStep::AwaitTurn | TurnStep::Work | TurnStep::Broken => Vec::new(),
            TurnStep::Withdraw => vec![assign(self.withdraw())],
            TurnStep::Judge => vec![assign(self.judge())],
            TurnStep::Drain => vec![Action::Drain(name.clone())],
            TurnStep::Begin => {
                let next = self.begin();
                let uploads = matches!(next.stage.roll, Roll::Changing { uploads: Some(_), .. });
                uploads.then_some(Action::Record(Change::BeginUpload)).into_iter().chain([assign(next)]).collect()
            }
            TurnStep::Fail(why) => vec![Action::Record(Change::Fail(name.clone(), why))],
            TurnStep::RollBack => vec![assign(self.roll_back())],
            TurnStep::Finish => {
                let Roll::Changing { uploads, maintenance, .. } = assigned.stage.roll.clone() else {
                    return Vec::new();
                };
                let changes = (uploads.map(|uploaded| Change::Uploaded(uploaded, self.joiners())).into_iter())
                    .chain(maintenance.map(|id| Change::Maintained(name.clone(), id)));
                let stage = Stage { roll: Roll::Unjudged, ..assigned.stage.clone() };
                changes.map(Action::Record).chain([assign(Assigned { stage, ..assigned.clone() })]).collect()
            }
            TurnStep::GiveUp => Vec::from_iter(self.turn().map(|turn| assign(give_up(assigned, turn)))),
            TurnStep::Uncordon => vec![Action::Uncordon(name.clone())],
            TurnStep::EndTurn => vec![Action::Record(Change::EndTurn(name.clone()))],
        }
    }

    fn joiners(&self) -> Vec<NodeName> {
        let (cluster, nodes) = (self.turns.cluster, &self.turns.observed.nodes);
        let staying = cluster.members.iter().filter(|(_, member)| member.leaving.is_none()).map(|(name, _)| name);
        staying.filter(|name| nodes.get(*name).is_some_and(|node| !node.has_joined(cluster))).cloned().collect()
    }

    fn subject<'a>(&'a self, stage: &'a Stage) -> Subject<'a> {
        Subject { cluster: self.turns.cluster, name: self.name, member: self.member, stage }
    }

    /// What it had without that order, and with the keys that the cluster now has.
    fn withdraw(&self) -> Assigned {
        let (old, keys) = (self.assigned, rotation::config_file(self.turns.cluster));
        let mut commands = match old.stage.roll {
            Roll::RollingBack => {
                let Fallback { undoing, proving, rest } = Fallback::of(old);
                [undoing, proving, rest].concat()
            }
            _ => old.proven(),
        };
        for command in &mut commands {
            if matches!(command, Command::File(file) if file.path == keys.path) {
                *command = keys.clone().into();
            }
        }
        // It is still to be compared with the manifest.
        Assigned { revision: old.revision, ..assign_list(self.subject(&old.stage), self.node, commands) }
    }

    /// The new list at once if it disrupts nothing, and otherwise the old one.
    pub fn judge(&self) -> Assigned {
        let (old, cluster) = (self.assigned, self.turns.cluster);
        let is_edited = old.revision < self.member.revision || old.stage.roll != Roll::Unjudged;
        let stage = with_retries(self.subject(&Stage { renewed: self.renewal(), ..old.stage.clone() }));
        let (proven, wanted) = (old.proven(), self.subject(&stage).render().commands);
        let (found, is_maintained) =
            (Disruption::between(&proven, &wanted, &stage), cluster.maintenance_of(self.name).is_some());
        let wait = Wait {
            drains: found.drains || is_maintained,
            upgrades: found.upgrades,
            fetches: found.replaces_runtime,
            uploads: false,
        };
        // Whatever of the new list has failed waits for an operator.
        let has_failed =
            cluster.rollout.stopped.is_some() && matches!(old.stage.roll, Roll::RollingBack | Roll::Waiting(_));
        let must_wait = !found.is_none() || is_maintained || has_failed || self.member.drift_to_fix > stage.drift_fixed;
        let stage = Stage { roll: if must_wait { Roll::Waiting(wait) } else { Roll::Settled }, ..stage };
        let subject = self.subject(&stage);
        let prefetch = if wait.upgrades || wait.fetches { kubeadm::prefetch(subject, wait) } else { None };
        match prefetch {
            Some(prefetch) => assign_list(subject, self.node, [vec![prefetch.into()], proven].concat()),
            None if must_wait || !is_edited => Assigned { revision: self.member.revision, stage, ..old.clone() },
            None => assign_list(subject, self.node, wanted),
        }
    }

    fn begin(&self) -> Assigned {
        let (cluster, old) = (self.turns.cluster, self.assigned);
        let uploads = matches!(old.stage.roll, Roll::Waiting(Wait { uploads: true, .. }));
        let roll = Roll::Changing {
            fallback: old.proven(),
            uploads: uploads.then(|| Uploaded::of(&cluster.spec, cluster.bundles.clone()).into()),
            maintenance: cluster.maintenance_of(self.name).map(|maintenance| maintenance.id),
        };
        let stage = Stage { roll, drift_fixed: self.member.drift_to_fix, ..old.stage.clone() };
        let subject = self.subject(&stage);
        let mut commands = match old.stage.roll {
            Roll::RollingBack => self.without_upgrade(subject),
            _ => subject.render_turn().commands,
        };
        commands.extend(uploads.then(|| kubeadm::upload(subject).into()));
        assign_list(subject, self.node, commands)
    }

    /// A broken node has skipped the queue, and with it all that guards an upgrade. That waits for its next turn.
    fn without_upgrade(&self, subject: Subject) -> Vec<Command> {
        let (proven, mut cluster) = (self.assigned.proven(), subject.cluster.clone());
        if let Some(settings) = settings_in(&proven) {
            cluster.spec.kubernetes_version = settings.kubernetes_version.clone();
        }
        let commands = Subject { cluster: &cluster, ..subject }.render_turn().commands.into_iter();
        let is_install = |command: &Command| matches!(command, Command::Install(_) | Command::Runtime(_));
        proven.into_iter().filter(is_install).chain(commands.filter(|command| !is_install(command))).collect()
    }

    fn roll_back(&self) -> Assigned {
        let old = self.assigned;
        let mut stage = Stage { roll: Roll::RollingBack, ..old.stage.clone() };
        // Only an operator's word begins another turn, and that is the word to run this again.
        let halted = self.node.progress().and_then(|progress| progress.halted_at()?.id.as_ref());
        for (_, step) in self.subject(&old.stage).render_turn().steps.into_iter().filter(|(id, _)| Some(id) == halted) {
            *stage.tries.entry(step).or_default() += 1;
        }
        let Fallback { undoing, proving, rest } = Fallback::of(old);
        let commands = [undoing, proving, rest].concat();
        assign_list(self.subject(&stage), self.node, commands)
    }
}

fn give_up(old: &Assigned, turn: &Turn) -> Assigned {
    Assigned { stage: Stage { released_turn: turn.number, ..old.stage.clone() }, ..old.clone() }
}

/// A leaver's turn ends as soon as its agent is not in the midst of a change.
pub fn end_leavers_turn(
    cluster: &Cluster,
    name: &NodeName,
    member: &Member,
    node: &ObservedNode,
    turn: &Turn,
) -> Option<Action> {
    let is_at_rest = node.progress().is_some_and(|progress| progress.is_complete() || progress.halted_at().is_some())
        || node.holds_void_order(cluster);
    let Some(old) = node.assigned.as_ref().filter(|old| old.stage.released_turn != turn.number) else {
        return Some(Action::Record(Change::EndTurn(name.clone())));
    };
    let is_changing = matches!(old.stage.roll, Roll::Changing { .. } | Roll::RollingBack) && !is_at_rest;
    (member.leaving == Some(Leaving::Dead) || !is_changing).then(|| Action::Assign(name.clone(), give_up(old, turn)))
}

/// Once every control plane has the manifest's settings, one of them is to upload them.
pub fn choose_uploader(turns: &Turns) -> Option<Action> {
    let cluster = turns.cluster;
    if !turns.are_control_planes_idle() || cluster.is_uploaded() {
        return None;
    }
    let nodes = cluster.control_planes().filter_map(|(name, _)| Some((name, turns.observed.nodes.get(name)?)));
    let (name, node) = nodes.min_by_key(|(_, node)| node.presence != crate::Presence::Online)?;
    let mut assigned = node.assigned_in(cluster)?.clone();
    assigned.stage.roll = Roll::Waiting(Wait { uploads: true, ..Wait::default() });
    Some(Action::Assign(name.clone(), assigned))
}
