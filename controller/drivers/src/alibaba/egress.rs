//! The way out of a vSwitch: the NAT gateway that its default route leads to, and that gateway's SNAT entries.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_messages::Problem;
use slipway_model::infrastructure::alibaba::Product::Vpc;

use super::{
    calls::PATIENCE,
    client::{Client, part},
    vswitches::{RouteTable, VSwitch},
};
use crate::http::wait_for;

pub struct Gateway {
    id: String,
    pub snat_table: String,
    addresses: Vec<IpAddr>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Snat {
    #[serde(rename = "SnatEntryId")]
    pub id: String,
    #[serde(rename = "SnatEntryName", default)]
    pub name: String,
    #[serde(rename = "SnatTableId")]
    pub table: String,
    /// One address, or several with commas between.
    pub snat_ip: String,
    #[serde(rename = "SourceVSwitchId", default)]
    pub vswitch: String,
    #[serde(rename = "SourceCIDR", default)]
    range: String,
    status: String,
}

impl Snat {
    pub fn covers_range(&self, range: IpNet) -> bool {
        self.status != "Deleting" && self.range.parse::<IpNet>().is_ok_and(|source| source.contains(&range))
    }

    pub fn covers(&self, vswitch: &VSwitch) -> bool {
        (self.status != "Deleting" && self.vswitch == vswitch.id) || self.covers_range(vswitch.cidr_block)
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.snat_ip.split(',').filter_map(|address| address.trim().parse().ok())
    }
}

impl Client {
    pub fn gateways(&self) -> Result<Vec<Gateway>> {
        let query = json!({"VpcId": self.settings.vpc_id, "NetworkType": "internet"});
        let all: Vec<Value> = self.list(Vpc, "DescribeNatGateways", query, "/NatGateways/NatGateway")?;
        let read = |one: &Value| {
            let listed = one["IpLists"]["IpList"].as_array().into_iter().flatten();
            let addresses = listed.filter_map(|address| part(address, "/IpAddress").ok()).collect();
            Ok(Gateway {
                id: part(one, "/NatGatewayId")?,
                snat_table: part(one, "/SnatTableIds/SnatTableId/0")?,
                addresses,
            })
        };
        all.iter().map(read).collect()
    }

    pub fn gateway_of(&self, table: &RouteTable) -> Result<Gateway> {
        let (mut gateways, vpc) = (self.gateways()?, &self.settings.vpc_id);
        if let Some(id) = &self.settings.nat_gateway_id {
            gateways.retain(|gateway| gateway.id == *id);
            ensure!(!gateways.is_empty(), "natGatewayID: {vpc} has no Internet NAT gateway {id}");
        }
        ensure!(
            !gateways.is_empty(),
            Problem::new(format!("{vpc} has no Internet NAT gateway")).help("make one, with an elastic IP address")
        );

        let query = json!({"RouteTableId": table.id, "DestinationCidrBlock": "0.0.0.0/0", "MaxResult": 100});
        let answer = self.ask(Vpc, "DescribeRouteEntryList", &self.regional(query))?;
        let routes: Vec<Value> = part(&answer, "/RouteEntrys/RouteEntry")?;
        let defaults = routes.iter().filter(|route| route["DestinationCidrBlock"] == "0.0.0.0/0");
        let hops: Vec<_> = defaults.filter_map(|route| route["NextHops"]["NextHop"].as_array()).flatten().collect();
        let names = gateways.iter().map(|gateway| gateway.id.as_str()).collect::<Vec<_>>().join(" or ");
        gateways.into_iter().find(|gateway| hops.iter().any(|hop| hop["NextHopId"] == gateway.id)).with_context(|| {
            let (id, help) = (&table.id, "help: add that route; Slipway changes no routes");
            format!("the route table {id} has no route for 0.0.0.0/0 to the NAT gateway {names}\n{help}")
        })
    }

    pub fn snat_entries(&self, table: &str) -> Result<Vec<Snat>> {
        self.list(Vpc, "DescribeSnatTableEntries", json!({"SnatTableId": table}), "/SnatTableEntries/SnatTableEntry")
    }

    /// The `SnatIp` for a vSwitch that is to leave as `peers` do.
    pub fn snat_address(&self, gateway: &Gateway, entries: &[Snat], peers: &[&VSwitch]) -> Result<String> {
        let Gateway { id, addresses, .. } = gateway;
        if let Some(address) = self.settings.egress_address {
            ensure!(addresses.contains(&address.into()), "egressAddress: the NAT gateway {id} does not have {address}");
            return Ok(address.to_string());
        }
        let theirs = entries.iter().filter(|entry| peers.iter().any(|peer| entry.covers(peer)));
        let mut choices: BTreeSet<_> = theirs.map(|entry| entry.snat_ip.clone()).collect();
        if choices.is_empty() {
            choices.extend(addresses.iter().map(IpAddr::to_string));
        }
        match &Vec::from_iter(choices)[..] {
            [] => bail!(
                Problem::new(format!("the NAT gateway {id} has no address"))
                    .help("associate an elastic IP address with it")
            ),
            [only] => Ok(only.clone()),
            many => bail!(
                Problem::new(format!("the zone could leave by {}", many.join(" or ")))
                    .help("choose one with egressAddress")
            ),
        }
    }

    pub fn create_snat(&self, table: &str, name: &str, vswitch: &VSwitch, address: &str) -> Result<()> {
        let order =
            json!({"SnatTableId": table, "SnatEntryName": name, "SourceVSwitchId": vswitch.id, "SnatIp": address});
        self.change_vpc("CreateSnatEntry", order)
    }

    /// The entries that cover a vSwitch, once there is one and all are in force.
    pub fn await_snat(&self, table: &str, vswitch: &VSwitch) -> Result<Vec<Snat>> {
        wait_for(&format!("the SNAT entry of {}", vswitch.id), PATIENCE, || {
            let mut all = self.snat_entries(table)?;
            all.retain(|entry| entry.covers(vswitch));
            Ok((!all.is_empty() && all.iter().all(|entry| entry.status == "Available")).then_some(all))
        })
    }

    pub fn delete_snat(&self, entry: &Snat) -> Result<()> {
        let mut is_asked = false;
        wait_for(&format!("the SNAT entry {} to go", entry.id), PATIENCE, || {
            let Some(now) = self.snat_entries(&entry.table)?.into_iter().find(|one| one.id == entry.id) else {
                return Ok(Some(()));
            };
            if now.status == "Available" && !is_asked {
                self.change_vpc("DeleteSnatEntry", json!({"SnatTableId": entry.table, "SnatEntryId": entry.id}))?;
                is_asked = true;
            }
            Ok(None)
        })
    }
}
