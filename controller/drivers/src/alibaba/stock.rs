//! Which zones there are, what each can start now, and what else the region has.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use slipway_messages::Problem;
use slipway_model::infrastructure::{Inventory, Offer, Stock, alibaba::Product::Ecs};

use super::{
    client::{Client, part},
    launch::Image,
    vswitches::VSwitch,
};

/// ECS leaves out the whole of a list that is empty.
fn items<'a>(parent: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    parent[format!("{name}s")][name].as_array().into_iter().flatten()
}

impl Client {
    pub fn offers(&self) -> Result<Inventory> {
        let images: Vec<Image> = self.list(Ecs, "DescribeImages", json!({}), "/Images/Image")?;
        let image = |image: Image| Offer { id: Some(image.image_id), ..Offer::named(image.image_name) };
        let vswitch = |VSwitch { id, name, zone_id, cidr_block, .. }| Offer {
            name,
            id: Some(id),
            about: Some(format!("{cidr_block} in {zone_id}")),
            zones: None,
        };
        Ok(Inventory {
            images: Some(images.into_iter().map(image).collect()),
            flavors: self.sold(json!({"DestinationResource": "InstanceType", "InstanceChargeType": "PostPaid"}))?,
            networks: Some(self.vswitches()?.into_iter().map(vswitch).collect()),
            storage: self.sold(json!({"DestinationResource": "DataDisk", "ResourceType": "disk"}))?,
        })
    }

    /// What any zone lists, with the zones that have it in stock. No region sells nothing, so that is None.
    fn sold(&self, query: Value) -> Result<Option<Vec<Offer>>> {
        let answer = self.ask(Ecs, "DescribeAvailableResource", &self.regional(query))?;
        let mut all = BTreeMap::<&str, Vec<&str>>::new();
        for zone in items(&answer, "AvailableZone") {
            for offer in items(zone, "AvailableResource").flat_map(|resource| items(resource, "SupportedResource")) {
                let Some(name) = offer["Value"].as_str() else { continue };
                all.entry(name).or_default().extend(zone["ZoneId"].as_str().filter(|_| offer["Status"] == "Available"));
            }
        }
        let offer = |(name, zones): (&str, Vec<&str>)| {
            let about = if zones.is_empty() { "sold out".into() } else { format!("in {}", zones.join(", ")) };
            Offer { about: Some(about), ..Offer::named(name) }
        };
        Ok((!all.is_empty()).then(|| all.into_iter().map(offer).collect()))
    }

    pub fn check_zone(&self, zone: &str) -> Result<()> {
        let answer = self.ask(Ecs, "DescribeZones", &self.regional(json!({})))?;
        let zones: Vec<Value> = part(&answer, "/Zones/Zone")?;
        let known: Vec<_> = zones.iter().filter_map(|zone| zone["ZoneId"].as_str()).collect();
        ensure!(
            known.contains(&zone),
            Problem::new(format!("{} has no zone {zone}", self.settings.region))
                .help(format!("it has {}", known.join(", ")))
        );
        Ok(())
    }

    pub fn stock_of(&self, zone: &str, flavor: &str) -> Result<Stock> {
        let query = json!({
            "ZoneId": zone, "DestinationResource": "InstanceType", "InstanceType": flavor,
            "InstanceChargeType": "PostPaid", "NetworkCategory": "vpc", "SpotStrategy": "NoSpot",
        });
        let answer = self.ask(Ecs, "DescribeAvailableResource", &self.regional(query))?;
        let offer = items(&answer, "AvailableZone")
            .filter(|listed| listed["ZoneId"] == zone)
            .flat_map(|zone| items(zone, "AvailableResource"))
            .flat_map(|resource| items(resource, "SupportedResource"))
            .find(|offer| offer["Value"] == flavor);
        let Some(offer) = offer else {
            return Ok(Stock { flavor: flavor.into(), usable: false, state: "not offered".into() });
        };
        let [status, category] = ["Status", "StatusCategory"].map(|field| offer[field].as_str().unwrap_or("unknown"));
        let usable = status == "Available" && matches!(category, "WithStock" | "ClosedWithStock");
        Ok(Stock { flavor: flavor.into(), usable, state: format!("{status}, {category}") })
    }
}
