//! Looks at each cluster's etcd while a control plane is to come, go or restart, and removes members, through the agents.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures::future::join_all;
use jiff::Timestamp;
use slipway_messages::{etcd, link::verb, values::NodeName};
use tracing::warn;
use uuid::Uuid;

use crate::{
    controller::Controller,
    events::Event,
    plan::EtcdView,
    store::{records::Cluster, upkeep::Roll},
};

const INTERVAL: Duration = Duration::from_millis(500);
/// Longer than the agent's own, twice over.
const PATIENCE: Duration = Duration::from_secs(7);
/// Bounds what an agent can claim.
const MAX_MEMBERS: usize = 64;

#[derive(Default)]
pub struct Etcds(Mutex<State>);

#[derive(Default)]
struct State {
    views: BTreeMap<Uuid, Arc<EtcdView>>,
    removals: BTreeMap<Uuid, Removal>,
}

struct Removal {
    id: u64,
    through: NodeName,
    /// What the planner decided on. If etcd looks otherwise by now, it decides again.
    decided_on: Arc<EtcdView>,
}

impl Etcds {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics with this lock")
    }

    pub fn views(&self) -> BTreeMap<Uuid, Arc<EtcdView>> {
        self.state().views.clone()
    }

    /// Returns at once. A later view shows the result.
    pub fn remove(&self, cluster: Uuid, id: u64, through: NodeName, decided_on: Arc<EtcdView>) {
        self.state().removals.insert(cluster, Removal { id, through, decided_on });
    }
}

pub async fn watch(controller: &Controller) {
    let is_settled =
        |name: &NodeName| controller.store.assignments.get(name).is_some_and(|own| own.stage.roll == Roll::Settled);
    loop {
        let mut clusters = controller.store.clusters.matching(|_, cluster| cluster.live && !cluster.deleting);
        clusters.retain(|_, cluster| {
            cluster.control_planes().any(|(name, member)| member.leaving.is_some() || !is_settled(name))
        });
        let views =
            join_all(clusters.values().map(async |cluster| (cluster.uid, tend(controller, cluster).await))).await;
        let views: BTreeMap<_, _> = views.into_iter().collect();
        if std::mem::replace(&mut controller.etcds.state().views, views.clone()) != views {
            controller.changed.notify_one();
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn tend(controller: &Controller, cluster: &Cluster) -> Arc<EtcdView> {
    let view = look(controller, cluster).await;
    let removal = controller.etcds.state().removals.remove(&cluster.uid);
    let Some(Removal { id, through, .. }) = removal.filter(|removal| *removal.decided_on == view) else {
        return Arc::new(view);
    };
    match ask(controller, &through, etcd::Request::Remove { id }).await {
        Ok(_) => controller
            .events
            .emit(Event::new("etcd", format!("removed the member {id:x} of etcd")).cluster(&cluster.name)),
        Err(error) => warn!("cluster {}: the member {id:x} of etcd may not have been removed: {error}", cluster.name),
    }
    controller.changed.notify_one();
    Arc::new(look(controller, cluster).await)
}

pub async fn look(controller: &Controller, cluster: &Cluster) -> EtcdView {
    let asking = cluster
        .control_planes()
        .map(async |(name, member)| (name, member, ask(controller, name, etcd::Request::Members).await));
    let (mut view, mut lists) =
        (EtcdView { epoch: cluster.etcd_epoch, since: Timestamp::now(), ..EtcdView::default() }, Vec::new());
    for (name, member, answer) in join_all(asking).await {
        match answer {
            Ok(members) => {
                view.healthy.insert(member.address(), name.clone());
                lists.push(members);
            }
            Err(why) => drop(view.failures.insert(name.clone(), why.chars().take(300).collect())),
        }
    }
    // Lists that differ were read on either side of a change, and say nothing yet.
    lists.dedup();
    if let [members] = &lists[..] {
        view.members = members.iter().take(MAX_MEMBERS).cloned().collect();
    }
    let members = &view.members;
    let is_known =
        |found: &&etcd::Member| cluster.control_planes().any(|(_, own)| found.address == Some(own.address()));
    view.strangers = members.iter().filter(|found| !is_known(found)).map(|found| found.id).collect();
    view.failures.retain(|name, _| {
        members.is_empty() || members.iter().any(|member| member.address == Some(cluster.members[name].address()))
    });
    if let Some(old) = controller.etcds.state().views.get(&cluster.uid).filter(|old| old.healthy == view.healthy) {
        view.since = old.since;
    }
    view
}

async fn ask(controller: &Controller, name: &NodeName, request: etcd::Request) -> etcd::Reply {
    super::ask(controller, name, verb::ETCD, &request, PATIENCE).await
}
