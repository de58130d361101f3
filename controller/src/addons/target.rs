//! A cluster that add-ons go into: one that Slipway built, or one that is registered.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};
use slipway_addons::{Facts, facts};
use slipway_installation::store::Store;
use slipway_messages::values::{Name, NodeName, Period, Secret};
use slipway_model::{
    addons::Recipe,
    records::{Cluster, addons::Registered},
    role::UserRole,
};
use slipway_planner::{self as planner, Intent};
use uuid::Uuid;

use crate::{
    clusters::{Clusters, Scope},
    kubernetes,
};

/// Longer than an order may wait for its checks.
const CERTIFICATE_LIFE: Period = Period::seconds(24 * 3600);

#[derive(Clone)]
pub enum Target {
    Own(Arc<Cluster>),
    Registered(Name, Arc<Registered>),
}

pub struct Connection {
    pub client: Client,
    /// For `helm`.
    pub kubeconfig: Secret,
    pub facts: Facts,
}

impl Target {
    pub fn all(store: &Store) -> Vec<Self> {
        let registered =
            store.registered.all().into_iter().map(|(name, registered)| Self::Registered(name, registered));
        store.clusters.all().into_values().map(Self::Own).chain(registered).collect()
    }

    pub fn name(&self) -> &Name {
        match self {
            Self::Own(cluster) => &cluster.name,
            Self::Registered(name, _) => name,
        }
    }

    pub fn uid(&self) -> Uuid {
        match self {
            Self::Own(cluster) => cluster.uid,
            Self::Registered(_, cluster) => cluster.uid,
        }
    }

    /// Why nothing can be done to its add-ons now. Nodes need not be Ready, since they may be waiting for a pod network.
    pub fn blocked_reason(&self, clusters: &Clusters) -> Option<String> {
        let Self::Own(cluster) = self else { return None };
        let observed = clusters.fleet.observe(cluster.control_planes().map(|(name, _)| name));
        let has_joined = |name| observed.nodes.get(name).is_some_and(|node| node.has_joined(cluster));
        match planner::admit(cluster, Intent::Addons, &observed) {
            _ if observed.is_frozen(cluster) => Some("the cluster is frozen; see `slipway status`".into()),
            Err(why) if cluster.live => Some(why.cause),
            Ok(()) if cluster.control_planes().all(|(name, member)| member.leaving.is_some() || has_joined(name)) => {
                let is_silent = clusters.answering_client(&cluster.name).is_none();
                is_silent.then(|| "the API server does not answer; see `slipway status`".into())
            }
            _ => Some("the control plane is not up; see `slipway status`".into()),
        }
    }

    /// Beside the system's, for downloads.
    pub fn trusted_cas(&self) -> Vec<String> {
        let Self::Own(cluster) = self else { return Vec::new() };
        cluster.spec.trusted_cas.iter().flatten().map(|ca| ca.text()).collect()
    }

    /// Why its nodes are not fit for an add-on. Those of a registered cluster are its owner's business.
    pub fn unmet_need(&self, store: &Store, name: &Name, recipe: &Recipe) -> Option<String> {
        let Self::Own(cluster) = self else { return None };
        let help = format!("help: put {name} under spec.addons, and apply the manifest");
        let lacks_iscsi = |node: &&NodeName| {
            let reported = store.reports.get(node);
            reported.is_some_and(|reported| reported.looks_for("iscsiadm") && !reported.facts.software.has("iscsiadm"))
        };
        if recipe.iscsi
            && !cluster.spec.iscsi
            && let Some(node) = cluster.members.keys().find(lacks_iscsi)
        {
            return Some(format!("the nodes need open-iscsi, which {node} lacks\n{help}"));
        }
        let is_everywhere =
            |flag: &&_| cluster.spec.all_pools().all(|(_, pool)| pool.kubelet_extra_args.0.contains(flag));
        let flag = recipe.kubelet_extra_args.0.iter().find(|flag| !is_everywhere(flag))?;
        Some(format!("the kubelets need --{}={}\n{help}", flag.name, flag.value))
    }

    pub async fn connect(&self, clusters: &Clusters) -> Result<Connection> {
        let reported = |name: &NodeName| clusters.fleet.store.reports.get(name);
        let kubeconfig = match self {
            Self::Own(cluster) => match clusters.observe(&cluster.name, Scope::Members).frozen(&cluster.name) {
                Some(why) => bail!(why),
                None => kubernetes::kubeconfig(cluster, "controller", UserRole::Admin, CERTIFICATE_LIFE.duration())?,
            },
            Self::Registered(_, cluster) => cluster.access.kubeconfig(),
        };
        let client = kubernetes::connect(&kubeconfig).await?;
        let facts = match self {
            Self::Own(cluster) => Facts::of_own(cluster, reported),
            Self::Registered(name, cluster) => {
                let listed = kubernetes::soon(Api::<Node>::all(client.clone()).list(&Default::default())).await;
                let listed = listed.with_context(|| format!("cannot reach {name}"))?;
                let nodes = listed.iter().map(|node| {
                    let mut addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
                    let address =
                        addresses.find(|address| address.type_ == "InternalIP").map(|address| address.address.clone());
                    let is_control_plane = node.labels().contains_key("node-role.kubernetes.io/control-plane");
                    let reported = node.name_any().parse().ok().and_then(|name| reported(&name));
                    facts::Node::new(
                        &node.name_any(),
                        address.unwrap_or_default(),
                        is_control_plane,
                        reported.as_ref().map(|reported| &reported.facts),
                    )
                });
                Facts::of_registered(name, cluster, nodes.collect())
            }
        };
        Ok(Connection { client, kubeconfig, facts })
    }
}
