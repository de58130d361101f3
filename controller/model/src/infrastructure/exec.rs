//! The settings of a driver that is a program of the operator's.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    document::Fault,
    values::{Name, Period, Source},
};

use super::{Provider, Slot, Template};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Exec {
    /// A file in the controller's directory `drivers`. A manifest can run no other.
    pub program: Name,
    /// Given to it as they are.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    /// Likewise, and kept out of errors.
    #[serde(default)]
    pub secrets: BTreeMap<String, Source>,
    /// For each run of it. By default 15m.
    pub timeout: Option<Period>,
}

impl Provider for Exec {
    fn faults(&self) -> Vec<Fault> {
        Vec::new()
    }

    fn template_faults(&self, _: &Template) -> Vec<Fault> {
        Vec::new()
    }

    fn slot_faults(&self, _: &Slot) -> Vec<Fault> {
        Vec::new()
    }

    fn sources(&mut self) -> Vec<(String, &mut Source)> {
        self.secrets.iter_mut().map(|(name, source)| (format!("secrets.{name}"), source)).collect()
    }

    fn place(&self) -> String {
        format!("the program {}", self.program)
    }

    fn assigns_addresses(&self) -> bool {
        false
    }

    fn routes_pods(&self) -> bool {
        true
    }
}
