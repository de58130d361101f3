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

/// By name, a few words from each host that has it.
#[derive(Default)]
struct Offers(BTreeMap<String, Vec<String>>);

impl Offers {
    fn add(&mut self, name: &str, about: String) {
        self.0.entry(name.into()).or_default().push(about);
    }

    fn listed(self) -> Option<Vec<Offer>> {
        Some(self.0.into_iter().map(|(name, about)| Offer { name, id: None, about: Some(about.join(", ")) }).collect())
    }
}

/// One host that does not answer fails it, since what only that host has would seem not to exist.
pub fn of(hosts: &[Virsh]) -> Result<Inventory> {
    let [mut images, mut networks, mut pools]: [Offers; 3] = Default::default();
    for virsh in hosts {
        let host = &virsh.host.name;
        for (pool, volumes) in Storage::read(virsh, |_| true)?.pools {
            let Pool { available } = virsh.xml(&["pool-dumpxml", "--pool", &pool])?;
            pools.add(&pool, format!("{} free on {host}", Size(available).rounded()));
            for name in volumes.iter().filter(|name| !name.starts_with(VOLUME_PREFIX)) {
                images.add(name, format!("in {pool} on {host}"));
            }
        }
        virsh.list(&["net-list", "--name"])?.iter().for_each(|name| networks.add(name, format!("on {host}")));
    }
    Ok(Inventory { images: images.listed(), flavors: None, networks: networks.listed(), storage: pools.listed() })
}
