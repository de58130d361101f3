//! Carries out the tombstone of a node or a user: shuts its key out of the broker, and drops its records.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use async_nats::Client;
use tokio::sync::Mutex;

use crate::{broker, controller::Controller, events::Event, plan::Change, store::records::Leaving};

pub struct Revoker {
    /// In the system account.
    client: Client,
    /// The keys that the broker is known to shut out.
    sent: Mutex<Option<BTreeSet<String>>>,
}

impl Revoker {
    pub fn new(client: Client) -> Self {
        Self { client, sent: Mutex::default() }
    }

    /// A broker that comes back may have lost what it was told.
    pub async fn send_again(&self) {
        *self.sent.lock().await = None;
    }
}

/// Each step can be repeated, so a removal that a crash cut short is finished. The caller holds `decide`.
pub async fn finish_removals(controller: &Controller) -> Result<()> {
    let (store, revoked) = (&controller.store, controller.store.revoked.all());
    let suspended = controller.throttle.suspended().into_iter().filter_map(|name| store.nodes.get(&name));
    let shut_out: BTreeSet<_> = revoked.keys().cloned().chain(suspended.map(|node| node.public_key.clone())).collect();
    let mut sent = controller.revoker.sent.lock().await;
    if sent.as_ref() != Some(&shut_out) {
        *sent = None;
        let jwt = controller.keys.accounts.fleet_jwt(shut_out.iter().cloned())?;
        let order = broker::order(&controller.revoker.client, "$SYS.REQ.CLAIMS.UPDATE".into(), jwt);
        order.await.context("cannot send revocations to the broker")?;
        *sent = Some(shut_out);
    }
    if revoked.is_empty() {
        return Ok(());
    }

    for name in store.users.matching(|_, user| revoked.contains_key(&user.public_key)).keys() {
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
