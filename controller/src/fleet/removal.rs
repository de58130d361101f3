//! Carries out the tombstone of a node or a user: shuts its key out of the broker, and drops its records.

use anyhow::Result;
use jiff::Timestamp;
use slipway_messages::values::NodeName;
use slipway_model::{
    events::Event,
    records::{Leaving, Node, Revoked, Run},
};
use slipway_planner::agents;

use super::{Fleet, revoker, tokens};

/// Stores the tombstone of a node. The caller holds the fleet's lock.
pub async fn revoke_node(fleet: &Fleet, name: &NodeName, node: &Node) -> Result<()> {
    let tombstone = Revoked {
        name: name.to_string(),
        at: Timestamp::now(),
        generation: Some(fleet.store.signers().newest),
        legacy: node.legacy,
        expires: None,
    };
    fleet.store.revoked.update(&node.public_key, |old| old.is_none().then_some(tombstone)).await.map(drop)
}

/// Each step can be repeated, so a removal that a crash cut short is finished. The caller holds the fleet's lock.
pub async fn finish_removals(fleet: &Fleet) -> Result<()> {
    end_disowned_orders(fleet).await?;
    revoker::update_broker(fleet).await?;
    drop_records(fleet).await?;
    revoker::drop_old_tombstones(fleet).await
}

/// What a revoked user has set up to happen later does not happen.
async fn end_disowned_orders(fleet: &Fleet) -> Result<()> {
    let (store, now) = (&fleet.store, Timestamp::now());
    for (id, token) in
        store.tokens.matching(|_, token| token.author.iter().any(|author| fleet.store.is_disowned(author)))
    {
        tokens::revoke(fleet, &id, &token).await?;
    }
    for (id, run) in store.runs.matching(|_, run| now < run.expires && fleet.store.is_disowned(&run.author())) {
        store.runs.put(&id, Run { expires: now, ..(*run).clone() }).await?;
    }
    Ok(())
}

async fn drop_records(fleet: &Fleet) -> Result<()> {
    let (store, revoked) = (&fleet.store, fleet.store.revoked.all());
    if revoked.is_empty() {
        return Ok(());
    }
    for name in store.users.matching(|_, user| revoked.contains_key(&user.public_key)).keys() {
        for id in store.bearers.matching(|_, bearer| bearer.user == *name).keys() {
            store.bearers.remove(id).await?;
        }
        store.users.remove(name).await?;
    }
    for name in store.nodes.matching(|_, node| revoked.contains_key(&node.public_key)).keys() {
        // Its cluster's worker takes it out first.
        if let Some(cluster) = store.cluster_of(name) {
            fleet.duplicates.forget(name);
            if cluster.members[name].leaving != Some(Leaving::Dead) {
                fleet.wakers.wake(&cluster.name);
            }
            continue;
        }
        store.reports.remove(name).await?;
        store.assignments.remove(name).await?;
        // A later node of this name must not get what was queued for this one.
        for (id, run) in store.runs.matching(|_, run| run.nodes.contains(name)) {
            let mut run = (*run).clone();
            run.nodes.remove(name);
            store.runs.put(&id, run).await?;
        }
        for (id, rollout) in store.agent_rollouts.matching(|_, rollout| rollout.end.is_none()) {
            store.agent_rollouts.put(&id, agents::without(&rollout, name)).await?;
        }
        store.nodes.remove(name).await?;
        fleet.node_changed(name);
        fleet.roster.forget(name);
        fleet.duplicates.forget(name);
        fleet.events.emit(Event::new("removed", "removed, and its credentials revoked").node(name));
    }
    Ok(())
}
