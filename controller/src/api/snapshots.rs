//! Snapshots of etcd.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, NodeName, Sha256, Version};

use super::{Failure, Verb, clusters::find, not_found, not_now, rollouts::spell};
use crate::{
    controller::Controller,
    fleet, plan, reconcile,
    store::upkeep::{Reason, Snapshot},
};

/// So many are in one page.
const MAX_LISTED: usize = 2000;
const MAX_STRAYS: usize = 1000;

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
    pub after: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub snapshots: Vec<Summary>,
    /// Set if there are older ones. Given as `after`, it asks for those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<Name>,
    /// Up to 1000 files of snapshots that no record names. They are in the first page, unless it is for one cluster.
    pub strays: Vec<Stray>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stray {
    pub sha256: Sha256,
    pub size_bytes: u64,
    /// On the controller's machine.
    pub file: String,
}

impl Verb for List {
    const NAME: &str = "etcd-list";
    const ABOUT: &str = "List the newest snapshots of etcd, oldest first: {cluster?, after?}";
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        let all =
            controller.store.snapshots.matching(|_, own| self.cluster.as_ref().is_none_or(|name| *name == own.cluster));
        let (page, next) = newest_before(all.keys(), self.after.as_ref());
        let is_whole = self.cluster.is_none() && self.after.is_none();
        let strays = is_whole.then(|| fleet::snapshots::strays(controller)).into_iter().flatten().take(MAX_STRAYS);
        let strays = strays.map(|(sha256, found)| {
            let file = controller.snapshots.shelf.path(&sha256).display().to_string();
            Stray { sha256, size_bytes: found.len(), file }
        });
        Ok(Listed {
            strays: strays.collect(),
            snapshots: page.into_iter().map(|id| summary(controller, id, &all[id])).collect(),
            next,
        })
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
        let restore = cluster.as_ref().and_then(|cluster| cluster.restore.as_ref());
        let mut restores = std::iter::successors(restore, |restore| restore.undo.as_ref()?.restore.as_ref());
        if restores.any(|restore| restore.snapshot == self.snapshot) {
            return Err(not_now(format!("{} is being restored", self.snapshot)));
        }
        fleet::snapshots::remove(controller, &self.snapshot).await?;
        Ok(summary(controller, &self.snapshot, &snapshot))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveStray {
    pub sha256: Sha256,
}

impl Verb for RemoveStray {
    const NAME: &str = "etcd-remove-stray";
    const ABOUT: &str = "Erase the file of a snapshot that no record names: {sha256}";
    type Reply = Self;

    fn audit(&self) -> Option<String> {
        Some(format!("erase the stray snapshot {}", self.sha256))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Self, Failure> {
        match fleet::snapshots::erase_unless_named(controller, &self.sha256)? {
            true => Ok(self),
            false => Err(not_found(format!("there is no stray file {}\nhelp: see `slipway etcd list`", self.sha256))),
        }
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
    /// Calls off the restore of this snapshot, instead.
    #[serde(default)]
    pub cancel: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Restoring {
    pub snapshot: Summary,
    /// The control planes that get it.
    pub nodes: BTreeSet<NodeName>,
}

impl Verb for Restore {
    const NAME: &str = "etcd-restore";
    const ABOUT: &str =
        "Take a cluster back to a snapshot, with or without a quorum: {snapshot, dead?, dryRun?, cancel?}";
    type Reply = Restoring;

    fn audit(&self) -> Option<String> {
        let dead: String = self.dead.iter().take(5).map(|name| format!(", {name} being dead")).collect();
        let what = if self.cancel { "call off the restore of" } else { "restore" };
        (!self.dry_run).then(|| format!("{what} the snapshot {}{dead}", self.snapshot))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Restoring, Failure> {
        let snapshot = known(controller, &self.snapshot)?;
        if self.cancel {
            return self.call_off(controller, &snapshot).await;
        }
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

impl Restore {
    async fn call_off(self, controller: &Controller, snapshot: &Snapshot) -> Result<Restoring, Failure> {
        if self.dry_run || !self.dead.is_empty() {
            return Err(super::bad_request("with cancel, give only the snapshot"));
        }
        let _alone = controller.decide().await?;
        let cluster = find(controller, Some(&snapshot.cluster))?;
        let change = plan::cancel_restore(&cluster, &self.snapshot).map_err(not_now)?;
        reconcile::record(controller, &cluster, &controller.observe(), change).await?;
        let nodes = cluster.restore.iter().flat_map(|restore| restore.members.clone()).collect();
        Ok(Restoring { snapshot: summary(controller, &self.snapshot, snapshot), nodes })
    }
}

/// One page of these ids, which are in the order of their times, and the `after` of the page of older ones.
fn newest_before<'a>(ids: impl Iterator<Item = &'a Name>, after: Option<&Name>) -> (Vec<&'a Name>, Option<Name>) {
    let mut older: Vec<_> = ids.filter(|id| after.is_none_or(|after| *id < after)).collect();
    let page = older.split_off(older.len().saturating_sub(MAX_LISTED));
    let next = older.first().and(page.first()).map(|id| (*id).clone());
    (page, next)
}

#[test]
fn the_pages_reach_the_oldest_snapshot() {
    let ids: Vec<Name> = (0..2 * MAX_LISTED + 1).map(|number| format!("{number:05}").parse().unwrap()).collect();
    let (mut seen, mut after) = (Vec::new(), None);
    for size in [MAX_LISTED, MAX_LISTED, 1] {
        let (page, next) = newest_before(ids.iter(), after.as_ref());
        assert_eq!(page.len(), size);
        (seen, after) = ([page, seen].concat(), next);
    }
    assert_eq!((seen, after), (ids.iter().collect(), None));
}
