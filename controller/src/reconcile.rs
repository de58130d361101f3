//! Carries out the planner's actions, and makes no choices of its own.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use slipway_messages::values::{Name, NodeName, first_line};
use tracing::warn;

use crate::{
    controller::Controller,
    drivers,
    events::Event,
    fleet,
    plan::{self, Action, Change, ClusterPhase, NodePhase, Observed},
    store::records::{Cluster, Leaving},
};

/// Nodes go silent and waits run out with no message to say so.
const TICK: Duration = Duration::from_secs(5);

pub async fn run(controller: &Arc<Controller>) {
    let mut announced = Announced::default();
    loop {
        match pass(controller).await {
            Ok(observed) => announced.update(controller, &observed),
            Err(error) => {
                controller.metrics.failed_passes.inc();
                warn!("{error:#}; trying again");
            }
        }
        // Lets a burst of reports share one pass. A pass looks at every member, so the pause grows with their number.
        tokio::time::sleep(Duration::from_millis(20) + Duration::from_micros(100) * announced.nodes.len() as u32).await;
        tokio::time::timeout(TICK, controller.changed.notified()).await.ok();
    }
}

/// Gives what it acted on.
async fn pass(controller: &Arc<Controller>) -> Result<Observed> {
    let _alone = controller.decide().await?;
    // One broker that cannot store a revocation must not hold up every cluster.
    if let Err(error) = fleet::finish_removals(controller).await {
        warn!("{error:#}; trying again");
    }
    let observed = controller.observe_clusters();
    controller.watches.keep(observed.clusters.values().filter(|cluster| cluster.live && !cluster.deleting));
    for cluster in observed.clusters.values() {
        for action in plan::advance(cluster, &observed) {
            carry_out(controller, cluster, &observed, action).await?;
        }
    }
    Ok(observed)
}

async fn carry_out(
    controller: &Arc<Controller>,
    cluster: &Arc<Cluster>,
    observed: &Observed,
    action: Action,
) -> Result<()> {
    let store = &controller.store;
    // The others take effect later, and say so themselves.
    let is_stored = matches!(action, Action::Assign(..) | Action::Record(_) | Action::Revoke(_) | Action::Forget);
    match action {
        Action::MarkNode(name, marks) => controller.watches.mark(cluster.uid, name, marks),
        Action::Drain(name) => controller.watches.drain(cluster.uid, name),
        Action::Uncordon(name) => controller.watches.uncordon(cluster.uid, name),
        Action::ListVolumes => controller.watches.list_volumes(cluster.uid),
        Action::RewriteSecrets => controller.watches.rewrite_secrets(cluster),
        Action::Snapshot(reason) => fleet::snapshots::begin(controller, cluster, reason),
        Action::DropSnapshot(id) => fleet::snapshots::remove(controller, &id).await?,
        Action::DeleteNode(name) => controller.watches.delete(cluster.uid, name),
        Action::RemoveEtcdMember { id, through } => {
            controller.etcds.remove(cluster.uid, id, through, observed.etcds[&cluster.uid].clone())
        }
        Action::Assign(name, assigned) => {
            store.assignments.put(&name, assigned).await?;
            fleet::deliver(controller, &name).await?;
        }
        Action::Drive(job) => drivers::begin(controller, cluster, job),
        Action::Revoke(name) => revoke(controller, observed, &name).await?,
        Action::Record(change) => record(controller, cluster, observed, change).await?,
        Action::Forget => {
            for name in cluster.members.keys() {
                revoke_if_removed(controller, cluster, observed, name).await?;
            }
            controller.snapshots.forget(cluster.uid);
            store.addons.remove(&cluster.uid).await?;
            store.clusters.remove(&cluster.name).await?;
            controller.events.emit(Event::new("deleted", "deleted").cluster(&cluster.name));
        }
    }
    if is_stored {
        controller.changed.notify_one();
    }
    Ok(())
}

async fn revoke_if_removed(
    controller: &Controller,
    cluster: &Cluster,
    observed: &Observed,
    name: &NodeName,
) -> Result<()> {
    match cluster.members[name].leaving {
        Some(Leaving::Removed) => revoke(controller, observed, name).await,
        _ => Ok(()),
    }
}

async fn revoke(controller: &Controller, observed: &Observed, name: &NodeName) -> Result<()> {
    let Some(node) = observed.nodes.get(name) else { return Ok(()) };
    fleet::revoke_node(controller, name, &node.record).await
}

pub async fn record(controller: &Controller, cluster: &Cluster, observed: &Observed, change: Change) -> Result<()> {
    if let Change::Drop(name) = &change {
        revoke_if_removed(controller, cluster, observed, name).await?;
    }
    controller.store.clusters.update(&cluster.name, |old| old.map(|old| change.apply(old))).await?;
    controller.watches.forget_volumes(cluster.uid);
    let event = match &change {
        Change::Live => Event::new("live", "the control plane is up"),
        Change::Drop(name) => Event::new("left", "it has left the cluster").node(name),
        Change::Confirm => Event::new("confirmed", "the nodes agree with the backup"),
        Change::BeginTurns(turns) => {
            let event = |name| Event::new("turn", "its turn in the rollout begins").node(name).cluster(&cluster.name);
            turns.iter().for_each(|(name, _)| controller.events.emit(event(name)));
            return Ok(());
        }
        Change::Machines(_, notes) => {
            for note in notes {
                let event =
                    Event::new(if note.node.is_some() { "machine" } else { "zone" }, &note.text).cluster(&cluster.name);
                controller.events.emit(note.node.iter().fold(event, Event::node));
            }
            return Ok(());
        }
        Change::Fail(name, _) => Event::new("stopped", "the rollout stops, and it is put back").node(name),
        Change::Uploaded(..) => Event::new("uploaded", "the cluster holds the manifest's settings"),
        Change::Maintained(name, _) => Event::new("maintained", "it has been maintained").node(name),
        Change::Rotate(Some(phase)) => Event::new("rotation", format!("{phase:?}")),
        Change::Rotate(None) => Event::new("rotation", "the old encryption key is retired"),
        Change::Restored => Event::new("restored", "the snapshot of etcd is restored"),
        Change::CallOff(_, what) => Event::new("called-off", first_line(what)),
        Change::Clear(_) | Change::ClaimEtcd(_) | Change::EndTurn(_) | Change::BeginUpload => return Ok(()),
    };
    controller.events.emit(event.cluster(&cluster.name));
    Ok(())
}

/// The states that events have told of, so that only changes are told.
#[derive(Default)]
struct Announced {
    nodes: HashMap<NodeName, NodePhase>,
    clusters: HashMap<Name, ClusterPhase>,
}

impl Announced {
    fn update(&mut self, controller: &Controller, observed: &Observed) {
        let old = std::mem::take(self);
        for name in controller.roster.newly_offline() {
            controller.events.emit(Event::new("offline", "its agent is offline").node(&name));
        }
        for cluster in observed.clusters.values() {
            let status = plan::status(cluster, observed);
            for node in status.nodes {
                if old.nodes.get(&node.name).is_some_and(|phase| *phase != node.phase)
                    && node.phase != NodePhase::Working
                {
                    controller
                        .events
                        .emit(Event::new("phase", format!("{:?}", node.phase)).node(&node.name).cluster(&cluster.name));
                }
                self.nodes.insert(node.name, node.phase);
            }
            if old.clusters.get(&cluster.name).is_some_and(|phase| *phase != status.phase) {
                controller.events.emit(Event::new("phase", format!("{:?}", status.phase)).cluster(&cluster.name));
            }
            self.clusters.insert(status.name, status.phase);
        }
    }
}
