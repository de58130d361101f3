//! The manifests that a cluster has had.

use slipway_installation::store::Store;
use slipway_messages::{
    Problem,
    values::{Name, Secret, digest},
};
use slipway_model::{
    api::history::{self, Applied, Get, List, Reveal, Summary},
    manifest::{self, Fields},
    plan::first_changes,
    records::Cluster,
};
use slipway_planner::History;
use tokio::task::block_in_place;

use super::{Api, Failure, Handle, clusters::find, not_found};

pub fn of(store: &Store, cluster: &Cluster) -> History {
    History::of(cluster, store.revisions.matching(|_, revision| revision.cluster_uid == cluster.uid).into_values())
}

/// One for each cluster, so that references do not show which secrets two of them share.
pub fn reference_key(store: &Store, cluster: &Cluster) -> Secret {
    if cluster.imported {
        imported_key(store, &cluster.name)
    } else {
        digest(&(&store.reference_key, cluster.uid)).into()
    }
}

/// By its name, since `import` gives out references before the cluster has a UID.
pub fn imported_key(store: &Store, name: &Name) -> Secret {
    digest(&(&store.reference_key, "imported", name)).into()
}

/// Under the cluster's lock, since an `apply` stores the record and then its revision.
async fn read(api: &Api, name: Option<Name>) -> Result<(Name, History), Failure> {
    let name = find(api, name.as_ref())?.name.clone();
    let _lock = api.store.lock_cluster(&name).await?;
    let history = of(&api.store, find(api, Some(&name))?.as_ref());
    Ok((name, history))
}

async fn applied(api: &Api, name: Option<Name>, number: Option<u64>, conceals: bool) -> Result<Applied, Failure> {
    let (cluster, history) = read(api, name).await?;
    let (oldest, newest) = (history.revisions[0].number, history.newest().number);
    let number = number.unwrap_or(newest);
    let revision = history.revisions.iter().find(|revision| revision.number == number).ok_or_else(|| {
        let help = format!("the oldest is {oldest}, and the newest {newest}; see `slipway history {cluster}`");
        not_found(Problem::new(format!("cluster {cluster} has no revision {number}")).help(help))
    })?;
    let known = find(api, Some(&cluster))?;
    let key = conceals.then(|| reference_key(&api.store, &known));
    let manifest = block_in_place(|| manifest::printed(&cluster, &revision.spec, key.as_ref()));
    Ok(Applied { cluster, revision: number, manifest })
}

impl Handle for Get {
    async fn handle(self, api: &Api, _: &Name) -> Result<Applied, Failure> {
        let mut applied = applied(api, self.cluster, self.revision, true).await?;
        if self.yaml {
            applied.manifest = block_in_place(|| slipway_cluster_api::yaml(&applied.manifest)).into();
        }
        Ok(applied)
    }
}

impl Handle for Reveal {
    async fn handle(self, api: &Api, _: &Name) -> Result<Applied, Failure> {
        applied(api, self.cluster, self.revision, false).await
    }
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<history::History, Failure> {
        let ((cluster, history), mut before) = (read(api, self.cluster).await?, None::<Fields>);
        let summaries = history.revisions.iter().map(|revision| {
            let fields = Fields::of(&revision.spec);
            let all = before.as_ref().map(|before| before.changes_to(&fields)).unwrap_or_default();
            let (changes, more_changes) = first_changes(all);
            before = Some(fields);
            Summary {
                revision: revision.number,
                author: revision.author.clone(),
                at: revision.at,
                changes,
                more_changes,
            }
        });
        Ok(history::History { cluster, revisions: block_in_place(|| summaries.collect()) })
    }
}
