//! The VPC, its vSwitches, and the route table that each uses.

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_model::infrastructure::{Owner, Subnet, Vpc, alibaba::Product};
use uuid::Uuid;

use super::{
    calls::{OWNER_TAG, PATIENCE},
    client::{Client, part},
};
use crate::http::wait_for;

/// The first address of a vSwitch, and its last three.
const RESERVED: u8 = 4;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct VSwitch {
    #[serde(rename = "VSwitchId")]
    pub id: String,
    #[serde(rename = "VSwitchName", default)]
    pub name: String,
    pub zone_id: String,
    pub cidr_block: IpNet,
    status: String,
    available_ip_address_count: u64,
    #[serde(default)]
    pub route_table: RouteTable,
    #[serde(default)]
    tags: Value,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RouteTable {
    #[serde(rename = "RouteTableId")]
    pub id: String,
    #[serde(rename = "RouteTableType")]
    kind: String,
}

impl RouteTable {
    pub fn is_custom(&self) -> bool {
        self.kind == "Custom"
    }
}

impl VSwitch {
    pub fn is_made_for(&self, owner: &Owner) -> bool {
        let mut tags = self.tags["Tag"].as_array().into_iter().flatten();
        tags.any(|tag| tag["Key"] == OWNER_TAG && tag["Value"] == owner.to_string())
    }
}

impl Client {
    pub fn describe_vpc(&self) -> Result<Vpc> {
        let (id, region) = (&self.settings.vpc_id, &self.settings.region);
        let all: Vec<Value> = self.list(Product::Vpc, "DescribeVpcs", json!({"VpcId": id}), "/Vpcs/Vpc")?;
        let vpc = all.first().with_context(|| format!("vpcID: {region} has no VPC {id}"))?;
        let mut ranges = vec![part(vpc, "/CidrBlock")?];
        ranges.extend(part::<Option<Vec<IpNet>>>(vpc, "/SecondaryCidrBlocks/SecondaryCidrBlock")?.unwrap_or_default());
        let subnet = |one: VSwitch| Subnet { id: one.id, zone: Some(one.zone_id), range: one.cidr_block };
        Ok(Vpc { ranges, subnets: self.vswitches()?.into_iter().map(subnet).collect(), reserved_addresses: RESERVED })
    }

    pub fn vswitches(&self) -> Result<Vec<VSwitch>> {
        self.list(Product::Vpc, "DescribeVSwitches", json!({"VpcId": self.settings.vpc_id}), "/VSwitches/VSwitch")
    }

    fn vswitch(&self, id: &str) -> Result<Option<VSwitch>> {
        let all: Vec<VSwitch> =
            self.list(Product::Vpc, "DescribeVSwitches", json!({"VSwitchId": id}), "/VSwitches/VSwitch")?;
        Ok(all.into_iter().find(|one| one.id == id))
    }

    /// Once nothing is being done to it. None if that was its deletion.
    pub fn settled_vswitch(&self, id: &str) -> Result<Option<VSwitch>> {
        wait_for(&format!("the vSwitch {id} to be available"), PATIENCE, || {
            Ok(Some(self.vswitch(id)?).filter(|found| found.as_ref().is_none_or(|one| one.status == "Available")))
        })
    }

    /// A change in the VPC. No second vSwitch or SNAT entry can have the range of a first, so its token is for this try
    /// alone, and a zone that is opened again is not answered with what was deleted.
    pub fn change_vpc(&self, action: &str, mut query: Value) -> Result<()> {
        query["ClientToken"] = json!(Uuid::new_v4());
        self.change(Product::Vpc, action, &self.regional(query))
    }

    pub fn create_vswitch(&self, owner: &Owner, name: &str, zone: &str, range: IpNet) -> Result<VSwitch> {
        let order = json!({
            "VpcId": self.settings.vpc_id, "ZoneId": zone, "CidrBlock": range, "VSwitchName": name, "Tag": self.tags(owner),
        });
        self.change_vpc("CreateVSwitch", order)?;
        wait_for(&format!("the vSwitch {name} to be available"), PATIENCE, || {
            Ok(self.vswitches()?.into_iter().find(|one| one.cidr_block == range && one.status == "Available"))
        })
    }

    pub fn delete_vswitch(&self, id: &str) -> Result<()> {
        self.change(Product::Vpc, "DeleteVSwitch", &self.regional(json!({"VSwitchId": id})))?;
        wait_for(&format!("the vSwitch {id} to go"), PATIENCE, || Ok(self.vswitch(id)?.is_none().then_some(())))
    }

    /// Some services take an address without an interface that the account can list.
    pub fn is_in_use(&self, vswitch: &VSwitch) -> Result<bool> {
        let size = 1u64 << 32u8.saturating_sub(vswitch.cidr_block.prefix_len());
        let query = self.regional(json!({"VSwitchId": vswitch.id, "MaxResults": 10}));
        let answer = self.ask(Product::Ecs, "DescribeNetworkInterfaces", &query)?;
        let interfaces: Vec<Value> = part(&answer, "/NetworkInterfaceSets/NetworkInterfaceSet")?;
        Ok(!interfaces.is_empty() || vswitch.available_ip_address_count + u64::from(RESERVED) < size)
    }

    pub fn system_route_table(&self) -> Result<RouteTable> {
        let query = json!({"VpcId": self.settings.vpc_id});
        let all: Vec<RouteTable> =
            self.list(Product::Vpc, "DescribeRouteTableList", query, "/RouterTableList/RouterTableListType")?;
        let system = all.into_iter().find(|table| table.kind == "System");
        system.with_context(|| format!("vpcID: {} has no system route table", self.settings.vpc_id))
    }

    /// Moves a vSwitch from the system table to a custom one, or back.
    pub fn set_association(&self, vswitch: &str, table: &RouteTable, is_wanted: bool) -> Result<()> {
        let action = if is_wanted { "AssociateRouteTable" } else { "UnassociateRouteTable" };
        self.change_vpc(action, json!({"VSwitchId": vswitch, "RouteTableId": table.id}))?;
        wait_for(&format!("the route table of {vswitch} to change"), PATIENCE, || {
            let is_done = |one: &VSwitch| one.status == "Available" && (one.route_table.id == table.id) == is_wanted;
            Ok(self.vswitch(vswitch)?.filter(is_done).map(drop))
        })
    }
}
