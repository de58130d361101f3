//! A cluster that Slipway did not build. It is first managed as it was found, and converted only when its manifest says so.

mod agreement;
pub mod describe;
mod kubelets;
mod pods;
pub mod proposal;
pub mod release;
mod settings;

use std::collections::BTreeMap;

use slipway_messages::{
    command::{self, Command, KubeadmSettings, TakeoverStage},
    values::NodeName,
};
use slipway_model::records::{Assigned, Cluster, Member, Reason, Roll, Rotation, Stage, Takeover, takeover_in};

use crate::{
    Action, Change, Observed, ObservedNode,
    recovery::snapshots,
    render::{assignment::assign, commands::Subject, kubeadm},
    rollout::turns::Turns,
};

/// The first of the commands of a member that was found.
pub fn command(Subject { cluster, member, .. }: Subject) -> Option<Command> {
    let stage = match cluster.takeover {
        Some(Takeover::Beginning | Takeover::AsFound) => TakeoverStage::AsFound,
        Some(Takeover::Converting(_)) => TakeoverStage::Converting,
        None => TakeoverStage::Converted,
    };
    let takeover = command::Takeover {
        cluster: cluster.uid,
        // Once it is converted the CA may be rotated, and is not looked at any more.
        ca: match stage {
            TakeoverStage::Converted => String::new(),
            _ => command::Takeover::fingerprint(&cluster.keys.authorities.ca.certificate),
        },
        control_plane: member.is_control_plane(),
        kubernetes_version: member.found_with.clone()?,
        stage,
    };
    Some(takeover.into())
}

/// The whole list of a member that is to stay as it was found. With the settings, its agent renews certificates.
pub fn list_as_found(subject: Subject) -> Option<Vec<Command>> {
    let (kubernetes_version, stamps) =
        (subject.member.found_with.clone()?, command::Takeover::stamps(subject.member.is_control_plane()));
    let settings = || KubeadmSettings { kubernetes_version, ..kubeadm::settings(subject, stamps) }.into();
    subject.cluster.is_as_found().then(|| command(subject).into_iter().chain([settings()]).collect())
}

pub fn awaits_snapshot(cluster: &Cluster, observed: &Observed) -> bool {
    cluster.takeover == Some(Takeover::Beginning) && snapshots::of(cluster, observed).is_empty()
}

/// It has joined already, so kubeadm is never in its list.
pub fn first_assignment(cluster: &Cluster, name: &NodeName, member: &Member, node: &ObservedNode) -> Assigned {
    let stage = Stage { may_start: true, joined: true, roll: Roll::Settled, ..Stage::default() };
    assign(Subject { cluster, name, member, stage: &stage }, node)
}

pub fn next(turns: &Turns) -> Option<Action> {
    let (cluster, observed) = (turns.cluster, turns.observed);
    match cluster.takeover.as_ref()? {
        Takeover::Beginning if awaits_snapshot(cluster, observed) => Some(Action::Snapshot(Reason::Takeover)),
        Takeover::Beginning => turns.are_all_idle().then_some(Action::Record(Change::TakenOver)),
        Takeover::AsFound => None,
        // From here there is no way back, so it waits until every node has been healthy with Slipway's files.
        Takeover::Converting(_) => {
            let is_held = cluster.rollout.paused || cluster.rollout.stopped.is_some();
            (turns.are_all_idle() && !is_held).then_some(Action::Record(Change::Converted))
        }
    }
}

/// Every kubelet has a certificate from the CA, so the API servers may verify them. And every API server can read
/// Slipway's key, so they may write with it.
pub fn end_conversion(old: &Cluster) -> Cluster {
    let mut cluster = Change::Rotate(Some(Rotation::Switching)).apply(old);
    (cluster.takeover, cluster.rollout.must_upload) = (None, true);
    cluster.revise(|_, _| true);
    cluster
}

/// For a record from a backup: how far the nodes have come. Only control planes are believed.
pub fn follow_nodes(cluster: &mut Cluster, assignments: &BTreeMap<NodeName, Assigned>) {
    let lists = cluster.control_planes().filter_map(|(name, _)| assignments.get(name));
    let furthest = lists.filter_map(|assigned| takeover_in(&assigned.assignment.commands)).max();
    match furthest {
        Some(TakeoverStage::Converted) if cluster.takeover.is_some() => {
            (cluster.takeover, cluster.hardened) = (None, true)
        }
        Some(TakeoverStage::Converting) if cluster.is_as_found() => {
            (cluster.takeover, cluster.hardened) = (Some(Takeover::Converting(cluster.spec.clone().into())), true)
        }
        _ => {}
    }
    if cluster.takeover.is_some() {
        cluster.rotation = None;
    }
}
