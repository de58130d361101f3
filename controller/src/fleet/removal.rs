//! Carries out a node's tombstone: shuts its key out of the broker, and drops its records.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail};
use async_nats::Client;

use crate::{controller::Controller, events::Event, plan::Change, store::records::Leaving};

pub struct Revoker {
    /// In the system account.
    client: Client,
    /// How many tombstones the broker knows of. They are never dropped, so the count says which.
    sent: AtomicUsize,
}

impl Revoker {
    pub fn new(client: Client) -> Self {
        Self { client, sent: AtomicUsize::new(0) }
    }

    /// A broker that comes back may have lost what it was told.
    pub fn send_again(&self) {
        self.sent.store(0, Ordering::Relaxed);
    }
}

/// Each step can be repeated, so a removal that a crash cut short is finished. The caller holds `decide`.
pub async fn finish_removals(controller: &Controller) -> Result<()> {
    let (store, revoker) = (&controller.store, &controller.revoker);
    let revoked = store.revoked.all();
    if revoker.sent.load(Ordering::Relaxed) != revoked.len() {
        let jwt = controller.keys.accounts.fleet_jwt(revoked.keys().cloned())?;
        let reply = revoker
            .client
            .request("$SYS.REQ.CLAIMS.UPDATE", jwt.into())
            .await
            .context("cannot send revocations to the broker")?;
        if let Some(error) = serde_json::from_slice::<serde_json::Value>(&reply.payload)?.get("error") {
            bail!("the broker refused the revocations: {}", error["description"]);
        }
        revoker.sent.store(revoked.len(), Ordering::Relaxed);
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
