//! What can be seen to be wrong without the cloud. Sizes are not among it: a manifest may run on enrolled nodes.

use std::{collections::BTreeSet, net::IpAddr};

use slipway_messages::document::Fault;

use super::{Hcs, LoadBalancer, Service};
use crate::infrastructure::{Disk, Slot, Template};

#[derive(Default)]
struct Faults(Vec<Fault>);

impl Faults {
    fn require(&mut self, holds: bool, field: impl Into<String>, cause: impl Into<String>) {
        if !holds {
            self.0.push(Fault::new(field, cause));
        }
    }

    fn unused(&mut self, is_set: bool, field: impl Into<String>, instead: &str) {
        self.require(!is_set, field, format!("hcs has no use for this; {instead}"));
    }

    fn listed(&mut self, hcs: &Hcs, field: String, subnet: &String) {
        self.require(hcs.subnets.contains(subnet), field, format!("{subnet:?} is not among the cluster's subnets"));
    }

    fn ipv4(&mut self, field: String, address: IpAddr) {
        self.require(address.is_ipv4(), field, "hcs takes only an IPv4 address here");
    }

    fn storage(&mut self, at: &str, storage: Option<&String>, cluster: Option<&String>) {
        let is_named = storage.is_some_and(|name| !name.is_empty());
        self.require(is_named, format!("{at}.storage"), "hcs needs a volume type, such as SSD");
        self.unused(cluster.is_some(), format!("{at}.storageCluster"), "give a volume type as storage");
    }

    fn disks(&mut self, field: &str, disks: &[Disk]) {
        for (index, disk) in disks.iter().enumerate() {
            let at = format!("{field}[{index}]");
            self.storage(&at, disk.storage.as_ref(), disk.storage_cluster.as_ref());
            self.unused(disk.thin.is_some(), format!("{at}.thin"), "the volume type decides it");
        }
    }

    fn balancer(&mut self, hcs: &Hcs, balancer: &LoadBalancer) {
        self.listed(hcs, "loadBalancer.subnet".into(), &balancer.subnet);
        self.ipv4("loadBalancer.address".into(), balancer.address);
        let mut taken = BTreeSet::from([balancer.address]);
        for (layer, entries) in [("l4Addresses", &balancer.l4_addresses), ("l7Addresses", &balancer.l7_addresses)] {
            for (index, entry) in entries.iter().enumerate() {
                let (at, count) = (format!("loadBalancer.{layer}[{index}]"), entry.addresses.len());
                self.listed(hcs, format!("{at}.subnet"), &entry.subnet);
                let cause = format!("expected exactly two addresses, found {count}");
                self.require(count == 2, format!("{at}.addresses"), cause);
                for (index, &address) in entry.addresses.iter().enumerate() {
                    let field = format!("{at}.addresses[{index}]");
                    self.ipv4(field.clone(), address);
                    self.require(taken.insert(address), field, format!("the load balancer has {address} twice"));
                }
            }
        }
    }
}

pub fn in_settings(hcs: &Hcs) -> Vec<Fault> {
    let mut faults = Faults::default();
    let is_word = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    faults.require(is_word(&hcs.project_id), "projectID", "expected the ID of a resource space, not its name");
    faults.require(hcs.region.split('.').all(is_word), "region", "expected a region's ID, such as region-1");
    let (host, port) = hcs.domain.split_once(':').unwrap_or((&hcs.domain, "443"));
    let is_domain = host.split('.').all(is_word) && port.parse::<u16>().is_ok();
    faults.require(is_domain, "domain", "expected a domain, such as hcs.example.org");
    let services = Service::ALL.map(Service::name);
    for service in hcs.endpoints.keys() {
        let cause = format!("expected one of {}", services.join(", "));
        faults.require(services.contains(&service.as_str()), format!("endpoints.{service}"), cause);
    }
    faults.require(!hcs.vpc.is_empty(), "vpc", "expected the name of a VPC");
    faults.require(!hcs.security_group.is_empty(), "securityGroup", "expected the name of a security group");
    if let Some(balancer) = &hcs.load_balancer {
        faults.balancer(hcs, balancer);
    }
    faults.0
}

pub fn in_template(template: &Template) -> Vec<Fault> {
    let mut faults = Faults::default();
    let has_image = template.image.as_ref().is_some_and(|image| !image.is_empty());
    faults.require(has_image, "image", "hcs needs the name of an image");
    let count = template.flavors.len();
    faults.require(count == 1, "flavors", format!("hcs needs exactly one flavour, found {count}"));
    let system = template.system_disk.clone().unwrap_or_default();
    faults.storage("systemDisk", system.storage.as_ref(), system.storage_cluster.as_ref());
    faults.disks("disks", &template.disks);
    for (is_set, field, instead) in [
        (template.cpus.is_some(), "cpus", "the flavour decides it"),
        (template.memory.is_some(), "memory", "the flavour decides it"),
        (template.placement.is_some(), "placement", "see zone and spread"),
        (template.folder.is_some(), "folder", "remove it"),
        (template.iso_storage.is_some(), "isoStorage", "user data needs no ISO"),
        (!template.settings.is_empty(), "settings", "they are for exec"),
    ] {
        faults.unused(is_set, field, instead);
    }
    faults.0
}

pub fn in_slot(hcs: &Hcs, slot: &Slot) -> Vec<Fault> {
    let mut faults = Faults::default();
    for (index, nic) in slot.nics.iter().enumerate() {
        let field = |name: &str| format!("nics[{index}].{name}");
        match (&nic.network, &nic.network_id) {
            (Some(_), Some(_)) => faults.require(false, field("networkID"), "give network or networkID, not both"),
            (Some(network), None) => faults.listed(hcs, field("network"), network),
            // The first may be in its zone's subnet.
            (None, id) => faults.require(id.is_some() || index == 0, field("network"), "give network or networkID"),
        }
        if let Some(address) = nic.address {
            faults.ipv4(field("address"), address);
        }
        faults.unused(nic.switch.is_some(), field("switch"), "remove it");
        for (is_set, name) in [
            (nic.prefix_length.is_some(), "prefixLength"),
            (nic.gateway.is_some(), "gateway"),
            (!nic.dns.is_empty(), "dns"),
        ] {
            faults.unused(is_set, field(name), "the subnet gives it by DHCP");
        }
    }
    faults.disks("persistentDisks", &slot.persistent_disks);
    faults.0
}
