//! Which zones there are, and what each can start now.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use slipway_messages::Problem;
use slipway_model::infrastructure::{Stock, alibaba::Product::Ecs};

use super::client::{Client, part};

/// ECS leaves out the whole of a list that is empty.
fn items<'a>(parent: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    parent[format!("{name}s")][name].as_array().into_iter().flatten()
}

impl Client {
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
