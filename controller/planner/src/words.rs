//! Lists of names, and orders and actions as the debug log has them: never with a script, a file or a key.

use std::fmt;

use slipway_model::records::Assigned;

use crate::{Action, Change, Order, recovery::authorities};

/// The first few, and how many more there are.
pub fn some_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    const MAX_NAMED: usize = 10;
    let mut names = names.into_iter();
    let named = Vec::from_iter(names.by_ref().take(MAX_NAMED).map(|name| name.to_string())).join(", ");
    match names.count() {
        0 => named,
        rest => format!("{named} and {rest} more"),
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Apply { .. } => write!(f, "a manifest"),
            Self::Scale { pool, replicas } => write!(f, "scale {pool} to {replicas}"),
            Self::Pause => write!(f, "pause"),
            Self::Resume => write!(f, "resume"),
            Self::Retry => write!(f, "retry"),
            Self::Maintain(maintenance) => write!(f, "maintain {} node(s)", maintenance.nodes.len()),
            Self::Schedule(_) => write!(f, "maintain nodes again and again"),
            Self::IgnoreWindow => write!(f, "go on outside the maintenance window"),
            Self::RotateKey(_) => write!(f, "rotate the encryption key"),
            Self::RotateCa(_) => write!(f, "rotate the CAs"),
            Self::Defragment => write!(f, "defragment etcd"),
            Self::Restore { id, .. } => write!(f, "restore {id}"),
            Self::Remove { node, how, .. } => write!(f, "take out {node}, as {how:?}"),
            Self::DeleteMachine { machine, .. } => write!(f, "delete the machine {machine}"),
            Self::Power { machine, switch, .. } => write!(f, "{switch:?} the machine {machine}"),
            Self::Delete { .. } => write!(f, "delete"),
            Self::Release { .. } => write!(f, "release"),
            Self::Adopt(_) => write!(f, "adopt"),
            Self::Cancel(_) => write!(f, "cancel an operation"),
            Self::Grant { node, command, .. } => write!(f, "grant {command} to {node}"),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Assign(node, Assigned { assignment, .. }) => {
                write!(
                    f,
                    "assign generation {} to {node}, with {} command(s)",
                    assignment.generation,
                    assignment.commands.len()
                )
            }
            Self::Record(change) => write!(f, "record {change}"),
            Self::MarkNode(node, _) => write!(f, "set the labels, annotations and taints of {node}"),
            Self::Remedy { node, remedy, .. } => write!(f, "ask {node} for {remedy:?}"),
            Self::Drain(node) => write!(f, "drain {node}"),
            Self::Uncordon(node) => write!(f, "uncordon {node}"),
            Self::DeleteNode(node) => write!(f, "delete the Node {node}"),
            Self::CreateNode(node, _) => write!(f, "make the Node {node} again"),
            Self::ListVolumes => write!(f, "list the PersistentVolumes"),
            Self::Snapshot(reason) => write!(f, "take a snapshot, as {reason:?}"),
            Self::DropSnapshot(id) => write!(f, "erase the snapshot {id}"),
            Self::RewriteSecrets => write!(f, "rewrite the Secrets"),
            Self::UpdateTrust { .. } => write!(f, "update the CAs and tokens in the cluster's objects"),
            Self::RemoveEtcdMember { id, through } => write!(f, "remove the member {id:x} of etcd, through {through}"),
            Self::Defragment { node, .. } => write!(f, "defragment the member of {node}"),
            Self::TryEndpoint { .. } => write!(f, "try the new endpoint"),
            Self::Drive(job) => write!(f, "call the driver: {job}"),
            Self::Revoke(node) => write!(f, "revoke {node}"),
            Self::Forget => write!(f, "forget the cluster"),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Live => write!(f, "that the control plane is up"),
            Self::Ready(_) => write!(f, "that the cluster works"),
            Self::ClaimEtcd(Some(node)) => write!(f, "that etcd's membership may change for {node}"),
            Self::ClaimEtcd(None) => write!(f, "that etcd's membership is free"),
            Self::Clear(node) => write!(f, "that {node} is cleared to go"),
            Self::Drop(node) => write!(f, "that {node} has left"),
            Self::Dead(node) => write!(f, "that {node} is dead"),
            Self::Cancel { summary, .. } => write!(f, "that {summary}"),
            Self::ListOperations => write!(f, "the operations under way"),
            Self::Confirm => write!(f, "that the nodes agree with the backup"),
            Self::BeginTurns(turns) => {
                write!(f, "turns for {}", Vec::from_iter(turns.iter().map(|(node, _)| node.as_str())).join(", "))
            }
            Self::Fail(node, _) => write!(f, "that the turn of {node} has failed"),
            Self::EndTurn(node) => write!(f, "that the turn of {node} has ended"),
            Self::BeginUpload => write!(f, "that the settings are being uploaded"),
            Self::Uploaded(..) => write!(f, "that the settings are uploaded"),
            Self::Maintained(node, _) => write!(f, "that {node} is maintained"),
            Self::Recur { round, .. } => {
                write!(
                    f,
                    "that {} node(s) are due for maintenance",
                    round.as_ref().map_or(0, |round| round.nodes.len())
                )
            }
            Self::EndRecurrence => write!(f, "that the maintenance recurs no more"),
            Self::ObeyWindow => write!(f, "that the maintenance window holds again"),
            Self::Rotate(phase) => write!(f, "the rotation's phase {phase:?}"),
            Self::RotateCa(Some(phase)) => write!(f, "that it is {}", authorities::activity(phase)),
            Self::RotateCa(None) => write!(f, "that the old CAs are gone"),
            Self::TrustUpdated => write!(f, "that the restored data names only the present CAs"),
            Self::BeginRestore => write!(f, "that the restore may stop etcd"),
            Self::Restored => write!(f, "that the snapshot is restored"),
            Self::Defragment(work) => {
                write!(f, "{} member(s) left to defragment", work.as_ref().map_or(0, |work| work.left.len()))
            }
            Self::Found(node) => write!(f, "that {node} founds the new etcd"),
            Self::SwitchEndpoint => write!(f, "that the new endpoint answers"),
            Self::Moved => write!(f, "that every node uses the new endpoint"),
            Self::TakenOver => write!(f, "that the cluster is taken over"),
            Self::Converted => write!(f, "that every node is converted"),
            Self::Repair(repair) => write!(f, "that the repair of {} is {}", repair.node, repair.step),
            Self::TakeSpare { spare, .. } => write!(f, "that the spare {spare} is a member"),
            Self::EndRepair { node, outcome, .. } => write!(f, "that the repair of {node} has ended as {outcome:?}"),
            Self::MayRepair(node) => write!(f, "that {node} may be repaired again"),
            Self::LetGo => write!(f, "that the nodes are let go"),
            Self::Ordered { .. } => write!(f, "an order"),
            Self::Machines(_, notes) => write!(f, "{} change(s) to machines and zones", notes.len()),
        }
    }
}
