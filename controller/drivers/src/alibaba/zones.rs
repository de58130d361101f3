//! Opens and closes a zone: a vSwitch for nodes and one for pods, each with the way out that the other zones have.

use anyhow::{Result, bail, ensure};
use ipnet::IpNet;
use serde_json::json;
use slipway_messages::Problem;
use slipway_model::infrastructure::{Owner, Resource, Zone, ZoneNetwork};

use super::{
    calls::lettered,
    client::{Client, Refusal},
    egress::{Gateway, Snat},
    vswitches::{RouteTable, VSwitch},
};

/// One of a zone's two ranges.
struct Tier<'a> {
    owner: &'a Owner,
    zone: &'a str,
    /// `nodes` or `pods`.
    role: &'static str,
    field: &'static str,
    range: IpNet,
}

fn tiers<'a>(owner: &'a Owner, zone: &'a Zone) -> [Tier<'a>; 2] {
    [("nodes", "nodeCIDR", zone.node_cidr), ("pods", "podCIDR", zone.pod_cidr)].map(|(role, field, range)| Tier {
        owner,
        zone: zone.name.as_str(),
        role,
        field,
        range,
    })
}

impl Tier<'_> {
    /// That of its vSwitch and of its SNAT entry. An entry has no tags, so this is what marks it as the owner's.
    fn name(&self) -> String {
        lettered(format!("{}-{}-{}", self.owner, self.role, self.zone))
    }

    fn among<'a>(&self, all: &'a [VSwitch]) -> Option<&'a VSwitch> {
        all.iter().find(|one| one.cidr_block == self.range && one.zone_id == self.zone)
    }

    fn resource(&self, what: &str, kind: &str, id: String, made: bool) -> Resource {
        let Self { role, zone, .. } = self;
        let import =
            made.then(|| format!("import {{\n  to = {kind}.{role}[{}]\n  id = {}\n}}\n", json!(zone), json!(id)));
        Resource { what: format!("{what} for {role}"), id, range: None, made, import }
    }

    fn vswitch_resource(&self, vswitch: &VSwitch) -> Resource {
        let resource =
            self.resource("vSwitch", "alicloud_vswitch", vswitch.id.clone(), vswitch.is_made_for(self.owner));
        Resource { range: Some(self.range), ..resource }
    }

    fn snat_resource(&self, entry: &Snat) -> Resource {
        let id = format!("{}:{}", entry.table, entry.id);
        self.resource("SNAT entry", "alicloud_snat_entry", id, entry.name == self.name())
    }
}

/// What a tier is to have. Both are settled before anything is made.
struct Plan {
    existing: Option<VSwitch>,
    table: RouteTable,
    gateway: Gateway,
    /// None if an entry covers it already.
    snat_address: Option<String>,
}

fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}

fn plan(client: &Client, tier: &Tier, all: &[VSwitch], peers: &[&VSwitch]) -> Result<Plan> {
    let Tier { field, range, role, .. } = tier;
    let is_allowed = range.addr().is_ipv4() && (16..=29).contains(&range.prefix_len()) && range.trunc() == *range;
    ensure!(is_allowed, "{field}: a vSwitch takes an IPv4 network from /16 to /29, not {range}");
    let existing = match (tier.among(all), all.iter().find(|one| overlap(one.cidr_block, *range))) {
        (Some(found), _) => client.settled_vswitch(&found.id)?,
        (None, Some(VSwitch { id, cidr_block, zone_id, .. })) => {
            bail!(
                Problem::new(format!("{field}: {range} overlaps the vSwitch {id}, {cidr_block} in {zone_id}"))
                    .help("choose a free range")
            )
        }
        (None, None) => None,
    };

    let table = match peers.first().copied().or(existing.as_ref()) {
        Some(model) => model.route_table.clone(),
        None => client.system_route_table()?,
    };
    if let Some(other) = peers.iter().find(|peer| peer.route_table != table) {
        let (one, other) = (&table.id, &other.route_table.id);
        bail!(
            Problem::new(format!("the other zones' vSwitches for {role} use both {one} and {other}"))
                .help("give them one route table")
        );
    }
    if let Some(found) = existing.as_ref().filter(|found| found.route_table != table) {
        // To move it would reroute what is somebody else's.
        let (id, now, wanted) = (&found.id, &found.route_table.id, &table.id);
        ensure!(
            !found.route_table.is_custom() && (found.is_made_for(tier.owner) || !client.is_in_use(found)?),
            Problem::new(format!("the vSwitch {id} uses the route table {now}, and the other zones {wanted}"))
                .help(format!("move it to {wanted}"))
        );
    }

    let gateway = client.gateway_of(&table)?;
    let entries = client.snat_entries(&gateway.snat_table)?;
    let covers = |entry: &Snat| existing.as_ref().map_or(entry.covers_range(*range), |found| entry.covers(found));
    let snat_address =
        (!entries.iter().any(covers)).then(|| client.snat_address(&gateway, &entries, peers)).transpose()?;
    Ok(Plan { existing, table, gateway, snat_address })
}

pub fn open(client: &Client, owner: &Owner, zone: &Zone, others: &[Zone]) -> Result<ZoneNetwork> {
    ensure!(!overlap(zone.node_cidr, zone.pod_cidr), "podCIDR: {} overlaps nodeCIDR", zone.pod_cidr);
    let (all, ours, mut plans) = (client.vswitches()?, tiers(owner, zone), Vec::new());
    for (index, tier) in ours.iter().enumerate() {
        let others = others.iter().filter(|other| other.name != zone.name);
        let peers: Vec<_> = others.filter_map(|other| tiers(owner, other)[index].among(&all)).collect();
        plans.push(plan(client, tier, &all, &peers)?);
    }

    let mut network = ZoneNetwork::default();
    for (tier, Plan { existing, table, gateway, snat_address }) in ours.iter().zip(plans) {
        let vswitch = existing.map_or_else(|| client.create_vswitch(owner, &tier.name(), tier.zone, tier.range), Ok)?;
        network.resources.push(tier.vswitch_resource(&vswitch));
        if table.is_custom() {
            if vswitch.route_table != table {
                client.set_association(&vswitch.id, &table, true)?;
            }
            let (id, made) = (format!("{}:{}", table.id, vswitch.id), vswitch.is_made_for(owner));
            network.resources.push(tier.resource(
                "route table association",
                "alicloud_route_table_attachment",
                id,
                made,
            ));
        }
        if let Some(address) = snat_address {
            client.create_snat(&gateway.snat_table, &tier.name(), &vswitch, &address)?;
        }
        // Which of several entries wins is not documented, so the address of any is right.
        for entry in client.await_snat(&gateway.snat_table, &vswitch)? {
            network.egress.extend(entry.addresses());
            network.resources.push(tier.snat_resource(&entry));
        }
    }
    network.egress.sort();
    network.egress.dedup();
    Ok(network)
}

pub fn close(client: &Client, owner: &Owner, zone: &Zone) -> Result<Vec<Resource>> {
    let (all, mut entries, mut kept) = (client.vswitches()?, Vec::new(), Vec::new());
    for gateway in client.gateways()? {
        entries.extend(client.snat_entries(&gateway.snat_table)?);
    }
    for tier in tiers(owner, zone).iter().rev() {
        let Some(listed) = tier.among(&all) else { continue };
        let Some(vswitch) = client.settled_vswitch(&listed.id)? else { continue };
        let is_ours = vswitch.is_made_for(owner);
        let mut entry = entries.iter().find(|entry| entry.name == tier.name() && entry.vswitch == vswitch.id).cloned();

        if !client.is_in_use(&vswitch)? {
            entry.iter().try_for_each(|entry| client.delete_snat(entry))?;
            if !is_ours || delete_unless_needed(client, &vswitch)? {
                continue;
            }
            if let Some(Snat { table, name, snat_ip, .. }) = entry {
                client.create_snat(&table, &name, &vswitch, &snat_ip)?;
                entry = client.await_snat(&table, &vswitch)?.into_iter().find(|entry| entry.name == name);
            }
        }
        kept.extend(is_ours.then(|| tier.vswitch_resource(&vswitch)));
        kept.extend(entry.map(|entry| tier.snat_resource(&entry)));
    }
    Ok(kept)
}

/// False if something that takes no address, such as a network ACL, depends on it. It then has its route table back.
fn delete_unless_needed(client: &Client, vswitch: &VSwitch) -> Result<bool> {
    let VSwitch { id, route_table, .. } = vswitch;
    let associate =
        |is_wanted| if route_table.is_custom() { client.set_association(id, route_table, is_wanted) } else { Ok(()) };
    associate(false)?;
    match client.delete_vswitch(id) {
        Err(error) if Refusal::code_of(&error).starts_with("DependencyViolation") => associate(true).map(|()| false),
        answer => answer.map(|()| true),
    }
}
