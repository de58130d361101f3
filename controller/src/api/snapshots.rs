//! Snapshots of etcd.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, NodeName, Version};

use super::{Failure, Verb, clusters::find, not_found, not_now, rollouts::spell};
use crate::{
    controller::Controller,
    fleet, plan,
    store::upkeep::{Reason, Snapshot},
};

/// The newest so many are listed.
const MAX_LISTED: usize = 2000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub id: Name,
    pub cluster: Name,
    pub taken_at: Timestamp,
    pub reason: Reason,
    pub kubernetes_version: Version,
    pub size_bytes: u64,
    /// On the controller's machine.
    pub file: String,
}

fn summary(controller: &Controller, id: &Name, snapshot: &Snapshot) -> Summary {
    let Snapshot { cluster, taken_at, reason, kubernetes_version, size_bytes, sha256, .. } = snapshot.clone();
    let file = controller.snapshots.shelf.path(&sha256).display().to_string();
    Summary { id: id.clone(), cluster, taken_at, reason, kubernetes_version, size_bytes, file }
}

fn known(controller: &Controller, id: &Name) -> Result<std::sync::Arc<Snapshot>, Failure> {
    controller
        .store
        .snapshots
        .get(id)
        .ok_or_else(|| not_found(format!("there is no snapshot {id}\nhelp: see `slipway etcd list`")))
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Take {
    pub cluster: Option<Name>,
}

impl Verb for Take {
    const NAME: &str = "etcd-snapshot";
    const ABOUT: &str = "Take a snapshot of etcd, and answer when the controller has it: {cluster?}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("take a snapshot of {}", spell(&self.cluster)))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Summary, Failure> {
        let cluster = find(controller, self.cluster.as_ref())?;
        plan::may_order(&cluster, &controller.observe()).map_err(not_now)?;
        let (id, snapshot) = fleet::snapshots::take(controller, &cluster.name, Reason::Requested).await?;
        Ok(summary(controller, &id, &snapshot))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub cluster: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub snapshots: Vec<Summary>,
}

impl Verb for List {
    const NAME: &str = "etcd-list";
    const ABOUT: &str = "List the snapshots of etcd, oldest first: {cluster?}";
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        let all =
            controller.store.snapshots.matching(|_, own| self.cluster.as_ref().is_none_or(|name| *name == own.cluster));
        let newest = all.iter().skip(all.len().saturating_sub(MAX_LISTED));
        Ok(Listed { snapshots: newest.map(|(id, snapshot)| summary(controller, id, snapshot)).collect() })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remove {
    pub snapshot: Name,
}

impl Verb for Remove {
    const NAME: &str = "etcd-remove";
    const ABOUT: &str = "Erase a snapshot of etcd, and the retired keys that only it needed: {snapshot}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("remove the snapshot {}", self.snapshot))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Summary, Failure> {
        let _alone = controller.decide().await?;
        let snapshot = known(controller, &self.snapshot)?;
        let cluster = controller.store.clusters.get(&snapshot.cluster);
        if cluster.is_some_and(|cluster| cluster.restore.as_ref().is_some_and(|own| own.snapshot == self.snapshot)) {
            return Err(not_now(format!("{} is being restored", self.snapshot)));
        }
        fleet::snapshots::remove(controller, &self.snapshot).await?;
        Ok(summary(controller, &self.snapshot, &snapshot))
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Restore {
    pub snapshot: Name,
    /// The control planes that are gone for good.
    #[serde(default)]
    pub dead: BTreeSet<NodeName>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Restoring {
    pub snapshot: Summary,
    /// The control planes that get it.
    pub nodes: BTreeSet<NodeName>,
}

impl Verb for Restore {
    const NAME: &str = "etcd-restore";
    const ABOUT: &str = "Take a cluster back to a snapshot, with or without a quorum: {snapshot, dead?, dryRun?}";
    type Reply = Restoring;

    fn audit(&self) -> Option<String> {
        let dead: String = self.dead.iter().take(5).map(|name| format!(", {name} being dead")).collect();
        (!self.dry_run).then(|| format!("restore the snapshot {}{dead}", self.snapshot))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Restoring, Failure> {
        let snapshot = known(controller, &self.snapshot)?;
        let planes =
            find(controller, Some(&snapshot.cluster))?.control_planes().map(|(name, _)| name.clone()).collect();
        // So that it is known who is there now.
        fleet::survey_facts(controller, planes).await;
        let _alone = controller.decide().await?;
        let (old, observed) = (find(controller, Some(&snapshot.cluster))?, controller.observe());
        let summary = summary(controller, &self.snapshot, &*known(controller, &self.snapshot)?);
        if old.uid != snapshot.cluster_uid {
            return Err(not_now(format!(
                "{} is of an earlier cluster named {}, with other keys",
                summary.id, old.name
            )));
        } else if !std::path::Path::new(&summary.file).exists() {
            return Err(not_now(format!("its file is gone: {}", summary.file)));
        }
        plan::may_order(&old, &observed).map_err(not_now)?;
        let cluster = plan::restore(&old, (&summary.id, &snapshot), &self.dead, uuid::Uuid::new_v4(), &observed)
            .map_err(not_now)?;
        let nodes = cluster.restore.iter().flat_map(|restore| restore.members.clone()).collect();
        if !self.dry_run {
            for (name, node) in observed.nodes.iter().filter(|(name, _)| self.dead.contains(name)) {
                fleet::revoke_node(controller, name, &node.record).await?;
            }
            controller.store.clusters.put(&old.name, cluster).await?;
        }
        Ok(Restoring { snapshot: summary, nodes })
    }
}
