//! A first manifest for the nodes that are enrolled.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{HostName, Name, Version};

use super::Verb;
use crate::role::UserRole;

/// What is unset is chosen to fit the nodes.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Example {
    pub name: Option<Name>,
    pub kubernetes_version: Option<Version>,
    /// A free address on the control planes' subnet.
    pub vip: Option<IpAddr>,
    /// In its place, a load balancer in front of the control planes.
    pub endpoint: Option<HostName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Written {
    /// The text of a file.
    pub manifest: String,
}

impl Verb for Example {
    const NAME: &str = "example";
    const ABOUT: &str = "Write a manifest that fits the free nodes: {name?, kubernetesVersion?, vip?, endpoint?}";
    const ROLE: UserRole = UserRole::Viewer;
    const QUOTES_PROGRAMS: bool = false;
    type Reply = Written;
}
