//! Add-ons.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, Period};

use super::{Verb, rollouts::spell};
use crate::{addons::Selection, records::addons::State, role::UserRole};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// Unset if none was named, and there is not just one.
    pub cluster: Option<Name>,
    pub addons: Vec<Summary>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: Name,
    pub description: String,
    pub version: String,
    pub depends_on: Vec<Name>,
    /// Whether `all` includes it.
    pub in_all: bool,
    pub state: State,
    /// What it waits for, what changed, or why it failed.
    pub message: String,
    pub since: Option<Timestamp>,
    /// Whether its last order was to remove it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unwanted: bool,
}

fn spell_all<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    names.into_iter().take(20).map(Name::as_str).collect::<Vec<_>>().join(", ")
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub cluster: Option<Name>,
}

impl Verb for List {
    const NAME: &str = "addon-list";
    const ABOUT: &str = "List the catalogue, and the state of a cluster's add-ons: {cluster?}";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listing;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Install {
    pub cluster: Option<Name>,
    #[serde(default)]
    pub addons: Vec<Selection>,
    /// The catalogue's standard add-ons, and all that the cluster has.
    #[serde(default)]
    pub all: bool,
    /// Whether objects that something else has made become the add-on's.
    #[serde(default)]
    pub take_over: bool,
    pub timeout: Option<Period>,
}

impl Verb for Install {
    const NAME: &str = "addon-install";
    const ABOUT: &str = "Start on add-ons, and those they depend on: {cluster?, addons | all, takeOver?, timeout?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Listing;

    fn audit(&self) -> Option<String> {
        let what =
            if self.all { "all add-ons".into() } else { spell_all(self.addons.iter().filter_map(Selection::name)) };
        Some(format!("install {what} in {}{}", spell(&self.cluster), if self.take_over { ", taking over" } else { "" }))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Remove {
    pub cluster: Option<Name>,
    pub addons: Vec<Name>,
    /// Also CRDs, volume claims and namespaces, with all that is in them. It is for administrators.
    #[serde(default)]
    pub delete_data: bool,
    pub timeout: Option<Period>,
}

impl Verb for Remove {
    const NAME: &str = "addon-remove";
    const ABOUT: &str = "Start to remove add-ons, keeping their data: {cluster?, addons, deleteData?, timeout?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Listing;

    fn audit(&self) -> Option<String> {
        let data = if self.delete_data { ", with its data" } else { "" };
        Some(format!("remove {} from {}{data}", spell_all(&self.addons), spell(&self.cluster)))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub cluster: Option<Name>,
    /// By default, those that `all` would install.
    #[serde(default)]
    pub addons: BTreeSet<Name>,
}

impl Verb for Check {
    const NAME: &str = "addon-check";
    const ABOUT: &str = "Run add-ons' checks once: {cluster?, addons?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Listing;

    fn audit(&self) -> Option<String> {
        Some(format!("check the add-ons of {}", spell(&self.cluster)))
    }
}
