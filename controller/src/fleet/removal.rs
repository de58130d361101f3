//! Carries out the tombstone of a node or a user: shuts its key out of the broker, and drops its records.

use anyhow::Result;
use jiff::Timestamp;
use slipway_messages::values::NodeName;

use super::{revoker, tokens};
use crate::{
    controller::Controller,
    events::Event,
    plan::{self, Change},
    store::records::{Leaving, Node, Revoked, Run},
};

/// Stores the tombstone of a node.
pub async fn revoke_node(controller: &Controller, name: &NodeName, node: &Node) -> Result<()> {
    let tombstone = Revoked {
        name: name.to_string(),
        at: Timestamp::now(),
        generation: Some(controller.signers().newest),
        legacy: node.legacy,
        expires: None,
    };
    controller.store.revoked.update(&node.public_key, |old| old.is_none().then_some(tombstone)).await.map(drop)
}

/// Each step can be repeated, so a removal that a crash cut short is finished. The caller holds `decide`.
pub async fn finish_removals(controller: &Controller) -> Result<()> {
    end_disowned_orders(controller).await?;
    revoker::update_broker(controller).await?;
    drop_records(controller).await?;
    revoker::drop_old_tombstones(controller).await
}

/// What a revoked user has set up to happen later does not happen.
async fn end_disowned_orders(controller: &Controller) -> Result<()> {
    let (store, now) = (&controller.store, Timestamp::now());
    for (id, token) in
        store.tokens.matching(|_, token| token.author.iter().any(|author| controller.is_disowned(author)))
    {
        tokens::revoke(controller, &id, &token).await?;
    }
    for (id, run) in store.runs.matching(|_, run| now < run.expires && controller.is_disowned(&run.author())) {
        store.runs.put(&id, Run { expires: now, ..(*run).clone() }).await?;
    }
    for (name, cluster) in store.clusters.all() {
        let author = cluster.rollout.maintenance.as_ref().and_then(|maintenance| maintenance.author.as_ref());
        if let Some(author) = author.filter(|author| controller.is_disowned(author)) {
            store.clusters.put(&name, plan::without_maintenance(&cluster)).await?;
            let why = format!("the maintenance that {} ordered is called off, since that user is revoked", author.user);
            controller.events.emit(Event::new("called-off", why).cluster(&name));
        }
    }
    Ok(())
}

async fn drop_records(controller: &Controller) -> Result<()> {
    let (store, revoked) = (&controller.store, controller.store.revoked.all());
    if revoked.is_empty() {
        return Ok(());
    }
    for name in store.users.matching(|_, user| revoked.contains_key(&user.public_key)).keys() {
        for id in store.bearers.matching(|_, bearer| bearer.user == *name).keys() {
            store.bearers.remove(id).await?;
        }
        store.users.remove(name).await?;
    }
    for (name, record) in &store.nodes.matching(|_, node| revoked.contains_key(&node.public_key)) {
        if let Some(cluster) = store.clusters.matching(|_, cluster| cluster.members.contains_key(name)).values().next()
        {
            let member = &cluster.members[name];
            if !controller.observe_node(name, record.clone()).can_be_dropped(cluster, member) {
                // Its name stays taken until its Node and its member of etcd are gone.
                if member.leaving != Some(Leaving::Dead) {
                    store.clusters.put(&cluster.name, cluster.with_leaving(name, Leaving::Dead)).await?;
                }
                controller.twins.forget(name);
                continue;
            }
            store.clusters.put(&cluster.name, Change::Drop(name.clone()).apply(cluster)).await?;
        }
        store.reports.remove(name).await?;
        store.assignments.remove(name).await?;
        // A later node of this name must not get what was queued for this one.
        for (id, run) in store.runs.matching(|_, run| run.nodes.contains(name)) {
            let mut run = (*run).clone();
            run.nodes.remove(name);
            store.runs.put(&id, run).await?;
        }
        store.nodes.remove(name).await?;
        controller.roster.forget(name);
        controller.twins.forget(name);
        controller.events.emit(Event::new("removed", "removed, and its credentials revoked").node(name));
    }
    Ok(())
}
