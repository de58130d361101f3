//! Watches each live cluster's Nodes, and marks them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Config, ResourceExt,
    api::{Patch, PatchParams},
    config::Kubeconfig,
    runtime::watcher::{self, Event},
};
use serde_json::json;
use slipway_messages::values::NodeName;
use tokio::{sync::Notify, task::JoinHandle};
use uuid::Uuid;

use crate::{
    plan::{ApiView, KubeNode, MarkError, Marks},
    store::records::Cluster,
};

/// The controller's own certificate is replaced at half of this.
const CERTIFICATE_LIFE: Duration = Duration::from_secs(24 * 3600);
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Watches {
    state: Arc<Mutex<State>>,
    changed: Arc<Notify>,
}

#[derive(Default)]
struct State {
    tasks: BTreeMap<Uuid, JoinHandle<()>>,
    clients: BTreeMap<Uuid, Api<Node>>,
    views: BTreeMap<Uuid, Arc<ApiView>>,
    mark_errors: BTreeMap<NodeName, MarkError>,
    marking: std::collections::BTreeSet<NodeName>,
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
        state.views.retain(|uid, _| wanted.contains_key(uid));
        for (uid, cluster) in wanted {
            state.tasks.entry(uid).or_insert_with(|| tokio::spawn(self.clone().watch_for_ever(cluster.clone())));
        }
    }

    async fn watch_for_ever(self, cluster: Arc<Cluster>) {
        loop {
            if let Ok(Err(error)) = tokio::time::timeout(CERTIFICATE_LIFE / 2, self.watch(&cluster)).await {
                self.update(cluster.uid, |view| view.error = Some(error.root_cause().to_string()));
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        }
    }

    async fn watch(&self, cluster: &Cluster) -> Result<()> {
        let kubeconfig = Kubeconfig::from_yaml(super::kubeconfig(cluster, "controller", CERTIFICATE_LIFE)?.expose())?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        // The nodes' network is reached directly, whatever proxy the environment names for the internet.
        (config.proxy_url, config.connect_timeout) = (None, Some(PATIENCE));
        let nodes: Api<Node> = Api::all(Client::try_from(config)?);
        self.state().clients.insert(cluster.uid, nodes.clone());

        // A short watch notices sooner that its server has gone without a word.
        let mut events = std::pin::pin!(watcher::watcher(nodes, watcher::Config::default().timeout(30)));
        let mut listed = BTreeMap::new();
        while let Some(event) = events.next().await {
            match event? {
                Event::Init => listed.clear(),
                Event::InitApply(node) => drop(listed.insert(node.name_any(), digest(node))),
                Event::InitDone => {
                    self.update(cluster.uid, |view| *view = ApiView { error: None, nodes: std::mem::take(&mut listed) })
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

    /// Returns at once: a slow API server must not hold up other clusters. The watch shows the result.
    pub fn mark(&self, cluster: Uuid, name: NodeName, marks: Marks) {
        let Some(nodes) = self.state().clients.get(&cluster).cloned() else { return };
        if !self.state().marking.insert(name.clone()) {
            return;
        }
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
            state.marking.remove(&name);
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

fn digest(node: Node) -> Arc<KubeNode> {
    let (spec, conditions) =
        (node.spec.unwrap_or_default(), node.status.and_then(|status| status.conditions).unwrap_or_default());
    let ready = conditions.into_iter().find(|condition| condition.type_ == "Ready").unwrap_or_default();
    Arc::new(KubeNode {
        ready: ready.status == "True",
        reason: ready.message.unwrap_or_default(),
        labels: node.metadata.labels.unwrap_or_default(),
        annotations: node.metadata.annotations.unwrap_or_default(),
        taints: spec.taints.unwrap_or_default(),
        pod_range: spec.pod_cidr,
        resource_version: node.metadata.resource_version.unwrap_or_default(),
    })
}
