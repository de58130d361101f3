//! Defragments etcd's members. One that is being defragmented answers nothing, so each is held to the rules of a restart.

use jiff::SignedDuration;
use slipway_messages::{Problem, values::NodeName};
use slipway_model::records::{Cluster, Defragmentation, OperationOutcome, Work};

use crate::{Action, Change, Observed, Presence, membership::etcd, operations};

/// So that one which fails or gains nothing is not repeated without end.
const REST: SignedDuration = SignedDuration::from_hours(1);

pub fn begin(cluster: &Cluster, observed: &Observed) -> Result<Defragmentation, Problem> {
    let mut work = Defragmentation { began: observed.now, left: Default::default(), current: None };
    for (name, _) in cluster.control_planes().filter(|(_, member)| member.leaving.is_none()) {
        let Some(node) = observed.nodes.get(name).filter(|node| node.has_joined(cluster)) else { continue };
        if node.has_outdated_agent() {
            return Err(
                Problem::new(format!("the agent of {name} is too old for that")).help("`slipway agent upgrade`")
            );
        } else if node.presence == Presence::Offline {
            return Err(format!("{name}: {}", node.silence()).into());
        }
        work.left.insert(name.clone());
    }
    Ok(work)
}

fn is_due(cluster: &Cluster, observed: &Observed) -> bool {
    let mut found =
        cluster.control_planes().filter_map(|(name, _)| observed.nodes.get(name)?.reported.as_ref()?.health.as_ref());
    let mut past = cluster.operations.iter().filter(|operation| operation.work == Work::Defragmentation);
    found.any(|health| health.is_etcd_fragmented)
        && past.all(|operation| operation.end.as_ref().is_some_and(|end| end.at + REST < observed.now))
}

/// It must not follow another record of the same pass, which may have begun a turn or a claim.
pub fn next(cluster: &Cluster, observed: &Observed) -> Option<Action> {
    let Some(work) = &cluster.defragmentation else {
        let work = if is_due(cluster, observed) { begin(cluster, observed).ok() } else { None };
        return work.map(|work| Action::Record(Change::Defragment(Some(work))));
    };
    let fail = |why: String| {
        Action::Record(operations::cancel(cluster, Work::Defragmentation, OperationOutcome::Failed, &why))
    };
    let done_with = |name: &NodeName| {
        let mut work = Defragmentation { current: None, ..work.clone() };
        work.left.remove(name);
        Action::Record(Change::Defragment((!work.left.is_empty()).then_some(work)))
    };
    let Some(name) = work.left.first() else { return Some(Action::Record(Change::Defragment(None))) };
    let Some(member) = cluster.members.get(name).filter(|member| member.is_control_plane() && member.leaving.is_none())
    else {
        return Some(done_with(name));
    };
    if work.current.is_some() {
        let mark = format!("defragment {name} {}", work.began);
        return Some(match observed.outcomes.get(&mark) {
            None => Action::Defragment { node: name.clone(), mark },
            Some(Ok(())) => done_with(name),
            Some(Err(why)) => fail(format!("{name}: {why}")),
        });
    }
    // It does not wait for the end of every turn, since one may have failed because etcd is full.
    if etcd::is_changing(cluster, observed)
        || cluster.may_stop_a_member()
        || etcd::is_member_being_changed(cluster, observed)
    {
        return None;
    }
    let view = etcd::view(cluster, observed)?;
    Some(match view.refuses_restart(member).filter(|_| view.members.len() != 1) {
        // The member before it may take a moment to catch up.
        Some(_) if observed.now < view.since + SignedDuration::from_mins(1) => return None,
        Some(why) => fail(format!("{name}: {why}")),
        None => {
            Action::Record(Change::Defragment(Some(Defragmentation { current: Some(name.clone()), ..work.clone() })))
        }
    })
}
