//! Whether the infrastructure has room and stock for a zone, and how a plan shows one.

use std::collections::BTreeMap;

use ipnet::IpNet;
use slipway_messages::{document::Fault, values::HostName};
use slipway_model::{
    infrastructure::{Stock, Vpc, Zone},
    manifest::Cidr,
    plan::{PlannedZone, ZoneAction, spell_stock},
};

/// What the driver has just said, for the zones that are to be added.
#[derive(Clone, Default)]
pub struct Survey {
    pub vpc: Option<Vpc>,
    pub stock: BTreeMap<HostName, Vec<Stock>>,
    /// With fewer usable flavours than this, a pool may well find none when it grows.
    pub advised_flavors: usize,
}

impl Survey {
    /// `taken` has the ranges that the VPC may not know of. With `pods`, a pod range must be inside it, and a node
    /// range outside.
    pub fn faults(&self, zone: &Zone, taken: &[IpNet], pods: Option<IpNet>) -> Vec<Fault> {
        let (mut faults, mut taken) = (Vec::new(), taken.to_vec());
        let stock = self.stock.get(&zone.name).map_or(&[][..], Vec::as_slice);
        if !stock.is_empty() && !stock.iter().any(|offer| offer.usable) {
            faults.push(Fault::new("name", format!("{} has no stock: {}", zone.name, spell_stock(stock))));
        }
        let Some(vpc) = &self.vpc else { return faults };
        taken.extend(vpc.subnets.iter().map(|subnet| subnet.range));
        for (field, range) in zone.ranges() {
            let mut others = vpc.subnets.iter().filter(|subnet| !is_adopted(subnet, zone));
            let cause = if let Some(other) = others.find(|subnet| Cidr(range).overlaps(subnet.range)) {
                let place = other.zone.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
                format!("{range} overlaps {}, the subnet {}{place}", other.range, other.id)
            } else if !vpc.ranges.iter().any(|other| other.contains(&range)) {
                format!(
                    "{range} is not in the VPC ({})",
                    Vec::from_iter(vpc.ranges.iter().map(IpNet::to_string)).join(", ")
                )
            } else {
                continue;
            };
            let is_apt = |free: &IpNet| match pods {
                Some(pods) if field == "podCIDR" => pods.contains(free),
                pods => pods.is_none_or(|pods| !Cidr(pods).overlaps(*free)),
            };
            let all = vpc.ranges.iter().flat_map(|other| other.subnets(range.prefix_len()).into_iter().flatten());
            let mut free: Vec<IpNet> = all
                .filter(|free| {
                    free.addr().is_ipv4() && is_apt(free) && !taken.iter().any(|range| Cidr(*range).overlaps(*free))
                })
                .take(3)
                .collect();
            let help = match Vec::from_iter(free.iter().map(IpNet::to_string)).join(", ") {
                names if names.is_empty() => format!("no /{} is free", range.prefix_len()),
                names => format!("free are {names}"),
            };
            faults.push(Fault::new(field, format!("{cause}\nhelp: {help}")));
            taken.append(&mut free);
        }
        faults
    }

    pub fn planned(&self, zone: &Zone, action: ZoneAction, canary: bool) -> PlannedZone {
        let reserved = self.vpc.as_ref().map_or(2, |vpc| vpc.reserved_addresses.into());
        let usable = |range: IpNet| (1u64 << (32 - range.prefix_len().min(32))).saturating_sub(reserved);
        let subnets = self.vpc.iter().flat_map(|vpc| &vpc.subnets).filter(|subnet| is_adopted(subnet, zone));
        let stock = self.stock.get(&zone.name).cloned().unwrap_or_default();
        let count = stock.iter().filter(|offer| offer.usable).count();
        let warnings = [
            (count < stock.len()).then(|| "some types have no stock, so pools may put fewer nodes here".into()),
            (action == ZoneAction::Add && count < self.advised_flavors)
                .then(|| format!("{count} type(s) have stock, and at least {} are advised", self.advised_flavors)),
        ];
        PlannedZone {
            zone: zone.clone(),
            action,
            usable_node_addresses: usable(zone.node_cidr),
            usable_pod_addresses: usable(zone.pod_cidr),
            adopts: subnets.map(|subnet| subnet.id.clone()).collect(),
            stock,
            canary,
            warnings: warnings.into_iter().flatten().collect(),
        }
    }
}

fn is_adopted(subnet: &slipway_model::infrastructure::Subnet, zone: &Zone) -> bool {
    [zone.node_cidr, zone.pod_cidr].contains(&subnet.range)
        && subnet.zone.as_ref().is_none_or(|name| name == zone.name.as_str())
}
