//! etcd: its snapshots and its upkeep.

use anyhow::Context;
use slipway_messages::{
    Problem,
    values::{Name, NodeName, Sha256},
};
use slipway_model::{
    api::snapshots::{
        Defragment, Defragmenting, Export, Exported, Founding, Import, List, Listed, Remove, RemoveStray, Restore,
        Restoring, Stray, Summary, Take,
    },
    plan::Plan,
    records::{Cluster, Reason, Snapshot, SnapshotSource, VmPhase},
};
use slipway_planner::{self as planner, Cancellation, Intent, Order};
use uuid::Uuid;

use super::{Api, Failure, Handle, bad_request, clusters::find, not_found, not_now, orders::Ordering};
use crate::{clusters::Scope, fleet};

/// So many are in one page.
const MAX_LISTED: usize = 2000;

const MAX_STRAYS: usize = 1000;

fn summary(api: &Api, id: &Name, snapshot: &Snapshot) -> Summary {
    let Snapshot { source, reason, size_bytes, sha256, proven, .. } = snapshot.clone();
    let SnapshotSource { cluster, taken_at, kubernetes_version, .. } = source;
    let file = api.clusters.snapshots.blobs.path(&sha256).display().to_string();
    Summary { id: id.clone(), cluster, taken_at, reason, kubernetes_version, size_bytes, proven, file }
}

fn known(api: &Api, id: &Name) -> Result<std::sync::Arc<Snapshot>, Failure> {
    api.store
        .snapshots
        .get(id)
        .ok_or_else(|| not_found(Problem::new(format!("there is no snapshot {id}")).help("see `slipway etcd list`")))
}

impl Handle for Take {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        let cluster = find(api, self.cluster.as_ref())?;
        planner::admit(&cluster, Intent::Snapshot, &api.clusters.observe(&cluster.name, Scope::Members))
            .map_err(not_now)?;
        let (id, snapshot) = api.clusters.snapshots.take(&cluster.name, Reason::Requested).await?;
        Ok(summary(api, &id, &snapshot))
    }
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        let all = api
            .store
            .snapshots
            .matching(|_, snapshot| self.cluster.as_ref().is_none_or(|name| *name == snapshot.source.cluster));
        let (page, next) = newest_before(all.keys(), self.after.as_ref());
        let is_whole = self.cluster.is_none() && self.after.is_none();
        let strays = is_whole.then(|| api.clusters.snapshots.strays()).into_iter().flatten().take(MAX_STRAYS);
        let strays = strays.map(|(sha256, found)| {
            let file = api.clusters.snapshots.blobs.path(&sha256).display().to_string();
            Stray { sha256, size_bytes: found.len(), file }
        });
        Ok(Listed {
            strays: strays.collect(),
            snapshots: page.into_iter().map(|id| summary(api, id, &all[id])).collect(),
            next,
        })
    }
}

impl Handle for Remove {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        let snapshot = known(api, &self.snapshot)?;
        let _lock = api.store.lock_cluster(&snapshot.source.cluster).await?;
        let cluster = api.store.clusters.get(&snapshot.source.cluster);
        let restore = cluster.as_ref().and_then(|cluster| cluster.restore.as_ref());
        let mut restores = std::iter::successors(restore, |restore| restore.undo.as_ref()?.restore.as_ref());
        if restores.any(|restore| restore.snapshot == self.snapshot) {
            return Err(not_now(format!("{} is being restored", self.snapshot)));
        }
        api.clusters.snapshots.remove(&self.snapshot).await?;
        Ok(summary(api, &self.snapshot, &snapshot))
    }
}

impl Handle for RemoveStray {
    async fn handle(self, api: &Api, _: &Name) -> Result<Self, Failure> {
        match api.clusters.snapshots.erase_unless_named(&self.sha256)? {
            true => Ok(self),
            false => Err(no_stray(&self.sha256)),
        }
    }
}

impl Handle for Defragment {
    async fn handle(self, api: &Api, user: &Name) -> Result<Defragmenting, Failure> {
        let cluster = find(api, self.cluster.as_ref())?.name.clone();
        let (decision, _) =
            Ordering { dry_run: self.dry_run, ..Ordering::new(&cluster, user) }.give(api, Order::Defragment).await?;
        let work = decision.record().and_then(|cluster| cluster.defragmentation.clone());
        Ok(Defragmenting { cluster, nodes: work.map(|work| work.left).unwrap_or_default() })
    }
}

impl Handle for Export {
    async fn handle(self, api: &Api, _: &Name) -> Result<Exported, Failure> {
        Ok(Exported { record: serde_json::json!(*known(api, &self.snapshot)?).to_string().into() })
    }
}

impl Handle for Import {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        let snapshots = &api.clusters.snapshots;
        if !snapshots.strays().contains_key(&self.sha256) {
            return Err(no_stray(&self.sha256));
        }
        let snapshot = snapshots.examine_stray(&self.sha256).map_err(|error| bad_request(format!("{error:#}")))?;
        let (name, uid) = (&snapshot.source.cluster, snapshot.source.cluster_uid);
        match api.store.clusters.get(name) {
            None => return Err(not_now(format!("it is of a cluster named {name}, and there is none"))),
            Some(cluster) if cluster.uid != uid => {
                return Err(not_now(format!("it is of another cluster named {name}, with other keys")));
            }
            Some(_) => {}
        }
        let id = snapshots.record(&snapshot).await?;
        Ok(summary(api, &id, &snapshot))
    }
}

fn no_stray(sha256: &Sha256) -> Failure {
    not_found(Problem::new(format!("there is no stray file {sha256}")).help("see `slipway etcd list`"))
}

impl Handle for Restore {
    async fn handle(self, api: &Api, user: &Name) -> Result<Restoring, Failure> {
        let snapshot = known(api, &self.snapshot)?;
        let (cluster, summary) = (find(api, Some(&snapshot.source.cluster))?, summary(api, &self.snapshot, &snapshot));
        let members = |cluster: &Cluster| cluster.restore.iter().flat_map(|restore| restore.members.clone()).collect();
        let ordering = Ordering { dry_run: self.dry_run, ..Ordering::new(&cluster.name, user) };
        if self.cancel {
            if self.dry_run || !self.dead.is_empty() || self.onto.is_some() {
                return Err(bad_request("with cancel, give only the snapshot"));
            }
            ordering.give(api, Order::Cancel(Cancellation::Restore(self.snapshot))).await?;
            return Ok(Restoring { snapshot: summary, nodes: members(&cluster), founding: None });
        } else if !std::path::Path::new(&summary.file).exists() {
            return Err(not_now(format!("its file is gone: {}", summary.file)));
        }
        api.clusters
            .snapshots
            .verify(&snapshot)
            .map_err(|error| not_now(format!("cannot read {}: {error:#}", summary.file)))?;
        if cluster.takeover.is_some() {
            ensure_readable(api, &cluster, &snapshot).await?;
        }
        // A controller that has just started takes half a minute to know who is offline.
        let is_unknown = |name: &NodeName| {
            cluster.members.contains_key(name) && api.fleet.roster.presence(name) == slipway_planner::Presence::Unknown
        };
        for _ in (0..60).take_while(|_| self.dead.iter().any(is_unknown)) {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        // So that it is known who is there now, and with which disks.
        let is_asked = |name: &NodeName| {
            api.store.cluster_of(name).is_none_or(|own| own.uid == cluster.uid && own.members[name].is_control_plane())
        };
        let survey =
            Some(fleet::survey_facts(&api.fleet, api.store.nodes.all().into_keys().filter(is_asked).collect()).await);
        let order = Order::Restore { id: self.snapshot, dead: self.dead, onto: self.onto, token: Uuid::new_v4() };
        let (decision, _) = Ordering { survey, ..ordering }.give(api, order).await?;
        let record = decision.record().context("a restore has a record")?;
        let founding = decision.plan.clone().map(|plan| founding(&cluster, record, plan));
        Ok(Restoring { snapshot: summary, nodes: members(record), founding })
    }
}

/// Until a cluster is converted, a restore leaves its own keys for Secrets as they are.
async fn ensure_readable(api: &Api, cluster: &Cluster, snapshot: &Snapshot) -> Result<(), Failure> {
    let needed = snapshot.source.encryption_keys.iter().find(|key| key.is_found());
    let is_online = |name: &&NodeName| api.fleet.roster.presence(name) == slipway_planner::Presence::Online;
    let held = match cluster.control_planes().map(|(name, _)| name).find(is_online) {
        None => None,
        Some(name) if cluster.is_as_found() => fleet::inspection::encryption_key(&api.fleet, name).await.ok(),
        Some(_) => cluster.keys.encryption_keys.first().cloned(),
    };
    if needed.zip(held.as_ref()).is_some_and(|(needed, held)| needed != held) {
        let help = "give the API servers the encryption.yaml of `slipway etcd export`; or convert the cluster first";
        return Err(not_now(Problem::new("its Secrets are under other keys than the cluster has now").help(help)));
    }
    Ok(())
}

fn founding(old: &Cluster, new: &Cluster, plan: Plan) -> Founding {
    let (spec, machines) = (&new.spec, &new.provisioned.machines);
    let is_driven = spec.infrastructure.is_some() && spec.control_plane.machines.is_some();
    let lacking = usize::from(spec.control_plane.replicas()).saturating_sub(new.control_planes().count());
    let is_deleted = |name: &&NodeName| machines.get(*name).is_some_and(|vm| vm.phase == VmPhase::Ending);
    Founding {
        plan,
        new_machines: if is_driven { lacking } else { 0 },
        deleted_machines: old.control_planes().map(|(name, _)| name).filter(is_deleted).cloned().collect(),
        moves_endpoint: spec.endpoint.is_none(),
        own_endpoint: (spec.endpoint.is_some() && spec.vip().is_none() && !is_driven).then(|| new.endpoint()),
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
