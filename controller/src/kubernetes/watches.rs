//! Watches each live cluster's Nodes, and does what the planner asks of its API server.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
    runtime::watcher::{self, Event},
};
use serde_json::json;
use slipway_messages::values::NodeName;
use tokio::{sync::Notify, task::JoinHandle};
use uuid::Uuid;

use super::client::PATIENCE;
use crate::{
    broker::UserRole,
    plan::{ApiView, Drain, KubeNode, MarkError, Marks, Storage},
    store::{made::VmPhase, records::Cluster},
};

/// The controller's own certificate is replaced at half of this.
const CERTIFICATE_LIFE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Watches {
    state: Arc<Mutex<State>>,
    changed: Arc<Notify>,
}

#[derive(Default)]
struct State {
    tasks: BTreeMap<Uuid, JoinHandle<()>>,
    clients: BTreeMap<Uuid, Client>,
    drains: BTreeMap<NodeName, Drain>,
    views: BTreeMap<Uuid, Arc<ApiView>>,
    mark_errors: BTreeMap<NodeName, MarkError>,
    /// The Nodes that a request is under way for.
    busy: BTreeSet<NodeName>,
    listing: BTreeSet<Uuid>,
    rewriting: BTreeSet<Uuid>,
    rewrites: BTreeMap<Uuid, Result<String, String>>,
}

impl Watches {
    pub fn new(changed: Arc<Notify>) -> Self {
        Self { state: Arc::default(), changed }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics with this lock")
    }

    pub fn views(&self) -> (BTreeMap<Uuid, Arc<ApiView>>, BTreeMap<NodeName, MarkError>) {
        let state = self.state();
        (state.views.clone(), state.mark_errors.clone())
    }

    /// Watches these clusters, and no others.
    pub fn keep<'a>(&self, clusters: impl Iterator<Item = &'a Arc<Cluster>>) {
        let wanted: BTreeMap<Uuid, &Arc<Cluster>> = clusters.map(|cluster| (cluster.uid, cluster)).collect();
        let mut state = self.state();
        state.tasks.extract_if(.., |uid, _| !wanted.contains_key(uid)).for_each(|(_, task)| task.abort());
        state.clients.retain(|uid, _| wanted.contains_key(uid));
        state.drains.retain(|name, _| {
            let is_leaving =
                |cluster: &Cluster| cluster.members.get(name).is_some_and(|member| member.leaving.is_some());
            wanted.values().any(|cluster| is_leaving(cluster) || cluster.rollout.turns.contains_key(name))
        });
        state.rewrites.retain(|uid, _| wanted.get(uid).is_some_and(|cluster| cluster.rotation.is_some()));
        state.views.retain(|uid, _| wanted.contains_key(uid));
        for (uid, cluster) in wanted {
            let is_parting = cluster.members.values().any(|member| member.leaving.is_some())
                || cluster.made.machines.values().any(|vm| vm.phase == VmPhase::Ending);
            let is_listed = |view: &&mut Arc<ApiView>| view.storage.is_some() || view.storage_error.is_some();
            if let Some(view) = state.views.get_mut(&uid).filter(|_| !is_parting).filter(is_listed).map(Arc::make_mut) {
                (view.storage, view.storage_error) = (None, None);
            }
            state.tasks.entry(uid).or_insert_with(|| tokio::spawn(self.clone().watch_for_ever(cluster.clone())));
        }
    }

    async fn watch_for_ever(self, cluster: Arc<Cluster>) {
        loop {
            if let Ok(Err(error)) = tokio::time::timeout(CERTIFICATE_LIFE / 2, self.watch(&cluster)).await {
                self.update(cluster.uid, |view| {
                    if view.error.replace(error.root_cause().to_string()).is_none() {
                        view.failing_since = Timestamp::now();
                    }
                });
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    async fn watch(&self, cluster: &Cluster) -> Result<()> {
        let client =
            super::connect(&super::kubeconfig(cluster, "controller", UserRole::Admin, CERTIFICATE_LIFE)?).await?;
        self.state().clients.insert(cluster.uid, client.clone());
        let nodes: Api<Node> = Api::all(client);

        // A short watch notices sooner that its server has gone without a word.
        let mut events = std::pin::pin!(watcher::watcher(nodes, watcher::Config::default().timeout(30)));
        let mut listed = BTreeMap::new();
        while let Some(event) = events.next().await {
            match event? {
                Event::Init => listed.clear(),
                Event::InitApply(node) => drop(listed.insert(node.name_any(), digest(node))),
                Event::InitDone => {
                    self.update(cluster.uid, |view| (view.error, view.nodes) = (None, std::mem::take(&mut listed)))
                }
                Event::Apply(node) => {
                    self.update(cluster.uid, |view| drop(view.nodes.insert(node.name_any(), digest(node))))
                }
                Event::Delete(node) => self.update(cluster.uid, |view| drop(view.nodes.remove(&node.name_any()))),
            }
        }
        Ok(())
    }

    fn update(&self, cluster: Uuid, change: impl FnOnce(&mut ApiView)) {
        change(Arc::make_mut(self.state().views.entry(cluster).or_default()));
        self.changed.notify_one();
    }

    /// None if a request for this Node is under way.
    fn begin(&self, cluster: Uuid, name: &NodeName) -> Option<Client> {
        let mut state = self.state();
        state.clients.get(&cluster).cloned().filter(|_| state.busy.insert(name.clone()))
    }

    /// After a pause, since the planner asks again for as long as there is more to do.
    async fn end(&self, name: &NodeName) {
        tokio::time::sleep(Duration::from_millis(500)).await;
        self.state().busy.remove(name);
        self.changed.notify_one();
    }

    pub fn drains(&self) -> BTreeMap<NodeName, Drain> {
        self.state().drains.clone()
    }

    /// Starts one round, and returns at once.
    pub fn drain(&self, cluster: Uuid, name: NodeName) {
        let (Some(client), watches) = (self.begin(cluster, &name), self.clone()) else { return };
        let begun = Drain { since: Timestamp::now(), at: Timestamp::now(), waiting_for: Some("its pods".into()) };
        self.state().drains.entry(name.clone()).or_insert(begun);
        tokio::spawn(async move {
            let round = tokio::time::timeout(PATIENCE * 6, super::drain::round(&client, &name)).await;
            let waiting_for = round
                .map_err(anyhow::Error::from)
                .flatten()
                .unwrap_or_else(|error| Some(error.root_cause().to_string()));
            watches
                .state()
                .drains
                .entry(name.clone())
                .and_modify(|drain| (drain.waiting_for, drain.at) = (waiting_for, Timestamp::now()));
            watches.end(&name).await;
        });
    }

    /// Returns at once. The watch shows the result.
    pub fn uncordon(&self, cluster: Uuid, name: NodeName) {
        let (Some(nodes), watches) = (self.begin(cluster, &name).map(Api::<Node>::all), self.clone()) else { return };
        tokio::spawn(async move {
            match tokio::time::timeout(PATIENCE, super::drain::uncordon(&nodes, &name)).await {
                Ok(Ok(_)) => drop(watches.state().drains.remove(&name)),
                Ok(Err(error)) => tracing::warn!("cannot uncordon {name}: {error}"),
                Err(_) => {}
            }
            watches.end(&name).await;
        });
    }

    /// Returns at once. The view shows the result.
    pub fn list_volumes(&self, cluster: Uuid) {
        let Some(client) = self.client(cluster).filter(|_| self.state().listing.insert(cluster)) else { return };
        let watches = self.clone();
        tokio::spawn(async move {
            let listed = super::storage::list(&client).await;
            watches.update(cluster, |view| view.note_storage(listed));
            tokio::time::sleep(Duration::from_secs(1)).await;
            watches.state().listing.remove(&cluster);
            watches.changed.notify_one();
        });
    }

    /// So that a node whose time to leave has just come is judged by a new list.
    pub fn forget_volumes(&self, cluster: Uuid) {
        if let Some(view) = self.state().views.get_mut(&cluster).filter(|view| view.storage.is_some()) {
            Arc::make_mut(view).storage = None;
        }
    }

    pub fn client(&self, cluster: Uuid) -> Option<Client> {
        self.state().clients.get(&cluster).cloned()
    }

    pub fn rewrites(&self) -> BTreeMap<Uuid, Result<String, String>> {
        self.state().rewrites.clone()
    }

    /// Returns at once. [`Self::rewrites`] shows the result.
    pub fn rewrite_secrets(&self, cluster: &Cluster) {
        let (uid, mark, watches) = (cluster.uid, cluster.rewrite_mark(), self.clone());
        let Some(client) = self.client(uid).filter(|_| self.state().rewriting.insert(uid)) else { return };
        tokio::spawn(async move {
            // An API server has just restarted, and the virtual address may still be on its way.
            let mut result = super::secrets::rewrite(&client).await;
            for _ in 0..5 {
                if result.is_err() {
                    tokio::time::sleep(Duration::from_secs(3)).await;
                    result = super::secrets::rewrite(&client).await;
                }
            }
            watches.state().rewrites.insert(uid, result.map(|()| mark).map_err(|error| format!("{error:#}")));
            watches.changed.notify_one();
            tokio::time::sleep(Duration::from_secs(1)).await;
            watches.state().rewriting.remove(&uid);
        });
    }

    /// Returns at once. The watch shows the result.
    pub fn delete(&self, cluster: Uuid, name: NodeName) {
        let (Some(nodes), watches) = (self.begin(cluster, &name).map(Api::<Node>::all), self.clone()) else { return };
        // A late request must not hit the Node of a machine that has joined since.
        let uid = self.state().views.get(&cluster).and_then(|view| view.nodes.get(name.as_str())?.uid.clone());
        let that_one = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
        tokio::spawn(async move {
            if let Ok(Err(error)) = tokio::time::timeout(PATIENCE, nodes.delete(name.as_str(), &that_one)).await {
                tracing::warn!("cannot delete the Node {name}: {error}");
            }
            watches.end(&name).await;
        });
    }

    /// Returns at once: a slow API server must not hold up other clusters. The watch shows the result.
    pub fn mark(&self, cluster: Uuid, name: NodeName, marks: Marks) {
        let Some(nodes) = self.begin(cluster, &name).map(Api::<Node>::all) else { return };
        let Marks { labels, annotations, taints, pod_ranges, resource_version } = marks;
        let mut patch = json!({"metadata": {"resourceVersion": resource_version, "labels": labels, "annotations": annotations}, "spec": {"taints": taints}});
        if let Some(range) = pod_ranges.first() {
            (patch["spec"]["podCIDR"], patch["spec"]["podCIDRs"]) = (json!(range), json!(pod_ranges));
        }
        let watches = self.clone();
        tokio::spawn(async move {
            let result = tokio::time::timeout(
                PATIENCE,
                nodes.patch(name.as_str(), &PatchParams::default(), &Patch::Merge(patch)),
            )
            .await;
            let mut state = watches.state();
            state.busy.remove(&name);
            let (refused, message) = match result {
                Ok(Ok(_)) => return drop(state.mark_errors.remove(&name)),
                // The newer Node may have been seen while this was under way.
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => return watches.changed.notify_one(),
                Ok(Err(kube::Error::Api(status))) => ([400, 403, 422].contains(&status.code), status.message),
                Ok(Err(error)) => (false, error.to_string()),
                Err(_) => (false, format!("no answer within {} s", PATIENCE.as_secs())),
            };
            state.mark_errors.insert(name, MarkError { refused, message });
        });
    }
}

impl ApiView {
    pub fn note_storage(&mut self, listed: Result<Storage>) {
        let since = self.storage_error.take().map_or_else(Timestamp::now, |(since, _)| since);
        self.storage_error = listed.as_ref().err().map(|error| (since, format!("{error:#}")));
        self.storage = listed.ok().map(Arc::new);
    }
}

pub(super) fn digest(node: Node) -> Arc<KubeNode> {
    let (spec, conditions) =
        (node.spec.unwrap_or_default(), node.status.and_then(|status| status.conditions).unwrap_or_default());
    let ready = conditions.into_iter().find(|condition| condition.type_ == "Ready").unwrap_or_default();
    Arc::new(KubeNode {
        uid: node.metadata.uid,
        ready: ready.status == "True",
        reason: ready.message.unwrap_or_default(),
        since: ready.last_transition_time.map(|time| time.0).unwrap_or_default(),
        cordoned: node.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(super::drain::CORDONED)),
        labels: node.metadata.labels.unwrap_or_default(),
        annotations: node.metadata.annotations.unwrap_or_default(),
        taints: spec.taints.unwrap_or_default(),
        pod_range: spec.pod_cidr,
        provider_id: spec.provider_id,
        resource_version: node.metadata.resource_version.unwrap_or_default(),
    })
}
