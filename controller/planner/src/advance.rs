//! The next actions for a stored cluster. With none left to take, it has converged or is waiting for a node.

use slipway_messages::{
    repair::Remedy,
    values::{Name, NodeName},
};
use slipway_model::{
    records::{
        Assigned, Cluster, Leaving, Member, OperationOutcome, Origin, Reason, Roll, Stage, Trust, VmPhase, Work,
    },
    status::ClusterPhase,
};

use crate::{
    Change, KubeNode, Marks, Observed, ObservedNode, Presence,
    machines::{self, Job},
    membership::{
        endpoint, etcd,
        joining::Joining,
        leaving::{self, LeaveStep},
        marks,
    },
    operations::{self, Mode, failures, ledger},
    recovery::{authorities, backup, defragmentation, restore, rotation, snapshots},
    render::assignment::{self, mounted, reset},
    repair,
    rollout::{
        member::{self, Rolling},
        recurrence,
        turns::Turns,
    },
    status,
    takeover::{self, release},
};

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Store this, and then publish it.
    Assign(NodeName, Assigned),
    Record(Change),
    MarkNode(NodeName, Marks),
    /// Cordon the Node, and evict its pods.
    Drain(NodeName),
    Uncordon(NodeName),
    DeleteNode(NodeName),
    /// In the place of one that somebody has deleted.
    CreateNode(NodeName, Box<KubeNode>),
    /// Ask the API server for the PersistentVolumes, and for what is attached.
    ListVolumes,
    Snapshot(Reason),
    DropSnapshot(Name),
    /// Write every Secret again as it is, so that it is under the first key.
    RewriteSecrets,
    /// Have the cluster's own objects name only the CAs that are trusted, and hold only tokens of the key that signs.
    UpdateTrust {
        mark: String,
    },
    RemoveEtcdMember {
        id: u64,
        through: NodeName,
    },
    Defragment {
        node: NodeName,
        mark: String,
    },
    /// Ask the API server for its version, at the endpoint that the cluster is moving to.
    TryEndpoint {
        mark: String,
    },
    Remedy {
        node: NodeName,
        remedy: Remedy,
        mark: String,
    },
    Drive(Job),
    /// Shut out a node's key.
    Revoke(NodeName),
    /// Every member has been released: drop the cluster's record.
    Forget,
}

impl Action {
    /// The whole record, if this stores one for an order.
    pub fn ordered_record(&self) -> Option<&Cluster> {
        match self {
            Self::Record(Change::Ordered { cluster, .. }) => Some(cluster),
            _ => None,
        }
    }
}

/// How many nodes' commands one pass renders, so that an order or a grant never waits long for it.
const MAX_RENDERED: usize = 500;

/// An action, or an assignment that is rendered only if it is carried out. A status needs no more than to know of it.
pub(crate) enum Next<'a> {
    Action(Box<Action>),
    Render(&'a NodeName, Box<dyn FnOnce() -> Assigned + 'a>),
}

impl<'a> Next<'a> {
    pub fn render(name: &'a NodeName, render: impl FnOnce() -> Assigned + 'a) -> Self {
        Self::Render(name, Box::new(render))
    }

    pub fn action(&self) -> Option<&Action> {
        match self {
            Self::Action(action) => Some(action),
            Self::Render(..) => None,
        }
    }

    /// The node that it gives an assignment, if it gives one.
    pub fn assignee(&self) -> Option<&NodeName> {
        match (self, self.action()) {
            (Self::Render(name, _), _) => Some(name),
            (_, Some(Action::Assign(name, _))) => Some(name),
            _ => None,
        }
    }

    pub fn into_action(self) -> Action {
        match self {
            Self::Action(action) => *action,
            Self::Render(name, render) => Action::Assign(name.clone(), render()),
        }
    }

    fn is_record(&self) -> bool {
        matches!(self.action(), Some(Action::Record(_)))
    }
}

impl From<Action> for Next<'_> {
    fn from(action: Action) -> Self {
        Self::Action(action.into())
    }
}

pub fn advance(cluster: &Cluster, observed: &Observed) -> Vec<Action> {
    if !ledger::unlisted(cluster).is_empty() {
        return vec![Action::Record(Change::ListOperations)];
    }
    let revocations = follow_revocations(cluster, observed);
    if !revocations.is_empty() {
        return revocations.into_iter().map(Action::Record).collect();
    } else if let Some(change) = failures::failed_order(cluster, observed) {
        return vec![Action::Record(change)];
    }
    let (turns, mut rendered) = (Turns::new(cluster, observed), 0);
    let actions = next_steps(&turns).into_iter().filter_map(|next| match next {
        Next::Action(action) => Some(*action),
        Next::Render(name, render) => {
            rendered += 1;
            (rendered <= MAX_RENDERED).then(|| Action::Assign(name.clone(), render()))
        }
    });
    let mut actions: Vec<Action> = actions.collect();
    if !actions.iter().any(|action| matches!(action, Action::Record(_) | Action::Assign(..) | Action::MarkNode(..))) {
        actions
            .extend(status::has_become_ready(cluster, observed).then_some(Action::Record(Change::Ready(observed.now))));
        // Otherwise a node that was offline would be restarted whenever it came back.
        let is_at_rest =
            || !matches!(status::as_it_stands(cluster, observed).phase, ClusterPhase::Working | ClusterPhase::Frozen);
        if cluster.rollout.ignores_window && is_at_rest() {
            actions.push(Action::Record(Change::ObeyWindow));
        }
    }
    actions
}

/// A revoked node or user counts for nothing from that moment, in a frozen cluster too.
fn follow_revocations(cluster: &Cluster, observed: &Observed) -> Vec<Change> {
    let of_nodes = cluster.members.iter().filter_map(|(name, member)| {
        let node = observed.nodes.get(name).filter(|node| node.revoked)?;
        match node.can_be_dropped(cluster, member) {
            true => Some(Change::Drop(name.clone())),
            // Its name stays taken until its Node and its member of etcd are gone.
            false => (member.leaving != Some(Leaving::Dead)).then(|| Change::Dead(name.clone())),
        }
    });
    let of_users = cluster.rollout.maintenance.iter().filter_map(|maintenance| {
        let author = maintenance.author.as_ref().filter(|author| observed.is_revoked(author))?;
        let (work, why) =
            (Work::Maintenance { id: maintenance.id }, format!("{} ordered it, and is revoked", author.user));
        Some(operations::cancel(cluster, work, OperationOutcome::Cancelled, &why))
    });
    let mut authors = cluster.rollout.recurrence.iter().flat_map(|recurrence| &recurrence.work.author);
    let of_schedule = authors.any(|author| observed.is_revoked(author)).then_some(Change::EndRecurrence);
    of_nodes.chain(of_users).chain(of_schedule).collect()
}

pub(crate) fn next_steps<'a>(turns: &'a Turns<'a>) -> Vec<Next<'a>> {
    let (cluster, observed) = (turns.cluster, turns.observed);
    let actions = match Mode::of(cluster) {
        _ if cluster.trust == Trust::FromBackup && backup::stale_reasons(cluster, observed).is_empty() => {
            vec![Action::Record(Change::Confirm)]
        }
        _ if observed.is_frozen(cluster) => Vec::new(),
        Mode::Deleting => take_down(cluster, observed),
        Mode::LettingGo => release::let_go(cluster, observed),
        Mode::Restoring(restore) => restore::advance(cluster, restore, observed),
        Mode::Ordinary => return reconcile(turns),
    };
    actions.into_iter().map(Next::from).collect()
}

/// Those whose node is enrolled.
fn members<'a>(
    cluster: &'a Cluster,
    observed: &'a Observed,
) -> impl Iterator<Item = (&'a NodeName, &'a Member, &'a ObservedNode)> {
    cluster.members.iter().filter_map(|(name, member)| Some((name, member, observed.nodes.get(name)?)))
}

fn take_down(cluster: &Cluster, observed: &Observed) -> Vec<Action> {
    // A VM that is deleted needs no reset.
    let is_ending = |name| cluster.provisioned.machines.get(name).is_some_and(|vm| vm.phase == VmPhase::Ending);
    let held: Vec<_> = members(cluster, observed)
        .filter(|(name, _, node)| node.assigned_in(cluster).is_some() && !is_ending(*name))
        .collect();
    let of_machines = machines::advance(cluster, observed);
    if held.is_empty() && machines::is_taken_down(cluster, &of_machines) {
        let removed = cluster.members.iter().filter(|(_, member)| member.leaving == Some(Leaving::Removed));
        return removed.map(|(name, _)| Action::Revoke(name.clone())).chain([Action::Forget]).collect();
    }
    let actions = held.iter().filter(|(.., node)| !node.duplicated).filter_map(|&(name, member, node)| {
        let is_spared = member.leaving == Some(Leaving::Retained) || node.is_reset() || node.was_let_go();
        let next = if is_spared { Some(assignment::release(node)) } else { reset(cluster, name, member, node) };
        Some(Action::Assign(name.clone(), next?))
    });
    actions.chain(of_machines).collect()
}

fn reconcile<'a>(turns: &'a Turns<'a>) -> Vec<Next<'a>> {
    let (cluster, observed) = (turns.cluster, turns.observed);
    // Nothing that a duplicate node reports can be believed of either machine.
    let members = members(cluster, observed).filter(|(.., node)| !node.duplicated);
    let mut steps: Vec<Next> = members.flat_map(|(name, member, node)| for_member(turns, name, member, node)).collect();

    // What follows rests on where each control plane stands, and on who has a turn.
    let moves_control_plane =
        |next: &Next| next.assignee().is_some_and(|name| cluster.members[name].is_control_plane());
    let mut actions = Vec::new();
    if cluster.live && !steps.iter().any(|next| next.is_record() || moves_control_plane(next)) {
        actions.extend(match turns.next() {
            begun if begun.is_empty() => member::choose_uploader(turns)
                .or_else(|| rotation::next(turns))
                .or_else(|| takeover::next(turns))
                .or_else(|| release::next(turns)),
            begun => Some(Action::Record(Change::BeginTurns(begun))),
        });
    }
    if cluster.live && !takeover::awaits_snapshot(cluster, observed) {
        actions.extend(snapshots::scheduled(cluster, observed));
    }
    actions.extend(etcd::next(cluster, observed));
    steps.extend(actions.into_iter().map(Next::from));
    if cluster.live && !steps.iter().any(Next::is_record) {
        steps.extend(defragmentation::next(cluster, observed).map(Next::from));
    }
    if cluster.live && !steps.iter().any(|next| next.is_record() || moves_control_plane(next)) {
        steps.extend(endpoint::next(turns).map(Next::from));
    }
    if cluster.live && !steps.iter().any(|next| next.is_record() || next.assignee().is_some()) {
        steps.extend(authorities::next(turns).map(Next::from));
    }
    if cluster.live && !steps.iter().any(Next::is_record) {
        steps.extend(recurrence::next(turns).map(|change| Action::Record(change).into()));
    }
    if !steps.iter().any(Next::is_record) {
        steps.extend(repair::next(cluster, observed).into_iter().map(Next::from));
    }
    // Its change is a whole record, which would undo any other of this pass.
    if !steps.iter().any(Next::is_record) {
        steps.extend(machines::advance(cluster, observed).into_iter().map(Next::from));
    }
    steps
}

fn for_member<'a>(
    turns: &'a Turns<'a>,
    name: &'a NodeName,
    member: &'a Member,
    node: &'a ObservedNode,
) -> Vec<Next<'a>> {
    let (cluster, observed) = (turns.cluster, turns.observed);
    if let Some(how) = member.leaving {
        return for_leaver(cluster, name, member, how, node, observed).into_iter().map(Next::from).collect();
    }
    let Some(assigned) = node.assigned_in(cluster).filter(|assigned| assigned.stage.joined) else {
        return Vec::from_iter(match member.found_with {
            None => Joining { cluster, name, member, node, observed }.next(),
            Some(_) => (cluster.is_as_found() && !takeover::awaits_snapshot(cluster, observed))
                .then(|| Next::render(name, move || takeover::first_assignment(cluster, name, member, node))),
        });
    };
    let (mounted, rolling) =
        (mounted(cluster, name, member, node, assigned), Rolling { turns, name, member, node, assigned });
    let mut steps = match rolling.step() {
        _ if mounted != assigned.stage.mounted => {
            let stage = Stage { mounted, ..assigned.stage.clone() };
            vec![Next::render(name, move || Assigned { stage, ..assigned.clone() })]
        }
        member::TurnStep::Judge => vec![Next::render(name, move || rolling.judge())],
        step => rolling.actions(step).into_iter().map(Next::from).collect(),
    };
    if !cluster.live && member.origin == Origin::Founder {
        steps.push(Action::Record(Change::Live).into());
    }
    let marks = observed.kube_node(cluster, name).and_then(|found| marks::reconcile(cluster, name, member, found));
    steps.extend(marks.map(|marks| Action::MarkNode(name.clone(), marks).into()));
    // A Node that has yet to be registered is for its kubelet to make, and a cloud's controller deletes that of a
    // machine which is gone.
    if let Some(api) = observed.api(cluster).filter(|api| !api.nodes.contains_key(name.as_str()))
        && cluster.was_ready_with(member)
        && node.presence == Presence::Online
        && (assigned.stage.roll == Roll::Settled && assigned.revision == member.revision)
        && node.progress().is_some_and(|progress| progress.is_complete())
    {
        let last = api.deleted.get(name.as_str()).map(|last| &**last);
        steps.push(Action::CreateNode(name.clone(), marks::replacement(cluster, name, member, last).into()).into());
    }
    steps
}

fn for_leaver(
    cluster: &Cluster,
    name: &NodeName,
    member: &Member,
    how: Leaving,
    node: &ObservedNode,
    observed: &Observed,
) -> Vec<Action> {
    if let Some(turn) = cluster.rollout.turns.get(name) {
        return Vec::from_iter(member::end_leavers_turn(cluster, name, member, node, turn));
    }
    let drop = Action::Record(Change::Drop(name.clone()));
    match leaving::step(cluster, name, member, how, node, observed) {
        LeaveStep::AwaitKubeadm
        | LeaveStep::AwaitAgent
        | LeaveStep::AwaitEtcd
        | LeaveStep::Paused
        | LeaveStep::Queued
        | LeaveStep::AwaitApi
        | LeaveStep::LeaveEtcd => Vec::new(),
        LeaveStep::Drain => vec![Action::Drain(name.clone())],
        LeaveStep::ListVolumes | LeaveStep::HoldsVolumes(_) => vec![Action::ListVolumes],
        LeaveStep::Clear => vec![Action::Record(Change::Clear(name.clone()))],
        LeaveStep::Reset => {
            Vec::from_iter(reset(cluster, name, member, node).map(|next| Action::Assign(name.clone(), next)))
        }
        LeaveStep::DeleteNode => vec![Action::DeleteNode(name.clone())],
        LeaveStep::Release => vec![Action::Assign(name.clone(), assignment::release(node))],
        // Revoked first: once it is dropped, nothing says that it was to be.
        LeaveStep::Drop if how == Leaving::Removed => vec![Action::Revoke(name.clone()), drop],
        LeaveStep::Drop => vec![drop],
    }
}
