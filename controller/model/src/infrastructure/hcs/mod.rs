//! Huawei Cloud Stack: its settings.

mod faults;

use std::{collections::BTreeMap, net::IpAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    document::Fault,
    values::{Source, Url},
};

use super::{Provider, Slot, Template};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Hcs {
    pub access_key: Source,
    pub secret_key: Source,
    #[serde(rename = "projectID")]
    pub project_id: String,
    pub region: String,
    /// Each service is at SERVICE.REGION.DOMAIN.
    pub domain: String,
    /// By service, in place of that: ecs, evs, ims, vpc or elb. By default elb is where vpc is.
    #[serde(default)]
    pub endpoints: BTreeMap<String, Url>,
    /// In PEM. It is then the only one trusted.
    pub ca: Option<Source>,
    /// Its name.
    pub vpc: String,
    /// The names of all that the cluster uses.
    #[serde(default)]
    pub subnets: Vec<String>,
    /// Its name.
    pub security_group: String,
    pub load_balancer: Option<LoadBalancer>,
}

/// For the control plane, in hybrid mode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct LoadBalancer {
    pub address: IpAddr,
    pub subnet: String,
    /// What it reaches the backends of TCP listeners from. By default the cloud chooses.
    #[serde(default)]
    pub l4_addresses: Vec<SubnetAddresses>,
    /// The same, for HTTP listeners.
    #[serde(default)]
    pub l7_addresses: Vec<SubnetAddresses>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SubnetAddresses {
    pub subnet: String,
    /// Exactly two.
    pub addresses: Vec<IpAddr>,
}

impl Provider for Hcs {
    fn faults(&self) -> Vec<Fault> {
        faults::in_settings(self)
    }

    fn template_faults(&self, template: &Template) -> Vec<Fault> {
        faults::in_template(template)
    }

    fn slot_faults(&self, slot: &Slot) -> Vec<Fault> {
        faults::in_slot(self, slot)
    }

    fn sources(&mut self) -> Vec<(String, &mut Source)> {
        let keys = [("accessKey".into(), &mut self.access_key), ("secretKey".into(), &mut self.secret_key)];
        keys.into_iter().chain(self.ca.as_mut().map(|ca| ("ca".into(), ca))).collect()
    }

    fn place(&self) -> String {
        format!("the VPC {} of project {} in {}.{}", self.vpc, self.project_id, self.region, self.domain)
    }

    fn assigns_addresses(&self) -> bool {
        true
    }

    fn addresses(&self) -> Vec<IpAddr> {
        let Some(balancer) = &self.load_balancer else { return Vec::new() };
        let behind = balancer.l4_addresses.iter().chain(&balancer.l7_addresses).flat_map(|entry| &entry.addresses);
        [&balancer.address].into_iter().chain(behind).copied().collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Ecs,
    Evs,
    Ims,
    Vpc,
    Elb,
}

impl Service {
    pub const ALL: [Self; 5] = [Self::Ecs, Self::Evs, Self::Ims, Self::Vpc, Self::Elb];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ecs => "ecs",
            Self::Evs => "evs",
            Self::Ims => "ims",
            Self::Vpc => "vpc",
            Self::Elb => "elb",
        }
    }
}
