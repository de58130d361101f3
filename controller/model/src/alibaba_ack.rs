//! The manifest and the record of an ACK cluster's zones.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    Problem,
    document::Fault,
    values::{HostName, Name},
};

use crate::{
    infrastructure::{Infrastructure, Provider, Zone, alibaba::Alibaba},
    manifest::{self, ApiVersion, Canary, Metadata},
    records::ZoneRecord,
};

pub const KIND: &str = "ACKZones";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Manifest {
    api_version: ApiVersion,
    kind: Kind,
    /// Its name is the one that the cluster is registered under.
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Kind {
    #[serde(rename = "ACKZones")]
    AckZones,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    pub alibaba: Alibaba,
    pub canary: Canary,
    /// Only those that Slipway adds.
    #[serde(default)]
    pub zones: Vec<Zone>,
    #[serde(default)]
    pub pools: Vec<Pool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// Of a node pool that exists.
    pub name: String,
    /// Those that it is given, beside the ones that it has.
    #[serde(default)]
    pub zones: Vec<HostName>,
}

impl Spec {
    pub fn infrastructure(&self) -> Infrastructure {
        Infrastructure::Alibaba(self.alibaba.clone().into())
    }

    pub fn pools_of(&self, zone: &HostName) -> Vec<String> {
        self.pools.iter().filter(|pool| pool.zones.contains(zone)).map(|pool| pool.name.clone()).collect()
    }
}

impl Manifest {
    pub fn faults(&self) -> Vec<Fault> {
        let (Spec { alibaba, zones, pools, .. }, mut own) = (&self.spec, self.spec.alibaba.clone());
        let unread = own.sources().into_iter().filter(|(_, source)| source.content.is_none());
        let unread = unread.map(|(field, _)| Fault::new(field, "give one of content, fromFile and fromEnv"));
        let mut faults: Vec<_> = unread.chain(alibaba.faults()).map(|fault| fault.under("spec.alibaba")).collect();
        faults.extend(manifest::zone_faults(zones, &[]));
        for (index, zone) in zones.iter().enumerate().filter(|(_, zone)| self.spec.pools_of(&zone.name).is_empty()) {
            faults.push(Fault::new(format!("spec.zones[{index}]"), format!("no pool lists {}", zone.name)));
        }
        for (index, pool) in pools.iter().enumerate() {
            if pools[..index].iter().any(|earlier| earlier.name == pool.name) {
                faults.push(Fault::new(format!("spec.pools[{index}].name"), format!("{} is listed twice", pool.name)));
            }
            for name in pool.zones.iter().filter(|name| zones.iter().all(|zone| zone.name != **name)) {
                faults.push(Fault::new(format!("spec.pools[{index}].zones"), format!("{name} is not in spec.zones")));
            }
        }
        faults
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub name: Name,
    pub spec: Spec,
    /// Rises with each apply.
    pub revision: u64,
    pub zones: BTreeMap<HostName, ZoneRecord>,
    /// By zone, the pools that have been, or are being, given it.
    pub pools: BTreeMap<HostName, Vec<String>>,
    /// Why the step in hand keeps failing.
    pub trouble: Option<String>,
    /// If so, nothing is done until the manifest is applied again.
    pub from_backup: bool,
    /// The UIDs of the PersistentVolumes that an operator has given up with a zone.
    #[serde(default)]
    pub forfeited: BTreeSet<String>,
}

impl Record {
    pub fn in_hand(&self) -> Option<&ZoneRecord> {
        self.zones.values().find(|zone| zone.is_changing() && !self.from_backup)
    }

    pub fn problem(&self) -> Option<Problem> {
        let is_halted = self.from_backup && self.zones.values().any(ZoneRecord::is_changing);
        let halted = is_halted.then(|| Problem::new("its record is from a backup").help("apply its manifest again"));
        halted.or(self.trouble.as_ref().map(|why| Problem::new(why).help("it is tried again by itself")))
    }
}
