//! The control plane's load balancer. It and its parts are named after the owner.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_messages::Problem;
use slipway_model::infrastructure::{
    Balancer, Owner,
    hcs::{LoadBalancer, Service::Elb, SubnetAddresses},
};

use super::{
    api::{Cloud, Made, PATIENCE, Refusal, named},
    inventory::{Network, Subnet},
};
use crate::http;

const BACKEND_PORT: u16 = 6443;

#[derive(Deserialize)]
struct Existing {
    id: String,
    name: String,
    provisioning_status: String,
    vip_address: Option<String>,
    /// Hybrid mode.
    ip_target_enable: Option<bool>,
    listeners: Vec<Made>,
}

#[derive(Deserialize)]
struct Listener {
    id: String,
    name: Option<String>,
    protocol_port: u16,
    default_pool_id: Option<String>,
}

#[derive(Deserialize)]
struct Pool {
    healthmonitor_id: Option<String>,
}

#[derive(Deserialize)]
struct Member {
    id: String,
    address: IpAddr,
    protocol_port: u16,
}

fn path(rest: &str) -> String {
    format!("v2.0/lbaas/{rest}")
}

fn given(id: Option<String>) -> Option<String> {
    id.filter(|id| !id.is_empty())
}

fn describe(settings: &LoadBalancer, network: &Network) -> Result<Value> {
    let subnet = network.subnet(&settings.subnet)?;
    subnet.check(settings.address)?;
    let mut fields =
        json!({"vip_subnet_id": subnet.neutron_subnet_id, "vip_address": settings.address, "ip_target_enable": true});
    let mut behind = BTreeSet::new();
    for (field, entries) in
        [("elb_virsubnet_l4_ips", &settings.l4_addresses), ("elb_virsubnet_l7_ips", &settings.l7_addresses)]
    {
        let mut described = Vec::new();
        for SubnetAddresses { subnet, addresses } in entries {
            let subnet = network.subnet(subnet)?;
            addresses.iter().try_for_each(|&address| subnet.check(address))?;
            behind.insert(&subnet.id);
            described.push(json!({"network_id": subnet.id, "ips": addresses}));
        }
        if !described.is_empty() {
            fields[field] = described.into();
        }
    }
    fields["elb_virsubnet_ids"] = if behind.is_empty() { json!([subnet.id]) } else { json!(behind) };
    Ok(fields)
}

/// One owner's. It takes one change at a time, so each is awaited.
pub struct Parts<'a> {
    cloud: &'a Cloud,
    name: String,
}

impl<'a> Parts<'a> {
    pub fn of(cloud: &'a Cloud, owner: &Owner) -> Self {
        Self { cloud, name: owner.to_string() }
    }

    fn settled(&self) -> Result<Option<Existing>> {
        http::wait_for(&format!("the load balancer {} to be idle", self.name), PATIENCE, || {
            let all = self.cloud.list(Elb, &path("loadbalancers"), &[("name", &self.name)], "loadbalancers")?;
            let found = named("load balancer", &self.name, all, |found: &Existing| [&found.name, &found.id])?;
            Ok(found.as_ref().is_none_or(|found| !found.provisioning_status.starts_with("PENDING")).then_some(found))
        })
    }

    fn make(&self, collection: &str, kind: &str, mut fields: Value) -> Result<String> {
        fields["name"] = json!(self.name);
        let id = self.cloud.make(Elb, &path(collection), kind, fields)?;
        self.settled().map(|_| id)
    }

    fn remove(&self, part: &str) -> Result<()> {
        self.cloud.remove(Elb, &path(part))?;
        self.settled().map(drop)
    }

    /// Those that an operator has added are not among them.
    fn listeners(&self, balancer: &Existing) -> Result<Vec<Listener>> {
        let get = |made: &Made| self.cloud.get(Elb, &path(&format!("listeners/{}", made.id)), "listener");
        let all = balancer.listeners.iter().map(get).collect::<Result<Vec<Listener>>>()?;
        Ok(all.into_iter().filter(|listener| listener.name.as_ref() == Some(&self.name)).collect())
    }

    fn monitor(&self, pool: &str) -> Result<Option<String>> {
        Ok(given(self.cloud.get::<Pool>(Elb, &path(&format!("pools/{pool}")), "pool")?.healthmonitor_id))
    }

    pub fn balance(&self, settings: &LoadBalancer, wanted: &Balancer) -> Result<()> {
        let (name, network) = (&self.name, self.cloud.network()?);
        if self.settled()?.is_none() {
            self.make("loadbalancers", "loadbalancer", describe(settings, &network)?)?;
        }
        let balancer = self.settled()?.with_context(|| format!("HCS failed to make the load balancer {name}"))?;
        let (status, address) = (&balancer.provisioning_status, balancer.vip_address.as_deref().unwrap_or_default());
        ensure!(
            status == "ACTIVE",
            Problem::new(format!("{name} is in the state {status}")).help("delete it, and it will be made again")
        );
        ensure!(address.parse() == Ok(settings.address), "{name} has the address {address}, which cannot be changed");
        ensure!(
            balancer.ip_target_enable == Some(true),
            Problem::new(format!("{name} is not in hybrid mode, so nodes cannot reach it"))
                .help("turn on Hybrid Load Balancing for it")
        );

        let pool = self.pool(&balancer, wanted.port)?;
        if self.monitor(&pool)?.is_none() {
            let fields = json!({"pool_id": pool, "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 3});
            self.make("healthmonitors", "healthmonitor", fields)?;
        }
        self.set_members(&pool, &wanted.backends, &network.subnets)
    }

    fn pool(&self, balancer: &Existing, port: u16) -> Result<String> {
        let (fitting, stale): (Vec<_>, Vec<_>) =
            self.listeners(balancer)?.into_iter().partition(|listener| listener.protocol_port == port);
        stale.into_iter().try_for_each(|listener| self.remove_listener(listener))?;
        let (listener, pool) = match fitting.into_iter().next() {
            Some(listener) => (listener.id, given(listener.default_pool_id)),
            None => {
                let fields = json!({"loadbalancer_id": balancer.id, "protocol": "TCP", "protocol_port": port});
                (self.make("listeners", "listener", fields)?, None)
            }
        };
        let fields = json!({"listener_id": listener, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"});
        pool.map_or_else(|| self.make("pools", "pool", fields), Ok)
    }

    /// It adds before it removes, so that the API is never without a backend.
    fn set_members(&self, pool: &str, backends: &[IpAddr], subnets: &[Subnet]) -> Result<()> {
        let collection = format!("pools/{pool}/members");
        let members: Vec<Member> = self.cloud.list(Elb, &path(&collection), &[], "members")?;
        let serves =
            |member: &Member, address: &IpAddr| (member.address, member.protocol_port) == (*address, BACKEND_PORT);
        for address in BTreeSet::from_iter(backends) {
            if !members.iter().any(|member| serves(member, address)) {
                let subnet = subnets.iter().find(|subnet| subnet.cidr.contains(address));
                let subnet =
                    &subnet.with_context(|| format!("{address} is in no subnet of the VPC"))?.neutron_subnet_id;
                let fields = json!({"address": address, "protocol_port": BACKEND_PORT, "subnet_id": subnet});
                self.make(&collection, "member", fields)?;
            }
        }
        let mut stale = members.iter().filter(|member| !backends.iter().any(|address| serves(member, address)));
        stale.try_for_each(|member| self.remove(&format!("{collection}/{}", member.id)))
    }

    fn remove_listener(&self, listener: Listener) -> Result<()> {
        if let Some(pool) = given(listener.default_pool_id) {
            self.set_members(&pool, &[], &[])?;
            if let Some(monitor) = self.monitor(&pool)? {
                self.remove(&format!("healthmonitors/{monitor}"))?;
            }
            self.remove(&format!("pools/{pool}"))?;
        }
        self.remove(&format!("listeners/{}", listener.id))
    }

    pub fn delete(&self) -> Result<()> {
        let is_denied = |error| Refusal::status(error).is_some_and(|status| matches!(status.as_u16(), 403 | 404));
        let found = self.settled();
        // Settings that ask for none may once have, or the project may have no such service.
        if self.cloud.settings.load_balancer.is_none() && found.as_ref().is_err_and(is_denied) {
            return Ok(());
        }
        let Some(balancer) = found? else { return Ok(()) };
        self.listeners(&balancer)?.into_iter().try_for_each(|listener| self.remove_listener(listener))?;
        self.remove(&format!("loadbalancers/{}", balancer.id))?;
        ensure!(self.settled()?.is_none(), "HCS failed to delete the load balancer {}", self.name);
        Ok(())
    }
}
