//! The last step of a repair: another machine in the place of the node, or a spare one beside it.

use jiff::SignedDuration;
use slipway_messages::values::NodeName;
use slipway_model::{
    manifest::Pool,
    records::{Cluster, Leaving, Member, OperationOutcome},
};

use super::steps::Repairing;
use crate::{
    Action, Change, Presence, machines,
    membership::departures,
    proposal::{choosing, network},
    rollout::turns::is_ready,
    words::some_of,
};

/// After this the next node may be repaired, and `status` says what holds this one up.
const JOIN_PATIENCE: SignedDuration = SignedDuration::from_mins(30);

impl Repairing<'_> {
    /// What to do instead, unless the machine can be replaced with nothing lost.
    pub(super) fn check_replacement(self) -> Option<Vec<Action>> {
        let Self { cluster, observed, repair } = self;
        let fail = |why: String| Some(self.fail(format!("nothing has helped, and {why}")));
        if machines::is_retained(cluster, &repair.node, observed) {
            return fail("its VM is to be retained".into());
        }
        let Some(storage) = departures::fresh_storage(cluster, observed, None) else {
            return Some(vec![Action::ListVolumes]);
        };
        let without = cluster.with_leaving(&repair.node, Leaving::Dead);
        let losses = departures::losses(&without, &[&repair.node].into(), storage, observed);
        let volumes = some_of(losses.iter().map(|loss| &loss.volume));
        if losses.is_empty() { None } else { fail(format!("to replace it would lose the PersistentVolumes {volumes}")) }
    }

    pub(super) fn await_successor(self, revision: u64) -> Vec<Action> {
        let Self { cluster, observed, repair } = self;
        let is_gone = cluster.members.get(&repair.node).is_none_or(|member| member.since > revision);
        let wanted = cluster.spec.pool(&repair.pool).map_or(0, Pool::replicas);
        let mut successors = cluster.staying(&repair.pool).filter(|(_, member)| member.since > revision);
        let is_whole = cluster.staying(&repair.pool).count() >= wanted.into()
            && successors.all(|(name, _)| machines::is_in_service(cluster, name, observed));
        self.await_join(is_gone && is_whole, "its VM is replaced".into())
    }

    pub(super) fn await_spare(self, spare: &NodeName) -> Vec<Action> {
        let reason = format!("{spare} is taken in; `slipway node remove {} --dead` once that is off", self.repair.node);
        self.await_join(machines::is_in_service(self.cluster, spare, self.observed), reason)
    }

    fn await_join(self, has_joined: bool, reason: String) -> Vec<Action> {
        if has_joined {
            self.end(OperationOutcome::Done, reason)
        } else if self.has_lasted(JOIN_PATIENCE) {
            self.end(OperationOutcome::Failed, "no node is Ready in its place; see `slipway status`".into())
        } else {
            Vec::new()
        }
    }

    /// Chosen as a plan would choose it. The unhealthy node stays a member, since it may still run and hold its volumes.
    pub(super) fn take_spare(self, member: &Member) -> Vec<Action> {
        let Self { cluster, observed, repair } = self;
        let is_down =
            |name: &NodeName| observed.kube_node(cluster, name).is_some() && !is_ready(cluster, name, observed);
        let (all, well) = (
            cluster.staying(&repair.pool).count(),
            cluster.staying(&repair.pool).filter(|(name, _)| !is_down(name)).count(),
        );
        if well >= cluster.pool_of(member).replicas().into() {
            return self
                .end(OperationOutcome::Failed, "nothing has helped, and its pool has enough nodes without it".into());
        }
        let (mut grown, mut usable) = (Cluster { revision: cluster.revision + 1, ..cluster.clone() }, observed.clone());
        grown.spec.set_replicas(&repair.pool, u16::try_from(all + 1).unwrap_or(u16::MAX));
        usable.nodes.retain(|name, node| cluster.members.contains_key(name) || node.presence == Presence::Online);
        choosing::fill_pools(&mut grown, &[], &usable, &mut Default::default(), |pool| pool.name() == repair.pool);
        let is_reachable = network::check(&grown, Some(cluster), &Default::default(), observed).is_ok();
        match grown.members.into_iter().find(|(name, _)| is_reachable && !cluster.members.contains_key(name)) {
            Some((spare, member)) => {
                vec![Action::Record(Change::TakeSpare { spare, member: member.into(), at: observed.now })]
            }
            None => self.end(
                OperationOutcome::Failed,
                "nothing has helped, and no spare node is online and fit for its pool".into(),
            ),
        }
    }
}
