//! Clusters.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slipway_messages::{
    document::{Fault, Node},
    query::Error,
    values::{Name, NodeName, Period, Secret},
};
use uuid::Uuid;

use super::{Failure, Verb, bad_request, not_found, not_now, page};
use crate::{
    broker::UserRole,
    controller::Controller,
    fleet, kubernetes,
    manifest::{self, Manifest},
    pki::ClusterKeys,
    plan::{self, ClusterStatus, Observed, Origin, Plan, Refused},
    store::records::Cluster,
};

pub const DEFAULT_KUBECONFIG_TTL: Period = Period::seconds(30 * 24 * 3600);

fn wrong_manifest(faults: Vec<Fault>) -> Failure {
    let faults: Vec<Fault> = faults.into_iter().map(|fault| Fault { position: None, ..fault }).collect();
    let message = faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n");
    Failure(Error { faults, ..Error::new(400, message) })
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::Edit(faults) => wrong_manifest(faults),
            Refused::State(why) => not_now(why),
        }
    }
}

/// By the same reader as a file, so that the same things are accepted and faults name their fields.
fn read(manifest: &serde_json::Value) -> Result<Manifest, Failure> {
    let manifest: Manifest =
        Node::parse(&manifest.to_string()).and_then(|tree| tree.read()).map_err(|fault| wrong_manifest(vec![fault]))?;
    match manifest::validate(&manifest).faults {
        faults if faults.is_empty() => Ok(manifest),
        faults => Err(wrong_manifest(faults)),
    }
}

/// The cluster's members, and the free nodes that a pool which is short could choose.
fn concerned(observed: &Observed, Manifest { metadata, spec, .. }: &Manifest) -> Vec<NodeName> {
    let count = |pool: &str| observed.clusters.get(&metadata.name).map_or(0, |known| known.staying(pool).count());
    let short: Vec<_> =
        spec.all_pools().map(|(_, pool)| pool).filter(|pool| count(pool.name()) < pool.replicas.into()).collect();
    let nodes = observed.nodes.iter().filter(|(name, node)| match observed.cluster_of(name) {
        Some(cluster) => cluster.name == metadata.name,
        None => short.iter().any(|pool| manifest::matches(&pool.selector, &node.record.labels)),
    });
    nodes.map(|(name, _)| name.clone()).collect()
}

/// The cluster of that name, or the only one there is.
pub(super) fn find(controller: &Controller, name: Option<&Name>) -> Result<Arc<Cluster>, Failure> {
    let clusters = controller.store.clusters.all();
    match (name, clusters.values().collect::<Vec<_>>().as_slice()) {
        (Some(name), _) => clusters.get(name).cloned().ok_or_else(|| not_found(format!("there is no cluster {name}"))),
        (None, [only]) => Ok(Arc::clone(only)),
        (None, []) => Err(not_found("there is no cluster\nhelp: make one with `slipway apply -f FILE`")),
        (None, _) => Err(bad_request(format!(
            "name a cluster: {}",
            clusters.keys().map(Name::as_str).collect::<Vec<_>>().join(", ")
        ))),
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Propose {
    pub manifest: serde_json::Value,
}

impl Verb for Propose {
    const NAME: &str = "plan";
    const ABOUT: &str = "Say what apply would do: {manifest}";
    type Reply = Plan;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Plan, Failure> {
        let manifest = read(&self.manifest)?;
        let survey = fleet::survey(controller, concerned(&controller.observe(), &manifest)).await;
        Ok(plan::propose(&manifest, &survey.lay_over(controller.observe()), Origin::default())?.1)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    pub manifest: serde_json::Value,
    /// If given, nothing is done unless the plan still has this digest.
    pub digest: Option<String>,
}

impl Verb for Apply {
    const NAME: &str = "apply";
    const ABOUT: &str = "Store a cluster's manifest and start on it: {manifest, digest?}";
    type Reply = Plan;

    fn audit(&self) -> Option<String> {
        let name = self.manifest["metadata"]["name"].as_str().and_then(|name| name.parse::<Name>().ok());
        Some(name.map_or("apply a manifest".into(), |name| format!("apply cluster {name}")))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Plan, Failure> {
        let manifest = read(&self.manifest)?;
        let keys = tokio::task::spawn_blocking(ClusterKeys::generate);
        let survey = fleet::survey(controller, concerned(&controller.observe(), &manifest)).await;
        let origin = Origin { uid: Uuid::new_v4(), keys: keys.await.map_err(anyhow::Error::from)?? };

        let _alone = controller.decide().await?;
        let (cluster, plan) = plan::propose(&manifest, &survey.lay_over(controller.observe()), origin)?;
        if !plan.empty {
            if self.digest.is_some_and(|digest| digest != plan.digest) {
                return Err(not_now(
                    "the nodes or the cluster changed after the plan was made, so nothing was done\nhelp: plan again",
                ));
            }
            controller.store.clusters.put(&plan.cluster, cluster).await?;
        }
        Ok(plan)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct List {}

#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub clusters: Vec<Name>,
}

impl Verb for List {
    const NAME: &str = "cluster-list";
    const ABOUT: &str = "Name the clusters";
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        Ok(Listed { clusters: controller.store.clusters.all().into_keys().collect() })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Status {
    pub cluster: Option<Name>,
    pub after: Option<NodeName>,
    /// Whether to ask each node what was changed on it by hand.
    #[serde(default)]
    pub drift: bool,
}

#[derive(Serialize, Deserialize)]
pub struct StatusPage {
    #[serde(flatten)]
    pub status: ClusterStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NodeName>,
}

impl Verb for Status {
    const NAME: &str = "status";
    const ABOUT: &str = "Show how far a cluster and each of its nodes have come: {cluster?, after?, drift?}";
    type Reply = StatusPage;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<StatusPage, Failure> {
        let members = find(controller, self.cluster.as_ref())?;
        let asked = members.members.keys().filter(|name| self.drift && Some(*name) > self.after.as_ref());
        let observed = fleet::survey_drift(controller, asked.cloned().collect()).await.lay_over(controller.observe());
        let status = plan::status(&*find(controller, self.cluster.as_ref())?, &observed);
        let (nodes, next) = page(status.nodes.into_iter(), self.after.as_ref(), |node| &node.name);
        Ok(StatusPage { status: ClusterStatus { nodes, ..status }, next })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kubeconfig {
    pub cluster: Option<Name>,
    pub ttl: Option<Period>,
    /// The asker's own, if unset.
    pub role: Option<UserRole>,
}

#[derive(Serialize, Deserialize)]
pub struct Issued {
    pub cluster: Name,
    pub kubeconfig: Secret,
}

impl Verb for Kubeconfig {
    const NAME: &str = "kubeconfig";
    const ABOUT: &str = "Issue a kubeconfig: {cluster?, role?, ttl?}";
    type Reply = Issued;

    fn audit(&self) -> Option<String> {
        let (cluster, ttl) = (
            self.cluster.as_ref().map_or("the only cluster", Name::as_str),
            self.ttl.unwrap_or(DEFAULT_KUBECONFIG_TTL),
        );
        Some(format!(
            "issue a kubeconfig for {cluster}, in {} role, for {ttl}",
            self.role.map_or("their own".into(), |role| format!("the {}", role.as_str()))
        ))
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Issued, Failure> {
        let own = controller.role_of(user).unwrap_or(UserRole::Viewer);
        let role = self.role.unwrap_or(own);
        if role > own {
            return Err(Failure(Error::new(
                403,
                format!("{user} has the role {}, and can get no higher one", own.as_str()),
            )));
        }
        let cluster = find(controller, self.cluster.as_ref())?;
        if !cluster.live || cluster.deleting {
            return Err(not_now(format!(
                "the control plane of {} is not up\nhelp: see `slipway status`",
                cluster.name
            )));
        }
        kubernetes::bind_role(controller.watches.client(cluster.uid), role).await?;
        let kubeconfig = kubernetes::kubeconfig(
            &cluster,
            user.as_str(),
            role,
            self.ttl.unwrap_or(DEFAULT_KUBECONFIG_TTL).duration(),
        )?;
        Ok(Issued { cluster: cluster.name.clone(), kubeconfig })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    pub cluster: Name,
}

#[derive(Serialize, Deserialize)]
pub struct Deleting {
    pub cluster: Name,
    /// Those that will be reset.
    pub nodes: Vec<NodeName>,
}

impl Verb for Delete {
    const NAME: &str = "delete";
    const ABOUT: &str = "Reset a cluster's nodes, keeping their volumes, and forget it: {cluster}";
    type Reply = Deleting;

    fn audit(&self) -> Option<String> {
        Some(format!("delete cluster {}", self.cluster))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Deleting, Failure> {
        let _alone = controller.decide().await?;
        let cluster = plan::propose_deletion(&*find(controller, Some(&self.cluster))?, &controller.observe());
        let nodes = cluster.members.keys().cloned().collect();
        controller.store.clusters.put(&self.cluster, cluster).await?;
        Ok(Deleting { cluster: self.cluster, nodes })
    }
}
