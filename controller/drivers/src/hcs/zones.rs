//! The VPC's ranges, and a subnet for the nodes of each zone. Pods need none.

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;
use slipway_model::infrastructure::{Owner, Resource, Vpc, Zone, ZoneNetwork, hcs::Service};

use super::{
    api::{Cloud, PATIENCE, Refusal},
    inventory::{Network, Subnet},
};
use crate::http;

/// The first, the gateway's, and the last four.
const RESERVED_ADDRESSES: u8 = 6;

#[derive(Deserialize)]
struct Extended {
    extend_cidrs: Option<Vec<IpNet>>,
}

#[derive(Deserialize)]
struct Port {
    device_owner: String,
}

impl Port {
    fn is_the_subnets_own(&self) -> bool {
        self.device_owner == "network:dhcp" || self.device_owner.starts_with("network:router_interface")
    }
}

/// What marks a subnet as made for this owner.
fn name(owner: &Owner, range: IpNet) -> String {
    format!("{owner}_{range}").replace(['.', '/'], "-")
}

fn resource(owner: &Owner, subnet: &Subnet) -> Resource {
    let made = subnet.name == name(owner, subnet.cidr);
    let import = || format!("import {{\n  to = hcs_vpc_subnet.nodes_{}\n  id = {:?}\n}}\n", subnet.name, subnet.id);
    let (id, range) = (subnet.id.clone(), Some(subnet.cidr));
    Resource { what: "subnet for nodes".into(), id, range, made, import: made.then(import) }
}

impl Cloud {
    pub fn ranges(&self) -> Result<Vpc> {
        let network = self.network()?;
        let further = match self.get(Service::Vpc, &format!("v3/PROJECT/vpc/vpcs/{}", network.id), "vpc") {
            Ok(Extended { extend_cidrs }) => extend_cidrs.unwrap_or_default(),
            // A cloud without this version of the API has one range for each VPC.
            Err(error) if Refusal::status(&error) == Some(StatusCode::NOT_FOUND) => Vec::new(),
            Err(error) => return Err(error),
        };
        let spanning =
            |subnet: Subnet| slipway_model::infrastructure::Subnet { id: subnet.id, zone: None, range: subnet.cidr };
        Ok(Vpc {
            ranges: network.range.into_iter().chain(further).collect(),
            subnets: network.subnets.into_iter().map(spanning).collect(),
            reserved_addresses: RESERVED_ADDRESSES,
        })
    }

    pub fn open(&self, owner: &Owner, zone: &Zone, others: &[Zone]) -> Result<ZoneNetwork> {
        ensure!(self.is_available(zone.name.as_str())?, "the zone {} is not available now", zone.name);
        let (network, range) = (self.network()?, zone.node_cidr);
        if network.subnet_with(range).is_none() {
            self.make_subnet(&network, owner, range, others).context("nodeCIDR")?;
        }
        let subnet = http::wait_for(&format!("the subnet {range}"), PATIENCE, || {
            Ok(self.network()?.subnet_with(range).filter(|subnet| subnet.status != "UNKNOWN").cloned())
        })?;
        ensure!(subnet.status == "ACTIVE", "the subnet {} is in the state {}", subnet.name, subnet.status);
        Ok(ZoneNetwork { resources: vec![resource(owner, &subnet)], egress: Vec::new() })
    }

    fn make_subnet(&self, network: &Network, owner: &Owner, range: IpNet, others: &[Zone]) -> Result<()> {
        ensure!(range.addr().is_ipv4() && range.prefix_len() <= 28, "{range} is not an IPv4 range of /28 or larger");
        let overlaps = |subnet: &&Subnet| subnet.cidr.contains(&range) || range.contains(&subnet.cidr);
        if let Some(subnet) = network.subnets.iter().find(overlaps) {
            bail!("{range} overlaps the subnet {} ({})", subnet.name, subnet.cidr);
        }
        let mut fields = json!({
            "name": name(owner, range),
            "vpc_id": network.id,
            "cidr": range,
            "gateway_ip": range.hosts().next(),
            "dhcp_enable": true,
        });
        // A subnet has no DNS servers but those that it is given.
        let of_zones = others.iter().filter_map(|other| network.subnet_with(other.node_cidr));
        let listed = self.settings.subnets.iter().filter_map(|name| network.subnet(name).ok());
        if let Some(model) = of_zones.chain(listed).next() {
            for (field, server) in [("primary_dns", &model.primary_dns), ("secondary_dns", &model.secondary_dns)] {
                if let Some(server) = server.as_ref().filter(|server| !server.is_empty()) {
                    fields[field] = json!(server);
                }
            }
            if let Some(servers) = model.dns_list.as_ref().filter(|servers| !servers.is_empty()) {
                fields["dnsList"] = json!(servers);
            }
        }
        self.make(Service::Vpc, "v1/PROJECT/subnets", "subnet", fields).map(drop)
    }

    pub fn close(&self, owner: &Owner, zone: &Zone) -> Result<Vec<Resource>> {
        let (network, range) = (self.network()?, zone.node_cidr);
        let found = network.subnet_with(range).map(|subnet| resource(owner, subnet));
        let Some(subnet) = found.filter(|subnet| subnet.made) else { return Ok(Vec::new()) };
        let ports: Vec<Port> = self.list(Service::Vpc, "v1/PROJECT/ports", &[("network_id", &subnet.id)], "ports")?;
        if !ports.iter().all(Port::is_the_subnets_own) {
            return Ok(vec![subnet]);
        }
        match self.remove(Service::Vpc, &format!("v1/PROJECT/vpcs/{}/subnets/{}", network.id, subnet.id)) {
            Err(error) if Refusal::status(&error) == Some(StatusCode::CONFLICT) => return Ok(vec![subnet]),
            answer => answer?,
        };
        http::wait_for(&format!("the subnet {range} to be gone"), PATIENCE, || {
            Ok(self.network()?.subnets.iter().all(|left| left.id != subnet.id).then(Vec::new))
        })
    }
}
