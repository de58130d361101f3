//! An add-on as a manifest or an order asks for it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, Source};

use super::{Addon, catalogue};
use crate::manifest::Settings;

/// Give one of name, fromFile and definition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selection {
    /// An add-on of the catalogue; outside a manifest, also one that the cluster has.
    pub name: Option<Name>,
    /// An add-on's file on your machine, relative to the manifest.
    pub from_file: Option<String>,
    /// What such a file holds.
    pub definition: Option<Addon>,
    pub values: Settings,
    /// Laid over the values that the add-on gives its chart.
    pub chart_values: Settings,
    pub secrets: BTreeMap<String, Source>,
}

impl Selection {
    pub fn named(name: Name) -> Self {
        Self { name: Some(name), ..Self::default() }
    }

    pub fn name(&self) -> Option<&Name> {
        self.definition.as_ref().map(|addon| &addon.metadata.name).or(self.name.as_ref())
    }

    /// Unset for a user's add-on that is only named.
    pub fn addon(&self) -> Option<&Addon> {
        self.definition.as_ref().or_else(|| catalogue::find(self.name.as_ref()?))
    }
}
