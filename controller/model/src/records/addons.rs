//! What the controller stores of add-ons, and of the clusters that it did not build.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{HostName, Name, Period, Secret, Sha256};
use uuid::Uuid;

use crate::{
    access::Access,
    addons::Recipe,
    manifest::{Cidrs, Settings},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registered {
    pub uid: Uuid,
    pub access: Access,
    pub is_k3s: bool,
    pub pod_cidr: Cidrs,
    pub service_cidr: Cidrs,
    pub dns_domain: HostName,
}

/// Those of one cluster, in one record, so that an order for several is stored whole or not at all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Addons {
    /// The number of the last order.
    pub serial: u64,
    pub all: BTreeMap<Name, Installation>,
    /// Those that nobody has ordered and that a check has found in the cluster, with when it first did.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub found: BTreeMap<Name, Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    #[serde(rename = "wish")]
    pub spec: AddonSpec,
    pub order: Order,
    pub state: State,
    pub message: String,
    pub since: Timestamp,
    /// Whether all of the last order is in the cluster, so that only the checks stand between it and Ready.
    pub applied: bool,
    /// Whether the last order found that the cluster has its own. A check of that may have failed since.
    pub was_present: bool,
    /// Whether it is `Failed` by a check that nobody asked for. That is no reason for a manifest to install it again: a
    /// node may only be down, and the cluster's own would get a rival.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lapsed: bool,
    pub inventory: Inventory,
    /// The sum of each download, by its address.
    pub pins: BTreeMap<String, Sha256>,
    /// The [`Recipe::contents_digest`] of what was last applied, with its expressions filled in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied_digest: Option<String>,
}

/// What is to be installed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AddonSpec {
    pub recipe: Recipe,
    pub from_catalogue: bool,
    /// Only those that were given.
    pub values: Settings,
    pub chart_values: Settings,
    pub secrets: BTreeMap<String, Secret>,
}

impl AddonSpec {
    pub fn of(recipe: Recipe, from_catalogue: bool) -> Self {
        Self {
            recipe,
            from_catalogue,
            values: Settings::new(),
            chart_values: Settings::new(),
            secrets: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub serial: u64,
    pub at: Timestamp,
    pub action: Action,
    /// In the place of the add-on's own.
    pub timeout: Option<Period>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Action {
    Install { take_over: bool },
    Remove { delete_data: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    NotInstalled,
    /// For the cluster, or for another add-on.
    Waiting,
    Installing,
    Ready,
    /// The cluster has it from elsewhere, and it is left alone.
    Present,
    Failed,
    /// An add-on that it depends on has failed.
    Skipped,
    Removing,
    /// What may hold data is still in the cluster.
    Removed,
}

impl State {
    pub fn is_busy(self) -> bool {
        matches!(self, Self::Waiting | Self::Installing | Self::Removing)
    }

    pub fn is_good(self) -> bool {
        matches!(self, Self::Ready | Self::Present)
    }
}

impl Installation {
    pub fn is_wanted(&self) -> bool {
        matches!(self.order.action, Action::Install { .. })
    }

    pub fn timeout(&self) -> Period {
        self.order.timeout.unwrap_or(self.spec.recipe.timeout)
    }

    pub fn turn(&mut self, state: State, message: impl Into<String>, now: Timestamp) {
        self.since = if state == self.state { self.since } else { now };
        self.has_lapsed &= state == State::Failed;
        self.was_present |= state == State::Present;
        (self.state, self.message) = (state, message.into());
    }
}

/// All that it may have put in the cluster. This is stored first, so that a crash leaks nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    pub objects: Vec<Identity>,
    /// The namespace of its Helm release.
    pub release: Option<Name>,
    /// The objects of that release.
    pub released: Vec<Identity>,
    pub blocks: Vec<BlockPlace>,
    /// Whether these are only what a removal has kept.
    pub is_leftover: bool,
}

impl Inventory {
    pub fn is_installed(&self) -> bool {
        *self != Self::default() && !self.is_leftover
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub api_version: String,
    pub kind: String,
    /// Of no account if the kind has none.
    pub namespace: String,
    pub name: String,
}

impl Identity {
    pub fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }

    /// Whatever the version of its API.
    pub fn is(&self, other: &Self) -> bool {
        (self.group(), &self.kind, &self.namespace, &self.name)
            == (other.group(), &other.kind, &other.namespace, &other.name)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BlockPlace {
    pub namespace: Name,
    pub config_map: String,
    pub key: String,
}
