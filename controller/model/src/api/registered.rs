//! Clusters that Slipway did not build, and installs add-ons in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{HostName, Name, Url};

use super::Verb;
use crate::{access::Access, manifest::Cidrs, records::addons::Registered, role::UserRole};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Register {
    pub cluster: Name,
    pub access: Access,
    /// By default, these three are what kubeadm has noted in the cluster, or else the distribution's defaults.
    #[serde(rename = "podCIDR")]
    pub pod_cidr: Option<Cidrs>,
    #[serde(rename = "serviceCIDR")]
    pub service_cidr: Option<Cidrs>,
    pub dns_domain: Option<HostName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub cluster: Name,
    pub server: Url,
    #[serde(rename = "podCIDR")]
    pub pod_cidr: Cidrs,
    #[serde(rename = "serviceCIDR")]
    pub service_cidr: Cidrs,
    pub dns_domain: HostName,
}

impl Summary {
    pub fn of(cluster: Name, own: &Registered) -> Self {
        let Registered { access, pod_cidr, service_cidr, dns_domain, .. } = own.clone();
        Self { cluster, server: access.server, pod_cidr, service_cidr, dns_domain }
    }
}

impl Verb for Register {
    const NAME: &str = "cluster-register";
    const ABOUT: &str = "Take an existing cluster, for add-ons: {cluster, access, podCIDR?, serviceCIDR?, dnsDomain?}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("register {} at {}", self.cluster, self.access.server))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Forget {
    pub cluster: Name,
}

impl Verb for Forget {
    const NAME: &str = "cluster-forget";
    const ABOUT: &str = "Drop a registered cluster's credentials and records, and change nothing in it: {cluster}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("forget the registered cluster {}", self.cluster))
    }
}
