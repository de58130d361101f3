//! What is asked of a cluster from outside. Every order goes through [`decide`].

pub(crate) mod leaving;
pub(crate) mod power;
pub(crate) mod rollout;
mod scale;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) use rollout::unstopped;
use slipway_messages::{
    Problem,
    assignment::Assignment,
    command::Command,
    document::Fault,
    values::{CommandId, Name, NodeName, Secret},
};
use slipway_model::{
    manifest::Manifest,
    pki::Authorities,
    plan::{Plan, VolumeLoss},
    records::{Cluster, Leaving, Maintenance, Operation, OperationOutcome, Recurrence, Rollout, Work},
};
use uuid::Uuid;

use crate::{
    Action, Change, EtcdView, Observed,
    operations::{self, Intent, Mode, admit},
    proposal::{self, Origin, consent},
    recovery::{authorities, backup, defragmentation, founding, restore, rotation},
    rollout::turns,
    takeover::release,
};

pub enum Order {
    Apply {
        manifest: Box<Manifest>,
        origin: Box<Origin>,
        /// Here and below: the names of the PersistentVolumes that may be lost or stranded.
        given_up: BTreeSet<String>,
    },
    Scale {
        pool: Name,
        replicas: u16,
    },
    Pause,
    Resume,
    /// Lets a rollout that has stopped go on, and has each step that halted tried again.
    Retry,
    Maintain(Maintenance),
    Schedule(Recurrence),
    /// Lets what has been ordered so far begin outside the maintenance window.
    IgnoreWindow,
    RotateKey(Secret),
    /// With those that are to take their place.
    RotateCa(Box<Authorities>),
    Defragment,
    Restore {
        id: Name,
        /// The control planes that the operator says are gone for good.
        dead: BTreeSet<NodeName>,
        /// The only nodes that may become control planes, if none is left.
        onto: Option<BTreeSet<NodeName>>,
        token: Uuid,
    },
    Remove {
        node: NodeName,
        how: Leaving,
        given_up: BTreeSet<String>,
        /// A fresh look, for a control plane.
        etcd: EtcdView,
    },
    DeleteMachine {
        machine: NodeName,
        given_up: BTreeSet<String>,
    },
    /// The driver is called once this is stored.
    Power {
        machine: NodeName,
        switch: power::Switch,
        force: bool,
        /// A fresh look, for a control plane.
        etcd: EtcdView,
    },
    Delete {
        deletes_disks: bool,
        /// Whether the operator says that the nodes which are offline are gone for good.
        dead: bool,
        given_up: BTreeSet<String>,
    },
    Release {
        as_is: bool,
    },
    /// With the assignment of each node that is ahead of the store.
    Adopt(BTreeMap<NodeName, Assignment>),
    Cancel(Cancellation),
    /// An agent asks to start a once-only command of its assignment.
    Grant {
        node: NodeName,
        command: CommandId,
        generation: u64,
    },
}

/// How an operator names what is to be cancelled.
pub enum Cancellation {
    Operation(Name),
    /// With its schedule, if it has one.
    Maintenance,
    /// By its snapshot.
    Restore(Name),
    /// Of this node alone.
    Removal(NodeName),
}

#[derive(Debug)]
pub enum Refused {
    /// The manifest asks for what cannot be done.
    Edit(Vec<Fault>),
    /// The cluster or the fleet does not allow it now.
    State(Problem),
    Unknown(Problem),
    /// It takes a higher role.
    Forbidden(Problem),
}

impl From<Problem> for Refused {
    fn from(problem: Problem) -> Self {
        Self::State(problem)
    }
}

#[derive(Default)]
pub struct Decision {
    /// To be carried out in this order.
    pub actions: Vec<Action>,
    /// Of a manifest, whose actions wait for [`consent::ensure_consent`]; or of a restore from nothing.
    pub plan: Option<Plan>,
    /// The PersistentVolumes that go with a deletion.
    pub volumes: Vec<VolumeLoss>,
}

impl Decision {
    /// The record that the order stores, if it stores a whole one.
    pub fn record(&self) -> Option<&Cluster> {
        self.actions.iter().find_map(Action::ordered_record)
    }
}

impl From<Vec<Action>> for Decision {
    fn from(actions: Vec<Action>) -> Self {
        Self { actions, ..Self::default() }
    }
}

fn ordered(cluster: Cluster, author: Option<&Name>, overtaken: &'static str) -> Action {
    Action::Record(Change::Ordered { cluster: cluster.into(), author: author.cloned(), is_manifest: false, overtaken })
}

/// What to do about an order for the cluster of this name. It changes nothing, so a dry run is the same call.
pub fn decide(name: &Name, order: Order, author: Option<&Name>, observed: &Observed) -> Result<Decision, Refused> {
    let stored = || {
        let cluster = observed.clusters.get(name).map(Arc::as_ref);
        cluster.ok_or_else(|| Refused::Unknown(format!("there is no cluster {name}").into()))
    };
    let admitted = |intent| stored().and_then(|old| Ok(admit(old, intent, observed).map(|()| old)?));
    let store = |mut cluster: Cluster| {
        (cluster.rollout.cancelled, cluster.rollout.ignores_window) = (None, false);
        Decision::from(vec![ordered(cluster, author, "another order took its place")])
    };
    Ok(match order {
        Order::Apply { manifest, origin, given_up } => {
            let (mut cluster, mut plan) = proposal::propose(&manifest, observed, *origin)?;
            consent::weigh(&mut cluster, &mut plan, &given_up, observed)?;
            let (cluster, author, overtaken) = (cluster.into(), author.cloned(), "a later manifest took it back");
            let change = Change::Ordered { cluster, author, is_manifest: true, overtaken };
            let actions = if plan.empty { Vec::new() } else { vec![Action::Record(change)] };
            Decision { plan: Some(plan), ..actions.into() }
        }
        Order::Scale { pool, replicas } => {
            admitted(Intent::Apply)?;
            let scaled = scale::scale(admitted(Intent::SteerRollout)?, &pool, replicas, observed)?;
            let (author, overtaken) = (author.cloned(), "its pool was scaled up again");
            let change =
                scaled.map(|cluster| Change::Ordered { cluster: cluster.into(), author, is_manifest: true, overtaken });
            Vec::from_iter(change.map(Action::Record)).into()
        }
        Order::Pause => store(rollout::paused(admitted(Intent::SteerRollout)?, true)),
        Order::Resume => store(rollout::paused(admitted(Intent::SteerRollout)?, false)),
        Order::Retry => store(rollout::retry(admitted(Intent::SteerRollout)?, observed)),
        Order::Maintain(maintenance) => {
            store(rollout::maintain(admitted(Intent::Maintenance)?, maintenance, observed)?)
        }
        Order::Schedule(recurrence) => store(rollout::schedule(admitted(Intent::SteerRollout)?, recurrence, observed)?),
        Order::IgnoreWindow => match stored()? {
            old if old.spec.maintenance_window.is_none() || !old.live => Decision::default(),
            _ => {
                let mut cluster = admitted(Intent::SteerRollout)?.clone();
                cluster.rollout.ignores_window = true;
                vec![ordered(cluster, author, "another order took its place")].into()
            }
        },
        Order::RotateKey(secret) => store(rotation::rotate(admitted(Intent::Rotation)?, secret)),
        Order::RotateCa(successors) => store(authorities::begin(admitted(Intent::CaRotation)?, *successors, observed)?),
        Order::Defragment => {
            let old = admitted(Intent::Defragmentation)?;
            let cluster = Cluster { defragmentation: Some(defragmentation::begin(old, observed)?), ..old.clone() };
            vec![ordered(cluster, author, "another order took its place")].into()
        }
        Order::Restore { id, dead, onto, token } => {
            // Looked up only now, since it may have been removed while the order waited for its turn.
            let snapshot = observed
                .snapshots
                .get(&id)
                .ok_or_else(|| Refused::Unknown(format!("there is no snapshot {id}").into()))?;
            let cluster = restore::restore(admitted(Intent::Restore)?, (&id, snapshot), &dead, token, observed)?;
            // What it has seen of its node says nothing of the cluster afterwards.
            let cluster = Cluster { repair: None, ..cluster };
            let mut decision = if cluster.is_being_founded_anew() {
                let (cluster, plan) = founding::begin(cluster, onto.as_ref(), observed)?;
                Decision { plan: Some(plan), ..store(cluster) }
            } else if let Some(why) = observed.frozen(name) {
                return Err(why.into());
            } else if onto.is_some_and(|onto| !onto.is_empty()) {
                return Err(Problem::new("a control plane is left, so no other node is taken")
                    .help("leave out --onto")
                    .into());
            } else {
                store(cluster)
            };
            // First, so that one which was not dead after all can do nothing to the new etcd.
            decision.actions.splice(..0, dead.into_iter().map(Action::Revoke));
            decision
        }
        Order::Remove { node, how, given_up, etcd } => {
            leaving::remove(stored()?, &node, how, &given_up, &etcd, author, observed)?.into()
        }
        Order::DeleteMachine { machine, given_up } => {
            let cluster = leaving::delete_machine(admitted(Intent::DeleteMachine)?, &machine, &given_up, observed)?;
            vec![ordered(cluster, author, "its machine was deleted")].into()
        }
        Order::Power { machine, switch, force, etcd } => {
            let cluster = power::switch(stored()?, &machine, switch, force, &etcd, observed)?;
            vec![ordered(cluster, author, "another order took its place")].into()
        }
        Order::Delete { deletes_disks, dead, given_up } => {
            leaving::delete(admitted(Intent::Deletion)?, deletes_disks, dead, &given_up, author, observed)?
        }
        Order::Release { as_is: true } if observed.is_frozen(stored()?) => {
            let cluster = release::begin(stored()?, true, observed)?;
            let rest = release::let_go_of_frozen(&cluster, observed);
            Vec::from_iter([ordered(cluster, author, "the cluster was released")].into_iter().chain(rest)).into()
        }
        Order::Release { as_is } => store(release::begin(admitted(Intent::Release)?, as_is, observed)?),
        Order::Adopt(held) => {
            let backup::Adoption { cluster, assignments } = backup::adopt(stored()?, held, observed)?;
            // The record goes first, since it has the keys. Until a node's assignment is stored too, it keeps the cluster frozen.
            let record = ordered(cluster, author, "it came back with a backup, and the cluster was adopted");
            let assignments = assignments.into_iter().map(|(name, assigned)| Action::Assign(name, assigned));
            Vec::from_iter([record].into_iter().chain(assignments)).into()
        }
        Order::Cancel(cancellation) => cancel(stored()?, cancellation, author, observed)?.into(),
        Order::Grant { node, command, generation } => grant(stored()?, &node, &command, generation, observed)?.into(),
    })
}

fn cancel(
    cluster: &Cluster,
    what: Cancellation,
    author: Option<&Name>,
    observed: &Observed,
) -> Result<Vec<Action>, Refused> {
    let ends_schedule = matches!(what, Cancellation::Maintenance) && cluster.rollout.recurrence.is_some();
    let work = match what {
        Cancellation::Operation(id) => match cluster.operations.iter().find(|operation| operation.id == id) {
            None => return Err(Refused::Unknown(format!("there is no operation {id}").into())),
            Some(Operation { end: Some(_), .. }) => return Err(Problem::new(format!("{id} has ended")).into()),
            Some(operation) => operation.work.clone(),
        },
        _ if cluster.deleting => return Err(Problem::new(format!("cluster {} is being deleted", cluster.name)).into()),
        Cancellation::Maintenance => match &cluster.rollout.maintenance {
            Some(maintenance) => Work::Maintenance { id: maintenance.id },
            None if ends_schedule => return Ok(vec![Action::Record(Change::EndRecurrence)]),
            None => return Err(Problem::new("no node is to be maintained").into()),
        },
        Cancellation::Restore(snapshot) => match &cluster.restore {
            Some(restore) if restore.snapshot == snapshot => Work::Restore { token: restore.token },
            _ => return Err(Problem::new(format!("{snapshot} is not being restored")).into()),
        },
        Cancellation::Removal(node) => Work::Removal { nodes: [node].into(), scales_down: false },
    };
    let work = operations::cancellable(&work, cluster, observed)?;
    let why = format!("{} said so", author.map_or("an operator", Name::as_str));
    Ok(vec![match work {
        // If its script has stopped the rollout, that goes on without it.
        Work::Maintenance { .. } => {
            let mut next = operations::cancelled(&work, cluster);
            let cancelled = Some(format!("the maintenance was cancelled\n{why}"));
            next.rollout = Rollout { cancelled, ..rollout::unstopped(&next.rollout) };
            if ends_schedule {
                next.rollout.recurrence = None;
            }
            ordered(next, author, "an operator said so")
        }
        _ => Action::Record(operations::cancel(cluster, work, OperationOutcome::Cancelled, &why)),
    }])
}

/// Only for a command of the newest list there is, in a cluster that is not frozen.
fn grant(
    cluster: &Cluster,
    name: &NodeName,
    id: &CommandId,
    generation: u64,
    observed: &Observed,
) -> Result<Vec<Action>, Problem> {
    let node = observed.nodes.get(name).filter(|node| node.holds_newest(cluster, name, generation));
    let mut commands = node.iter().flat_map(|node| &node.assigned).flat_map(|assigned| &assigned.assignment.commands);
    let command =
        commands.find(|command| command.id() == Some(id)).ok_or("it is not in the node's newest assignment")?;
    if observed.is_frozen(cluster) {
        return Err("the cluster is frozen".into());
    }
    match (Mode::of(cluster), command) {
        (Mode::Restoring(restore), _) if !restore.founds && !restore::is_unpacked(restore, observed) => {
            Err("not every control plane has unpacked the snapshot".into())
        }
        // Stored before the grant, so that a restore which may have stopped an etcd is never cancelled.
        (Mode::Restoring(restore), Command::EtcdRestore(_)) if restore.undo.is_some() => {
            Ok(vec![Action::Record(Change::BeginRestore)])
        }
        // The join would fail, and a failed one waits for an operator.
        (Mode::Ordinary, Command::Kubeadm(_)) if turns::is_only_api_server_restarting(cluster, observed) => {
            Err("the only control plane is being restarted".into())
        }
        _ => Ok(Vec::new()),
    }
}
