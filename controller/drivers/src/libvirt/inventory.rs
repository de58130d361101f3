//! What the hosts have to make machines of.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use slipway_messages::values::Size;
use slipway_model::infrastructure::{Inventory, Offer, libvirt::VOLUME_PREFIX};

use super::{storage::Storage, virsh::Virsh};

#[derive(Deserialize)]
struct Pool {
    available: u64,
}

/// By name, each host that has it, with a few words from that host.
#[derive(Default)]
struct Offers(BTreeMap<String, Vec<(String, String)>>);

impl Offers {
    fn add(&mut self, name: &str, host: &str, about: String) {
        self.0.entry(name.into()).or_default().push((host.into(), about));
    }

    fn listed(self) -> Option<Vec<Offer>> {
        let offer = |(name, places): (String, Vec<(String, String)>)| {
            let (mut hosts, about): (Vec<_>, Vec<_>) = places.into_iter().unzip();
            hosts.dedup();
            Offer { name, id: None, about: Some(about.join(", ")), zones: Some(hosts) }
        };
        Some(self.0.into_iter().map(offer).collect())
    }
}

/// One host that does not answer fails it, since what only that host has would seem not to exist.
pub fn of(hosts: &[Virsh]) -> Result<Inventory> {
    let [mut images, mut networks, mut pools]: [Offers; 3] = Default::default();
    for virsh in hosts {
        let host = virsh.host.name.as_str();
        for (pool, volumes) in Storage::read(virsh, |_| true)?.pools {
            let Pool { available } = virsh.xml(&["pool-dumpxml", "--pool", &pool])?;
            pools.add(&pool, host, format!("{} free on {host}", Size(available).rounded()));
            for name in volumes.iter().filter(|name| !name.starts_with(VOLUME_PREFIX)) {
                images.add(name, host, format!("in {pool} on {host}"));
            }
        }
        virsh.list(&["net-list", "--name"])?.iter().for_each(|name| networks.add(name, host, format!("on {host}")));
    }
    Ok(Inventory { images: images.listed(), flavors: None, networks: networks.listed(), storage: pools.listed() })
}
