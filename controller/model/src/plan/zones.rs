//! What a plan does to zones.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::infrastructure::{Stock, Zone};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedZone {
    #[serde(flatten)]
    pub zone: Zone,
    pub action: ZoneAction,
    pub usable_node_addresses: u64,
    pub usable_pod_addresses: u64,
    /// The subnets that exist with its ranges already.
    pub adopts: Vec<String>,
    pub stock: Vec<Stock>,
    pub canary: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ZoneAction {
    Add,
    Remove,
}

impl fmt::Display for PlannedZone {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Zone { name, node_cidr, pod_cidr } = &self.zone;
        if self.action == ZoneAction::Remove {
            return writeln!(
                f,
                "REMOVE zone {name}: drain and delete its nodes, and then what Slipway made of {node_cidr} and {pod_cidr}"
            );
        }
        writeln!(f, "Add zone {name}")?;
        writeln!(f, "    nodes   {node_cidr}, {} usable addresses", self.usable_node_addresses)?;
        writeln!(f, "    pods    {pod_cidr}, {} usable addresses", self.usable_pod_addresses)?;
        self.adopts.iter().try_for_each(|id| writeln!(f, "    adopt   {id}"))?;
        if !self.stock.is_empty() {
            writeln!(f, "    stock   {}", spell_stock(&self.stock))?;
        }
        if self.canary {
            writeln!(f, "    prove   it with one canary, before any pool may use it")?;
        } else if self.action == ZoneAction::Add {
            writeln!(f, "    open    it with no canary, since the cluster is not up yet")?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "    warning: {warning}"))
    }
}

pub fn spell_stock(stock: &[Stock]) -> String {
    Vec::from_iter(stock.iter().map(|offer| format!("{} ({})", offer.flavor, offer.state))).join(", ")
}
