//! A cluster that add-ons go into: one that Slipway built, or one that is registered.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};
use slipway_messages::values::{Name, Period, Secret};
use uuid::Uuid;

use super::{Facts, Recipe, facts};
use crate::{
    broker::UserRole,
    controller::Controller,
    kubernetes,
    store::{
        addons::Registered,
        records::{Cluster, Trust},
    },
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
    pub fn all(controller: &Controller) -> Vec<Self> {
        let registered = controller.store.registered.all().into_iter().map(|(name, own)| Self::Registered(name, own));
        controller.store.clusters.all().into_values().map(Self::Own).chain(registered).collect()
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

    /// Nodes need not be Ready, since they may be waiting for a pod network.
    pub fn is_up(&self, controller: &Controller) -> bool {
        let Self::Own(cluster) = self else { return true };
        let has_joined = |name| controller.store.assignments.get(name).is_some_and(|assigned| assigned.stage.joined);
        (cluster.live && !cluster.deleting && cluster.restore.is_none() && cluster.trust == Trust::Sound)
            && cluster.control_planes().all(|(name, member)| member.leaving.is_some() || has_joined(name))
    }

    /// Beside the system's, for downloads.
    pub fn trusted_cas(&self) -> Vec<String> {
        let Self::Own(cluster) = self else { return Vec::new() };
        cluster.spec.trusted_cas.iter().flatten().map(|ca| ca.text()).collect()
    }

    /// Why its kubelets are not fit for an add-on. Those of a registered cluster are its owner's business.
    pub fn lacking_flag(&self, name: &Name, recipe: &Recipe) -> Option<String> {
        let Self::Own(cluster) = self else { return None };
        let is_everywhere =
            |flag: &&_| cluster.spec.all_pools().all(|(_, pool)| pool.kubelet_extra_args.0.contains(flag));
        let flag = recipe.kubelet_extra_args.0.iter().find(|flag| !is_everywhere(flag))?;
        Some(format!(
            "the kubelets need --{}={}\nhelp: put {name} under spec.addons, and apply the manifest",
            flag.name, flag.value
        ))
    }

    pub async fn connect(&self, controller: &Controller) -> Result<Connection> {
        let kubeconfig = match self {
            Self::Own(cluster) => match controller.observe().frozen(&cluster.name) {
                Some(why) => bail!(why),
                None => kubernetes::kubeconfig(cluster, "controller", UserRole::Admin, CERTIFICATE_LIFE.duration())?,
            },
            Self::Registered(_, cluster) => cluster.access.kubeconfig(),
        };
        let client = kubernetes::connect(&kubeconfig).await?;
        let facts = match self {
            Self::Own(cluster) => Facts::of_own(cluster, &controller.observe()),
            Self::Registered(name, cluster) => {
                let listed = kubernetes::soon(Api::<Node>::all(client.clone()).list(&Default::default())).await;
                let (listed, observed) =
                    (listed.with_context(|| format!("cannot reach {name}"))?, controller.observe());
                let nodes = listed.iter().map(|node| {
                    let mut addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
                    let address = addresses.find(|own| own.type_ == "InternalIP").map(|own| own.address.clone());
                    let is_control_plane = node.labels().contains_key("node-role.kubernetes.io/control-plane");
                    facts::Node::new(&node.name_any(), address.unwrap_or_default(), is_control_plane, &observed)
                });
                Facts::of_registered(name, cluster, nodes.collect())
            }
        };
        Ok(Connection { client, kubeconfig, facts })
    }
}
