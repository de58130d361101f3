//! What each task of a zone comes to on ACK.

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, Client, ResourceExt, api::ListParams};
use slipway_drivers::{
    Driver,
    alibaba::{Ack, terway},
};
use slipway_installation::store::Store;
use slipway_model::{
    alibaba_ack::{Record, Spec},
    infrastructure::{Owner, Zone},
    plan::volume_refusal,
    records::ZoneRecord,
};
use slipway_planner::{Answer, ZoneTask};
use uuid::Uuid;

use super::canary;
use crate::{
    drivers::Drivers,
    kubernetes::{self, soon},
};

/// How long a round of draining goes on before what holds it up is told.
const DRAIN_ROUNDS: u32 = 20;

pub async fn with_ack<T: Send + 'static>(
    store: &Store,
    drivers: &Drivers,
    spec: &Spec,
    work: impl FnOnce(&Ack) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (settings, id) = (spec.alibaba.clone(), spec.cluster_id.clone());
    with_driver(store, drivers, spec, move |_| work(&slipway_drivers::alibaba::connect_ack(&settings, &id)?)).await
}

async fn with_driver<T: Send + 'static>(
    store: &Store,
    drivers: &Drivers,
    spec: &Spec,
    work: impl FnOnce(&dyn Driver) -> Result<T> + Send + 'static,
) -> Result<T> {
    store.lease.ensure_held()?;
    drivers.call(&spec.infrastructure(), work).await
}

/// One zone of one cluster.
pub struct ZoneStep<'a> {
    pub store: &'a Store,
    pub drivers: &'a Drivers,
    pub record: &'a Record,
    pub own: &'a ZoneRecord,
    pub owner: Owner,
    pub client: Client,
}

pub async fn carry_out(
    store: &Store,
    drivers: &Drivers,
    uid: Uuid,
    record: &Record,
    own: &ZoneRecord,
    task: ZoneTask,
) -> Result<Answer> {
    let registered = store.registered.get(&record.name).context("the cluster is no longer registered")?;
    let client = kubernetes::connect(&registered.access.kubeconfig()).await?;
    let step = ZoneStep { store, drivers, record, own, owner: Owner::new(&record.name, uid), client };
    Ok(match task {
        ZoneTask::Open => Answer::Opened(step.open().await?),
        ZoneTask::Prove => {
            step.edit_terway(terway::with_zone).await?;
            Answer::Probed(canary::prove(&step, &registered.dns_domain).await?)
        }
        ZoneTask::Clear => {
            canary::remove(&step).await?;
            if own.failure.is_none() {
                step.change_pools(Ack::add_vswitch).await?;
            }
            Answer::Done
        }
        ZoneTask::Close => Answer::Closed(step.close().await?),
    })
}

impl ZoneStep<'_> {
    pub async fn ack<T: Send + 'static>(&self, work: impl FnOnce(&Ack) -> Result<T> + Send + 'static) -> Result<T> {
        with_ack(self.store, self.drivers, &self.record.spec, work).await
    }

    pub fn vswitch(&self, range: IpNet) -> Option<String> {
        self.own
            .network
            .resources
            .iter()
            .find(|resource| resource.range == Some(range))
            .map(|resource| resource.id.clone())
    }

    /// Those that are to have the zone, and still exist.
    pub async fn pools(&self) -> Result<Vec<slipway_drivers::alibaba::NodePool>> {
        let (all, names) = (self.ack(Ack::pools).await?, self.record.pools.get(&self.own.zone.name));
        Ok(all.into_iter().filter(|pool| names.is_some_and(|names| names.contains(&pool.name))).collect())
    }

    /// The zone is made like those that its pools have now, whose pods are where Terway puts them.
    async fn open(&self) -> Result<slipway_model::infrastructure::ZoneNetwork> {
        let of_pods = terway::vswitches(&self.read_terway().await?.1)?;
        let of_nodes: Vec<String> = self.pools().await?.into_iter().flat_map(|pool| pool.vswitches).collect();
        let (owner, zone) = (self.owner.clone(), self.own.zone.clone());
        let open = move |driver: &dyn Driver| {
            let subnets = driver.vpc()?.unwrap_or_default().subnets;
            let others = subnets.iter().filter(|subnet| of_nodes.contains(&subnet.id)).filter_map(|nodes| {
                let pods = subnets.iter().find(|subnet| subnet.zone == nodes.zone && of_pods.contains(&subnet.id));
                let name = nodes.zone.as_ref()?.parse().ok()?;
                Some(Zone { name, node_cidr: nodes.range, pod_cidr: pods.unwrap_or(nodes).range })
            });
            driver.open_zone(&owner, &zone, &others.collect::<Vec<_>>())
        };
        with_driver(self.store, self.drivers, &self.record.spec, open).await
    }

    fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), "kube-system")
    }

    /// Its ConfigMap, and the settings in that.
    async fn read_terway(&self) -> Result<(ConfigMap, String)> {
        let found = soon(self.config_maps().get_opt("eni-config")).await?;
        let map = found.context("there is no ConfigMap kube-system/eni-config, so the cluster does not run Terway")?;
        let conf = map.data.as_ref().and_then(|data| data.get("eni_conf")).cloned();
        Ok((map, conf.context("eni-config has no eni_conf")?))
    }

    /// The write names the version that was read, so an edit that came between is not lost.
    async fn edit_terway(&self, edit: fn(&str, &str, &str) -> Result<Option<String>>) -> Result<()> {
        let Some(vswitch) = self.vswitch(self.own.zone.pod_cidr) else { return Ok(()) };
        let (mut map, conf) = self.read_terway().await?;
        if let Some(edited) = edit(&conf, self.own.zone.name.as_str(), &vswitch)? {
            map.data.get_or_insert_default().insert("eni_conf".into(), edited);
            let (maps, how) = (self.config_maps(), Default::default());
            soon(maps.replace("eni-config", &how, &map)).await.context("cannot write eni-config")?;
        }
        Ok(())
    }

    async fn change_pools(&self, change: fn(&Ack, &str, &str) -> Result<()>) -> Result<()> {
        let (Some(vswitch), pools) = (self.vswitch(self.own.zone.node_cidr), self.pools().await?) else {
            return Ok(());
        };
        self.ack(move |ack| pools.iter().try_for_each(|pool| change(ack, &pool.id, &vswitch))).await
    }

    /// Opening, in reverse.
    async fn close(&self) -> Result<Vec<slipway_model::infrastructure::Resource>> {
        canary::remove(self).await?;
        self.change_pools(Ack::remove_vswitch).await?;
        let mut released = Vec::new();
        for pool in self.pools().await? {
            let id = pool.id.clone();
            let mut nodes = self.ack(move |ack| ack.nodes(&id)).await?;
            nodes.retain(|node| node.address.is_some_and(|own| self.own.zone.node_cidr.contains(&own)));
            if let Some(node) = nodes.iter().find(|node| node.is_subscription) {
                let help = "convert it to pay-as-you-go in the ECS console, or remove it yourself";
                bail!("{} is a subscription node, which ACK does not release; {help}", node.name);
            }
            for name in nodes.into_iter().map(|node| node.name) {
                self.ensure_volumes_given_up().await?;
                self.drain(&name).await?;
                self.ensure_volumes_given_up().await?;
                let (id, names) = (pool.id.clone(), [name.clone()]);
                self.ack(move |ack| ack.remove_nodes(&id, &names)).await?;
                released.push(name);
            }
        }
        let made = self.own.network.resources.iter().filter(|resource| resource.made);
        let is_ours = |id: &String| made.clone().any(|resource| resource.id == *id);
        if let Some(pool) = self.ack(Ack::pools).await?.iter().find(|pool| pool.vswitches.iter().any(is_ours)) {
            bail!("the node pool {} lists its vSwitch, and Slipway did not give it that", pool.name);
        }
        // An adopted vSwitch stays, and so does its key, which may have been there before.
        if self.vswitch(self.own.zone.pod_cidr).is_some_and(|id| is_ours(&id)) {
            self.leave_terway(&released).await?;
        }
        let (owner, zone) = (self.owner.clone(), self.own.zone.clone());
        with_driver(self.store, self.drivers, &self.record.spec, move |driver| driver.close_zone(&owner, &zone)).await
    }

    /// Nodes of other pools, or ones that were added by hand, still need the zone's key.
    async fn leave_terway(&self, released: &[String]) -> Result<()> {
        let label = format!("{}={}", slipway_model::manifest::ZONE_LABEL, self.own.zone.name);
        let left = soon(Api::<Node>::all(self.client.clone()).list(&ListParams::default().labels(&label))).await?;
        if let Some(node) = left.iter().find(|node| !released.contains(&node.name_any())) {
            bail!("the Node {} is still in it, and in no pool that Slipway gave the zone to", node.name_any());
        }
        self.edit_terway(terway::without_zone).await
    }

    /// One may have been made since the plan.
    async fn ensure_volumes_given_up(&self) -> Result<()> {
        let losses = super::volumes::losses(&self.client, self.record, &self.own.zone.name).await?;
        volume_refusal(&losses).map_or(Ok(()), |why| bail!("{why} to `slipway zone remove`"))
    }

    async fn drain(&self, name: &str) -> Result<()> {
        let (name, since) = (name.parse().map_err(anyhow::Error::msg)?, jiff::Timestamp::now());
        for round in 1.. {
            let Some(why) = kubernetes::drain::round(&self.client, &name, since).await? else { break };
            ensure!(round < DRAIN_ROUNDS, "draining {name}: {why}");
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        }
        Ok(())
    }
}
