//! What Proxmox has to make machines of.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use slipway_messages::values::printable;
use slipway_model::infrastructure::{Inventory, Offer};

use super::{
    api::{Api, host_path},
    overview::Overview,
};

#[derive(Deserialize)]
pub struct Bridge {
    #[serde(rename = "iface")]
    pub name: String,
}

/// With the VNets of its SDN.
pub fn bridges(api: &Api, host: &str) -> Result<Vec<Bridge>> {
    api.get(&format!("{}/network", host_path(host)), &[("type", "any_bridge")])
}

pub fn read(api: &Api) -> Result<Inventory> {
    let overview = Overview::read(api)?;
    let storages = overview.storages.iter().filter(|storage| storage.takes("images") || storage.takes("iso"));
    let storage = Some(offers(storages.map(|storage| (storage.id.clone(), storage.host.as_str()))));
    // A host that is down may be the only one with some template or bridge, which must not be refused as unknown.
    if !overview.hosts.iter().all(|host| overview.is_online(&host.name)) {
        return Ok(Inventory { storage, ..Inventory::default() });
    }
    let templates = overview.vms.iter().filter(|vm| vm.template);
    let images = offers(templates.filter_map(|vm| Some((vm.name.clone()?, vm.host.as_str()))));
    // One on shared storage serves every host.
    let images = images.into_iter().map(|image| Offer { zones: None, ..image }).collect();
    let mut networks = Vec::new();
    for host in &overview.hosts {
        networks.extend(bridges(api, &host.name)?.into_iter().map(|bridge| (bridge.name, host.name.as_str())));
    }
    Ok(Inventory { images: Some(images), flavors: None, networks: Some(offers(networks)), storage })
}

/// One for each name, with the hosts that have it.
fn offers<'a>(found: impl IntoIterator<Item = (String, &'a str)>) -> Vec<Offer> {
    let mut hosts: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (name, host) in found {
        hosts.entry(name).or_default().push(host);
    }
    let offer = |(name, hosts): (String, Vec<&str>)| Offer {
        name: printable(&name),
        id: None,
        about: Some(printable(&format!("on {}", hosts.join(", ")))),
        zones: Some(hosts.into_iter().map(printable).collect()),
    };
    hosts.into_iter().map(offer).collect()
}
