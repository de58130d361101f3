//! Availability zones, and their networks.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::HostName;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Zone {
    /// As the infrastructure calls it.
    pub name: HostName,
    /// The range of its nodes.
    #[serde(rename = "nodeCIDR")]
    pub node_cidr: IpNet,
    /// The range of its pods.
    #[serde(rename = "podCIDR")]
    pub pod_cidr: IpNet,
}

impl Zone {
    /// With their fields.
    pub fn ranges(&self) -> [(&'static str, IpNet); 2] {
        [("nodeCIDR", self.node_cidr), ("podCIDR", self.pod_cidr)]
    }
}

/// The network that all zones are in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Vpc {
    pub ranges: Vec<IpNet>,
    /// All of them, whoever's they are.
    pub subnets: Vec<Subnet>,
    /// How many addresses of each subnet cannot be used.
    pub reserved_addresses: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subnet {
    pub id: String,
    /// Unset where a subnet spans zones.
    pub zone: Option<String>,
    pub range: IpNet,
}

/// Whether a zone can start a machine of one flavour now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stock {
    pub flavor: String,
    pub usable: bool,
    /// In the infrastructure's own words.
    pub state: String,
}

/// What a zone's network consists of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ZoneNetwork {
    pub resources: Vec<Resource>,
    /// The addresses that its traffic should leave by. Empty if that is not known.
    pub egress: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Resource {
    /// For people: `vSwitch for pods`.
    pub what: String,
    pub id: String,
    /// The range of a subnet.
    pub range: Option<IpNet>,
    /// Whether Slipway made it, in this try or an earlier one. What it only adopted it never deletes.
    pub made: bool,
    /// An `import` block for OpenTofu.
    pub import: Option<String>,
}
