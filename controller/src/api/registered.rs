//! Clusters that Slipway did not build, and installs add-ons in.

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use serde_json::Value;
use slipway_messages::{Problem, document::Node, values::Name};
use slipway_model::{
    api::registered::{Forget, Register, Summary},
    manifest::Network,
    records::addons::Registered,
};
use uuid::Uuid;

use super::{Api, Failure, Handle, bad_request, not_found, not_now};
use crate::kubernetes::{self, soon};

impl Handle for Register {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        let Self { cluster, access, pod_cidr, service_cidr, dns_domain } = self;
        access.check().map_err(|error| bad_request(format!("access: {error}")))?;
        let found = async { look_at(kubernetes::connect(&access.kubeconfig()).await?).await }.await;
        let (uid, is_k3s, network) =
            found.map_err(|error| not_now(format!("cannot use {}: {error:#}", access.server)))?;

        let (_alone, store) = (api.store.lock_fleet().await?, &api.store);
        let duplicate =
            store.registered.matching(|name, registered| registered.uid == uid && *name != cluster).into_keys().next();
        let is_trusted = |ca: &str| access.ca.as_deref().is_some_and(|given| given.contains(ca.trim()));
        let built = store.clusters.matching(|_, cluster| is_trusted(&cluster.keys.authorities.ca.certificate));
        if store.clusters.get(&cluster).is_some()
            || store.registered.get(&cluster).is_some_and(|registered| registered.uid != uid)
        {
            return Err(not_now(format!("another cluster has the name {cluster}")));
        } else if let Some(name) = duplicate.or(built.into_keys().next()) {
            return Err(not_now(format!("Slipway knows that cluster already, as {name}")));
        }
        let registered = Registered {
            uid,
            access,
            is_k3s,
            pod_cidr: pod_cidr.unwrap_or(network.pod_cidr),
            service_cidr: service_cidr.unwrap_or(network.service_cidr),
            dns_domain: dns_domain.unwrap_or(network.dns_domain),
        };
        store.registered.put(&cluster, registered.clone()).await?;
        Ok(Summary::of(cluster, &registered))
    }
}

/// A cluster is known by the UID of its kube-system, which it keeps for life.
async fn look_at(client: Client) -> anyhow::Result<(Uuid, bool, Network)> {
    let system =
        soon(kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(client.clone()).get("kube-system")).await?;
    let uid = system.metadata.uid.unwrap_or_default().parse().context("kube-system has no UID")?;
    let is_k3s = soon(client.apiserver_version()).await?.git_version.contains("+k3s");
    let noted = soon(kube::Api::<ConfigMap>::namespaced(client, "kube-system").get_opt("kubeadm-config")).await?;
    let noted = noted.and_then(|map| Node::parse(map.data?.get("ClusterConfiguration")?).ok()?.read::<Value>().ok());
    let setting = |field: &str, of_k3s: &str| {
        let found = noted.as_ref().and_then(|noted| noted["networking"][field].as_str());
        found.or(is_k3s.then_some(of_k3s)).unwrap_or_default().to_owned()
    };
    let default = Network::default();
    let network = Network {
        pod_cidr: setting("podSubnet", "10.42.0.0/16").parse().unwrap_or(default.pod_cidr),
        service_cidr: setting("serviceSubnet", "10.43.0.0/16").parse().unwrap_or(default.service_cidr),
        dns_domain: setting("dnsDomain", "cluster.local").parse().unwrap_or(default.dns_domain),
        ..default
    };
    Ok((uid, is_k3s, network))
}

impl Handle for Forget {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        let (_lock, store) = (api.store.lock_cluster(&self.cluster).await?, &api.store);
        let own = store
            .registered
            .get(&self.cluster)
            .ok_or_else(|| not_found(format!("no cluster {} is registered", self.cluster)))?;
        if let Some(busy) = store
            .ack
            .get(&own.uid)
            .as_deref()
            .filter(|record| record.trouble.is_none())
            .and_then(|record| record.in_hand())
        {
            return Err(not_now(
                Problem::new(format!("zone {} is being changed", busy.zone.name))
                    .help("wait for `slipway zone list` to show its end"),
            ));
        }
        store.addons.remove(&own.uid).await?;
        store.ack.remove(&own.uid).await?;
        store.registered.remove(&self.cluster).await?;
        Ok(Summary::of(self.cluster, &own))
    }
}
