//! The platform, for those who do not hold its credentials: a cluster's VMs, their power, and what they can be made of.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    Problem,
    values::{Name, NodeName},
};

use super::Verb;
use crate::{
    infrastructure::{Inventory, Power},
    role::UserRole,
    status::MachinePhase,
};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub cluster: Option<Name>,
    /// Only this one, by its host name or the name of its VM.
    pub machine: Option<NodeName>,
    pub after: Option<NodeName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub cluster: Name,
    pub machines: Vec<Summary>,
    pub next: Option<NodeName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub name: NodeName,
    pub pool: String,
    /// What the infrastructure calls it.
    pub vm: String,
    pub zone: Option<String>,
    pub address: Option<IpAddr>,
    /// Unset for a node of the cluster.
    pub phase: Option<MachinePhase>,
    /// Unset if there is no such VM, or with a `problem`.
    pub power: Option<Power>,
    /// Whether `machine-stop` has stopped it.
    pub stopped: bool,
    /// Why the driver does not say.
    pub problem: Option<Problem>,
}

impl Verb for List {
    const NAME: &str = "machine-list";
    const ABOUT: &str = "List a cluster's VMs, as its platform sees them now: {cluster?, machine?, after?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
}

/// The platform has taken the order, and may not have carried it out yet.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Switched {
    pub cluster: Name,
    pub machine: NodeName,
    /// What the infrastructure calls it.
    pub vm: String,
}

fn spell(verb: &str, machine: &NodeName, force: bool) -> String {
    format!("{verb} machine {machine}{}", if force { ", by force" } else { "" })
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Start {
    /// By default, whichever has the machine.
    pub cluster: Option<Name>,
    /// Its host name, or the name of its VM.
    pub machine: NodeName,
    /// Also one that has left its cluster and was not stopped by `machine-stop`.
    #[serde(default)]
    pub force: bool,
}

impl Verb for Start {
    const NAME: &str = "machine-start";
    const ABOUT: &str = "Start a VM: {cluster?, machine, force?}";
    const ROLE: UserRole = UserRole::Operator;
    const ON_A_FULL_DISK: bool = true;
    type Reply = Switched;

    fn audit(&self) -> Option<String> {
        Some(spell("start", &self.machine, self.force))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    /// By default, whichever has the machine.
    pub cluster: Option<Name>,
    /// Its host name, or the name of its VM.
    pub machine: NodeName,
    /// Cuts the power.
    #[serde(default)]
    pub hard: bool,
    /// Also if that costs etcd's quorum or the endpoint, or cuts into work on the node.
    #[serde(default)]
    pub force: bool,
}

impl Verb for Stop {
    const NAME: &str = "machine-stop";
    const ABOUT: &str = "Shut a VM down with no drain, and keep it off: {cluster?, machine, hard?, force?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Switched;

    fn audit(&self) -> Option<String> {
        Some(spell(if self.hard { "cut the power of" } else { "stop" }, &self.machine, self.force))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reboot {
    /// By default, whichever has the machine.
    pub cluster: Option<Name>,
    /// Its host name, or the name of its VM.
    pub machine: NodeName,
    /// Also if that costs etcd's quorum or the endpoint, or cuts into work on the node.
    #[serde(default)]
    pub force: bool,
}

impl Verb for Reboot {
    const NAME: &str = "machine-reboot";
    const ABOUT: &str = "Reboot a VM with no drain: {cluster?, machine, force?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Switched;

    fn audit(&self) -> Option<String> {
        Some(spell("reboot", &self.machine, self.force))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Offers {
    pub cluster: Option<Name>,
}

impl Verb for Offers {
    const NAME: &str = "machine-inventory";
    const ABOUT: &str = "List the images, flavours, networks and storage of a cluster's platform: {cluster?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Inventory;
}
