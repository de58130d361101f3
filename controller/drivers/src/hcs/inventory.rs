//! What the cloud has before Slipway comes, found by name: images, flavours, zones and networks.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::{Context, Result, anyhow, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;
use slipway_messages::Problem;
use slipway_model::infrastructure::{Inventory, Offer, Stock, hcs::Service};

use super::api::{Cloud, named};

#[derive(Deserialize)]
pub struct Image {
    pub id: String,
    name: String,
    /// In GiB.
    pub min_disk: Option<u64>,
}

#[derive(Deserialize)]
pub struct Flavor {
    pub id: String,
    name: String,
    vcpus: Option<Value>,
    /// In MiB.
    ram: Option<Value>,
    os_extra_specs: Option<BTreeMap<String, Value>>,
}

impl Flavor {
    fn size(&self) -> Option<String> {
        Some(format!("{} CPUs, {}Mi", self.vcpus.as_ref()?.as_str()?, self.ram.as_ref()?.as_u64()?))
    }

    fn spec(&self, name: &str) -> Option<&str> {
        self.os_extra_specs.as_ref()?.get(name)?.as_str().filter(|value| !value.is_empty())
    }

    /// A zone's own, written as `a(normal), b(sellout)`, comes before the region's.
    fn state(&self, zone: &str) -> &str {
        let mut entries = self.spec("cond:operation:az").unwrap_or_default().split(',');
        let own = entries.find_map(|entry| entry.trim().strip_prefix(zone)?.strip_prefix('(')?.strip_suffix(')'));
        own.or(self.spec("cond:operation:status")).unwrap_or("normal")
    }

    pub fn boots_from_local_disk(&self) -> bool {
        self.spec("huawei:extBootType") == Some("LocalDisk")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AvailabilityZone {
    zone_name: String,
    zone_state: ZoneState,
}

#[derive(Deserialize)]
struct ZoneState {
    available: bool,
}

#[derive(Deserialize)]
struct Named {
    id: String,
    name: String,
    cidr: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct Subnet {
    /// That of its network, to Neutron.
    pub id: String,
    pub name: String,
    pub cidr: IpNet,
    pub status: String,
    /// What load balancers know it by. It has none until it is made.
    pub neutron_subnet_id: Option<String>,
    #[serde(rename = "dnsList")]
    pub dns_list: Option<Vec<String>>,
    pub primary_dns: Option<String>,
    pub secondary_dns: Option<String>,
}

impl Subnet {
    pub fn check(&self, address: IpAddr) -> Result<()> {
        ensure!(self.cidr.contains(&address), "{address} is not in the subnet {} ({})", self.name, self.cidr);
        Ok(())
    }
}

/// The cluster's VPC.
pub struct Network {
    pub id: String,
    pub name: String,
    pub range: Option<IpNet>,
    pub subnets: Vec<Subnet>,
}

impl Network {
    pub fn subnet(&self, name: &str) -> Result<&Subnet> {
        let found = named("subnet", name, self.subnets.iter().collect(), |subnet| [&subnet.name, &subnet.id])?;
        found.with_context(|| format!("the VPC {} has no subnet named {name:?}", self.name))
    }

    pub fn subnet_with(&self, range: IpNet) -> Option<&Subnet> {
        self.subnets.iter().find(|subnet| subnet.cidr == range)
    }
}

impl Cloud {
    pub fn offers(&self) -> Result<Inventory> {
        let images: Vec<Image> = self.list(Service::Ims, "v2/cloudimages", &[("status", "active")], "images")?;
        let flavors: Vec<Flavor> = self.list(Service::Ecs, "v1/PROJECT/cloudservers/flavors", &[], "flavors")?;
        let types: Vec<Named> = self.get(Service::Evs, "v2/PROJECT/types", "volume_types")?;
        let flavor = |flavor: Flavor| Offer { about: flavor.size(), ..Offer::named(flavor.name) };
        let subnet =
            |Subnet { id, name, cidr, .. }| Offer { name, id: Some(id), about: Some(cidr.to_string()), zones: None };
        Ok(Inventory {
            images: Some(images.into_iter().map(|image| Offer::named(image.name)).collect()),
            flavors: Some(flavors.into_iter().map(flavor).collect()),
            networks: Some(self.network()?.subnets.into_iter().map(subnet).collect()),
            storage: Some(types.into_iter().map(|kind| Offer::named(kind.name)).collect()),
        })
    }

    pub fn image(&self, name: &str) -> Result<Image> {
        let all = self.list(Service::Ims, "v2/cloudimages", &[("name", name), ("status", "active")], "images")?;
        let found = named("image", name, all, |image: &Image| [&image.name, &image.id])?;
        found.with_context(|| format!("no active image is named {name:?}"))
    }

    fn flavors(&self, zone: &str) -> Result<Vec<Flavor>> {
        self.list(Service::Ecs, "v1/PROJECT/cloudservers/flavors", &[("availability_zone", zone)], "flavors")
    }

    pub fn flavor(&self, name: &str, zone: &str) -> Result<Flavor> {
        named("flavour", name, self.flavors(zone)?, |flavor| [&flavor.name, &flavor.id])?.with_context(|| {
            Problem::new(format!("the zone {zone} has no flavour named {name:?}"))
                .help("the API's name may not be the console's")
        })
    }

    fn zones(&self) -> Result<Vec<AvailabilityZone>> {
        self.get(Service::Ecs, "v2.1/PROJECT/os-availability-zone", "availabilityZoneInfo")
    }

    /// An unknown zone is an error.
    pub fn is_available(&self, name: &str) -> Result<bool> {
        let zones = self.zones()?;
        zones.iter().find(|zone| zone.zone_name == name).map(|zone| zone.zone_state.available).ok_or_else(|| {
            let names: Vec<_> = zones.iter().map(|zone| zone.zone_name.as_str()).collect();
            anyhow!(Problem::new(format!("no zone is named {name:?}")).help(format!("there are {}", names.join(", "))))
        })
    }

    pub fn first_available_zone(&self) -> Result<String> {
        let first = self.zones()?.into_iter().find(|zone| zone.zone_state.available);
        Ok(first.context("no zone is available")?.zone_name)
    }

    pub fn stock_of(&self, zone: &str, names: &[String]) -> Result<Vec<Stock>> {
        let flavors = if self.is_available(zone)? { Some(self.flavors(zone)?) } else { None };
        let stock = names.iter().map(|name| {
            let state = match flavors.as_ref().map(|all| all.iter().find(|flavor| flavor.name == *name)) {
                None => "zone unavailable",
                Some(None) => "not offered",
                Some(Some(flavor)) => flavor.state(zone),
            };
            Stock { flavor: name.clone(), usable: matches!(state, "normal" | "promotion" | "obt"), state: state.into() }
        });
        Ok(stock.collect())
    }

    fn in_project(&self, what: &str, name: &str, path: &str, key: &str) -> Result<Named> {
        let found = named(what, name, self.list(Service::Vpc, path, &[], key)?, |item: &Named| [&item.name, &item.id]);
        found?.with_context(|| format!("no {what} is named {name:?}"))
    }

    pub fn security_group(&self) -> Result<String> {
        let name = &self.settings.security_group;
        let group = self.in_project("security group", name, "v1/PROJECT/security-groups", "security_groups");
        Ok(group.context("securityGroup")?.id)
    }

    pub fn network(&self) -> Result<Network> {
        let vpc = self.in_project("VPC", &self.settings.vpc, "v1/PROJECT/vpcs", "vpcs").context("vpc")?;
        let subnets = self.list(Service::Vpc, "v1/PROJECT/subnets", &[("vpc_id", &vpc.id)], "subnets")?;
        Ok(Network { range: vpc.cidr.and_then(|range| range.parse().ok()), id: vpc.id, name: vpc.name, subnets })
    }
}
